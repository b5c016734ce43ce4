//! What a dead letter is and what can be read from its bytes. No I/O happens here.

pub mod abridge;
pub mod death;
pub mod diagnosis;
pub mod fingerprint;
pub mod framework;
pub mod properties;
pub mod signature;
pub mod table;
pub mod wire;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

/// A message exactly as the broker delivered it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    /// The flags and property list of the content header; abridged when `properties_object` is set.
    pub properties: Vec<u8>,
    pub properties_object: Option<Blob>,
    pub body: Body,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Inline(Vec<u8>),
    Object(Blob),
}

/// Bytes too large for a record, kept in a gzip object of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    /// Relative to the archive's root.
    pub key: String,
    /// Before compression, like the hash.
    pub size: u64,
    pub sha256: String,
}

impl Message {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        let body = match &self.body {
            Body::Inline(_) => None,
            Body::Object(blob) => Some(blob),
        };
        self.properties_object.iter().chain(body)
    }
}

impl Body {
    pub fn size(&self) -> u64 {
        match self {
            Body::Inline(bytes) => bytes.len() as u64,
            Body::Object(blob) => blob.size,
        }
    }

    pub fn inline(&self) -> Option<&[u8]> {
        match self {
            Body::Inline(bytes) => Some(bytes),
            Body::Object(_) => None,
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Body::Inline(Vec::new())
    }
}

/// The first `max_bytes` as text, with U+FFFD for whatever is not UTF-8.
pub fn lossy_prefix(bytes: &[u8], max_bytes: usize) -> std::borrow::Cow<'_, str> {
    bytes[..bytes.len().min(max_bytes)].to_str_lossy()
}
