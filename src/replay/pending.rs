//! Plans that wait to be confirmed, and the one replay that may be running, as in the console.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::{Dismissal, Monitor, Plan, Progress, Replayer, Summary};
use crate::archive::Archive;
use crate::archive::id::random_name;

const MAX_WAITING_PLANS: usize = 8;
/// An older plan describes a broker and an archive that may have changed too much.
const PLAN_LIFE: Duration = Duration::from_secs(30 * 60);

pub enum Work {
    Replay(Box<(Replayer, Plan)>),
    /// With its note.
    Dismiss(Box<Dismissal>, String),
}

/// Why a plan cannot be carried out now.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(&'static str);

/// How a replay is going, or how it ended.
#[derive(Serialize)]
pub struct Job {
    progress: Progress,
    summary: Option<Summary>,
    failure: Option<String>,
}

#[derive(Default)]
pub struct Pending(Mutex<Plans>);

#[derive(Default)]
struct Plans {
    waiting: VecDeque<Waiting>,
    /// The running replay, or else the last one.
    started: Option<Started>,
    running: Option<JoinHandle<anyhow::Result<Summary>>>,
    result: Option<Result<Summary, String>>,
    changes: u64,
    closed: bool,
}

struct Waiting {
    ticket: String,
    made: Instant,
    work: Work,
}

struct Started {
    ticket: String,
    monitor: Monitor,
}

impl Pending {
    /// Returns the ticket that confirms it.
    pub fn add(&self, work: Work) -> String {
        let ticket = random_name();
        let waiting = &mut self.lock().waiting;
        waiting.push_front(Waiting { ticket: ticket.clone(), made: Instant::now(), work });
        waiting.truncate(MAX_WAITING_PLANS);
        ticket
    }

    /// Carries out exactly the plan that was shown, and only once. A replay goes on in the
    /// background, and a dismissal is returned when it is done.
    pub fn confirm(
        &self,
        archive: &Archive,
        ticket: String,
        by: String,
    ) -> anyhow::Result<Option<Box<Dismissal>>> {
        let mut plans = self.lock();
        if plans.closed {
            return Err(Conflict("the console is stopping; nothing else can start now").into());
        } else if plans.running.is_some() {
            return Err(Conflict("a replay is running; nothing else can start now").into());
        }
        plans.waiting.retain(|plan| plan.made.elapsed() < PLAN_LIFE);
        let place = plans.waiting.iter().position(|plan| plan.ticket == ticket);
        let stale = Conflict("this plan was used or has expired; make a new one");
        match place.and_then(|place| plans.waiting.remove(place)).ok_or(stale)?.work {
            Work::Replay(job) => {
                let monitor = Monitor::default();
                plans.started = Some(Started { ticket, monitor: monitor.clone() });
                plans.result = None;
                plans.running = Some(std::thread::spawn(move || job.0.run(&job.1, &by, &monitor)));
                Ok(None)
            }
            Work::Dismiss(mut dismissal, note) => {
                drop(plans);
                let result = dismissal.carry_out(archive, &by, &note);
                // A write whose reply was lost may have happened.
                self.lock().changes += 1;
                result.map(|()| Some(dismissal))
            }
        }
    }

    /// `None` once a later replay has started, so that nobody takes that one for theirs.
    pub fn job(&self, ticket: &str) -> Option<Job> {
        let plans = self.lock();
        let Started { monitor, .. } = plans.started.as_ref().filter(|it| it.ticket == ticket)?;
        Some(Job {
            progress: monitor.progress(),

            summary: plans.result.clone().and_then(Result::ok),
            failure: plans.result.clone().and_then(Result::err),
        })
    }

    /// With `insist` it stops waiting for confirms, so that what lacks one may arrive twice.
    pub fn cancel(&self, ticket: &str, insist: bool) {
        self.lock()
            .started
            .iter()
            .filter(|it| it.ticket == ticket)
            .for_each(|it| it.cancel(insist));
    }

    /// Cancels a running replay and starts no other. A second call insists.
    pub fn close(&self) {
        let mut plans = self.lock();
        let insist = std::mem::replace(&mut plans.closed, true);
        plans.started.iter().for_each(|replay| replay.cancel(insist));
    }

    /// The ticket of the replay that is running.
    pub fn running(&self) -> Option<String> {
        let plans = self.lock();
        plans.running.as_ref().and(plans.started.as_ref()).map(|replay| replay.ticket.clone())
    }

    /// Grows whenever states that were read before are out of date.
    pub fn changes(&self) -> u64 {
        self.lock().changes
    }

    /// Also takes in the result of a replay that has ended.
    fn lock(&self) -> MutexGuard<'_, Plans> {
        let mut plans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(ended) = plans.running.take_if(|thread| thread.is_finished()) {
            let crashed =
                |_| Err(anyhow::anyhow!("the replay crashed; History shows what it sent"));
            plans.result =
                Some(ended.join().unwrap_or_else(crashed).map_err(|it| format!("{it:#}")));
            plans.changes += 1;
        }
        plans
    }
}

impl Started {
    /// A second `Monitor::cancel` risks duplicates, so it takes more than a repeated request.
    fn cancel(&self, insist: bool) {
        if insist || !self.monitor.progress().cancelled {
            self.monitor.cancel();
        }
    }
}
