//! A message's fields, the queues that it died in, and its stack trace.

use std::borrow::Cow;
use std::collections::HashSet;

use jiff::Timestamp;
use serde::Serialize;

use crate::archive::id::RecordId;
use crate::archive::record::Record;
use crate::archive::view::{HeaderView, View};
use crate::message::amqp::death::{Death, from_unix_seconds};
use crate::message::amqp10::layout::{APPLICATION_PROPERTIES, Layout};
use crate::message::amqp10::view::{FOOTER_PREFIX, PROPERTY_PREFIX};
use crate::message::diagnosis::Diagnosis;
use crate::message::framework::holds_stack_trace;
use crate::message::{Protocol, SourceKind, amqp10, lossy_prefix, sqs};

use crate::message::amqp::table::Value;
use crate::message::amqp::wire::MAX_SHORT_BYTES;

#[derive(Serialize)]
pub struct Detail<'a> {
    pub id: RecordId,
    pub source: SourceKind,
    pub environment: &'a str,
    pub vhost: &'a str,
    pub dlq: &'a str,
    pub archived_at: Timestamp,
    pub size: u64,
    #[serde(skip)]
    of_sqs: Option<&'a sqs::Fields>,
    #[serde(skip)]
    of_amqp10: Option<&'a amqp10::Envelope>,
    /// The headers that stand for properties of AMQP 1.0. They are not among the view's.
    #[serde(skip)]
    amqp10_properties: Vec<HeaderView<'a>>,
    /// Only for Kafka.
    key: Option<Cow<'a, str>>,
    pub cause: String,
    pub message_type: Option<String>,
    #[serde(flatten)]
    pub view: View<'a>,
    /// Oldest first, without the DLQ.
    pub path: Vec<Hop<'a>>,
    pub stack_trace: Option<Cow<'a, str>>,
    /// Ways in which this view falls short of the archived message.
    pub caveats: Vec<String>,
}

/// A queue in which the message died.
#[derive(Serialize)]
pub struct Hop<'a> {
    pub exchange: Option<Cow<'a, str>>,
    pub routing_key: Option<Cow<'a, str>>,
    pub queue: Option<Cow<'a, str>>,
    pub reason: Cow<'a, str>,
    pub count: i64,
    /// Of the first such death.
    pub time: Option<Timestamp>,
    /// A replay goes here.
    pub is_origin: bool,
}

impl<'a> Detail<'a> {
    pub fn of(record: &'a Record, diagnosis: &'a Diagnosis) -> Self {
        let mut view = View::of(&record.message, Some(diagnosis), record.archived_at());
        let caveats = caveats(record, diagnosis, &view);
        polish_headers(&mut view, diagnosis);
        let of_amqp10 = record.message.envelope.amqp10();
        let is_property = |header: &mut HeaderView| {
            of_amqp10.is_some() && header.name.starts_with(PROPERTY_PREFIX)
        };
        Detail {
            of_amqp10,
            amqp10_properties: view.headers.extract_if(.., is_property).collect(),
            id: record.id,
            source: record.place.source,
            of_sqs: record.message.envelope.sqs(),
            key: record
                .message
                .envelope
                .kafka()
                .map(|it| it.fields.key().map_or("(null)".into(), readable)),
            environment: &record.place.environment,
            vhost: &record.place.vhost,
            dlq: &record.place.dlq,
            archived_at: record.archived_at(),
            size: record.message.body.size(),
            cause: diagnosis.cause(&record.message.body),
            message_type: diagnosis.message_type(),
            path: path(diagnosis, view.died_at),
            stack_trace: diagnosis
                .failure
                .exception
                .stack_trace
                .as_deref()
                .map(String::from_utf8_lossy),
            view,
            caveats,
        }
    }

    /// The headers under their titles: for AMQP 1.0, the sections that they come from.
    pub fn headers_by_title(&self) -> Vec<(&'static str, Vec<&HeaderView<'a>>)> {
        let headers = self.view.headers.iter();
        let Some(envelope) = self.of_amqp10 else { return vec![("Headers", headers.collect())] };
        let section = Layout::of(envelope.sections()).section(APPLICATION_PROPERTIES);
        let keys = section.into_iter().flat_map(|it| it.entries()).map(|(key, _)| key.to_bytes());
        let names: HashSet<_> = keys.map(|key| readable(&key).into_owned()).collect();
        let (own, others): (_, Vec<_>) = headers.partition(|it| names.contains(&*it.name));
        let (footer, annotations) =
            others.into_iter().partition(|it| it.name.starts_with(FOOTER_PREFIX));
        vec![("Annotations", annotations), ("Application properties", own), ("Footer", footer)]
    }

    /// The basic properties that are set, by their names in a record, and those of its own source.
    pub fn properties(&self) -> Vec<(&str, String)> {
        let view = &self.view;
        let texts = [
            if self.key.is_some() { ("key", &self.key) } else { ("message_id", &view.message_id) },
            ("correlation_id", &view.correlation_id),
            ("type", &view.kind),
            ("app_id", &view.app_id),
            ("user_id", &view.user_id),
            ("content_type", &view.content_type),
            ("content_encoding", &view.content_encoding),
            ("reply_to", &view.reply_to),
            ("expiration", &view.expiration),
        ];
        let others = [
            ("published_at", view.published_at.map(|time| time.to_string())),
            ("delivery_mode", view.delivery_mode.map(|mode| mode.to_string())),
            ("priority", view.priority.map(|priority| priority.to_string())),
        ];
        let of_kafka = view.kafka.iter().flat_map(|kafka| {
            [
                ("partition", Some(kafka.partition.to_string())),
                ("offset", Some(kafka.offset.to_string())),
                ("origin_partition", kafka.origin_partition.map(|it| it.to_string())),
                ("origin_offset", kafka.origin_offset.map(|it| it.to_string())),
                ("group", kafka.group.as_deref().map(str::to_owned)),
                ("schema_id", kafka.schema_id.clone()),
            ]
        });
        let of_sqs = self.of_sqs.iter().flat_map(|fields| &fields.system_attributes);
        let protocol = ("protocol", self.of_amqp10.map(|_| Protocol::Amqp10.to_string()));
        let of_amqp10 = (self.amqp10_properties.iter())
            .map(|it| (&it.name[PROPERTY_PREFIX.len()..], Some(it.value.to_string())));
        let all = texts.map(|(name, text)| (name, text.as_deref().map(str::to_owned)));
        all.into_iter()
            .chain(others)
            .chain(of_kafka)
            .chain([protocol])
            .chain(of_amqp10)
            .chain(of_sqs.map(|(name, value)| (&**name, Some(value.clone()))))
            .filter_map(|(name, value)| Some((name, value?)))
            .collect()
    }
}

fn escaped(bytes: &[u8]) -> Cow<'static, str> {
    const MAX_ESCAPED_BYTES: usize = 256;
    let rest = if bytes.len() > MAX_ESCAPED_BYTES { "…" } else { "" };
    format!("{}{rest}", bytes[..bytes.len().min(MAX_ESCAPED_BYTES)].escape_ascii()).into()
}

fn readable(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| escaped(bytes), Cow::Borrowed)
}

/// Shows bytes as bytes and times as times, and leaves the stack trace to its own section.
fn polish_headers(view: &mut View, diagnosis: &Diagnosis) {
    let shown = |name: &[u8]| diagnosis.deaths.is_empty() || name != b"x-death";
    let entries = diagnosis.properties.headers().entries().filter(|entry| shown(entry.name));

    for (header, entry) in view.headers.iter_mut().zip(entries) {
        if str::from_utf8(entry.name).is_err() {
            header.name = escaped(entry.name);
        }
        match entry.value {
            Value::Text(bytes) | Value::Bytes(bytes) if str::from_utf8(bytes).is_err() => {
                header.value = escaped(bytes);
            }
            Value::Timestamp(seconds) => {
                let time = from_unix_seconds(seconds);
                header.value = time.map_or(seconds.to_string(), |time| time.to_string()).into();
            }
            _ => {}
        }
    }
    let trace_is_shown = diagnosis.failure.exception.stack_trace.is_some();
    view.headers.retain(|header| !(trace_is_shown && holds_stack_trace(header.name.as_bytes())));
}

fn path<'a>(diagnosis: &'a Diagnosis, died_at: Timestamp) -> Vec<Hop<'a>> {
    let name = |bytes| lossy_prefix(bytes, MAX_SHORT_BYTES);
    let hop = |death: &Death<'a>| Hop {
        exchange: death.exchange.map(name),
        routing_key: death.routing_keys().next().map(name),
        queue: death.queue.map(name),
        reason: death.reason.map_or("died".into(), name),
        count: death.count.unwrap_or(1),
        time: death.time,
        is_origin: diagnosis.origin_death == Some(*death),
    };
    let mut path: Vec<_> = diagnosis.deaths.iter().rev().map(hop).collect();
    // The broker moves an entry to the front when it recurs, but keeps its first time.
    path.sort_by_key(|hop| hop.time);
    let moved_by_framework =
        diagnosis.origin_queue.is_some() || diagnosis.failure.exchange.is_some();
    if moved_by_framework && !path.iter().any(|hop| hop.is_origin) {
        path.push(Hop {
            exchange: diagnosis.original_exchange().map(name),
            routing_key: diagnosis.original_routing_key().map(name),
            queue: diagnosis.origin_queue.as_deref().map(Cow::Borrowed),
            reason: diagnosis.reason.as_deref().unwrap_or("failed").into(),
            count: 1,
            time: Some(died_at),
            is_origin: diagnosis.origin_queue.is_some(),
        });
    }
    path
}

fn caveats(record: &Record, diagnosis: &Diagnosis, view: &View) -> Vec<String> {
    let headers = diagnosis.properties.headers().entries().count();
    let shown = view.headers.len() + usize::from(!diagnosis.deaths.is_empty());
    let position = record.message.envelope.kafka().map(|envelope| &envelope.position);
    let payload = view.sqs.as_ref().and_then(|it| it.payload_location.as_deref());
    let caveats = [
        (
            payload.is_some(),
            format!(
                "The body is only a pointer. The payload is not archived, and lies at {}",
                payload.unwrap_or_default()
            ),
        ),
        (diagnosis.signature.is_none(), "Its properties make no sense, so none are shown.".into()),
        (
            position.is_some_and(|it| it.null_value),
            "Its value is null, which is not the same as empty.".into(),
        ),
        (
            position.is_some_and(|it| it.headers_lost),
            "The Kafka client could not read its headers, so the archive has none.".into(),
        ),
        (record.uninterpreted, "It was stored uninterpreted, so SQL sees no fields of it.".into()),
        (headers > shown, format!("Only the first {shown} of its {headers} headers are shown.")),
        (
            diagnosis.failure.enveloped,
            "The body is a framework's report, from which a replay takes the message.".into(),
        ),
        (
            record.message.envelope.blob().is_some(),
            "Its headers are abridged here; the archive holds all of them.".into(),
        ),
    ];
    caveats.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}
