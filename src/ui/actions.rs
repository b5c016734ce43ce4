//! The calls that plan, confirm and cancel a replay or a dismissal.

use std::collections::VecDeque;
use std::num::NonZeroU64;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::filter::{ending_now, pinned};
use super::http::{Answer, Query, Refusal, Reply};
use crate::archive::Archive;
use crate::archive::journal::{ActId, Journal, local_user};
use crate::config::Config;
use crate::replay::{
    Dismissal, FRESH_RETRIES, Options, Pending, Replayer, Route, Scope, Work, check_note,
};
use crate::search::{Filter, Search};
use crate::source::Target;

/// More than there can be plans waiting.
const MAX_REQUESTS: usize = 16;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlanRequest {
    action: Action,
    /// As the query of a URL.
    filter: String,
    to_queue: Option<String>,
    #[serde(default)]
    again: bool,
    rate: Option<f64>,
    canary: Option<NonZeroU64>,
    /// In seconds.
    canary_wait: Option<u32>,
    note: Option<String>,
    /// The replays that this one continues. It leaves out what they sent, even with `again`.
    #[serde(default)]
    continues: Vec<ActId>,
    /// When the first of those was planned. What was archived since is no part of the rest.
    planned_at: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Replay,
    Dismiss,
    Reopen,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Confirmation {
    ticket: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cancellation {
    ticket: String,
    #[serde(default)]
    insist: bool,
}

pub struct Actions {
    config: Config,
    archive: Archive,
    pub pending: Pending,
    requests: Mutex<Requests>,
}

/// What each replay was asked to do, by ticket, so that any tab can offer to send the rest.
#[derive(Default)]
struct Requests {
    planned: VecDeque<(String, PlanRequest)>,
    latest_started: Option<(String, PlanRequest)>,
}

impl Actions {
    pub fn new(config: Config, archive: Archive) -> Self {
        Actions { config, archive, pending: Pending::default(), requests: Mutex::default() }
    }

    /// `archive` is the request's own, and serves the plan alone.
    pub fn plan(&self, archive: &Archive, mut request: PlanRequest) -> Answer {
        let query = Query::parse(&request.filter);
        let filter = query.filter()?;
        // Sending the rest must not take in what dies meanwhile.
        let lasting = if filter.id.is_empty() { ending_now(pinned(query)) } else { pinned(query) };
        request.filter = lasting.to_string();
        Reply::json(&match request.action {
            Action::Replay => self.plan_replay(archive, filter, request)?,
            Action::Dismiss | Action::Reopen => self.plan_dismissal(archive, &filter, request)?,
        })
    }

    /// A plan of which the broker would refuse everything gets no ticket.
    fn plan_replay(
        &self,
        archive: &Archive,
        mut filter: Filter,
        mut request: PlanRequest,
    ) -> Result<Value, Refusal> {
        let PlanRequest { to_queue, again, rate, canary, canary_wait, note, continues, .. } =
            request.clone();
        let name = to_queue.clone().unwrap_or_default();
        let target = to_queue.map_or(Target::Origin, Target::Queue);
        let advice = "name the queue, in up to 255 bytes";
        target.check(false).map_err(|_| Refusal::of_field("to_queue", &name, advice))?;
        if again && !continues.is_empty() {
            filter = left_by(archive, &continues, filter)?;
        }
        let mut options = Options { target, again, rate, canary, note, ..Options::default() };
        options.archived_before = request.planned_at;
        request.planned_at.get_or_insert_with(Timestamp::now);
        options.canary_wait =
            canary_wait.map_or(options.canary_wait, |it| Duration::from_secs(it.into()));
        let mut plan =
            Replayer::new(&self.config, archive.clone())?.plan(&filter, options, |_, _| ())?;
        // The page takes a warning to forbid the replay, and gives this advice beside the canary.
        plan.warning.take_if(|warning| warning == FRESH_RETRIES);
        let refusals = Vec::from_iter(plan.routes.iter().map(refusal));
        let mut reply = json!({"replay": plan, "refusals": refusals});
        if refusals.is_empty() || refusals.contains(&None) {
            let replayer = Replayer::new(&self.config, self.archive.clone())?;
            let ticket = self.pending.add(Work::Replay(Box::new((replayer, plan))));
            reply["ticket"] = json!(ticket);
            let planned = &mut self.requests().planned;
            planned.push_front((ticket, request));
            planned.truncate(MAX_REQUESTS);
        }
        Ok(reply)
    }

    fn plan_dismissal(
        &self,
        archive: &Archive,
        filter: &Filter,
        request: PlanRequest,
    ) -> Result<Value, Refusal> {
        let note = request.note.unwrap_or_default();
        let advice = "give a short reason, for whoever looks later";
        check_note(&note).map_err(|_| Refusal::of_field("note", &note, advice))?;
        let undo = request.action == Action::Reopen;
        let mut plan = Dismissal::plan(archive, &Scope::of(&self.config), filter, undo, |_, _| ())?;
        plan.test_permission(archive);
        let mut reply = json!({"dismissal": plan});
        reply["ticket"] = self.pending.add(Work::Dismiss(Box::new(plan), note)).into();
        Ok(reply)
    }

    pub fn confirm(&self, Confirmation { ticket }: Confirmation) -> Answer {
        let request = self.requests().planned.iter().find(|it| it.0 == ticket).cloned();
        match self.pending.confirm(&self.archive, ticket, format!("{} (console)", local_user()))? {
            Some(dismissal) => Reply::json(&dismissal),
            None => {
                self.requests().latest_started = request;
                Reply::json(&json!({}))
            }
        }
    }

    /// Every open tab asks this all the time, so it reads nothing and is short.
    pub fn activity(&self) -> Answer {
        let latest = self.requests().latest_started.as_ref().map(|(ticket, _)| ticket.clone());
        Reply::json(&json!({"changes": self.pending.changes(), "replay": latest}))
    }

    pub fn progress(&self, ticket: &str) -> Answer {
        let over = || Refusal::new(404, "that replay is over; History shows how far it came");
        let mut job = json!(self.pending.job(ticket).ok_or_else(over)?);
        let started = self.requests().latest_started.clone().filter(|it| it.0 == ticket);
        job["request"] = json!(started.map(|(_, request)| request));
        Reply::json(&job)
    }

    fn requests(&self) -> MutexGuard<'_, Requests> {
        self.requests.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn cancel(&self, Cancellation { ticket, insist }: Cancellation) -> Answer {
        self.pending.cancel(&ticket, insist);
        self.progress(&ticket)
    }
}

/// Narrows `filter` to the matches that none of `acts` sent.
fn left_by(archive: &Archive, acts: &[ActId], filter: Filter) -> Result<Filter, Refusal> {
    let journal = Journal::load(archive)?;
    let mut id = Vec::new();
    let coverage = Search::new(archive, &filter)?.to_act_on(&journal).for_each(|hit| {
        if !journal.is_in_any(acts, &Vec::from_iter(hit.ids())) {
            id.push(hit.id);
        }
    })?;
    match journal.unreadable.iter().chain(&coverage.unreadable).next() {
        Some(error) => Err(Refusal::new(500, format!("cannot tell which are left: {error}"))),
        // Without any id, the filter would take every match.
        None if id.is_empty() => Err(Refusal::new(409, "none is left to send")),
        None => Ok(Filter { id, ..filter }),
    }
}

/// Why nothing can be sent this way. A route's warning is worded for the command line.
fn refusal(route: &Route) -> Option<String> {
    let warning = route.warning.as_deref()?;
    let certain = warning.strip_prefix("--yes would fail: ");
    let cause = certain.unwrap_or(warning);
    let Route { to, vhost, .. } = route;
    if cause.starts_with("404 ") {
        Some(format!("there is no {to} in vhost {vhost}"))
    } else if let Some(detail) = cause.strip_prefix("403 ACCESS_REFUSED - ") {
        Some(format!("the broker's user may not send to {to}: {detail}"))
    } else {
        certain.map(str::to_owned)
    }
}
