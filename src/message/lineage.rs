//! The headers that a replay adds, by which a message that dies again is linked to its earlier deaths.

use super::amqp::table::{Table, Value};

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
