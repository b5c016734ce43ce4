//! What the cluster tells a topic's flow, and what the flow asks of the cluster.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::drain::machine;
pub use crate::source::kafka::admin::{PartitionState, TopicState};
pub use crate::source::reachability::Trouble;

pub type Context<'a, M> = machine::Context<'a, M, crate::source::Command>;
/// For each partition, the offset of the next record.
pub type Offsets = BTreeMap<i32, i64>;

#[derive(Debug)]
pub enum Event<M> {
    Connected,
    Disconnected,
    /// The group gives us these partitions, which may be none.
    Assigned(Vec<i32>),
    Revoked,
    /// The answer to [`Command::Survey`].
    Surveyed(Result<TopicState, Trouble>),
    /// The answer to [`Command::Commit`].
    Committed(Result<(), Trouble>),
    /// From the [`Command::Fetch`] with this number.
    Fetched(u64, Fetched<M>),
}

#[derive(Debug)]
pub enum Fetched<M> {
    Records(Vec<Record<M>>),
    /// What lies before these offsets, and was not delivered, is no record: the markers of
    /// transactions, or what they aborted.
    Passed(Offsets),
    /// The next record needs this much room in the spool.
    NoRoom(u64),
    /// Some partition no longer has the offset that was asked for.
    OutOfRange,
    /// A leader lost records, so some offsets may now mean other records.
    Truncated,
}

#[derive(Debug)]
pub struct Record<M> {
    pub partition: i32,
    pub offset: i64,
    /// What a batch's size limit counts.
    pub bytes: u64,
    pub is_large: bool,
    pub message: M,
}

/// Surveys and commits are answered in the order in which they were asked.
#[derive(Debug)]
pub enum Command {
    Survey,
    Commit {
        offsets: Offsets,
        topic_id: Option<String>,
    },
    /// Replaces any earlier fetch. With no offsets, it only stops that.
    Fetch(Fetch),
    Save(Saved),
    ReportDepth(u64),
    ReportMissed {
        messages: Option<u64>,
        cause: String,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Fetch {
    pub number: u64,
    pub from: Offsets,
    /// Records from these offsets on cannot have been delivered before.
    pub new_from: Offsets,
    pub topic_id: Option<String>,
}

/// What a restart needs to know, and the cluster may not remember.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Saved {
    /// The offsets are this group's.
    pub group: String,
    pub topic_id: Option<String>,
    /// All before them is stored. A broker forgets the offsets of a group that is away for a week.
    pub offsets: Offsets,
    /// The runs in a row that received records and ended without storing any.
    pub failed_runs: u32,
}
