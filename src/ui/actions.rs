//! The calls that plan, confirm and cancel a replay or a dismissal.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::filter::{ending_now, pinned};
use super::gate::Call;
use super::http::{Answer, Query, Refusal, Reply};
use crate::archive::Archive;
use crate::archive::journal::{ActId, Journal};
use crate::config::Right;
use crate::replay::{Dismissal, FRESH_RETRIES, Options, Replayer, Route, Scope, Work, check_note};
use crate::search::{Filter, Search};
use crate::source::Target;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct PlanRequest {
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
struct Confirmation {
    ticket: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Cancellation {
    ticket: String,
    #[serde(default)]
    insist: bool,
}

pub fn plan(call: &Call) -> Answer {
    let mut request: PlanRequest = call.asked.json()?;
    let query = Query::parse(&request.filter);
    let filter = query.filter()?;
    // Sending the rest must not take in what dies meanwhile.
    let lasting = if filter.id.is_empty() { ending_now(pinned(query)) } else { pinned(query) };
    request.filter = lasting.to_string();
    let right = if request.action == Action::Replay { Right::Replay } else { Right::Dismiss };
    call.plan(right, &filter, |archive| {
        Reply::json(&match request.action {
            Action::Replay => plan_replay(call, archive, filter.clone(), request)?,
            Action::Dismiss | Action::Reopen => plan_dismissal(call, archive, &filter, request)?,
        })
    })
}

/// The request's own archive stops working when the request ends.
fn lasting(archive: &Archive) -> Archive {
    archive.until(Arc::default())
}

/// A plan of which the broker would refuse everything gets no ticket.
fn plan_replay(
    call: &Call,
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
        Replayer::new(call.config, archive.clone())?.plan(&filter, options, |_, _| ())?;
    // The page takes a warning to forbid the replay, and gives this advice beside the canary.
    plan.warning.take_if(|warning| warning == FRESH_RETRIES);
    let refusals = Vec::from_iter(plan.routes.iter().map(refusal));
    let mut reply = json!({"replay": plan, "refusals": refusals});
    if refusals.is_empty() || refusals.contains(&None) {
        let replayer = Replayer::new(call.config, lasting(archive))?;
        let work = Work::Replay(Box::new((replayer, plan)), json!(request));
        reply["ticket"] = call.pending.add(work, &call.actor, call.access())?.into();
    }
    Ok(reply)
}

fn plan_dismissal(
    call: &Call,
    archive: &Archive,
    filter: &Filter,
    request: PlanRequest,
) -> Result<Value, Refusal> {
    let note = request.note.unwrap_or_default();
    let advice = "give a short reason, for whoever looks later";
    check_note(&note).map_err(|_| Refusal::of_field("note", &note, advice))?;
    let undo = request.action == Action::Reopen;
    let mut plan = Dismissal::plan(archive, &Scope::of(call.config), filter, undo, |_, _| ())?;
    plan.test_permission(archive);
    let mut reply = json!({"dismissal": plan});
    let work = Work::Dismiss(Box::new((lasting(archive), plan)), note);
    reply["ticket"] = call.pending.add(work, &call.actor, call.access())?.into();
    Ok(reply)
}

pub fn confirm(call: &Call) -> Answer {
    let Confirmation { ticket } = call.asked.json()?;
    let dismissal = call.pending.confirm(ticket, &call.actor, call.access())?;
    Reply::json(&dismissal.map_or(json!({}), |it| json!(it)))
}

/// Every open tab asks this all the time, so it reads nothing and is short.
pub fn activity(call: &Call) -> Answer {
    let Call { pending, actor, .. } = call;
    let access = call.access();
    Reply::json(
        &json!({"changes": pending.changes(access), "replays": pending.tickets(actor, access)}),
    )
}

pub fn progress(call: &Call) -> Answer {
    job(call, &call.query().require::<String>("ticket")?)
}

pub fn cancel(call: &Call) -> Answer {
    let Cancellation { ticket, insist } = call.asked.json()?;
    call.require(Right::Replay)?;
    call.pending.cancel(&ticket, insist, call.access());
    job(call, &ticket)
}

fn job(call: &Call, ticket: &str) -> Answer {
    let over = || {
        Refusal::new(
            404,
            "that replay is over, or is another team's; History shows how far it came",
        )
    };
    Reply::json(&call.pending.job(ticket, call.access()).ok_or_else(over)?)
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
