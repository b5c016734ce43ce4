//! Recognises a replay that died again without our headers.
//!
//! A consumer that parks a new message in place of the failed one drops them. Each of its deaths
//! would look like the first, so a canary would pass and a rule would retry it for ever.

use std::convert::Infallible;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use jiff::Timestamp;

use super::not_sent::Name;
use super::returns::Linker;
use super::selection::{Reading, Selection};
use crate::archive::id::RecordId;
use crate::archive::journal::IdSet;
use crate::archive::record::{Place, Record};
use crate::archive::{Archive, ReadError};
use crate::message::{Body, SourceKind};
use crate::search::Hit;

/// The same for two messages of one queue that have the same id, or key, and the same body.
pub fn likeness(record: &Record, queue: Option<&str>) -> u64 {
    let Record { place, message, .. } = record;
    let body = match &message.body {
        Body::Inline(bytes) => bytes,
        Body::Object(blob) => blob.sha256.as_bytes(),
    };
    let id = Name::of(record).message_id;
    FixedState::default().hash_one((&place.vhost, queue, kept_id(place, id.as_deref()), body))
}

/// Those of `first_deaths` that are like a message which was replayed before they were archived.
/// What could not be read is added to `unreadable`.
pub fn like_a_replay(
    archive: &Archive,
    linker: &Linker,
    first_deaths: Vec<Hit>,
    unreadable: &mut Vec<ReadError>,
) -> anyhow::Result<IdSet> {
    let mut found = IdSet::default();
    let mut by_outline = HashMap::<_, Vec<_>>::default();
    first_deaths.into_iter().for_each(|hit| by_outline.entry(outline(&hit)).or_default().push(hit));
    if by_outline.is_empty() {
        return Ok(found);
    }
    let mut replays = Vec::new();
    unreadable.extend(linker.for_each_replayed(true, |hit, events| {
        let sent_at = events.iter().find(|event| event.to.is_some()).map(|event| event.at);
        replays.extend(sent_at.filter(|_| by_outline.contains_key(&outline(&hit))).zip(Some(hit)));
    })?);
    let outlines = foldhash::HashSet::from_iter(replays.iter().map(|(_, hit)| outline(hit)));
    let deaths = Vec::from_iter(outlines.iter().flat_map(|outline| &by_outline[outline]));

    let hits = replays.iter().map(|(_, hit)| hit).chain(deaths.iter().copied());
    let bodies = likenesses(archive, hits.filter(|hit| !is_named(hit)), unreadable);
    let key = |hit: &Hit| (outline(hit), bodies.get(&hit.id).copied());
    let mut first_sent = HashMap::<_, Timestamp>::default();
    for (sent_at, hit) in &replays {
        let first = first_sent.entry(key(hit)).or_insert(*sent_at);
        *first = (*sent_at).min(*first);
    }
    let is_later =
        |hit: &&Hit| first_sent.get(&key(hit)).is_some_and(|&at| at <= hit.archived_at());
    deaths.into_iter().filter(is_later).for_each(|hit| found.insert(hit.id));
    Ok(found)
}

/// What the summaries show of a likeness. Only messages that share it need reading.
fn outline(hit: &Hit) -> u64 {
    let (place, queue) = (&hit.cause.place, &hit.cause.origin_queue);
    let size = (!is_named(hit)).then_some(hit.size);
    FixedState::default().hash_one((place, queue, kept_id(place, hit.message_id.as_deref()), size))
}

/// RabbitMQ's message id says which message it is, whatever became of the body. Kafka's keys repeat.
fn is_named(hit: &Hit) -> bool {
    hit.cause.place.source == SourceKind::RabbitMq && hit.message_id.is_some()
}

/// SQS gives each new message a new id.
fn kept_id<'a>(place: &Place, id: Option<&'a str>) -> Option<&'a str> {
    id.filter(|_| place.source != SourceKind::Sqs)
}

fn likenesses<'a>(
    archive: &Archive,
    hits: impl Iterator<Item = &'a Hit>,
    unreadable: &mut Vec<ReadError>,
) -> HashMap<RecordId, u64> {
    let (mut selection, mut all) = (Selection::default(), HashMap::default());
    hits.for_each(|hit| selection.add(hit.clone()));
    let work = |record: Record| (record.id, likeness(&record, None));
    let Ok(()) = selection.read(archive, work, |reading| {
        match reading {
            Reading::Read((id, likeness)) => drop(all.insert(id, likeness)),
            Reading::Unreadable(_, error) => unreadable.push(error.clone()),
            Reading::Waiting => {}
        }
        Ok::<_, Infallible>(())
    });
    all
}
