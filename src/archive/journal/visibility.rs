//! Cuts the journal down to what a limited archive may show.
//!
//! Only texts and counts change. The ids stay whole, so no mistake here can give a wrong state.

use std::collections::BTreeSet;

use foldhash::HashMap;
use itertools::Itertools;

use super::withholding::{WITHHELD, withhold_unless};
use super::{Act, Journal, Part};
use crate::archive::Archive;
use crate::archive::access::{Access, Dlq};
use crate::archive::id::BatchName;
use crate::store::StoreError;

#[derive(Clone, Debug, PartialEq)]
pub enum Visible {
    Whole,
    /// It also treated the messages of other teams.
    Parts(Vec<Part>),
    Nothing,
}

/// The queues that a batch may lie in. Its name holds only a short hash of its queue.
#[derive(Default)]
pub struct QueuesOfBatches(HashMap<u16, Vec<Dlq>>);

impl QueuesOfBatches {
    fn among(dlqs: impl IntoIterator<Item = Dlq>) -> Self {
        let mut queues = QueuesOfBatches::default();
        for dlq in dlqs {
            queues.0.entry(dlq.path().hash_in_names()).or_default().push(dlq);
        }
        queues
    }

    /// For those of `acts` that do not name their queues. If all do, it makes no request.
    pub fn load<'a>(
        archive: &Archive,
        mut acts: impl Iterator<Item = &'a Act>,
    ) -> Result<Self, StoreError> {
        if !acts.any(|act| act.dlqs.is_empty() && !act.treated().is_empty()) {
            return Ok(Self::default());
        }
        let archive = archive.unlimited();
        let dlqs = archive.queues()?.0.into_iter().map(|queue| archive.dlq_of(&queue));
        dlqs.flatten_ok().process_results(|dlqs| Self::among(dlqs))
    }

    fn of(&self, batch: BatchName) -> &[Dlq] {
        self.0.get(&batch.queue_hash()).map_or(&[], Vec::as_slice)
    }

    /// Those whose messages `act` treated, or else those that it tried to.
    pub fn treated_by(&self, act: &Act) -> BTreeSet<Dlq> {
        let named = Self::among(act.dlqs.iter().cloned());
        let queues = if act.dlqs.is_empty() { self } else { &named };
        let treated = BTreeSet::from_iter(batches(act).flat_map(|batch| queues.of(batch)));
        match treated.is_empty() {
            true => act.dlqs.clone(),
            false => treated.into_iter().cloned().collect(),
        }
    }
}

fn batches(act: &Act) -> impl Iterator<Item = BatchName> {
    act.treated().iter().flat_map(|part| part.ids.batches())
}

impl Journal {
    pub(super) fn limit(&mut self, archive: &Archive) -> Result<(), StoreError> {
        let is_new = |act: &Act| act.visible.is_none();
        let queues = QueuesOfBatches::load(archive, self.acts.iter().filter(|act| is_new(act)))
            .map_err(|error| error.only_naming(archive.store.locate("")))?;
        for act in self.acts.iter_mut().filter(|act| is_new(act)) {
            act.limit(archive.access(), &queues);
        }
        Ok(())
    }
}

impl Act {
    fn limit(&mut self, access: &Access, in_archive: &QueuesOfBatches) {
        let dlqs = if self.dlqs.is_empty() { &in_archive.treated_by(self) } else { &self.dlqs };
        let named = QueuesOfBatches::among(dlqs.iter().cloned());
        let is_placed = !dlqs.is_empty() && batches(self).all(|it| !named.of(it).is_empty());
        let is_whole = access.sees_everything() || is_placed && access.sees_all(dlqs);
        let is_ours = self.verified.as_ref().is_some_and(|it| access.is_in_any(&it.teams));
        // A note can quote a message, but a team may read what it wrote itself.
        let is_readable = access.reads_everything()
            || is_whole && (is_ours || is_placed && access.reads_all(dlqs));
        if !is_readable {
            self.note = self.note.take().map(|_| WITHHELD.to_owned());
        }
        self.selection = withhold_unless(&self.selection, |option, value| match option {
            "--signature" => is_readable,
            _ if access.sees_everything() => true,
            "--since" | "--until" | "--archived-since" | "--source" | "--reason" | "--state" => {
                true
            }
            "--vhost" => dlqs.iter().any(|it| it.vhost == value && access.sees_all([it])),
            "--dlq" | "--origin-queue" | "--to-queue" | "--to-exchange" => {
                access.teams().any(|team| team.queues.matches(value))
            }
            _ => is_whole,
        });
        if is_whole {
            self.visible = Some(Visible::Whole);
            return;
        }
        let seen = named.0.iter().filter(|(_, dlqs)| access.sees_all(*dlqs));
        let seen = BTreeSet::from_iter(seen.map(|(hash, _)| *hash));
        let own_part = |part: &Part| {
            let mut ids = part.ids.clone();
            ids.retain_batches(|batch| seen.contains(&batch.queue_hash()));
            let Part { to, topic, .. } = part;
            (!ids.is_empty()).then(|| Part {
                to: to.clone(),
                topic: *topic,
                ids,
                ..Part::default()
            })
        };
        let parts = Vec::from_iter(self.treated().iter().filter_map(own_part));
        self.planned = parts.iter().map(|part| part.ids.len()).sum();
        // It says how many more ids there were.
        self.selection = self.selection.split(" (and ").next().unwrap_or_default().to_owned();
        (self.failed, self.not_sent, self.stopped) = (0, Vec::new(), None);
        self.visible =
            Some(if parts.is_empty() { Visible::Nothing } else { Visible::Parts(parts) });
    }
}
