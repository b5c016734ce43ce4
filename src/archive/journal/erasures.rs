//! What the journal says about erasures.

use std::collections::BTreeMap;

use super::{Act, Ending, IdSet, Journal, Kind, State};
use crate::archive::Archive;
use crate::archive::id::{BatchName, RecordId};
use crate::archive::keys::BatchKey;

impl Journal {
    /// Every reader and indexer leaves these out, whatever object still holds them.
    pub fn erased(&self) -> &IdSet {
        &self.erased
    }

    pub fn erasures(&self) -> impl DoubleEndedIterator<Item = &Act> {
        self.acts().filter(|act| act.kind == Kind::Erase)
    }

    /// The first erasure of that record.
    pub fn erasure_of(&self, id: RecordId) -> Option<&Act> {
        self.erasures().find(|act| act.parts.iter().any(|part| part.ids.contains(id)))
    }

    /// The ids of the erasures that were cut off, or could not delete everything. One that finishes
    /// has finished all before it.
    pub fn unfinished_erasures(&self) -> IdSet {
        let mut ids = IdSet::default();
        let unfinished =
            self.erasures().rev().take_while(|act| act.ending != Some(Ending::Finished));
        unfinished.flat_map(|act| &act.parts).for_each(|part| ids.merge(&part.ids));
        ids
    }

    /// Writing a batch again starts its lifecycle anew, so these count as expired by their names.
    pub fn outlived(&self, archive: &Archive) -> impl Iterator<Item = BatchName> {
        let expired_before = archive.expired_before();
        self.erased.batches().take_while(move |name| name.time() < expired_before)
    }

    /// The records of `batches` that are not open, by their state.
    pub fn states_in<'a>(
        &self,
        batches: impl Iterator<Item = &'a BatchKey>,
    ) -> BTreeMap<State, IdSet> {
        let mut states = BTreeMap::<_, IdSet>::new();
        for id in batches.flat_map(BatchKey::ids) {
            states.entry(self.state(&[id])).or_default().insert(id);
        }
        states.remove(&State::Open);
        states
    }

    /// The state that an erasure saved for a record of a batch that it rewrote. It holds once the
    /// acts that are older than the new object have expired.
    pub(super) fn saved_state(&self, copies: &[RecordId]) -> State {
        let mut saved = copies.iter().filter_map(|id| Some((id, self.saved_by.get(&id.batch)?)));
        let state = saved.find_map(|(&id, &act)| {
            self.acts[act as usize].states.iter().find(|(_, ids)| ids.contains(id))
        });
        state.map_or(State::Open, |(&state, _)| state)
    }
}
