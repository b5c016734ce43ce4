//! Where each kind of object lives. Keys hold names from the configuration, never from a message.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;
use jiff::civil::Date;
use jiff::tz::Offset;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sha2::{Digest, Sha256};

use super::id::{BatchName, RecordId, queue_hash, random_name};
use crate::message::SourceKind;

pub const MESSAGES: &str = "v1/messages/";
pub const BLOBS: &str = "v1/blobs/";
pub const RECEIPTS: &str = "v1/receipts/";
pub const PROBES: &str = "v1/probes/";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// File systems and MinIO take 255 bytes between two slashes, and escaping can triple a name.
const MAX_ESCAPED_BYTES: usize = 200;
const SHORTENED_MARK: char = '~';
/// No vhost starts with one of these, since its `~` would be escaped.
const MARKS: [(SourceKind, &str); 2] = [(SourceKind::Kafka, "~kafka."), (SourceKind::Sqs, "~sqs.")];

/// The part of a key that names a queue: `part_vhost=%2F/part_queue=orders.dlq/`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QueuePath(Arc<str>);

/// `v1/messages/<queue path>part_day=<day>/<name>-<records>-<checksum>.jsonl.gz`
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct BatchKey {
    pub queue: QueuePath,
    pub name: BatchName,
    pub records: u32,
    /// The start of the SHA-256 of the object as stored.
    pub checksum: [u8; 8],
}

impl QueuePath {
    pub fn new(source: SourceKind, vhost: &str, queue: &str) -> Self {
        let mark = MARKS.iter().find(|it| it.0 == source).map_or("", |it| it.1);
        QueuePath(
            format!("part_vhost={mark}{}/part_queue={}/", escape(vhost), escape(queue)).into(),
        )
    }

    pub fn source(&self) -> SourceKind {
        unmarked(self.0.strip_prefix("part_vhost=").unwrap_or_default()).0
    }

    /// From a folder that the store lists under [`MESSAGES`].
    pub fn of_folder(folder: &str) -> Self {
        QueuePath(folder.strip_prefix(MESSAGES).unwrap_or(folder).into())
    }

    /// Takes the queue's two folders off the start of `path`.
    pub fn split(path: &str) -> Option<(Self, &str)> {
        let (end, _) = path.match_indices('/').nth(1)?;
        let (queue_path, rest) = path.split_at(end + 1);
        Some((QueuePath(queue_path.into()), rest))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The vhost and the queue. A name that was too long for a key is shortened; its records hold
    /// all of it.
    pub fn names(&self) -> Option<[String; 2]> {
        let values = self.0.split('/').filter_map(|part| part.split_once('='));
        let names = values.map(|(_, name)| unmarked(name).1);
        names.map(|name| percent_decode_str(name).decode_utf8_lossy().into()).collect_array()
    }

    /// Whether one of [`QueuePath::names`] may stand for a longer name.
    pub fn is_shortened(name: &str) -> bool {
        name.rsplit_once(SHORTENED_MARK).is_some_and(|(_, hash)| hash.len() == 16)
    }

    /// What [`BatchName::queue_hash`] is for each of its batches.
    pub fn hash_in_names(&self) -> u16 {
        queue_hash(&self.0)
    }

    pub fn batch_name(&self, time: Timestamp) -> BatchName {
        BatchName::new(time, &self.0)
    }

    /// A new key for a large body or large properties.
    pub fn blob_key(&self, time: Timestamp) -> String {
        let name = self.batch_name(time);
        format!("{BLOBS}{}{name}.gz", partition(&self.0, name))
    }
}

fn unmarked(vhost: &str) -> (SourceKind, &str) {
    let marked = MARKS.iter().find_map(|(source, mark)| Some((*source, vhost.strip_prefix(mark)?)));
    marked.unwrap_or((SourceKind::RabbitMq, vhost))
}

fn escape(name: &str) -> String {
    let escaped = utf8_percent_encode(name, ESCAPED).to_string();
    if escaped.len() <= MAX_ESCAPED_BYTES {
        return escaped;
    }
    let head = utf8_percent_encode(&name[..name.floor_char_boundary(60)], ESCAPED);
    format!("{head}{SHORTENED_MARK}{}", hex::encode(checksum(name.as_bytes())))
}

pub(super) fn partition(queue_path: &str, name: BatchName) -> String {
    format!("{queue_path}part_day={}/", day(name))
}

/// The UTC day of archiving.
pub fn day(name: BatchName) -> Date {
    day_of(name.time())
}

pub fn day_of(time: Timestamp) -> Date {
    Offset::UTC.to_datetime(time).date()
}

/// Sorts after a queue's batches from before that Unix millisecond, and before all its others.
pub fn boundary(queue: &QueuePath, millis: i64) -> String {
    match millis {
        ..=0 => format!("{MESSAGES}{}", queue.0),
        i64::MAX => format!("{MESSAGES}{}{}", queue.0, char::MAX),
        _ => {
            let name = BatchName::lowest_at(millis);
            format!("{MESSAGES}{}{name}", partition(&queue.0, name))
        }
    }
}

pub fn checksum(bytes: &[u8]) -> [u8; 8] {
    let digest = Sha256::digest(bytes);
    std::array::from_fn(|index| digest[index])
}

pub fn probe() -> String {
    format!("{PROBES}{}", random_name())
}

/// How the key of batch `name` starts, if it can be in `queue` at all.
pub fn batch_prefix(queue: &QueuePath, name: BatchName) -> Option<String> {
    let queue_path = queue.as_str();
    name.may_be_in(queue_path).then(|| format!("{MESSAGES}{}{name}-", partition(queue_path, name)))
}

/// What follows the last `/`.
pub fn file_name(key: &str) -> &str {
    key.rsplit_once('/').map_or(key, |(_, name)| name)
}

impl BatchKey {
    pub fn parse(key: &str) -> Option<Self> {
        let (queue_path, _) = key.strip_prefix(MESSAGES)?.rsplit_once("part_day=")?;
        let parsed = Self::from_file_name(QueuePath(queue_path.into()), file_name(key))?;
        (parsed.to_string() == key).then_some(parsed)
    }

    pub fn from_file_name(queue: QueuePath, file_name: &str) -> Option<Self> {
        let (name, rest) = file_name.strip_suffix(".jsonl.gz")?.split_once('-')?;
        let (records, checksum) = rest.split_once('-')?;
        let checksum = hex::FromHex::from_hex(checksum).ok()?;
        Some(BatchKey { queue, name: name.parse().ok()?, records: records.parse().ok()?, checksum })
    }

    pub fn ids(&self) -> impl Iterator<Item = RecordId> + use<> {
        let batch = self.name;
        (1..=self.records).map(move |line| RecordId { batch, line })
    }

    /// `<queue path>part_day=<day>/`
    pub fn partition(&self) -> String {
        partition(&self.queue.0, self.name)
    }

    pub fn file_name(&self) -> String {
        format!("{}-{}-{}.jsonl.gz", self.name, self.records, hex::encode(self.checksum))
    }
}

impl fmt::Display for BatchKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{MESSAGES}{}{}", self.partition(), self.file_name())
    }
}
