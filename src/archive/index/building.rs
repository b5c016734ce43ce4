//! Makes one segment: from other segments where it can, and otherwise from the batches.

use foldhash::HashSet;
use itertools::Itertools;

use super::grouping::Job;
use super::indexer::Indexer;
use super::name::{SegmentKey, State, digest};
use super::segment::{self, SegmentWriter};
use crate::archive::keys::QueuePath;
use crate::archive::listing::Listed;
use crate::archive::{ReadError, batch};
use crate::parallel;
use crate::store::ErrorKind;

#[derive(Default)]
pub struct Built {
    /// The records that it read from batches, and all that it holds.
    pub added: u64,
    pub records: u64,
    pub unreadable: Vec<ReadError>,
}

impl Indexer<'_> {
    /// `None` if it gave way, or the archive has changed since it was listed. `replaced` segments
    /// lend the records of the batches that are still as they were.
    pub(super) fn build(
        &self,
        queue: &QueuePath,
        job: &Job,
        replaced: &[&SegmentKey],
    ) -> Result<Option<Built>, ReadError> {
        let erased = self.erased(false)?;
        let mut writer = SegmentWriter::new(&erased);
        // A block without contents cannot give up one record, so its batch is read again.
        let mut reread = Vec::new();
        let mut wanted = HashSet::from_iter(&job.batches);
        let whole = job.merged.iter().map(|key| (key, true));
        let lenders = replaced.iter().filter(|key| key.overlaps(&job.span));
        for (key, takes_all) in whole.chain(lenders.map(|&key| (key, false))) {
            let copied = segment::blocks(self.archive, key, false).and_then(|blocks| {
                blocks.into_iter().try_for_each(|mut block| {
                    let is_usable = !block.holds_any(&erased) || block.has_contents();
                    for member in &mut block.members {
                        member.is_present =
                            is_usable && (takes_all || wanted.remove(&member.batch));
                        reread.extend((takes_all && !is_usable).then(|| member.batch.clone()));
                    }
                    writer.add_block(self.archive, block)
                })
            });
            match copied {
                Ok(()) => {}
                Err(error) if error.is_not_found() => return Ok(None),
                Err(error @ ReadError::Store(_)) => return Err(error),
                Err(_) => return Ok(self.archive.store.delete(&key.to_string()).map(|()| None)?),
            }
        }
        let missing =
            job.batches.iter().filter(|batch| wanted.contains(batch)).chain(&reread).collect_vec();
        let Some((mut built, is_whole)) = self.add_batches(&missing, &mut writer)? else {
            return Ok(None);
        };
        let state = match (is_whole && !job.has_strays, job.is_closed) {
            (false, _) => State::Partial,
            (true, true) => State::Closed,
            (true, false) => State::Open,
        };
        let merged = job.merged.iter().map(|key| key.digest);
        let digest = merged.fold(digest(&job.batches), u64::wrapping_add);
        if let Some(key) = writer.store(self.archive, queue, job.span.clone(), state, digest)? {
            // An erasure that began meanwhile may have passed the indexes already.
            let latest = self.erased(true);
            if latest.as_ref().ok() != Some(&erased) {
                self.archive.store.delete(&key.to_string())?;
                return latest.map(|_| None);
            }
            built.records = key.records;
        }
        job.merged.iter().try_for_each(|key| self.archive.store.delete(&key.to_string()))?;
        Ok(Some(built))
    }

    /// Also says whether it added them all.
    fn add_batches(
        &self,
        batches: &[&Listed],
        writer: &mut SegmentWriter,
    ) -> Result<Option<(Built, bool)>, ReadError> {
        let (mut built, mut is_whole) = (Built::default(), true);
        let download = |batch: &&Listed| {
            self.may_go_on().then(|| self.archive.store.read(&batch.key.to_string(), None))
        };
        let ended = parallel::in_order(batches, self.requests(), download, |listed, packed| {
            let records = match packed.ok_or(None)? {
                Ok(packed) => batch::unpack(&listed.key, &packed)
                    .map_err(|cause| self.archive.damaged(&listed.key.to_string(), cause)),
                Err(error) if error.kind == ErrorKind::NotFound => return Err(None),
                Err(error) if error.kind == ErrorKind::Transient => return Err(Some(error)),
                Err(error) => Err(error.into()),
            };
            match records {
                // Interpreting such a message may be what crashed the daemon.
                Ok(records)
                    if self.background.is_some() && records.iter().any(|it| it.uninterpreted) =>
                {
                    is_whole = false
                }
                Ok(records) => {
                    writer.add_batch(listed, &records);
                    built.added += u64::from(listed.key.records);
                }
                Err(error) => {
                    built.unreadable.push(error);
                    is_whole = false;
                }
            }
            Ok(())
        });
        match ended {
            Ok(()) => Ok(Some((built, is_whole))),
            Err(error) => error.map_or(Ok(None), |error| Err(error.into())),
        }
    }
}
