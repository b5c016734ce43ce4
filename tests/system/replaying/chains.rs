//! Replays that die again, and the canary that watches for that.

use rig::wait_for;
use rig::wire::{Field, Props};

use super::scene::{Scene, assert_says, ids, not_sent};
use crate::support::{numbered, wait_until_listed};

#[test]
fn a_replay_that_dies_again_is_a_new_open_message_and_cannot_circle_for_ever() {
    let mut scene = Scene::new();
    scene.kill(numbered(0..1));
    let open_id = |scene: &Scene| {
        let open = scene.sink.search(&["--state", "open"]);
        assert_eq!(open.len(), 1);
        Field::from(open[0]["id"].as_str().unwrap())
    };
    let first = open_id(&scene);
    for round in 1..=3 {
        let latest = open_id(&scene);
        // Even this sends only the latest of the chain.
        scene.replay(&["--again"]).ok();
        let [received] = &scene.reject_all()[..] else { panic!("round {round} sent several") };
        let got = Props::decode(&received.properties);
        let ours = ["id", "first-id", "replays", "exchange"]
            .map(|name| got.get_header(&format!("x-dlq-sink-{name}")).cloned().unwrap());
        assert_eq!(ours, [latest, first.clone(), round.into(), scene.exchange.as_str().into()]);
        assert_eq!(got.headers.len(), 4);
    }
    let summary = scene.summary(&["--again", "--state", "replayed"], 0);
    assert_eq!(not_sent(&summary["skipped"]), [("superseded", vec!["m-0"; 3])]);
    let summary = scene.summary(&["--state", "open"], 2);
    assert_eq!(not_sent(&summary["skipped"]), [("too_many_rounds", vec!["m-0"])]);
    assert_eq!((scene.depth(), &scene.plan(&["--force"])["messages"]), (0, &1.into()));

    scene = scene.configured(|sink| sink.with("replay.max_rounds", 4));
    scene.replay(&["--to-original-exchange"]).ok();
    assert_eq!(scene.application_receives()[0].exchange, scene.exchange);
}

#[test]
fn a_canary_that_dies_stops_the_replay() {
    let mut scene = Scene::new().with_buried(30);
    let _daemon = scene.sink.start();
    wait_for("the daemon", || scene.client.consumers(&scene.dlq) == 1);
    let mut replay = scene.sink.spawn(&["replay", "--yes", "--canary", "3", "--canary-wait", "2m"]);
    replay.wait_for_log("3 sent; watching");
    let dying = scene.client.get(&scene.work).unwrap();
    scene.client.reject(dying.tag);
    assert_eq!(replay.wait().code(), Some(2));
    assert_says(&replay.log(), &["3 sent, 1 came back", "27 messages to go"]);
    assert_eq!(scene.take_ids(), ids(1..3));
}

#[test]
fn a_canary_that_lives_lets_the_rest_follow_but_only_if_it_could_have_been_seen_to_die() {
    let mut scene = Scene::new().with_buried(30);
    let canary = ["--canary", "2", "--canary-wait", "1s"];
    let blind = format!("no daemon is draining {}", scene.dlq);
    assert_says(&scene.replay(&canary).exits(2).stderr, &[&blind]);
    assert_eq!(scene.depth(), 0);

    let _daemon = scene.sink.start();
    wait_for("the daemon", || scene.client.consumers(&scene.dlq) == 1);
    assert_says(&scene.replay(&canary).exits(2).stderr, &["nothing has consumed"]);
    assert_eq!(scene.take_ids(), ids(0..2));

    scene.client.consume(&scene.work, 100);
    assert_says(scene.replay(&canary).ok().text(), &["2 sent, none came back within 1 s"]);
    assert_eq!(scene.in_state("replayed"), ids(0..30));
}

#[test]
fn a_canary_waits_for_a_death_that_the_daemon_still_holds() {
    let scene = Scene::new().with_buried(5);
    let mut scene = scene.configured(|sink| sink.with("drain.max_batch_age", "8s"));
    let _daemon = scene.sink.start();
    wait_for("the daemon", || scene.client.consumers(&scene.dlq) == 1);
    let mut replay = scene.sink.spawn(&["replay", "--yes", "--canary", "1", "--canary-wait", "4s"]);
    wait_for("the canary", || scene.depth() == 1);
    let dying = scene.client.get(&scene.work).unwrap();
    scene.client.reject(dying.tag);
    assert_eq!(replay.wait().code(), Some(2));
    assert_says(&replay.log(), &["1 sent, 1 came back"]);
    assert_eq!(scene.depth(), 0);
}

#[test]
fn a_cause_that_begins_to_come_back_is_stopped_while_the_others_go_on() {
    let mut scene = Scene::new();
    let kind = |number| if number % 2 == 0 { "even" } else { "odd" };
    scene.kill(numbered(0..60).zip(0..).map(|(letter, at)| letter.property("type", kind(at))));
    let _daemon = scene.sink.start();
    wait_for("the daemon", || scene.client.consumers(&scene.dlq) == 1);
    // It holds the replay until the test makes room, however slow the machine is.
    let canary = ["--canary", "1", "--canary-wait", "100ms", "--max-depth", "2", "--rate", "20"];
    let mut replay = scene.sink.spawn(&[&["replay", "--yes"], &canary[..]].concat());
    replay.wait_for_log("2 sent; watching");
    assert_eq!(scene.take_ids(), ids(0..2));
    wait_for("the rest to begin", || scene.depth() == 2);
    let dying = scene.client.get(&scene.work).unwrap();
    scene.client.reject(dying.tag);
    wait_until_listed(&scene.sink, 61);
    wait_for("the end", || scene.take().is_empty() && replay.has_ended());
    assert_eq!(replay.wait().code(), Some(2));
    assert_says(&replay.log(), &["1 came back while the rest was sent", "30 sent, 0 came back"]);
    let open = scene.sink.search(&["--state", "open"]);
    assert!(open.len() > 5 && open.iter().all(|hit| hit["cause"] == "even: JSON body"), "{open:?}");
}
