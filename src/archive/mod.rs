//! The archive format (docs/format.md) and the ways to read it.

pub mod access;
pub mod batch;
pub mod blob;
pub mod copies;
mod gzip;
pub mod id;
pub mod index;
pub mod journal;
pub mod keys;
pub mod listing;
mod raw;
pub mod receipt;
pub mod record;
pub mod tombstone;
pub mod view;

use std::borrow::Cow;
use std::io::{self, Cursor, Read};
use std::num::NonZeroU16;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use jiff::{SignedDuration, Timestamp};

use crate::config::{ArchiveConfig, Location};
use crate::message::{Blob, Body};
use crate::parallel;
use crate::search::RecentSnapshots;
use crate::store::{Content, ErrorKind, Listing, Store, StoreError};
use access::Access;
use id::{BatchName, RecordId};
use keys::{BatchKey, QueuePath};
use record::Record;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{location} is damaged: {cause}")]
    Damaged { location: String, cause: String },
    #[error("message {id} was not searched: {cause}")]
    Unexamined { id: RecordId, cause: String },
    /// The whole job was ended early, and has no result.
    #[error("{0}")]
    Stopped(String),
}

impl ReadError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, ReadError::Store(error) if error.kind == ErrorKind::NotFound)
    }
}

#[derive(Debug, Default)]
pub struct Inventory {
    /// Oldest first.
    pub batches: Vec<BatchKey>,
    /// Objects among the batches that are not named like one, which a SQL table would still read.
    pub strays: Vec<String>,
}

#[derive(Clone)]
pub struct Archive {
    pub store: Store,
    /// How many reads to keep in flight. S3 is slow to send a first byte, and a disk is not.
    pub readers: usize,
    retention_days: Option<NonZeroU16>,
    abandoned: Arc<AtomicBool>,
    access: Access,
    /// With them, a search that only lists or counts may answer from memory.
    pub(crate) snapshots: Option<RecentSnapshots>,
}

impl Archive {
    pub fn open(config: &ArchiveConfig) -> anyhow::Result<Self> {
        let readers = match config.url {
            Location::S3 { .. } => 32,
            Location::Directory(_) => (2 * parallel::cores()).min(32),
        };
        Ok(Archive {
            store: Store::open(config)?,
            readers,
            retention_days: config.retention_days,
            abandoned: Arc::default(),
            access: Access::default(),
            snapshots: None,
        })
    }

    /// What was archived before then may have been deleted on purpose.
    pub fn expired_before(&self) -> Timestamp {
        let age = |days: NonZeroU16| SignedDuration::from_hours(24 * i64::from(days.get()));
        self.retention_days.map_or(Timestamp::MIN, |days| self.store.now() - age(days))
    }

    /// The same archive, whose searches stop once `abandoned` is set.
    pub fn until(&self, abandoned: Arc<AtomicBool>) -> Self {
        Archive { abandoned, ..self.clone() }
    }

    pub fn check_wanted(&self) -> Result<(), ReadError> {
        match self.abandoned.load(Ordering::Relaxed) {
            true => Err(ReadError::Stopped("nobody is waiting for the answer".to_owned())),
            false => Ok(()),
        }
    }

    /// Proves that the store takes writes now.
    pub fn probe(&self) -> Result<(), StoreError> {
        let key = keys::probe();
        self.store.put(&key, Content::Bytes(b"dlq-sink write probe\n"))?;
        // A role that may not delete still drains; its probes are left to the lifecycle rule.
        let _ = self.store.delete(&key);
        Ok(())
    }

    /// The one way to store a batch, after which every search finds it.
    pub fn put_batch(&self, key: &BatchKey, content: Content) -> Result<(), StoreError> {
        let is_marked = index::mark_if_late(self, key)?;
        self.store.put(&key.to_string(), content)?;
        if !is_marked {
            // The write itself may have taken long, or shown that our clock is wrong.
            index::mark_if_late(self, key)?;
        }
        Ok(())
    }

    pub fn inventory(&self) -> Result<Inventory, StoreError> {
        let mut inventory = Inventory::default();
        for object in self.store.list(Listing::all(keys::MESSAGES))?.objects {
            match BatchKey::parse(&object.key) {
                Some(batch) => inventory.batches.push(batch),
                None => inventory.strays.push(object.key),
            }
        }
        inventory.batches.sort_unstable_by_key(|batch| batch.name);
        Ok(inventory)
    }

    pub fn read_batch(&self, key: &BatchKey) -> Result<Vec<Record>, ReadError> {
        let mut records = Vec::new();
        self.read_records(key, |record| records.push(record))?;
        Ok(records)
    }

    /// Holds one record at a time. After an error, what `take` was given must not be used.
    pub fn for_each_record(
        &self,
        key: &BatchKey,
        mut take: impl FnMut(&Record),
    ) -> Result<(), ReadError> {
        self.read_records(key, |record| take(&record))
    }

    /// Like [`Archive::for_each_record`], and `take` may keep them.
    pub fn read_records(&self, key: &BatchKey, take: impl FnMut(Record)) -> Result<(), ReadError> {
        let mut key = Cow::Borrowed(key);
        let mut packed = self.store.read(&key.to_string(), None);
        // `erase` writes a batch again under another checksum.
        if packed.as_ref().is_err_and(|error| error.kind == ErrorKind::NotFound)
            && let Ok(Some(successor)) = self.locate_in(&key.queue, key.name)
        {
            packed = self.store.read(&successor.to_string(), None);
            key = Cow::Owned(successor);
        }
        batch::for_each(&key, packed?, take).map_err(|cause| self.damaged(&key.to_string(), cause))
    }

    /// Follows an id to its object: a listing for each vhost and one for the day.
    pub fn find(&self, id: RecordId) -> Result<Option<(BatchKey, Record)>, ReadError> {
        self.access.check_contents()?;
        for queue in self.queues()?.0 {
            if let Some(key) = self.locate_in(&queue, id.batch)? {
                let mut found = None;
                self.read_records(&key, |record| {
                    if record.id == id {
                        found = Some(record);
                    }
                })?;
                return Ok(found.map(|record| (key, record)));
            }
        }
        Ok(None)
    }

    pub fn locate_in(
        &self,
        queue: &QueuePath,
        name: BatchName,
    ) -> Result<Option<BatchKey>, StoreError> {
        let Some(prefix) = keys::batch_prefix(queue, name) else { return Ok(None) };
        let objects = self.store.list(Listing::all(&prefix))?.objects;
        Ok(objects.iter().find_map(|object| BatchKey::parse(&object.key)))
    }

    /// The reader fails, at the end at the latest, unless the bytes are the archived ones.
    pub fn open_blob(&self, blob: &Blob) -> Result<impl Read + Send + use<>, StoreError> {
        let packed = self.store.open_object(&blob.key)?;
        Ok(blob::BlobReader::new(packed, blob, self.store.locate(&blob.key)))
    }

    /// The exact body, streamed.
    pub fn open_body<'a>(&self, body: &'a Body) -> Result<Box<dyn Read + Send + 'a>, StoreError> {
        Ok(match body {
            Body::Inline(bytes) => Box::new(Cursor::new(bytes)),
            Body::Object(blob) => Box::new(self.open_blob(blob)?),
        })
    }

    /// The caller has checked its size.
    pub fn read_blob(&self, blob: &Blob) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; blob.size as usize];
        self.open_blob(blob).map_err(io::Error::other)?.read_exact(&mut bytes)?;
        Ok(bytes)
    }

    /// The caller has checked its size.
    pub fn read_body<'a>(&self, body: &'a Body) -> io::Result<Cow<'a, [u8]>> {
        match body {
            Body::Inline(bytes) => Ok(bytes.into()),
            Body::Object(blob) => self.read_blob(blob).map(Cow::Owned),
        }
    }

    pub fn stray(&self, key: &str) -> ReadError {
        self.damaged(key, "it lies among the batches and is not named like one; move it elsewhere")
    }

    pub fn damaged(&self, key: &str, cause: impl ToString) -> ReadError {
        ReadError::Damaged { location: self.store.locate(key), cause: cause.to_string() }
    }
}
