//! What the broker tells a queue's flow, and what the flow asks of the broker.

use super::return_counts::{CutOff, ReturnCounts};
use crate::drain::machine;

pub type Context<'a, M> = machine::Context<'a, M, crate::source::Command>;

#[derive(Debug)]
pub enum Event<M> {
    Connected,
    Disconnected(CutOff),
    Opened,
    /// Whether this session may consume. It may not until it is told.
    Judged(Clearance),
    Polled {
        depth: Option<u32>,
    },
    /// A large message has begun.
    Arriving,
    /// `large` messages have objects of their own, and are packed alone.
    Delivered {
        tag: u64,
        bytes: u64,
        large: bool,
        message: M,
    },
    /// A message was read and dropped, because the spool could not take it.
    Shed {
        tag: u64,
        bytes: u64,
    },
    Cancelled,
    CancelledByBroker,
    /// The session should end in good order and start again, as for another protocol.
    Outdated,
    Closed,
    ClosedByBroker(Refusal),
    ReturnCountsSaved {
        ok: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clearance {
    Granted,
    /// The queue may have a delivery limit by which any return deletes a message.
    Limited,
    /// The queue is missing or forbidden, so its limit is not known.
    Unavailable,
}

/// What the broker turned down when it closed a channel.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Refusal {
    /// This user may not ask for the queue's depth.
    Inspection,
    Consumer,
    Other,
}

#[derive(Debug)]
pub enum Command {
    /// Must be on disk before any later command is carried out.
    SaveReturnCounts(ReturnCounts),
    Open,
    /// Any request that the broker answers; with `inspect`, one that gives the depth.
    Poll {
        inspect: bool,
    },
    Subscribe {
        prefetch: u16,
    },
    Cancel,
    Ack {
        tag: u64,
        multiple: bool,
    },
    Close,
}
