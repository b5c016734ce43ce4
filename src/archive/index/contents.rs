//! A block's copy of its records: the exact bytes with no JSON around them, which is what makes
//! scanning it several times as fast as scanning the batches.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::section::{Section, pack, put, take};
use crate::archive::id::RecordId;
use crate::archive::record::{Delivery, Place, Record};
use crate::message::amqp::wire::{Cursor, put_long};
use crate::message::fingerprint::Fingerprint;
use crate::message::{Blob, Body, Envelope, Message, amqp, amqp10, kafka, sqs};

/// A frame is searched while it is still in the processor's cache.
const FRAME_BYTES: usize = 256 << 10;

/// Which envelope a record has, with the part of it that is not among its byte strings.
#[derive(Serialize, Deserialize)]
enum Kind<'a> {
    Amqp,
    Kafka(Cow<'a, kafka::Position>),
    Sqs(Cow<'a, sqs::Fields>),
    Amqp10,
}

#[derive(Default)]
pub struct ContentsBuilder {
    packed: Vec<u8>,
    frame: Vec<u8>,
}

impl ContentsBuilder {
    pub fn push(&mut self, Record { place, delivery, uninterpreted, message, .. }: &Record) {
        let (body, body_object) = match &message.body {
            Body::Inline(bytes) => (&bytes[..], None),
            Body::Object(blob) => (&[][..], Some(blob)),
        };
        put_delivery(&mut self.frame, delivery);
        let (kind, fields) = match &message.envelope {
            Envelope::Amqp(it) => (Kind::Amqp, &it.properties[..]),
            Envelope::Amqp10(it) => (Kind::Amqp10, it.sections()),
            Envelope::Kafka(it) => (Kind::Kafka(Cow::Borrowed(&it.position)), &it.fields.0[..]),
            Envelope::Sqs(it) => (Kind::Sqs(Cow::Borrowed(&it.fields)), &[][..]),
        };
        let objects = (message.envelope.blob(), body_object);
        put(&mut self.frame, &(place.names(), uninterpreted, objects, kind));
        let [exchange, routing_key] = message.envelope.route();
        for bytes in [exchange, routing_key, fields, body] {
            put_long(&mut self.frame, bytes);
        }
        if self.frame.len() >= FRAME_BYTES {
            self.end_frame();
        }
    }

    fn end_frame(&mut self) {
        self.packed.extend(pack(&self.frame));
        self.frame.clear();
    }

    pub fn finish(mut self) -> Section {
        self.end_frame();
        Section::Held(self.packed)
    }
}

/// Decodes into one record again and again, so that a scan allocates nothing.
#[derive(Default)]
pub struct Decoder(Option<Record>);

impl Decoder {
    pub fn next(&mut self, frame: &mut &[u8], id: RecordId) -> Option<&Record> {
        let (place, session, mut message) = match self.0.take() {
            Some(last) => (Some(last.place), Some(last.delivery.session), last.message),
            None => (None, None, Message::default()),
        };
        let delivery = take_delivery(frame, session)?;
        let (names, uninterpreted, objects, kind): ([&str; 3], _, (_, Option<Blob>), _) =
            take(frame)?;

        let mut body = match std::mem::take(&mut message.body) {
            Body::Inline(bytes) => bytes,
            Body::Object(_) => Vec::new(),
        };
        let mut input = Cursor(frame);
        let mut amqp = match message.envelope {
            Envelope::Amqp(envelope) => envelope,
            _ => amqp::Envelope::default(),
        };
        for bytes in [&mut amqp.exchange, &mut amqp.routing_key, &mut amqp.properties, &mut body] {
            input.long()?.clone_into(bytes);
        }
        *frame = input.0;
        message.envelope = match kind {
            Kind::Sqs(fields) => Envelope::Sqs(sqs::Envelope::new(fields.into_owned())),
            Kind::Amqp => Envelope::Amqp(amqp::Envelope { properties_object: objects.0, ..amqp }),
            Kind::Amqp10 => Envelope::Amqp10(amqp10::Envelope::new(amqp.properties, objects.0)),
            Kind::Kafka(position) => Envelope::Kafka(kafka::Envelope::new(
                position.into_owned(),
                kafka::Fields(amqp.properties),
                objects.0,
            )),
        };
        let source = message.envelope.source();
        let place = place.filter(|place| place.names() == names && place.source == source);
        let place = place.unwrap_or_else(|| Arc::new(Place::named(source, names)));
        message.body = objects.1.map_or(Body::Inline(body), Body::Object);
        Some(self.0.insert(Record { id, place, delivery, uninterpreted, message }))
    }
}

pub fn put_delivery(out: &mut Vec<u8>, delivery: &Delivery) {
    out.extend_from_slice(&delivery.fingerprint.0);
    put(out, &(delivery.sequence, delivery.redelivered, &*delivery.session));
}

/// `likely` lends its session, so that neighbours share one.
pub fn take_delivery(input: &mut &[u8], likely: Option<Arc<str>>) -> Option<Delivery> {
    let fingerprint = Fingerprint(input.split_off(..16)?.try_into().ok()?);
    let (sequence, redelivered, session): (_, _, &str) = take(input)?;
    let session = likely.filter(|likely| **likely == *session).unwrap_or_else(|| session.into());
    Some(Delivery { session, sequence, redelivered, fingerprint })
}
