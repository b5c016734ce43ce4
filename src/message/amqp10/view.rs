//! The sections as AMQP 0-9-1 properties, which is how filters, reports and decoders read every
//! source. Every value is somewhere in them, so that a search finds it. A replay sends the sections.

use super::layout::{
    APPLICATION_PROPERTIES, DATA, DELIVERY_ANNOTATIONS, FOOTER, Layout, MESSAGE_ANNOTATIONS,
    PROPERTIES,
};
use super::value::{Head, NULL, Plain, TIMESTAMP, Value};
use super::{DEATHS, Header};
use crate::message::amqp::properties::Properties;
use crate::message::amqp::table::{Array, Table, Value as Field, put_entry, put_value};
use crate::message::amqp::wire::{MAX_SHORT_BYTES, put_short};

/// How the headers start that stand for properties that 0-9-1 lacks, or that are too long for it.
pub const PROPERTY_PREFIX: &str = "amqp10.";
pub const FOOTER_PREFIX: &str = "footer.";
/// `amqp-value` or [`ENCODED`], unless the body is the contents of data sections.
pub const BODY_SECTION: &str = "amqp10.body-section";
pub const ENCODED: &[u8] = b"encoded";
const UNPARSED: &[u8] = b"amqp10.unparsed";
/// Where the broker keeps the `type` of a message that was published over 0-9-1.
const BASIC_TYPE: &[u8] = b"x-basic-type";
/// Anything deeper stays encoded.
const MAX_DEPTH: u8 = 16;

/// The fields of the properties section, in order.
const PROPERTY_NAMES: [&str; 13] = [
    "message-id",
    "user-id",
    "to",
    "subject",
    "reply-to",
    "correlation-id",
    "content-type",
    "content-encoding",
    "absolute-expiry-time",
    "creation-time",
    "group-id",
    "group-sequence",
    "reply-to-group-id",
];
/// The places of those that 0-9-1 has too: the ids, `reply-to`, and the two about the content.
const SHARED: [usize; 6] = [0, 1, 4, 5, 6, 7];
const SUBJECT: usize = 3;
const CREATION_TIME: usize = 9;

pub fn as_properties(sections: &[u8]) -> Vec<u8> {
    let layout = Layout::of(sections);
    let mut fields = layout.section(PROPERTIES).into_iter().flat_map(Value::items);
    let fields = PROPERTY_NAMES.map(|_| fields.next().filter(|field| field.code != NULL));
    let texts = fields.map(|field| field.map(Value::to_bytes));

    let mut table = Vec::with_capacity(sections.len() + 128);
    for (at, name) in PROPERTY_NAMES.iter().enumerate() {
        let fits = texts[at].as_ref().is_some_and(|text| text.len() <= MAX_SHORT_BYTES);
        if let Some(field) = fields[at].filter(|_| !(fits && SHARED.contains(&at))) {
            put_named(&mut table, &[PROPERTY_PREFIX, name].concat().into_bytes(), field, 0);
        }
    }
    put_sections(&mut table, layout);

    let header = Header::of(sections);
    let [message_id, user_id, reply_to, correlation_id, content_type, content_encoding] =
        SHARED.map(|at| texts[at].as_deref().map(short));
    let kind = layout.annotation(BASIC_TYPE).and_then(Value::as_bytes);
    let expiration = header.ttl.map(|millis| millis.to_string());
    let properties = Properties {
        content_type,
        content_encoding,
        headers: Some(Table(&table)),
        delivery_mode: Some(if header.durable { 2 } else { 1 }),
        priority: header.priority,
        correlation_id,
        reply_to,
        expiration: expiration.as_ref().map(String::as_bytes),
        message_id,
        timestamp: fields[CREATION_TIME].and_then(seconds),
        kind: kind.or(texts[SUBJECT].as_deref()).map(short),
        user_id,
        ..Properties::default()
    };
    properties.encode()
}

/// All but the header and the properties.
fn put_sections(table: &mut Vec<u8>, layout: Layout) {
    let body_section = match Head::read(layout.contents).map(|head| head.section) {
        Some(Some(DATA)) => None,
        Some(_) => Some(&b"amqp-value"[..]),
        None => Some(ENCODED),
    };
    if let Some(name) = body_section {
        put_entry(table, BODY_SECTION.as_bytes(), Field::Text(name));
    }
    // First, so that it is read before any `x-death` that a publisher sent.
    let deaths = layout.annotation(DEATHS).filter(|deaths| are_deaths(*deaths));
    deaths.into_iter().for_each(|deaths| put_deaths(table, deaths));

    let mut properties_seen = 0;
    for section in layout.leading() {
        match section.section {
            Some(DELIVERY_ANNOTATIONS | MESSAGE_ANNOTATIONS | APPLICATION_PROPERTIES) => {
                let is_put = |it: &Value| deaths.is_some_and(|put| std::ptr::eq(put.data, it.data));
                for (key, value) in section.entries().filter(|(_, value)| !is_put(value)) {
                    put_named(table, &key.to_bytes(), value, 0);
                }
            }
            Some(PROPERTIES) if properties_seen > 0 => put_named(table, UNPARSED, section, 0),
            Some(PROPERTIES) => properties_seen += 1,
            _ => {}
        }
    }
    let mut unparsed = layout.trailing;
    let footer = Value::all(unparsed).next().filter(|it| it.section == Some(FOOTER));
    if let Some(footer) = footer.filter(|it| is_whole(*it) && matches!(it.plain(), Plain::Map)) {
        for (key, value) in footer.entries() {
            put_named(table, &[FOOTER_PREFIX.as_bytes(), &key.to_bytes()].concat(), value, 0);
        }
        unparsed = &unparsed[footer.encoded.len()..];
    }
    if !unparsed.is_empty() {
        put_entry(table, UNPARSED, Field::Bytes(unparsed));
    }
}

/// Whether all the bytes of a map are in its entries. The broker does not check a footer.
fn is_whole(value: Value) -> bool {
    let items: usize = value.entries().map(|(key, it)| key.encoded.len() + it.encoded.len()).sum();
    super::value::size_bytes(value.code) + items == value.data.len()
}

fn are_deaths(value: Value) -> bool {
    matches!(value.plain(), Plain::List) && value.items().all(|it| matches!(it.plain(), Plain::Map))
}

/// As the `x-death` header.
fn put_deaths(table: &mut Vec<u8>, deaths: Value) {
    let mut array = Vec::with_capacity(deaths.data.len());
    for death in deaths.items() {
        let mut fields = Vec::with_capacity(death.data.len());
        for (key, value) in death.entries() {
            match key.data {
                b"first-time" if let Some(time) = seconds(value) => {
                    put_entry(&mut fields, b"time", Field::Timestamp(time));
                }
                b"ttl" => {
                    put_entry(&mut fields, b"original-expiration", Field::Text(&value.to_bytes()));
                }
                _ => put_named(&mut fields, &key.to_bytes(), value, 2),
            }
        }
        put_value(&mut array, Field::Table(Table(&fields)));
    }
    put_entry(table, b"x-death", Field::Array(Array(&array)));
}

fn seconds(time: Value) -> Option<u64> {
    time.as_number::<u64>().filter(|_| time.code == TIMESTAMP).map(|millis| millis / 1000)
}

fn short(bytes: &[u8]) -> &[u8] {
    &bytes[..bytes.len().min(MAX_SHORT_BYTES)]
}

fn put_named(table: &mut Vec<u8>, name: &[u8], value: Value, depth: u8) {
    put_short(table, short(name));
    put_converted(table, value, depth);
}

fn put_converted(out: &mut Vec<u8>, value: Value, depth: u8) {
    let mut nested = Vec::new();
    match value.plain() {
        Plain::Field(field) => put_value(out, field),
        Plain::Text(text) => put_value(out, Field::Text(text.as_bytes())),
        _ if depth >= MAX_DEPTH => put_value(out, Field::Bytes(value.data)),
        Plain::List => {
            value.items().for_each(|item| put_converted(&mut nested, item, depth + 1));
            put_value(out, Field::Array(Array(&nested)));
        }
        Plain::Map => {
            for (key, item) in value.entries() {
                put_named(&mut nested, &key.to_bytes(), item, depth + 1);
            }
            put_value(out, Field::Table(Table(&nested)));
        }
    }
}
