//! The journal's index: a copy of every act in one object, which only saves requests.

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::load::READERS;
use super::objects::{self, SUFFIX};
use super::{Act, ActId, Ending, Journal, Kind, Status};
use crate::archive::id::BatchName;
use crate::archive::index::INDEX;
use crate::archive::{Archive, ReadError};
use crate::store::{Listing, StoreError};

/// Raise it when an act gains a field, since a release that does not know a field drops it.
const VERSION: u32 = 3;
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
    let objects = archive.store.list(Listing::all(&folder()))?.objects;
    let keys = objects.into_iter().map(|object| object.key);
    Ok(keys.filter(|key| *key < prefix(VERSION + 1)).collect())
}

fn read_newest(archive: &Archive, keys: &[String]) -> Option<Index> {
    objects::get(archive, keys.last().filter(|key| key.starts_with(&prefix(VERSION)))?).ok()
}

pub fn folder() -> String {
    format!("{INDEX}journal/")
}

fn prefix(version: u32) -> String {
    format!("{}{version:04}-", folder())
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
        let mut journal = Journal::load_with(archive, || Some(trusted))?;
        let erasures = |acts: &[Act]| {
            Vec::from_iter(acts.iter().filter(|it| it.kind == Kind::Erase).map(outline))
        };
        // An erasure changes the texts of old acts.
        if erasures(&journal.acts) != erasures(&old.acts) && !old.acts.is_empty() {
            journal = Journal::load_with(archive, || None)?;
        }
        let index = journal.index(start);
        let is_same = index.settled == old.settled
            && index.acts.iter().map(outline).eq(old.acts.iter().map(outline));
        let is_erasing = journal.erasures().any(|act| act.status(start) == Status::Running);
        let mut written = Ok(());
        if index.acts.len() > READERS && is_same {
            outdated.pop();
        } else if index.acts.len() > READERS && !is_erasing {
            written = may_write().and_then(|()| {
                let key = index.store(archive)?;
                if journal.refresh(archive).is_err()
                    || erasures(&journal.acts) != erasures(&index.acts)
                {
                    outdated.push(key);
                }
                Ok(())
            });
        }
        outdated.iter().try_for_each(|key| archive.store.delete(key))?;
        written
    }

    /// For `erase`, which has deleted the last one.
    pub fn store_index(&self, archive: &Archive) -> Result<(), StoreError> {
        let index = self.index(archive.store.now());
        if index.acts.len() > READERS { index.store(archive).map(drop) } else { Ok(()) }
    }

    /// `now` is about when the journal was listed.
    fn index(&self, now: Timestamp) -> Index {
        let is_quiet = |act: &&Act| {
            now.duration_since(act.last_seen.unwrap_or(act.id.0.time())) > SETTLED_AFTER
        };
        let settled = self.acts.iter().take_while(is_quiet).last().map(|act| act.id);
        // An index must not hide an act that cannot be read.
        Index { settled: settled.filter(|_| self.unreadable.is_empty()), acts: self.acts.clone() }
    }
}

impl Index {
    fn store(&self, archive: &Archive) -> Result<String, StoreError> {
        let key = format!("{}{}{SUFFIX}", prefix(VERSION), BatchName::new(archive.store.now(), ""));
        objects::put(archive, &key, self).map(|()| key)
    }
}

fn outline(act: &Act) -> (ActId, Option<Ending>, u64) {
    (act.id, act.ending, act.overview().done)
}
