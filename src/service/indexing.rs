//! Keeps the indexes current from inside the daemon, on a thread that gives way to draining.

use std::collections::BTreeSet;
use std::num::NonZeroU16;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::archive::index::{Indexer, Tally, closed_before};
use crate::archive::keys::{BatchKey, QueuePath};
use crate::archive::{Archive, ReadError};

/// This many records within [`BURST_WINDOW`] are a burst, during which nothing is indexed.
const BURST_RECORDS: u64 = 2000;
const BURST_WINDOW: Duration = Duration::from_secs(2);
/// This many new records are indexed at the next quiet moment, without waiting for the interval.
const MANY_RECORDS: u64 = 10_000;
/// Every so many intervals it looks for what has expired.
const INTERVALS_PER_EXPIRY: u32 = 12;
/// The whole archive is listed when a day closes, and at least every so many intervals.
const INTERVALS_PER_SWEEP: u32 = 300;
const LOWEST_PRIORITY: i32 = 19;

/// The thread ends soon after this is dropped. Nothing waits for it: a segment is stored whole or
/// not at all.
pub struct Indexing(Arc<Mutex<News>>);

struct News {
    queues: BTreeSet<QueuePath>,
    records: u64,
    window: (Instant, u64),
    quiet_from: Instant,
    stopped: bool,
}

impl Indexing {
    /// A search reads what is newer than this from the batches themselves.
    pub const INTERVAL: Duration = Duration::from_secs(300);

    /// Also returns the work, which needs a thread of its own.
    pub fn new(
        archive: Archive,
        retention_days: Option<NonZeroU16>,
        interval: Duration,
    ) -> (Self, impl FnOnce() + Send + 'static) {
        let queues = BTreeSet::new();
        let now = Instant::now();
        let news = News { queues, records: 0, window: (now, 0), quiet_from: now, stopped: false };
        let news = Arc::new(Mutex::new(news));
        let shared = news.clone();
        let work = move || keep_current(&archive, retention_days, &shared, interval);
        (Indexing(news), work)
    }

    /// To be told of each batch that was stored. It does no I/O.
    pub fn archived(&self, batch: &BatchKey) {
        let mut news = lock(&self.0);
        let now = Instant::now();
        news.queues.insert(batch.queue.clone());
        news.records += u64::from(batch.records);
        if now > news.window.0 + BURST_WINDOW {
            news.window = (now, 0);
        }
        news.window.1 += u64::from(batch.records);
        if news.window.1 >= BURST_RECORDS {
            news.quiet_from = now + 2 * BURST_WINDOW;
        }
    }
}

impl Drop for Indexing {
    fn drop(&mut self) {
        lock(&self.0).stopped = true;
    }
}

fn lock(news: &Mutex<News>) -> MutexGuard<'_, News> {
    news.lock().unwrap_or_else(PoisonError::into_inner)
}

fn keep_current(
    archive: &Archive,
    retention_days: Option<NonZeroU16>,
    news: &Mutex<News>,
    interval: Duration,
) {
    // Elsewhere a priority belongs to the whole process.
    if cfg!(target_os = "linux") {
        let _ = rustix::process::setpriority_process(None, LOWEST_PRIORITY);
    }
    let is_quiet = || {
        let news = lock(news);
        !news.stopped && Instant::now() >= news.quiet_from
    };
    let indexer = Indexer::new(archive, retention_days).in_background(&is_quiet);
    let note = |result| note(result).map(|queues| lock(news).queues.extend(queues));
    let mut next_update = Instant::now() + interval;
    let mut next_sweep = Instant::now() + interval / 5;
    let mut next_expiry = next_sweep;
    let mut swept_before = None;
    while !lock(news).stopped {
        std::thread::sleep(interval / 60);
        let now = Instant::now();
        // Even in a burst, for then it still removes what has expired.
        if now >= next_expiry && !lock(news).stopped {
            next_expiry = now + interval * INTERVALS_PER_EXPIRY;
            let closing = Some(closed_before(archive));
            if now < next_sweep && swept_before == closing {
                note(indexer.expire());
            } else if note(indexer.sweep(|_| ())).is_some() {
                (swept_before, next_sweep) = (closing, now + interval * INTERVALS_PER_SWEEP);
            }
        }
        if is_quiet() && (now >= next_update || lock(news).records >= MANY_RECORDS) {
            next_update = now + interval;
            lock(news).records = 0;
            let due = std::mem::take(&mut lock(news).queues);
            for queue in due {
                if !is_quiet() || note(indexer.update(&queue)).is_none() {
                    lock(news).queues.insert(queue);
                }
            }
        }
    }
}

/// Logs how an update went. Returns the queues that need another, or `None` if it failed.
fn note(result: Result<Tally, ReadError>) -> Option<Vec<QueuePath>> {
    match result {
        Ok(tally) => {
            if let Some(error) = tally.unreadable.first() {
                tracing::warn!(%error, objects = tally.unreadable.len(), "cannot index some objects");
            }
            tracing::debug!(added = tally.added, removed = tally.removed, "indexed");
            Some(tally.unfinished)
        }
        Err(error) => {
            tracing::warn!(%error, "cannot update the search indexes; searches will be slower");
            None
        }
    }
}
