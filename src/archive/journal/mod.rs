//! The journal (docs/journal.md): who replayed, dismissed or erased which messages, when, and where to.
//!
//! Load it once, then ask about a message by the ids of all its copies.

mod act;
mod erasures;
mod filter;
mod ids;
mod index;
mod load;
mod objects;
mod owner;
pub mod reads;
mod visibility;
mod withholding;
mod write;

use std::hash::BuildHasher;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::ReadError;
use super::id::{BatchName, RecordId};
pub use act::{
    Act, ActId, Delivered, Destination, Ending, Kind, LEASE, Overview, Part, SentAs, Status,
    Unsent, merge_parts,
};
pub use filter::ActFilter;
pub use ids::IdSet;
pub use load::check_every_object;
pub use owner::{Actor, Owner, Verified, local_user};
pub use visibility::QueuesOfBatches;
use visibility::Visible;
pub use withholding::{Scrubber, withhold, withhold_signatures};
pub use write::{Steps, test_permission};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Neither replayed nor dismissed: work that is still owed
    #[default]
    Open,
    /// The broker confirmed a replay of it
    Replayed,
    /// Somebody decided that it needs no replay
    Dismissed,
}

/// One thing that was done with a message.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Event<'a> {
    pub act: ActId,
    pub kind: Kind,
    pub by: &'a str,
    /// When the act began.
    pub at: Timestamp,
    /// Where a replay sent it.
    pub to: Option<&'a Destination>,
    #[serde(skip)]
    pub is_topic: bool,
    pub note: Option<&'a str>,
}

/// `Journal::default()` is the journal of an archive in which nothing was done.
#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// Oldest first.
    acts: Vec<Act>,
    /// The acts and parts that name each batch, by index, oldest first.
    by_batch: HashMap<BatchName, Vec<(u32, u32)>>,
    erased: IdSet,
    /// The latest erasure that saved the states of each batch, by index.
    saved_by: HashMap<BatchName, u32>,
    /// The acts up to this one came from the index, and are not listed again.
    settled: Option<ActId>,
    /// States may be wrong unless this is empty: report these, and call the answer incomplete.
    pub unreadable: Vec<ReadError>,
}

impl State {
    pub fn as_str(self) -> &'static str {
        match self {
            State::Open => "open",
            State::Replayed => "replayed",
            State::Dismissed => "dismissed",
        }
    }
}

impl std::str::FromStr for State {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let mut states = [State::Open, State::Replayed, State::Dismissed].into_iter();
        states
            .find(|state| state.as_str() == name)
            .ok_or("the states are open, replayed and dismissed")
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.pad(self.as_str())
    }
}

impl Journal {
    pub fn state(&self, copies: &[RecordId]) -> State {
        let acts = || self.mentions(copies).map(|(act, _)| act as usize);
        match acts().max().map(|latest| self.acts[latest].kind) {
            None => self.saved_state(copies),
            Some(Kind::Dismiss) => State::Dismissed,
            Some(_) if acts().any(|act| self.acts[act].kind == Kind::Replay) => State::Replayed,
            Some(_) if self.saved_state(copies) == State::Replayed => State::Replayed,
            Some(_) => State::Open,
        }
    }

    /// Oldest first.
    pub fn history(&self, copies: &[RecordId]) -> Vec<Event<'_>> {
        let mut mentions: Vec<_> = self.mentions(copies).collect();
        mentions.sort_unstable();
        mentions.dedup();
        let events = mentions.into_iter().map(|(act, part)| {
            let act = &self.acts[act as usize];
            Event {
                act: act.id,
                kind: act.kind,
                by: &act.by,
                at: act.at,
                to: act.parts[part as usize].to.as_ref(),
                is_topic: act.parts[part as usize].topic,
                note: act.note.as_deref(),
            }
        });
        events.collect()
    }

    /// How many replays of the message are recorded.
    pub fn sends(&self, copies: &[RecordId]) -> u32 {
        self.history(copies).iter().filter(|event| event.kind == Kind::Replay).count() as u32
    }

    /// By the message id in each [`SentAs`]: the message that was sent, and the number of that replay.
    pub fn by_sent_id(&self) -> HashMap<&str, (RecordId, u32)> {
        let all = self.acts.iter().flat_map(|act| &act.parts).flat_map(|part| &part.sent_as);
        all.map(|(&id, SentAs(message_id, replays))| (&**message_id, (id, *replays))).collect()
    }

    /// Whether one of `acts` handled the message.
    pub fn is_in_any(&self, acts: &[ActId], copies: &[RecordId]) -> bool {
        self.mentions(copies).any(|(act, _)| acts.contains(&self.acts[act as usize].id))
    }

    /// If not, the journal says nothing about any record of `batch`.
    pub fn mentions_batch(&self, batch: BatchName) -> bool {
        self.by_batch.contains_key(&batch)
    }

    /// Every batch that it says something about.
    pub fn batches(&self) -> impl Iterator<Item = BatchName> {
        self.by_batch.keys().copied()
    }

    /// Replays, dismissals and reopenings, oldest first. [`Act::overview`] is the form to show.
    pub fn acts(&self) -> impl DoubleEndedIterator<Item = &Act> {
        self.acts.iter().filter(|act| act.ending != Some(Ending::Withdrawn))
    }

    /// Changes when one of the acts that `counts` ends, or erases more. So it leaves out only the
    /// progress of a running replay.
    pub fn digest(&self, counts: impl Fn(&Act) -> bool) -> u64 {
        let acts = self.acts().filter(|act| act.ending.is_some() || act.kind == Kind::Erase);
        let outline = acts
            .filter(|act| counts(act))
            .map(|act| (act.id, act.parts.iter().map(|part| part.ids.len()).sum::<u64>()));
        foldhash::quality::FixedState::default().hash_one(Vec::from_iter(outline))
    }

    fn mentions(&self, copies: &[RecordId]) -> impl Iterator<Item = (u32, u32)> {
        copies.iter().flat_map(move |&id| {
            let parts = self.by_batch.get(&id.batch).into_iter().flatten().copied();
            parts.filter(move |&(act, part)| {
                self.acts[act as usize].parts[part as usize].ids.contains(id)
            })
        })
    }

    fn reindex(&mut self) {
        self.acts.sort_unstable_by_key(|act| act.id);
        self.by_batch.clear();
        (self.erased, self.saved_by) = Default::default();
        for (act, Act { kind, parts, states, .. }) in (0..).zip(&self.acts) {
            if *kind == Kind::Erase {
                parts.iter().for_each(|part| self.erased.merge(&part.ids));
                self.saved_by.extend(states.values().flat_map(IdSet::batches).map(|it| (it, act)));
            }
            for (part, Part { ids, .. }) in (0..).zip(parts) {
                for batch in ids.batches() {
                    self.by_batch.entry(batch).or_default().push((act, part));
                }
            }
        }
    }
}
