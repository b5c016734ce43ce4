//! When a day closes, and what a writer owes readers after that.
//!
//! Nobody lists a closed day, so whoever stores a batch into one leaves a *mark* among the queue's
//! indexes. Readers list a span that has a mark. All times are by the store's clock.

use jiff::SignedDuration;

use super::name::INDEX;
use crate::archive::Archive;
use crate::archive::id::{BatchName, random_name};
use crate::archive::keys::BatchKey;
use crate::archive::listing::midnight;
use crate::store::{Content, Object, StoreError};

/// After the end of a day. Marks begin well before indexers close it.
const MARK_AFTER: SignedDuration = SignedDuration::from_hours(1);
const CLOSE_AFTER: SignedDuration = SignedDuration::from_hours(2);
/// A mark outlives any indexer that had listed the day before the batch came.
const MARK_LIFE: SignedDuration = SignedDuration::from_hours(48);
const MARK_PREFIX: &str = "late-";

#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    pub object: Object,
    /// The time in the name of its batch.
    pub millis: i64,
}

/// Days before this Unix millisecond may be closed, by a listing that starts from now on.
pub fn closed_before(archive: &Archive) -> i64 {
    midnight((archive.store.now() - CLOSE_AFTER).as_millisecond())
}

/// Returns whether it left a mark.
pub fn mark_if_late(archive: &Archive, batch: &BatchKey) -> Result<bool, StoreError> {
    let is_late =
        batch.name.millis() < midnight((archive.store.now() - MARK_AFTER).as_millisecond());
    if is_late {
        let queue = batch.queue.as_str();
        let key = format!("{INDEX}{queue}{MARK_PREFIX}{}-{}", batch.name, random_name());
        archive.store.put(&key, Content::Bytes(b""))?;
    }
    Ok(is_late)
}

impl Mark {
    /// `name` is the part of the key after the queue.
    pub fn parse(name: &str, object: &Object) -> Option<Self> {
        let batch: BatchName = name.strip_prefix(MARK_PREFIX)?.split_once('-')?.0.parse().ok()?;
        Some(Mark { object: object.clone(), millis: batch.millis() })
    }

    pub fn is_spent(&self, archive: &Archive) -> bool {
        archive.store.now().duration_since(self.object.modified) > MARK_LIFE
    }
}
