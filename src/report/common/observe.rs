//! What can be said about one message, so that a sample of them can be tallied.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::archive::record::Record;
use crate::archive::view::View;
use crate::message::body;

const MAX_DEPTH: usize = 6;
const MAX_OBSERVATIONS: usize = 1000;
const MAX_ITEMS: usize = 20;
/// A longer value or name is no use in a sentence.
const MAX_TEXT_BYTES: usize = 80;

/// In the order in which equally common findings are listed.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Subject {
    /// By its label in a sentence, such as `come from app`.
    Property(&'static str),
    /// A path into a JSON body, such as `lines[].price`.
    Field(String),
    Header(String),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Fact {
    Present,
    /// The JSON type, with its article. Null is a value rather than a type.
    Is(&'static str),
    /// `"12.50"`, where a consumer probably expects `12.50`.
    QuotedNumber,
    /// For a field, as JSON.
    Equals(String),
}

/// Says that the body is JSON, so that fields are missed only in bodies that could have them.
pub const JSON_ROOT: Subject = Subject::Field(String::new());

/// The properties that name a program or a format, and never a person.
pub const QUOTABLE: [&str; 3] = ["come from app", "have type", "have content type"];

pub fn observe(record: &Record) -> BTreeSet<(Subject, Fact)> {
    let diagnosis = record.diagnosis();
    let view = View::of(&record.message, Some(&diagnosis), record.archived_at());
    let original_key = diagnosis.original_routing_key().map(String::from_utf8_lossy);
    let properties = [
        ("come from app", view.app_id.as_deref()),
        ("come from user", view.user_id.as_deref()),
        ("have type", view.kind.as_deref()),
        ("have routing key", original_key.as_deref()),
        ("have content type", view.content_type.as_deref()),
        ("have content encoding", view.content_encoding.as_deref()),
        ("have correlation id", view.correlation_id.as_deref()),
        ("have message id", view.message_id.as_deref()),
    ];
    let properties = properties
        .into_iter()
        .filter_map(|(label, value)| Some((Subject::Property(label), value?)));
    let headers = view.headers.iter().filter(|header| !diagnosis.frameworks.explain(&header.name));
    let headers = headers.map(|header| (Subject::Header(header.name.to_string()), &*header.value));
    let mut seen: BTreeSet<_> = properties
        .chain(headers)
        .filter(|(_, value)| value.len() <= MAX_TEXT_BYTES)
        .map(|(subject, value)| (subject, Fact::Equals(value.to_owned())))
        .collect();
    let json = body::json(&record.message).unwrap_or_default();
    match (json.filter(|_| !diagnosis.failure.enveloped), diagnosis.frameworks.payload()) {
        (None, _) => {}
        (Some(json), []) => walk(&json, "", 0, &mut seen),
        (Some(json), parts) => {
            for (pointer, path) in parts {
                let is_unused = |part: &&Value| **part == json!([]) || **part == json!({});
                let part = json.pointer(pointer).filter(|part| !is_unused(part));
                // SNS carries its message as JSON in a string.
                let inner =
                    part.and_then(Value::as_str).and_then(|it| serde_json::from_str(it).ok());
                let inner = inner.filter(Value::is_object);
                inner.as_ref().or(part).into_iter().for_each(|part| walk(part, path, 1, &mut seen));
            }
        }
    }
    seen
}

fn walk(value: &Value, path: &str, depth: usize, seen: &mut BTreeSet<(Subject, Fact)>) {
    if depth > MAX_DEPTH || path.len() > MAX_TEXT_BYTES || seen.len() >= MAX_OBSERVATIONS {
        return;
    }
    let (kind, is_short) = match value {
        Value::Null => (None, true),
        Value::Bool(_) => (Some("a boolean"), true),
        Value::Number(_) => (Some("a number"), true),
        Value::String(text) => (Some("a string"), text.len() <= MAX_TEXT_BYTES),
        Value::Array(items) => (Some("an array"), items.is_empty()),
        Value::Object(fields) => (Some("an object"), fields.is_empty()),
    };
    let is_decimal = |text: &str| text.contains('.') && text.parse::<f64>().is_ok();
    let facts = [
        Some(Fact::Present),
        kind.map(Fact::Is),
        is_short.then(|| Fact::Equals(value.to_string())),
        value.as_str().is_some_and(is_decimal).then_some(Fact::QuotedNumber),
    ];
    seen.extend(facts.into_iter().flatten().map(|fact| (Subject::Field(path.to_owned()), fact)));
    for item in value.as_array().into_iter().flatten().take(MAX_ITEMS) {
        walk(item, &format!("{path}[]"), depth + 1, seen);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        let dot = if path.is_empty() { "" } else { "." };
        walk(field, &format!("{path}{dot}{name}"), depth + 1, seen);
    }
}
