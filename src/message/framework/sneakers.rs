//! The `Maxretry` handler of Sneakers and Kicks. Before Sneakers 2.12 its report is the body, with
//! the payload in base64. Since then it is a header. Either way it holds the original properties.

use bstr::ByteSlice;
use serde_json::Value;

use super::evidence::owned;
use super::{Evidence, Exception, Failure, Framework, HoldBack, Unwrapped, json_properties};

const ERROR_SUFFIX: &str = "-error";
const HEADER: &str = "retry_info";

pub(super) const SNEAKERS: Framework = Framework {
    is_used: |evidence| report(evidence).is_some(),
    read,
    spent: &[HEADER],
    unwrap: Some(unwrap),
    ..Framework::DEFAULT
};

/// With whether it is the body.
fn report(evidence: &Evidence) -> Option<(Value, bool)> {
    let is_body = !evidence.has(HEADER);
    let report = match is_body {
        true if !evidence.body.starts_with(b"{\"error\":") => return None,
        true => serde_json::from_slice(evidence.body).ok()?,
        false => evidence.json(HEADER)?,
    };
    let report = match report {
        // After a second failure, newest first.
        Value::Array(reports) => reports.into_iter().next()?,
        report => report,
    };
    let is_report = report["num_attempts"].is_number() && report["failed_at"].is_string();
    (is_report && (!is_body || report["payload"].is_string())).then_some((report, is_body))
}

fn read<'a>(evidence: &Evidence<'a>) -> Failure<'a> {
    let (report, enveloped) = report(evidence).unwrap_or_default();
    let properties = properties(&report).unwrap_or_default();
    let mut deaths = properties["headers"]["x-death"].as_array().into_iter().flatten();
    let death = deaths.find(|death| death["reason"] == "rejected").unwrap_or(&Value::Null);
    let by_name = evidence.dlq.strip_suffix(ERROR_SUFFIX).map(|queue| queue.as_bytes().into());
    let trace = match &report["backtrace"] {
        Value::Array(lines) => {
            Some(bstr::join("\n", lines.iter().filter_map(Value::as_str)).into())
        }
        text => owned(text),
    };
    let message = owned(&report["error_message"]).or_else(|| owned(&report["error"]));
    Failure {
        // Several queues can be given one error queue.
        queue: owned(&death["queue"]).or(by_name),
        exchange: owned(&death["exchange"]),
        routing_key: owned(&death["routing-keys"][0]),
        time: report["failed_at"].as_str().and_then(|time| time.parse().ok()),
        exception: Exception::of(owned(&report["error_class"]), message, trace),
        is_moved: true,
        enveloped,
        message_type: owned(&properties["type"]),
        ..Failure::default()
    }
}

fn unwrap(evidence: &Evidence) -> Option<Result<Unwrapped, HoldBack>> {
    let (report, is_body) = report(evidence)?;
    // A message that was moved back by hand and then rejected has its own properties.
    if !is_body && (report["properties"].is_null() || evidence.has("x-death")) {
        return None;
    }
    let malformed = HoldBack {
        cause: "Sneakers' report on the message is malformed",
        advice: "take what you need from `show --full`, publish it yourself, and dismiss these",
    };
    let payload = || report["payload"].as_str().and_then(from_base64).ok_or(malformed);
    let encoded =
        properties(&report).and_then(|it| json_properties::encode(&it, json_properties::put_plain));
    Some(encoded.ok_or(malformed).map(|properties| Unwrapped {
        framework: "Sneakers",
        properties,
        body: is_body.then(payload).transpose(),
    }))
}

fn properties(report: &Value) -> Option<Value> {
    match &report["properties"] {
        Value::String(text) => serde_json::from_slice(&from_base64(text)?).ok(),
        plain => Some(plain.clone()),
    }
}

/// Ruby breaks it into lines.
fn from_base64(text: &str) -> Option<Vec<u8>> {
    base64_simd::STANDARD.decode_to_vec(text.as_bytes().replace("\n", "")).ok()
}
