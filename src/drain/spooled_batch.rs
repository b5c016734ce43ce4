//! A batch in the spool, with the blobs that its record points to.

use std::io;
use std::sync::Arc;

use jiff::Timestamp;

use super::budget::Permit;
use super::machine::Contents;
use super::notice::Cause;
use super::spool::{Spool, SpoolFile};
use crate::archive::Archive;
use crate::archive::batch::{self, BatchWriter};
use crate::archive::id::RecordId;
use crate::archive::index;
use crate::archive::keys::BatchKey;
use crate::archive::record::{Delivery, Place, Record};
use crate::message::diagnosis::Diagnosis;
use crate::message::lineage::Links;
use crate::message::{Message, SourceKind};

use crate::store::{Content, StoreError};

/// Freeing a message takes the allocator's lock of the thread that received it. Freed one by one,
/// they keep that thread and the packers waiting for each other.
const BYTES_FREED_AT_ONCE: usize = 1 << 20;

/// A message that has been received whole.
pub struct Received {
    pub message: Message,
    pub session: Arc<str>,
    /// Its number within the session.
    pub sequence: u64,
    pub redelivered: bool,
    /// One for each of `message.blobs()`.
    pub files: Vec<SpoolFile>,
    pub _memory: Permit,
}

/// All that is known about a batch without reading it.
pub struct BatchSummary {
    pub key: BatchKey,
    pub place: Arc<Place>,
    pub contents: Contents,
    pub causes: Vec<Cause>,
    pub uninterpreted: bool,
    blob_keys: Vec<String>,
}

/// A batch in memory.
pub struct Packed {
    pub summary: BatchSummary,
    bytes: Vec<u8>,
    blobs: Vec<SpoolFile>,
}

pub struct SpooledBatch {
    pub summary: BatchSummary,
    batch: SpoolFile,
    blobs: Vec<SpoolFile>,
}

/// Builds a [`BatchSummary`] from records as they pass.
#[derive(Default)]
pub struct Summarizer {
    first: Option<(Arc<Place>, Delivery, bool)>,
    causes: Vec<Cause>,
    blob_keys: Vec<String>,
}

impl Summarizer {
    /// Returns the record's diagnosis, unless it is to stay uninterpreted.
    pub fn add<'a>(&mut self, record: &'a Record) -> Option<Diagnosis<'a>> {
        let diagnosis = (!record.uninterpreted).then(|| interpret(record)).flatten();
        self.first.get_or_insert_with(|| {
            (record.place.clone(), record.delivery.clone(), diagnosis.is_none())
        });
        self.blob_keys.extend(record.message.blobs().map(|blob| blob.key.clone()));

        let signature = diagnosis.as_ref().and_then(|diagnosis| diagnosis.signature);
        let known = self.causes.iter().position(|cause| cause.signature == signature);
        let index = known.unwrap_or_else(|| {
            self.causes.push(diagnosis.as_ref().map_or_else(Cause::default, |diagnosis| Cause {
                origin_queue: diagnosis.origin_queue.as_deref().map(str::to_owned),
                reason: diagnosis.reason.as_deref().map(str::to_owned),
                exception_type: diagnosis.failure.exception.class.clone(),
                exception: index::Cause::exception_in(diagnosis),
                signature,
                deaths: (i64::MAX, i64::MIN),
                ..Cause::default()
            }));
            self.causes.len() - 1
        });
        let cause = &mut self.causes[index];
        cause.messages += 1;
        cause.bytes += record.message.body.size();
        if let Some(diagnosis) = &diagnosis {
            let died_at = diagnosis.died_at(record.archived_at()).as_second();
            cause.deaths = (cause.deaths.0.min(died_at), cause.deaths.1.max(died_at));
            match Links::<RecordId>::of(&record.message, diagnosis) {
                Some(Links { previous: Some(_), .. }) => cause.returned += 1,
                Some(_) => cause.may_hide_returns = true,
                None => cause.may_hide_returns |= record.place.source == SourceKind::Sqs,
            }
        }
        diagnosis
    }

    pub fn finish(mut self, key: BatchKey) -> io::Result<BatchSummary> {
        let (place, delivery, uninterpreted) = self.first.ok_or(io::ErrorKind::InvalidData)?;
        self.causes.sort_by_key(|cause| std::cmp::Reverse(cause.messages));
        let contents = Contents {
            messages: key.records,
            // The view is no part of a blob, so dropping it would not help one.
            can_shrink: self.blob_keys.is_empty() && (key.records > 1 || !uninterpreted),
            fingerprint: delivery.fingerprint,
            redelivered: delivery.redelivered,
        };
        let Summarizer { causes, blob_keys, .. } = self;
        Ok(BatchSummary { key, place, contents, causes, uninterpreted, blob_keys })
    }
}

fn interpret(record: &Record) -> Option<Diagnosis<'_>> {
    // No known message crashes the daemon, so the test of that promise has to bring its own.
    #[cfg(debug_assertions)]
    {
        static POISON: std::sync::LazyLock<Option<String>> =
            std::sync::LazyLock::new(|| std::env::var("DLQ_SINK_TEST_CRASH_ON").ok());
        if let (Some(poison), Some(body)) = (&*POISON, record.message.body.inline())
            && body.starts_with(poison.as_bytes())
        {
            std::process::abort();
        }
    }
    Diagnosis::of(&record.message, &record.place.dlq, record.archived_at())
}

fn typical_body_bytes<'a>(messages: impl ExactSizeIterator<Item = &'a Message>) -> u64 {
    let count = messages.len().max(1) as u64;
    messages.map(|message| message.body.size()).sum::<u64>() / count
}

impl BatchSummary {
    pub fn first_id(&self) -> RecordId {
        RecordId { batch: self.key.name, line: 1 }
    }

    pub fn body_bytes(&self) -> u64 {
        self.causes.iter().map(|cause| cause.bytes).sum()
    }

    /// Blobs go first: a record must never point to something that is not there.
    fn upload(
        &self,
        blobs: &[SpoolFile],
        batch: Content,
        archive: &Archive,
    ) -> Result<(), StoreError> {
        for (key, file) in self.blob_keys.iter().zip(blobs) {
            archive.store.put(key, Content::File(&file.path))?;
        }
        archive.put_batch(&self.key, batch)
    }
}

impl Packed {
    pub fn new(
        place: &Arc<Place>,
        archived_at: Timestamp,
        messages: Vec<Received>,
        interpret: bool,
    ) -> io::Result<Self> {
        let typical = typical_body_bytes(messages.iter().map(|received| &received.message));
        let mut writer = BatchWriter::new(place.path(), archived_at, typical)?;
        let mut summarizer = Summarizer::default();
        let mut blobs = Vec::new();
        // The permits go last, because they wake the receiving thread.
        let (mut spent, mut spent_bytes) = ((Vec::new(), Vec::new()), 0);
        for Received { message, session, sequence, redelivered, files, _memory } in messages {
            let fingerprint = place.fingerprint(&message);
            let record = Record {
                id: writer.next_id(),
                place: place.clone(),
                delivery: Delivery { session, sequence, redelivered, fingerprint },
                uninterpreted: !interpret,
                message,
            };
            writer.push(&record, summarizer.add(&record).as_ref())?;
            blobs.extend(files);
            let Message { envelope, body } = &record.message;
            spent_bytes += envelope.encoded().len() + body.inline().map_or(0, <[u8]>::len);
            spent.extend([(record, _memory)]);
            if spent_bytes >= BYTES_FREED_AT_ONCE {
                spent_bytes = 0;
                spent.0.clear();
                spent.1.clear();
            }
        }
        let (key, bytes) = writer.finish()?;
        Ok(Packed { summary: summarizer.finish(key)?, bytes, blobs })
    }

    /// A new batch of records that were in `whole`, with its time, so that the order holds.
    fn part_of(whole: &BatchKey, records: &mut [Record]) -> io::Result<Self> {
        // The store has refused the whole, so the parts are packed as small as they get.
        let mut writer = BatchWriter::new(whole.queue.clone(), whole.name.time(), 0)?;
        let mut summarizer = Summarizer::default();
        for record in records {
            record.id = writer.next_id();
            writer.push(record, summarizer.add(record).as_ref())?;
        }
        let (key, bytes) = writer.finish()?;
        Ok(Packed { summary: summarizer.finish(key)?, bytes, blobs: Vec::new() })
    }

    pub fn write_to(&self, spool: &Spool) -> io::Result<SpoolFile> {
        spool.write(&self.summary.key.file_name(), &self.bytes, !self.blobs.is_empty())
    }

    pub fn into_batch(self, batch: SpoolFile) -> SpooledBatch {
        SpooledBatch::new(self.summary, batch, self.blobs)
    }

    pub fn upload(&self, archive: &Archive) -> Result<(), StoreError> {
        self.summary.upload(&self.blobs, Content::Bytes(&self.bytes), archive)
    }
}

impl SpooledBatch {
    pub fn new(summary: BatchSummary, batch: SpoolFile, blobs: Vec<SpoolFile>) -> Self {
        let batch = SpooledBatch { summary, batch, blobs };
        batch.files().for_each(SpoolFile::keep);
        batch
    }

    pub fn upload(&self, archive: &Archive) -> Result<(), StoreError> {
        self.summary.upload(&self.blobs, Content::File(&self.batch.path), archive)
    }

    pub fn sync(&self) -> io::Result<()> {
        self.files().try_for_each(SpoolFile::sync)
    }

    pub fn hold(&self) {
        self.files().for_each(SpoolFile::hold);
    }

    /// The batch goes first, so that a crash never leaves a record without its blob.
    pub fn remove(&self) {
        self.files().for_each(SpoolFile::remove);
    }

    /// Replaces it with its halves or, if it holds one message, with that message uninterpreted.
    pub fn repack(&self, spool: &Spool) -> io::Result<Vec<SpooledBatch>> {
        let key = &self.summary.key;
        let bytes = std::fs::read(&self.batch.path)?;
        let mut records = batch::unpack(key, &bytes).map_err(io::Error::other)?;
        if let [only] = &mut records[..] {
            only.uninterpreted = true;
        }
        let half = records.len().div_ceil(2);
        let mut parts = Vec::new();
        for records in records.chunks_mut(half) {
            let packed = Packed::part_of(key, records)?;
            let file = spool.write(&packed.summary.key.file_name(), &packed.bytes, true)?;
            file.sync()?;
            parts.push((packed, file));
        }
        let parts = parts.into_iter().map(|(packed, file)| packed.into_batch(file)).collect();
        self.remove();
        Ok(parts)
    }

    fn files(&self) -> impl Iterator<Item = &SpoolFile> {
        std::iter::once(&self.batch).chain(&self.blobs)
    }
}
