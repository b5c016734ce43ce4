//! The hits of whole queues, held in memory for some seconds, so that the many people of a shared
//! console cost the store and the processor little more than one does.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;

use super::hit_table::HitTable;
use super::scan::{self, Wanted};
use super::{Filter, Purpose, Search};
use crate::archive::index::{QueueIndexes, Window};
use crate::archive::journal::Journal;
use crate::archive::keys::QueuePath;
use crate::archive::listing::Folders;
use crate::archive::{Archive, ReadError};
use crate::recent::{Freshness, Recent};
use crate::store::StoreError;

const LIFE: Duration = Duration::from_secs(10);
/// For all queues together. One that finds no room is searched in the store.
const BUDGET_BYTES: usize = 100 << 20;
const LARGE_BYTES: usize = 2 << 20;

#[derive(Default)]
pub struct Snapshots {
    queues: Recent<Result<Folders, StoreError>>,
    by_queue: Mutex<HashMap<QueuePath, Arc<Slot>>>,
    used_bytes: Arc<AtomicUsize>,
}

/// `None` for a queue that found no room.
type Slot = Recent<Result<Option<Arc<Snapshot>>, ReadError>>;

/// The snapshots that one request may use.
#[derive(Clone)]
pub struct RecentSnapshots {
    all: Arc<Snapshots>,
    freshness: Freshness,
}

pub(super) struct Snapshot {
    pub table: HitTable,
    pub taken_at: Timestamp,
    pub unreadable: Vec<ReadError>,
    /// See [`digest`].
    journal_digest: u64,
    _room: Room,
}

/// A share of the budget, until it is dropped.
struct Room {
    used_bytes: Arc<AtomicUsize>,
    bytes: usize,
}

impl Snapshots {
    /// With `fresh`, only those that are taken from now on.
    pub fn recent(self: &Arc<Self>, fresh: bool) -> RecentSnapshots {
        let freshness = Freshness::within(if fresh { Duration::ZERO } else { LIFE });
        RecentSnapshots { all: self.clone(), freshness }
    }

    fn slot(&self, queue: &QueuePath) -> Arc<Slot> {
        let mut slots = self.by_queue.lock().unwrap_or_else(PoisonError::into_inner);
        slots.entry(queue.clone()).or_default().clone()
    }

    fn drop_expired(&self) {
        let slots = self.by_queue.lock().unwrap_or_else(PoisonError::into_inner);
        let alive = Freshness::within(LIFE);
        slots.values().for_each(|slot| slot.drop_unless(alive));
    }

    fn take(
        &self,
        archive: &Archive,
        journal: &Journal,
        queue: &QueuePath,
    ) -> Result<Option<Arc<Snapshot>>, ReadError> {
        self.drop_expired();
        let taken_at = Timestamp::now();
        // Others wait for it too, so it goes on if this request is abandoned.
        let is_full = Arc::new(AtomicBool::new(false));
        let archive = archive.unlimited().until(is_full.clone());
        let indexes = QueueIndexes::to_search(&archive, std::slice::from_ref(queue), false);
        let indexed: u64 = indexes.0.iter().map(|it| it.weight(&Window::EVERYTHING).records).sum();
        let mut room = Room { used_bytes: self.used_bytes.clone(), bytes: 0 };
        if !room.resize(HitTable::least_bytes(indexed as usize)) {
            return Ok(None);
        }
        let mut table = HitTable::default();
        let everything = Search::new(&archive, &Filter::default()).expect("it is a valid filter");
        let everything = Search { purpose: Purpose::Snapshot, ..everything };
        let read = scan::read(&everything, journal, indexes, Wanted::HITS, &mut |found, _| {
            table.push(found.into_hit());
            if table.bytes() > room.bytes && !room.resize(table.bytes() + table.bytes() / 64) {
                is_full.store(true, Relaxed);
            }
        });
        if is_full.load(Relaxed) {
            return Ok(None);
        }
        table.finish();
        let (unreadable, journal_digest) = (read?.unreadable, digest(journal, queue));
        Ok(Some(Arc::new(Snapshot { table, taken_at, unreadable, journal_digest, _room: room })))
    }
}

impl RecentSnapshots {
    pub fn queues(
        &self,
        list: impl FnOnce() -> Result<Folders, StoreError>,
    ) -> Result<Folders, StoreError> {
        self.all.queues.get(self.freshness, list)
    }

    /// `None` if the queue must be searched in the store.
    pub(super) fn of(
        &self,
        archive: &Archive,
        journal: &Journal,
        queue: &QueuePath,
    ) -> Result<Option<Arc<Snapshot>>, ReadError> {
        let (slot, digest) = (self.all.slot(queue), digest(journal, queue));
        let take = || self.all.take(archive, journal, queue);
        let (known, next) = (slot.get(self.freshness, take), Freshness::within(Duration::ZERO));
        let is_outdated = |it: &Arc<Snapshot>| it.journal_digest != digest;
        if !known.as_ref().is_ok_and(|it| it.as_ref().is_some_and(is_outdated)) {
            return known;
        }
        drop(known);
        // Somebody whose journal was older may have taken this one too.
        Ok(slot.get(next, take)?.filter(|it| !is_outdated(it)))
    }
}

impl Room {
    fn resize(&mut self, bytes: usize) -> bool {
        let fits = |used| Some(used - self.bytes + bytes).filter(|&used| used <= BUDGET_BYTES);
        let has_room = self.used_bytes.fetch_update(Relaxed, Relaxed, fits).is_ok();
        self.bytes = if has_room { bytes } else { self.bytes };
        has_room
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.used_bytes.fetch_sub(self.bytes, Relaxed);
        // Another thread takes the next snapshot, and could not use what this one leaves free.
        if self.bytes > LARGE_BYTES {
            crate::allocator::release_freed_memory();
        }
    }
}

/// Of the acts on `queue`, so that each shows as soon as it ends.
fn digest(journal: &Journal, queue: &QueuePath) -> u64 {
    let hash = queue.hash_in_names();
    journal.digest(|act| {
        act.parts.iter().flat_map(|part| part.ids.batches()).any(|it| it.queue_hash() == hash)
    })
}
