//! Counts the open messages, cheaply enough for the daemon.
//!
//! A queue is counted again only when something shows that it has changed, and mostly only for its
//! last days. No message is interpreted here, since one of them may be what crashes the daemon.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use jiff::Timestamp;

use crate::archive::id::BatchName;
use crate::archive::index::{Catalog, QueueIndexes, Window, closed_before};
use crate::archive::journal::{ActId, IdSet, Journal, State};
use crate::archive::keys::{BatchKey, QueuePath};
use crate::archive::listing::DAY_MILLIS;
use crate::archive::receipt::Doubts;
use crate::archive::{Archive, ReadError};
use crate::search::{Folded, Lookalike, RepeatedMarks};
use crate::store::ErrorKind;

/// Every so many counts it looks for new queues, and counts those that have no index.
const COUNTS_PER_LOOK: u64 = 12;
const COUNTS_PER_EXPIRY: u64 = 36;
/// How far before the recent days it looks for the first copy of a message, as after a long weekend.
const LOOK_BACK_MILLIS: i64 = 7 * DAY_MILLIS;
/// Every so many counts it forgets what it knows, for what others did and left no trace of.
const COUNTS_PER_RESET: u64 = 288;
/// How much of a queue's unindexed batches one count reads to find copies. The rest waits.
const READ_BATCHES: usize = 200;
const READ_BYTES: u64 = 2 << 20;
const READERS: usize = 2;

/// By source, vhost and DLQ.
pub type Backlog = BTreeMap<QueueName, Open>;
type QueueName = (crate::message::SourceKind, String, String);

#[derive(Clone, Copy, Default)]
pub struct Open {
    pub messages: u64,
    /// By time of archiving.
    pub oldest: Option<Timestamp>,
}

#[derive(Default)]
pub struct Counter {
    counts: u64,
    journal: Journal,
    /// How many messages each act had handled at the last count.
    acts: HashMap<ActId, u64>,
    queues: BTreeMap<QueuePath, Queue>,
}

#[derive(Default)]
struct Queue {
    /// As they were at its last count. `None` asks for a count of all its days.
    indexes: Option<QueueIndexes>,
    has_news: bool,
    has_batches: bool,
    /// The Unix millisecond that parts `earlier` from `recent`.
    boundary: i64,
    earlier: Open,
    recent: Open,
    /// The records that the last count of all days found to be copies.
    copies: IdSet,
    /// No index changes when it expires.
    oldest_unindexed: Option<BatchKey>,
    /// Of the unindexed batches that have been read.
    marks: HashMap<BatchName, Vec<u64>>,
}

impl Counter {
    /// `written` are the queues that this daemon has stored a batch of since the last call.
    pub fn count(
        &mut self,
        archive: &Archive,
        written: BTreeSet<QueuePath>,
    ) -> anyhow::Result<Backlog> {
        written.into_iter().for_each(|path| self.queues.entry(path).or_default().has_news = true);
        if self.counts.is_multiple_of(COUNTS_PER_RESET) {
            self.journal = Journal::default();
            self.queues.values_mut().for_each(|queue| queue.indexes = None);
        }
        self.journal.refresh(archive)?;
        if let Some(error) = self.journal.unreadable.first() {
            return Err(error.clone().into());
        }
        self.note_acts();
        let is_looking = self.counts.is_multiple_of(COUNTS_PER_LOOK);
        let mut paths = Vec::from_iter(self.queues.keys().cloned());
        if is_looking {
            paths.extend(archive.queues()?.0);
        }
        let paths = paths.into_iter().sorted().dedup().collect_vec();
        for indexes in QueueIndexes::to_search(archive, &paths, true).0 {
            let queue = self.queues.entry(indexes.queue.clone()).or_default();
            queue.has_news |= queue.indexes.as_ref() != Some(&indexes);
            queue.indexes.take_if(|known| {
                !known.agrees_before(&indexes, queue.boundary) || is_looking && indexes.is_empty()
            });
            if self.counts.is_multiple_of(COUNTS_PER_EXPIRY)
                && let Some(key) = &queue.oldest_unindexed
                && archive.locate_in(&key.queue, key.name)?.is_none()
            {
                queue.indexes = None;
            }
            if queue.has_news || queue.indexes.is_none() {
                queue.count(archive, &self.journal, indexes)?;
            }
        }
        self.counts += 1;
        let counted = self.queues.iter().filter(|(_, queue)| queue.has_batches);
        let counted = counted.filter_map(|(path, Queue { earlier, recent, .. })| {
            let [vhost, dlq] = path.names()?;
            let messages = earlier.messages + recent.messages;
            Some((
                (path.source(), vhost, dlq),
                Open { messages, oldest: earlier.oldest.or(recent.oldest) },
            ))
        });
        Ok(counted.collect())
    }

    /// Marks the queues in which an act has changed something.
    fn note_acts(&mut self) {
        for act in self.journal.acts() {
            let done = act.overview().done;
            if self.acts.insert(act.id, done) == Some(done) {
                continue;
            }
            for (path, queue) in self.queues.iter_mut().filter(|it| it.1.indexes.is_some()) {
                let batches = act.parts.iter().flat_map(|part| part.ids.batches());
                if let Some(first) = batches.filter(|name| name.may_be_in(path.as_str())).min() {
                    queue.has_news = true;
                    queue.indexes.take_if(|_| first.millis() < queue.boundary);
                }
            }
        }
    }
}

impl Queue {
    fn count(
        &mut self,
        archive: &Archive,
        journal: &Journal,
        indexes: QueueIndexes,
    ) -> Result<(), ReadError> {
        let in_full = self.indexes.is_none();
        let window = Window {
            archived_from: if in_full { 0 } else { self.boundary - LOOK_BACK_MILLIS },
            ..Window::EVERYTHING
        };
        let mut catalog = Catalog::load(archive, &indexes, &window, READERS)?;
        catalog.without(&journal.outlived(archive).collect());
        let indexed = catalog.blocks.iter().flat_map(|block| block.present());
        let batches =
            indexed.map(|member| &member.batch).chain(&catalog.unindexed).map(|it| &it.key);
        let has_all_marks = self.read_marks(archive, &catalog, window.archived_from)?;
        let mut errors = Vec::new();
        let mut doubts = Doubts::new(archive);
        let mut folded = Folded::new(&mut doubts, self.lookalikes(archive, &catalog)?, &mut errors);
        folded.recall(&mut doubts, journal, batches.clone(), &mut errors);
        errors.pop().map_or(Ok(()), Err)?;

        if in_full {
            (self.boundary, self.has_batches) = (closed_before(archive), false);
            let oldest =
                catalog.unindexed.first().filter(|it| it.key.name.millis() < self.boundary);
            self.oldest_unindexed = oldest.map(|batch| batch.key.clone());
            (self.earlier, self.copies) = Default::default();
        }
        self.recent = Open::default();
        for batch in batches.filter(|batch| in_full || batch.name.millis() >= self.boundary) {
            self.has_batches = true;

            let is_recent = batch.name.millis() >= self.boundary;
            let open = if is_recent { &mut self.recent } else { &mut self.earlier };
            for id in batch.ids().filter(|&id| !journal.erased().contains(id)) {
                if folded.original(id) != id {
                    self.copies.insert(id);
                } else if folded.state(journal, id) == State::Open && !self.copies.contains(id) {
                    open.messages += 1;
                    open.oldest = open.oldest.into_iter().chain([batch.name.time()]).min();
                }
            }
        }
        self.has_news = !has_all_marks;
        self.indexes = (has_all_marks || !in_full).then_some(indexes);
        Ok(())
    }

    /// Returns whether it has now read every unindexed batch of `catalog`, which starts at `from`.
    fn read_marks(
        &mut self,
        archive: &Archive,
        catalog: &Catalog,
        from: i64,
    ) -> Result<bool, ReadError> {
        let unindexed: HashSet<_> = catalog.unindexed.iter().map(|it| it.key.name).collect();
        self.marks.retain(|name, _| name.millis() < from || unindexed.contains(name));
        let unread =
            catalog.unindexed.iter().rev().filter(|it| !self.marks.contains_key(&it.key.name));
        let mut bytes = 0;
        for (count, batch) in unread.collect_vec().into_iter().enumerate() {
            if count == READ_BATCHES || bytes > READ_BYTES {
                return Ok(false);
            }
            bytes += batch.size;
            let mut marks = Vec::with_capacity(batch.key.records as usize);
            match archive.for_each_record(&batch.key, |record| marks.push(record.delivery.mark())) {
                Err(ReadError::Store(error)) if error.kind == ErrorKind::Transient => {
                    return Err(error.into());
                }
                // Its messages count all the same.
                Err(_) => marks.clear(),
                Ok(()) => {}
            }
            self.marks.insert(batch.key.name, marks);
        }
        Ok(true)
    }

    fn lookalikes(
        &self,
        archive: &Archive,
        catalog: &Catalog,
    ) -> Result<Vec<Lookalike>, ReadError> {
        let read = catalog
            .unindexed
            .iter()
            .filter_map(|it| Some((&it.key, self.marks.get(&it.key.name)?)));
        let indexed = catalog.blocks.iter().flat_map(|block| &block.marks);
        let repeated = RepeatedMarks::among(indexed.chain(read.clone().flat_map(|it| it.1)));
        let mut lookalikes = Vec::new();
        for block in &catalog.blocks {
            lookalikes.extend(repeated.lookalikes_in(archive, block)?);
        }
        for (key, _) in read.filter(|it| it.1.iter().any(|&mark| repeated.contains(mark))) {
            let key: Arc<BatchKey> = key.clone().into();
            archive.for_each_record(&key, |record| {
                let is_alike = repeated.contains(record.delivery.mark());
                lookalikes.extend(is_alike.then(|| Lookalike::of(&key, record)));
            })?;
        }
        Ok(lookalikes)
    }
}
