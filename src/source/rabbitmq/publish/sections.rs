//! The few changes that a replay makes to the sections of an AMQP 1.0 message. Ours are all
//! annotations, so the properties, the body and the footer normally stay byte for byte.

use super::headers::Changes;
use crate::message::amqp::properties::Properties;
use crate::message::amqp::table::Value as Field;
use crate::message::amqp10::layout::{
    APPLICATION_PROPERTIES, DATA, DELIVERY_ANNOTATIONS, HEADER, Layout, MESSAGE_ANNOTATIONS,
    PROPERTIES, VALUE,
};
use crate::message::amqp10::value::{
    BINARY, Head, LIST, LONG, MAP, NULL, STRING, SYMBOL, TRUE, UBYTE, UINT, Value, encode_bytes,
    put_section,
};
use crate::message::amqp10::{DEATHS, EXCHANGE, Header, ROUTING_KEY};
use crate::message::{Body, amqp10};
use crate::replay::Change;

/// The broker writes these anew.
const BROKERS: [&[u8]; 4] = [DEATHS, EXCHANGE, ROUTING_KEY, b"x-opt-rabbitmq-received-time"];
const USER_ID: usize = 1;

/// `view` is what `archived` reads as, and `given` a body to send in place of its own. It adds to
/// `made` what it takes off for a framework.
pub fn rewrite(
    archived: &amqp10::Envelope,
    view: &Properties,
    changes: &Changes,
    given: Option<&Body>,
    made: &mut Vec<Change>,
) -> Vec<u8> {
    let layout = Layout::of(archived.sections());
    let mut out = Vec::with_capacity(archived.sections().len() + 256);
    put_header(&mut out, Header::of(archived.sections()), layout.annotation(DEATHS).is_some());

    let ours = changes.ours(view);
    let mut stays = |key: Value| {
        !ours.iter().any(|(name, _)| *name == key.data) && !changes.takes_off(key.data, made)
    };
    let annotations = layout.section(MESSAGE_ANNOTATIONS).into_iter().flat_map(Value::entries);
    let kept = annotations.filter(|(key, _)| !BROKERS.contains(&key.data) && stays(*key));
    let mut annotations = Vec::from_iter(kept.flat_map(|(key, it)| [key.encoded, it.encoded]));
    let added = ours.iter().flat_map(|(name, it)| [encode_bytes(SYMBOL, name), encode(it.field())]);
    let added = Vec::from_iter(added);
    annotations.extend(added.iter().map(Vec::as_slice));
    put_section(&mut out, MESSAGE_ANNOTATIONS, MAP, &annotations);

    for section in layout.leading() {
        match section.section {
            Some(HEADER | DELIVERY_ANNOTATIONS | MESSAGE_ANNOTATIONS) => {}
            Some(PROPERTIES) if view.user_id.is_some() && !changes.keep_user_id => {
                let mut fields = Vec::from_iter(section.items().map(|field| field.encoded));
                fields.get_mut(USER_ID).into_iter().for_each(|field| *field = &[NULL]);
                put_section(&mut out, PROPERTIES, LIST, &fields);
            }
            Some(APPLICATION_PROPERTIES) => {
                let kept = section.entries().filter(|(key, _)| stays(*key));
                let kept = Vec::from_iter(kept.flat_map(|(key, it)| [key.encoded, it.encoded]));
                match kept.len() == section.items().count() {
                    true => out.extend_from_slice(section.encoded),
                    false => put_section(&mut out, APPLICATION_PROPERTIES, MAP, &kept),
                }
            }
            _ => out.extend_from_slice(section.encoded),
        }
    }
    // A given body is bytes, unless it can be the string that the handler expects.
    let is_value = Head::read(layout.contents).is_some_and(|head| head.section == Some(VALUE));
    let is_text = |body: &Body| body.inline().is_some_and(|bytes| str::from_utf8(bytes).is_ok());
    match given.is_some_and(|body| !(is_value && is_text(body))) {
        true => out.extend([&[0, 0x53, DATA][..], &encode_bytes(BINARY, &[])].concat()),
        false => out.extend_from_slice(layout.contents),
    }
    out.extend_from_slice(layout.trailing);
    out
}

/// Durable, because what is recorded as replayed must outlive a restart of the broker. A death ends a
/// message's TTL, though the header can still show it.
fn put_header(out: &mut Vec<u8>, header: Header, has_died: bool) {
    let priority = header.priority.map_or(vec![NULL], |priority| vec![UBYTE, priority]);
    let ttl = header.ttl.filter(|_| !has_died);
    let ttl = ttl.map_or(vec![NULL], |ttl| [&[UINT][..], &ttl.to_be_bytes()].concat());
    put_section(out, HEADER, LIST, &[vec![TRUE], priority, ttl]);
}

fn encode(value: Field) -> Vec<u8> {
    match (value, value.as_bytes().unwrap_or_default()) {
        (Field::Int(number), _) => [&[LONG][..], &number.to_be_bytes()].concat(),
        (_, text) if str::from_utf8(text).is_ok() => encode_bytes(STRING, text),
        (_, bytes) => encode_bytes(BINARY, bytes),
    }
}
