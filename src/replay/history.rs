//! Past acts, each replay with how many of its messages have died again since.

use std::borrow::Cow;
use std::cmp::Reverse;

use foldhash::HashMap;
use itertools::Itertools;
use serde::Serialize;

use super::returns::{CLOCK_SLACK, Linker};
use crate::archive::Archive;
use crate::archive::journal::{Act, ActId, Journal, Kind, Overview, Part};
use crate::archive::record::Place;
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

/// By their signature, or under `None` if they lie in another team's queue.
type Counts = HashMap<ActId, HashMap<Option<Option<Signature>>, CameBack>>;

const ELSEWHERE: &str = "a dead letter in another team's queue";

impl<'a> History<'a> {
    /// It searches what was archived since the first replay among `acts`.
    pub fn of(archive: &Archive, journal: &Journal, acts: &[&'a Act]) -> Self {
        let acts = Vec::from_iter(acts.iter().copied().filter(|act| !act.is_hidden()));
        let mut counts = Counts::default();
        let mut unreadable = Vec::from_iter(journal.unreadable.iter().map(ToString::to_string));
        let replays = acts.iter().filter(|act| act.kind == Kind::Replay && !act.parts.is_empty());
        if let Some(first) = replays.map(|act| act.at).min() {
            // Who did what is worth showing even while the messages cannot be listed.
            unreadable = count_returns(archive, journal, &acts, first, &mut counts).unwrap_or_else(
                |error| {
                    [unreadable, vec![archive.access().explain(format_args!("{error:#}"))]].concat()
                },
            );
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
    acts: &[&Act],
    since: jiff::Timestamp,
    counts: &mut Counts,
) -> anyhow::Result<Vec<String>> {
    // A replay that died in another team's queue must not look as if it had lived.
    let (access, everything) = (archive.access(), archive.unlimited());
    let acts = HashMap::from_iter(acts.iter().map(|act| (act.id, act.visible_parts())));
    let linker = Linker::new(&everything, journal, since).with_message_ids(false);
    let unreadable = linker.for_each_since(since - CLOCK_SLACK, |hit, link| {
        let Some(link) = link else { return };
        let mut replays = journal.history(&[link.previous]);
        replays.retain(|event| event.kind == Kind::Replay);
        // Of several replays of one message, it is the last before this death.
        let latest = replays.iter().rfind(|event| event.at <= hit.archived_at());
        let Some(replay) = latest.or(replays.first()) else { return };
        let is_ours = |parts: &&[Part]| parts.iter().any(|part| part.ids.contains(link.previous));
        if access.is_limited() && !acts.get(&replay.act).is_some_and(is_ours) {
            return;
        }
        let Place { vhost, dlq, .. } = &hit.cause.place;
        let cause = access.sees(vhost, dlq).then(|| match access.reads(vhost, dlq) {
            true => Cow::Borrowed(&*hit.cause),
            false => Cow::Owned(hit.cause.withheld()),
        });
        let key = cause.as_ref().map(|it| it.signature);
        let words = || cause.map_or(ELSEWHERE.to_owned(), |it| it.description.clone());
        let new = || CameBack { signature: key.flatten(), cause: words(), messages: 0 };
        counts.entry(replay.act).or_default().entry(key).or_insert_with(new).messages += 1;
    })?;
    Ok(unreadable.iter().map(|error| access.explain(error)).unique().collect())
}
