//! Paging and actions, without a browser.

use rig::wire::Field;
use rig::{Mode, Proxy, wait_for};
use serde_json::{Value, json};

use super::{Console, Scene, stall};
use crate::support::{Dlq, numbered};

fn ids(hits: &[Value]) -> Vec<&Value> {
    hits.iter().map(|hit| &hit["id"]).collect()
}

fn progress(plan: &Value) -> String {
    format!("progress?ticket={}", plan["ticket"].as_str().unwrap())
}

fn summary(console: &Console, plan: &Value) -> Value {
    wait_for("the replay to end", || !console.get(&progress(plan))["summary"].is_null());
    console.get(&progress(plan))["summary"].take()
}

#[test]
fn pages_follow_the_order_of_search_and_turning_one_reads_nothing() {
    let mut dlq = Dlq::classic();
    dlq.fill(numbered(0..20_150));
    let (sink, link) = dlq.faulty_s3_sink();
    sink.drain();
    let (console, mut all) = (Console::start(&sink, &[]), sink.search(&[]));
    let assert_page = |all: &[Value], order: &str, number: usize| {
        let page = console.get(&format!("messages?order={order}&page={number}"));
        let expected = all.chunks(100).nth(number - 1).unwrap_or_default();
        assert_eq!(ids(page["hits"].as_array().unwrap()), ids(expected), "page {number}");
        assert_eq!(page["total"], all.len());
    };
    assert_page(&all, "oldest", 1);
    let requests = link.requests().len();
    [2, 3, 100, 2].into_iter().for_each(|number| assert_page(&all, "oldest", number));
    assert_eq!(link.requests().len(), requests);
    // On into the next scan, back, and past the end.
    [101, 202, 100, 203, 9999].into_iter().for_each(|number| assert_page(&all, "oldest", number));
    all.reverse();
    assert_page(&all, "newest", 150);
}

#[test]
fn a_confirmation_carries_out_the_plan_that_was_shown_and_only_once() {
    let scene = Scene::rejecting(&[]).failing("timeout", 3, 1);
    let console = Console::with_actions(&scene.sink);
    let plan = console.post("plan", json!({"action": "replay", "filter": ""}));
    let mut scene = scene.failing("later", 2, 0);
    assert_eq!((&plan["replay"]["messages"], scene.delivered()), (&json!(3), 0));

    let confirmation = json!({"ticket": plan["ticket"]});
    console.post("confirm", confirmation.clone());
    assert_eq!(summary(&console, &plan)["sent"], 3);
    assert_eq!(console.call("confirm", &confirmation.to_string()).0, 409);
    assert_eq!((scene.delivered(), scene.in_state("open")), (3, 2));

    // What dies later is no part of the rest.
    let request = console.get(&progress(&plan))["request"].take();
    let death =
        Field::death(&scene.origin, "rejected", jiff::Timestamp::now().as_second() as u64 + 2);
    let matched = || console.post("plan", request.clone())["replay"]["matched"].take();
    let before = matched();
    scene.dlq.fill(
        numbered(0..1).map(|it| it.header("x-death", Field::array(std::slice::from_ref(&death)))),
    );
    scene.sink.drain();
    assert_eq!(matched(), before);
    // Nor is what died in time, but was archived later.
    let _scene = scene.failing("delayed", 1, 2);
    assert_eq!(matched(), 3);

    // A filter that is not understood must not widen into everything.
    let misspelt = json!({"action": "replay", "filter": "signatur=1"});
    assert_eq!(console.call("plan", &misspelt.to_string()).0, 400);
    assert_eq!(console.call("plan", r#"{"action":"dismiss","filter":""}"#).0, 400);
}

#[test]
fn stopping_the_console_cancels_its_replay_and_records_what_was_sent() {
    let mut scene = Scene::rejecting(&[]).failing("timeout", 500, 1);
    let mut console = Console::with_actions(&scene.sink);
    let slow = console.post("plan", json!({"action": "replay", "filter": "", "rate": 2}));
    console.post("confirm", json!({"ticket": slow["ticket"]}));
    wait_for("the first message", || scene.delivered() > 0);
    let second = console.post("plan", json!({"action": "replay", "filter": ""}));
    assert_eq!(console.call("confirm", &json!({"ticket": second["ticket"]}).to_string()).0, 409);

    console.daemon.signal("INT");
    assert_eq!(console.daemon.wait().code(), Some(2));
    assert_eq!(scene.in_state("replayed") as u64, scene.delivered());
    let acts = scene.sink.run(&["replay", "--history", "--json"]).ok().json_lines();
    assert_eq!(acts[0]["status"], "cancelled");
}

/// A replay whose broker has fallen silent, with confirms outstanding.
fn stalled_replay() -> (Console, Value, Proxy, Scene) {
    let (mut scene, link) = Scene::rejecting(&[]).failing("timeout", 500, 1).with_broker_link();
    let console = Console::with_actions(&scene.sink);
    let plan = console.post("plan", json!({"action": "replay", "filter": "", "rate": 10}));
    console.post("confirm", json!({"ticket": plan["ticket"]}));
    wait_for("the first message", || scene.delivered() > 0);
    stall(&link);
    (console, plan, link, scene)
}

#[test]
fn insisting_ends_a_replay_whose_confirms_never_come() {
    let (console, plan, _link, _scene) = stalled_replay();
    console.post("cancel", json!({"ticket": plan["ticket"]}));
    console.post("cancel", json!({"ticket": plan["ticket"], "insist": true}));
    let summary = summary(&console, &plan);
    assert!(summary["failed"].to_string().contains("twice"), "{summary}");
}

#[test]
fn cancelling_twice_and_then_stopping_the_console_still_waits_for_the_confirms() {
    let (mut console, plan, link, mut scene) = stalled_replay();
    let ticket = json!({"ticket": plan["ticket"]});
    console.post("cancel", ticket.clone());
    console.post("cancel", ticket);
    console.daemon.signal("INT");
    console.daemon.wait_for_log("signal again");
    link.set(Mode::Up);
    assert_eq!(console.daemon.wait().code(), Some(2));
    assert_eq!(scene.in_state("replayed") as u64, scene.delivered());
    let acts = scene.sink.run(&["replay", "--history", "--json"]).ok().json_lines();
    assert_eq!(acts[0]["failed"], 0);
}

#[test]
fn a_page_that_watched_one_replay_neither_sees_nor_cancels_the_next() {
    let scene = Scene::rejecting(&[]).failing("timeout", 500, 1);
    let console = Console::with_actions(&scene.sink);
    let [first, next] = ["message_id=timeout-0", ""].map(|filter| {
        console.post("plan", json!({"action": "replay", "filter": filter, "rate": 2}))
    });
    let ticket = |plan: &Value| json!({"ticket": plan["ticket"]});
    console.post("confirm", ticket(&first));
    summary(&console, &first);
    console.post("confirm", ticket(&next));

    assert_eq!(console.call(&progress(&first), "").0, 404);
    assert_eq!(console.call("cancel", &ticket(&first).to_string()).0, 404);
    assert_eq!(console.get(&progress(&next))["progress"]["cancelled"], false);
}
