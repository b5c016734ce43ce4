//! A value that is costly to make, shared by those for whom it is recent enough.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// With the time at which its making began.
pub struct Recent<T>(Mutex<Option<(Instant, T)>>);

/// How recent a value must be.
#[derive(Clone, Copy)]
pub struct Freshness {
    asked_at: Instant,
    max_age: Duration,
}

impl Freshness {
    /// Counted from now, however long the asker then has to wait.
    pub fn within(max_age: Duration) -> Self {
        Freshness { asked_at: Instant::now(), max_age }
    }

    fn admits(self, made_at: Instant) -> bool {
        made_at + self.max_age >= self.asked_at
    }
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Recent(Mutex::new(None))
    }
}

impl<T: Clone> Recent<T> {
    /// Whoever asks while it is being made waits for it.
    pub fn get(&self, wanted: Freshness, make: impl FnOnce() -> T) -> T {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        known.take_if(|(made_at, _)| !wanted.admits(*made_at));
        known.get_or_insert_with(|| (Instant::now(), make())).1.clone()
    }

    /// Frees the value unless it is recent enough. It never waits.
    pub fn drop_unless(&self, wanted: Freshness) {
        if let Ok(mut known) = self.0.try_lock() {
            known.take_if(|(made_at, _)| !wanted.admits(*made_at));
        }
    }
}
