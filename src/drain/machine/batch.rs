//! The batch that is still taking messages, and when it is time to send it on.

use std::ops::Range;
use std::time::Duration;

use super::Context;
use super::protocol::Time;

/// The tail of a burst does not wait out the batch age. All queues must be quiet for this long,
/// because the broker serves busy ones in turns, and a pause on one of them means nothing.
const BURST_PAUSE: Duration = Duration::from_millis(50);
const BURST_MESSAGES: usize = 64;
/// So many batches fit in a window, which keeps reading, packing and uploading all busy.
const BATCHES_IN_WINDOW: u32 = 4;

#[derive(Debug)]
pub struct OpenBatch<M> {
    messages: Vec<M>,
    tags: Range<u64>,
    pub bytes: u64,
    pub interpret: bool,
    first_at: Time,
    last_at: Time,
    /// The batch before this one was full.
    in_burst: bool,
}

pub struct Sealed<M> {
    pub messages: Vec<M>,
    pub tags: Range<u64>,
    pub bytes: u64,
}

impl<M> OpenBatch<M> {
    pub fn new() -> Self {
        let (first_at, last_at) = (Time::ZERO, Time::ZERO);
        OpenBatch {
            messages: Vec::new(),
            tags: 0..0,
            bytes: 0,
            interpret: true,
            first_at,
            last_at,
            in_burst: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Tags must be consecutive: seal before skipping one.
    pub fn push(&mut self, tag: u64, bytes: u64, message: M, now: Time) {
        if self.messages.is_empty() {
            self.in_burst &= now < self.last_at + BURST_PAUSE * 10;
            (self.tags.start, self.first_at) = (tag, now);
        }
        (self.tags.end, self.last_at) = (tag + 1, now);
        self.bytes += bytes;
        self.messages.push(message);
    }

    pub fn is_full(&self, window: u32, cx: &Context<M>) -> bool {
        self.bytes >= cx.settings.max_batch_bytes
            || self.messages.len() as u32 >= window / BATCHES_IN_WINDOW
    }

    pub fn is_due(&self, cx: &Context<M>) -> bool {
        let burst =
            self.in_burst || self.messages.len() >= BURST_MESSAGES || cx.settings.until_empty;
        cx.now >= self.first_at + cx.settings.max_batch_age
            || burst && cx.now >= cx.last_delivery + BURST_PAUSE
    }

    pub fn seal(&mut self, full: bool) -> Option<Sealed<M>> {
        if self.messages.is_empty() {
            return None;
        }
        self.in_burst = full;
        let (messages, bytes) =
            (std::mem::take(&mut self.messages), std::mem::take(&mut self.bytes));
        Some(Sealed { messages, tags: self.tags.clone(), bytes })
    }
}
