//! Past acts, each replay with how many of its messages have died again since.

use std::cmp::Reverse;

use foldhash::HashMap;
use serde::Serialize;

use super::returns::{CLOCK_SLACK, Linker};
use crate::archive::Archive;
use crate::archive::journal::{Act, ActId, Journal, Kind, Overview};
use crate::message::signature::Signature;

pub struct History<'a> {
    pub entries: Vec<Entry<'a>>,
    /// Acts may be missing, and counts too low, unless this is empty.
    pub unreadable: Vec<String>,
}

#[derive(Serialize)]
pub struct Entry<'a> {
    #[serde(flatten)]
    pub act: Overview<'a>,
    pub came_back: u64,
    /// The causes of those second deaths, the largest first.
    pub came_back_as: Vec<CameBack>,
}

#[derive(Serialize)]
pub struct CameBack {
    pub signature: Option<Signature>,
    pub cause: String,
    pub messages: u64,
}

type Counts = HashMap<ActId, HashMap<Option<Signature>, CameBack>>;

impl<'a> History<'a> {
    /// It searches what was archived since the first replay among `acts`.
    pub fn of(archive: &Archive, journal: &Journal, acts: &[&'a Act]) -> Self {
        let acts = Vec::from_iter(acts.iter().copied().filter(|act| !act.is_hidden()));
        let mut counts = Counts::default();
        let mut unreadable = Vec::from_iter(journal.unreadable.iter().map(ToString::to_string));
        let replays = acts.iter().filter(|act| act.kind == Kind::Replay && !act.parts.is_empty());
        if let Some(first) = replays.map(|act| act.at).min() {
            // Who did what is worth showing even while the messages cannot be listed.
            unreadable = count_returns(archive, journal, first, &mut counts)
                .unwrap_or_else(|error| [unreadable, vec![format!("{error:#}")]].concat());
        }
        let entry = |act: &&'a Act| {
            let mut causes =
                Vec::from_iter(counts.remove(&act.id).unwrap_or_default().into_values());
            causes.sort_by_key(|cause| (Reverse(cause.messages), cause.signature));
            let came_back = causes.iter().map(|cause| cause.messages).sum();
            Entry { act: act.overview(), came_back, came_back_as: causes }
        };
        History { entries: acts.iter().map(entry).collect(), unreadable }
    }
}

/// Returns what could not be read, in the journal too.
fn count_returns(
    archive: &Archive,
    journal: &Journal,
    since: jiff::Timestamp,
    counts: &mut Counts,
) -> anyhow::Result<Vec<String>> {
    let linker = Linker::new(archive, journal, since).with_message_ids(false);
    let unreadable = linker.for_each_since(since - CLOCK_SLACK, |hit, link| {
        let Some(link) = link else { return };
        let mut replays = journal.history(&[link.previous]);
        replays.retain(|event| event.kind == Kind::Replay);
        // Of several replays of one message, it is the last before this death.
        let latest = replays.iter().rfind(|event| event.at <= hit.archived_at());
        let Some(replay) = latest.or(replays.first()) else { return };
        let signature = hit.cause.signature;
        let new = || CameBack { signature, cause: hit.cause.description.clone(), messages: 0 };
        counts.entry(replay.act).or_default().entry(signature).or_insert_with(new).messages += 1;
    })?;
    Ok(unreadable.iter().map(ToString::to_string).collect())
}
