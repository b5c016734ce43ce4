//! MessagePack, CBOR and AMQP 1.0's values, which are read as JSON.

use std::io::ErrorKind::UnexpectedEof;

use bstr::ByteSlice;
use ciborium::Value;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::transcode::Json;
use crate::message::amqp10;

/// The same as for JSON.
const MAX_DEPTH: usize = 127;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BinaryJson {
    MessagePack,
    Cbor,
    /// Only read: JSON cannot tell which of its types a value had.
    Amqp10,
}

enum Malformed {
    CutShort,
    Otherwise,
}

impl BinaryJson {
    pub(super) fn named(content_type: &[u8]) -> Option<Self> {
        let media_type = content_type.split_str(";").next()?.trim_ascii();
        let subtype = media_type.rsplit(|byte| b"/+-.".contains(byte)).next()?;
        let is = |name: &str| subtype.eq_ignore_ascii_case(name.as_bytes());
        if is("msgpack") || is("messagepack") {
            Some(BinaryJson::MessagePack)
        } else {
            is("cbor").then_some(BinaryJson::Cbor)
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            BinaryJson::MessagePack => "MessagePack",
            BinaryJson::Cbor => "CBOR",
            BinaryJson::Amqp10 => "AMQP 1.0's encoding",
        }
    }

    /// `is_whole`: nothing follows `start`.
    pub fn is_valid(self, start: &[u8], is_whole: bool) -> bool {
        if self == BinaryJson::Amqp10 {
            return !is_whole || self.to_json(start).is_some();
        }
        match self.parse::<IgnoredAny>(start) {
            Ok(_) => true,
            Err(Malformed::CutShort) => !is_whole,
            Err(Malformed::Otherwise) => false,
        }
    }

    pub(super) fn to_json(self, bytes: &[u8]) -> Option<Vec<u8>> {
        match self {
            BinaryJson::Amqp10 => amqp10::json::to_json(bytes),
            _ => self.parse::<Json>(bytes).ok().map(|json| json.text),
        }
    }

    pub(super) fn of_json(self, json: &str) -> Option<Vec<u8>> {
        let value = serde_json::from_str::<Value>(json).ok()?;
        let mut bytes = Vec::new();
        match self {
            BinaryJson::MessagePack => rmp_serde::encode::write(&mut bytes, &value).ok()?,
            BinaryJson::Cbor => ciborium::into_writer(&value, &mut bytes).ok()?,
            BinaryJson::Amqp10 => return None,
        }
        Some(bytes)
    }

    /// Whether the way through JSON and back gives the same values.
    pub(super) fn survives_json(self, bytes: &[u8]) -> bool {
        self.parse::<Json>(bytes).is_ok_and(|json| !json.is_lossy)
    }

    fn parse<T: DeserializeOwned>(self, mut bytes: &[u8]) -> Result<T, Malformed> {
        use rmp_serde::decode::Error::{InvalidDataRead, InvalidMarkerRead};
        let value = match self {
            BinaryJson::Amqp10 => return Err(Malformed::Otherwise),
            BinaryJson::MessagePack => {
                let mut input = rmp_serde::Deserializer::new(&mut bytes);
                input.set_max_depth(MAX_DEPTH);
                T::deserialize(&mut input).map_err(|error| match error {
                    InvalidDataRead(error) | InvalidMarkerRead(error)
                        if error.kind() == UnexpectedEof =>
                    {
                        Malformed::CutShort
                    }
                    _ => Malformed::Otherwise,
                })?
            }
            BinaryJson::Cbor => ciborium::de::from_reader_with_recursion_limit(
                &mut bytes, MAX_DEPTH,
            )
            .map_err(|error| match error {
                ciborium::de::Error::Io(_) => Malformed::CutShort,
                _ => Malformed::Otherwise,
            })?,
        };
        // In these formats most text starts with a valid value.
        bytes.is_empty().then_some(value).ok_or(Malformed::Otherwise)
    }
}
