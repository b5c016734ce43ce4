//! The journal's index: a copy of every act in one object, which only saves requests.

use jiff::SignedDuration;
use serde::{Deserialize, Serialize};

use super::load::READERS;
use super::objects::{self, SUFFIX};
use super::{Act, ActId, Journal};
use crate::archive::id::BatchName;
use crate::archive::index::INDEX;
use crate::archive::{Archive, ReadError};
use crate::store::{Listing, StoreError};

/// Raise it when an act gains a field, since a release that does not know a field drops it.
const VERSION: u32 = 2;
/// An act that has been quiet for this long is over, and a new act's name sorts after its name.
const SETTLED_AFTER: SignedDuration = SignedDuration::from_hours(2);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Index {
    /// It has every act up to this one, so those need no listing.
    pub settled: Option<ActId>,
    pub acts: Vec<Act>,
}

/// No trouble with it matters.
pub fn newest(archive: &Archive) -> Option<Index> {
    read_newest(archive, &list(archive).ok()?)
}

/// Oldest first, and without those of later releases.
fn list(archive: &Archive) -> Result<Vec<String>, StoreError> {
    let objects = archive.store.list(Listing::all(&format!("{INDEX}journal/")))?.objects;
    let keys = objects.into_iter().map(|object| object.key);
    Ok(keys.filter(|key| *key < prefix(VERSION + 1)).collect())
}

fn read_newest(archive: &Archive, keys: &[String]) -> Option<Index> {
    objects::get(archive, keys.last().filter(|key| key.starts_with(&prefix(VERSION)))?).ok()
}

fn prefix(version: u32) -> String {
    format!("{INDEX}journal/{version:04}-")
}

impl Journal {
    /// With `in_full`, it lists every act, and so finds what was added or removed by hand.
    pub(in crate::archive) fn update_index(
        archive: &Archive,
        in_full: bool,
        may_write: impl FnOnce() -> Result<(), ReadError>,
    ) -> Result<(), ReadError> {
        let mut outdated = list(archive)?;
        let old = read_newest(archive, &outdated).unwrap_or_default();
        let start = archive.store.now();
        let trusted = Index { settled: old.settled.filter(|_| !in_full), acts: old.acts.clone() };
        let journal = Journal::load_with(archive, || Some(trusted))?;
        let is_quiet = |act: &&Act| {
            start.duration_since(act.last_seen.unwrap_or(act.id.0.time())) > SETTLED_AFTER
        };
        let settled = journal.acts.iter().take_while(is_quiet).last().map(|act| act.id);
        // An index must not hide an act that cannot be read.
        let settled = settled.filter(|_| journal.unreadable.is_empty());
        let outline = |act: &Act| (act.id, act.ending, act.overview().done);
        let is_same = settled == old.settled
            && journal.acts.iter().map(outline).eq(old.acts.iter().map(outline));
        let mut written = Ok(());
        if journal.acts.len() > READERS && is_same {
            outdated.pop();
        } else if journal.acts.len() > READERS {
            let key = format!("{}{}{SUFFIX}", prefix(VERSION), BatchName::new(start, ""));
            let index = Index { settled, acts: journal.acts };
            written = may_write().and_then(|()| Ok(objects::put(archive, &key, &index)?));
        }
        outdated.iter().try_for_each(|key| archive.store.delete(key))?;
        written
    }
}
