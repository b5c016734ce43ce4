//! What the daemon tells the log and whoever else is watching. Nothing that is shown holds payload values.

use std::time::Duration;

use super::Status;

use crate::archive::id::RecordId;
use crate::archive::keys::BatchKey;
use crate::archive::record::Place;

use crate::message::SourceKind;
use crate::message::signature::Signature;
use crate::store::StoreError;

pub enum Notice<'a> {
    Connected {
        source: SourceKind,
        vhost: &'a str,
    },
    /// A connection ended or could not be made, for the `failures`th time in a row.
    Disconnected {
        source: SourceKind,
        vhost: &'a str,
        address: &'a str,
        error: &'a str,
        failures: u32,
    },
    /// The source turned down a request about this queue. `meaning` says what follows from that.
    Refused {
        place: &'a Place,
        error: &'a str,
        meaning: &'static str,
    },
    /// The queue is not consumed until its delivery limit is known to be lifted.
    Limited {
        place: &'a Place,
        wait: &'a Wait,
    },
    /// The source no longer has messages that were never archived. `messages`: at most so many.
    Missed {
        place: &'a Place,
        messages: Option<u64>,
        cause: &'a str,
    },
    /// An upload has neither finished nor failed in far more time than it should need.
    UploadOverdue {
        place: &'a Place,
        waited: Duration,
    },
    /// The queue joined or left the list of those to drain.
    Watched {
        place: &'a Place,
        watched: bool,
        status: Status,
    },
    Status {
        place: &'a Place,
        status: Status,
        before: Status,
    },
    /// Messages that wait in the queue, without those on their way to us.
    Depth {
        place: &'a Place,
        messages: u32,
    },
    Archived {
        place: &'a Place,
        key: &'a BatchKey,
        causes: &'a [Cause],
        took: Duration,
    },
    /// A message was stored without its readable view, after too many failed attempts.
    Isolated {
        place: &'a Place,
        id: RecordId,
    },
    /// The store refuses this message; it stays with the broker and in the spool.
    Held {
        place: &'a Place,
        id: RecordId,
        bytes: u64,
        error: Option<&'a StoreError>,
    },
    /// A message in the spool, held or not, gave way to a later delivery of itself.
    Superseded {
        place: &'a Place,
        id: RecordId,
    },
    WriteFailed {
        place: &'a Place,
        error: &'a StoreError,
    },
    Probed {
        result: &'a Result<(), StoreError>,
    },
    SpoolFailed {
        place: &'a Place,
        error: &'a std::io::Error,
    },
}

/// Why a queue is not consumed, and what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    pub cause: String,
    /// For a shell. `None` if no command can help.
    pub command: Option<String>,
}

impl std::fmt::Display for Wait {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.cause)?;
        self.command.iter().try_for_each(|command| write!(out, ". Command: {command}"))
    }
}

/// The messages of a batch that died in the same way.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cause {
    pub origin_queue: Option<String>,
    pub reason: Option<String>,
    pub exception_type: Option<String>,
    /// Only for retry rules to match. Unlike `exception_type` it can be any text, so never show it.
    pub exception: Option<String>,
    pub signature: Option<Signature>,
    /// The first and last time of death, in Unix seconds.
    pub deaths: (i64, i64),
    /// How many carry a replay's headers.
    pub returned: u64,
    /// Some carry none, and may be replays all the same. Only the journal can tell.
    pub may_hide_returns: bool,
    pub messages: u64,
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub struct Summary {
    pub messages: u64,
    /// Of bodies, before compression.
    pub bytes: u64,
    pub batches: u64,
    /// Messages left in the spool, for the next start.
    pub spooled: u64,
    /// Queues that `--until-empty` did not see empty.
    pub unfinished: Vec<String>,
}
