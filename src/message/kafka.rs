//! The envelope of a Kafka record: where it lay, its key and its headers.

use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

use super::Blob;
use super::amqp::properties::Properties;
use super::amqp::table::{Table, Value, put_entry};
use super::amqp::wire::{Cursor, MAX_SHORT_BYTES, put_long};

/// In place of a length.
const NULL: u32 = u32::MAX;
const ABRIDGED_VALUE_BYTES: usize = 32 << 10;
const ABRIDGED_BYTES: usize = 128 << 10;

/// All of an envelope but its key and headers. The names are those of the archive format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// Brokers before 2.8 have none.
    pub topic_id: Option<String>,
    pub partition: i32,
    pub offset: i64,
    /// In Unix milliseconds.
    pub timestamp: Option<i64>,
    /// The broker set the timestamp, and not the producer.
    pub append_time: bool,
    /// The body is then empty.
    pub null_value: bool,
    /// The client library could not read the headers, as when there are over 100,000.
    pub headers_lost: bool,
}

#[derive(Clone, Debug)]
pub struct Envelope {
    pub position: Position,
    /// Abridged when `fields_object` is set.
    pub fields: Fields,
    pub fields_object: Option<Blob>,
    /// Made on first use, which a record that is only sent or passed over never has.
    properties: OnceLock<Vec<u8>>,
}

impl PartialEq for Envelope {
    fn eq(&self, other: &Self) -> bool {
        let Envelope { position, fields, fields_object, properties: _ } = self;
        (position, fields, fields_object) == (&other.position, &other.fields, &other.fields_object)
    }
}

/// The key, and then each header's name and value, each after its length in four bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Fields(pub Vec<u8>);

pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl Envelope {
    pub fn new(position: Position, fields: Fields, fields_object: Option<Blob>) -> Self {
        Envelope { position, fields, fields_object, properties: OnceLock::new() }
    }

    /// See [`Fields::as_properties`].
    pub fn properties(&self) -> &[u8] {
        self.properties.get_or_init(|| self.fields.as_properties())
    }

    /// The topic's id is left out, because a broker's upgrade gives a topic one.
    pub(super) fn fingerprint_parts(&self, body: &[u8], add: impl FnMut(&[u8])) {
        let Position { partition, offset, timestamp, null_value, .. } = self.position;
        let numbers = [partition.into(), offset, timestamp.unwrap_or(-1), null_value.into()];
        let fields =
            self.fields_object.as_ref().map_or(&self.fields.0[..], |it| it.sha256.as_bytes());
        [numbers.map(i64::to_be_bytes).as_flattened(), fields, body].into_iter().for_each(add);
    }
}

impl Fields {
    pub fn with_key(key: Option<&[u8]>) -> Self {
        let mut fields = Fields(Vec::with_capacity(512));
        fields.put(key);
        fields
    }

    pub fn push(&mut self, (name, value): Header) {
        put_long(&mut self.0, name);
        self.put(value);
    }

    fn put(&mut self, value: Option<&[u8]>) {
        match value {
            Some(bytes) => put_long(&mut self.0, bytes),
            None => self.0.extend(NULL.to_be_bytes()),
        }
    }

    pub fn key(&self) -> Option<&[u8]> {
        nullable(&mut Cursor(&self.0)).flatten()
    }

    /// In their order, with repeats.
    pub fn headers(&self) -> impl Iterator<Item = Header<'_>> + Clone {
        let mut rest = Cursor(&self.0);
        nullable(&mut rest);
        std::iter::from_fn(move || Some((rest.long()?, nullable(&mut rest)?)))
    }

    /// A stand-in that fits in a record. The last headers matter most, as a framework appends its own.
    pub fn abridged(&self) -> Self {
        fn cut(bytes: &[u8]) -> &[u8] {
            &bytes[..bytes.len().min(ABRIDGED_VALUE_BYTES)]
        }
        let headers =
            Vec::from_iter(self.headers().map(|(name, value)| (cut(name), value.map(cut))));
        let mut size = 0;
        let fitting = headers.iter().rev().take_while(|(name, value)| {
            size += name.len() + value.map_or(0, <[u8]>::len) + 8;
            size <= ABRIDGED_BYTES
        });
        let first = headers.len() - fitting.count();
        let mut fields = Fields::with_key(self.key().map(cut));
        headers[first..].iter().for_each(|&header| fields.push(header));
        fields
    }

    /// As AMQP properties, which is how filters, reports and decoders read every source. The key is
    /// the message id if it is short text. A replay never uses this form.
    pub fn as_properties(&self) -> Vec<u8> {
        let mut table = Vec::with_capacity(self.0.len());
        let mut properties = Properties::default();
        let is_short = |bytes: &&[u8]| bytes.len() <= MAX_SHORT_BYTES;
        for (name, value) in self.headers() {
            properties.adopt_header(name, value);
            let name = &name[..name.len().min(MAX_SHORT_BYTES)];
            put_entry(&mut table, name, value.map_or(Value::Void, Value::Text));
        }
        let message_id = self.key().filter(is_short).filter(|key| str::from_utf8(key).is_ok());
        Properties { headers: Some(Table(&table)), message_id, ..properties }.encode()
    }

    /// From the header that newer serializers write, or else from the five bytes that start the body.
    pub fn schema_id(&self, body: &[u8]) -> Option<String> {
        let header = self.headers().filter(|header| header.0 == b"__value_schema_id").last();
        match (header.and_then(|header| header.1), body) {
            (Some([1, guid @ ..]), _) => guid.get(..16).map(hex::encode),
            (Some(&[0, a, b, c, d, ..]), _) | (None, &[0, a, b, c, d, _, ..]) => {
                Some(u32::from_be_bytes([a, b, c, d]).to_string())
            }
            _ => None,
        }
    }
}

fn nullable<'a>(input: &mut Cursor<'a>) -> Option<Option<&'a [u8]>> {
    match input.0.starts_with(&NULL.to_be_bytes()) {
        true => input.u32().map(|_| None),
        false => input.long().map(Some),
    }
}
