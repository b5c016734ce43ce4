//! Reads the whole archive back, and checks it against its checksums and its receipts.

use std::collections::HashSet;

use std::io;

use crate::archive::id::BatchName;
use crate::archive::journal::{self, Ending, IdSet, Journal};
use crate::archive::keys::{self, BatchKey};
use crate::archive::receipt::listed_key;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError, index};
use crate::parallel;
use crate::store::{ErrorKind, Listing, StoreError};

const READERS: usize = 16;

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("{0}")]
    Damaged(String),
    #[error("{location} is missing, though {witness}")]
    Missing { location: String, witness: String },
    /// Nothing is known about the object, so the result is incomplete.
    #[error(transparent)]
    Unreadable(StoreError),
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub batches: u64,
    pub records: u64,
    pub blobs: u64,
    pub journal_objects: u64,
    pub problems: Vec<Problem>,
    /// Blobs that no record points to, as a crash can leave them. They are no damage.
    pub orphans: Vec<String>,
    /// The keys of the blobs that records point to.
    pointers: Vec<String>,
}

struct Verifier<'a> {
    archive: &'a Archive,
    erased: &'a IdSet,
}

/// `progress` is told how many objects are done, and how many there are.
pub fn verify(
    archive: &Archive,

    mut progress: impl FnMut(u64, u64),
) -> Result<Verdict, StoreError> {
    let journal = Journal::load(archive)?;
    let verifier = Verifier { archive, erased: journal.erased() };

    // A receipt is written after its batches, so this order never misses a new batch.
    let blobs = archive.store.list(Listing::all(keys::BLOBS))?.objects;
    let receipts = archive.store.list(Listing::all(keys::RECEIPTS))?.objects;
    let inventory = archive.inventory()?;
    // By name, because `erase` writes a batch again under another checksum.
    let present: HashSet<_> = inventory.batches.iter().map(|key| key.name).collect();

    let mut total = Verdict::default();
    total.problems.extend(inventory.strays.iter().map(|key| archive.stray(key).into()));
    let mut done = 0;
    let objects = (receipts.len() + inventory.batches.len()) as u64;
    let mut add = |verdict: Verdict| {
        total.batches += verdict.batches;
        total.records += verdict.records;
        total.blobs += verdict.blobs;
        total.problems.extend(verdict.problems);
        total.pointers.extend(verdict.pointers);
        done += 1;
        progress(done, objects);
    };
    let check = |key| verifier.check_batch(key);
    parallel::each(&inventory.batches, READERS, check, |_, verdict| add(verdict));
    let check = |receipt: &crate::store::Object| verifier.check_receipt(&receipt.key, &present);
    parallel::each(&receipts, READERS, check, |_, problems| {
        add(Verdict { problems, ..Verdict::default() })
    });
    let pointers = HashSet::<_>::from_iter(std::mem::take(&mut total.pointers));
    let orphans = blobs
        .iter()
        .filter(|blob| blob.modified >= archive.expired_before() && !pointers.contains(&blob.key));
    total.orphans = orphans.map(|blob| archive.store.locate(&blob.key)).collect();
    let unfinished =
        journal.erasures().next_back().filter(|act| act.ending != Some(Ending::Finished));
    total.problems.extend(unfinished.map(|act| {
        Problem::Damaged(format!("erasure {} is not finished; run that `erase` again", act.id))
    }));
    match index::holding_erased(archive, journal.erased()) {
        Ok(keys) => total.problems.extend(keys.iter().map(|key| verifier.unerased(key))),

        Err(error) => total.problems.push(error.into()),
    }
    let (journal_objects, errors) = journal::check_every_object(archive)?;
    total.journal_objects = journal_objects;
    total.problems.extend(errors.into_iter().map(Problem::from));
    total.problems.sort_by_cached_key(ToString::to_string);
    Ok(total)
}

impl Verifier<'_> {
    fn check_batch(&self, key: &BatchKey) -> Verdict {
        let mut verdict = Verdict { batches: 1, ..Verdict::default() };
        match self.archive.read_batch(key) {
            Ok(records) => {
                let records = records.iter().filter(|record| !record.is_erased());
                let (erased, kept): (Vec<_>, Vec<_>) =
                    records.partition(|it| self.erased.contains(it.id));
                verdict
                    .problems
                    .extend((!erased.is_empty()).then(|| self.unerased(&key.to_string())));
                kept.iter().for_each(|record| self.check_record(key, record, &mut verdict))
            }
            Err(ReadError::Store(error)) if error.kind == ErrorKind::NotFound => {
                verdict.problems.extend(self.missing(
                    &key.to_string(),
                    key.name,
                    "it was just listed",
                ));
            }
            Err(error) => verdict.problems.push(error.into()),
        }
        verdict
    }

    fn check_record(&self, key: &BatchKey, record: &Record, verdict: &mut Verdict) {
        verdict.records += 1;
        if record.place.fingerprint(&record.message) != record.delivery.fingerprint {
            let cause = format!("record {} does not match its fingerprint", record.id);
            verdict.problems.push(self.archive.damaged(&key.to_string(), cause).into());
        }
        for blob in record.message.blobs() {
            verdict.blobs += 1;
            verdict.pointers.push(blob.key.clone());
            verdict.problems.extend(match self.archive.open_blob(blob) {
                Ok(mut reader) => io::copy(&mut reader, &mut io::sink())
                    .err()
                    .map(|error| Problem::Damaged(error.to_string())),
                Err(error) if error.kind == ErrorKind::NotFound => {
                    self.missing(&blob.key, key.name, &format!("record {} points to it", record.id))
                }
                Err(error) => Some(Problem::Unreadable(error)),
            });
        }
    }

    fn check_receipt(&self, key: &str, present: &HashSet<BatchName>) -> Vec<Problem> {
        let receipt = match self.archive.read_receipt(key) {
            Ok(receipt) => receipt,
            Err(ReadError::Store(error)) if error.kind == ErrorKind::NotFound => return Vec::new(),
            Err(error) => return vec![error.into()],
        };
        let check = |name: &String| match listed_key(key, name) {
            Some(batch) if present.contains(&batch.name) => None,
            Some(batch) => self.missing(&batch.to_string(), batch.name, "a receipt lists it"),
            None => Some(self.archive.damaged(key, "it lists something that is no batch").into()),
        };
        receipt.acknowledged.iter().chain(&receipt.in_doubt).filter_map(check).collect()
    }

    fn unerased(&self, key: &str) -> Problem {
        let location = self.archive.store.locate(key);
        Problem::Damaged(format!(
            "{location} still holds an erased message; run that `erase` again"
        ))
    }

    fn missing(&self, key: &str, batch: BatchName, witness: &str) -> Option<Problem> {
        let location = self.archive.store.locate(key);
        let witness = witness.to_owned();
        (batch.time() >= self.archive.expired_before())
            .then_some(Problem::Missing { location, witness })
    }
}

impl From<ReadError> for Problem {
    fn from(error: ReadError) -> Self {
        match error {
            ReadError::Store(error) => Problem::Unreadable(error),
            damaged => Problem::Damaged(damaged.to_string()),
        }
    }
}
