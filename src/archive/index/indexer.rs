//! Brings the indexes in line with the batches, one queue at a time.
//!
//! It takes no lock. Two writers may cover a batch twice or delete each other's work, which costs
//! time until the next update and never changes an answer.

use std::num::NonZeroU16;
use std::sync::{Mutex, OnceLock, PoisonError};

use itertools::Itertools;
use jiff::SignedDuration;

use super::grouping::Grouping;
use super::name::{INDEX, SegmentKey, State, digest};
use super::{Block, QueueIndexes, closed_before, segment};
use crate::archive::journal::{IdSet, Journal};
use crate::archive::keys::{self, BatchKey, QueuePath};
use crate::archive::listing::{DAY_MILLIS, Listed, Span, first_day_written, midnight};
use crate::archive::{Archive, ReadError};
use crate::parallel;
use crate::store::{ErrorKind, Object};

/// An index goes this long before its batches, so that hourly upkeep is never late.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_hours(3);
/// New segments are often smaller than expected, and a further pass merges them.
const MAX_PASSES: usize = 3;
const MAX_BUILDERS: usize = 8;

pub struct Indexer<'a> {
    pub(super) archive: &'a Archive,
    retention_days: Option<NonZeroU16>,
    /// Inside the daemon. While it returns false, no batch is read.
    pub(super) background: Option<&'a (dyn Fn() -> bool + Sync)>,
    may_delete: OnceLock<()>,
    /// As of the last segment that was written.
    journal: Mutex<Option<Journal>>,
}

#[derive(Debug, Default)]
pub struct Tally {
    /// Records that were not indexed before.
    pub added: u64,
    /// Records that the indexes cover now.
    pub covered: u64,
    /// Index objects that were expired, damaged or out of date.
    pub removed: u64,
    /// Batches that stay without an index.
    pub unreadable: Vec<ReadError>,
    /// The queues in which it gave way, or met another writer.
    pub unfinished: Vec<QueuePath>,
    /// Why an index could not be written. Unless that may pass, the update then only removes.
    write_failure: Option<ReadError>,
}

/// Which closed segments to compare with a listing, beside those that have a newer mark.
#[derive(Clone, Copy, PartialEq)]
enum Compare {
    /// Those with batches from before this time.
    OlderThan(i64),
    All,
}

/// One walk through a queue's time.
struct Pass<'a> {
    indexer: &'a Indexer<'a>,
    queue: &'a QueuePath,
    grouping: Grouping<'a>,
    /// They no longer hold, and go once their records are copied.
    replaced: Vec<&'a SegmentKey>,
    tally: &'a mut Tally,
    progress: &'a dyn Fn(&Tally),
    built: usize,
    built_records: u64,
    is_finished: bool,
    /// A write has failed, and may succeed the next time.
    is_retrying: bool,
}

impl<'a> Indexer<'a> {
    /// Uses every core, and checks every byte of the existing indexes.
    pub fn new(archive: &'a Archive, retention_days: Option<NonZeroU16>) -> Self {
        Indexer {
            archive,
            retention_days,
            background: None,
            may_delete: OnceLock::new(),
            journal: Mutex::default(),
        }
    }

    /// Uses one core and little memory, for as long as `may_go_on` says so.
    pub fn in_background(self, may_go_on: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Indexer { background: Some(may_go_on), ..self }
    }

    /// Compares every index with a listing of the whole archive.
    pub fn sweep(&self, progress: impl Fn(&Tally)) -> Result<Tally, ReadError> {
        *self.journal.lock().unwrap_or_else(PoisonError::into_inner) = None;
        let mut tally = Tally::default();
        for mut indexes in QueueIndexes::of_all(self.archive, self.archive.queues()?.0)? {
            if self.background.is_none() {
                self.drop_damaged(&mut indexes)?;
            }
            self.update_queue(indexes, Compare::All, &mut tally, &progress)?;
        }
        self.update_journal(true, &mut tally);
        tally.finish()
    }

    /// Indexes what is new in `queue`.
    pub fn update(&self, queue: &QueuePath) -> Result<Tally, ReadError> {
        let mut tally = Tally::default();
        let indexes = QueueIndexes::of(self.archive, queue)?;
        self.update_queue(indexes, Compare::OlderThan(0), &mut tally, &|_| ())?;
        tally.finish()
    }

    /// Removes the copies of what has expired, at one request a queue if nothing has.
    pub fn expire(&self) -> Result<Tally, ReadError> {
        let mut tally = Tally::default();
        for indexes in QueueIndexes::of_all(self.archive, [])? {
            let Some(indexed) = indexes.segments.iter().map(|key| key.oldest).min() else {
                continue;
            };
            let written =
                indexes.segments.iter().map(|key| key.first_written).fold(i64::MAX, i64::min);
            let (objects, end) =
                self.archive.oldest_in(&indexes.queue, indexed..i64::MAX, written)?;
            let oldest =
                objects.iter().find_map(|it| BatchKey::parse(&it.key)).map(|key| key.name.millis());
            let has_expired =
                oldest != Some(indexed) || first_day_written(&objects) > Some(written);
            if has_expired || indexed < self.retained_from() {
                let compare = Compare::OlderThan(if has_expired { end } else { 0 });
                self.update_queue(indexes, compare, &mut tally, &|_| ())?;
            }
        }
        self.update_journal(false, &mut tally);
        tally.finish()
    }

    fn update_journal(&self, in_full: bool, tally: &mut Tally) {
        let updated = Journal::update_index(self.archive, in_full, || self.test_deleting());
        tally.write_failure = tally.write_failure.take().or(updated.err());
    }

    fn update_queue(
        &self,
        mut indexes: QueueIndexes,
        mut compare: Compare,
        tally: &mut Tally,
        progress: &dyn Fn(&Tally),
    ) -> Result<(), ReadError> {
        for passes in 1..=MAX_PASSES {
            tally.removed += indexes.outdated.len() as u64;
            self.delete(&indexes.outdated)?;
            let (records, built, is_finished) = self.pass(&indexes, compare, tally, progress)?;
            if is_finished && compare == Compare::All {
                let spent = indexes.marks.iter().filter(|mark| mark.is_spent(self.archive));
                self.delete(&Vec::from_iter(spent.map(|mark| mark.object.key.clone())))?;
            }
            let is_stuck = !is_finished && tally.write_failure.is_some() || !self.may_go_on();
            if is_finished && built < 2 || is_stuck || passes == MAX_PASSES {
                tally.covered += records;
                tally.unfinished.extend((!is_finished).then(|| indexes.queue.clone()));
                break;
            }
            compare = if is_finished { Compare::OlderThan(0) } else { compare };
            indexes = QueueIndexes::of(self.archive, &indexes.queue)?;
        }
        Ok(())
    }

    /// Returns the records that are covered, the segments that it wrote, and whether it wrote all.
    fn pass(
        &self,
        indexes: &QueueIndexes,
        compare: Compare,
        tally: &mut Tally,
        progress: &dyn Fn(&Tally),
    ) -> Result<(u64, usize, bool), ReadError> {
        // Both come from before the listings, which therefore show all that these days hold.
        let (from, closed_before) = (self.retained_from(), closed_before(self.archive));
        let queue = &indexes.queue;
        let current =
            QueueIndexes::disjoint(indexes.segments.iter().filter(|key| key.span.start >= from));
        let is_trusted = |key: &SegmentKey| {
            let mut marks = indexes.marks.iter().filter(|mark| key.span.contains(&mark.millis));
            matches!(compare, Compare::OlderThan(oldest) if key.oldest >= oldest)
                && key.state != State::Open
                && key.span.end <= closed_before
                && marks.all(|mark| mark.object.modified < key.modified)
        };
        let mut pass = Pass {
            indexer: self,
            queue,
            grouping: Grouping::new(queue, (from == 0).then_some(0), closed_before),
            replaced: indexes.segments.iter().filter(|key| !current.contains(key)).collect(),
            tally,
            progress,
            built: 0,
            built_records: 0,
            is_finished: true,
            is_retrying: false,
        };
        let mut at = from;
        let mut untrusted = Vec::new();
        for key in current {
            if !is_trusted(key) {
                // One that a day's closing cuts in two, or that may get what it lacked, is made anew.
                let is_cut =
                    key.span.contains(&(closed_before - 1)) && key.span.end > closed_before;
                match is_cut || compare == Compare::All && key.state == State::Partial {
                    true => pass.replaced.push(key),
                    false => untrusted.push(key),
                }
                continue;
            }
            pass.list(at..key.span.start, std::mem::take(&mut untrusted))?;
            pass.grouping.add_segment(key);
            at = key.span.end;
        }
        pass.list(at..i64::MAX, untrusted)?;
        pass.grouping.finish();
        pass.build();
        // After a passing failure they can still lend their records. But a store that is full, or
        // refuses writes, must lose the copies that have expired.
        let expired_before = self.retention_days.map_or(0, |days| {
            self.archive.store.now().as_millisecond() - i64::from(days.get()) * DAY_MILLIS
        });
        pass.replaced.retain(|key| !pass.is_retrying || key.oldest < expired_before);
        self.delete(&Vec::from_iter(pass.replaced.iter().map(ToString::to_string)))?;
        pass.tally.removed += pass.replaced.len() as u64;
        Ok((pass.grouping.kept_records + pass.built_records, pass.built, pass.is_finished))
    }

    /// The first Unix millisecond whose batches may have an index.
    fn retained_from(&self) -> i64 {
        let soon = (self.archive.store.now() + EXPIRY_MARGIN).as_millisecond();
        let from = |days: NonZeroU16| midnight(soon - i64::from(days.get() - 1) * DAY_MILLIS);
        self.retention_days.map_or(0, from)
    }

    fn drop_damaged(&self, indexes: &mut QueueIndexes) -> Result<(), ReadError> {
        let check = |key| {
            let blocks = segment::blocks(self.archive, key, false)?;
            let mut sections = blocks.iter().flat_map(Block::sections);
            sections.try_for_each(|section| section.bytes(self.archive).map(drop))
        };
        let mut intact = Vec::new();
        parallel::in_order(&indexes.segments, MAX_BUILDERS, check, |key, checked| {
            match checked {
                Ok(()) => intact.push(key.clone()),
                Err(error @ ReadError::Store(_)) if !error.is_not_found() => return Err(error),
                Err(_) => indexes.outdated.push(key.to_string()),
            }
            Ok(())
        })?;
        indexes.segments = intact;
        Ok(())
    }

    /// An index holds copies of messages, so whoever could not delete one must not write one.
    fn test_deleting(&self) -> Result<(), ReadError> {
        if self.may_delete.get().is_none() {
            self.archive.store.delete(&format!("{INDEX}probe"))?;
            let _ = self.may_delete.set(());
        }
        Ok(())
    }

    fn delete(&self, keys: &[String]) -> Result<(), ReadError> {
        let delete = |key: &String| self.archive.store.delete(key);
        Ok(parallel::for_each(keys, self.requests(), delete, |_, deleted| deleted)?)
    }

    /// The ids that no index may hold. Unless it is to be `fresh`, the last answer will do.
    pub(super) fn erased(&self, fresh: bool) -> Result<IdSet, ReadError> {
        let mut known = self.journal.lock().unwrap_or_else(PoisonError::into_inner);
        let journal = match &mut *known {
            Some(journal) if fresh => journal.refresh(self.archive).map(|()| journal)?,
            Some(journal) => journal,
            None => known.insert(Journal::load(self.archive)?),
        };
        Ok(journal.erased().clone())
    }

    pub(super) fn may_go_on(&self) -> bool {
        self.background.is_none_or(|may_go_on| may_go_on())
    }

    pub(super) fn requests(&self) -> usize {
        if self.background.is_some() { 4 } else { self.archive.readers }
    }

    fn builders(&self) -> usize {
        if self.background.is_some() { 1 } else { parallel::cores().min(MAX_BUILDERS) }
    }
}

impl<'a> Pass<'a> {
    /// Lists `span`, and keeps those of its `segments` that match the listing.
    fn list(&mut self, span: Span, segments: Vec<&'a SegmentKey>) -> Result<(), ReadError> {
        let mut objects = self.indexer.archive.objects_in(self.queue, span).peekable();
        let queue = self.queue;
        let mut next_before = |millis| {
            let end = keys::boundary(queue, millis);
            objects.next_if(|it| !it.as_ref().is_ok_and(|it| it.key >= end)).transpose()
        };
        for key in segments.into_iter().map(Some).chain([None]) {
            while let Some(object) = next_before(key.map_or(i64::MAX, |key| key.span.start))? {
                self.batch(object).into_iter().for_each(|batch| self.add(batch));
            }
            let Some(key) = key else { break };
            let mut batches = Vec::new();
            while let Some(object) = next_before(key.span.end)? {
                batches.extend(self.batch(object));
            }
            if digest(&batches) == key.digest {
                self.grouping.add_segment(key);
            } else {
                self.replaced.push(key);
                batches.into_iter().for_each(|batch| self.add(batch));
            }
        }
        Ok(())
    }

    fn batch(&mut self, object: Object) -> Option<Listed> {
        let mut batch = Listed::parse(object).map_err(|key| self.grouping.strays.push(key)).ok()?;
        batch.key.queue = self.queue.clone();
        Some(batch)
    }

    fn add(&mut self, batch: Listed) {
        let time = batch.key.name.millis();
        let lender = self.replaced.iter().find(|key| {
            key.span.contains(&time)
                && key.state != State::Partial
                && batch.modified <= key.modified
        });
        let bytes = lender.map(|key| key.size * u64::from(batch.key.records) / key.records.max(1));
        let bytes = bytes.unwrap_or(batch.size);
        self.grouping.add_batch(batch, bytes);
        if self.grouping.jobs.len() >= self.indexer.builders().pow(2) {
            self.build();
        }
    }

    fn build(&mut self) {
        let Pass { indexer, queue, replaced, tally, .. } = self;
        let jobs = std::mem::take(&mut self.grouping.jobs);
        if jobs.is_empty() {
            return;
        }
        let build = |job| indexer.build(queue, job, replaced);
        if tally.is_refused() {
            return self.is_finished = false;
        }
        let written = indexer.test_deleting().and_then(|()| {
            parallel::for_each(&jobs, indexer.builders(), build, |_, built| {
                let Some(built) = built? else {
                    self.is_finished = false;
                    return Ok(());
                };
                self.built += 1;
                self.built_records += built.records;
                tally.added += built.added;
                tally.unreadable.extend(built.unreadable);
                (self.progress)(tally);
                Ok(())
            })
        });
        if let Err(error) = written {
            tally.write_failure = Some(error);
            (self.is_finished, self.is_retrying) = (false, !tally.is_refused());
        }
    }
}

impl Tally {
    fn is_refused(&self) -> bool {
        let may_pass =
            |it: &ReadError| matches!(it, ReadError::Store(it) if it.kind == ErrorKind::Transient);
        self.write_failure.as_ref().is_some_and(|error| !may_pass(error))
    }

    fn finish(mut self) -> Result<Self, ReadError> {
        self.unreadable = self.unreadable.into_iter().unique_by(ToString::to_string).collect();
        self.write_failure.take().map_or(Ok(self), Err)
    }
}
