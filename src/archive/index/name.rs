//! The key of a segment. It says enough to tell from a listing whether a question needs it.

use std::fmt;
use std::ops::RangeInclusive;

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::archive::keys::{self, QueuePath};
use crate::archive::listing::{Listed, Span};
use crate::message::signature::RULES_VERSION;
use crate::store::Object;

pub const INDEX: &str = "v1/index/";
const SUFFIX: &str = ".seg";

/// Of the encoding, and of the rules behind the derived fields. Raise the first with any change to
/// what a segment holds; old segments are then replaced.
pub const VERSION: (u32, u32) = (3, RULES_VERSION);

/// `v1/index/<queue path><format>.<rules>-<facts, in hex>.seg`
#[derive(Clone, Debug, PartialEq)]
pub struct SegmentKey {
    pub queue: QueuePath,
    pub facts: Facts,
    pub modified: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub span: Span,
    pub state: State,
    /// The time of its oldest batch.
    pub oldest: i64,
    /// In Unix seconds: when the messages died that its records may be, or be copies of.
    pub deaths: RangeInclusive<i64>,
    pub batches: u64,
    pub records: u64,
    /// The [`digest`] of the batches that its span held.
    pub digest: u64,
    pub size: u64,
    pub head_bytes: u64,
    pub head_crc: u32,
    /// How much of it, from the start, the first request asks for.
    pub first_read: u64,
    /// Random, so that writers never share a key.
    pub writer: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum State {
    /// Its span may get more batches.
    Open,
    /// It holds all that its span held after the span's days were closed.
    Closed,
    /// Its span holds something that could not be indexed.
    Partial,
}

/// What an object in a queue's folder of indexes is.
pub enum Found {
    Current(SegmentKey),
    /// Of an older version, or not of the size in its name.
    Outdated,
}

/// The digests of disjoint sets of batches add up to the digest of their union.
pub fn digest<'a>(batches: impl IntoIterator<Item = &'a Listed>) -> u64 {
    let one = |Listed { key, size, modified }: &Listed| {
        let identity = format!("{} {size} {}", key.file_name(), modified.as_nanosecond());
        u64::from_le_bytes(keys::checksum(identity.as_bytes()))
    };
    batches.into_iter().map(one).fold(0, u64::wrapping_add)
}

/// `None` for what this version did not write and does not replace.
pub fn recognise(queue: &QueuePath, object: &Object) -> Option<Found> {
    let (name, _suffix) = keys::file_name(&object.key).rsplit_once('.')?;
    let (version, facts) = name.split_once('-')?;
    let (format, rules) = version.split('.').map(str::parse::<u32>).collect_tuple()?;
    let version = (format.ok()?, rules.ok()?);
    let facts = hex::decode(facts).ok().and_then(|facts| postcard::from_bytes(&facts).ok());
    let key =
        facts.map(|facts| SegmentKey { queue: queue.clone(), facts, modified: object.modified });
    match key.filter(|key| key.facts.size == object.size && key.to_string() == object.key) {
        Some(key) => Some(Found::Current(key)),
        None => (version <= VERSION).then_some(Found::Outdated),
    }
}

impl std::ops::Deref for SegmentKey {
    type Target = Facts;

    fn deref(&self) -> &Facts {
        &self.facts
    }
}

impl Facts {
    pub fn overlaps(&self, span: &Span) -> bool {
        self.span.start < span.end && span.start < self.span.end
    }
}

impl fmt::Display for SegmentKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (format, rules) = VERSION;
        let facts = hex::encode(postcard::to_stdvec(&self.facts).map_err(|_| fmt::Error)?);
        write!(out, "{INDEX}{}{format}.{rules}-{facts}{SUFFIX}", self.queue.as_str())
    }
}
