//! What the journal says of each act, and selecting by act: on the command line and in the API.

use serde_json::{Value, json};

use super::{Console, Scene};

fn history(scene: &Scene, filters: &[&str]) -> Vec<Value> {
    scene.sink.run(&[&["replay", "--history", "--json"], filters].concat()).json_lines()
}

/// `timeout-0` is dismissed. Then a replay of all five finds room for three.
fn two_acts() -> (Scene, Value, Value) {
    let mut scene = Scene::rejecting(&[]).failing("timeout", 5, 1);
    let queue = scene.queue_with_room(3);
    scene.sink.run(&["dismiss", "--message-id", "timeout-0", "--note", "a test", "--yes"]).ok();
    let options = ["--to-queue", &queue, "--rate", "500", "--max-depth", "9", "--yes"];
    scene.sink.run(&[&["replay"], &options[..]].concat()).exits(2);
    let [dismissal, replay] = history(&scene, &[]).try_into().unwrap();
    (scene, dismissal, replay)
}

fn text<'a>(act: &'a Value, field: &str) -> &'a str {
    act[field].as_str().unwrap()
}

#[test]
fn an_act_records_its_pace_and_why_messages_were_not_sent() {
    let (scene, dismissal, replay) = two_acts();
    assert!(text(&replay, "selection").ends_with("--rate 500 --max-depth 9"), "{replay}");
    let full = "the destination did not take them; it may be full";
    assert_eq!(
        replay["not_sent"],
        json!([
            {"reason": "nacked", "why": full, "messages": 1, "tried": true, "owed": true},
            {"reason": "dismissed", "why": "dismissed", "messages": 1, "tried": false, "owed": false},
        ])
    );
    assert_eq!([&replay["stopped"], &dismissal["not_sent"]], [&Value::Null, &json!([])]);
    let listed = scene.sink.run(&["replay", "--history"]).ok();
    assert!(listed.text().contains(&format!("1 not sent: {full}")), "{}", listed.text());
}

#[test]
fn an_act_records_what_stopped_it() {
    let (mut scene, link) = Scene::rejecting(&[]).failing("timeout", 500, 1).with_broker_link();
    let mut replay = scene.sink.spawn(&["replay", "--rate", "10", "--yes"]);
    rig::wait_for("the first message", || scene.delivered() > 0);
    super::stall(&link);
    link.cut();
    assert_eq!(replay.wait().code(), Some(2));
    let act = history(&scene, &[]).remove(0);
    assert_eq!([&act["status"], &act["not_sent"][0]["reason"]], ["stopped", "unconfirmed"]);
    let listed = scene.sink.run(&["replay", "--history"]).ok();
    assert!(listed.text().contains(&format!("stopped: {}", text(&act, "stopped"))));
}

#[test]
fn act_selects_the_messages_that_an_act_handled() {
    let (scene, dismissal, replay) = two_acts();
    let [dismissal, replay] = [&dismissal, &replay].map(|act| text(act, "id"));
    let found = |acts: &str| {
        let hits = scene.sink.search(&["--act", acts]);
        Vec::from_iter(hits.iter().map(|hit| text(hit, "message_id").to_owned()))
    };
    assert_eq!(found(dismissal), ["timeout-0"]);
    assert_eq!(found(replay), ["timeout-1", "timeout-2", "timeout-3"]);
    assert_eq!(found(&format!("{dismissal},{replay}")).len(), 4);
    scene.sink.run(&["search", "--act", &"0".repeat(20)]).exits(1);
    scene.sink.run(&["search", "--act", "yesterday"]).exits(2);

    let console = Console::start(&scene.sink, &[]);
    assert_eq!(console.get(&format!("messages?act={replay}"))["total"], 3);
    assert_eq!(console.get(&format!("interpret?text={replay}")), format!("act={replay}"));
    scene.sink.run(&["replay", "--act", replay, "--again", "--yes"]).ok();
    assert_eq!(history(&scene, &[])[2]["done"], 3);
}

#[test]
fn history_is_narrowed_by_time_person_and_act() {
    let (scene, dismissal, replay) = two_acts();
    let console = Console::start(&scene.sink, &[]);
    let (between, by) = (text(&replay, "at"), text(&replay, "by"));
    let user = by.split('@').next().unwrap().to_uppercase();
    for (option, parameter, value, expected) in [
        ("--since", "acted_since", between, vec![&replay]),
        ("--until", "acted_until", between, vec![&dismissal]),
        ("--act", "act", text(&dismissal, "id"), vec![&dismissal]),
        ("--by", "by", by, vec![&dismissal, &replay]),
        ("--by", "by", &user, vec![&dismissal, &replay]),
        ("--by", "by", "nobody-else", vec![]),
    ] {
        assert_eq!(json!(history(&scene, &[option, value])), json!(expected), "{option} {value}");
        let value = value.replace(' ', "+");
        let newest_first = Vec::from_iter(expected.iter().rev());
        assert_eq!(
            console.get(&format!("history?{parameter}={value}"))["acts"],
            json!(newest_first)
        );
    }
    scene.sink.run(&["replay", "--history", "--by", "nobody-else"]).exits(1);
    let refusal = scene.sink.run(&["replay", "--history", "--dlq", "orders"]).exits(2).stderr;
    assert!(refusal.contains("takes only --since, --until, --act and --by"), "{refusal}");
    scene.sink.run(&["replay", "--by", by]).exits(2);
}
