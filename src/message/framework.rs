//! What messaging frameworks record when they move a message to an error queue themselves.

use std::borrow::Cow;

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;

use super::lossy_prefix;
use super::properties::Properties;
use super::table::Table;

const MAX_TYPE_BYTES: usize = 255;
const MAX_MESSAGE_BYTES: usize = 1024;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure<'a> {
    pub queue: Option<Cow<'a, [u8]>>,
    pub exchange: Option<Cow<'a, [u8]>>,
    pub routing_key: Option<Cow<'a, [u8]>>,
    pub time: Option<Timestamp>,
    pub exception_type: Option<Cow<'a, str>>,
    pub exception_message: Option<Cow<'a, str>>,
    pub stack_trace: Option<Cow<'a, [u8]>>,
    /// The body is the framework's report about the message, not the message itself.
    pub enveloped: bool,
}

pub fn failure<'a>(properties: &Properties<'a>, body: Option<&[u8]>) -> Failure<'a> {
    let mut failure =
        easynetq(properties, body).unwrap_or_else(|| from_headers(properties.headers()));
    if failure.exception_type.is_none() {
        let report = failure.stack_trace.as_deref();
        let report = report.or(failure.exception_message.as_deref().map(str::as_bytes));
        failure.exception_type = report.and_then(leading_type).map(Cow::Owned);
    }
    failure
}

/// Spring AMQP, MassTransit and NServiceBus.
fn from_headers(headers: Table<'_>) -> Failure<'_> {
    let mut failure = Failure::default();
    for entry in headers.entries() {
        let Some(value) = entry.value.as_bytes() else { continue };
        match entry.name {
            b"x-original-exchange" => failure.exchange = Some(value.into()),
            b"x-original-routingKey" => failure.routing_key = Some(value.into()),
            b"MT-Fault-InputAddress" => failure.queue = queue_in_address(value),
            b"NServiceBus.FailedQ" => failure.queue = Some(value.into()),
            b"MT-Fault-Timestamp" => failure.time = rfc3339(value),
            b"NServiceBus.TimeOfFailure" => failure.time = nservicebus_time(value),
            b"MT-Fault-ExceptionType" | b"NServiceBus.ExceptionInfo.ExceptionType" => {
                failure.exception_type = Some(lossy_prefix(value, MAX_TYPE_BYTES));
            }
            b"x-exception-message" | b"MT-Fault-Message" | b"NServiceBus.ExceptionInfo.Message" => {
                failure.exception_message = Some(lossy_prefix(value, MAX_MESSAGE_BYTES));
            }
            b"x-exception-stacktrace"
            | b"MT-Fault-StackTrace"
            | b"NServiceBus.ExceptionInfo.StackTrace" => failure.stack_trace = Some(value.into()),
            _ => {}
        }
    }
    failure
}

fn easynetq(properties: &Properties, body: Option<&[u8]>) -> Option<Failure<'static>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Envelope {
        queue: Option<String>,
        exchange: Option<String>,
        routing_key: Option<String>,
        exception: Option<String>,
        date_time: Option<String>,
    }

    if !properties.kind?.starts_with(b"EasyNetQ.SystemMessages.Error") {
        return None;
    }
    let mut failure = Failure { enveloped: true, ..Failure::default() };
    if let Some(envelope) = body.and_then(|body| serde_json::from_slice::<Envelope>(body).ok()) {
        let bytes = |text: Option<String>| text.map(|text| text.into_bytes().into());
        let first_line = envelope.exception.as_deref().and_then(|text| text.lines().next());
        failure.exception_message = first_line
            .map(|line| lossy_prefix(line.as_bytes(), MAX_MESSAGE_BYTES).into_owned().into());
        failure.time = envelope.date_time.and_then(|time| rfc3339(time.as_bytes()));
        failure.queue = bytes(envelope.queue);
        failure.exchange = bytes(envelope.exchange);
        failure.routing_key = bytes(envelope.routing_key);
        failure.stack_trace = bytes(envelope.exception);
    }
    Some(failure)
}

/// The last path segment of `rabbitmq://host/vhost/queue?options`.
fn queue_in_address(address: &[u8]) -> Option<Cow<'_, [u8]>> {
    let path = address.split(|&byte| byte == b'?').next()?;
    let name = path.rsplit(|&byte| byte == b'/').next()?;
    Some(percent_encoding::percent_decode(name).into())
}

fn rfc3339(text: &[u8]) -> Option<Timestamp> {
    str::from_utf8(text).ok()?.parse().ok()
}

/// `2026-12-31 14:05:00:123456 Z`
fn nservicebus_time(text: &[u8]) -> Option<Timestamp> {
    let time = DateTime::strptime("%Y-%m-%d %H:%M:%S:%f Z", text).ok()?;
    Offset::UTC.to_timestamp(time).ok()
}

/// The class name that starts a report such as `java.io.IOException: broken pipe`.
fn leading_type(report: &[u8]) -> Option<String> {
    let in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"._$+`".contains(byte);
    let head = &report[..report.len().min(MAX_TYPE_BYTES)];
    let name = head.split(|byte| !in_name(byte)).next()?;
    let is_class = name.ends_with(b"Exception") || name.ends_with(b"Error");
    is_class.then(|| String::from_utf8_lossy(name).into_owned())
}
