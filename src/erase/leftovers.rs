//! Looks at the objects that no search shows: older versions of batches, and blobs without a record.

use std::io::{self, BufReader};

use flate2::read::GzDecoder;
use foldhash::HashSet;
use itertools::Itertools;
use jiff::SignedDuration;
use sha2::{Digest, Sha256};

use super::batches::with_tombstones;
use crate::archive::index::{Catalog, Checked, QueueIndexes, Window};
use crate::archive::journal::{IdSet, Journal};
use crate::archive::keys::{BLOBS, BatchKey, MESSAGES, QueuePath};
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError, batch};
use crate::parallel;
use crate::search::Matcher;
use crate::store::Version;

/// A daemon stores a blob before its record, and may still be at it.
const UPLOAD_TIME: SignedDuration = SignedDuration::from_hours(1);
const READERS: usize = 4;

pub struct Inspector<'a> {
    pub archive: &'a Archive,
    pub search: Matcher<'a>,
    pub journal: &'a Journal,
    /// What is to be erased now.
    pub ids: &'a IdSet,
    /// Of the erasures that were cut off.
    pub unfinished: IdSet,
    /// Not if the filter asks for a header or a field, which only a record has.
    pub can_search_blobs: bool,
}

#[derive(Default)]
pub struct Leftovers {
    /// The batches of earlier erasures that still hold something, or do so again.
    pub batches: Vec<BatchKey>,
    /// They match, and no message needs them.
    pub versions: Vec<Version>,
    pub problems: Vec<String>,
}

/// Every queue that has a version of anything under `roots`.
pub fn queues(archive: &Archive, roots: &[&str]) -> Result<Vec<QueuePath>, ReadError> {
    let mut queues = Vec::new();
    for root in roots {
        for vhost in archive.store.folders_with_versions(root)? {
            let folders = archive.store.folders_with_versions(&vhost)?;
            queues.extend(
                folders.iter().filter_map(|it| Some(QueuePath::split(&it[root.len()..])?.0)),
            );
        }
    }
    Ok(queues.into_iter().sorted().dedup().collect())
}

impl Inspector<'_> {
    pub fn inspect(&self, queue: &QueuePath) -> Result<Leftovers, ReadError> {
        let mut found = Leftovers::default();
        let folder = format!("{MESSAGES}{}", queue.as_str());
        let mut deleted = Vec::new();
        self.archive.store.versions(&folder).process_results(|versions| {
            let batches = versions.filter_map(|it| Some((BatchKey::parse(&it.object.key)?, it)));
            for (name, objects) in &batches.chunk_by(|(key, _)| key.name) {
                let objects = objects.collect_vec();
                let has_twins = !objects.iter().map(|(key, _)| key).all_equal();
                if objects.iter().all(|(_, version)| !version.is_current) {
                    deleted.extend(objects);
                } else if self.unfinished.has_batch(name)
                    || has_twins && self.journal.erased().has_batch(name)
                {
                    found.batches.push(objects[0].0.clone());
                }
            }
        })?;
        let is_wanted = self.search.may_be_in(queue);
        let may_be_restored =
            deleted.iter().any(|(key, _)| key.name.time() >= self.archive.expired_before());
        deleted.retain(|(key, _)| is_wanted || self.journal.erased().has_batch(key.name));
        let has_match = |(key, version): &_| self.has_match(key, version);
        parallel::each(&deleted, READERS, has_match, |(key, version), has_match| match has_match {
            Ok(false) => {}
            Ok(true) if key.name.time() < self.archive.expired_before() => {
                found.versions.push(version.clone())
            }
            // It may have been deleted by mistake, and be the last copy of its other messages.
            Ok(true) => found.problems.push(format!(
                "{} was deleted, and an older version of it matches; restore it and erase again, \
                 delete that version, or set archive.retention_days if it has expired",
                self.archive.store.locate(&version.object.key)
            )),
            Err(error) => found.problems.push(error.to_string()),
        });
        if is_wanted || self.ids.batches().any(|name| name.may_be_in(queue.as_str())) {
            self.inspect_blobs(queue, may_be_restored, &mut found)?;
        }
        Ok(found)
    }

    fn has_match(&self, key: &BatchKey, version: &Version) -> Result<bool, ReadError> {
        let packed = self.archive.store.read_version(version)?;
        let mut has_match = Ok(false);
        let test = |record: Record| {
            if matches!(has_match, Ok(false)) {
                let is_erased = !record.is_erased() && self.journal.erased().contains(record.id);
                has_match = self.search.matches(&record, self.journal).map(|it| it || is_erased);
            }
        };
        batch::for_each(key, packed, test)
            .map_err(|cause| self.archive.damaged(&key.to_string(), cause))?;
        has_match
    }

    /// `may_be_restored` says that the queue has a deleted batch whose records can come back.
    fn inspect_blobs(
        &self,
        queue: &QueuePath,
        may_be_restored: bool,
        found: &mut Leftovers,
    ) -> Result<(), ReadError> {
        let store = &self.archive.store;
        // Listed before the records, so that a blob's record is seen if it has one by then.
        let mut blobs: Vec<_> =
            store.versions(&format!("{BLOBS}{}", queue.as_str())).try_collect()?;
        if blobs.is_empty() {
            return Ok(());
        }
        let (mut pointed_to, mut hashes) = (HashSet::default(), HashSet::default());
        let has_read_all = for_each_record(self.archive, queue, |record| {
            for blob in record.message.blobs() {
                pointed_to.insert(blob.key.clone());
                hashes.extend(self.ids.contains(record.id).then(|| blob.sha256.clone()));
            }
        })?;
        // Finishing an erasure deletes the blobs that its tombstones name.
        let resumed =
            found.batches.iter().flat_map(|key| with_tombstones(self.archive, self.journal, key));
        pointed_to.extend(resumed.flat_map(|batch| batch.blobs));
        blobs.retain(|version| !pointed_to.contains(&version.object.key));
        let is_match = |version: &Version| -> io::Result<bool> {
            let open = || {
                Ok(BufReader::new(GzDecoder::new(
                    store.open_version(version).map_err(io::Error::other)?,
                )))
            };
            Ok(self.search.may_be_in(queue) && self.search.has_text_in(open)?
                || !hashes.is_empty() && hashes.contains(&sha256(open()?)?))
        };
        parallel::each(&blobs, READERS, is_match, |version, is_match| {
            let location = store.locate(&version.object.key);
            match is_match {
                Ok(false) if self.can_search_blobs => {}
                Ok(false) => found.problems.push(format!("{location} has no record, and so can be searched only for TEXT")),
                Ok(true) if may_be_restored || !has_read_all => found.problems.push(format!(
                    "{location} matches, and its record may be in a batch that is deleted or cannot be read"
                )),
                Ok(true) if store.now().duration_since(version.object.modified) > UPLOAD_TIME => {
                    found.versions.push(version.clone())
                }
                Ok(true) => found.problems.push(format!(
                    "{location} matches, and its record may be on its way; repeat this in an hour"
                )),
                Err(error) => found.problems.push(format!("{location} was not searched: {error}")),
            }
        });
        Ok(())
    }
}

/// Every copy too. Returns whether it could read them all; the search has named the others.
fn for_each_record(
    archive: &Archive,
    queue: &QueuePath,
    mut take: impl FnMut(&Record),
) -> Result<bool, ReadError> {
    let window = Window { checked: Checked::Everything, ..Window::EVERYTHING };
    let catalog = Catalog::load(archive, &QueueIndexes::of(archive, queue)?, &window, READERS)?;
    let mut batches = catalog.unindexed.iter().map(|batch| &batch.key).collect_vec();
    for block in &catalog.blocks {
        if !block.has_contents()
            || block.for_each_record(archive, |_, record| take(record)).is_err()
        {
            batches.extend(block.present().map(|member| &member.batch.key));
        }
    }
    let with_blobs = |key: &&BatchKey| {
        let mut records = Vec::new();
        let keep = |record: Record| {
            records.extend(Some(record).filter(|it| it.message.blobs().next().is_some()))
        };
        archive.read_records(key, keep).map(|()| records)
    };
    let mut has_read_all = true;
    parallel::each(&batches, READERS, with_blobs, |_, records| {
        has_read_all &= records.is_ok();
        records.iter().flatten().for_each(&mut take);
    });
    Ok(has_read_all)
}

fn sha256(mut input: impl io::BufRead) -> io::Result<String> {
    let mut hash = Sha256::new();
    while let piece @ [_, ..] = input.fill_buf()? {
        hash.update(piece);
        let length = piece.len();
        input.consume(length);
    }
    Ok(hex::encode(hash.finalize()))
}
