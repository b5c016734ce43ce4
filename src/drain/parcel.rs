//! A parcel: a batch in the spool, with the blobs that its record points to.

use std::io;
use std::sync::Arc;

use jiff::Timestamp;

use super::budget::Permit;
use super::machine::{Contents, Letter};
use super::notice::Cause;
use super::spool::{Spool, SpoolFile};
use crate::archive::batch::{self, BatchWriter};
use crate::archive::id::RecordId;
use crate::archive::keys::{BatchKey, QueuePath};
use crate::archive::record::{Delivery, Place, Record};
use crate::message::Message;
use crate::message::diagnosis::Diagnosis;
use crate::message::fingerprint::{DELIVERY_COUNT_HEADERS, Fingerprint};
use crate::message::properties::Properties;
use crate::message::table::Value;
use crate::store::{Content, Store, StoreError};

/// A message that has been received whole.
pub struct Taken {
    pub message: Message,
    pub session: Arc<str>,
    pub tag: u64,
    pub redelivered: bool,
    /// One for each of `message.blobs()`.
    pub files: Vec<SpoolFile>,
    pub _memory: Permit,
}

impl Letter for Taken {
    fn returns(&self) -> u32 {
        let properties = Properties::parse(&self.message.properties).unwrap_or_default();
        let count = properties.headers().entries().find(|it| it.name == DELIVERY_COUNT_HEADERS[0]);
        match count.map(|entry| entry.value) {
            // On a first delivery, it is the publisher's header and not the broker's.
            Some(Value::Int(count)) if self.redelivered => count.try_into().unwrap_or(u32::MAX),
            _ => 0,
        }
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.message, [""; 3])
    }
}

/// All that is known about a batch without reading it.
pub struct Label {
    pub key: BatchKey,
    pub place: Arc<Place>,
    pub contents: Contents,
    pub causes: Vec<Cause>,
    pub uninterpreted: bool,
    blob_keys: Vec<String>,
}

/// A batch in memory.
pub struct Packed {
    pub label: Label,
    bytes: Vec<u8>,
    blobs: Vec<SpoolFile>,
}

pub struct Parcel {
    pub label: Label,
    batch: SpoolFile,
    blobs: Vec<SpoolFile>,
}

/// Builds a [`Label`] from records as they pass.
#[derive(Default)]
pub struct Labeller {
    first: Option<(Arc<Place>, Delivery, bool)>,
    causes: Vec<Cause>,
    blob_keys: Vec<String>,
}

impl Labeller {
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
                exception_type: diagnosis.failure.exception_type.as_deref().map(str::to_owned),
                signature,
                ..Cause::default()
            }));
            self.causes.len() - 1
        });
        self.causes[index].messages += 1;
        self.causes[index].bytes += record.message.body.size();
        diagnosis
    }

    pub fn finish(mut self, key: BatchKey) -> io::Result<Label> {
        let (place, delivery, uninterpreted) = self.first.ok_or(io::ErrorKind::InvalidData)?;
        self.causes.sort_by_key(|cause| std::cmp::Reverse(cause.messages));
        let contents = Contents {
            messages: key.records,
            // The view is no part of a blob, so dropping it would not help one.
            can_shrink: self.blob_keys.is_empty() && (key.records > 1 || !uninterpreted),
            fingerprint: delivery.fingerprint,
            redelivered: delivery.redelivered,
        };
        let Labeller { causes, blob_keys, .. } = self;
        Ok(Label { key, place, contents, causes, uninterpreted, blob_keys })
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
    Diagnosis::of(&record.message, &record.place.dlq)
}

fn typical_body_bytes<'a>(messages: impl ExactSizeIterator<Item = &'a Message>) -> u64 {
    let count = messages.len().max(1) as u64;
    messages.map(|message| message.body.size()).sum::<u64>() / count
}

impl Label {
    pub fn first_id(&self) -> RecordId {
        RecordId { batch: self.key.name, line: 1 }
    }

    pub fn body_bytes(&self) -> u64 {
        self.causes.iter().map(|cause| cause.bytes).sum()
    }

    /// Blobs go first: a record must never point to something that is not there.
    fn upload(&self, blobs: &[SpoolFile], batch: Content, store: &Store) -> Result<(), StoreError> {
        for (key, file) in self.blob_keys.iter().zip(blobs) {
            store.put(key, Content::File(&file.path))?;
        }
        store.put(&self.key.to_string(), batch)
    }
}

impl Packed {
    pub fn new(
        place: &Arc<Place>,
        archived_at: Timestamp,
        messages: Vec<Taken>,
        interpret: bool,
    ) -> io::Result<Self> {
        let typical = typical_body_bytes(messages.iter().map(|taken| &taken.message));
        let mut writer =
            BatchWriter::new(QueuePath::new(&place.vhost, &place.dlq), archived_at, typical)?;
        let (mut labeller, mut blobs) = (Labeller::default(), Vec::new());
        for Taken { message, session, tag, redelivered, files, _memory } in messages {
            let fingerprint = place.fingerprint(&message);
            let record = Record {
                id: writer.next_id(),
                place: place.clone(),
                delivery: Delivery { session, sequence: tag, redelivered, fingerprint },
                uninterpreted: !interpret,
                message,
            };
            writer.push(&record, labeller.add(&record).as_ref())?;
            blobs.extend(files);
        }
        let (key, bytes) = writer.finish()?;
        Ok(Packed { label: labeller.finish(key)?, bytes, blobs })
    }

    /// A new batch of records that were in `whole`, with its time, so that the order holds.
    fn part_of(whole: &BatchKey, records: &mut [Record]) -> io::Result<Self> {
        // The store has refused the whole, so the parts are packed as small as they get.
        let mut writer = BatchWriter::new(whole.queue.clone(), whole.name.time(), 0)?;
        let mut labeller = Labeller::default();
        for record in records {
            record.id = writer.next_id();
            writer.push(record, labeller.add(record).as_ref())?;
        }
        let (key, bytes) = writer.finish()?;
        Ok(Packed { label: labeller.finish(key)?, bytes, blobs: Vec::new() })
    }

    pub fn write_to(&self, spool: &Spool) -> io::Result<SpoolFile> {
        spool.write(&self.label.key.file_name(), &self.bytes, !self.blobs.is_empty())
    }

    pub fn into_parcel(self, batch: SpoolFile) -> Parcel {
        Parcel::new(self.label, batch, self.blobs)
    }

    pub fn upload(&self, store: &Store) -> Result<(), StoreError> {
        self.label.upload(&self.blobs, Content::Bytes(&self.bytes), store)
    }
}

impl Parcel {
    pub fn new(label: Label, batch: SpoolFile, blobs: Vec<SpoolFile>) -> Self {
        let parcel = Parcel { label, batch, blobs };
        parcel.files().for_each(SpoolFile::keep);
        parcel
    }

    pub fn upload(&self, store: &Store) -> Result<(), StoreError> {
        self.label.upload(&self.blobs, Content::File(&self.batch.path), store)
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
    pub fn repack(&self, spool: &Spool) -> io::Result<Vec<Parcel>> {
        let key = &self.label.key;
        let bytes = std::fs::read(&self.batch.path)?;
        let mut records = batch::unpack(key, &bytes).map_err(io::Error::other)?;
        if let [only] = &mut records[..] {
            only.uninterpreted = true;
        }
        let half = records.len().div_ceil(2);
        let mut parts = Vec::new();
        for records in records.chunks_mut(half) {
            let packed = Packed::part_of(key, records)?;
            let file = spool.write(&packed.label.key.file_name(), &packed.bytes, true)?;
            file.sync()?;
            parts.push((packed, file));
        }
        let parts = parts.into_iter().map(|(packed, file)| packed.into_parcel(file)).collect();
        self.remove();
        Ok(parts)
    }

    fn files(&self) -> impl Iterator<Item = &SpoolFile> {
        std::iter::once(&self.batch).chain(&self.blobs)
    }
}
