//! Plans that wait to be confirmed, and the replays that are running, as in the console.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use serde::Serialize;

use super::{Dismissal, Monitor, Plan, Progress, Replayer, Summary};
use crate::archive::Archive;
use crate::archive::access::{Access, Dlq};
use crate::archive::id::random_name;
use crate::archive::journal::Actor;
use crate::config::Right;

/// For each person.
const MAX_WAITING_PLANS: usize = 8;
const MAX_SHARED_WAITING_PLANS: usize = 3;
const MAX_REPLAYS_OF_A_TEAM: usize = 4;
/// An older plan describes a broker and an archive that may have changed too much.
const PLAN_LIFE: Duration = Duration::from_secs(30 * 60);
/// For the rest of a team. Whoever started a replay sees its result until they start another.
const RESULT_LIFE: Duration = Duration::from_secs(30 * 60);

pub enum Work {
    /// With what was asked for, so that any tab can offer to send the rest.
    Replay(Box<(Replayer, Plan)>, serde_json::Value),
    /// With its note.
    Dismiss(Box<(Archive, Dismissal)>, String),
}

/// Why a plan cannot be carried out now.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(String);

/// How a replay is going, or how it ended.
#[derive(Serialize)]
pub struct Job {
    /// Empty unless the console is shared, like `teams`.
    by: String,
    teams: Vec<String>,
    may_cancel: bool,
    request: Option<serde_json::Value>,
    progress: Progress,
    summary: Option<Summary>,
    failure: Option<String>,
}

#[derive(Default)]
pub struct Pending(Mutex<Plans>);

#[derive(Default)]
struct Plans {
    /// Oldest first, like `started`.
    waiting: Vec<Waiting>,
    /// The running replays, and each person's last one.
    started: Vec<Started>,
    changes: BTreeMap<Dlq, u64>,
    closed: bool,
}

struct Waiting {
    ticket: String,
    made: Instant,
    /// Only this person can confirm it, and only while their teams stay the same.
    planner: (Actor, Access),
    work: Work,
}

struct Started {
    ticket: String,
    /// With the teams that it belongs to.
    by: Actor,
    dlqs: BTreeSet<Dlq>,
    request: serde_json::Value,
    monitor: Monitor,
    running: Option<JoinHandle<anyhow::Result<Summary>>>,
    result: Option<(Instant, Result<Summary, String>)>,
}

fn conflict(why: impl ToString) -> anyhow::Error {
    Conflict(why.to_string()).into()
}

impl Work {
    fn dlqs(&self) -> &BTreeSet<Dlq> {
        match self {
            Work::Replay(job, _) => job.1.dlqs(),
            Work::Dismiss(job, _) => job.1.dlqs(),
        }
    }

    /// A replay must be wholly one team's, or neither team could watch or cancel it.
    fn teams(&self, access: &Access) -> anyhow::Result<Vec<String>> {
        let Work::Replay(..) = self else {
            return Ok(access.to(Right::Dismiss).owners(self.dlqs()));
        };
        let access = access.to(Right::Replay);
        let teams = access.sole_owners(self.dlqs());
        if teams.is_empty() && access.is_limited() {
            let teams = access.owners(self.dlqs()).join(", ");
            let advice = "filter by DLQ, and replay those of one team at a time";
            return Err(conflict(format!(
                "these messages belong to several teams ({teams}); {advice}"
            )));
        }
        Ok(teams)
    }
}

impl Pending {
    /// Returns the ticket that confirms it.
    pub fn add(&self, work: Work, by: &Actor, access: &Access) -> anyhow::Result<String> {
        work.teams(access)?;
        let (ticket, planner) = (random_name(), (by.clone(), access.clone()));
        let waiting = &mut self.lock().waiting;
        let is_theirs = |plan: &Waiting| plan.planner.0.key() == by.key();
        let most = if access.is_limited() { MAX_SHARED_WAITING_PLANS } else { MAX_WAITING_PLANS };
        if waiting.iter().filter(|plan| is_theirs(plan)).count() == most {
            waiting.iter().position(is_theirs).map(|oldest| waiting.remove(oldest));
        }
        waiting.push(Waiting { ticket: ticket.clone(), made: Instant::now(), planner, work });
        Ok(ticket)
    }

    /// Carries out exactly the plan that was shown, and only once. A replay goes on in the
    /// background, and a dismissal is returned when it is done.
    pub fn confirm(
        &self,
        ticket: String,
        by: &Actor,
        access: &Access,
    ) -> anyhow::Result<Option<Dismissal>> {
        let mut plans = self.lock();
        if plans.closed {
            return Err(conflict("the console is stopping; nothing else can start now"));
        } else if !access.is_limited() && plans.running().next().is_some() {
            return Err(conflict("a replay is running; nothing else can start now"));
        }
        let is_meant = |plan: &Waiting| {
            plan.ticket == ticket && (&plan.planner.0, &plan.planner.1) == (by, access)
        };
        let place = plans.waiting.iter().position(is_meant);
        let place =
            place.ok_or_else(|| conflict("this plan was used or has expired; make a new one"))?;
        let work = &plans.waiting[place].work;
        let dlqs = work.dlqs().clone();
        let by = by.for_teams(work.teams(access)?, access.reads_none(&dlqs));
        if let Work::Replay(..) = work {
            plans.check_room(by.teams())?;
        }
        match plans.waiting.remove(place).work {
            Work::Replay(job, request) => {
                let monitor = Monitor::default();
                let (actor, watched) = (by.clone(), monitor.clone());
                let running = Some(std::thread::spawn(move || job.0.run(&job.1, &actor, &watched)));
                plans.started.retain(|it| it.running.is_some() || it.by.key() != by.key());
                plans.started.push(Started {
                    ticket,
                    by,
                    dlqs,
                    request,
                    monitor,
                    running,
                    result: None,
                });
                Ok(None)
            }
            Work::Dismiss(job, note) => {
                drop(plans);
                let (archive, mut dismissal) = *job;
                let result = dismissal.carry_out(&archive, &by, &note);
                // A write whose reply was lost may have happened.
                count_change(&mut self.lock().changes, &dlqs);
                result.map(|()| Some(dismissal))
            }
        }
    }

    /// The tickets of the replays that this person may watch, oldest first.
    pub fn tickets(&self, by: &Actor, access: &Access) -> Vec<String> {
        let is_news = |it: &&Started| {
            it.by.key() == by.key()
                || it.result.as_ref().is_none_or(|it| it.0.elapsed() < RESULT_LIFE)
        };
        let plans = self.lock();
        let seen = plans.started.iter().filter(|it| it.belongs_to(access)).filter(is_news);
        seen.map(|it| it.ticket.clone()).collect()
    }

    /// `None` for another team's, and once its owner has started a later one.
    pub fn job(&self, ticket: &str, access: &Access) -> Option<Job> {
        let plans = self.lock();
        let replay = plans.find(ticket, access)?;
        let result = replay.result.as_ref().map(|it| it.1.clone());
        let mut summary = result.clone().and_then(Result::ok);
        let may_read = access.reads_all(&replay.dlqs);
        summary.iter_mut().filter(|_| !may_read).for_each(Summary::withhold);
        // A second death can lie in another team's queue.
        let canary = summary.as_mut().and_then(|it| it.canary.as_mut());
        canary
            .into_iter()
            .filter(|_| !access.sees_everything())
            .for_each(|it| it.came_back.clear());
        // It holds what its planner searched for.
        let may_see_request = may_read || replay.by.is_without_read();
        let may_cancel = replay.belongs_to(&access.to(Right::Replay));
        Some(Job {
            by: if access.is_limited() { replay.by.name.clone() } else { String::new() },
            teams: replay.by.teams().to_vec(),
            may_cancel,
            request: (may_cancel && may_see_request).then(|| replay.request.clone()),
            progress: replay.monitor.progress(),
            summary,
            failure: result.and_then(Result::err),
        })
    }

    /// With `insist` it stops waiting for confirms, so that what lacks one may arrive twice.
    pub fn cancel(&self, ticket: &str, insist: bool, access: &Access) {
        self.lock().find(ticket, &access.to(Right::Replay)).inspect(|it| it.cancel(insist));
    }

    /// Cancels the running replays and starts no other. A second call insists.
    pub fn close(&self) {
        let mut plans = self.lock();
        let insist = std::mem::replace(&mut plans.closed, true);
        plans.running().for_each(|replay| replay.cancel(insist));
    }

    pub fn is_running(&self) -> bool {
        self.lock().running().next().is_some()
    }

    /// Grows whenever states that were read before are out of date.
    pub fn changes(&self, access: &Access) -> u64 {
        self.lock().changes.iter().filter(|it| access.sees_all([it.0])).map(|it| it.1).sum()
    }

    /// Also takes in the results of the replays that have ended.
    fn lock(&self) -> MutexGuard<'_, Plans> {
        let mut plans = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Plans { waiting, started, changes, .. } = &mut *plans;
        waiting.retain(|plan| plan.made.elapsed() < PLAN_LIFE);
        for replay in started {
            let Some(ended) = replay.running.take_if(|thread| thread.is_finished()) else {
                continue;
            };
            let crashed =
                |_| Err(anyhow::anyhow!("the replay crashed; History shows what it sent"));
            let result = ended.join().unwrap_or_else(crashed).map_err(|it| format!("{it:#}"));
            replay.result = Some((Instant::now(), result));
            count_change(changes, &replay.dlqs);
        }
        plans
    }
}

fn count_change(changes: &mut BTreeMap<Dlq, u64>, dlqs: &BTreeSet<Dlq>) {
    dlqs.iter().for_each(|dlq| *changes.entry(dlq.clone()).or_default() += 1);
}

impl Plans {
    fn running(&self) -> impl Iterator<Item = &Started> {
        self.started.iter().filter(|replay| replay.running.is_some())
    }

    fn find(&self, ticket: &str, access: &Access) -> Option<&Started> {
        self.started.iter().find(|it| it.ticket == ticket && it.belongs_to(access))
    }

    fn check_room(&self, teams: &[String]) -> anyhow::Result<()> {
        let running = |team| self.running().filter(|it| it.by.teams().contains(team)).count();
        teams.iter().find(|team| running(team) >= MAX_REPLAYS_OF_A_TEAM).map_or(Ok(()), |team| {
            let advice = "let one end, or cancel it";
            Err(conflict(format!(
                "team {team} is running {MAX_REPLAYS_OF_A_TEAM} replays; {advice}"
            )))
        })
    }
}

impl Started {
    fn belongs_to(&self, access: &Access) -> bool {
        access.is_in_any(self.by.teams())
    }

    /// A second `Monitor::cancel` risks duplicates, so it takes more than a repeated request.
    fn cancel(&self, insist: bool) {
        if insist || !self.monitor.progress().cancelled {
            self.monitor.cancel();
        }
    }
}
