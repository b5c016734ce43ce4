//! Reads as JSON a body that is still encoded: an `amqp-value`, or `amqp-sequence` sections.

use serde::ser::{Error, Serialize, Serializer};

use super::layout::{SEQUENCE, VALUE};
use super::value::{Plain, Value};
use super::view::{BODY_SECTION, ENCODED};
use crate::message::amqp::properties::Properties;

/// The same as for JSON.
const MAX_DEPTH: u8 = 127;

/// `start` is the body, or its first bytes.
pub fn is_encoded(properties: &Properties, start: &[u8]) -> bool {
    matches!(start, [0, 0x53, SEQUENCE | VALUE, ..])
        && properties.headers().bytes(BODY_SECTION) == Some(ENCODED)
}

/// The items of all sequences make one array. `None` if the body is cut short or too deep.
pub fn to_json(body: &[u8]) -> Option<Vec<u8>> {
    let first = Value::all(body).next()?;
    if first.section == Some(VALUE) && first.encoded.len() == body.len() {
        return serde_json::to_vec(&AtDepth(first, 0)).ok();
    }
    let sequences = || Value::all(body).take_while(|section| section.section == Some(SEQUENCE));
    let is_whole = sequences().map(|section| section.encoded.len()).sum::<usize>() == body.len();
    let items = sequences().flat_map(Value::items).map(|item| AtDepth(item, 1));
    let mut json = Vec::new();
    serde_json::Serializer::new(&mut json).collect_seq(items).ok()?;
    is_whole.then_some(json)
}

struct AtDepth<'a>(Value<'a>, u8);

impl Serialize for AtDepth<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let AtDepth(value, depth) = *self;
        let deeper = |item| AtDepth(item, depth + 1);
        match value.plain() {
            Plain::Field(field) => field.serialize(out),
            Plain::Text(text) => out.serialize_str(&text),
            _ if depth >= MAX_DEPTH => Err(S::Error::custom("too deep")),
            Plain::List => out.collect_seq(value.items().map(deeper)),
            Plain::Map => out.collect_map(value.entries().map(|(key, item)| {
                (String::from_utf8_lossy(&key.to_bytes()).into_owned(), deeper(item))
            })),
        }
    }
}
