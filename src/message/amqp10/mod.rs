//! The envelope of an AMQP 1.0 message: its encoded sections, with the body taken out.

pub mod abridge;
pub mod json;
pub mod layout;
pub mod value;
pub mod view;

use std::sync::OnceLock;

use super::Blob;
use super::amqp::DELIVERY_COUNT_HEADERS;
use layout::{HEADER, Layout, MESSAGE_ANNOTATIONS};
use value::Value;

/// Annotations in which the broker says how a message came into its queue.
pub const EXCHANGE: &[u8] = b"x-exchange";
pub const ROUTING_KEY: &[u8] = b"x-routing-key";
pub const DEATHS: &[u8] = b"x-opt-deaths";

#[derive(Clone, Debug)]
pub struct Envelope {
    pub exchange: Vec<u8>,
    pub routing_key: Vec<u8>,
    /// Abridged when `sections_object` is set.
    sections: Vec<u8>,
    pub sections_object: Option<Blob>,
    /// Made when it is first read, which keeps that work off the thread that reads the socket.
    properties: OnceLock<Vec<u8>>,
}

/// The header section, which the broker writes anew for each delivery.
#[derive(Clone, Copy, Debug, Default)]
pub struct Header {
    pub durable: bool,
    pub priority: Option<u8>,
    pub ttl: Option<u32>,
    pub first_acquirer: bool,
    pub delivery_count: u32,
}

impl Envelope {
    pub fn new(sections: Vec<u8>, sections_object: Option<Blob>) -> Self {
        let layout = Layout::of(&sections);
        let [exchange, routing_key] = [EXCHANGE, ROUTING_KEY].map(|name| {
            layout.annotation(name).and_then(Value::as_bytes).unwrap_or_default().into()
        });
        Envelope { exchange, routing_key, sections, sections_object, properties: OnceLock::new() }
    }

    pub fn sections(&self) -> &[u8] {
        &self.sections
    }

    /// See [`view::as_properties`].
    pub fn properties(&self) -> &[u8] {
        self.properties.get_or_init(|| view::as_properties(&self.sections))
    }

    /// The header and the counts are left out, and annotations may come in any order.
    pub(super) fn fingerprint_parts(&self, body: &[u8], mut add: impl FnMut(&[u8])) {
        add(body);
        let layout = Layout::of(&self.sections);
        if self.sections_object.is_some() {
            // That section holds a hash of all the rest.
            return layout.leading().take(1).for_each(|section| add(section.encoded));
        }
        for section in layout.leading() {
            match section.section {
                Some(HEADER) => {}
                Some(MESSAGE_ANNOTATIONS) => {
                    let kept = section.entries().filter(|(key, _)| !is_count(key.data));
                    let mut kept = Vec::from_iter(kept.map(|(key, it)| [key.encoded, it.encoded]));
                    kept.sort_unstable();
                    kept.into_iter().flatten().for_each(&mut add);
                }
                _ => add(section.encoded),
            }
        }
        add(layout.contents);
        add(layout.trailing);
    }
}

impl PartialEq for Envelope {
    fn eq(&self, other: &Self) -> bool {
        (&self.exchange, &self.routing_key) == (&other.exchange, &other.routing_key)
            && (&self.sections, &self.sections_object) == (&other.sections, &other.sections_object)
    }
}

impl Header {
    /// `sections` may be just the start of a message.
    pub fn of(sections: &[u8]) -> Self {
        let header = Layout::of(sections).section(HEADER);
        let field = |at| header?.items().nth(at);
        Header {
            durable: field(0).is_some_and(Value::is_true),
            priority: field(1).and_then(Value::as_number),
            ttl: field(2).and_then(Value::as_number),
            first_acquirer: field(3).is_some_and(Value::is_true),
            delivery_count: field(4).and_then(Value::as_number).unwrap_or(0),
        }
    }
}

fn is_count(annotation: &[u8]) -> bool {
    DELIVERY_COUNT_HEADERS.contains(&annotation)
}

#[cfg(test)]
mod tests;
