//! Sends a few messages of each cause first, and watches the archive for any to die again.
//!
//! A cause goes on once its sample has lived, and stops when any of its messages comes back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use foldhash::HashMap;
use itertools::Itertools;
use serde::Serialize;

use super::arrivals::Arrivals;
use super::monitor::Monitor;
use super::not_sent::list;
use super::outgoing::{Consumed, Outgoing};
use super::proof::Backlog;
use super::{Depth, Depths, Options, Sent, proof};
use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::journal::{IdSet, withhold_signatures};
use crate::archive::record::Record;
use crate::message::signature::Signature;
use crate::search::Cause;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const GLANCE_INTERVAL: Duration = Duration::from_secs(5);
/// Time to store a batch. It also covers the default batch age, where `[drain]` is left out.
const UPLOAD_TIME: Duration = Duration::from_secs(3);

pub const FRESH_RETRIES: &str = "a replay gets a fresh retry budget, so a canary proves the fix only if \
                                 --canary-wait, or a rule's canary_wait, is longer than all of the worker's retries";

pub type CauseKey = Option<Signature>;
/// The causes in a plan, each with its number of messages.
pub type Causes = BTreeMap<CauseKey, (Arc<Cause>, u64)>;

#[derive(Clone, Debug, Serialize)]
pub struct CanaryReport {
    /// How many were sent first, as the sample.
    pub sent: u64,
    /// The new dead letters, of the sample and of the rest.
    pub came_back: Vec<RecordId>,
    /// Such as "20 sent, none came back within 60 s".
    pub verdict: String,
    /// Why none coming back may prove less than it seems to.
    pub caveat: Option<&'static str>,
    pub causes: Vec<CauseReport>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct CauseReport {
    pub signature: CauseKey,
    pub cause: String,
    /// What stands for it before somebody who may not read messages.
    #[serde(skip)]
    withheld: (CauseKey, String),
    /// The sample and the rest.
    pub sent: u64,
    pub came_back: u64,
    /// Why no more of it were sent.
    pub stopped: Option<String>,
}

/// When a message may be sent.
#[derive(Clone, Copy, PartialEq)]
pub enum Turn {
    Now,
    AfterSample,
    Never,
}

#[derive(Default)]
struct Watched {
    report: CauseReport,
    /// The size of its sample.
    quota: u64,
    has_passed: bool,
    ids: IdSet,
    in_flight: u64,
    /// Where its sample went, once for each message, and where that came from.
    queues: Vec<Consumed>,
    dlqs: BTreeSet<Consumed>,
}

pub struct Canary {
    wait: Duration,
    /// From a death until the archive shows it. The DLQ looks empty meanwhile.
    lag: Duration,
    arrivals: Arrivals,
    looked_at: Instant,
    causes: BTreeMap<CauseKey, Watched>,
    in_flight: HashMap<RecordId, (CauseKey, Option<Consumed>)>,
    /// For each DLQ, why its dead letters would go unseen.
    blind: HashMap<Consumed, Option<String>>,
    has_fresh_retries: bool,
    sampled: u64,
    /// By the message that was sent.
    came_back: BTreeMap<RecordId, RecordId>,
    /// How many of those came back while a sample was watched.
    sample_came_back: usize,
}

impl CanaryReport {
    pub(super) fn withhold(&mut self) {
        for cause in &mut self.causes {
            (cause.signature, cause.cause) = cause.withheld.clone();
            cause.stopped = cause.stopped.as_deref().map(withhold_signatures);
        }
    }
}

impl Watched {
    fn is_untested(&self) -> bool {
        !self.has_passed && self.report.stopped.is_none()
    }

    fn is_on_trial(&self) -> bool {
        self.is_untested() && self.report.sent > 0
    }

    fn turn(&self) -> Turn {
        if self.report.stopped.is_some() {
            Turn::Never
        } else if self.has_passed || self.report.sent + self.in_flight < self.quota.max(1) {
            Turn::Now
        } else {
            Turn::AfterSample
        }
    }
}

impl Canary {
    pub fn new(
        archive: &Archive,
        causes: &Causes,
        wanted: u64,
        options: &Options,
        batch_age: Duration,
    ) -> anyhow::Result<Self> {
        let quotas = quotas(&Vec::from_iter(causes.values().map(|it| it.1)), wanted);
        let watched = causes.iter().zip(quotas).map(|((&signature, (cause, _)), quota)| {
            let Cause { signature: other, description, .. } = cause.withheld();
            // What `retry` prints goes to the system's log, which no text from a message may reach.
            let cause =
                if options.retry.is_some() { &description } else { &cause.description }.clone();
            let withheld = (other, description);
            let report = CauseReport { signature, cause, withheld, ..CauseReport::default() };
            (signature, Watched { report, quota, ..Watched::default() })
        });
        Ok(Canary {
            wait: options.canary_wait,
            lag: batch_age + UPLOAD_TIME,
            arrivals: Arrivals::from_now(archive)?,
            looked_at: Instant::now(),
            causes: watched.collect(),
            in_flight: HashMap::default(),
            blind: HashMap::default(),
            has_fresh_retries: false,
            sampled: 0,
            came_back: BTreeMap::new(),
            sample_came_back: 0,
        })
    }

    pub fn turn(&self, cause: CauseKey) -> Turn {
        self.causes.get(&cause).map_or(Turn::Now, Watched::turn)
    }

    /// Whether a message of any cause could have this turn.
    pub fn has_any(&self, turn: Turn) -> bool {
        self.causes.values().any(|cause| cause.turn() == turn)
    }

    /// Before a message is sent. Returns false if it must not be, since its death would go unseen.
    pub fn expect(
        &mut self,
        message: &Outgoing,
        cause: CauseKey,
        record: &Record,
        depths: &mut [Box<dyn Depths>],
    ) -> bool {
        let watched = self.causes.entry(cause).or_default();
        let dlq = Consumed { source: message.source, queue: record.place.dlq.clone(), group: None };
        let blind = self.blind.entry(dlq.clone());
        if let Some(why) = blind.or_insert_with(|| trouble(proof::require_daemon(&dlq, depths))) {
            watched.report.stopped = Some(why.clone());
            return false;
        }
        watched.dlqs.insert(dlq);
        watched.ids.insert(message.name.id);
        watched.in_flight += 1;
        let queue = (!watched.has_passed).then(|| message.consumed()).flatten();
        self.in_flight.insert(message.name.id, (cause, queue));
        self.arrivals.expect(message, record);
        self.has_fresh_retries |= !message.addressed.changes.is_empty();
        true
    }

    /// Takes the verdict on a message: `sent` if the source confirmed it.
    pub fn settled(&mut self, id: RecordId, sent: Option<&Sent>) {
        let Some((cause, queue)) = self.in_flight.remove(&id) else { return };
        let watched = self.causes.entry(cause).or_default();
        watched.in_flight -= 1;
        if let Some(sent) = sent {
            watched.report.sent += 1;
            watched.queues.extend(queue);
            self.arrivals.confirmed(sent);
        }
    }

    /// Waits for the samples that have been sent, and passes or stops each of their causes.
    pub fn watch_sample(
        &mut self,
        depths: &mut [Box<dyn Depths>],
        monitor: &Monitor,
    ) -> anyhow::Result<()> {
        let on_trial = self.causes.values().filter(|cause| cause.is_on_trial());
        let sent: u64 = on_trial.map(|cause| cause.report.sent).sum();
        if sent == 0 {
            return Ok(());
        }
        monitor.set_waiting(Some(format!(
            "{sent} sent; watching for {} s whether any dies, \
             and {:.0} s more for the daemon to archive it",
            self.wait.as_secs_f64(),
            self.lag.as_secs_f64()
        )));
        let (mut next_glance, mut backlogs) = (GLANCE_INTERVAL, HashMap::default());
        self.glance(depths, &mut backlogs);
        let (start, before) = (Instant::now(), self.came_back.len());
        while self.causes.values().any(Watched::is_on_trial)
            && let Some(left) = (self.wait + self.lag).checked_sub(start.elapsed())
        {
            monitor.sleep(left.min(POLL_INTERVAL));
            if monitor.is_cancelled() {
                return Ok(());
            }
            if start.elapsed() >= next_glance {
                next_glance += GLANCE_INTERVAL;
                self.glance(depths, &mut backlogs);
            }
            self.look()?;
        }
        self.require_proof(depths, &backlogs);
        self.look()?;
        self.causes.values_mut().for_each(|cause| cause.has_passed |= cause.is_on_trial());
        self.sampled += sent;
        self.sample_came_back += self.came_back.len() - before;
        monitor.set_waiting(None);
        Ok(())
    }

    /// To be called all the time while the rest is sent.
    pub fn keep_watching(&mut self) -> anyhow::Result<()> {
        let is_due = self.sampled > 0 && self.looked_at.elapsed() >= POLL_INTERVAL;
        if is_due { self.look() } else { Ok(()) }
    }

    pub fn look(&mut self) -> anyhow::Result<()> {
        let returns =
            self.arrivals.returns().context("the canary cannot see all new dead letters")?;
        for (id, previous) in returns {
            let cause = self.causes.values_mut().find(|cause| cause.ids.contains(previous));
            if let Some(Watched { report, .. }) = cause
                && self.came_back.insert(previous, id).is_none()
            {
                let name =
                    report.signature.map_or("without a signature".into(), |it| it.to_string());
                report.came_back += 1;
                report.stopped = Some(format!("cause {name} came back, so it is not fixed"));
            }
        }
        self.looked_at = Instant::now();
        Ok(())
    }

    /// Only Kafka keeps positions. Elsewhere the proof needs to have seen a backlog shrink.
    fn glance(&self, depths: &mut [Box<dyn Depths>], backlogs: &mut HashMap<Consumed, Backlog>) {
        for queue in self.causes.values().flat_map(|cause| &cause.queues).unique() {
            let Ok(Depth { messages, .. }) = queue.depth(depths) else { continue };
            let backlog = backlogs
                .entry(queue.clone())
                .or_insert(Backlog { first: messages, least: messages });
            backlog.least = backlog.least.min(messages);
        }
    }

    /// Stops the causes whose silence proves nothing.
    fn require_proof(
        &mut self,
        depths: &mut [Box<dyn Depths>],
        backlogs: &HashMap<Consumed, Backlog>,
    ) {
        let mut on_trial = self.causes.values_mut().filter(|it| it.is_on_trial()).collect_vec();
        let queues = on_trial.iter().flat_map(|cause| &cause.queues).cloned().counts();
        let queues = HashMap::from_iter(queues.into_iter().map(|(queue, sent)| {
            let backlog = backlogs.get(&queue).copied().unwrap_or_default();
            let trouble = trouble(proof::require_consumer(&queue, sent, backlog, depths));
            (queue, trouble)
        }));
        let mut dlqs = HashMap::default();
        for cause in &mut on_trial {
            let mut is_drained = |dlq: &Consumed| {
                let known = dlqs.entry(dlq.clone());
                known.or_insert_with(|| trouble(proof::require_drained(dlq, depths))).clone()
            };
            let unconsumed = cause.queues.iter().find_map(|queue| queues[queue].clone());
            cause.report.stopped =
                unconsumed.or_else(|| cause.dlqs.iter().find_map(&mut is_drained));
        }
    }

    /// Why some causes were stopped, if any was.
    pub fn stopped(&self) -> Option<String> {
        let all = self.causes.values().filter_map(|cause| cause.report.stopped.as_deref());
        Some(list(&all.unique().collect_vec())).filter(|text| !text.is_empty())
    }

    /// `None` if no sample was watched to the end.
    pub fn into_report(self) -> Option<CanaryReport> {
        let sent = Some(self.sampled).filter(|&sent| sent > 0)?;
        let mut verdict = match self.sample_came_back {
            0 => format!("{sent} sent, none came back within {} s", self.wait.as_secs_f64()),
            count => format!("{sent} sent, {count} came back"),
        };
        let later = self.came_back.len() - self.sample_came_back;
        verdict.extend((later > 0).then(|| format!("; {later} came back while the rest was sent")));
        let has_passed = self.causes.values().any(|cause| cause.has_passed);
        Some(CanaryReport {
            sent,
            came_back: self.came_back.into_values().collect(),
            verdict,
            caveat: (self.has_fresh_retries && has_passed).then_some(FRESH_RETRIES),
            causes: self.causes.into_values().map(|cause| cause.report).collect(),
        })
    }
}

fn trouble(proof: anyhow::Result<()>) -> Option<String> {
    proof.err().map(|error| format!("{error:#}"))
}

/// Shares `wanted` evenly among causes of these sizes, and gives each at least one.
fn quotas(sizes: &[u64], mut wanted: u64) -> Vec<u64> {
    let mut quotas = vec![0; sizes.len()];
    let smallest_first = (0..sizes.len()).sorted_by_key(|&at| sizes[at]);
    for (at, causes_left) in smallest_first.zip((1..=sizes.len() as u64).rev()) {
        quotas[at] = (wanted / causes_left).max(1).min(sizes[at]);
        wanted = wanted.saturating_sub(quotas[at]);
    }
    quotas
}

#[cfg(test)]
mod tests {
    use super::quotas;

    #[test]
    fn a_sample_has_one_of_each_cause_and_as_many_as_wanted_in_all() {
        assert_eq!(quotas(&[3000, 1000, 1000], 20), [7, 6, 7]);
        assert_eq!(quotas(&[3000, 2, 1], 20), [17, 2, 1]);
        assert_eq!(quotas(&[5, 5, 5], 2), [1, 1, 1]);
        assert_eq!(quotas(&[2, 3], 20), [2, 3]);
    }
}
