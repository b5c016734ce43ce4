//! The requests of one kind: how many are under way, and when to try again after a failure.

use std::time::Duration;

use super::protocol::{Context, Trouble};
use crate::backoff::backoff;
use crate::drain::machine::Time;

const RETRY: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(10)];

#[derive(Debug, Default)]
pub struct Requests {
    pub under_way: usize,
    /// Rounds of failures in a row. Requests that were under way together are one round.
    pub failures: u32,
    trouble: Option<Trouble>,
    retry_at: Time,
}

impl Requests {
    /// Whether another may start now. After a failure they go one at a time.
    pub fn admit(&self, most: usize, now: Time) -> bool {
        now >= self.retry_at && self.under_way < if self.failures > 0 { 1 } else { most }
    }

    pub fn answered<M>(&mut self, trouble: Option<Trouble>, cx: &mut Context<M>) {
        self.under_way = self.under_way.saturating_sub(1);
        self.trouble = trouble;
        if trouble.is_none() {
            self.failures = 0;
        } else if cx.now >= self.retry_at {
            self.failures += 1;
            self.retry_at = cx.now + backoff(RETRY[0], RETRY[1], self.failures, cx.rng);
        }
    }

    /// SQS fails a request now and then, so a single failure is no trouble yet.
    pub fn trouble(&self) -> Option<Trouble> {
        self.trouble.filter(|&trouble| trouble == Trouble::Unavailable || self.failures > 1)
    }
}
