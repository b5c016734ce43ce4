//! Finds the messages whose state a search cannot be sure of, so that nothing acts on them.
//!
//! A message's state is that of all its copies together. So it is uncertain if it may have a copy
//! that the journal names and that the search has not seen.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::archive::id::{BatchName, RecordId};
use crate::archive::index::Block;
use crate::archive::journal::{IdSet, Journal, State};
use crate::archive::keys::{BatchKey, QueuePath};
use crate::archive::receipt::Doubts;
use crate::archive::{Archive, ReadError};
use crate::message::fingerprint::Fingerprint;

/// Why a message may have been replayed or dismissed as another record.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Uncertainty {
    /// A batch or a receipt cannot be read.
    Unreadable,
    /// That record lies in the days that `--archived-since` leaves out.
    Hidden,
}

#[derive(Default)]
pub struct Uncertain {
    pub unreadable: IdSet,
    hidden: IdSet,
}

/// The batches that the journal names and that a search has not read.
pub struct Unseen<'a> {
    archive: &'a Archive,
    journal: &'a Journal,
    /// They could not be read, so any record of their queue may be a copy of one of theirs.
    unreadable: HashMap<QueuePath, Vec<BatchName>>,
    /// Of the hidden records that are not open and may have come back.
    hidden: HashSet<Fingerprint>,
}

impl Uncertain {
    pub fn of(&self, id: RecordId) -> Option<Uncertainty> {
        let sets =
            [(&self.unreadable, Uncertainty::Unreadable), (&self.hidden, Uncertainty::Hidden)];
        sets.into_iter().find_map(|(ids, why)| ids.contains(id).then_some(why))
    }
}

impl<'a> Unseen<'a> {
    pub fn new(archive: &'a Archive, journal: &'a Journal, unreadable: &[BatchKey]) -> Self {
        let mut unseen =
            Unseen { archive, journal, unreadable: HashMap::default(), hidden: HashSet::default() };
        for batch in unreadable.iter().filter(|batch| journal.mentions_batch(batch.name)) {
            unseen.unreadable.entry(batch.queue.clone()).or_default().push(batch.name);
        }
        unseen
    }

    /// Looks into the time before the Unix millisecond `from`, but only at the few batches that are in doubt.
    pub fn add_hidden(
        &mut self,
        blocks: &[Arc<Block>],
        from: i64,
        doubts: &mut Doubts,
        errors: &mut Vec<ReadError>,
    ) {
        let queues = blocks.iter().map(|block| block.queue()).unique();
        let earlier = self.journal.batches().filter(|name| name.millis() < from).collect_vec();
        for (queue, &name) in queues.cartesian_product(&earlier) {
            if name.may_be_in(queue.as_str())
                && let Err(error) = self.read_hidden(queue, name, doubts)
            {
                self.unreadable.entry(queue.clone()).or_default().push(name);
                errors.push(error);
            }
        }
    }

    fn read_hidden(
        &mut self,
        queue: &QueuePath,
        name: BatchName,
        doubts: &mut Doubts,
    ) -> Result<(), ReadError> {
        if !doubts.in_doubt(queue, name)? {
            return Ok(());
        }
        let Some(key) = self.archive.locate_in(queue, name)? else { return Ok(()) };
        self.archive.for_each_record(&key, |record| {
            if self.journal.state(&[record.id]) != State::Open {
                self.hidden.insert(record.delivery.fingerprint);
            }
        })
    }

    /// The records of `blocks` that may be the same message as an unseen one.
    pub fn copies_in(&self, blocks: &[Arc<Block>], doubts: &mut Doubts) -> Uncertain {
        let mut uncertain = Uncertain::default();
        let mut may_be_in_doubt =
            |queue: &QueuePath, name| doubts.in_doubt(queue, name).unwrap_or(true);
        for block in blocks {
            let queue = block.queue();
            let unreadable = self.unreadable.get(queue).map_or(&[][..], Vec::as_slice);
            if unreadable.is_empty() && self.hidden.is_empty() {
                continue;
            }
            let ids = block.members.iter().flat_map(|member| member.ids());
            let Ok(deliveries) = block.deliveries(self.archive) else {
                ids.for_each(|id| uncertain.unreadable.insert(id));
                continue;
            };
            let came_back = unreadable.iter().filter(|&&name| may_be_in_doubt(queue, name));
            let came_back = came_back.map(|name| name.time()).collect_vec();
            for (id, delivery) in ids.zip(deliveries) {
                // The halves of a batch that was split have its time, and are no redeliveries.
                let may_be_later_copy = delivery.redelivered && !came_back.is_empty()
                    || came_back.contains(&id.batch.time());
                if may_be_later_copy || !unreadable.is_empty() && may_be_in_doubt(queue, id.batch) {
                    uncertain.unreadable.insert(id);
                } else if delivery.redelivered && self.hidden.contains(&delivery.fingerprint) {
                    uncertain.hidden.insert(id);
                }
            }
        }
        uncertain
    }
}
