//! Selects messages from an archive, each once however many copies it has.

mod cause_memo;
mod condition;
mod content;
mod criteria;
mod examine;
mod filter;
mod folding;
mod hit;
mod hit_reader;
mod hit_table;
mod matcher;
mod moment;
mod pager;
mod scan;
mod snapshot;
mod sorter;
mod text;
mod uncertainty;
mod withholding;

use std::cmp::Ordering;
use std::io;

use jiff::Timestamp;

pub use crate::archive::index::Cause;
use crate::archive::journal::{IdSet, Journal};
use crate::archive::keys::BatchKey;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
pub use cause_memo::CauseMemo;
use criteria::Criteria;
pub use criteria::Names;
pub use filter::{BadFilter, Filter};
pub use folding::{Folded, Lookalike, RepeatedMarks};
pub use hit::Hit;
pub use hit_reader::HitReader;
pub use matcher::Matcher;
pub use moment::Moment;
pub use pager::{Page, PageRequest, Pager};
use scan::Wanted;
pub use snapshot::{RecentSnapshots, Snapshots};
use sorter::{RUN_HITS, Sorter};
pub use uncertainty::Uncertainty;

/// Each way to run it fails outright only if the archive cannot be listed, `--where` passes a
/// limit, or the search is abandoned.
pub struct Search<'a> {
    archive: &'a Archive,
    criteria: Criteria,
    journal: Option<&'a Journal>,
    progress: Box<dyn Fn(u64, u64) + 'a>,
    message_ids: bool,
    tests_contents: bool,
    purpose: Purpose,
}

#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Reading,
    Acting,
    Erasing,
    Snapshot,
}

#[derive(Debug, Default)]
#[must_use = "the answer is incomplete if something was unreadable"]
pub struct Coverage {
    /// The answer is incomplete unless this is empty.
    pub unreadable: Vec<ReadError>,
    /// The batches among those that have no index.
    pub unreadable_batches: Vec<BatchKey>,
    /// How many bodies are not what their messages declare, and were tested as raw bytes.
    pub undecodable: u64,
    /// Those of them that did not match as raw bytes.
    pub undecided: IdSet,
    /// Index objects that could not be used. They cost time, and change no answer.
    pub bypassed_indexes: Vec<ReadError>,
    /// When its oldest snapshot was taken, if it used any.
    pub as_of: Option<Timestamp>,
}

#[derive(Debug)]
struct Results {
    pub hits: Vec<Hit>,
    /// How many messages match, whatever the limit.
    pub total: u64,
    pub coverage: Coverage,
}

/// The first matches in some order.
pub struct Sorted {
    /// How many messages match, whatever the limit.
    pub total: u64,
    sorter: Sorter,
    limit: usize,
}

impl Sorted {
    pub fn hits(self) -> io::Result<impl Iterator<Item = io::Result<Hit>>> {
        Ok(self.sorter.finish()?.take(self.limit))
    }
}

/// By time of death.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Order {
    OldestFirst,
    NewestFirst,
}

impl<'a> Search<'a> {
    pub fn new(archive: &'a Archive, filter: &Filter) -> Result<Self, BadFilter> {
        Ok(Search {
            archive,
            criteria: Criteria::new(filter)?,
            journal: None,
            progress: Box::new(|_, _| ()),
            message_ids: true,
            tests_contents: filter.tests_contents(),
            purpose: Purpose::Reading,
        })
    }

    /// `progress` is told how many records are done, and how many there are.
    pub fn with_progress(self, progress: impl Fn(u64, u64) + 'a) -> Self {
        Search { progress: Box::new(progress), ..self }
    }

    /// For a replay or a dismissal. It takes the states from `journal`, and marks the hits whose
    /// state is uncertain.
    pub fn to_act_on(self, journal: &'a Journal) -> Self {
        Search { journal: Some(journal), purpose: Purpose::Acting, ..self }
    }

    /// It lists every batch for itself, and also sees those that count as expired.
    pub fn to_erase(self, journal: &'a Journal) -> Self {
        Search { journal: Some(journal), purpose: Purpose::Erasing, ..self }
    }

    pub fn matcher(&self) -> Matcher<'_> {
        Matcher { archive: self.archive, criteria: &self.criteria }
    }

    /// Takes the states from `journal`, instead of loading it again.
    pub fn with_journal(self, journal: &'a Journal) -> Self {
        Search { journal: Some(journal), ..self }
    }

    /// Interprets no record that was stored uninterpreted, since that may be what crashed the daemon.
    /// Unless an index has it, such a record seems to have died in 1970.
    pub fn in_daemon(mut self, is_in_daemon: bool) -> Self {
        self.criteria.is_in_daemon = is_in_daemon;
        self
    }

    /// An error once there is no point in going on.
    fn check_running(&self) -> Result<(), ReadError> {
        let failure = self.criteria.content.as_ref().and_then(|test| test.failure());
        failure
            .map_or(self.archive.check_wanted(), |cause| Err(ReadError::Stopped(cause.to_owned())))
    }

    /// Hits that are only counted can do without their message ids, the one part that allocates.
    pub fn with_message_ids(self, message_ids: bool) -> Self {
        Search { message_ids, ..self }
    }

    /// Streams the matches, in no particular order.
    pub fn for_each(&self, mut take: impl FnMut(Hit)) -> Result<Coverage, ReadError> {
        scan::run(self, Wanted::HITS, &mut |found, _| take(found.into_hit()))
    }

    /// Like [`Search::for_each`], and quicker for one who keeps no hit.
    pub fn visit(&self, mut take: impl FnMut(&Hit)) -> Result<Coverage, ReadError> {
        scan::run(self, Wanted::HITS, &mut |found, _| match self.message_ids {
            true => take(&found.into_hit()),
            false => take(&found.hit),
        })
    }

    /// Like [`Search::for_each`], with each whole record. It reads far more.
    pub fn for_each_record(
        &self,
        mut take: impl FnMut(Hit, &Record),
    ) -> Result<Coverage, ReadError> {
        scan::run(self, Wanted { records: true, ..Wanted::HITS }, &mut |found, record| {
            take(found.into_hit(), record.expect("it was asked for"))
        })
    }

    /// Only counts the matches.
    pub fn count(self) -> Result<(Sorted, Coverage), ReadError> {
        let mut total = 0;
        let coverage = self.with_message_ids(false).visit(|_| total += 1)?;
        Ok((Sorted { total, sorter: Sorter::new(Order::OldestFirst), limit: 0 }, coverage))
    }

    /// The first `limit` matches in `order`: chosen in memory if the limit is small, and otherwise
    /// sorted on disk. `preview` sees each of them beforehand, in no particular order.
    pub fn sorted(
        &self,
        order: Order,
        limit: usize,
        mut preview: impl FnMut(&Hit),
    ) -> Result<(Sorted, Coverage), ReadError> {
        let mut sorted = Sorted { total: 0, sorter: Sorter::new(order), limit };
        let mut add = |hit| {
            preview(&hit);
            sorted.total += 1;
            sorted.sorter.push(hit);
        };
        if limit > RUN_HITS {
            let coverage = self.for_each(add)?;
            return Ok((sorted, coverage));
        }
        let Results { hits, total, coverage } = self.list(order, limit, |_| true)?;
        hits.into_iter().for_each(&mut add);
        Ok((Sorted { total, ..sorted }, coverage))
    }

    /// The first `limit` in `order` of the matches that `keep` takes. Memory grows with the limit,
    /// and not with the matches. The total counts those that `keep` leaves out too.
    fn list(
        &self,
        order: Order,
        limit: usize,
        mut keep: impl FnMut(&Hit) -> bool,
    ) -> Result<Results, ReadError> {
        let mut hits = Vec::new();
        let mut total = 0;
        let mut cutoff = None;
        let wanted = Wanted { newest_first: order == Order::NewestFirst, ..Wanted::HITS };
        let coverage = scan::run(self, wanted, &mut |found, _| {
            total += 1;
            let hit = &*found.hit;
            if keep(hit) && cutoff.as_ref().is_none_or(|last| order.compare(hit, last).is_lt()) {
                hits.push(found.into_hit());
            }
            if hits.len() > limit.saturating_add(limit / 4) {
                hits.select_nth_unstable_by(limit, |a, b| order.compare(a, b));
                cutoff = hits.drain(limit..).next();
            }
        })?;
        hits.sort_unstable_by(|a, b| order.compare(a, b));
        hits.truncate(limit);
        Ok(Results { hits, total, coverage })
    }
}

impl Order {
    pub fn compare(self, a: &Hit, b: &Hit) -> Ordering {
        let as_archived = || a.archive_order().cmp(&b.archive_order());
        match self {
            Order::OldestFirst => a.died_at.cmp(&b.died_at).then_with(as_archived),
            Order::NewestFirst => Order::OldestFirst.compare(b, a),
        }
    }
}
