//! Gathers settled batches, so that one receipt covers many.

use std::time::{Duration, Instant};

use crate::archive::receipt::Settled;

const INTERVAL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Receipts {
    waiting: Vec<Settled>,
    waiting_since: Option<Instant>,
    writing: usize,
}

impl Receipts {
    pub fn add(&mut self, batches: impl IntoIterator<Item = Settled>) {
        for settled in batches {
            self.waiting_since.get_or_insert_with(Instant::now);
            self.waiting.push(settled);
        }
    }

    /// The receipts to write now, one for each partition.
    pub fn take_due(&mut self, hurry: bool) -> Vec<Vec<Settled>> {
        if self.waiting_since.take_if(|since| hurry || since.elapsed() >= INTERVAL).is_none() {
            return Vec::new();
        }
        let mut waiting = std::mem::take(&mut self.waiting);
        waiting.sort_by_cached_key(|settled| settled.batch.partition());
        let partitions = waiting.chunk_by(|a, b| a.batch.partition() == b.batch.partition());
        let due: Vec<_> = partitions.map(<[Settled]>::to_vec).collect();
        self.writing += due.len();
        due
    }

    /// `unwritten` gets another try with the next receipt.
    pub fn done(&mut self, unwritten: Vec<Settled>) {
        self.writing -= 1;
        self.add(unwritten);
    }

    pub fn is_writing(&self) -> bool {
        self.writing > 0
    }
}
