//! What one queue holds right now, as far as a question needs it, and which of it is indexed.

use std::ops::Range;

use foldhash::HashSet;
use itertools::Itertools;

use super::name::{SegmentKey, State};
use super::{Block, QueueIndexes, segment};
use crate::archive::id::BatchName;
use crate::archive::keys::QueuePath;
use crate::archive::listing::{DAY_MILLIS, Listed, Span, midnight};
use crate::archive::{Archive, ReadError};
use crate::message::diagnosis::MAX_DEATH_LEAD;
use crate::parallel;
use crate::store::{Object, StoreError};

/// A page holds 1000 keys, which leaves room for some that were not expected.
const BATCHES_PER_LISTING: u64 = 900;

/// Each batch is a present member of one of `blocks`, or is in `unindexed`.
#[derive(Default)]
pub struct Catalog {
    pub blocks: Vec<Block>,
    /// Oldest first.
    pub unindexed: Vec<Listed>,
    /// Objects among the batches that are not named like one.
    pub strays: Vec<String>,
    /// Why some indexes could not be used.
    pub bypassed: Vec<ReadError>,
}

/// What a question is about. A catalog may hold more.
#[derive(Clone, Debug, PartialEq)]
pub struct Window {
    /// In Unix milliseconds.
    pub archived_from: i64,
    /// In Unix seconds.
    pub deaths: Range<i64>,
    pub checked: Checked,
    /// For one who needs every summary, and has the memory: it takes far fewer requests.
    pub with_summaries: bool,
}

/// Which batches must be seen in the store, even where a closed segment vouches for them.
#[derive(Clone, Debug, PartialEq)]
pub enum Checked {
    None,
    These(Vec<BatchName>),
    /// Those of every segment that the question needs.
    All,
    /// No segment stands in for a listing at all.
    Everything,
}

/// The requests that a catalog takes.
struct Plan<'a> {
    from: i64,
    /// Each says whether it stands in for a listing.
    segments: Vec<(&'a SegmentKey, bool)>,
    listings: Vec<Span>,
    /// Where to look for what has expired.
    trusted: Option<Span>,
    /// Closed, and of no interest.
    skipped: Vec<Span>,
}

/// All that the store holds in some spans.
#[derive(Default)]
struct Seen {
    spans: Vec<Span>,
    batches: HashSet<Listed>,
    strays: Vec<String>,
}

impl Window {
    pub const EVERYTHING: Window = Window {
        archived_from: 0,
        deaths: i64::MIN..i64::MAX,
        checked: Checked::None,
        with_summaries: false,
    };

    /// Where else the first copy of an undated record may lie, if anywhere.
    pub fn for_first_copies(&self, queue: &QueuePath) -> Option<Self> {
        let since = queue
            .source()
            .longest_stay()
            .map_or(i64::MIN, |stay| self.deaths.start.saturating_sub(stay.as_secs()));
        (since < self.deaths.start)
            .then(|| Window { deaths: since..self.deaths.end, ..self.clone() })
    }

    fn earliest_archiving(&self) -> i64 {
        let by_death = self.deaths.start.saturating_sub(MAX_DEATH_LEAD.as_secs());
        self.archived_from.max(by_death.saturating_mul(1000))
    }

    pub(super) fn needs(&self, key: &SegmentKey) -> bool {
        key.span.end > self.earliest_archiving()
            && (key.state != State::Closed
                || self.checked == Checked::Everything
                || *key.deaths.end() >= self.deaths.start && *key.deaths.start() < self.deaths.end)
    }
}

impl Catalog {
    /// Keeps up to about `readers` requests in flight.
    pub fn load(
        archive: &Archive,
        indexes: &QueueIndexes,
        window: &Window,
        readers: usize,
    ) -> Result<Self, StoreError> {
        let mut catalog = Catalog::default();
        let mut relisted;
        let mut indexes = indexes;
        let mut failed = Vec::new();
        loop {
            let plan = Plan::new(indexes, window);
            let (heads, seen) = parallel::both(
                || {
                    parallel::map(&plan.segments, readers, |it| {
                        segment::blocks(archive, it.0, window.with_summaries)
                    })
                },
                || plan.list(archive, indexes, readers),
            );
            if heads.iter().all(Result::is_ok) {
                catalog.fill(&plan, heads.into_iter().flatten(), seen?);
                return Ok(catalog);
            }
            // Most often an indexer has just replaced it, and a new listing shows by what.
            for ((key, _), head) in plan.segments.iter().zip(heads) {
                let Err(error) = head else { continue };
                failed.push((*key).clone());
                catalog.bypassed.extend((!error.is_not_found()).then_some(error));
            }
            let queue = indexes.queue.clone();
            relisted = QueueIndexes::of(archive, &queue).unwrap_or(QueueIndexes::none(queue));
            relisted.segments.retain(|key| !failed.contains(key));
            indexes = &relisted;
        }
    }

    fn fill(&mut self, plan: &Plan, heads: impl Iterator<Item = Vec<Block>>, mut seen: Seen) {
        for (&(key, is_trusted), mut blocks) in plan.segments.iter().zip(heads) {
            let listed = Vec::from_iter(seen.spans.iter().filter(|span| key.overlaps(span)));
            for member in blocks.iter_mut().flat_map(|block| &mut block.members) {
                let time = member.batch.key.name.millis();
                member.is_present = match listed.iter().any(|span| span.contains(&time)) {
                    true => seen.batches.remove(&member.batch),
                    false => is_trusted && time >= plan.from,
                };
            }
            self.blocks.extend(blocks.into_iter().filter(Block::has_present));
        }
        seen.batches
            .retain(|it| !plan.skipped.iter().any(|span| span.contains(&it.key.name.millis())));
        self.unindexed = seen.batches.into_iter().sorted_by_key(|it| it.key.name).collect();
        self.strays = seen.strays;
    }

    /// Leaves out the batches that are `known`.
    pub fn without(&mut self, known: &HashSet<BatchName>) {
        if known.is_empty() {
            return;
        }
        let members = self.blocks.iter_mut().flat_map(|block| &mut block.members);
        members.for_each(|member| member.is_present &= !known.contains(&member.batch.key.name));
        self.blocks.retain(Block::has_present);
        self.unindexed.retain(|batch| !known.contains(&batch.key.name));
    }
}

impl<'a> Plan<'a> {
    fn new(indexes: &'a QueueIndexes, window: &Window) -> Self {
        let from = window.earliest_archiving();
        let is_marked =
            |key: &SegmentKey| indexes.marks.iter().any(|it| key.span.contains(&it.millis));
        let mut trusted = QueueIndexes::disjoint(indexes.segments.iter().filter(|key| {
            key.state == State::Closed
                && window.checked != Checked::Everything
                && !is_marked(key)
                && !(window.checked == Checked::All && window.needs(key))
        }));
        trusted.retain(|key| key.span.end > from);
        let needed = indexes
            .segments
            .iter()
            .filter(|key| window.needs(key) || is_marked(key) && key.span.end > from);
        let segments = Vec::from_iter(needed.map(|key| (key, trusted.contains(&key))));

        let mut listings = Vec::new();
        let mut at = from;
        for key in &trusted {
            listings.extend(split(at..key.span.start, &segments));
            at = key.span.end;
        }
        listings.extend(split(at..i64::MAX, &segments));
        let relied_on = || segments.iter().filter(|it| it.1).map(|it| &it.0.span);
        if let Checked::These(names) = &window.checked {
            let times = names.iter().map(|name| name.millis());
            let times = times.filter(|time| relied_on().any(|span| span.contains(time)));
            listings
                .extend(times.map(midnight).unique().map(|day| day.max(from)..day + DAY_MILLIS));
        }
        let start = relied_on().map(|span| span.start.max(from)).min();
        let end = relied_on().map(|span| span.end).max();
        let skipped = trusted.iter().filter(|key| !window.needs(key)).map(|key| key.span.clone());
        let (trusted, skipped) = (start.zip(end).map(|(start, end)| start..end), skipped.collect());
        Plan { from, segments, listings, trusted, skipped }
    }

    fn list(
        &self,
        archive: &Archive,
        QueueIndexes { queue, .. }: &QueueIndexes,
        readers: usize,
    ) -> Result<Seen, StoreError> {
        let whole = self.listings.iter().map(|span| (span, false));
        let requests = Vec::from_iter(whole.chain(self.trusted.iter().map(|span| (span, true))));
        let first_written = self.segments.iter().filter(|it| it.1).map(|it| it.0.first_written);
        let first_written = first_written.fold(i64::MAX, i64::min);
        let list = |&(span, only_oldest): &(&Span, bool)| match only_oldest {
            true => archive.oldest_in(queue, span.clone(), first_written),
            false => Ok((archive.objects_in(queue, span.clone()).try_collect()?, span.end)),
        };
        let mut seen = Seen::default();
        parallel::for_each(&requests, readers, list, |(span, _), listed| {
            listed.map(|(objects, end)| seen.add(span.start..end, objects))
        })?;
        Ok(seen)
    }
}

impl Seen {
    fn add(&mut self, span: Span, objects: Vec<Object>) {
        self.spans.push(span);
        for listed in objects.into_iter().map(Listed::parse) {
            match listed {
                Ok(batch) => drop(self.batches.insert(batch)),
                Err(stray) => self.strays.push(stray),
            }
        }
    }
}

/// Cuts `span` where its segments say that a page is full, so that its pages come side by side.
fn split(span: Span, segments: &[(&SegmentKey, bool)]) -> Vec<Span> {
    let mut cuts = vec![span.start];
    let mut batches = 0;
    let inside = segments.iter().map(|it| it.0).filter(|key| span.contains(&key.span.start));
    for key in inside.sorted_by_key(|key| key.span.start) {
        if batches > 0 && batches + key.batches > BATCHES_PER_LISTING {
            cuts.push(key.span.start);
            batches = 0;
        }
        batches += key.batches;
    }
    let ends = cuts.into_iter().chain([span.end]).tuple_windows();
    ends.map(|(start, end)| start..end).filter(|span| !span.is_empty()).collect()
}
