//! What a body is, judged coarsely enough that its contents do not splinter a group.

use std::io::Read;

use memchr::memmem;
use serde::de::IgnoredAny;

use crate::message::Body;
use crate::message::amqp::properties::Properties;
use crate::message::body::{BinaryJson, Compression, Decoder};

const BINARY_FORMATS: [&str; 3] = ["proto", "avro", "serialized"];
/// How much of a body is searched for the control characters that give binary data away.
const SNIFFED_BYTES: usize = 256;
/// The daemon judges every message, so it unpacks no more than this.
const UNPACKED_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyKind {
    Empty,
    /// Too large for a record, so it was never looked at.
    Oversized,
    /// In a way that is unknown, or too slow to look into.
    Compressed,
    /// Declared as compressed, but it cannot be unpacked.
    Damaged,
    Json,
    MalformedJson,
    MessagePack,
    MalformedMessagePack,
    Cbor,
    MalformedCbor,
    AmqpValue,
    Xml,
    Text,
    /// Declared as text, in an undeclared charset other than UTF-8.
    ForeignText,
    Binary,
}

impl BodyKind {
    pub fn of(body: &Body, properties: &Properties) -> Self {
        let Some(bytes) = body.inline() else { return BodyKind::Oversized };
        let decoder = Decoder::of(properties, bytes);
        // The first byte of bzip2 costs a whole block, of up to 900 kB.
        if matches!(decoder.compression, Some(Compression::Bzip2 | Compression::Unknown)) {
            return BodyKind::Compressed;
        } else if decoder.is_plain() {
            return BodyKind::of_text(bytes, true, properties);
        }
        let mut start = Vec::with_capacity(UNPACKED_BYTES);
        let stream = decoder.stream(bytes);
        if stream.and_then(|it| it.take(UNPACKED_BYTES as u64).read_to_end(&mut start)).is_err() {
            return if decoder.is_guess { BodyKind::Binary } else { BodyKind::Damaged };
        }
        let is_whole = start.len() < UNPACKED_BYTES;
        match decoder.format.map(|format| (format, format.is_valid(&start, is_whole))) {
            _ if start.is_empty() => BodyKind::Empty,
            Some((BinaryJson::MessagePack, true)) => BodyKind::MessagePack,
            Some((BinaryJson::MessagePack, false)) => BodyKind::MalformedMessagePack,
            Some((BinaryJson::Cbor, true)) => BodyKind::Cbor,
            Some((BinaryJson::Cbor, false)) => BodyKind::MalformedCbor,
            Some((BinaryJson::Amqp10, _)) => BodyKind::AmqpValue,
            None => BodyKind::of_text(&start, is_whole, properties),
        }
    }

    /// `is_whole`: nothing follows `bytes`.
    fn of_text(bytes: &[u8], is_whole: bool, properties: &Properties) -> Self {
        let declared = |format: &str| {
            properties
                .content_type
                .is_some_and(|name| memmem::find(name, format.as_bytes()).is_some())
        };
        let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
        let Some(first) = bytes.trim_ascii_start().first() else { return BodyKind::Empty };
        let is_utf8 = match is_whole {
            true => simdutf8::basic::from_utf8(bytes).is_ok(),
            false => str::from_utf8(bytes).err().is_none_or(|error| error.error_len().is_none()),
        };
        // A cut inside a number, such as after its sign, is a syntax error and not an early end.
        let is_json = || match serde_json::from_slice::<IgnoredAny>(bytes) {
            Ok(_) => true,
            Err(error) => !is_whole && (error.is_eof() || is_at_end(&error, bytes)),
        };
        let bracketed = matches!(first, b'{' | b'[');
        if is_utf8 && (bracketed || declared("json")) && is_json() {
            return BodyKind::Json;
        }
        let is_control = |byte: &u8| byte.is_ascii_control() && !byte.is_ascii_whitespace();
        let is_text = is_utf8 && !bytes.iter().take(SNIFFED_BYTES).any(is_control);
        match first {
            _ if declared("json") => BodyKind::MalformedJson,
            _ if BINARY_FORMATS.into_iter().any(declared) => BodyKind::Binary,
            _ if !is_utf8 && declared("text/") => BodyKind::ForeignText,
            _ if !is_text => BodyKind::Binary,
            _ if bracketed && !declared("text/") => BodyKind::MalformedJson,
            b'<' => BodyKind::Xml,
            _ => BodyKind::Text,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            BodyKind::Empty => "empty body",
            BodyKind::Oversized => "oversized body",
            BodyKind::Compressed => "compressed body",
            BodyKind::Damaged => "body that cannot be unpacked",
            BodyKind::Json => "JSON body",
            BodyKind::MalformedJson => "malformed JSON body",
            BodyKind::MessagePack => "MessagePack body",
            BodyKind::MalformedMessagePack => "malformed MessagePack body",
            BodyKind::Cbor => "CBOR body",
            BodyKind::MalformedCbor => "malformed CBOR body",
            BodyKind::AmqpValue => "AMQP 1.0 value",
            BodyKind::Xml => "XML body",
            BodyKind::Text => "text body",
            BodyKind::ForeignText => "text body that is not UTF-8",
            BodyKind::Binary => "binary body",
        }
    }
}

fn is_at_end(error: &serde_json::Error, json: &[u8]) -> bool {
    let mut lines = json.split(|&byte| byte == b'\n').skip(error.line().saturating_sub(1));
    lines.next().is_some_and(|line| error.column() >= line.len()) && lines.next().is_none()
}
