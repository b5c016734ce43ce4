//! Counts messages into groups as a search streams them past.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;

use super::common::masked;
use super::field::Field;
use super::timeline::Timeline;
use super::{Beginnings, DlqCount, Group};
use crate::archive::id::RecordId;
use crate::archive::journal::State;
use crate::archive::record::{QueueLabels, Record};
use crate::message::body::{self, DecodeError};
use crate::message::signature::Signature;
use crate::search::{Cause, CauseMemo, Hit};

/// For `--group-by`: grouping by something unique to each message would tell nobody anything.
pub const MAX_GROUPS: usize = 100_000;

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Cause(Option<Signature>),
    /// With the vhost, if one of the values names a queue.
    Values(Vec<Option<String>>, Option<String>),
}

struct Counted {
    cause: Arc<Cause>,
    /// In seconds. The buckets are not known until the last message is.
    deaths: Vec<u32>,
    first: Timestamp,
    newest: (Timestamp, RecordId),
    dismissed: u64,
    repeat_deaths: u64,
    dlqs: Vec<DlqCount>,
}

pub struct Tally<'a> {
    fields: &'a [Field],
    groups: Vec<Counted>,
    positions: HashMap<Key, usize>,
    /// When grouping by cause: the position of the group, and of the DLQ in it.
    recent: CauseMemo<(usize, usize)>,
    pub overflowed: bool,
    pub undecodable: u64,
}

impl<'a> Tally<'a> {
    /// Without `fields` it groups by signature.
    pub fn new(fields: &'a [Field]) -> Self {
        let (groups, positions, recent) = Default::default();
        Tally { fields, groups, positions, recent, overflowed: false, undecodable: 0 }
    }

    pub fn add(&mut self, hit: &Hit, record: Option<&Record>, is_repeat: bool) {
        let Some((group, dlq)) = self.recent.get(&hit.cause).or_else(|| self.find(hit, record))
        else {
            self.overflowed = true;
            return;
        };
        let group = &mut self.groups[group];
        group.deaths.push(hit.died_at.as_second().clamp(0, u32::MAX.into()) as u32);
        group.dismissed += u64::from(hit.state == State::Dismissed);
        group.repeat_deaths += u64::from(is_repeat);
        group.first = group.first.min(hit.died_at);
        group.newest = group.newest.max((hit.died_at, hit.id));
        group.dlqs[dlq].count += 1;
        group.dlqs[dlq].open += u64::from(hit.state == State::Open);
    }

    /// Adds the group and its DLQ if they are new. `None` if there is no room.
    fn find(&mut self, hit: &Hit, record: Option<&Record>) -> Option<(usize, usize)> {
        let with_body = record.filter(|_| self.fields.iter().any(Field::needs_body));
        let body = with_body.map_or(Ok(None), |record| body::json(&record.message));
        self.undecodable += u64::from(body == Err(DecodeError::Broken));
        let body = body.unwrap_or_default();
        let key = match self.fields {
            [] => Key::Cause(hit.cause.signature),
            fields => Key::Values(
                fields.iter().map(|field| field.value(hit, record, body.as_ref())).collect(),
                fields.iter().any(Field::names_a_queue).then(|| hit.cause.place.vhost.clone()),
            ),
        };
        let is_full = !self.fields.is_empty() && self.groups.len() == MAX_GROUPS;
        if is_full && !self.positions.contains_key(&key) {
            return None;
        }
        let group = *self.positions.entry(key).or_insert_with(|| {
            self.groups.push(Counted {
                cause: hit.cause.clone(),
                deaths: Vec::new(),
                first: hit.died_at,
                newest: (hit.died_at, hit.id),
                dismissed: 0,
                repeat_deaths: 0,
                dlqs: Vec::new(),
            });
            self.groups.len() - 1
        });
        let (dlqs, place) = (&mut self.groups[group].dlqs, &hit.cause.place);
        // Hits come a few queues at a time, so it is most likely among the last.
        let dlq = dlqs.iter().rposition(|it| it.dlq == place.dlq && it.vhost == place.vhost);
        let dlq = dlq.unwrap_or_else(|| {
            dlqs.reserve_exact(1);
            dlqs.push(DlqCount::new(&place.vhost, &place.dlq));
            dlqs.len() - 1
        });
        if self.fields.is_empty() {
            self.recent.insert(&hit.cause, (group, dlq));
        }
        Some((group, dlq))
    }

    /// The first death and the last.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        let first = self.groups.iter().map(|group| group.first).min();
        first.zip(self.groups.iter().map(|group| group.newest.0).max())
    }

    /// Of each group, with its signature.
    pub fn first_deaths(&self) -> impl Iterator<Item = (Option<Signature>, Timestamp)> {
        self.groups.iter().map(|group| (group.cause.signature, group.first))
    }

    pub fn repeat_deaths(&self) -> u64 {
        self.groups.iter().map(|group| group.repeat_deaths).sum()
    }

    pub fn len(&self) -> usize {
        self.groups.len()
    }

    /// Of all groups, for each bucket.
    pub fn counts(&self, timeline: &Timeline) -> Vec<u64> {
        let mut counts = vec![0; timeline.buckets];
        self.groups.iter().for_each(|group| timeline.count(&group.deaths, &mut counts));
        counts
    }

    pub fn dlqs(&self) -> BTreeMap<String, DlqCount> {
        let labels = self.labels();
        let mut dlqs = BTreeMap::new();
        for DlqCount { vhost, dlq, count, open } in self.groups.iter().flat_map(|it| &it.dlqs) {
            let total =
                dlqs.entry(labels.of(vhost, dlq)).or_insert_with(|| DlqCount::new(vhost, dlq));
            total.count += count;
            total.open += open;
        }
        dlqs
    }

    fn labels(&self) -> QueueLabels {
        let mut labels = QueueLabels::default();
        for (key, &group) in &self.positions {
            self.groups[group].dlqs.iter().for_each(|it| labels.add(&it.vhost, &it.dlq));
            if let Key::Values(values, Some(vhost)) = key {
                let queues = self.fields.iter().zip(values).filter(|it| it.0.names_a_queue());
                queues.flat_map(|it| it.1).for_each(|name| labels.add(vhost, name));
            }
        }
        labels
    }

    /// The `limit` largest groups, and as many new ones beyond those: a new failure starts small,
    /// which is no reason to hide it.
    pub fn largest_and_new(
        self,
        limit: usize,
        beginnings: Option<&Beginnings>,
        timeline: &Timeline,
    ) -> Vec<Group> {
        let is_new = |signature| beginnings.map(|all| all.is_new(signature));
        let labels = self.labels();
        let keys = self.positions.into_iter().sorted_unstable_by_key(|it| it.1).map(|it| it.0);
        let mut listed = Vec::from_iter(keys.zip(self.groups));
        listed.sort_unstable_by_key(|(_, it)| (Reverse(it.deaths.len()), it.first, it.newest.1));
        let smaller = listed.split_off(limit.min(listed.len())).into_iter();
        listed
            .extend(smaller.filter(|(_, it)| is_new(it.cause.signature) == Some(true)).take(limit));
        let groups = listed.into_iter().map(|(key, mut counted)| {
            counted.dlqs.sort_unstable_by(|a, b| (&a.dlq, &a.vhost).cmp(&(&b.dlq, &b.vhost)));
            let mut counts = vec![0; timeline.buckets];
            timeline.count(&counted.deaths, &mut counts);
            let (cause, values) = match key {
                Key::Cause(_) => (Some(&counted.cause), Vec::new()),
                Key::Values(mut values, vhost) => {
                    let queues =
                        self.fields.iter().zip(&mut values).filter(|it| it.0.names_a_queue());
                    for name in queues.flat_map(|it| it.1) {
                        *name = labels.of(vhost.as_deref().unwrap_or_default(), name);
                    }
                    (None, values)
                }
            };
            Group {
                signature: cause.and_then(|cause| cause.signature),
                origin_queue: cause.and_then(|cause| cause.origin_queue.clone()),
                reason: cause.and_then(|cause| cause.reason.clone()),
                cause: cause.map(|cause| masked(&cause.description).into()),
                values,
                message_type: cause.and_then(|cause| cause.message_type.clone()),
                new: is_new(counted.cause.signature),
                count: counted.deaths.len() as u64,
                open: counted.dlqs.iter().map(|part| part.open).sum(),
                dismissed: counted.dismissed,
                repeat_deaths: counted.repeat_deaths,
                began: beginnings.and_then(|all| all.of(counted.cause.signature)),
                first: counted.first,
                last: counted.newest.0,
                sample_id: counted.newest.1,
                dlqs: counted.dlqs.iter().map(|it| labels.of(&it.vhost, &it.dlq)).collect(),
                counts,
            }
        });
        groups.collect()
    }
}
