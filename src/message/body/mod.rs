//! Decodes a body as its message declares it: the compression, then the format or the charset.
//!
//! Searches, reports, signatures, previews and `--transform` all read bodies through [`Decoder`].

mod binary_json;
mod compression;
mod transcode;

use std::borrow::Cow;
use std::io::{self, BufRead, Read};

use bstr::ByteSlice;
use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::Message;
use super::amqp::properties::Properties;
pub use binary_json::BinaryJson;
pub use compression::Compression;

const UTF_8_BOM: &[u8] = "\u{feff}".as_bytes();
/// A zero, and the id in four bytes.
const SCHEMA_PREFIX_BYTES: usize = 5;
/// For [`json`]. It is the size of the largest body that a record holds.
const MAX_JSON_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Decoder {
    pub compression: Option<Compression>,
    pub format: Option<BinaryJson>,
    /// Never UTF-8.
    charset: Option<&'static Encoding>,
    /// Only zlib's two bytes suggest a compression, and other data can start with them.
    pub is_guess: bool,
    /// It is JSON after a schema registry's prefix.
    has_schema_id: bool,
}

#[derive(Debug, PartialEq)]
pub enum DecodeError {
    TooLarge,
    /// The body is not what it claims to be.
    Broken,
}

impl Decoder {
    /// `start` is the body, or its first ten bytes or more.
    pub fn of(properties: &Properties, start: &[u8]) -> Self {
        if super::amqp10::json::is_encoded(properties, start) {
            return Decoder { format: Some(BinaryJson::Amqp10), ..Decoder::default() };
        }
        let content_type = properties.content_type.unwrap_or_default();
        // Spring writes `gzip, UTF-8`, and Celery a charset alone.
        let encodings = properties.content_encoding.unwrap_or_default();
        let encodings = || encodings.split(|byte| b",:".contains(byte)).map(<[u8]>::trim_ascii);
        let by_celery = || Compression::named(properties.headers().bytes("compression")?);
        let declared = encodings().find_map(Compression::named).or_else(by_celery);
        let compression = Compression::of(start, declared);
        let format = BinaryJson::named(content_type);
        let charset = charset_parameter(content_type).into_iter().chain(encodings());
        let charset = charset.filter(|_| format.is_none()).find_map(charset_named);
        Decoder {
            compression,
            has_schema_id: compression.is_none()
                && format.is_none()
                && matches!(
                    start,
                    [
                        0,
                        0,
                        _,
                        _,
                        _,
                        b'{' | b'[',
                        b'"' | b'{' | b'}' | b']' | b' ' | b'\r' | b'\n',
                        ..
                    ]
                ),
            is_guess: compression == Some(Compression::Zlib) && declared.is_none(),
            format,
            charset: charset.filter(|&charset| charset != UTF_8),
        }
    }

    pub fn is_plain(&self) -> bool {
        self.compression.is_none()
            && self.format.is_none()
            && self.charset.is_none()
            && !self.has_schema_id
    }

    /// Such as `gzip and MessagePack`.
    pub fn describe(&self) -> String {
        let compression = self.compression.map(Compression::name);
        let names =
            [compression, self.format.map(BinaryJson::name), self.charset.map(Encoding::name)];
        let prefix = self.has_schema_id.then_some("a schema registry's framing");
        Vec::from_iter(names.into_iter().flatten().chain(prefix)).join(" and ")
    }

    /// Unpacks the body and turns its charset into UTF-8, in little memory. It leaves a binary
    /// format as it is.
    pub fn stream<'a>(&self, mut body: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        if self.has_schema_id {
            body.read_exact(&mut [0; SCHEMA_PREFIX_BYTES])?;
        }
        let unpacked = match self.compression {
            Some(compression) => compression.unpack(body)?,
            None => Box::new(body),
        };
        Ok(match self.charset {
            Some(_) => Box::new(
                (DecodeReaderBytesBuilder::new().encoding(self.charset).bom_override(true))
                    .build(unpacked),
            ),
            None => unpacked,
        })
    }

    /// The whole body, with a binary format as JSON. It may unpack to `max_bytes`.
    pub fn decode<'a>(&self, body: &'a [u8], max_bytes: u64) -> Result<Cow<'a, [u8]>, DecodeError> {
        if self.is_plain() {
            return Ok(body.strip_prefix(UTF_8_BOM).unwrap_or(body).into());
        }
        let unpacked = match self.unpack(body, max_bytes) {
            Err(DecodeError::Broken) if self.is_guess => return Ok(body.into()),
            unpacked => unpacked?,
        };
        match self.format {
            Some(format) => format.to_json(&unpacked).map(Cow::Owned).ok_or(DecodeError::Broken),
            None if unpacked.starts_with(UTF_8_BOM) => {
                Ok(unpacked[UTF_8_BOM.len()..].to_vec().into())
            }
            None => Ok(unpacked.into()),
        }
    }

    /// Encodes `json` as `original` was, which [`Decoder::decode`] has read. The error says what
    /// would be lost.
    pub fn encode_like(&self, original: &[u8], json: String) -> Result<Vec<u8>, &'static str> {
        let bytes = match (self.format, self.charset) {
            (Some(format), _) => {
                let unpacked = self.unpack(original, u64::MAX).unwrap_or_default();
                if !format.survives_json(&unpacked) {
                    return Err("the body holds bytes, tags or keys that JSON cannot carry");
                }
                format.of_json(&json).ok_or("the result has no such encoding")?
            }
            (None, Some(charset)) if charset == UTF_16LE || charset == UTF_16BE => {
                // With a byte order mark, because a reader of plain `utf-16` must guess without one.
                let order = if charset == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
                let unpacked = Decoder { charset: None, ..*self }.unpack(original, u64::MAX);
                let marked = unpacked.ok().and_then(|bytes| Encoding::for_bom(&bytes));
                match marked {
                    Some((marked, _)) if marked == UTF_16BE => {
                        utf_16("\u{feff}", &json, u16::to_be_bytes)
                    }
                    Some(_) => utf_16("\u{feff}", &json, u16::to_le_bytes),
                    None => utf_16("", &json, order),
                }
            }
            (None, Some(charset)) => match charset.encode(&json) {
                (bytes, _, false) => bytes.into_owned(),
                _ => return Err("the result has characters that the body's charset lacks"),
            },
            (None, None) => json.into_bytes(),
        };
        match self.compression {
            Some(compression) => compression.pack(&bytes).map_err(|_| "it cannot be packed again"),
            None if self.has_schema_id => Ok([&original[..SCHEMA_PREFIX_BYTES], &bytes].concat()),
            None => Ok(bytes),
        }
    }

    fn unpack(&self, body: &[u8], max_bytes: u64) -> Result<Vec<u8>, DecodeError> {
        let mut bytes = Vec::new();
        let limit = max_bytes.saturating_add(1);
        let read = self.stream(body).and_then(|stream| stream.take(limit).read_to_end(&mut bytes));
        match read {
            Ok(size) if size as u64 <= max_bytes => Ok(bytes),
            Ok(_) => Err(DecodeError::TooLarge),
            Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Err(DecodeError::TooLarge),
            Err(_) => Err(DecodeError::Broken),
        }
    }
}

/// `Ok(None)` unless the body is JSON, or a format like it, of at most 1 MiB packed and unpacked.
pub fn json(message: &Message) -> Result<Option<serde_json::Value>, DecodeError> {
    let Some(body) = message.body.inline() else { return Ok(None) };
    let decoder = Decoder::of(&message.envelope.properties().unwrap_or_default(), body);
    Ok(serde_json::from_slice(&decoder.decode(body, MAX_JSON_BYTES)?).ok())
}

fn utf_16(mark: &str, text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    mark.encode_utf16().chain(text.encode_utf16()).flat_map(order).collect()
}

fn charset_parameter(content_type: &[u8]) -> Option<&[u8]> {
    content_type.split_str(";").skip(1).find_map(|parameter| {
        let (name, value) = parameter.split_once_str("=")?;
        let value = value.trim_with(|c| c == '"' || c == ' ');
        name.trim_ascii().eq_ignore_ascii_case(b"charset").then_some(value)
    })
}

fn charset_named(label: &[u8]) -> Option<&'static Encoding> {
    // The library reads ASCII as Windows-1252, which would garble UTF-8 that is labelled so.
    let is_ascii = [&b"ascii"[..], b"us-ascii"].iter().any(|it| label.eq_ignore_ascii_case(it));
    if is_ascii { Some(UTF_8) } else { Encoding::for_label_no_replacement(label) }
}
