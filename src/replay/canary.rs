//! Sends a few messages first, and watches the archive for them to die again.
//!
//! Silence proves something only if the consumer took them and a daemon would have archived them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::monitor::Monitor;
use super::outgoing::{Consumed, Outgoing};
use super::returns::{Arrivals, JobReplay};
use super::{Depth, Depths, Sent};
use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::journal::IdSet;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Time to store a batch. It also covers the default batch age, where `[drain]` is left out.
const UPLOAD_TIME: Duration = Duration::from_secs(3);
/// A daemon lets go of its queue for a moment now and then, and new dead letters pass through.
const DEPTH_TRIES: u32 = 12;
const DEPTH_INTERVAL: Duration = Duration::from_millis(250);

pub const FRESH_RETRIES: &str = "a replay gets a fresh retry budget, so a canary proves the fix only if \
                                 --canary-wait is longer than all of the worker's retries";

#[derive(Clone, Debug, Serialize)]
pub struct CanaryReport {
    pub sent: u64,
    /// The new dead letters.
    pub came_back: Vec<RecordId>,
    /// Such as "20 sent, none came back within 60 s".
    pub verdict: String,
    /// Why none coming back may prove less than it seems to.
    pub caveat: Option<&'static str>,
}

pub struct Canary<'a> {
    pub wanted: u64,
    wait: Duration,
    /// From a death until the archive shows it. The DLQ looks empty meanwhile.
    lag: Duration,
    arrivals: Arrivals<'a>,
    sent: IdSet,
    /// The message ids of those that carry none of the replay's headers.
    sent_as: HashSet<Box<str>>,
    has_fresh_retries: bool,
    jobs: HashMap<String, JobReplay>,
    dlqs: BTreeSet<Consumed>,
    /// Where each message was sent.
    queues: HashMap<RecordId, Consumed>,
}

impl<'a> Canary<'a> {
    pub fn new(
        archive: &'a Archive,
        wanted: u64,
        wait: Duration,
        batch_age: Duration,
    ) -> anyhow::Result<Self> {
        let arrivals = Arrivals::from_now(archive)?;
        let sent = IdSet::default();
        let (jobs, dlqs, queues) = Default::default();
        let lag = batch_age + UPLOAD_TIME;
        Ok(Canary {
            wanted,
            wait,
            lag,
            arrivals,
            sent,
            sent_as: HashSet::new(),
            has_fresh_retries: false,
            jobs,
            dlqs,
            queues,
        })
    }

    /// Before a message from `dlq` is sent.
    pub fn expect(
        &mut self,
        message: &Outgoing,
        dlq: &str,
        depths: &mut [Box<dyn Depths>],
    ) -> anyhow::Result<()> {
        if let Some((id, died_at)) = message.job.clone() {
            let to = message.addressed.to.clone();
            self.jobs.insert(id, JobReplay { died_at, sent_at: Timestamp::now(), to });
        }
        self.has_fresh_retries |= !message.addressed.changes.is_empty();
        self.queues.extend(message.consumed().map(|queue| (message.name.id, queue)));
        let dlq = Consumed { source: message.source, queue: dlq.to_owned(), group: None };
        if self.dlqs.insert(dlq.clone()) {
            require_daemon(&dlq, depths)?;
        }
        Ok(())
    }

    pub fn confirmed(&mut self, sent: &Sent) {
        self.sent.insert(sent.name.id);
        self.sent_as.extend(sent.sent_as.clone().map(|it| it.0));
    }

    /// `None` if there was nothing to watch or it was cancelled; an error if it could not have seen
    /// a death.
    pub fn watch(
        mut self,
        depths: &mut [Box<dyn Depths>],
        monitor: &Monitor,
    ) -> anyhow::Result<Option<CanaryReport>> {
        let sent = self.sent.len();
        let seconds = self.wait.as_secs_f64();
        let start = Instant::now();
        if sent == 0 {
            return Ok(None);
        }
        monitor.set_waiting(Some(format!(
            "{sent} sent; watching for {seconds} s whether any dies, \
             and {:.0} s more for the daemon to archive it",
            self.lag.as_secs_f64()
        )));
        let mut came_back = Vec::new();
        while came_back.is_empty()
            && let Some(left) = (self.wait + self.lag).checked_sub(start.elapsed())
        {
            monitor.sleep(left.min(POLL_INTERVAL));
            if monitor.is_cancelled() {
                return Ok(None);
            }
            came_back = self.look()?;
        }
        if came_back.is_empty() {
            self.require_proof(depths)?;
            came_back = self.look()?;
        }
        monitor.set_waiting(None);
        let verdict = match came_back.len() {
            0 => format!("{sent} sent, none came back within {seconds} s"),
            count => format!("{sent} sent, {count} came back"),
        };
        let caveat = (self.has_fresh_retries && came_back.is_empty()).then_some(FRESH_RETRIES);
        Ok(Some(CanaryReport { sent, came_back, verdict, caveat }))
    }

    fn look(&mut self) -> anyhow::Result<Vec<RecordId>> {
        self.arrivals
            .returns_of(&self.sent, &self.sent_as, &self.jobs)
            .context("the canary cannot see all new dead letters")
    }

    fn require_proof(&self, depths: &mut [Box<dyn Depths>]) -> anyhow::Result<()> {
        let confirmed = self.queues.iter().filter(|(id, _)| self.sent.contains(**id));
        for (queue, sent) in confirmed.map(|(_, queue)| queue).counts() {
            // In a busy queue nobody can tell whose messages wait, so a consumer is taken as enough.
            if !holds_soon(depths, queue, |depth| {
                depth
                    .has_taken_ours
                    .unwrap_or(depth.consumers > Some(0) || (depth.messages as usize) < sent)
            })? {
                let queue = &queue.queue;
                bail!(
                    "nothing has consumed the canary from {queue}, so it proves nothing; start its consumer, or wait longer"
                );
            }
        }
        for dlq in &self.dlqs {
            require_daemon(dlq, depths)?;
            if !holds_soon(depths, dlq, |depth| depth.messages == 0)? {
                let dlq = &dlq.queue;
                bail!("{dlq} has a backlog, which may hide the canary; wait until it is drained");
            }
        }
        Ok(())
    }
}

fn require_daemon(dlq: &Consumed, depths: &mut [Box<dyn Depths>]) -> anyhow::Result<()> {
    // Where consumers are not counted, a DLQ without a daemon shows by its backlog.
    if !holds_soon(depths, dlq, |depth| depth.consumers != Some(0))? {
        let dlq = &dlq.queue;
        bail!(
            "no daemon is draining {dlq}, so a canary that dies would go unseen; \
             start `dlq-sink run`, or leave out --canary"
        );
    }
    Ok(())
}

/// Whether `holds` is true of the queue at some moment in the next few seconds.
fn holds_soon(
    depths: &mut [Box<dyn Depths>],
    queue: &Consumed,
    holds: impl Fn(Depth) -> bool,
) -> anyhow::Result<bool> {
    for _ in 0..DEPTH_TRIES {
        if holds(
            queue
                .depth(depths)
                .with_context(|| format!("the canary cannot inspect {}", queue.queue))?,
        ) {
            return Ok(true);
        }
        std::thread::sleep(DEPTH_INTERVAL);
    }
    Ok(false)
}
