//! Names of batches and records.

use std::fmt;
use std::str::FromStr;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Crockford's base 32: it sorts like the numbers, and has no letters that look like digits.
const DIGITS: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const NAME_DIGITS: usize = 20;
const RANDOM_BITS: u32 = 40;
const QUEUE_BITS: u32 = 15;

/// 45 bits of milliseconds, 15 of the queue's hash and 40 random ones. Sorts by time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BatchName(pub(super) u128);

/// `<batch>-<line>`, such as `1m4c8x0kq7hd3vz9p2ra-1`. Lines count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RecordId {
    pub batch: BatchName,
    pub line: u32,
}

#[derive(Debug, thiserror::Error)]
#[error("not an archive id; ids look like 1m4c8x0kq7hd3vz9p2ra-1, and `search` lists them")]
pub struct BadId;

impl BatchName {
    /// `queue_path` is the escaped `part_vhost=…/part_queue=…/`.
    pub fn new(time: Timestamp, queue_path: &str) -> Self {
        let millis = time.as_millisecond().max(0) as u128;
        let head = millis << QUEUE_BITS | u128::from(queue_hash(queue_path));
        BatchName(head << RANDOM_BITS | u128::from(random() >> (64 - RANDOM_BITS)))
    }

    /// Sorts before every name of that Unix millisecond.
    pub fn lowest_at(millis: i64) -> Self {
        BatchName((millis.max(0) as u128) << (QUEUE_BITS + RANDOM_BITS))
    }

    pub fn millis(self) -> i64 {
        (self.0 >> (QUEUE_BITS + RANDOM_BITS)) as i64
    }

    pub fn time(self) -> Timestamp {
        Timestamp::from_millisecond(self.millis()).unwrap_or(Timestamp::MAX)
    }

    pub fn may_be_in(self, queue_path: &str) -> bool {
        self.queue_hash() == queue_hash(queue_path)
    }

    pub fn queue_hash(self) -> u16 {
        (self.0 >> RANDOM_BITS) as u16 % (1 << QUEUE_BITS)
    }
}

pub(super) fn queue_hash(queue_path: &str) -> u16 {
    crc32fast::hash(queue_path.as_bytes()) as u16 % (1 << QUEUE_BITS)
}

/// From the kernel: two daemons that start in the same instant must not share a sequence.
fn random() -> u64 {
    getrandom::u64().expect("the system gives random numbers")
}

/// A name that nobody else picks, for a session or a probe.
pub fn random_name() -> String {
    base32::<12>(random().into()).map(char::from).iter().collect()
}

fn base32<const N: usize>(number: u128) -> [u8; N] {
    std::array::from_fn(|at| DIGITS[(number >> (5 * (N - 1 - at))) as usize % 32])
}

impl fmt::Display for BatchName {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(str::from_utf8(&base32::<NAME_DIGITS>(self.0)).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for BatchName {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        if text.len() != NAME_DIGITS {
            return Err(BadId);
        }
        let number = text.bytes().try_fold(0, |number, digit| {
            Some(number << 5 | DIGITS.binary_search(&digit.to_ascii_lowercase()).ok()? as u128)
        });
        number.map(BatchName).ok_or(BadId)
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}-{}", self.batch, self.line)
    }
}

impl FromStr for RecordId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        let (batch, line) = text.trim().split_once('-').ok_or(BadId)?;
        Ok(RecordId { batch: batch.parse()?, line: line.parse().map_err(|_| BadId)? })
    }
}

impl Serialize for RecordId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for RecordId {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
    }
}
