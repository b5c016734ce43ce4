//! The journal's keys, and the encoding that its objects share: one gzipped JSON value.

use std::io::{self, BufWriter, Read};

use flate2::bufread::GzDecoder;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{ActId, Part};
use crate::archive::gzip::{Effort, GzipWriter};
use crate::archive::{Archive, ReadError};
use crate::store::{Content, StoreError};

pub const ACTS: &str = "v1/journal/acts/";

pub const STEPS: &str = "v1/journal/steps/";
pub const SUFFIX: &str = ".json.gz";
pub const BEGIN: &str = ".begin.json.gz";
pub const END: &str = ".end.json.gz";

/// What a running replay has had confirmed since the step [`step_before`] it.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub parts: Vec<Part>,
}

/// Step 12 repeats steps 9 to 11, and step 8 all before it, so a reader needs only a few.
pub fn step_before(number: u64) -> u64 {
    number & (number - 1)
}

pub fn act_key(act: ActId, suffix: &str) -> String {
    format!("{ACTS}{act}{suffix}")
}

pub fn steps_prefix(act: ActId) -> String {
    format!("{STEPS}{act}/")
}

pub fn step_key(act: ActId, number: u64) -> String {
    format!("{}{number:010}{SUFFIX}", steps_prefix(act))
}

pub fn put(archive: &Archive, key: &str, value: &impl Serialize) -> Result<(), StoreError> {
    let pack = || -> io::Result<_> {
        let mut out = BufWriter::new(GzipWriter::new(Vec::new(), Effort::Normal)?);
        serde_json::to_writer(&mut out, value)?;
        out.into_inner().map_err(io::IntoInnerError::into_error)?.finish()
    };
    archive.store.put(key, Content::Bytes(&pack().expect("plain data serializes into memory")))
}

pub fn get<T: DeserializeOwned>(archive: &Archive, key: &str) -> Result<T, ReadError> {
    decode(archive, key, &archive.store.read(key, None)?)
}

pub fn decode<T: DeserializeOwned>(
    archive: &Archive,
    key: &str,
    packed: &[u8],
) -> Result<T, ReadError> {
    // The parser's message could quote a selection, which may hold personal data.
    let mut json = Vec::new();
    let unpacked = GzDecoder::new(packed).read_to_end(&mut json).ok();
    unpacked.and_then(|_| serde_json::from_slice(&json).ok()).ok_or_else(|| not_ours(archive, key))
}

pub fn not_ours(archive: &Archive, key: &str) -> ReadError {
    let cause =
        "it is not a journal entry; restore it, or move it elsewhere to forget what it held";
    archive.damaged(key, cause)
}
