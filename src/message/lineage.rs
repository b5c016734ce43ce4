//! The headers that a replay adds, by which a message that dies again is linked to its earlier deaths.

use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::Message;
use super::amqp::properties::Properties;
use super::amqp::table::{Table, Value};
use super::diagnosis::Diagnosis;
use super::framework::Evidence;

/// The archived message of which this is a replay.
pub const ID: &str = "x-dlq-sink-id";
/// The first of its chain.
pub const FIRST_ID: &str = "x-dlq-sink-first-id";
pub const REPLAYS: &str = "x-dlq-sink-replays";
/// Those that every replay adds.
pub const NAMES: [&str; 3] = [ID, FIRST_ID, REPLAYS];
/// The exchange that it was first published to; a further death names only the replay's.
pub const EXCHANGE: &str = "x-dlq-sink-exchange";
pub const USER_ID: &str = "x-dlq-sink-user-id";
/// How the exchanges that carry replays are named.
pub const EXCHANGE_PREFIX: &str = "dlq-sink.replay.";

/// The queue behind a replay's exchange. A long name is cut and ends in a hash, after a `~`.
pub fn replayed_to(exchange: &str) -> Option<&str> {
    exchange
        .strip_prefix(EXCHANGE_PREFIX)
        .filter(|_| exchange.len() < 190 || !exchange.contains('~'))
}

/// What the headers of a dead letter say about the replays that led to it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lineage<Id> {
    pub previous: Option<Id>,
    pub first: Option<Id>,
    pub replays: u32,
}

impl<Id: Copy + ToString> Lineage<Id> {
    /// The headers for a replay of the message `id`, as text.
    pub fn next_headers(&self, id: Id) -> [(&'static str, String); 3] {
        [
            (ID, id.to_string()),
            (FIRST_ID, self.first.unwrap_or(id).to_string()),
            (REPLAYS, self.replays.saturating_add(1).to_string()),
        ]
    }
}

impl<Id: std::str::FromStr> Lineage<Id> {
    pub fn of(headers: Table) -> Self {
        let id = |value: Value| str::from_utf8(value.as_bytes()?).ok()?.parse().ok();
        let mut lineage = Lineage { previous: None, first: None, replays: 0 };
        for entry in headers.entries().filter(|entry| entry.name.starts_with(b"x-dlq-sink-")) {
            match (str::from_utf8(entry.name), entry.value) {
                (Ok(ID), value) => lineage.previous = id(value),
                (Ok(FIRST_ID), value) => lineage.first = id(value),
                (Ok(REPLAYS), Value::Int(count)) => {
                    lineage.replays = count.clamp(0, u32::MAX.into()) as u32;
                }
                // Kafka and SQS carry it as text.
                (Ok(REPLAYS), text @ Value::Text(_)) => {
                    lineage.replays = text.to_text().parse().unwrap_or(0)
                }
                _ => {}
            }
        }
        lineage
    }
}

/// What a dead letter itself offers for finding the replay that led to it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Links<Id> {
    /// As in [`Lineage`], even if the headers are inside a framework's report.
    pub previous: Option<Id>,
    pub replays: u32,
    /// The [`job_key`], for a framework whose retries drop a replay's headers.
    pub job: Option<u64>,
}

impl<Id: std::str::FromStr> Links<Id> {
    /// `None` if it offers nothing, like most dead letters.
    pub fn of(message: &Message, diagnosis: &Diagnosis) -> Option<Self> {
        let in_report = || {
            let frameworks = Some(diagnosis.frameworks).filter(|it| it.may_wrap())?;
            let evidence = Evidence::new(diagnosis.properties, message.body.inline()?);
            let unwrapped = frameworks.unwrap(&evidence)?.ok()?;
            Some(Lineage::of(Properties::parse(&unwrapped.properties)?.headers()))
        };
        let mut lineage = Lineage::of(diagnosis.properties.headers());
        if lineage.previous.is_none() {
            // As in a diagnosis, no message may stop a job.
            lineage = catch_unwind(AssertUnwindSafe(in_report)).ok().flatten().unwrap_or(lineage);
        }
        let Lineage { previous, replays, .. } = lineage;
        let job = diagnosis.failure.unique_id.as_deref().map(job_key);
        (previous.is_some() || job.is_some()).then_some(Links { previous, replays, job })
    }
}

/// Stands for a framework's unique id of a job. Indexes store it.
pub fn job_key(unique_id: &str) -> u64 {
    let digest = Sha256::digest(unique_id);
    u64::from_le_bytes(std::array::from_fn(|at| digest[at]))
}
