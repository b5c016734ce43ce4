//! Brings the indexes in line with the batches, one queue and day at a time.
//!
//! It takes no lock. Two writers may cover a batch twice or delete each other's work, which costs
//! time until the next update and never changes an answer.

use std::collections::BTreeMap;
use std::num::NonZeroU16;

use itertools::Itertools;
use jiff::SignedDuration;

use super::catalog::Uncovered;
use super::name::{Found, INDEX, SegmentKey, digest, recognise};
use super::segment::{self, SegmentWriter};
use super::{Block, REQUESTS};
use crate::archive::keys::{self, QueuePath};
use crate::archive::listing::Listed;
use crate::archive::{Archive, ReadError, batch};
use crate::parallel;
use crate::store::Listing;

/// What one segment is made from, which bounds the memory that it takes to build.
const SEGMENT_BYTES: u64 = 4 << 20;
const SEGMENT_RECORDS: u64 = 32 << 10;
/// While its day lasts, a partition's small segments are merged once there are this many.
const MAX_SMALL_SEGMENTS: usize = 8;
/// An index goes this long before its batches, so that hourly upkeep is never late.
const EXPIRY_MARGIN: SignedDuration = SignedDuration::from_hours(3);

pub struct Indexer<'a> {
    archive: &'a Archive,
    retention_days: Option<NonZeroU16>,
    /// Inside the daemon. It returns false to end the update early.
    background: Option<&'a (dyn Fn() -> bool + Sync)>,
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
}

impl<'a> Indexer<'a> {
    /// Uses every core, and checks every byte of the existing indexes.
    pub fn new(archive: &'a Archive, retention_days: Option<NonZeroU16>) -> Self {
        Indexer { archive, retention_days, background: None }
    }

    /// Uses one core and little memory, for as long as `may_go_on` says so.
    pub fn in_background(self, may_go_on: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Indexer { background: Some(may_go_on), ..self }
    }

    /// Updates the partitions that start with `within`; `""` is the whole archive.
    pub fn update(&self, within: &str, progress: impl Fn(&Tally)) -> Result<Tally, ReadError> {
        // Indexes are listed first, so a batch that one names and the store does not is gone.
        let mut indexes = BTreeMap::<_, Vec<_>>::new();
        for object in self.archive.objects(Listing::all(&format!("{INDEX}{within}"))) {
            if let Some((partition, found)) = recognise(&object?) {
                indexes.entry(partition.to_owned()).or_default().push(found);
            }
        }
        let (mut tally, prefix) = (Tally::default(), format!("{}{within}", keys::MESSAGES));
        self.archive.objects(Listing::all(&prefix)).process_results(|objects| {
            let batches = objects.filter_map(|object| Listed::parse(object).ok());
            for (partition, batches) in &batches.chunk_by(|batch| batch.key.partition()) {
                let found = indexes.remove(&partition).unwrap_or_default();
                self.update_partition(&partition, batches.collect(), found, &mut tally, &progress)?;
                progress(&tally);
            }
            Ok::<_, ReadError>(())
        })??;
        for (partition, found) in indexes {
            self.update_partition(&partition, Vec::new(), found, &mut tally, &progress)?;
        }
        Ok(tally)
    }

    fn update_partition(
        &self,
        partition: &str,
        batches: Vec<Listed>,
        found: Vec<Found>,
        tally: &mut Tally,
        progress: impl Fn(&Tally),
    ) -> Result<(), ReadError> {
        let age = QueuePath::split_partition(partition).map(|(_, day)| keys::age_of(day));
        let lifetime = self.retention_days.map(|days| days_long(days.get()) - EXPIRY_MARGIN);
        let is_over = batches.is_empty() || lifetime.is_some() && age >= lifetime;
        let mut segments = Vec::new();
        for found in found {
            match found {
                Found::Current(key) if !is_over => segments.push(key),
                Found::Current(key) => self.remove(&key.to_string(), tally)?,
                // A newer release looks after its own.
                Found::Unusable { is_newer: true, .. } if !is_over => {}
                Found::Unusable { key, .. } => self.remove(&key, tally)?,
            }
        }
        if is_over {
            return Ok(());
        }
        let indexed = segments.iter().map(|key| key.digest).fold(0, u64::wrapping_add);
        if self.background.is_none() || indexed != digest(&batches) {
            let unindexed = self.remove_invalid(&mut segments, batches, tally)?;
            self.add(&unindexed, &mut segments, tally, progress)?;
        }
        tally.covered += segments.iter().map(|key| key.records).sum::<u64>();
        self.merge_small(segments, self.background.is_none() || age >= Some(days_long(1)))
    }

    /// Returns the batches that the remaining segments do not cover.
    fn remove_invalid(
        &self,
        segments: &mut Vec<SegmentKey>,
        batches: Vec<Listed>,
        tally: &mut Tally,
    ) -> Result<Vec<Listed>, ReadError> {
        let (mut uncovered, mut listed) = (Uncovered::new(batches), std::mem::take(segments));
        listed.sort_by_cached_key(SegmentKey::precedence);
        let read = |key| {
            let blocks = segment::blocks(self.archive, key)?;
            if self.background.is_none() {
                let mut sections = blocks.iter().flat_map(Block::sections);
                sections.try_for_each(|section| section.bytes(self.archive).map(drop))?;
            }
            Ok::<_, ReadError>(blocks)
        };
        parallel::in_order(&listed, self.requests(), read, |key, blocks| match blocks {
            Ok(blocks) if uncovered.cover(&blocks) => {
                segments.push(key.clone());
                Ok(())
            }
            Err(error @ ReadError::Store(_)) if !error.is_not_found() => Err(error),
            _ => self.remove(&key.to_string(), tally),
        })?;
        Ok(uncovered.rest())
    }

    fn add(
        &self,
        batches: &[Listed],
        segments: &mut Vec<SegmentKey>,
        tally: &mut Tally,
        progress: impl Fn(&Tally),
    ) -> Result<(), ReadError> {
        if batches.is_empty() || !self.may_go_on() {
            return Ok(());
        }
        // An index holds copies of messages, so whoever could not delete one must not write one.
        self.archive.store.delete(&format!("{INDEX}probe"))?;
        let groups = segment_sized(batches, |batch| (batch.size, batch.key.records.into()));
        let builders = if self.background.is_some() { 1 } else { parallel::cores().min(8) };
        parallel::for_each(
            &groups,
            builders,
            |group| self.build(group),
            |_, built| {
                let (key, unreadable) = built?;
                tally.added += key.as_ref().map_or(0, |key| key.records);
                tally.unreadable.extend(unreadable);
                segments.extend(key);
                progress(tally);
                Ok(())
            },
        )
    }

    fn build(&self, group: &[Listed]) -> Result<(Option<SegmentKey>, Vec<ReadError>), ReadError> {
        let (mut writer, mut unreadable) = (SegmentWriter::default(), Vec::new());
        let download = |batch: &Listed| {
            self.may_go_on().then(|| self.archive.store.read(&batch.key.to_string(), None))
        };
        // What was read before giving way is still stored.
        let _ = parallel::in_order(group, self.requests(), download, |listed, packed| {
            let records = packed.ok_or(())?.map_err(ReadError::from).and_then(|packed| {
                batch::unpack(&listed.key, &packed)
                    .map_err(|cause| self.archive.damaged(&listed.key.to_string(), cause))
            });
            match records {
                // Interpreting such a message may be what crashed the daemon.
                Ok(records)
                    if self.background.is_some() && records.iter().any(|r| r.uninterpreted) => {}
                Ok(records) => writer.add_batch(listed, &records),
                Err(error) if error.is_not_found() => {}
                Err(error) => unreadable.push(error),
            }
            Ok::<_, ()>(())
        });
        Ok((writer.store(self.archive)?, unreadable))
    }

    fn merge_small(&self, mut segments: Vec<SegmentKey>, fully: bool) -> Result<(), ReadError> {
        segments.retain(|key| key.size < SEGMENT_BYTES / 2 && key.records < SEGMENT_RECORDS / 2);
        if !fully && segments.len() < MAX_SMALL_SEGMENTS {
            return Ok(());
        }
        let groups = segment_sized(&segments, |key| (key.size, key.records));
        for group in groups.into_iter().filter(|group| group.len() > 1 && self.may_go_on()) {
            let mut writer = SegmentWriter::default();
            let merged = group.iter().try_for_each(|key| {
                let mut blocks = segment::blocks(self.archive, key)?.into_iter();
                blocks.try_for_each(|block| writer.add_block(self.archive, block))
            });
            match merged.and_then(|()| writer.store(self.archive)) {
                // Another writer has merged them.
                Err(error) if error.is_not_found() => continue,
                Err(error @ ReadError::Store(_)) => return Err(error),
                // Damaged ones go too, and the next update indexes their batches again.
                _ => {
                    group.iter().try_for_each(|key| self.archive.store.delete(&key.to_string()))?
                }
            }
        }
        Ok(())
    }

    fn remove(&self, key: &str, tally: &mut Tally) -> Result<(), ReadError> {
        tally.removed += 1;
        Ok(self.archive.store.delete(key)?)
    }

    fn may_go_on(&self) -> bool {
        self.background.is_none_or(|may_go_on| may_go_on())
    }

    fn requests(&self) -> usize {
        if self.background.is_some() { 4 } else { REQUESTS }
    }
}

fn days_long(days: u16) -> SignedDuration {
    SignedDuration::from_hours(24 * i64::from(days))
}

/// Splits `items` into runs that each fit a segment. `weigh` gives bytes and records.
fn segment_sized<T>(mut items: &[T], weigh: impl Fn(&T) -> (u64, u64)) -> Vec<&[T]> {
    let mut runs = Vec::new();
    while !items.is_empty() {
        let (mut bytes, mut records) = (0, 0);
        let fitting = items.iter().map(&weigh).take_while(|weight| {
            (bytes, records) = (bytes + weight.0, records + weight.1);
            bytes <= SEGMENT_BYTES && records <= SEGMENT_RECORDS
        });
        let length = fitting.count().max(1);
        runs.extend(items.split_off(..length));
    }
    runs
}
