//! The hits of one queue, in about a third of the memory that they take by themselves.

use std::borrow::Cow;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::criteria::Criteria;
use super::hit::Found;
use super::withholding::Withholder;
use super::{Cause, CauseMemo, Hit};
use crate::archive::id::RecordId;
use crate::archive::journal::{Journal, State};
use crate::archive::keys::BatchKey;
use crate::message::lineage::Links;

const CHUNK_ROWS: usize = 4096;
/// A guess at what the texts of a cause, or the boxes of a whole hit, take.
const HEAP_BYTES: usize = 256;

#[derive(Default)]
pub struct HitTable {
    /// By their last death.
    chunks: Vec<Chunk>,
    sample_of: SampleOf,
    bytes: usize,
}

/// Where each cause is among the samples of the last chunk.
type SampleOf = (HashMap<Arc<Cause>, u16>, CauseMemo<u16>);

#[derive(Default)]
struct Chunk {
    rows: Vec<Row>,
    /// One after another.
    message_ids: String,
    /// With the first delivery tag of each.
    batches: Vec<(Arc<BatchKey>, u64)>,
    /// One hit for each cause, which lends what its rows leave out.
    samples: Vec<Hit>,
    /// The few that have more than a row holds.
    whole: Vec<Hit>,
    deaths: Option<(i64, i64)>,
}

struct Row {
    job: u64,
    died_at: u32,
    size: u32,
    line: u32,
    message_id_start: u32,

    batch: u16,
    sample: u16,
    state: State,
    /// 0 for none.
    message_id_length: u8,
    has_job: bool,
    uninterpreted: bool,
}

impl HitTable {
    pub fn least_bytes(hits: usize) -> usize {
        hits * size_of::<Row>()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(&mut self, hit: Hit) {
        if self.chunks.last().is_none_or(|it| it.rows.len() + it.whole.len() == CHUNK_ROWS) {
            self.chunks.last_mut().map(Chunk::finish);
            // Growing step by step would leave holes in the heap.
            let id_bytes = self.chunks.last().map_or(0, |it| it.message_ids.len());
            let rows = Vec::with_capacity(if self.chunks.is_empty() { 0 } else { CHUNK_ROWS });
            let message_ids = String::with_capacity(id_bytes);
            self.chunks.push(Chunk { rows, message_ids, ..Chunk::default() });
            self.sample_of = Default::default();
        }
        self.bytes += self.chunks.last_mut().map_or(0, |it| it.push(hit, &mut self.sample_of));
    }

    pub fn finish(&mut self) {
        self.chunks.last_mut().map(Chunk::finish);
        self.chunks.sort_by_key(|chunk| chunk.deaths.map(|it| it.1));
    }

    /// Hands over the matches, roughly by their time of death.
    pub fn for_each(
        &self,
        (criteria, journal, withholder): (&Criteria, &Journal, &Withholder),
        newest_first: bool,
        take: &mut dyn FnMut(Found),
    ) {
        let mut offer = |hit: &Hit, message_id: Option<&[u8]>| {
            if criteria.admits_hit(hit, journal) {
                take(Found { hit: Cow::Borrowed(hit), message_id });
            }
        };
        let is_wanted =
            |it: &&Chunk| it.deaths.is_some_and(|it| criteria.admits_deaths(it.0, it.1));
        for chunk in in_order(&self.chunks, newest_first).filter(is_wanted) {
            // A copy of its own, since other threads would fight over the count of a shared one.
            let admitted = |hit: &Hit| {
                let is_withheld = withholder.applies_to(&hit.cause);
                let cause = if is_withheld { hit.cause.withheld() } else { (*hit.cause).clone() };
                let hit = criteria.admits_cause(&cause).then(|| hit.clone())?;
                Some((Hit { cause: Arc::new(cause), ..hit }, is_withheld))
            };
            let mut samples = Vec::from_iter(chunk.samples.iter().map(admitted));
            for row in in_order(&chunk.rows, newest_first) {
                if let Some((hit, is_withheld)) = &mut samples[usize::from(row.sample)] {
                    let message_id = chunk.fill(hit, row);
                    if *is_withheld {
                        withholder.link(hit, || str::from_utf8(message_id?).ok());
                    }
                    offer(hit, message_id.filter(|_| !*is_withheld));
                }
            }
            for (mut hit, is_withheld) in chunk.whole.iter().filter_map(admitted) {
                let message_id = hit.message_id.take();
                if is_withheld {
                    withholder.link(&mut hit, || message_id.as_deref());
                }
                offer(&hit, message_id.as_deref().filter(|_| !is_withheld).map(str::as_bytes));
            }
        }
    }
}

fn in_order<T>(items: &[T], reversed: bool) -> impl Iterator<Item = &T> {
    (0..items.len()).map(move |at| &items[if reversed { items.len() - 1 - at } else { at }])
}

impl Chunk {
    /// Returns about how many bytes that took.
    fn push(&mut self, mut hit: Hit, (by_content, by_address): &mut SampleOf) -> usize {
        let died_at = hit.died_at.as_second();
        let (first, last) = self.deaths.unwrap_or((died_at, died_at));
        self.deaths = Some((first.min(died_at), last.max(died_at)));
        hit.indexed_in = None;
        let id_bytes = hit.message_id.as_deref().map_or(0, str::len);
        let is_plain = hit.copies() == 1
            && hit.links.as_ref().is_none_or(|it| it.previous.is_none())
            && hit.message_id.as_deref() != Some("");
        let (true, Ok(died_at), Ok(size), Ok(message_id_length)) =
            (is_plain, died_at.try_into(), hit.size.try_into(), id_bytes.try_into())
        else {
            self.whole.push(hit);
            return size_of::<Hit>() + HEAP_BYTES + id_bytes;
        };
        let mut bytes = size_of::<Row>() + id_bytes;
        if self.batches.last().is_none_or(|it| it.0.name != hit.id.batch) {
            self.batches.push((hit.batch.clone(), hit.batch_sequence));
            bytes += 2 * size_of::<BatchKey>();
        }
        let (message_id, job) = (hit.message_id.take(), hit.links.take().and_then(|it| it.job));
        let next = self.samples.len() as u16;
        let sample = by_address.get(&hit.cause).unwrap_or_else(|| {
            let sample = *by_content.entry(hit.cause.clone()).or_insert(next);
            by_address.insert(&hit.cause, sample);
            sample
        });
        self.rows.push(Row {
            died_at,
            job: job.unwrap_or_default(),
            size,
            line: hit.id.line,
            message_id_start: self.message_ids.len() as u32,
            message_id_length,
            batch: (self.batches.len() - 1) as u16,
            sample,
            state: hit.state,

            has_job: job.is_some(),
            uninterpreted: hit.uninterpreted,
        });
        self.message_ids.extend(message_id);
        if sample == next {
            bytes += size_of::<Hit>() + size_of::<Cause>() + HEAP_BYTES;

            self.samples.push(hit);
        }
        bytes
    }

    fn finish(&mut self) {
        self.rows.shrink_to_fit();
        self.message_ids.shrink_to_fit();
    }

    /// Makes `hit` that of `row`, but for the message id, which it returns.
    fn fill(&self, hit: &mut Hit, row: &Row) -> Option<&[u8]> {
        let (batch, sequence) = &self.batches[usize::from(row.batch)];
        if hit.id.batch != batch.name {
            (hit.batch, hit.batch_sequence) = (batch.clone(), *sequence);
        }
        hit.id = RecordId { batch: batch.name, line: row.line };
        hit.died_at = Timestamp::from_second(row.died_at.into()).unwrap_or_default();
        (hit.size, hit.state, hit.uninterpreted) = (row.size.into(), row.state, row.uninterpreted);
        let links = Links { previous: None, replays: 0, job: Some(row.job) };
        match &mut hit.links {
            Some(known) if row.has_job => **known = links,
            known => *known = row.has_job.then(|| Box::new(links)),
        }
        let (start, length) = (row.message_id_start as usize, usize::from(row.message_id_length));
        // Unlike slicing a string, it does not touch the text, which most questions never need.
        (length > 0).then(|| &self.message_ids.as_bytes()[start..start + length])
    }
}
