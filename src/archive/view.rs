//! The readable fields of a record. Their shape and size are the same whatever a message holds.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Serialize;

use crate::message::amqp::death::{Death, from_unix_seconds};
use crate::message::amqp::table::Table;
use crate::message::amqp::wire::MAX_SHORT_BYTES;
use crate::message::diagnosis::Diagnosis;
use crate::message::signature::Signature;
use crate::message::{Message, lossy_prefix, sqs};

const MAX_HEADERS: usize = 256;
const MAX_HEADER_VALUE_BYTES: usize = 8 << 10;
const MAX_ROUTING_KEYS: usize = 16;

type Text<'a> = Option<Cow<'a, str>>;

#[derive(Serialize)]
pub struct View<'a> {
    pub died_at: Timestamp,
    pub origin_queue: Option<&'a str>,
    pub reason: Option<&'a str>,
    pub signature: Option<Signature>,
    pub exception_type: Option<&'a str>,
    pub exception_message: Option<&'a str>,
    pub exchange: Cow<'a, str>,
    pub routing_key: Cow<'a, str>,
    pub content_type: Text<'a>,
    pub content_encoding: Text<'a>,
    #[serde(rename = "type")]
    pub kind: Text<'a>,
    pub app_id: Text<'a>,
    pub user_id: Text<'a>,
    pub reply_to: Text<'a>,
    pub expiration: Text<'a>,
    pub delivery_mode: Option<u8>,
    pub priority: Option<u8>,
    pub published_at: Option<Timestamp>,
    pub correlation_id: Text<'a>,
    pub message_id: Text<'a>,
    pub x_death: Vec<DeathView<'a>>,
    pub headers: Vec<HeaderView<'a>>,
    pub kafka: Option<KafkaView<'a>>,
    pub sqs: Option<SqsView<'a>>,
}

#[derive(Serialize)]
pub struct SqsView<'a> {
    pub group_id: Option<&'a str>,
    pub receive_count: Option<u64>,
    pub payload_location: Option<String>,
}

#[derive(Serialize)]
pub struct KafkaView<'a> {
    pub partition: i32,
    pub offset: i64,
    pub origin_partition: Option<i32>,
    pub origin_offset: Option<i64>,
    pub group: Text<'a>,
    pub schema_id: Option<String>,
}

#[derive(Serialize)]
pub struct DeathView<'a> {
    pub queue: Text<'a>,
    pub reason: Text<'a>,
    pub count: Option<i64>,
    pub time: Option<Timestamp>,
    pub exchange: Text<'a>,
    pub routing_keys: Vec<Cow<'a, str>>,
    pub original_expiration: Text<'a>,
}

#[derive(Serialize)]
pub struct HeaderView<'a> {
    pub name: Cow<'a, str>,
    #[serde(rename = "type")]
    pub kind: &'a str,
    pub value: Cow<'a, str>,
}

static NO_DIAGNOSIS: std::sync::LazyLock<Diagnosis> = std::sync::LazyLock::new(Diagnosis::default);

impl<'a> View<'a> {
    pub fn of(
        message: &'a Message,
        diagnosis: Option<&'a Diagnosis>,
        archived_at: Timestamp,
    ) -> Self {
        let diagnosis = diagnosis.unwrap_or(&NO_DIAGNOSIS);
        let properties = &diagnosis.properties;
        let [exchange, routing_key] = message.envelope.route().map(name);
        let origin = &diagnosis.failure.kafka;
        let kafka = message.envelope.kafka().map(|envelope| KafkaView {
            partition: envelope.position.partition,
            offset: envelope.position.offset,
            origin_partition: origin.partition,
            origin_offset: origin.offset,
            group: origin.group.as_deref().map(|group| name(group.as_bytes())),
            schema_id: envelope.fields.schema_id(message.body.inline().unwrap_or_default()),
        });
        let kafka_time = message
            .envelope
            .kafka()
            .and_then(|it| Timestamp::from_millisecond(it.position.timestamp?).ok());
        let of_sqs = message.envelope.sqs();
        let mut headers = headers(properties.headers(), !diagnosis.deaths.is_empty());
        let attributes = of_sqs.iter().flat_map(|fields| fields.attributes.values());
        headers.iter_mut().zip(attributes).for_each(|(header, it)| header.kind = &it.data_type);
        View {
            died_at: diagnosis.died_at(archived_at),
            origin_queue: diagnosis.origin_queue.as_deref(),
            reason: diagnosis.reason.as_deref(),
            signature: diagnosis.signature,
            exception_type: diagnosis.failure.exception.class.as_deref(),
            exception_message: diagnosis.failure.exception.message.as_deref(),
            exchange,
            routing_key,
            kafka,
            sqs: of_sqs.map(|fields| SqsView {
                group_id: fields.system(sqs::GROUP_ID),
                receive_count: fields.receive_count(),
                payload_location: fields
                    .payload_location(message.body.inline().unwrap_or_default()),
            }),
            content_type: properties.content_type.map(name),
            content_encoding: properties.content_encoding.map(name),
            kind: properties.kind.map(name),
            app_id: properties.app_id.map(name),
            user_id: properties.user_id.map(name),
            reply_to: properties.reply_to.map(name),
            expiration: properties.expiration.map(name),
            delivery_mode: properties.delivery_mode,
            priority: properties.priority,
            published_at: properties
                .timestamp
                .and_then(from_unix_seconds)
                .or(kafka_time)
                .or_else(|| of_sqs?.sent_at()),
            correlation_id: properties.correlation_id.map(name),
            message_id: properties.message_id.map(name),
            x_death: diagnosis.deaths.iter().map(DeathView::of).collect(),
            headers,
        }
    }
}

impl<'a> DeathView<'a> {
    fn of(death: &Death<'a>) -> Self {
        DeathView {
            queue: death.queue.map(name),
            reason: death.reason.map(name),
            count: death.count,
            time: death.time,
            exchange: death.exchange.map(name),
            routing_keys: death.routing_keys().take(MAX_ROUTING_KEYS).map(name).collect(),
            original_expiration: death.original_expiration.map(name),
        }
    }
}

fn name(bytes: &[u8]) -> Cow<'_, str> {
    lossy_prefix(bytes, MAX_SHORT_BYTES)
}

/// An `x-death` that made no sense stays among the headers, where it can be seen.
fn headers(table: Table<'_>, deaths_shown: bool) -> Vec<HeaderView<'_>> {
    let entries = table.entries().filter(|entry| !(deaths_shown && entry.name == b"x-death"));
    let views = entries.take(MAX_HEADERS).map(|entry| {
        let mut value = entry.value.to_text();
        if value.len() > MAX_HEADER_VALUE_BYTES {
            value =
                format!("{}…", &value[..value.floor_char_boundary(MAX_HEADER_VALUE_BYTES)]).into();
        }
        HeaderView { name: name(entry.name), kind: entry.value.type_name(), value }
    });
    views.collect()
}
