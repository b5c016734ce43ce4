//! The AWS services that send what they could not deliver to an SQS queue.
//!
//! Their dead letters come from no queue. One that SQS has moved did, and it failed there, so
//! the error that it carries is then only part of its content.

use std::borrow::Cow;

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::evidence::owned;
use super::{Evidence, Exception, Failure, Framework, Unwrapped};
use crate::message::sqs::name_in_arn;

const SQS: Framework =
    Framework { source: Some(crate::message::SourceKind::Sqs), ..Framework::DEFAULT };

/// The dead-letter queue of a function. The body is the event.
pub(super) const LAMBDA: Framework = Framework {
    is_used: |it| !it.is_redriven() && it.has("RequestID") && it.has("ErrorCode"),
    read: |evidence| {
        let error = evidence.json("ErrorMessage").map(|error| function_error(&error));
        let exception = error.filter(|error| !error.is_empty());
        let as_text = || Exception::of(None, evidence.bytes("ErrorMessage"), None);
        undelivered(evidence, exception.unwrap_or_else(as_text))
    },
    spent: &["RequestID", "ErrorCode", "ErrorMessage"],
    ..SQS
};

/// The on-failure destination of a function. The body is a record of the invocation.
pub(super) const LAMBDA_DESTINATION: Framework = Framework {
    is_used: |evidence| !evidence.is_redriven() && invocation(evidence).is_some(),
    read: |evidence| {
        let Some(Invocation { timestamp, request_context, response_payload, .. }) =
            invocation(evidence)
        else {
            return Failure::default();
        };
        let error = Some(function_error(&response_payload)).filter(|error| !error.is_empty());
        let condition = || Exception::of(None, owned(&request_context["condition"]), None);
        let failure = undelivered(evidence, error.unwrap_or_else(condition));
        let function = request_context["functionArn"].as_str().and_then(|it| it.split(':').nth(6));
        Failure {
            time: timestamp.or(failure.time),
            message_type: function.map(|name| name.as_bytes().to_vec().into()),
            ..failure
        }
    },
    payload: &[("/requestPayload", "requestPayload")],
    unwrap: Some(|evidence| {
        let event = invocation(evidence)?.request_payload?.get().into();
        Some(Ok(Unwrapped { framework: "Lambda", properties: Vec::new(), body: Ok(Some(event)) }))
    }),
    ..SQS
};

/// The dead-letter queue of a rule's target. The body is the event.
pub(super) const EVENTBRIDGE: Framework = Framework {
    is_used: |it| !it.is_redriven() && it.has("ERROR_CODE") && it.has("TARGET_ARN"),
    read: |evidence| {
        let [code, message] = ["ERROR_CODE", "ERROR_MESSAGE"].map(|name| evidence.bytes(name));
        let event: Value = serde_json::from_slice(evidence.body).unwrap_or_default();
        Failure {
            message_type: owned(&event["detail-type"]),
            ..undelivered(evidence, Exception::of(code, message, None))
        }
    },
    spent: &[
        "RULE_ARN",
        "TARGET_ARN",
        "ERROR_CODE",
        "ERROR_MESSAGE",
        "RETRY_ATTEMPTS",
        "EXHAUSTED_RETRY_CONDITION",
    ],
    ..SQS
};

/// A notification in its envelope, which a subscribed queue gets too. So a replay keeps it.
pub(super) const SNS: Framework = Framework {
    is_used: |evidence| topic(evidence).is_some(),
    read: |evidence| {
        let failure = match evidence.is_redriven() {
            true => Failure::default(),
            false => undelivered(evidence, Exception::default()),
        };
        Failure { message_type: topic(evidence), ..failure }
    },
    payload: &[("/Message", "Message"), ("/MessageAttributes", "MessageAttributes")],
    ..SQS
};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Invocation<'a> {
    timestamp: Option<Timestamp>,
    request_context: Value,
    /// A function that reads a stream records only where its batch lies.
    #[serde(borrow)]
    request_payload: Option<&'a RawValue>,
    #[serde(default)]
    response_payload: Value,
}

fn invocation<'a>(evidence: &Evidence<'a>) -> Option<Invocation<'a>> {
    let invocation: Invocation = body_with(evidence, "\"functionArn\"")?;
    let condition = invocation.request_context["condition"].as_str()?;
    (condition != "Success").then_some(invocation)
}

fn topic(evidence: &Evidence) -> Option<Cow<'static, [u8]>> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Notification {
        r#type: String,
        topic_arn: String,
    }
    let Notification { r#type, topic_arn } = body_with(evidence, "\"TopicArn\"")?;
    (r#type == "Notification").then(|| name_in_arn(&topic_arn).as_bytes().to_vec().into())
}

/// Most bodies are no envelope, and looking for `mark` is far quicker than parsing them.
fn body_with<'a, T: Deserialize<'a>>(evidence: &Evidence<'a>, mark: &str) -> Option<T> {
    memchr::memmem::find(evidence.body, mark.as_bytes())?;
    serde_json::from_slice(evidence.body).ok()
}

/// The service sends it the moment that it gives up, so here the time of sending is that of death.
fn undelivered<'a>(evidence: &Evidence<'a>, exception: Exception<'a>) -> Failure<'a> {
    let time = evidence.sqs.and_then(|fields| fields.sent_at());
    Failure { exception, time, is_moved: true, ..Failure::default() }
}

/// Node.js calls the frames `trace`, and the other runtimes `stackTrace`.
fn function_error(error: &Value) -> Exception<'static> {
    let frames = error["stackTrace"].as_array().or(error["trace"].as_array());
    let trace = frames.map(|frames| {
        bstr::join("\n", frames.iter().filter_map(Value::as_str).map(str::trim_end)).into()
    });
    Exception::of(owned(&error["errorType"]), owned(&error["errorMessage"]), trace)
}
