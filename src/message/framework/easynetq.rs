//! EasyNetQ, which puts a report with the message, as JSON, in its error queue.

use serde_json::Value;

use super::evidence::owned;
use super::json_properties::{self, field};
use super::{Evidence, Exception, Failure, Framework, HoldBack, Unwrapped};

const ADVICE: &str = "take the message from `show --body`, and send it with --id and --body FILE";

pub(super) const EASYNETQ: Framework = Framework {
    is_used: |evidence| {
        evidence.properties.kind.is_some_and(|it| it.starts_with(b"EasyNetQ.SystemMessages.Error"))
    },
    read,
    unwrap: Some(|evidence| Some(unwrap(evidence))),
    ..Framework::DEFAULT
};

fn read<'a>(evidence: &Evidence<'a>) -> Failure<'a> {
    let report = serde_json::from_slice(evidence.body).unwrap_or_default();
    let text = |name| owned(field(&report, name));
    Failure {
        queue: text("Queue"),
        exchange: text("Exchange"),
        routing_key: text("RoutingKey"),
        time: field(&report, "DateTime").as_str().and_then(|time| time.parse().ok()),
        exception: Exception::of(None, None, text("Exception")),
        is_moved: true,
        enveloped: true,
        message_type: owned(field(field(&report, "BasicProperties"), "Type")),
        ..Failure::default()
    }
}

fn unwrap(evidence: &Evidence) -> Result<Unwrapped, HoldBack> {
    let unreadable = HoldBack {
        cause: "EasyNetQ's report on the message is malformed, or over 16 MiB",
        advice: "take what you need from `show --body`, publish it yourself, and dismiss these",
    };
    let report: Value = serde_json::from_slice(evidence.body).map_err(|_| unreadable)?;
    let properties = field(&report, "BasicProperties");
    let is_typed = field(properties, "Type").is_string();
    let message = field(&report, "Message").as_str().ok_or(unreadable)?;
    Ok(Unwrapped {
        framework: "EasyNetQ",
        properties: json_properties::encode(properties, json_properties::put_typed)
            .ok_or(unreadable)?,
        body: exact_body(message, is_typed).map(Some),
    })
}

/// The report holds the body as UTF-8 or as base64, and does not say which.
fn exact_body(message: &str, is_typed: bool) -> Result<Vec<u8>, HoldBack> {
    let hold_back = |cause| Err(HoldBack { cause, advice: ADVICE });
    let is_object = |bytes| serde_json::from_slice(bytes).is_ok_and(|json: Value| json.is_object());
    match base64_simd::STANDARD.decode_to_vec(message) {
        _ if message.contains('\u{fffd}') => {
            hold_back("EasyNetQ's report has replaced the bytes of the body that are not UTF-8")
        }
        // EasyNetQ publishes a typed message as JSON, and never as base64.
        Ok(decoded) if decoded.is_empty() || is_typed && is_object(&decoded) => Ok(decoded),
        Ok(_) => hold_back("the body in EasyNetQ's report may be text, or may be base64"),
        Err(_) => Ok(message.into()),
    }
}
