//! What a replay needs of a source: to prepare a record, to send it, and a verdict on each.

use std::fmt;
use std::io::Read;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::monitor::TICK;
use super::not_sent::{Name, NotSent};
use super::{Monitor, Options, Route};
use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::journal::{Destination, SentAs};
use crate::archive::record::Record;
use crate::message::framework::Frameworks;
use crate::message::{Body, Envelope, SourceKind};

/// Silence for longer than this is worth telling.
const SLOW: Duration = Duration::from_secs(3);

pub trait Publish: Send + Sync {
    /// The vhost or the cluster whose messages it can send back.
    fn site(&self) -> (SourceKind, &str);

    /// Decides where the record goes and with which envelope. It changes nothing on the source.
    fn address(
        &self,
        archive: &Archive,
        record: &Record,
        past: Past,
        options: &Options,
    ) -> Result<Addressed, NotSent>;

    /// Fills in the depth of each route of a plan, and warns of what would keep it from working.
    fn inspect(&self, options: &Options, routes: &mut [Route]);

    fn depths(&self) -> Box<dyn Depths>;

    fn connect<'a>(
        &'a self,
        options: &Options,
        monitor: &'a Monitor,
    ) -> anyhow::Result<Box<dyn Publisher + 'a>>;
}

/// What the journal says about a message.
#[derive(Clone, Copy)]
pub struct Past {
    /// How many replays of it are recorded.
    pub sends: u32,
    /// If a replay was sent under its message id: the message that it replayed, and its number.
    pub replay_of: Option<(RecordId, u32)>,
}

/// A message to send.
pub struct Addressed {
    pub to: Destination,
    /// The consumers that are meant to get it, where a destination can have several sets.
    pub group: Option<String>,
    pub envelope: Envelope,
    /// In place of the archived one.
    pub body: Option<Body>,
    pub frameworks: Frameworks,
    pub changes: Vec<Change>,
    /// See [`crate::message::framework::Failure::unique_id`].
    pub unique_id: Option<String>,
    /// How often it was replayed before.
    pub replays: u32,
    /// If the source refuses it, the confirms of the other messages in flight may be lost.
    pub send_alone: bool,
}

/// What a replay does to a message so that its framework runs it afresh.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Unwrapped(&'static str),
    RemovedHeader(&'static str),
    RemovedField(&'static str),
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Change::Unwrapped(framework) => {
                write!(out, "takes the message out of the report by {framework}")
            }
            Change::RemovedHeader(name) => write!(out, "removes header {name}"),
            Change::RemovedField(names) => write!(out, "removes {names} from the body"),
        }
    }
}

/// One connection. Every error means that it is lost, and that all messages have had their verdict.
pub trait Publisher {
    fn send(&mut self, sent: Sent, message: &Addressed, body: &mut dyn Read) -> anyhow::Result<()>;

    /// How many messages have no verdict yet.
    fn in_flight(&self) -> usize;

    /// Waits until no more than `most` messages are in flight.
    fn wait_until_in_flight(&mut self, most: usize) -> anyhow::Result<()>;

    /// Sends what is buffered, and waits up to `patience` for the source to say something.
    fn listen(&mut self, patience: Duration) -> anyhow::Result<()>;

    fn next_verdict(&mut self) -> Option<(Destination, Sent, Verdict)>;

    fn close(&mut self);
}

/// Listens until `done`. If that takes long, it says that it waits for `source`.
pub fn wait_until<P: Publisher>(
    publisher: &mut P,
    monitor: &Monitor,
    source: &str,
    done: impl Fn(&P) -> bool,
) -> anyhow::Result<()> {
    let start = Instant::now();
    let mut told = false;
    while !done(publisher) {
        if start.elapsed() > SLOW && !std::mem::replace(&mut told, true) {
            monitor.set_waiting(Some(format!("waiting for {source} to confirm")));
        }
        publisher.listen(TICK)?;
    }
    if told {
        monitor.set_waiting(None);
    }
    Ok(())
}

/// A message on its way.
#[derive(Debug)]
pub struct Sent {
    pub name: Name,
    pub size: u64,
    pub is_to_topic: bool,
    /// The publisher sets it if only the source's id can link the message to a second death.
    pub sent_as: Option<SentAs>,
}

/// `Ok` only if the source has confirmed that the destination holds the message.
pub type Verdict = Result<(), NotSent>;

pub trait Depths {
    fn depth(&mut self, queue: &str, group: Option<&str>) -> Result<Depth, DepthError>;
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Depth {
    /// Waiting; those that a consumer holds are not counted.
    pub messages: u32,
    /// SQS does not count them.
    pub consumers: Option<u32>,
    /// Whether the consumers are past all that this replay has sent. RabbitMQ cannot tell.
    #[serde(skip)]
    pub has_taken_ours: Option<bool>,
}

#[derive(Debug, thiserror::Error)]
pub enum DepthError {
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Unreachable(String),
}
