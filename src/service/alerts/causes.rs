//! Decides, on a thread of its own, which of the archived causes are worth an alert.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Alerts;
use super::event::{Event, Kind};
use super::known::{self, Key, MAX_SIGNATURES, Novelty};
use super::rate::{Change, Deaths, Rate};
use super::recall::recall;
use super::review::{Finding, Review};
use crate::archive::Archive;
use crate::archive::record::Place;
use crate::config::{Config, ConfigError, Failure, RetryRules};
use crate::drain::Cause;

use crate::service::status::SharedStatus;
use crate::state_file;

const FILE: &str = "rates.json";
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// Few, so that its searches take little of the daemon's memory.
const READERS: usize = 2;

pub enum News {
    /// One cause of a batch, and when that was archived.
    Archived(Place, Timestamp, Box<Cause>),
    /// It answers once it has judged all before this.
    Closing(Sender<()>),
}

/// Kept across restarts.
#[derive(Default, Serialize, Deserialize)]
struct Memory {
    /// The DLQs whose earlier causes have been read from the archive.
    recalled: BTreeSet<String>,
    rates: HashMap<Key, Rate>,
}

pub struct Causes {
    alerts: Arc<Alerts>,
    archive: Archive,
    rules: RetryRules,
    quiet_after: i64,
    started_at: Timestamp,
    file: PathBuf,
    memory: Memory,
    save_at: Option<Instant>,
    review: Review,
}

impl Causes {
    pub fn new(
        config: &Config,
        archive: &Archive,
        alerts: Arc<Alerts>,
    ) -> Result<Self, ConfigError> {
        let (file, mut archive) = (config.spool_dir()?.join(FILE), archive.clone());
        archive.readers = READERS;
        Ok(Causes {
            alerts,
            archive,
            rules: config.retry.clone(),
            quiet_after: config.alerts.quiet_after.as_secs() as i64,
            started_at: Timestamp::now(),
            memory: state_file::load(&file),
            file,
            save_at: None,
            review: Review::new(config),
        })
    }

    pub fn run(mut self, news: &Receiver<News>, service: &SharedStatus) {
        loop {
            let until_review = self.review.due_at.map(|at| at.duration_since(Timestamp::now()));
            let wait = until_review.map_or(SAVE_INTERVAL, |it| it.try_into().unwrap_or_default());
            match news.recv_timeout(wait.min(SAVE_INTERVAL)) {
                Ok(News::Archived(place, archived_at, cause)) => {
                    self.judge(&place, archived_at, &cause)
                }
                Ok(News::Closing(done)) => {
                    self.save();
                    return drop(done);
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            if self.review.due_at.is_some_and(|at| at <= Timestamp::now()) {
                let result = self.review.run(&self.archive, |finding| tell(&self.alerts, finding));
                service.report("review", result.map_err(|error| format!("{error:#}")));
            }
            if self.save_at.is_some_and(|at| at <= Instant::now()) {
                self.save();
            }
        }
    }

    fn judge(&mut self, place: &Place, archived_at: Timestamp, cause: &Cause) {
        let Some(signature) = cause.signature else { return };
        self.recall(place, archived_at);
        let key = known::key(&place.vhost, &place.dlq, signature);
        let [first, last] =
            [cause.deaths.0, cause.deaths.1].map(|at| at.min(archived_at.as_second()));
        // Replays that come back have an event of their own.
        let deaths = Deaths { count: cause.messages - cause.returned, first, last };
        let change =
            (deaths.count > 0).then(|| self.memory.add(key, deaths, self.quiet_after)).flatten();
        self.save_at.get_or_insert_with(|| Instant::now() + SAVE_INTERVAL);

        if let Some((_, rule)) = self.rules.covering(&failure(cause)) {
            self.review.schedule();
            if first >= (archived_at - rule.max_age).as_second() {
                return;
            }
        }
        let event = |kind, count| Event {
            origin_queue: cause.origin_queue.clone(),
            reason: cause.reason.clone(),
            exception_type: cause.exception_type.clone(),
            ..self.alerts.event_of_cause(kind, place, signature, count)
        };
        let novelty = self.alerts.known().see(key);
        match (novelty, change) {
            (Novelty::New, _) => self.alerts.announce(&event(Kind::NewSignature, cause.messages)),
            (_, Some((Change::Recurred, count))) => {
                self.alerts.announce(&event(Kind::Recurred, count))
            }
            (_, Some((Change::Spike, count))) => self.alerts.announce(&event(Kind::Spike, count)),
            (_, None) => {
                for kind in [Kind::NewSignature, Kind::Recurred, Kind::Spike] {
                    self.alerts.top_up(&event(kind, cause.messages));
                }
            }
        }
        if cause.returned > 0 {
            self.alerts.add_up(&event(Kind::ReplayCameBack, cause.returned));
        }
        if cause.may_hide_returns {
            self.review.look_for_returns(archived_at);
        }
    }

    /// Once for each DLQ and spool. If it fails, old causes are announced as new, which hides nothing.
    fn recall(&mut self, place: &Place, archived_at: Timestamp) {
        let queue = place.path();
        if !self.memory.recalled.insert(queue.as_str().to_owned()) {
            return;
        }
        let before = self.started_at.min(archived_at).as_millisecond();
        let recalled = recall(&self.archive, &queue, before, |signature, deaths| {
            let key = known::key(&place.vhost, &place.dlq, signature);
            self.memory.add(key, deaths, self.quiet_after);
            let mut known = self.alerts.known();
            known.see(key);
            known.announced(key);
        });
        if let Err(error) = recalled {
            tracing::info!(dlq = place.dlq, %error, "cannot read the earlier causes; they may be announced as new");
        }
        self.alerts.save_known();
        self.save();
    }

    fn save(&mut self) {
        self.save_at = None;
        if !self.memory.recalled.is_empty() {
            state_file::save(&self.file, &self.memory);
        }
    }
}

impl Memory {
    /// With a change comes the number of deaths that make it.
    fn add(&mut self, key: Key, deaths: Deaths, quiet_after: i64) -> Option<(Change, u64)> {
        if self.rates.len() >= MAX_SIGNATURES && !self.rates.contains_key(&key) {
            let oldest_first = self.rates.drain().sorted_by_key(|(_, rate)| rate.last_at);
            self.rates = oldest_first.skip(MAX_SIGNATURES / 2).collect();
        }
        let rate = self.rates.entry(key).or_insert_with(|| Rate::starting(deaths.first));
        rate.add(deaths, quiet_after).map(|change| (change, rate.in_window))
    }
}

fn failure(cause: &Cause) -> Failure<'_> {
    Failure {
        origin_queue: cause.origin_queue.as_deref(),
        reason: cause.reason.as_deref(),
        exception: cause.exception.as_deref(),
        signature: cause.signature,
    }
}

fn tell(alerts: &Alerts, Finding { cause, messages, gave_up }: Finding) {
    let Some(signature) = cause.signature else { return };
    let kind = if gave_up.is_some() { Kind::RetryGaveUp } else { Kind::ReplayCameBack };
    alerts.announce(&Event {
        origin_queue: cause.origin_queue.clone(),
        reason: cause.reason.clone(),
        exception_type: cause.exception_class().map(str::to_owned),
        gave_up,
        ..alerts.event_of_cause(kind, &cause.place, signature, messages)
    });
}
