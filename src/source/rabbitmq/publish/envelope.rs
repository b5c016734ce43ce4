//! Turns a record into what its handler should get: out of any envelope, and with a fresh budget.

use std::borrow::Cow;

use bytesize::ByteSize;

use super::destination::{Address, Destinations};
use super::headers::{self, Changes};
use super::sections;
use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::record::Record;
use crate::message::amqp::death::Death;
use crate::message::amqp::properties::Properties;
use crate::message::amqp::table::Value;
use crate::message::amqp::wire::MAX_SHORT_BYTES;
use crate::message::diagnosis::Diagnosis;
use crate::message::framework::{self, Evidence, Frameworks, HoldBack};
use crate::message::lineage::{self, Lineage};
use crate::message::{Body, Envelope, Message, amqp, amqp10, lossy_prefix};
use crate::replay::not_sent::{NotSent, Reason};
use crate::replay::{Addressed, Change, Options};
use crate::source::rabbitmq::amqp::Connector;
use crate::source::rabbitmq::amqp::publishing::max_properties_bytes;

/// Properties are rewritten in memory. No frame holds more than half of this.
const MAX_PROPERTIES_BYTES: u64 = 32 << 20;
/// Of a body in which a framework keeps its state. Parsed, it takes many times its size.
const MAX_READ_BODY_BYTES: u64 = 16 << 20;

pub fn address(
    connector: &Connector,
    destinations: &Destinations,
    archive: &Archive,
    record: &Record,
    options: &Options,
) -> Result<Addressed, NotSent> {
    let message = load(archive, record)?;
    let dlq = &record.place.dlq;
    let malformed = || Reason::Unsendable.because("its properties are malformed");
    let [dlx, key_into_dlq] = message.envelope.route();
    let mut of_amqp10 = message.envelope.amqp10();
    let leads_here = |death: &Death| destinations.leads_to(death, dlq);
    let diagnosis = Diagnosis::with_topology(&message, dlq, record.archived_at(), &leads_here)
        .ok_or_else(malformed)?;
    let mut original = diagnosis.properties;
    let mut frameworks = diagnosis.frameworks;
    let archived_body = message.body.inline().unwrap_or_default();

    let mut body = None;
    let mut changes = Vec::new();
    let evidence = (!frameworks.is_empty()).then(|| Evidence::new(original, archived_body));
    let unwrapped = evidence.and_then(|evidence| frameworks.unwrap(&evidence));
    let mut unwrapped = unwrapped.transpose().map_err(enveloped)?;
    if let Some(unwrapped) = &mut unwrapped {
        let exact = std::mem::replace(&mut unwrapped.body, Ok(None));
        body = if options.body.is_some() { None } else { exact.map_err(enveloped)? };
        original = Properties::parse(&unwrapped.properties).ok_or_else(malformed)?;
        frameworks = frameworks.with(Frameworks::of(&Evidence::new(original, &[])));
        changes.push(Change::Unwrapped(unwrapped.framework));
        // What a framework's report holds is an AMQP 0-9-1 message, however the report was read.
        of_amqp10 = None;
    }
    let resets = if options.verbatim { Frameworks::default() } else { frameworks };
    if let Some((reset, names)) =
        resets.reset_body(archived_body).filter(|_| options.body.is_none())
    {
        body = Some(reset);
        changes.push(Change::RemovedField(names));
    }

    let (exchange, routing_key) = first_address(&original, &diagnosis, key_into_dlq);
    if routing_key.len() > MAX_SHORT_BYTES {
        let cause = "the routing key that its headers give is over 255 bytes";
        return Err(Reason::Unsendable.because(cause));
    }
    let [exchange_name, key] = [exchange, Some(routing_key)].map(|it| str::from_utf8(it?).ok());
    let address = Address { exchange: exchange_name, routing_key: key, dlq, dlx };
    let to = destinations.choose(options, &diagnosis, &address)?;

    let is_ours = original.user_id == connector.user().map(str::as_bytes);
    let keep_user_id = is_ours || options.keep_user_id;
    let dropped = &options.drop_headers;
    let rewrite =
        Changes { id: record.id, is_copy: options.copy, exchange, keep_user_id, dropped, resets };
    let routing_key = routing_key.to_vec();
    let envelope = if let Some(archived) = of_amqp10 {
        let given = options.body.as_ref();
        let sections = sections::rewrite(archived, &original, &rewrite, given, &mut changes);
        let mut envelope = amqp10::Envelope::new(sections, None);
        envelope.routing_key = routing_key;
        Envelope::Amqp10(envelope)
    } else {
        let properties = headers::rewrite(&original, &rewrite, &mut changes);
        check_properties(&properties, max_properties_bytes(connector.config.frame_max))?;
        Envelope::Amqp(amqp::Envelope { routing_key, properties, ..Default::default() })
    };
    let impersonates = options.keep_user_id && !is_ours && original.user_id.is_some();
    let loaded = || matches!(message, Cow::Owned(_)).then(|| message.body.clone());
    Ok(Addressed {
        to,
        group: None,
        envelope,
        body: body.map(Body::Inline).or_else(loaded),
        frameworks,
        changes,
        unique_id: diagnosis.failure.unique_id.as_deref().map(str::to_owned),
        replays: Lineage::<RecordId>::of(original.headers()).replays,
        send_alone: impersonates || is_unusual(&original),
    })
}

fn enveloped(HoldBack { cause, advice }: HoldBack) -> NotSent {
    Reason::Enveloped.because(cause).advising(advice)
}

/// With its exact properties, and with a large body in memory if a framework's rules read that.
fn load<'a>(archive: &Archive, record: &'a Record) -> Result<Cow<'a, Message>, NotSent> {
    let mut message = Cow::Borrowed(&record.message);
    let read = |blob| archive.read_blob(blob).map_err(|error| Reason::Unreadable.because(error));
    if let Some(blob) = record.message.envelope.blob() {
        if blob.size > MAX_PROPERTIES_BYTES {
            let most = ByteSize(MAX_PROPERTIES_BYTES);
            let cause =
                format!("the headers are over {most}, which is more than a replay rewrites");
            return Err(Reason::Unsendable.because(cause));
        }
        match &mut message.to_mut().envelope {
            Envelope::Amqp(envelope) => envelope.properties = read(blob)?,
            Envelope::Amqp10(envelope) => *envelope = amqp10::Envelope::new(read(blob)?, None),
            Envelope::Kafka(_) | Envelope::Sqs(_) => {}
        }
    }
    if let Body::Object(blob) = &record.message.body
        && blob.size <= MAX_READ_BODY_BYTES
        && framework::reads_body(
            message.envelope.properties().unwrap_or_default(),
            &record.place.dlq,
        )
    {
        message.to_mut().body = Body::Inline(read(blob)?);
    }
    Ok(message)
}

pub fn check_properties(encoded: &[u8], max_bytes: usize) -> Result<(), NotSent> {
    if encoded.len() <= max_bytes {
        return Ok(());
    }
    let headers = Properties::parse(encoded).unwrap_or_default().headers();
    let largest = headers.entries().max_by_key(|entry| entry.encoded.len());
    let largest = lossy_prefix(largest.map_or(&[], |entry| entry.name), MAX_SHORT_BYTES);
    Err(Reason::HeadersTooLarge.because(format!(
        "the headers are over the {max_bytes} bytes that frame_max allows; the largest is {largest}"
    )))
}

/// The exchange and the routing key with which the consumer first got it.
fn first_address<'a>(
    properties: &Properties<'a>,
    diagnosis: &'a Diagnosis,
    key_into_dlq: &'a [u8],
) -> (Option<&'a [u8]>, &'a [u8]) {
    let is_replays = |name: &[u8]| name.starts_with(lineage::EXCHANGE_PREFIX.as_bytes());
    let seen = diagnosis.original_exchange().filter(|name| !is_replays(name));
    let exchange = properties.headers().bytes(lineage::EXCHANGE).or(seen);
    (exchange, diagnosis.original_routing_key().unwrap_or(key_into_dlq))
}

/// What the broker checks on a publish, and messages from other protocols can hold all the same.
fn is_unusual(properties: &Properties) -> bool {
    let is_ttl = |text: &[u8]| (1..10).contains(&text.len()) && text.iter().all(u8::is_ascii_digit);
    let mut headers = properties.headers().entries();
    properties.expiration.is_some_and(|text| !is_ttl(text))
        || properties.reply_to == Some(b"amq.rabbitmq.reply-to")
        || headers
            .any(|it| matches!(it.name, b"CC" | b"BCC") && !matches!(it.value, Value::Array(_)))
}
