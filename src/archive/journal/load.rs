//! Reading the journal: its index, and a listing of the acts that may have changed since.

use std::collections::BTreeMap;

use itertools::Itertools;
use jiff::Timestamp;

use super::act::merge_parts;
use super::index::{self, Index};
use super::objects::{self, ACTS, BEGIN, END, STEPS, SUFFIX, Step};
use super::{Act, ActId, Journal};
use crate::archive::{Archive, ReadError, keys};
use crate::parallel;
use crate::store::{ErrorKind, Listing, Object, StoreError};

/// With no more acts than this, an index would save no time.
pub(super) const READERS: usize = 16;
/// The page that shows which acts have expired.
const OLDEST_KEYS: u16 = 200;

#[derive(Clone, Copy)]
enum Listed {
    Begun(Timestamp),
    Ended,
}

#[derive(Default)]
struct Found {
    acts: BTreeMap<ActId, Listed>,
    strays: Vec<ReadError>,
}

impl Journal {
    /// An act that cannot be read is left out and named in [`Journal::unreadable`].
    pub fn load(archive: &Archive) -> Result<Self, StoreError> {
        let mut journal = Journal::default();
        journal.refresh(archive)?;
        Ok(journal)
    }

    /// Like loading it again, but reads only what is new. An error leaves it as it was. Old acts
    /// that have expired since it was loaded may stay.
    pub fn refresh(&mut self, archive: &Archive) -> Result<(), StoreError> {
        if !archive.access().is_limited() {
            return self.read_on(archive);
        }
        let mut journal = self.clone();
        journal.read_on(archive)?;
        journal.limit(archive)?;
        *self = journal;
        Ok(())
    }

    fn read_on(&mut self, archive: &Archive) -> Result<(), StoreError> {
        if self.acts.is_empty() {
            *self = Journal::load_with(archive, || index::newest(archive))?;
        } else {
            let after = self.settled.map(|id| objects::act_key(id, END));
            let listed =
                archive.store.list(Listing { after: after.as_deref(), ..Listing::all(ACTS) })?;
            let settled = self.settled;
            self.take_in(archive, Found::among(archive, listed.objects), |id| Some(id) <= settled);
        }
        Ok(())
    }

    pub(super) fn load_with(
        archive: &Archive,
        index: impl FnOnce() -> Option<Index>,
    ) -> Result<Self, StoreError> {
        let all = Listing::all(ACTS);
        let first = archive.store.list_page(Listing { limit: Some(OLDEST_KEYS), ..all })?;
        let mut objects = first.objects;
        let is_long = first.resume.is_some()
            || objects.iter().filter_map(parse).map(|it| it.0).dedup().count() > READERS;
        let Index { acts, mut settled } = is_long.then(index).flatten().unwrap_or_default();
        // The page may end between the two objects of an act.
        let seen = objects.iter().rev().find_map(parse).map(|it| it.0);
        settled = settled.filter(|&id| first.resume.is_some() && Some(id) > seen);
        if first.resume.is_some() {
            let after = settled.map(|id| objects::act_key(id, END));
            let after = after.or(objects.last().map(|last| last.key.clone()));
            objects.extend(archive.store.list(Listing { after: after.as_deref(), ..all })?.objects);
        }
        let is_unlisted = |id| Some(id) >= seen && Some(id) <= settled;
        let mut found = Found::among(archive, objects);
        found.acts.retain(|&id, _| !is_unlisted(id));
        // A replay that was given up for dead can still come to write its end.
        let unfinished = acts.iter().filter(|act| act.ending.is_none() && is_unlisted(act.id));
        let unfinished = unfinished.map(|act| objects::act_key(act.id, END)).collect_vec();
        let mut journal = Journal { acts, settled, ..Journal::default() };
        let mut errors = Vec::new();
        parallel::each(
            &unfinished,
            READERS,
            |key| objects::get::<Act>(archive, key),
            |_, read| match read {
                Ok(ended) => {
                    journal.acts.retain(|act| act.id != ended.id);
                    journal.acts.push(ended);
                }
                Err(error) => errors.extend((!error.is_not_found()).then_some(error)),
            },
        );
        found.strays.extend(errors);
        journal.take_in(archive, found, is_unlisted);
        // Later listings skip the settled acts, so they would forget what is wrong with one.
        journal.settled = settled.filter(|_| journal.unreadable.is_empty());
        Ok(journal)
    }

    /// `is_unlisted` says which acts `found` does not speak for.
    fn take_in(&mut self, archive: &Archive, found: Found, is_unlisted: impl Fn(ActId) -> bool) {
        let Found { acts: mut listed, strays: mut unreadable } = found;
        // What is no longer listed has expired.
        self.acts.retain(|act| {
            let ended = act.ending.is_some() && matches!(listed.get(&act.id), Some(Listed::Ended));
            is_unlisted(act.id) || ended && listed.remove(&act.id).is_some()
        });
        let wanted = Vec::from_iter(listed);
        let read = |&(id, listed): &(ActId, Listed)| read_act(archive, id, listed);
        parallel::each(&wanted, READERS, read, |_, result| match result {
            Ok(act) => self.acts.push(act),
            Err(error) => unreadable.extend((!error.is_not_found()).then_some(error)),
        });
        self.unreadable = unreadable;
        self.reindex();
    }
}

/// Reads every object, also those that a load can do without. Returns how many there are, and
/// what is wrong with them.
pub fn check_every_object(archive: &Archive) -> Result<(u64, Vec<ReadError>), StoreError> {
    // Only a load notices a step that is missing.
    let mut errors = Journal::load_with(archive, || None)?.unreadable;
    let mut keys = Vec::new();
    for prefix in [ACTS, STEPS] {
        let objects = archive.store.list(Listing::all(prefix))?.objects.into_iter();
        keys.extend(objects.map(|object| object.key).filter(|key| key.ends_with(SUFFIX)));
    }
    let read = |key: &String| match key.starts_with(STEPS) {
        true => objects::get::<Step>(archive, key).map(drop),
        false => objects::get::<Act>(archive, key).map(drop),
    };
    parallel::each(&keys, READERS, read, |_, result| {
        errors.extend(result.err().filter(|error| !error.is_not_found()))
    });
    Ok((keys.len() as u64, errors.into_iter().unique_by(ToString::to_string).collect()))
}

impl Found {
    /// In key order, an act's end follows its beginning.
    fn among(archive: &Archive, objects: Vec<Object>) -> Self {
        let mut found = Found::default();
        for object in objects {
            match parse(&object) {
                Some((id, listed)) => drop(found.acts.insert(id, listed)),
                // Some tools show a folder by storing an empty object.
                None if object.size == 0 => {}
                None => found.strays.push(objects::not_ours(archive, &object.key)),
            }
        }
        found
    }
}

fn parse(object: &Object) -> Option<(ActId, Listed)> {
    let id = |suffix| object.key.strip_prefix(ACTS)?.strip_suffix(suffix)?.parse().ok();
    id(BEGIN)
        .map(|id| (id, Listed::Begun(object.modified)))
        .or(id(END).map(|id| (id, Listed::Ended)))
}

fn read_act(archive: &Archive, id: ActId, listed: Listed) -> Result<Act, ReadError> {
    let Listed::Begun(begun) = listed else {
        return objects::get(archive, &objects::act_key(id, END));
    };
    let mut act: Act = objects::get(archive, &objects::act_key(id, BEGIN))?;
    let newest = archive.store.list(Listing::all(&objects::steps_prefix(id)))?.objects.pop();
    act.last_seen = Some(newest.as_ref().map_or(begun, |step| step.modified));
    let Some(newest) = newest else { return Ok(act) };
    let number = keys::file_name(&newest.key).strip_suffix(SUFFIX).and_then(|n| n.parse().ok());
    let mut number = number.ok_or_else(|| objects::not_ours(archive, &newest.key))?;
    while number > 0 {
        let key = objects::step_key(id, number);
        let step: Step = objects::get(archive, &key).map_err(|error| match error {
            // Its beginning is older and is still there, so this did not expire.
            ReadError::Store(error) if error.kind == ErrorKind::NotFound => {
                archive.damaged(&key, "it is missing; restore it")
            }
            error => error,
        })?;
        merge_parts(&mut act.parts, &step.parts);
        number = objects::step_before(number);
    }
    Ok(act)
}
