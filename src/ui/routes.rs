//! Which request gets which answer.

use serde_json::json;

use super::gate::{Call, Gate, Need};
use super::http::{Answer, Asked, Refusal, Reply};
use super::{actions, assets, broker, filter, history, lists, message};
use crate::config::Right;

/// A call under `/api/`.
pub struct Route {
    pub method: &'static str,
    pub name: &'static str,
    need: Need,
    answer: fn(&Call) -> Answer,
}

pub const ROUTES: [Route; 16] = [
    get("session", Need::Nothing, session),
    get("interpret", Need::Nothing, filter::interpret),
    get("pin", Need::Nothing, filter::pin),
    get("report", Need::Nothing, lists::report),
    get("messages", Need::Nothing, lists::messages),
    get("common", Need::Read, lists::common),
    get("message", Need::Nothing, message::describe),
    get("download", Need::Read, message::download),
    get("broker", Need::Nothing, broker::describe),
    get("history", Need::Nothing, history::list),
    get("causes", Need::Nothing, history::causes),
    get("activity", Need::Nothing, actions::activity),
    get("progress", Need::Nothing, actions::progress),
    post("plan", actions::plan),
    post("confirm", actions::confirm),
    post("cancel", actions::cancel),
];

const fn get(name: &'static str, need: Need, answer: fn(&Call) -> Answer) -> Route {
    Route { method: "GET", name, need, answer }
}

const fn post(name: &'static str, answer: fn(&Call) -> Answer) -> Route {
    Route { method: "POST", name, need: Need::Act, answer }
}

pub fn answer(gate: &Gate, asked: &Asked) -> Answer {
    let not_found = || Refusal::new(404, "there is no such page");
    let Some(name) = asked.path().strip_prefix("/api/") else {
        gate.check_visitor(asked)?;
        let file = assets::find(asked.path()).filter(|_| matches!(asked.method(), "GET" | "HEAD"));
        return file.ok_or_else(not_found);
    };
    match ROUTES.iter().find(|route| (route.method, route.name) == (asked.method(), name)) {
        Some(route) => gate.admit(asked, route.need, route.answer),
        None => gate.admit(asked, Need::Nothing, |_| Err(not_found())),
    }
}

fn session(call: &Call) -> Answer {
    let teams = call
        .access()
        .teams()
        .map(|team| json!({"name": team.name, "may": team.may, "queues": team.queues.entries()}));
    Reply::json(&json!({
        "environment": call.config.environment,
        "archive": call.archive.store.locate(""),
        "name": call.access().is_limited().then_some(&call.actor.name),
        "teams": Vec::from_iter(teams),
        "may": Vec::from_iter(Right::ALL.into_iter().filter(|&right| call.require(right).is_ok())),
    }))
}
