//! The key of a segment. It says enough to tell from listings alone whether an index is current.

use std::fmt;

use itertools::Itertools;

use crate::archive::id::random_name;
use crate::archive::keys;
use crate::archive::listing::Listed;
use crate::message::signature::RULES_VERSION;
use crate::store::Object;

pub const INDEX: &str = "v1/index/";

/// Of the encoding, and of the rules behind the derived fields. Raise the first with any change to
/// what a segment holds; old segments are then replaced.
pub const VERSION: (u32, u32) = (1, RULES_VERSION);

/// `v1/index/<partition><format>.<rules>-<writer>-<records>-<digest>-<size>-<head>-<crc>.idx`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SegmentKey {
    pub partition: String,
    /// Random, so that writers never share a key.
    writer: String,
    pub records: u64,
    /// The [`digest`] of its batches.
    pub digest: u64,
    pub size: u64,
    pub head_bytes: u64,
    pub head_crc: u32,
}

/// What an object under the index prefix is.
pub enum Found {
    Current(SegmentKey),
    /// Of another version, or not of the size in its name.
    Unusable {
        key: String,
        is_newer: bool,
    },
}

/// The digests of disjoint sets of batches add up to the digest of their union.
pub fn digest(batches: &[Listed]) -> u64 {
    let one = |Listed { key, size, modified }: &Listed| {
        let identity = format!("{} {size} {}", key.file_name(), modified.as_nanosecond());
        u64::from_le_bytes(keys::checksum(identity.as_bytes()))
    };
    batches.iter().map(one).fold(0, u64::wrapping_add)
}

impl SegmentKey {
    pub fn new(batches: &[Listed], head: &[u8], size: u64) -> Self {
        SegmentKey {
            partition: batches[0].key.partition(),
            writer: random_name(),
            records: batches.iter().map(|batch| u64::from(batch.key.records)).sum(),
            digest: digest(batches),
            size,
            head_bytes: head.len() as u64,
            head_crc: crc32fast::hash(head),
        }
    }

    /// Where segments overlap, every reader and writer prefers the same one.
    pub fn precedence(&self) -> impl Ord + use<> {
        (std::cmp::Reverse(self.records), self.writer.clone())
    }

    fn parse(partition: &str, fields: &str) -> Option<Self> {
        let [writer, records, digest, size, head_bytes, head_crc] =
            fields.split('-').collect_array()?;
        Some(SegmentKey {
            partition: partition.to_owned(),
            writer: writer.to_owned(),
            records: records.parse().ok()?,
            digest: u64::from_str_radix(digest, 16).ok()?,
            size: size.parse().ok()?,
            head_bytes: head_bytes.parse().ok().filter(|&bytes| bytes > 0)?,
            head_crc: u32::from_str_radix(head_crc, 16).ok()?,
        })
    }
}

/// Also returns the partition. `None` for an object that no version of this program wrote.
pub fn recognise(object: &Object) -> Option<(&str, Found)> {
    let name = keys::file_name(&object.key);
    let partition = object.key.strip_prefix(INDEX)?.strip_suffix(name)?;
    let (version, fields) = name.strip_suffix(".idx")?.split_once('-')?;
    let (format, rules) = version.split_once('.')?;
    let version: (u32, u32) = (format.parse().ok()?, rules.parse().ok()?);
    let found = match SegmentKey::parse(partition, fields) {
        Some(key) if version == VERSION && key.size == object.size => Found::Current(key),
        _ => Found::Unusable { key: object.key.clone(), is_newer: version > VERSION },
    };
    Some((partition, found))
}

impl fmt::Display for SegmentKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let SegmentKey { partition, writer, records, digest, size, head_bytes, head_crc } = self;
        let (format, rules) = VERSION;
        write!(out, "{INDEX}{partition}{format}.{rules}-{writer}-{records}-{digest:016x}")?;
        write!(out, "-{size}-{head_bytes}-{head_crc:08x}.idx")
    }
}
