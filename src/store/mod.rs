//! Where objects live: S3 or a directory, behind one blocking interface and one retry policy.

mod clock;
mod directory;
mod s3;
mod versions;

pub use s3::{aws_credentials, aws_settings, why_unsent};

pub use versions::Version;
use versions::VersionPage;

use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::backoff::backoff;
use crate::config::{ArchiveConfig, Location};

const ATTEMPTS: u32 = 3;
const MAX_RESERVED_BYTES: u64 = 16 << 20;
const FIRST_RETRY: Duration = Duration::from_millis(100);

#[derive(Clone, Debug, thiserror::Error)]
#[error("cannot {operation} {location}: {cause}")]
pub struct StoreError {
    pub kind: ErrorKind,
    operation: &'static str,
    location: String,
    cause: String,
}

impl StoreError {
    /// For somebody who may not learn the key. The store's own words can repeat it.
    pub fn only_naming(self, location: String) -> Self {
        let cause = match self.kind {
            ErrorKind::Transient => "the store does not answer",
            _ => "the store refuses; `dlq-sink verify` says why",
        };
        StoreError { location, cause: cause.to_owned(), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    NotFound,
    /// The store works, and will never take this object.
    TooLarge,
    /// The same request will fail again until somebody changes something.
    Refused,
    Transient,
}

/// What a backend knows about a failure; [`Store`] adds the operation and the object.
struct Fault {
    kind: ErrorKind,
    cause: String,
}

#[derive(Clone, Copy)]
pub enum Content<'a> {
    Bytes(&'a [u8]),
    File(&'a Path),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    pub key: String,
    pub size: u64,
    pub modified: Timestamp,
}

#[derive(Debug, Default)]
pub struct Page {
    /// In key order.
    pub objects: Vec<Object>,
    /// With `shallow`: the prefixes one level down, each ending in `/`.
    pub folders: Vec<String>,
    /// Hand it back as [`Listing::resume`] for the next page.
    pub resume: Option<String>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Listing<'a> {
    pub prefix: &'a str,
    /// Only keys that sort after this one.
    pub after: Option<&'a str>,
    /// Only keys that sort before this one.
    pub before: Option<&'a str>,
    /// At most this many objects in a page.
    pub limit: Option<u16>,
    /// Stop at the next `/`.
    pub shallow: bool,
    pub resume: Option<&'a str>,
}

pub type Download = Box<dyn Read + Send>;

trait Backend: Send + Sync {
    /// All of the object or none of it, and durable on return. Writing a key again is harmless.
    fn put(&self, key: &str, content: Content) -> Result<(), Fault>;
    /// Fails if `put` would be forbidden, and stores nothing.
    fn test_write(&self, key: &str) -> Result<(), Fault>;
    fn get(
        &self,
        key: &str,
        version: Option<&str>,
        range: Option<Range<u64>>,
    ) -> Result<Download, Fault>;
    fn list(&self, listing: Listing) -> Result<Page, Fault>;
    /// `after_version` belongs to the key `listing.after`.
    fn list_versions(
        &self,
        listing: Listing,
        after_version: Option<&str>,
    ) -> Result<VersionPage, Fault>;
    fn delete(&self, key: &str, version: Option<&str>) -> Result<(), Fault>;
    fn locate(&self, key: &str) -> String;
    fn now(&self) -> Timestamp;
}

/// Keys are relative to the archive's root and separated by `/`.
#[derive(Clone)]
pub struct Store(Arc<dyn Backend>);

impl Store {
    /// Makes no request: the first operation finds out whether the store is there.
    pub fn open(config: &ArchiveConfig) -> anyhow::Result<Self> {
        Ok(Store(match &config.url {
            Location::Directory(root) => Arc::new(directory::Directory::new(root)),
            Location::S3 { bucket, prefix } => Arc::new(s3::S3::new(bucket, prefix, config)?),
        }))
    }

    /// The URL or path of `key`, for people.
    pub fn locate(&self, key: &str) -> String {
        self.0.locate(key)
    }

    /// By the store's clock as of its last reply, which all machines share. Before that, by ours.
    pub fn now(&self) -> Timestamp {
        self.0.now()
    }

    pub fn put(&self, key: &str, content: Content) -> Result<(), StoreError> {
        self.retry("write", key, || self.0.put(key, content))
    }

    /// Fails if this user may not write `key`. It stores nothing.
    pub fn test_write(&self, key: &str) -> Result<(), StoreError> {
        self.retry("write", key, || self.0.test_write(key))
    }

    /// Streams an object. A failure midway is the reader's to report.
    pub fn open_object(&self, key: &str) -> Result<Download, StoreError> {
        self.retry("read", key, || self.0.get(key, None, None))
    }

    /// Reads an object, or a range of it, into memory.
    pub fn read(&self, key: &str, range: Option<Range<u64>>) -> Result<Vec<u8>, StoreError> {
        self.download(key, None, range)
    }

    fn download(
        &self,
        key: &str,
        version: Option<&str>,
        range: Option<Range<u64>>,
    ) -> Result<Vec<u8>, StoreError> {
        self.retry("read", key, || {
            let length = range.as_ref().map_or(0, |range| range.end - range.start);
            // Growing to fit would take up to twice the memory.
            let mut bytes = Vec::with_capacity(length.min(MAX_RESERVED_BYTES) as usize);
            match self.0.get(key, version, range.clone())?.read_to_end(&mut bytes) {
                Ok(_) => Ok(bytes),
                Err(error) => Err(Fault { kind: ErrorKind::Transient, cause: error.to_string() }),
            }
        })
    }

    /// One page, which may be short or empty before the end.
    pub fn list_page(&self, listing: Listing) -> Result<Page, StoreError> {
        let mut page = self.retry("list", listing.prefix, || self.0.list(listing))?;
        let is_past = |object: &Object| listing.before.is_some_and(|end| *object.key >= *end);
        if let Some(end) = page.objects.iter().position(is_past) {
            page.objects.truncate(end);
            page.resume = None;
        }
        Ok(page)
    }

    /// Every page as one.
    pub fn list(&self, listing: Listing) -> Result<Page, StoreError> {
        let mut all = self.list_page(listing)?;
        while let Some(resume) = all.resume.take() {
            let page = self.list_page(Listing { resume: Some(&resume), ..listing })?;
            all.objects.extend(page.objects);
            all.folders.extend(page.folders);
            all.resume = page.resume;
        }
        Ok(all)
    }

    /// Deleting what is not there succeeds.
    pub fn delete(&self, key: &str) -> Result<(), StoreError> {
        self.retry("delete", key, || self.0.delete(key, None))
    }

    fn retry<T>(
        &self,
        operation: &'static str,
        key: &str,
        attempt: impl Fn() -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let mut failures = 0;
        loop {
            let Fault { kind, cause } = match attempt() {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            failures += 1;
            if kind != ErrorKind::Transient || failures == ATTEMPTS {
                return Err(StoreError { kind, operation, location: self.locate(key), cause });
            }
            let most = Duration::from_secs(1);
            std::thread::sleep(backoff(FIRST_RETRY, most, failures, &mut fastrand::Rng::new()));
        }
    }
}

impl<'a> Listing<'a> {
    pub fn all(prefix: &'a str) -> Self {
        Listing { prefix, ..Listing::default() }
    }

    pub fn shallow(prefix: &'a str) -> Self {
        Listing { prefix, shallow: true, ..Listing::default() }
    }
}
