//! Counts messages into groups as a search streams them past.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::field::Field;
use super::timeline::Timeline;
use super::{DlqCount, Group};
use crate::archive::id::RecordId;
use crate::archive::journal::State;
use crate::archive::record::Record;
use crate::message::signature::Signature;
use crate::search::{Cause, Hit};

/// Grouping by something unique to each message would take memory and tell nobody anything.
pub const MAX_GROUPS: usize = 100_000;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Cause(Option<Signature>),
    Values(Vec<Option<String>>),
}

struct Counted {
    cause: Arc<Cause>,
    /// In seconds. The buckets are not known until the last message is.
    deaths: Vec<i64>,
    first: Timestamp,
    newest: (Timestamp, RecordId),
    /// In order of name.
    dlqs: Vec<(String, DlqCount)>,
}

pub struct Tally<'a> {
    fields: &'a [Field],
    groups: HashMap<Key, Counted>,
    pub overflowed: bool,
}

impl<'a> Tally<'a> {
    /// Without `fields` it groups by signature.
    pub fn new(fields: &'a [Field]) -> Self {
        Tally { fields, groups: HashMap::default(), overflowed: false }
    }

    pub fn add(&mut self, hit: &Hit, record: Option<&Record>) {
        let key = match self.fields {
            [] => Key::Cause(hit.cause.signature),
            fields => Key::Values(fields.iter().map(|field| field.value(hit, record)).collect()),
        };
        if self.groups.len() == MAX_GROUPS && !self.groups.contains_key(&key) {
            self.overflowed = true;
            return;
        }
        let (dlq, open) = (&hit.cause.place.dlq, u64::from(hit.state == State::Open));
        let group = self.groups.entry(key).or_insert_with(|| Counted {
            cause: hit.cause.clone(),
            deaths: Vec::new(),
            first: hit.died_at,
            newest: (hit.died_at, hit.id),
            dlqs: Vec::new(),
        });
        group.deaths.push(hit.died_at.as_second());

        group.first = group.first.min(hit.died_at);
        group.newest = group.newest.max((hit.died_at, hit.id));
        let at = group.dlqs.binary_search_by(|(name, _)| name.cmp(dlq)).unwrap_or_else(|at| {
            group.dlqs.insert(at, (dlq.clone(), DlqCount::default()));
            at
        });
        group.dlqs[at].1.count += 1;
        group.dlqs[at].1.open += open;
    }

    /// The first death and the last.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        let first = self.groups.values().map(|group| group.first).min();
        first.zip(self.groups.values().map(|group| group.newest.0).max())
    }

    pub fn finish(self, timeline: &Timeline) -> (Vec<Group>, BTreeMap<String, DlqCount>) {
        let mut dlqs = BTreeMap::<_, DlqCount>::new();
        for (name, part) in self.groups.values().flat_map(|group| &group.dlqs) {
            let total = dlqs.entry(name.clone()).or_default();
            (total.count, total.open) = (total.count + part.count, total.open + part.open);
        }
        let groups = self.groups.into_iter().map(|(key, counted)| {
            let mut counts = vec![0; timeline.buckets];
            counted.deaths.iter().for_each(|&second| counts[timeline.bucket_of(second)] += 1);
            let (cause, values) = match key {
                Key::Cause(_) => (Some(&counted.cause), Vec::new()),
                Key::Values(values) => (None, values),
            };
            Group {
                signature: cause.and_then(|cause| cause.signature),
                origin_queue: cause.and_then(|cause| cause.origin_queue.clone()),
                reason: cause.and_then(|cause| cause.reason.clone()),
                cause: cause.map(|cause| cause.description.clone()),
                values,
                new: None,
                count: counted.deaths.len() as u64,
                open: counted.dlqs.iter().map(|(_, part)| part.open).sum(),
                first: counted.first,
                last: counted.newest.0,
                sample_id: counted.newest.1,
                dlqs: counted.dlqs.into_iter().map(|(name, _)| name).collect(),
                counts,
            }
        });
        (groups.collect(), dlqs)
    }
}
