//! A queue's record of returned messages, kept on disk so that it outlives a crash.
//!
//! A quorum queue deletes a message at its 21st return. One that we received whole is safe in the
//! spool; the danger is to those that were still on their way. Returned messages go back to the
//! head of the queue, so counting finished messages tells when each return has been worked off.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::protocol::Time;

pub const MAX_WINDOW: u32 = 10_000;
/// From this many returns on, only one message at a time is put at risk.
const CAREFUL_RETURNS: usize = 5;
/// No message is taken again after this many, which leaves a few tries to the operator.
const MAX_RETURNS: usize = 17;
/// Pauses grow so that trouble that passes heals by itself, within the broker's limit.
const PAUSE_SECONDS: [u64; 4] = [60, 600, 3600, 6 * 3600];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// How many messages a crash would return now, at most; 0 if all of them are in the spool.
    pub exposed: u32,
    finished: u64,
    /// For each return, the value of `finished` at which its last message will be through.
    returns: Vec<u64>,
    /// Since a message was last stored.
    crashes: u32,
    /// Sessions in a row that put messages at risk and received none whole.
    fruitless: u32,
    paused_until: Option<Time>,
}

impl Ledger {
    /// Call on a ledger read from disk: what is still exposed there was lost to a crash.
    pub fn recover(&mut self, now: Time, limit: u32) {
        if self.exposed > 0 {
            self.crashes += 1;
            self.note_return(now, self.crashes > limit, limit);
        }
    }

    pub fn note_return(&mut self, now: Time, fruitless: bool, limit: u32) {
        self.returns.push(self.finished + u64::from(std::mem::take(&mut self.exposed)));
        self.fruitless += u32::from(fruitless);
        if self.returns_at_head() >= MAX_RETURNS {
            self.paused_until = Some(Time::MAX);
        } else if fruitless && let Some(pauses) = self.fruitless.checked_sub(limit) {
            let pause = PAUSE_SECONDS.get(pauses as usize).copied().map(Duration::from_secs);
            self.paused_until = Some(pause.map_or(Time::MAX, |pause| now + pause));
        }
    }

    pub fn note_stored(&mut self) {
        (self.crashes, self.fruitless) = (0, 0);
    }

    pub fn note_acked(&mut self, count: u64) {
        if !self.returns.is_empty() {
            self.finished += count;
        }
    }

    /// The broker may have missed the last `count` acknowledgements.
    pub fn take_back(&mut self, count: u64) {
        self.finished = self.finished.saturating_sub(count);
    }

    /// Drops the returns that are worked off even without the last `unheard` acknowledgements.
    pub fn prune(&mut self, unheard: u64) {
        let certain = self.finished.saturating_sub(unheard);
        self.returns.retain(|&through| through > certain);
        if self.returns.is_empty() {
            self.finished = 0;
        }
    }

    /// The queue has long been empty, so whatever was returned is gone.
    pub fn forget(&mut self) {
        *self = Ledger::default();
    }

    pub fn resume(&mut self) {
        self.paused_until = None;
    }

    pub fn paused_until(&self, now: Time) -> Option<Time> {
        self.paused_until.filter(|&until| until > now)
    }

    pub fn is_clean(&self) -> bool {
        self.returns.is_empty()
    }

    pub fn crashes(&self) -> u32 {
        self.crashes
    }

    /// Shrinks with each return, so that the stretch to be taken one at a time stays short.
    pub fn max_window(&self) -> u32 {
        match self.returns_at_head() {
            returns if returns >= CAREFUL_RETURNS || self.crashes > 0 => 1,
            returns => MAX_WINDOW >> (2 * returns),
        }
    }

    fn returns_at_head(&self) -> usize {
        self.returns.iter().filter(|&&through| through > self.finished).count()
    }
}
