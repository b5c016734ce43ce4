//! What a listing of the indexes says about one queue.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Window;
use super::closing::Mark;
use super::name::{Found, INDEX, SegmentKey, recognise};
use crate::archive::Archive;
use crate::archive::keys::QueuePath;
use crate::parallel;
use crate::store::{Listing, StoreError};

#[derive(Clone, Debug, PartialEq)]
pub struct QueueIndexes {
    pub queue: QueuePath,
    /// Newest first. Where they overlap, every reader and writer prefers the same one.
    pub(super) segments: Vec<SegmentKey>,
    pub(super) marks: Vec<Mark>,
    pub(super) outdated: Vec<String>,
}

/// Of the segments that a question needs.
pub struct Weight {
    pub records: u64,
    pub head_bytes: u64,
}

impl QueueIndexes {
    pub fn none(queue: QueuePath) -> Self {
        QueueIndexes { queue, segments: Vec::new(), marks: Vec::new(), outdated: Vec::new() }
    }

    /// Of every queue that has an index, and of the `others`.
    pub fn of_all(
        archive: &Archive,
        others: impl IntoIterator<Item = QueuePath>,
    ) -> Result<Vec<Self>, StoreError> {
        Self::list(archive, "", others)
    }

    pub fn of(archive: &Archive, queue: &QueuePath) -> Result<Self, StoreError> {
        Ok(Self::list(archive, queue.as_str(), [queue.clone()])?.swap_remove(0))
    }

    /// Of `queues`, in one listing if they are `all` there are. Otherwise it stays inside their
    /// folders, which may be all that this user may see. Also says why some could not be listed.
    pub fn to_search(
        archive: &Archive,
        queues: &[QueuePath],
        all: bool,
    ) -> (Vec<Self>, Vec<StoreError>) {
        if all && let Ok(found) = Self::of_all(archive, queues.iter().cloned()) {
            let is_there = |it: &Self| queues.binary_search(&it.queue).is_ok();
            return (found.into_iter().filter(is_there).collect(), Vec::new());
        }
        let (mut found, mut errors) = (Vec::new(), Vec::new());
        let list = |queue| Self::of(archive, queue);
        parallel::each(queues, archive.readers, list, |queue, listed| {
            let listed = listed.map_err(|error| errors.push(error));
            found.push(listed.unwrap_or_else(|()| Self::none(queue.clone())));
        });
        (found, errors)
    }

    pub fn is_empty(&self) -> bool {
        self.segments.is_empty()
    }

    pub fn weight(&self, window: &Window) -> Weight {
        let needed = || self.segments.iter().filter(|key| window.needs(key));
        let records = needed().map(|key| key.records).sum();
        Weight { records, head_bytes: needed().map(|key| key.first_read).sum() }
    }

    /// Whether both have the same segments and marks for the time before `millis`.
    pub fn agrees_before(&self, other: &Self, millis: i64) -> bool {
        let is_early = |key: &&SegmentKey| key.span.start < millis;
        self.marks == other.marks
            && self.segments.iter().filter(is_early).eq(other.segments.iter().filter(is_early))
    }

    /// Those of `segments` that no newer one of them overlaps, in the order of their spans.
    pub(super) fn disjoint<'a>(
        segments: impl Iterator<Item = &'a SegmentKey>,
    ) -> Vec<&'a SegmentKey> {
        let mut chosen: Vec<&SegmentKey> = Vec::new();
        for key in segments {
            let at = chosen.partition_point(|other| other.span.end <= key.span.start);
            if chosen.get(at).is_none_or(|next| !next.overlaps(&key.span)) {
                chosen.insert(at, key);
            }
        }
        chosen
    }

    fn list(
        archive: &Archive,
        within: &str,
        queues: impl IntoIterator<Item = QueuePath>,
    ) -> Result<Vec<Self>, StoreError> {
        let mut all =
            BTreeMap::from_iter(queues.into_iter().map(|it| (it.clone(), Self::none(it))));
        for object in archive.store.list(Listing::all(&format!("{INDEX}{within}")))?.objects {
            let Some((queue, name)) = QueuePath::split(&object.key[INDEX.len()..]) else {
                continue;
            };
            let found = all.entry(queue).or_insert_with_key(|queue| Self::none(queue.clone()));
            found.marks.extend(Mark::parse(name, &object));
            match recognise(&found.queue, &object) {
                Some(Found::Current(key)) => found.segments.push(key),
                Some(Found::Outdated) => found.outdated.push(object.key),
                None => {}
            }
        }
        for found in all.values_mut() {
            found.segments.sort_by_key(|key| Reverse((key.modified, key.records, key.writer)));
        }
        Ok(all.into_values().collect())
    }
}
