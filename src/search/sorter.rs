//! Sorts any number of hits in little memory, by way of an unnamed temporary file.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Hit, Order};
use crate::archive::id::{BatchName, RecordId};
use crate::archive::journal::State;
use crate::message::lineage::Links;

/// About 12 MB. Tests take the same path with a few hits.
pub const RUN_HITS: usize = if cfg!(test) { 10 } else { 64 << 10 };
const PAGE_HITS: usize = if cfg!(test) { 3 } else { 256 };

pub struct Sorter {
    order: Order,
    held: Vec<Hit>,
    /// An error is kept for [`Sorter::finish`].
    spill: Option<io::Result<Spill>>,
}

struct Spill {
    file: File,
    /// Each is sorted, and made of pages that are read one at a time.
    runs: Vec<Vec<Range<u64>>>,
    /// One hit for each batch and cause, which lends the others what a [`Row`] leaves out.
    patterns: Vec<Hit>,
    pattern_of: HashMap<(BatchName, usize), usize>,
}

#[derive(Serialize, Deserialize)]
struct Row {
    pattern: usize,
    line: u32,
    died_at: i64,
    message_id: Option<Box<str>>,
    size: u64,
    uninterpreted: bool,
    state: State,
    later_copies: Box<[RecordId]>,
    links: Option<Box<Links<RecordId>>>,
}

impl Sorter {
    pub fn new(order: Order) -> Self {
        Sorter { order, held: Vec::new(), spill: None }
    }

    pub fn push(&mut self, hit: Hit) {
        if self.held.len() == RUN_HITS {
            self.sort();
            let spill = self.spill.take().unwrap_or_else(Spill::new);
            let run = self.held.drain(..);
            self.spill = Some(spill.and_then(|spill| spill.with_run(run)));
        }
        self.held.push(hit);
    }

    pub fn finish(mut self) -> io::Result<impl Iterator<Item = io::Result<Hit>>> {
        self.sort();
        let mut runs: Vec<Box<dyn Iterator<Item = _>>> =
            vec![Box::new(self.held.into_iter().map(Ok))];
        if let Some(mut spill) = self.spill.transpose().map_err(explain)? {
            let pages = std::mem::take(&mut spill.runs);
            let spill = Arc::new(spill);
            for pages in pages {
                let spill = spill.clone();
                let read = move |page| spill.read(page).map_err(explain);
                runs.push(Box::new(pages.into_iter().map(read).flatten_ok()));
            }
        }
        Ok(runs.into_iter().kmerge_by(move |a: &io::Result<Hit>, b: &io::Result<Hit>| {
            match (a, b) {
                (Ok(a), Ok(b)) => self.order.compare(a, b).is_lt(),
                _ => a.is_err(),
            }
        }))
    }

    fn sort(&mut self) {
        self.held.sort_unstable_by(|a, b| self.order.compare(a, b));
    }
}

impl Spill {
    fn new() -> io::Result<Self> {
        let file = tempfile::tempfile()?;
        Ok(Spill { file, runs: Vec::new(), patterns: Vec::new(), pattern_of: HashMap::default() })
    }

    fn with_run(mut self, sorted: impl Iterator<Item = Hit>) -> io::Result<Self> {
        let mut pages = Vec::new();
        for hits in &sorted.chunks(PAGE_HITS) {
            let rows: Vec<_> = hits.map(|hit| self.row(hit)).collect();
            let bytes = postcard::to_stdvec(&rows).map_err(io::Error::other)?;
            let start = self.file.stream_position()?;
            self.file.write_all(&bytes)?;
            pages.push(start..start + bytes.len() as u64);
        }
        self.runs.push(pages);
        Ok(self)
    }

    fn row(&mut self, hit: Hit) -> Row {
        let key = (hit.id.batch, Arc::as_ptr(&hit.cause).addr());
        let pattern = *self.pattern_of.entry(key).or_insert_with(|| {
            self.patterns.push(Hit {
                message_id: None,
                later_copies: Box::default(),
                ..hit.clone()
            });
            self.patterns.len() - 1
        });
        let Hit {
            id, died_at, message_id, size, uninterpreted, state, later_copies, links, ..
        } = hit;
        let line = id.line;
        let died_at = died_at.as_second();
        Row { pattern, line, died_at, message_id, size, uninterpreted, state, later_copies, links }
    }

    fn read(&self, page: Range<u64>) -> io::Result<Vec<Hit>> {
        let mut bytes = vec![0; (page.end - page.start) as usize];
        self.file.read_exact_at(&mut bytes, page.start)?;
        let rows: Vec<Row> = postcard::from_bytes(&bytes).map_err(io::Error::other)?;
        let hit = |row: Row| {
            let Row {
                pattern,
                line,
                died_at,
                message_id,
                size,
                uninterpreted,
                state,
                later_copies,
                links,
            } = row;
            let pattern = self.patterns[pattern].clone();
            let id = RecordId { line, ..pattern.id };
            let died_at = Timestamp::from_second(died_at).unwrap_or_default();
            Hit {
                id,
                died_at,
                message_id,
                size,
                uninterpreted,
                state,
                later_copies,
                links,
                ..pattern
            }
        };
        Ok(rows.into_iter().map(hit).collect())
    }
}

fn explain(error: io::Error) -> io::Error {
    let directory = std::env::temp_dir();
    io::Error::other(format!(
        "cannot sort this many matches in {}: {error}; set TMPDIR, or a --limit up to {RUN_HITS}",
        directory.display()
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::index::Cause;
    use crate::archive::keys::{BatchKey, QueuePath};
    use crate::archive::record::Place;

    fn hits(count: u32) -> Vec<Hit> {
        let (mut rng, queue) = (
            fastrand::Rng::with_seed(count.into()),
            QueuePath::new(crate::message::SourceKind::RabbitMq, "/", "a.dlq"),
        );
        let batches = [1, 2, 3].map(|second| {
            let name = queue.batch_name(Timestamp::from_second(second).unwrap());
            Arc::new(BatchKey { queue: queue.clone(), name, records: count, checksum: [0; 8] })
        });
        let causes = ["one", "another"].map(|description| {
            let (place, description) = (
                Place::named(crate::message::SourceKind::RabbitMq, ["test", "/", "a.dlq"]),
                description.into(),
            );
            Arc::new(Cause {
                place,
                origin_queue: None,
                reason: None,
                signature: None,
                message_type: None,
                exception: None,
                is_exception_class: false,
                description,
            })
        });
        let hit = |line| {
            let batch = rng.choice(&batches).unwrap().clone();
            let id = RecordId { batch: batch.name, line };
            Hit {
                id,
                batch,
                cause: rng.choice(&causes).unwrap().clone(),
                died_at: Timestamp::from_second(rng.i64(0..20)).unwrap(),
                message_id: rng.bool().then(|| format!("m-{line}").into()),
                size: rng.u64(..),
                uninterpreted: rng.bool(),
                state: rng.choice([State::Open, State::Replayed, State::Dismissed]).unwrap(),
                later_copies: vec![id; rng.usize(..3)].into(),
                links: rng
                    .bool()
                    .then(|| Links { previous: Some(id), replays: line, job: None }.into()),
                uncertainty: None,
                batch_sequence: 1,
                indexed_in: None,
            }
        };
        (1..=count).map(hit).collect()
    }

    #[test]
    fn hits_that_went_through_the_file_come_back_whole_and_in_order() {
        for count in [0, 9, 10, 11, 205] {
            for order in [Order::OldestFirst, Order::NewestFirst] {
                let (mut expected, mut sorter) = (hits(count), Sorter::new(order));
                expected.iter().for_each(|hit| sorter.push(hit.clone()));
                expected.sort_by(|a, b| order.compare(a, b));
                let sorted: Vec<_> = sorter.finish().unwrap().map(Result::unwrap).collect();
                assert_eq!(format!("{sorted:?}"), format!("{expected:?}"));
            }
        }
    }
}
