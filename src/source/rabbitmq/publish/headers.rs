//! The few changes that a replay makes to a message's properties. All else stays byte for byte.

use crate::archive::id::RecordId;
use crate::message::amqp::DELIVERY_COUNT_HEADERS;
use crate::message::amqp::properties::Properties;
use crate::message::amqp::table::{Table, Value, put_entry};
use crate::message::framework::Frameworks;
use crate::message::lineage::{EXCHANGE, FIRST_ID, ID, Lineage, NAMES, REPLAYS, USER_ID};
use crate::replay::Change;

const PERSISTENT: u8 = 2;

pub struct Changes<'a> {
    pub id: RecordId,
    /// A copy has no headers that link it to the archive, so that its death is no return.
    pub is_copy: bool,
    pub exchange: Option<&'a [u8]>,
    pub keep_user_id: bool,
    pub dropped: &'a [String],
    /// Whose failure headers and retry counters to take off.
    pub resets: Frameworks,
}

/// A kept `x-death` can make the broker drop the message as a cycle, and a kept count misleads.
fn is_brokers(name: &[u8]) -> bool {
    let death = name.strip_prefix(b"x-first-death-").or(name.strip_prefix(b"x-last-death-"));
    name == b"x-death"
        || matches!(death, Some(b"queue" | b"reason" | b"exchange"))
        || DELIVERY_COUNT_HEADERS.contains(&name)
}

/// The value of a header that a replay adds.
pub enum Added {
    Text(Vec<u8>),
    Count(i64),
}

impl Added {
    pub fn field(&self) -> Value<'_> {
        match self {
            Added::Text(text) => Value::Text(text),
            Added::Count(count) => Value::Int(*count),
        }
    }
}

impl Changes<'_> {
    /// The headers to add, each in place of any of its name.
    pub fn ours(&self, original: &Properties) -> Vec<(&'static [u8], Added)> {
        let lineage = Lineage::of(original.headers());
        let text = |bytes: &[u8]| Added::Text(bytes.to_vec());
        let ours = [
            (ID, Some(text(self.id.to_string().as_bytes()))),
            (FIRST_ID, Some(text(lineage.first.unwrap_or(self.id).to_string().as_bytes()))),
            (REPLAYS, Some(Added::Count(i64::from(lineage.replays) + 1))),
            (EXCHANGE, self.exchange.map(text)),
            (USER_ID, original.user_id.filter(|_| !self.keep_user_id).map(text)),
        ];
        let ours = ours.into_iter().filter_map(|(name, value)| Some((name.as_bytes(), value?)));
        ours.filter(|(name, _)| !self.is_unwanted_link(name)).collect()
    }

    fn is_unwanted_link(&self, name: &[u8]) -> bool {
        self.is_copy && NAMES.iter().chain(&[EXCHANGE]).any(|link| link.as_bytes() == name)
    }

    /// Whether a header of this name goes. It adds to `made` what it takes off for a framework.
    pub fn takes_off(&self, name: &[u8], made: &mut Vec<Change>) -> bool {
        is_brokers(name)
            || self.is_unwanted_link(name)
            || self.dropped.iter().any(|dropped| dropped.as_bytes() == name)
            || self.resets.spent(name).inspect(|it| made.push(Change::RemovedHeader(it))).is_some()
    }
}

/// Adds to `made` what it takes off for a framework.
pub fn rewrite(original: &Properties, changes: &Changes, made: &mut Vec<Change>) -> Vec<u8> {
    let headers = original.headers();
    let ours = changes.ours(original);
    let mut table = Vec::with_capacity(headers.0.len() + 256);
    let mut parsed_bytes = 0;
    for entry in headers.entries() {
        parsed_bytes += entry.encoded.len();
        if ours.iter().any(|(name, _)| *name == entry.name) || changes.takes_off(entry.name, made) {
            continue;
        }
        match entry.value {
            Value::Table(nested) if changes.resets.spent_keys(entry.name).next().is_some() => {
                let kept = without_spent_keys(nested, entry.name, changes.resets, made);
                put_entry(&mut table, entry.name, Value::Table(Table(&kept)));
            }
            _ => table.extend_from_slice(entry.encoded),
        }
    }
    ours.iter().for_each(|(name, value)| put_entry(&mut table, name, value.field()));
    table.extend_from_slice(&headers.0[parsed_bytes..]);
    let user_id = original.user_id.filter(|_| changes.keep_user_id);
    // What is recorded as replayed must outlive a restart of the broker.
    Properties {
        headers: Some(Table(&table)),
        user_id,
        delivery_mode: Some(PERSISTENT),
        ..*original
    }
    .encode()
}

fn without_spent_keys(
    table: Table,
    header: &[u8],
    resets: Frameworks,
    made: &mut Vec<Change>,
) -> Vec<u8> {
    let mut kept = Vec::with_capacity(table.0.len());
    let mut parsed_bytes = 0;
    for entry in table.entries() {
        parsed_bytes += entry.encoded.len();
        match resets.spent_keys(header).find(|(key, _)| key.as_bytes() == entry.name) {
            Some((_, name)) => made.push(Change::RemovedHeader(name)),
            None => kept.extend_from_slice(entry.encoded),
        }
    }
    kept.extend_from_slice(&table.0[parsed_bytes..]);
    kept
}
