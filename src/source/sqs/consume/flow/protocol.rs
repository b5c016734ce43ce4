//! What SQS tells a queue's flow, and what the flow asks of SQS. Each request gets one answer.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::drain::machine;
pub use crate::source::reachability::Trouble;
pub use crate::source::sqs::queue_state::Counts;

pub type Context<'a, M> = machine::Context<'a, M, crate::source::Command>;
/// The flow's number for a message, and its receipt handle.
pub type Entry = (u64, Arc<str>);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub is_fifo: bool,
    /// How long each receive and each extension hides a message.
    pub visibility_timeout: Duration,
    /// How long a queue must look empty before `--until-empty` believes it.
    pub empty_after: Duration,
}

#[derive(Debug)]
pub enum Event<M> {
    Connected,
    Disconnected,
    Surveyed(Result<Counts, Trouble>),
    Received(Result<Vec<Delivery<M>>, Trouble>),
    Deleted(Answer),
    Extended(Answer),
}

#[derive(Debug)]
pub struct Delivery<M> {
    pub handle: Arc<str>,
    /// What a batch's size limit counts.
    pub bytes: u64,
    pub message: M,
}

/// What became of each entry of a batch.
#[derive(Debug)]
pub struct Answer {
    pub outcomes: Vec<(u64, Outcome)>,
    /// Why some are to be tried again.
    pub trouble: Option<Trouble>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    TryAgain,
    /// The handle is no longer valid, so the message may come again under another.
    Expired,
}

#[derive(Debug)]
pub enum Command {
    Survey,
    Receive { most: usize, wait: Duration },
    Delete(Vec<Entry>),
    Extend(Vec<Entry>),
    Save(Saved),
    ReportDepth(u64),
}

/// What a restart needs to know.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Saved {
    /// The runs in a row that crashed soon after they had received a message.
    pub failed_runs: u32,
}
