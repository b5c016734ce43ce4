//! Runs a search, a few queues at a time: finds their batches, folds copies, and examines each block.

use std::borrow::Cow;

use foldhash::HashSet;
use itertools::Itertools;

use super::examine::{Examiner, Part};
use super::folding::{Folded, RepeatedMarks};
use super::hit::Found;
use super::snapshot::RecentSnapshots;
use super::uncertainty::{Uncertain, Unseen};
use super::withholding::Withholder;
use super::{Coverage, Purpose, Search};
use crate::archive::Archive;
use crate::archive::ReadError;
use crate::archive::index::{Catalog, Checked, QueueIndexes, Window};
use crate::archive::journal::Journal;
use crate::archive::keys::QueuePath;
use crate::archive::listing::Listed;
use crate::archive::receipt::Doubts;
use crate::archive::record::Record;
use crate::parallel;
use crate::store::StoreError;

/// For the whole records that wait to be handed over.
const RECORD_BUDGET_BYTES: u64 = 48 << 20;
/// For the unindexed batches that are being read, as they are stored.
const BATCH_BUDGET_BYTES: u64 = 12 << 20;
/// For the heads of the indexes of the queues that are searched together.
const HEAD_BUDGET_BYTES: u64 = 2 << 20;
/// The fewest requests that one queue keeps in flight.
const QUEUE_READERS: usize = 4;

type Take<'a> = &'a mut dyn FnMut(Found, Option<&Record>);

#[derive(Clone, Copy)]
pub struct Wanted {
    pub records: bool,
    /// Only a hint, since the hits come in no particular order.
    pub newest_first: bool,
}

impl Wanted {
    pub const HITS: Wanted = Wanted { records: false, newest_first: false };
}

struct Scan<'a> {
    search: &'a Search<'a>,
    journal: &'a Journal,
    window: Window,
    coverage: Coverage,

    done: u64,
    total: u64,
}

pub fn run(search: &Search, wanted: Wanted, take: Take) -> Result<Coverage, ReadError> {
    let Search { archive, criteria, journal: given, .. } = search;
    if wanted.records || search.tests_contents {
        archive.access().check_contents()?;
    }
    let is_plain = search.purpose == Purpose::Reading && !wanted.records && !search.tests_contents;
    let snapshots = archive.snapshots.as_ref().filter(|_| is_plain);
    let (found, journal) = parallel::both(
        move || {
            let (all, strays) = archive.queues()?;
            let queues = all.iter().filter(|it| criteria.may_be_in(it)).cloned().collect_vec();
            let is_all = queues.len() == all.len() && archive.access().sees_everything();
            let indexes =
                snapshots.is_none().then(|| QueueIndexes::to_search(archive, &queues, is_all));
            Ok::<_, StoreError>((queues, indexes, strays))
        },
        || given.map_or_else(|| Journal::load(archive).map(Cow::Owned), |it| Ok(Cow::Borrowed(it))),
    );
    let (mut queues, indexes, strays) = found?;
    let journal = journal?;

    let mut remembered = Coverage::default();
    if let Some(snapshots) = snapshots {
        (queues, remembered) = recall(search, &journal, (snapshots, &queues), wanted, take)?;
    }
    let indexes = indexes.unwrap_or_else(|| QueueIndexes::to_search(archive, &queues, false));
    let mut coverage = read(search, &journal, indexes, wanted, take)?;
    coverage.as_of = remembered.as_of;
    coverage.unreadable.extend(remembered.unreadable);
    coverage.unreadable.extend(strays.iter().map(|key| archive.stray(key)));
    coverage.unreadable.extend(journal.unreadable.iter().cloned());
    for errors in [&mut coverage.unreadable, &mut coverage.bypassed_indexes] {
        errors.sort_by_cached_key(ToString::to_string);
        errors.dedup_by_key(|error| error.to_string());
    }
    Ok(coverage)
}

/// Searches the queues that have a snapshot, and returns the others.
fn recall(
    Search { archive, criteria, .. }: &Search,
    journal: &Journal,
    (snapshots, queues): (&RecentSnapshots, &[QueuePath]),
    wanted: Wanted,
    take: Take,
) -> Result<(Vec<QueuePath>, Coverage), ReadError> {
    let (mut others, mut coverage) = (Vec::new(), Coverage::default());
    let withholder = Withholder::new(archive.access(), journal);
    let mut for_one = Archive::clone(archive);
    for_one.readers = (archive.readers / queues.len().max(1)).max(QUEUE_READERS);
    let find = |queue| snapshots.of(&for_one, journal, queue);
    parallel::for_each(queues, archive.readers, find, |queue, snapshot| {
        let Some(snapshot) = snapshot? else {
            others.push(queue.clone());
            return Ok(());
        };
        let by = (criteria, journal, &withholder);
        snapshot.table.for_each(by, wanted.newest_first, &mut |found| take(found, None));
        coverage.unreadable.extend(snapshot.unreadable.iter().cloned());
        coverage.as_of = coverage.as_of.into_iter().chain([snapshot.taken_at]).min();
        archive.check_wanted()
    })?;
    Ok((others, coverage))
}

/// Searches these queues in the store.
pub fn read(
    search: &Search,
    journal: &Journal,
    (queues, unlisted): (Vec<QueueIndexes>, Vec<StoreError>),
    wanted: Wanted,
    take: Take,
) -> Result<Coverage, ReadError> {
    let bypassed_indexes = unlisted.into_iter().map(ReadError::from).collect();
    let coverage = Coverage { bypassed_indexes, ..Coverage::default() };
    let window = match search.purpose {
        Purpose::Erasing => Window { checked: Checked::Everything, ..Window::EVERYTHING },
        Purpose::Snapshot => Window { with_summaries: true, ..Window::EVERYTHING },
        purpose => search.criteria.window(purpose == Purpose::Acting),
    };
    let total = queues.iter().map(|queue| queue.weight(&window).records).sum();

    let mut scan = Scan { search, journal, window, coverage, done: 0, total };
    let mut rest = &queues[..];
    while !rest.is_empty() {
        let mut bytes = 0;
        let fitting = rest.iter().take_while(|queue| {
            bytes += queue.weight(&scan.window).head_bytes;
            bytes <= HEAD_BUDGET_BYTES
        });
        let together;
        (together, rest) = rest.split_at(fitting.count().max(1));
        scan.search_queues(together, wanted.records, take)?;
    }
    Ok(scan.coverage)
}

impl Scan<'_> {
    /// All the copies of a message are in one queue, so any queues can be searched by themselves.
    fn search_queues(
        &mut self,
        queues: &[QueueIndexes],
        with_records: bool,
        take: Take,
    ) -> Result<(), ReadError> {
        let Search { archive, criteria, .. } = self.search;
        self.total -= queues.iter().map(|queue| queue.weight(&self.window).records).sum::<u64>();
        let mut parts = Vec::new();
        let wanted = queues.iter().map(|queue| (queue, self.window.clone())).collect_vec();
        self.load(&wanted, &mut parts)?;

        let blocks = parts.iter().map(|part| &part.block);
        let in_question = blocks.filter(|block| {
            block.has_undated_copies && criteria.admits_deaths(block.deaths.0, block.deaths.1)
        });
        let in_question: HashSet<_> = in_question.map(|block| block.queue().clone()).collect();
        let wider = queues.iter().filter(|it| in_question.contains(&it.queue));
        let wider = wider.filter_map(|it| Some((it, self.window.for_first_copies(&it.queue)?)));
        self.load(&wider.collect_vec(), &mut parts)?;

        let folded = self.fold(&mut parts)?;
        let examiner = Examiner::new(self.search, self.journal, &folded, with_records);
        let largest = parts.iter().map(|part| part.block.inline_bytes).max().unwrap_or(0);
        let readers = match with_records {
            true => ((RECORD_BUDGET_BYTES / largest.max(1)) as usize).clamp(2, archive.readers),
            // Nothing is left to wait for, and each thread holds a block's hits.
            false if self.window.with_summaries => 2,
            false => archive.readers,
        };
        let examine = |part: &Part| examiner.examine(part);
        self.for_each_part(&mut parts, readers, examine, |scan, part, findings| {
            scan.coverage.unreadable.extend(findings.unreadable);
            scan.coverage.undecodable += findings.undecodable;
            findings.undecided.into_iter().for_each(|id| scan.coverage.undecided.insert(id));
            let mut records = findings.records.iter();
            for hit in findings.hits {
                take(Found { hit: Cow::Owned(hit), message_id: None }, records.next());
            }
            if part.block.is_stored() {
                scan.advance(part.block.records() as u64);
            }
        })
    }

    /// Adds what `parts` lacks of each queue's window.
    fn load(
        &mut self,
        wanted: &[(&QueueIndexes, Window)],
        parts: &mut Vec<Part>,
    ) -> Result<(), ReadError> {
        if wanted.is_empty() {
            return Ok(());
        }
        let archive = self.search.archive;
        let known = parts.iter().flat_map(|part| part.block.present()).map(|it| &it.batch.key);
        let known = known.chain(&self.coverage.unreadable_batches).map(|key| key.name);
        let outlived =
            self.journal.outlived(archive).filter(|_| self.search.purpose != Purpose::Erasing);
        let known = known.chain(outlived).collect();
        let readers = (archive.readers / wanted.len()).max(QUEUE_READERS);
        let load = |(queue, window): &(&_, _)| Catalog::load(archive, queue, window, readers);
        let mut unindexed = Vec::new();
        parallel::for_each(wanted, archive.readers, load, |_, catalog| {
            let mut catalog = catalog?;
            catalog.without(&known);
            self.coverage.unreadable.extend(catalog.strays.iter().map(|key| archive.stray(key)));
            self.coverage.bypassed_indexes.extend(catalog.bypassed);
            self.total += catalog.blocks.iter().map(|block| block.records() as u64).sum::<u64>();
            parts.extend(catalog.blocks.into_iter().map(Part::indexed));
            unindexed.extend(catalog.unindexed);
            self.search.check_running()
        })?;
        parts.extend(self.read_unindexed(&unindexed)?);
        Ok(())
    }

    fn read_unindexed(&mut self, batches: &[Listed]) -> Result<Vec<Part>, ReadError> {
        let archive = self.search.archive;
        let criteria = &self.search.criteria;
        self.total += batches.iter().map(|batch| u64::from(batch.key.records)).sum::<u64>();
        let mut parts = Vec::new();
        let read = |batch| Part::read(archive, criteria, batch);
        let largest = batches.iter().map(|batch| batch.size).max().unwrap_or(0);
        let readers = ((BATCH_BUDGET_BYTES / largest.max(1)) as usize).max(2 * parallel::cores());
        parallel::for_each(batches, readers.min(archive.readers), read, |batch, part| {
            match part {
                Ok(part) => parts.push(part),
                Err(error) => {
                    self.coverage.unreadable.push(error);
                    self.coverage.unreadable_batches.push(batch.key.clone());
                }
            }
            self.advance(batch.key.records.into());
            self.search.check_running()
        })?;
        Ok(parts)
    }

    /// Copies are folded before any filter applies, so that a message is the same message, in the
    /// same state, whatever selects it.
    fn fold(&mut self, parts: &mut Vec<Part>) -> Result<(Folded, Uncertain), ReadError> {
        let (archive, journal) = (self.search.archive, self.journal);
        let repeated = RepeatedMarks::among(parts.iter().flat_map(|part| &part.block.marks));
        let mut lookalikes = Vec::new();
        if !repeated.is_empty() {
            let read = |part: &Part| repeated.lookalikes_in(archive, &part.block);
            self.for_each_part(parts, archive.readers, read, |_, _, found| {
                lookalikes.extend(found)
            })?;
        }
        let doubts = &mut Doubts::new(archive);
        let errors = &mut self.coverage.unreadable;
        let mut folded = Folded::new(doubts, lookalikes, errors);
        let here = parts.iter().flat_map(|part| part.block.present());
        folded.recall(doubts, journal, here.map(|member| &member.batch.key), errors);
        if self.search.purpose != Purpose::Acting {
            return Ok((folded, Uncertain::default()));
        }
        let blocks: Vec<_> = parts.iter().map(|part| part.block.clone()).collect();
        let mut unseen = Unseen::new(archive, journal, &self.coverage.unreadable_batches);
        unseen.add_hidden(&blocks, self.window.archived_from, doubts, errors);
        let mut uncertain = unseen.copies_in(&blocks, doubts);
        uncertain.unreadable.merge(&folded.undecided);
        Ok((folded, uncertain))
    }

    /// Where an index fails, its batches take its place in `parts`, and get the same `work`.
    fn for_each_part<R: Send>(
        &mut self,
        parts: &mut Vec<Part>,
        readers: usize,
        work: impl Fn(&Part) -> Result<R, ReadError> + Sync,
        mut take: impl FnMut(&mut Self, &Part, R),
    ) -> Result<(), ReadError> {
        let mut waiting = std::mem::take(parts);
        while !waiting.is_empty() {
            let mut failed = vec![false; waiting.len()];
            let numbered: Vec<_> = waiting.iter().enumerate().collect();
            let work = |(_, part): &(usize, &Part)| work(part);
            parallel::for_each(&numbered, readers, work, |&(at, part), result| {
                match result {
                    Ok(result) => take(self, part, result),
                    Err(error) if part.block.is_stored() => {
                        self.coverage.bypassed_indexes.push(error);
                        self.total -= part.block.records() as u64;
                        failed[at] = true;
                    }
                    Err(error) => self.coverage.unreadable.push(error),
                }
                self.search.check_running()
            })?;
            let mut batches = Vec::new();
            for (part, failed) in waiting.into_iter().zip(failed) {
                match failed {
                    true => batches.extend(part.block.present().map(|one| one.batch.clone())),
                    false => parts.push(part),
                }
            }
            waiting = self.read_unindexed(&batches)?;
        }
        Ok(())
    }

    fn advance(&mut self, records: u64) {
        self.done += records;
        (self.search.progress)(self.done, self.total);
    }
}
