//! Decides which segments a queue should have. It does no I/O.
//!
//! It is told, in the order of time, of the segments that still hold and of the batches that need
//! one, and packs neighbours together until a segment is full.

use super::name::{SegmentKey, State};
use crate::archive::keys::{self, QueuePath};
use crate::archive::listing::{Listed, Span};

/// What one segment is made from, which bounds the memory that it takes to build.
const SEGMENT_BYTES: u64 = 3 << 20;
const SEGMENT_RECORDS: u64 = 32 << 10;

/// A segment to write.
#[derive(Debug, Default)]
pub struct Job {
    pub span: Span,
    pub is_closed: bool,
    pub has_strays: bool,
    /// It takes over all that these hold.
    pub merged: Vec<SegmentKey>,
    pub batches: Vec<Listed>,
}

pub struct Grouping<'a> {
    queue: &'a QueuePath,
    closed_before: i64,
    /// Where the next closed span starts, so that no gap is left. `None` is at its first batch.
    start: Option<i64>,
    group: Option<Job>,
    bytes: u64,
    records: u64,
    pub strays: Vec<String>,
    pub jobs: Vec<Job>,
    /// In the segments that stay as they are.
    pub kept_records: u64,
}

impl<'a> Grouping<'a> {
    pub fn new(queue: &'a QueuePath, start: Option<i64>, closed_before: i64) -> Self {
        let (strays, jobs) = Default::default();
        let group = None;
        Grouping {
            queue,
            closed_before,
            start,
            group,
            bytes: 0,
            records: 0,
            strays,
            jobs,
            kept_records: 0,
        }
    }

    pub fn add_segment(&mut self, key: &SegmentKey) {
        // What a partial one lacks is known only from a listing, so it joins no other.
        let bytes = if key.state == State::Partial { SEGMENT_BYTES + 1 } else { key.size };
        self.make_room(key.span.clone(), bytes, key.records).merged.push(key.clone());
    }

    /// `bytes` is about what it will take in a segment.
    pub fn add_batch(&mut self, batch: Listed, bytes: u64) {
        let time = batch.key.name.millis();
        self.make_room(time..time + 1, bytes, batch.key.records.into()).batches.push(batch);
    }

    pub fn finish(&mut self) {
        self.end_group(i64::MAX);
    }

    fn make_room(&mut self, span: Span, bytes: u64, records: u64) -> &mut Job {
        let is_closed = span.start < self.closed_before;
        let is_full =
            self.bytes + bytes > SEGMENT_BYTES || self.records + records > SEGMENT_RECORDS;
        // The batches of one millisecond stay together, since a span cannot part them.
        let is_over =
            |group: &Job| span.start >= group.span.end && (is_full || group.is_closed != is_closed);
        if self.group.as_ref().is_some_and(is_over) {
            self.end_group(span.start);
        }
        self.bytes += bytes;
        self.records += records;
        let start = self.start.filter(|_| is_closed).unwrap_or(span.start);
        let group = self.group.get_or_insert_with(|| Job {
            span: start..start,
            is_closed,
            ..Job::default()
        });
        group.span.end = span.end;
        group
    }

    /// `next` is the time of what follows.
    fn end_group(&mut self, next: i64) {
        let Some(mut job) = self.group.take() else { return };
        (self.bytes, self.records) = (0, 0);
        let has_strays = |span: &Span| {
            let [start, end] = [span.start, span.end].map(|at| keys::boundary(self.queue, at));
            self.strays.iter().any(|key| (&start..&end).contains(&key))
        };
        if let ([only], []) = (&job.merged[..], &job.batches[..]) {
            let is_right = only.span == job.span
                && (only.state == State::Closed || !job.is_closed)
                && !has_strays(&only.span);
            if is_right || only.state == State::Partial {
                self.start = Some(only.span.end);
                return self.kept_records += only.records;
            }
        }
        if job.is_closed {
            job.span.end = job.span.end.max(next.min(self.closed_before));
        }
        job.has_strays = has_strays(&job.span);
        self.start = Some(job.span.end);
        self.jobs.push(job);
    }
}
