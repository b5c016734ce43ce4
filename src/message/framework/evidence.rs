//! A message as the frameworks' rules see it, and the readings that several of them share.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;

use crate::message::amqp::properties::Properties;
use crate::message::amqp::table::Value;
use crate::message::{Envelope, SourceKind, sqs};

pub struct Evidence<'a> {
    pub properties: Properties<'a>,
    /// Parsed once, because every framework looks for its own.
    headers: Vec<(&'a [u8], Value<'a>)>,
    /// Empty if the body is too large for a record.
    pub body: &'a [u8],
    pub source: SourceKind,
    pub sqs: Option<&'a sqs::Fields>,
    pub dlq: &'a str,
    /// With which it came into the DLQ.
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
}

impl<'a> Evidence<'a> {
    /// Of a message that is in no DLQ.
    pub fn new(properties: Properties<'a>, body: &'a [u8]) -> Self {
        let mut headers = Vec::with_capacity(16);
        headers.extend(properties.headers().entries().map(|entry| (entry.name, entry.value)));
        Evidence {
            properties,
            headers,
            body,
            source: SourceKind::RabbitMq,
            sqs: None,
            dlq: "",
            exchange: &[],
            routing_key: &[],
        }
    }

    pub fn in_dlq(self, dlq: &'a str, envelope: &'a Envelope) -> Self {
        let [exchange, routing_key] = envelope.route();
        let (source, sqs) = (envelope.source(), envelope.sqs());
        Evidence { source, sqs, dlq, exchange, routing_key, ..self }
    }

    /// Whether SQS moved it from a queue to the DLQ.
    pub(super) fn is_redriven(&self) -> bool {
        self.sqs.is_some_and(|fields| fields.source_arn().is_some())
    }

    /// The value of each header that is named `prefix` and then `name`, in their order.
    pub(super) fn each(&self, prefix: &str, name: &str) -> impl Iterator<Item = Option<&'a [u8]>> {
        self.numbered(prefix, name).map(|header| header.1)
    }

    /// The same, each with its place among all headers.
    pub(super) fn numbered(
        &self,
        prefix: &str,
        name: &str,
    ) -> impl Iterator<Item = (usize, Option<&'a [u8]>)> {
        let is_named = move |header: &[u8]| {
            header.len() == prefix.len() + name.len()
                && header.strip_prefix(prefix.as_bytes()) == Some(name.as_bytes())
        };
        let named = self.headers.iter().enumerate().filter(move |(_, header)| is_named(header.0));
        named.map(|(place, header)| (place, header.1.as_bytes()))
    }

    pub(super) fn header(&self, name: &str) -> Option<Value<'a>> {
        self.headers.iter().find(|header| header.0 == name.as_bytes()).map(|header| header.1)
    }

    pub(super) fn has(&self, name: &str) -> bool {
        self.header(name).is_some()
    }

    pub(super) fn has_prefix(&self, start: &str) -> bool {
        self.headers.iter().any(|header| header.0.starts_with(start.as_bytes()))
    }

    pub(super) fn bytes(&self, name: &str) -> Option<Cow<'a, [u8]>> {
        self.header(name)?.as_bytes().map(Cow::Borrowed)
    }

    pub(super) fn text(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.header(name)?.as_bytes()?).ok()
    }

    pub(super) fn json<T: Deserialize<'a>>(&self, name: &str) -> Option<T> {
        serde_json::from_str(self.text(name)?).ok()
    }

    /// `2026-12-31 14:05:00:123456 Z`, as NServiceBus and Wolverine write it.
    pub(super) fn wire_time(&self, name: &str) -> Option<Timestamp> {
        let time = DateTime::strptime("%Y-%m-%d %H:%M:%S:%f Z", self.text(name)?).ok()?;
        Offset::UTC.to_timestamp(time).ok()
    }
}

/// The last path segment of `rabbitmq://host/vhost/queue?options`.
pub(super) fn queue_in_address(address: &str) -> Option<Cow<'_, [u8]>> {
    let name = address.split('?').next()?.rsplit('/').next()?;
    Some(percent_encoding::percent_decode_str(name).into())
}

/// A string in JSON, as bytes.
pub(super) fn owned(value: &serde_json::Value) -> Option<Cow<'static, [u8]>> {
    value.as_str().map(|text| text.as_bytes().to_vec().into())
}

/// `part` must be borrowed from `body`.
pub(super) fn replace_part(body: &[u8], part: &str, new: &[u8]) -> Vec<u8> {
    let start = part.as_ptr().addr() - body.as_ptr().addr();
    [&body[..start], new, &body[start + part.len()..]].concat()
}
