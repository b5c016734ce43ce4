//! What `check` found, as `check --json` prints it. Its text can hold any name from the broker.

use serde::{Serialize, Serializer};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Survey {
    pub probes: Vec<Probe>,
    /// Those that the configuration names or matches.
    pub queues: Vec<QueueReport>,
    pub findings: Vec<Finding>,
    pub notes: Vec<Note>,
    /// The sections whose queues are missing here, because they could not be asked.
    #[serde(skip)]
    pub unreached: Vec<String>,
    /// Only with `--fix`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fixes: Option<Vec<Fix>>,
}

/// One thing that was tried.
#[derive(Clone, Debug, Serialize)]
pub struct Probe {
    pub subject: &'static str,
    pub ok: bool,
    pub detail: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct QueueReport {
    pub source: crate::message::SourceKind,
    pub vhost: String,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// What `run` would read it over. Only RabbitMQ has a choice.
    pub protocol: Option<crate::message::Protocol>,
    pub messages: Option<u64>,
    pub consumers: Option<u32>,
    /// `None` if `run` takes it.
    pub passed_over: Option<PassedOver>,
    /// Why `run` could not drain it.
    pub problem: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Finding {
    pub kind: Kind,
    pub vhost: String,
    pub queue: String,
    pub cause: String,
    /// For a shell. It fixes all the findings of this queue that a command can.
    pub command: Option<String>,
    /// What `check --fix` would set.
    #[serde(skip)]
    pub lift: Option<PolicyChange>,
}

/// A policy for one queue alone.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct PolicyChange {
    pub vhost: String,
    pub queue: String,
    #[serde(rename = "policy")]
    pub name: String,
    pub pattern: String,
    pub priority: i64,
    pub definition: serde_json::Value,
}

#[derive(Clone, Debug, Serialize)]
pub struct Fix {
    #[serde(flatten)]
    pub policy: PolicyChange,
    pub applied: bool,
    /// Why the broker refused it.
    pub error: Option<String>,
}

/// Why a queue that matches a pattern is not drained.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum PassedOver {
    #[error("the configuration excludes it")]
    Excluded,
    #[error("it is a stream, which cannot be drained")]
    Stream,
    #[error("it is exclusive or auto-delete, so it belongs to a client")]
    Temporary,
    #[error("it is a retry queue: it has a TTL and a dead-letter exchange")]
    RetryQueue,
    #[error("it is in a retry loop: its dead letters go to a queue that sends them back")]
    RetryLoop,
    #[error("it is a delay queue: its dead letters go to a work queue")]
    DelayQueue,
    #[error("it has consumers other than dlq-sink")]
    OtherConsumers,
    #[error("it had consumers other than dlq-sink within drain.consumer_grace")]
    RecentConsumers,
    #[error("the broker does not say yet whether it has consumers")]
    UnknownConsumers,
    #[error("it is new, and its owner may be about to consume from it")]
    New,
    #[error("no queue dead-letters into it")]
    NoSource,
}

/// Something to know that raises no alarm.
#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub vhost: String,
    pub queue: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    NoDeadLetterExchange,
    MissingDeadLetterExchange,
    UnroutableDeadLetters,
    NoRetryLimit,
    RedeliveryStorm,
    LossyDlq,
    UndrainedDlq,
    CompactedDlq,
    ShortRetention,
    SmallSizeLimit,
    NoRedrivePolicy,
}

impl Finding {
    /// Without the command, which the log's escapes would make wrong to paste.
    pub fn log(&self) {
        let Finding { vhost, queue, cause, .. } = self;
        let kind = self.kind.name();
        tracing::warn!(vhost, queue, kind, cause, "the topology needs fixing; `check` prints how");
    }
}

impl Survey {
    /// The policies that `check --fix` would set.
    pub fn lifts(&self) -> impl Iterator<Item = &PolicyChange> {
        self.findings.iter().filter_map(|finding| finding.lift.as_ref())
    }

    pub fn problems(&self) -> usize {
        let failed = self.probes.iter().filter(|probe| !probe.ok).count();
        let undrainable = self.queues.iter().filter(|queue| queue.problem.is_some()).count();
        failed + undrainable + self.findings.len()
    }
}

impl Probe {
    pub fn new(subject: &'static str, result: Result<String, String>) -> Self {
        Probe { subject, ok: result.is_ok(), detail: result.unwrap_or_else(|problem| problem) }
    }
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Kind::NoDeadLetterExchange => "no_dead_letter_exchange",
            Kind::MissingDeadLetterExchange => "missing_dead_letter_exchange",
            Kind::UnroutableDeadLetters => "unroutable_dead_letters",
            Kind::NoRetryLimit => "no_retry_limit",
            Kind::RedeliveryStorm => "redelivery_storm",
            Kind::LossyDlq => "lossy_dlq",
            Kind::UndrainedDlq => "undrained_dlq",
            Kind::CompactedDlq => "compacted_dlq",
            Kind::ShortRetention => "short_retention",
            Kind::SmallSizeLimit => "small_size_limit",
            Kind::NoRedrivePolicy => "no_redrive_policy",
        }
    }
}

impl Serialize for Kind {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}
