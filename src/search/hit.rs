//! One message that a search found.

use std::borrow::Cow;
use std::sync::Arc;

use jiff::Timestamp;
use serde::ser::{Serialize, SerializeStruct, Serializer};

use crate::archive::id::RecordId;
use crate::archive::index::{Block, Cause};
use crate::archive::journal::State;
use crate::archive::keys::BatchKey;
use crate::message::lineage::Links;

/// It describes the first copy, and serializes as a line of `search --json`.
#[derive(Clone, Debug)]
pub struct Hit {
    pub id: RecordId,
    pub batch: Arc<BatchKey>,
    /// Shared by neighbours that failed in the same way.
    pub cause: Arc<Cause>,
    pub died_at: Timestamp,
    pub message_id: Option<Box<str>>,
    /// Of the body, in bytes.
    pub size: u64,
    pub uninterpreted: bool,
    pub state: State,
    pub links: Option<Box<Links<RecordId>>>,
    /// Set only by a search [to act on](super::Search::to_act_on).
    pub uncertainty: Option<super::Uncertainty>,
    pub(super) later_copies: Box<[RecordId]>,
    /// The batch's first delivery tag, which orders the batches of one millisecond.
    pub(super) batch_sequence: u64,
    /// The part of an index that holds a copy of its batch.
    pub(super) indexed_in: Option<Arc<Block>>,
}

/// A hit that is copied only by those who keep it.
pub(super) struct Found<'a> {
    pub hit: Cow<'a, Hit>,
    /// That of a borrowed hit, which has none of its own.
    pub message_id: Option<&'a [u8]>,
}

impl Found<'_> {
    pub fn into_hit(self) -> Hit {
        let hit = self.hit.into_owned();
        Hit {
            message_id: self
                .message_id
                .map(|id| String::from_utf8_lossy(id).into())
                .or(hit.message_id),
            ..hit
        }
    }
}

impl Hit {
    pub fn archived_at(&self) -> Timestamp {
        self.id.batch.time()
    }

    /// Of every copy, `id` first.
    pub fn ids(&self) -> impl Iterator<Item = RecordId> + Clone + '_ {
        std::iter::once(self.id).chain(self.later_copies.iter().copied())
    }

    pub fn copies(&self) -> usize {
        1 + self.later_copies.len()
    }

    /// Sorts messages as they were archived.
    pub fn archive_order(&self) -> impl Ord + use<> {
        (self.id.batch.time(), self.batch_sequence, self.id)
    }
}

impl Serialize for Hit {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut line = serializer.serialize_struct("Hit", 16)?;
        line.serialize_field("id", &self.id)?;
        line.serialize_field("source", &self.cause.place.source)?;
        line.serialize_field("environment", &self.cause.place.environment)?;
        line.serialize_field("vhost", &self.cause.place.vhost)?;
        line.serialize_field("dlq", &self.cause.place.dlq)?;
        line.serialize_field("origin_queue", &self.cause.origin_queue)?;
        line.serialize_field("reason", &self.cause.reason)?;
        line.serialize_field("died_at", &self.died_at)?;
        line.serialize_field("archived_at", &self.archived_at())?;
        line.serialize_field("message_id", &self.message_id)?;
        line.serialize_field("size", &self.size)?;
        line.serialize_field("signature", &self.cause.signature)?;
        line.serialize_field("cause", &self.cause.description)?;
        line.serialize_field("uninterpreted", &self.uninterpreted)?;
        line.serialize_field("copies", &self.copies())?;
        line.serialize_field("state", &self.state)?;
        line.end()
    }
}
