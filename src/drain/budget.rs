//! A number of bytes that threads borrow from and wait for.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Those that wait are woken once for this many bytes. Once for each small message costs a tenth of the CPU.
const WAKE_BYTES: u64 = 512 << 10;

#[derive(Default)]
pub struct Budget {
    usage: Mutex<Usage>,
    freed: Condvar,
}

#[derive(Default)]
struct Usage {
    used: u64,
    /// The part of `used` that is not expected back soon.
    stuck: u64,
    waiting: usize,
}

/// Gives its bytes back when dropped.
pub struct Permit {
    budget: Arc<Budget>,
    bytes: u64,
    stuck: AtomicBool,
}

impl Usage {
    /// When waiting would free nothing, one request may pass the limit, or it would wait for ever.
    fn admits(&self, bytes: u64, limit: u64) -> bool {
        self.used == self.stuck && self.stuck < limit || self.used.saturating_add(bytes) <= limit
    }
}

impl Budget {
    pub fn admits(&self, bytes: u64, limit: u64) -> bool {
        self.lock().admits(bytes, limit)
    }

    pub fn acquire(self: &Arc<Self>, bytes: u64, limit: u64, patience: Duration) -> Option<Permit> {
        let mut usage = self.lock();
        if !usage.admits(bytes, limit) {
            usage.waiting += 1;
            let wait = self.freed.wait_timeout_while(usage, patience, |s| !s.admits(bytes, limit));
            usage = wait.unwrap_or_else(PoisonError::into_inner).0;
            usage.waiting -= 1;
        }
        usage.admits(bytes, limit).then(|| {
            usage.used += bytes;
            Permit { budget: self.clone(), bytes, stuck: false.into() }
        })
    }

    /// Counts bytes that are there whether they fit or not.
    pub fn charge(self: &Arc<Self>, bytes: u64) -> Permit {
        self.lock().used += bytes;
        Permit { budget: self.clone(), bytes, stuck: false.into() }
    }

    fn lock(&self) -> MutexGuard<'_, Usage> {
        self.usage.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Permit {
    /// Gives back what it has beyond `bytes`.
    pub fn shrink_to(&mut self, bytes: u64) {
        let freed = self.bytes.saturating_sub(bytes);
        self.bytes -= freed;
        let mut usage = self.budget.lock();
        usage.used -= freed;
        if *self.stuck.get_mut() {
            usage.stuck -= freed;
        }
        let frees_much = (usage.used + freed) / WAKE_BYTES != usage.used / WAKE_BYTES;
        if usage.waiting > 0 && (frees_much || usage.used == usage.stuck) {
            self.budget.freed.notify_all();
        }
    }

    pub fn mark_stuck(&self) {
        if !self.stuck.swap(true, Ordering::Relaxed) {
            self.budget.lock().stuck += self.bytes;
            self.budget.freed.notify_all();
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
