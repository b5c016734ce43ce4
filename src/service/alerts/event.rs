//! What an alert says. It has no field for text from a message's body or its error.

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Value, json};

use crate::message::SourceKind;
use crate::message::signature::Signature;
use crate::service::health::one_line;

/// More would bury a chat channel; the `events` of the JSON have the rest.
const MAX_LINES: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    NewSignature,
    Recurred,
    Spike,
    ReplayCameBack,
    RetryGaveUp,
    DrainStuck,
    DrainRecovered,
    MessageHeld,
    MessagesMissed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Event {
    pub event: Kind,
    pub source: SourceKind,
    pub vhost: String,
    /// Empty if the vhost's patterns cannot be matched.
    pub dlq: String,
    pub origin_queue: Option<String>,
    /// Why the messages died, or why the queue is stuck.
    pub reason: Option<String>,
    pub exception_type: Option<String>,
    pub signature: Option<Signature>,
    /// Messages archived, waiting, held or missed.
    pub count: Option<u64>,
    pub command: String,
    /// Its page in the console.
    pub url: Option<String>,
    #[serde(flatten)]
    pub gave_up: Option<GaveUp>,
}

#[derive(Clone, Debug, Serialize)]
pub struct GaveUp {
    pub rule: String,
    pub why: Why,
}

/// Why messages that a retry rule covers need a person.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Why {
    TriesUsed,
    NotSent,
    Overdue,
}

impl Why {
    fn in_words(self) -> &'static str {
        match self {
            Why::TriesUsed => "they died after every try",
            Why::NotSent => "they are due, but `retry` holds them back or does not run",
            Why::Overdue => "they are still open after the time for all tries",
        }
    }
}

impl Event {
    pub fn is_like(&self, other: &Event) -> bool {
        (self.event, self.source, self.signature) == (other.event, other.source, other.signature)
            && (&self.vhost, &self.dlq) == (&other.vhost, &other.dlq)
    }

    pub fn log(&self) {
        let Event { vhost, dlq, origin_queue, reason, exception_type, count, command, .. } = self;
        let signature = self.signature.map(|signature| signature.to_string());
        let (rule, why) = self.gave_up.as_ref().map(|it| (&it.rule, it.why.in_words())).unzip();
        let warn = |message: &str| {
            tracing::warn!(
                vhost,
                dlq,
                origin_queue,
                reason,
                exception_type,
                signature,
                count,
                rule,
                why,
                command,
                "{message}"
            )
        };
        match self.event {
            Kind::NewSignature => warn("new failure signature"),
            Kind::Recurred => warn("a failure has recurred"),
            Kind::Spike => warn("a failure is far above its usual rate"),
            Kind::ReplayCameBack => warn("replayed messages died again"),
            Kind::RetryGaveUp => warn("a retry rule leaves messages open"),
            Kind::DrainStuck => {
                tracing::warn!(vhost, dlq, reason, count, command, "drain is stuck")
            }
            Kind::DrainRecovered => tracing::info!(vhost, dlq, "drain is no longer stuck"),
            // The daemon has logged these, with their causes.
            Kind::MessageHeld | Kind::MessagesMissed => {}
        }
    }

    fn line(&self) -> String {
        let within = match self.source {
            SourceKind::RabbitMq => self.source.locate(code(&self.vhost)),
            source => code(&source.locate(&self.vhost)),
        };
        let place =
            if self.dlq.is_empty() { within } else { format!("{} in {within}", code(&self.dlq)) };
        let count = self.count.unwrap_or_default();
        let reason = self.reason.as_deref();
        let origin = self.origin_queue.as_deref().map(|queue| format!("from {}", code(queue)));
        let cause = [reason, self.exception_type.as_deref()].into_iter().flatten().map(code);
        let details = [format!("count {count}")].into_iter().chain(origin).chain(cause).join(", ");
        let sentence = match self.event {
            Kind::NewSignature => format!("New failure in {place}: {details}"),
            Kind::Recurred => format!("Failing again after a quiet time in {place}: {details}"),
            Kind::Spike => format!("Failing far more than usual in {place}: {details}"),
            Kind::ReplayCameBack => format!("Replayed messages died again in {place}: {details}"),
            Kind::RetryGaveUp => {
                let why = self
                    .gave_up
                    .iter()
                    .map(|it| format!("; rule {}: {}", code(&it.rule), it.why.in_words()));
                format!("Retry gave up in {place}: {details}{}", why.format(""))
            }
            Kind::DrainStuck => format!("Stuck: {place}: {}", reason.unwrap_or_default()),
            Kind::MessagesMissed => {
                format!("Dead letters were missed in {place}: {}", reason.unwrap_or_default())
            }
            Kind::DrainRecovered => return format!("Draining again: {place}"),
            Kind::MessageHeld => {
                format!("The store refuses {count} of the messages in {place}; they are kept")
            }
        };
        let link = self.url.iter().map(|url| format!(" <{url}|Open in the console>"));
        format!("{sentence}\n{}{}", code(&self.command), link.format(""))
    }
}

/// `omitted` more events found no room.
pub fn payload(environment: &str, events: &[Event], omitted: u64) -> Value {
    let mut lines = vec![format!("*dlq-sink {environment}*")];
    lines.extend(events.iter().take(MAX_LINES).map(Event::line));
    let more = events.len().saturating_sub(MAX_LINES) as u64 + omitted;
    lines
        .extend((more > 0).then(|| format!("And {more} more; see `dlq-sink report` and the log.")));
    json!({"text": lines.join("\n"), "environment": environment, "events": events, "omitted": omitted})
}

/// Text that Slack shows as it is: no mention, link or formatting.
fn code(text: &str) -> String {
    let text = one_line(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("`{}`", text.replace('`', "'"))
}
