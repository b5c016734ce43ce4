//! Adding to the journal. Only `erase` ever changes an object of it.

use jiff::{SignedDuration, Timestamp};

use super::act::merge_parts;
use super::objects::{self, BEGIN, END, Step};
use super::withholding::withhold;
use super::{Act, ActId, Ending, IdSet, Journal, Kind, Part};
use crate::archive::Archive;
use crate::archive::id::BatchName;
use crate::store::{Listing, StoreError};

impl Journal {
    /// An act that takes effect after all known ones, even if this machine's clock is behind.
    pub fn new_act(&self, kind: Kind, by: &str, selection: &str, note: Option<&str>) -> Act {
        let at = Timestamp::now();
        let tick = SignedDuration::from_millis(1);
        let after = self.acts.last().and_then(|act| act.id.0.time().checked_add(tick).ok());
        Act {
            id: ActId(BatchName::new(after.map_or(at, |after| after.max(at)), "")),
            kind,
            by: by.to_owned(),
            verified: None,
            dlqs: Default::default(),
            visible: None,
            at,
            selection: withhold(selection),
            note: note.map(str::to_owned),
            planned: 0,
            claim: IdSet::default(),
            owner: None,
            parts: Vec::new(),
            copied: None,
            copies: Vec::new(),
            states: Default::default(),
            failed: 0,
            not_sent: Vec::new(),
            stopped: None,
            ending: None,
            ended_at: None,
            last_seen: None,
        }
    }

    /// The time by the store's clock, by which claims are judged. It leaves a withdrawn act behind.
    pub fn store_time(&self, archive: &Archive, by: &str) -> Result<Option<Timestamp>, StoreError> {
        let mut act = self.new_act(Kind::Dismiss, by, "", None);
        act.end(archive, Ending::Withdrawn)?;
        let listed = archive.store.list(Listing::all(&objects::act_key(act.id, END)))?;
        Ok(listed.objects.first().map(|object| object.modified))
    }
}

/// Why the store would refuse to record an act. Nothing is written.
pub fn test_permission(archive: &Archive) -> Option<String> {
    let refusal = archive.store.test_write("v1/journal/permission-test").err()?;
    Some(format!("--yes would fail: {refusal}"))
}

impl Act {
    /// Stores its claim. Until it ends, [`Steps`] record what it does.
    pub fn begin(&self, archive: &Archive) -> Result<(), StoreError> {
        objects::put(archive, &objects::act_key(self.id, BEGIN), self)
    }

    /// Stores all that it did, and gives up its claim.
    pub fn end(&mut self, archive: &Archive, ending: Ending) -> Result<(), StoreError> {
        self.claim = IdSet::default();
        self.owner = None;
        self.ending = Some(ending);
        self.ended_at = Some(Timestamp::now());
        objects::put(archive, &objects::act_key(self.id, END), self)
    }
}

/// Writes the progress of one running replay.
pub struct Steps {
    act: ActId,
    /// The steps that a reader needs, by number, oldest first.
    needed: Vec<(u64, Step)>,
}

impl Steps {
    pub fn new(act: ActId) -> Self {
        Steps { act, needed: Vec::new() }
    }

    /// Records newly confirmed messages, and renews the claim. After an error, write the same
    /// `parts` again or no further step: the store may have taken it after all.
    pub fn write(&mut self, archive: &Archive, parts: &[Part]) -> Result<(), StoreError> {
        let number = self.needed.last().map_or(0, |(number, _)| *number) + 1;
        let kept = self.needed.partition_point(|(old, _)| *old <= objects::step_before(number));
        let mut step = Step { parts: Vec::new() };
        for (_, repeated) in &self.needed[kept..] {
            merge_parts(&mut step.parts, &repeated.parts);
        }
        merge_parts(&mut step.parts, parts);
        objects::put(archive, &objects::step_key(self.act, number), &step)?;
        self.needed.truncate(kept);
        self.needed.push((number, step));
        Ok(())
    }
}
