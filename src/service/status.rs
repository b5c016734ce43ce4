//! What the service knows about itself. The daemon writes to it, and everything else reads copies.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};

use super::backlog::Backlog;
use crate::archive::id::BatchName;
use crate::archive::keys::QueuePath;
use crate::archive::record::Place;
use crate::check::Finding;
use crate::drain::{Cause, Notice, Status, Wait};
use crate::message::amqp::death::known_reason;
use crate::message::{Site, SourceKind};

/// Any publisher can write an `x-death`, so neither its queues nor its reasons can be trusted to
/// be few.
const MAX_CAUSES_A_QUEUE: usize = 100;
const MAX_CAUSES: usize = 2000;

const OTHER: &str = "(other)";
/// Longer than the largest message takes to arrive and be stored.
const STALLED_AFTER: Duration = Duration::from_secs(900);

#[derive(Clone, Default)]
pub struct SharedStatus(Arc<Mutex<ServiceStatus>>);

#[derive(Clone)]
pub struct ServiceStatus {
    pub queues: BTreeMap<Place, QueueStatus>,
    pub connections: BTreeMap<Site, ConnectionStatus>,
    pub store_error: Option<String>,
    pub write_seconds: Histogram,
    pub write_errors: u64,
    pub spool_errors: u64,
    /// Whether each piece of background work succeeded last time.
    pub tasks: BTreeMap<String, bool>,
    /// Why the patterns of a vhost or section have never been matched.
    pub undiscovered: BTreeMap<Site, String>,
    pub findings: Arc<[Finding]>,
    pub backlog: Arc<Backlog>,
    /// The queues that have got a batch since the open messages were last counted.
    pub written: BTreeSet<QueuePath>,
    pub unresponsive: bool,
    /// The threads that a bug has ended.
    pub crashed: BTreeSet<String>,
    causes: usize,
}

#[derive(Clone, Default)]
pub struct ConnectionStatus {
    pub connected: bool,
    pub failures: u64,
    pub error: Option<String>,
}

#[derive(Clone)]
pub struct QueueStatus {
    pub watched: bool,
    pub status: Status,
    /// When it was taken on, or last stopped draining.
    pub stopped_at: Instant,
    pub depth: Option<u32>,
    /// Since when messages have been waiting with none archived.
    waiting_since: Option<Instant>,
    /// Messages and bytes, by origin queue and reason.
    pub archived: BTreeMap<(String, &'static str), (u64, u64)>,
    pub isolated: u64,
    /// How often the source had lost messages before they were archived, and how many where that is known.
    pub gaps: u64,
    pub missed: u64,
    pub held: BTreeSet<BatchName>,
    /// Why it last had to wait for its delivery limit.
    pub limit: Option<Wait>,
    pub error: Option<String>,
}

impl SharedStatus {
    /// The daemon waits for this lock, so it is never held across I/O.
    pub fn lock(&self) -> MutexGuard<'_, ServiceStatus> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts a thread of the service. If it panics, draining goes on and the service is unhealthy.
    pub fn spawn(&self, name: &str, work: impl FnOnce() + Send + 'static) -> std::io::Result<()> {
        let service = self.clone();
        let task = name.to_owned();
        let guarded = move || {
            let work = AssertUnwindSafe(|| {
                // No known input makes a thread panic, so the test of that has to bring its own.
                #[cfg(debug_assertions)]
                assert_ne!(std::env::var("DLQ_SINK_TEST_PANIC_IN").as_ref(), Ok(&task));
                work();
            });
            if catch_unwind(work).is_err() {
                tracing::error!(task, "a background task has crashed; restart the service");
                let mut state = service.lock();
                state.tasks.insert(task.clone(), false);
                state.crashed.insert(task);
            }
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(guarded).map(drop)
    }

    /// Logs a failure, and the success that ends it, once.
    pub fn report(&self, task: &str, result: Result<(), String>) {
        let was_ok = self.lock().tasks.insert(task.to_owned(), result.is_ok()).unwrap_or(true);
        match result {
            Err(error) if was_ok => tracing::warn!(task, error, "a background task is failing"),
            Ok(()) if !was_ok => tracing::info!(task, "a background task works again"),
            _ => {}
        }
    }
}

impl Default for ServiceStatus {
    fn default() -> Self {
        ServiceStatus {
            queues: BTreeMap::new(),
            connections: BTreeMap::new(),
            store_error: None,
            write_seconds: Histogram::new(exponential_buckets(0.01, 2.0, 14)),
            write_errors: 0,
            spool_errors: 0,
            tasks: BTreeMap::new(),
            undiscovered: BTreeMap::new(),
            findings: Arc::default(),
            backlog: Arc::default(),
            written: BTreeSet::new(),
            unresponsive: false,
            crashed: BTreeSet::new(),
            causes: 0,
        }
    }
}

impl ServiceStatus {
    pub fn observe(&mut self, notice: &Notice) {
        match *notice {
            Notice::Connected { source, vhost } => self.connection(source, vhost).connected = true,
            Notice::Disconnected { source, vhost, address, error, .. } => {
                let connection = self.connection(source, vhost);
                connection.connected = false;
                connection.error = Some(format!("{address}: {error}"));
                connection.failures += 1;
            }
            Notice::Refused { place, error, .. } => {
                self.queue(place).error = Some(error.to_owned())
            }
            Notice::Watched { place, watched, status } => {
                self.connection(place.source, &place.vhost);
                let queue = self.queue(place);
                queue.watched = watched;
                queue.status = status;
                queue.stopped_at = Instant::now();
            }
            Notice::Status { place, status, before } => self.status_changed(place, status, before),
            Notice::Depth { place, messages } => {
                let queue = self.queue(place);
                queue.depth = Some(messages);
                let since = queue.waiting_since.unwrap_or_else(Instant::now);
                queue.waiting_since = (messages > 0).then_some(since);
            }
            Notice::Archived { place, key, causes, took } => {
                self.write_seconds.observe(took.as_secs_f64());
                self.written.insert(key.queue.clone());
                causes.iter().for_each(|cause| self.count(place, cause));
                let queue = self.queue(place);
                queue.held.remove(&key.name);
                queue.waiting_since = None;
            }
            Notice::Missed { place, messages, .. } => {
                self.queue(place).gaps += 1;
                self.queue(place).missed += messages.unwrap_or(0);
            }
            Notice::Isolated { place, .. } => self.queue(place).isolated += 1,
            Notice::Held { place, id, .. } => drop(self.queue(place).held.insert(id.batch)),
            Notice::Superseded { place, id } => drop(self.queue(place).held.remove(&id.batch)),
            Notice::WriteFailed { place, error } => {
                self.write_errors += 1;
                self.queue(place).error = Some(error.to_string());
            }
            Notice::Probed { result } => {
                self.write_errors += u64::from(result.is_err());
                self.store_error = result.as_ref().err().map(ToString::to_string);
            }
            Notice::SpoolFailed { place, error } => {
                self.spool_errors += 1;
                self.queue(place).error = Some(error.to_string());
            }
            Notice::Limited { place, wait } => self.queue(place).limit = Some(wait.clone()),
            Notice::UploadOverdue { .. } => {}
        }
    }

    pub fn watched(&self) -> impl Iterator<Item = (&Place, &QueueStatus)> + Clone {
        self.queues.iter().filter(|(_, queue)| queue.watched)
    }

    fn status_changed(&mut self, place: &Place, status: Status, before: Status) {
        let queue = self.queue(place);
        queue.status = status;
        queue.waiting_since = None;
        if before == Status::Draining {
            queue.stopped_at = Instant::now();
        }
        if !queue.watched && queue.held.is_empty() && matches!(status, Status::Finished { .. }) {
            self.causes -= self.queues.remove(place).map_or(0, |gone| gone.archived.len());
        }
    }

    fn count(&mut self, place: &Place, cause: &Cause) {
        let reason =
            cause.reason.as_deref().map_or("", |reason| known_reason(reason).unwrap_or(OTHER));
        let mut labels = (cause.origin_queue.clone().unwrap_or_default(), reason);
        let all_are_full = self.causes >= MAX_CAUSES;
        let archived = &mut self.queue(place).archived;
        let known = archived.len();
        if (all_are_full || known >= MAX_CAUSES_A_QUEUE) && !archived.contains_key(&labels) {
            labels.0 = OTHER.to_owned();
        }
        let (messages, bytes) = archived.entry(labels).or_default();
        *messages += cause.messages;
        *bytes += cause.bytes;
        self.causes += archived.len() - known;
    }

    fn connection(&mut self, source: SourceKind, vhost: &str) -> &mut ConnectionStatus {
        self.connections.entry((source, vhost.to_owned())).or_default()
    }

    fn queue(&mut self, place: &Place) -> &mut QueueStatus {
        self.queues.entry(place.clone()).or_insert_with(|| QueueStatus {
            watched: false,
            status: Status::Starting,
            stopped_at: Instant::now(),
            depth: None,
            waiting_since: None,
            archived: BTreeMap::new(),
            isolated: 0,
            gaps: 0,
            missed: 0,
            held: BTreeSet::new(),
            limit: None,
            error: None,
        })
    }
}

impl QueueStatus {
    pub fn messages(&self) -> u64 {
        self.archived.values().map(|(messages, _)| messages).sum()
    }

    /// Messages wait and none arrives, as when another consumer is the single active one.
    pub fn is_stalled(&self) -> bool {
        self.waiting_since.is_some_and(|since| since.elapsed() >= STALLED_AFTER)
    }
}
