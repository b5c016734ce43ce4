//! `replay --copy`.

use rig::wire::Props;
use serde_json::{Value, json};

use super::scene::{Scene, assert_says, ids, not_sent};
use crate::service::fixture::Vhost;
use crate::support::{numbered, sink};

#[test]
fn a_copy_changes_no_state_carries_no_lineage_and_is_recorded() {
    let mut scene = Scene::new();
    scene.kill(numbered(0..2));
    scene.replay(&["--message-id", "m-0"]).ok();
    scene.reject_all();
    let debug = scene.queue("debug");
    assert_says(scene.replay(&["--copy", "--to-queue", &debug]).ok().text(), &["as copy"]);
    let copies = scene.take_from(&debug);
    assert_eq!(copies.len(), 3);
    assert!(copies.iter().all(|copy| Props::decode(&copy.properties).headers.is_empty()));
    assert_eq!(scene.in_state("open"), ids(0..2));

    let act = scene.history().remove(1);
    assert_eq!(json!([act["copy"], act["destinations"]]), json!([true, [[{"queue": debug}, 3]]]));
    assert_says(scene.sink.run(&["replay", "--history"]).text(), &["copied 3 messages"]);
    // What an earlier release needs, to leave these messages open.
    let end = scene.sink.files("archive/v1/journal/acts").pop().unwrap();
    let stored: Value =
        serde_json::from_reader(flate2::read::GzDecoder::new(std::fs::File::open(end).unwrap()))
            .unwrap();
    assert_eq!(json!([stored["kind"], stored["parts"]]), json!(["replay", []]));

    scene.replay(&[]).ok();
    assert_eq!(scene.depth(), 2);
}

#[test]
fn a_copy_that_is_killed_leaves_its_messages_open() {
    let mut scene = Scene::new().with_buried(200);
    let debug = scene.queue("debug");
    let copy =
        scene.sink.spawn(&["replay", "--yes", "--copy", "--to-queue", &debug, "--rate", "10"]);
    rig::wait_for("a step", || scene.sink.files("archive/v1/journal/steps").len() > 1);
    copy.kill();
    assert_eq!(scene.in_state("open"), ids(0..200));
}

#[test]
fn a_copy_is_refused_into_its_origin_but_may_go_to_that_name_in_another_environment() {
    let scene = Scene::new().with_buried(1);
    let to_origin = ["--copy", "--force", "--to-queue", &scene.work];
    assert_eq!(not_sent(&scene.summary(&to_origin, 2)["skipped"]), [("to_origin", vec!["m-0"])]);
    assert_says(&scene.replay(&["--copy"]).exits(2).stderr, &["--to-queue"]);

    let mut vhost = Vhost::new().with_queues(&[&scene.work]);
    let staging = (sink().with("environment", "staging"))
        .with("broker.url", vhost.url("guest:guest", rig::Broker::shared().port))
        .with("archive.url", scene.sink.home.join("archive").to_str().unwrap());
    staging.run(&["replay", "--yes", "--to-queue", &scene.work]).exits(2);
    staging.run(&["replay", "--yes", "--copy", "--to-queue", &scene.work]).ok();
    assert_eq!((vhost.client.ready(&scene.work), scene.in_state("open")), (1, ids(0..1)));

    // The same broker, under another name.
    let renamed = scene.sink.with("environment", "laptop");
    let copy = ["replay", "--yes", "--copy", "--to-queue", &scene.work];
    assert_says(renamed.run(&copy).exits(2).text(), &["add --force"]);
    renamed.run(&[&copy[..], &["--force"]].concat()).ok();
}
