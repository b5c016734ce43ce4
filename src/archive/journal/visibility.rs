//! Cuts the journal down to what a limited archive may show.
//!
//! Only texts and counts change. The ids stay whole, so no mistake here can give a wrong state.

use std::collections::BTreeSet;

use foldhash::HashMap;
use itertools::Itertools;

use super::withholding::{WITHHELD, withhold_signatures, withhold_unless};
use super::{Act, Journal, Part};
use crate::archive::Archive;
use crate::archive::access::{Access, Dlq};
use crate::archive::id::BatchName;
use crate::archive::keys::MESSAGES;
use crate::store::StoreError;

/// The selection of an act that is seen in part. Even the length of the true one tells of the rest.
const IN_PART: &str = "(several teams)";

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
        // A note can quote a message, unless whoever wrote it for our team could read none.
        let is_ours =
            self.verified.as_ref().is_some_and(|it| it.without_read && access.is_in_any(&it.teams));
        let may_read = access.reads_everything() || is_whole && is_placed && access.reads_all(dlqs);
        let is_readable = may_read || is_whole && is_ours;
        self.note = self.note.take().map(|note| if is_readable { note } else { WITHHELD.into() });
        self.stopped = self.stopped.take().map(|why| match why {
            // A canary reads every queue, so the object that it names may be another team's.
            why if why.contains(MESSAGES) && !access.sees_everything() => access.explain(why),
            why if may_read => why,
            why => withhold_signatures(&why),
        });
        self.selection = withhold_unless(&self.selection, |option, value| match option {
            "--signature" => is_readable,
            _ if access.sees_everything() => true,
            "--vhost" => dlqs.iter().any(|it| it.vhost == value && access.sees_all([it])),
            "--dlq" | "--origin-queue" | "--to-queue" | "--to-exchange" => {
                access.teams().any(|team| team.queues.matches(value))
            }
            _ => true,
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
        self.selection = IN_PART.to_owned();
        (self.failed, self.not_sent, self.stopped) = (0, Vec::new(), None);
        self.visible =
            Some(if parts.is_empty() { Visible::Nothing } else { Visible::Parts(parts) });
    }
}
