//! Every message is open, replayed or dismissed, and the archive knows by whom.

use std::fs;

use dlq_sink::archive::journal::Actor;
use dlq_sink::archive::keys::BatchKey;
use dlq_sink::archive::receipt::Settled;
use dlq_sink::replay::Dismissal;
use dlq_sink::search::Filter;
use rig::{ObjectStore, Proxy, Verdict, wait_for};
use serde_json::json;

use super::scene::{Scene, assert_says, died_in, ids, not_sent};
use crate::searching::fixture::{self, Session};
use crate::support::{archive_of, numbered};

#[test]
fn a_replay_is_recorded_and_a_rerun_skips_it() {
    let scene = Scene::new().configured(|sink| sink.with_variable("USER", "oncall"));
    let mut scene = scene.with_buried(5);
    let before = jiff::Timestamp::now();
    let summary = scene.summary(&["order", "--where", ".order < 3", "--note", "fixed in 2.4"], 0);
    assert_eq!((&summary["sent"], &summary["bytes"]), (&json!(3), &json!(33)));
    assert_eq!((scene.take_ids(), scene.in_state("replayed")), (ids(0..3), ids(0..3)));

    let [act] = &scene.history()[..] else { panic!("one replay was made") };
    assert_eq!((&act["id"], &act["note"]), (&summary["act"], &json!("fixed in 2.4")));
    assert_eq!(act["selection"], "(withheld) --where (withheld)");
    assert_eq!(act["destinations"], json!([[{"queue": scene.work}, 3]]));
    assert!(act["by"].as_str().unwrap().starts_with("oncall@"));
    assert!(act["at"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap() >= before);
    let listed = scene.sink.run(&["replay", "--history"]).ok();
    assert_says(listed.text(), &["oncall@", "replayed 3 messages", &scene.work]);

    assert_says(scene.replay(&[]).ok().text(), &["Skipped 3 messages: already replayed"]);
    assert_eq!(scene.take_ids(), ids(3..5));
    assert_says(scene.replay(&[]).ok().text(), &["Nothing was sent"]);
    scene.replay(&["--again"]).ok();
    assert_eq!(scene.take_ids(), ids(0..5));
}

#[test]
fn a_dismissal_is_recorded_and_can_be_taken_back() {
    let mut scene = Scene::new().with_buried(4);
    scene.replay(&["--limit", "1"]).ok();
    let dismiss = |scene: &Scene, more: &[&str]| {
        scene.sink.run(&[&["dismiss", "--note", "test orders"], more].concat()).ok()
    };
    assert_says(dismiss(&scene, &[]).text(), &["Would dismiss 3", "1 other match stays replayed"]);
    assert_eq!(scene.in_state("open"), ids(1..4));
    dismiss(&scene, &["--yes"]);
    assert_eq!(scene.in_state("dismissed"), ids(1..4));
    assert_eq!(scene.history()[1]["note"], "test orders");
    let plan = scene.plan(&["--again"]);
    assert_eq!(not_sent(&plan["skipped"]), [("dismissed", vec!["m-1", "m-2", "m-3"])]);

    dismiss(&scene, &["--undo", "--yes", "--message-id", "m-1"]);
    assert_eq!(scene.in_state("open"), ids(1..2));
    scene.replay(&[]).ok();
    scene.replay(&["--state", "dismissed", "--message-id", "m-2"]).ok();
    assert_eq!((scene.take_ids(), scene.in_state("replayed")), (ids(0..3), ids(0..3)));

    scene.sink.run(&["dismiss", "--yes"]).exits(2);
    assert_says(&scene.sink.run(&["dismiss", "--note", " "]).exits(2).stderr, &["--note takes"]);
    scene.sink.run(&["dismiss", "no such text", "--note", "x", "--yes"]).exits(1);
    scene.sink.run(&["verify"]).ok();
}

#[test]
fn a_dismissal_does_not_overwrite_a_replay_that_came_after_its_plan() {
    let scene = Scene::new().with_buried(3);
    let archive = archive_of(&scene.sink);
    let mut stale =
        Dismissal::plan(&archive, &Default::default(), &Filter::default(), false, |_, _| ())
            .unwrap();
    scene.replay(&["--limit", "1"]).ok();
    let refusal = stale.carry_out(&archive, &Actor::local(), "test orders").unwrap_err();
    assert_says(&refusal.to_string(), &["no longer open"]);
    assert_eq!((scene.in_state("replayed"), scene.in_state("open")), (ids(0..1), ids(1..3)));
}

#[test]
fn a_dismissal_leaves_other_environments_alone() {
    let mut scene =
        Scene::new().with_buried(2).configured(|sink| sink.with("environment", "default"));
    scene.bury(numbered(2..3));
    let ran = scene.sink.run(&["dismiss", "--note", "load test", "--yes"]).exits(2);
    assert_says(ran.text(), &["Dismissed 1 message", "2 matches of another environment"]);
    assert_eq!((scene.in_state("open"), scene.in_state("dismissed")), (ids(0..2), ids(2..3)));
}

#[test]
fn a_message_that_was_stored_twice_is_sent_once() {
    let link = Proxy::http(ObjectStore::shared().port);
    let mut scene = Scene::new().configured(|sink| sink.in_s3(link.port));
    scene.client.fill(&scene.dlq, numbered(0..1).map(|letter| died_in(&scene.work, letter)));
    // The daemon never learns that it stored the message, so it does not acknowledge it.
    link.rule(|request| match request.method == "PUT" && request.path.contains("/messages/") {
        true => Verdict::LoseReply,
        false => Verdict::Forward,
    });
    let daemon = scene.sink.start();
    wait_for("the first copy", || scene.sink.run(&["search"]).code == Some(0));
    daemon.kill();
    link.restore();
    scene.replay(&[]).ok();

    scene.client.wait_until_ready(&scene.dlq, 1);
    scene.sink.twin().drain();
    assert_eq!(scene.sink.search(&["--state", "replayed"])[0]["copies"], 2);
    scene.replay(&[]).ok();
    assert_eq!(scene.take_ids(), ids(0..1));
    scene.replay(&["--again"]).ok();
    assert_eq!(scene.take_ids(), ids(0..1));
}

/// `m-0` and `m-1`, three times over. Returns the batch of the first copies.
fn store_copies(scene: &Scene) -> BatchKey {
    let [first, ..] = [("a", false), ("b", true), ("c", true)].map(|(name, redelivered)| {
        let letters = numbered(0..2).map(|letter| died_in(&scene.work, letter));
        let session = Session { dlq: &scene.dlq, name, redelivered };
        fixture::store(&archive_of(&scene.sink), session.batch(jiff::Timestamp::now(), 1, letters))
    });
    first
}

#[test]
fn a_message_that_proved_to_be_no_copy_stays_open_when_its_lookalike_expires() {
    let scene = Scene::new();
    let (batch, archive) = (store_copies(&scene), archive_of(&scene.sink));
    scene.replay(&[]).ok();
    archive.store.delete(&batch.to_string()).unwrap();
    archive.write_receipt(&[Settled { batch, acknowledged: true }]).unwrap();
    assert_eq!(scene.in_state("open"), ids(0..2));
}

#[test]
fn a_state_outlives_the_first_copy() {
    for (command, state, sent) in [("replay", "replayed", 2), ("dismiss", "dismissed", 0)] {
        let mut scene = Scene::new();
        let first = store_copies(&scene);
        scene.sink.run(&[command, "--note", "done", "--yes"]).ok();

        let first = scene.sink.home.join("archive").join(first.to_string());
        fs::write(&first, "damaged").unwrap();
        scene.replay(&[]).exits(2);
        fs::remove_file(first).unwrap();
        scene.replay(&[]).ok();
        assert_eq!((scene.depth(), scene.in_state(state)), (sent, ids(0..2)));
        assert_eq!(scene.sink.show(&scene.sink.search(&[])[0]["id"])["state"], state);
    }
}

#[test]
fn a_damaged_journal_stops_a_replay_rather_than_repeating_one() {
    let mut scene = Scene::new().with_buried(2);
    scene.replay(&[]).ok();
    let end = scene.sink.files("archive/v1/journal/acts").pop().unwrap();
    let mut bytes = fs::read(&end).unwrap();
    // In the gzip trailer, after the whole of the JSON.
    *bytes.iter_mut().nth_back(5).unwrap() ^= 1;
    fs::write(&end, bytes).unwrap();
    assert_says(&scene.replay(&[]).exits(2).stderr, &[end.to_str().unwrap(), "is damaged"]);
    assert_eq!(scene.depth(), 2);
}
