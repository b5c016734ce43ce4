//! Signals, crashes, rivals and outages.

use std::collections::BTreeSet;

use dlq_sink::replay::WINDOW;
use rig::{Broker, Mode, ObjectStore, Proxy, Request, Verdict, wait_for};

use super::scene::{Scene, assert_says, ids, sorted};
use crate::support::numbered;

fn in_faulty_s3(count: u32) -> (Scene, Proxy) {
    let link = Proxy::http(ObjectStore::shared().port);
    (Scene::new().configured(|sink| sink.in_s3(link.port)).with_buried(count), link)
}

fn answer_writes(link: &Proxy, folder: &'static str, verdict: Verdict) {
    link.rule(move |Request { method, path, .. }| match method == "PUT" && path.contains(folder) {
        true => verdict,
        false => Verdict::Forward,
    });
}

#[test]
fn ctrl_c_and_the_same_command_send_each_message_once() {
    let mut scene = Scene::new().with_buried(3000);
    let mut replay = scene.sink.spawn(&["replay", "--yes", "--rate", "300"]);
    wait_for("some replays", || scene.depth() > 20);
    replay.signal("INT");
    assert_eq!(replay.wait().code(), Some(2));
    assert_says(&replay.log(), &["Cancelled with"]);
    assert_eq!(scene.history()[0]["status"], "cancelled");
    assert_eq!(scene.history()[0]["done"], scene.depth());

    scene.replay(&[]).ok();
    assert_eq!(scene.take_ids(), ids(0..3000));
}

#[test]
fn kill_9_repeats_at_most_one_window_even_if_the_store_had_stalled() {
    let (mut scene, link) = in_faulty_s3(3000);
    // Only the first two steps are taken.
    link.rule(|request| {
        let step = request.path.split_once("/steps/").and_then(|(_, key)| key.split_once('/'));
        match step.is_some_and(|(_, name)| name > "0000000003") && request.method == "PUT" {
            true => Verdict::Answer(503, "SlowDown"),
            false => Verdict::Forward,
        }
    });
    let replay = scene.sink.spawn(&["replay", "--yes", "--limit", "2999"]);
    replay.wait_for_log("waiting for the store");
    let recorded = scene.in_state("replayed").len();
    scene.client.wait_until_ready(&scene.work, (recorded + WINDOW).min(2999) as u64);
    replay.kill();
    link.restore();
    assert!(recorded > 0);
    assert_eq!(scene.history()[0]["status"], "abandoned");

    scene.replay(&[]).ok();
    let received = scene.take_ids();
    assert!(received.len() <= 3000 + WINDOW, "{} were received", received.len());
    assert_eq!(BTreeSet::from_iter(received), BTreeSet::from_iter(ids(0..3000)));
}

#[test]
fn confirms_are_recorded_while_a_read_hangs_and_a_third_signal_ends_the_wait() {
    let (mut scene, link) = in_faulty_s3(100);
    scene.bury(numbered(100..101));
    let last = scene.sink.search(&["--message-id", "m-100"]).remove(0);
    let (batch, mut claimed) = (last["id"].as_str().unwrap()[..20].to_owned(), false);
    // Only the replay's read hangs, and not those of `--history`.
    let mut is_first = true;
    link.rule(move |request| {
        claimed |= request.method == "PUT";
        let is_read = claimed && request.method == "GET" && request.path.contains(&batch);
        match is_read && std::mem::take(&mut is_first) {
            true => Verdict::Delay(rig::millis(600_000)),
            false => Verdict::Forward,
        }
    });
    let mut replay = scene.sink.spawn(&["replay", "--yes"]);
    wait_for("a record of the rest", || {
        scene.history().first().is_some_and(|it| it["done"] == 100)
    });
    wait_for("it to give up", || {
        replay.signal("INT");
        replay.has_ended()
    });
    assert_eq!(replay.wait().code(), Some(2));
    assert_says(&replay.log(), &["signal again", "a rerun may repeat up to 1,000 messages"]);
    link.restore();
    scene.replay(&[]).ok();
    assert_eq!(scene.take_ids(), ids(0..101));
}

#[test]
fn replays_that_start_at_once_send_each_message_once() {
    let (mut scene, link) = in_faulty_s3(1500);
    // All of them have planned and claimed before any claim can be seen.
    answer_writes(&link, ".begin.", Verdict::Delay(rig::millis(1500)));
    let mut replays = [(); 3].map(|()| scene.sink.spawn(&["replay", "--yes"]));
    wait_for("three claims", || {
        link.requests()
            .iter()
            .filter(|it| it.method == "PUT" && it.path.contains(".begin."))
            .count()
            >= 3
            || replays.iter_mut().all(|replay| replay.has_ended())
    });
    link.restore();
    assert!(replays.iter_mut().all(|replay| replay.wait().success()));
    assert_eq!(scene.take_ids(), ids(0..1500));
    assert_eq!(scene.history().len(), 1);
}

#[test]
fn a_second_replay_waits_only_for_messages_that_the_first_has_claimed() {
    let mut scene = Scene::new().with_buried(20);
    let mut first = scene.sink.spawn(&["replay", "--yes", "--max-depth", "5"]);
    first.wait_for_log("fewer than 5");
    assert_eq!(scene.history()[0]["status"], "running");

    // It is archived after the first began, so it is no part of that replay.
    scene.bury(numbered(20..22));
    scene.replay(&["--message-id", "m-20"]).ok();
    let mut second = scene.sink.spawn(&["replay", "--yes"]);
    second.wait_for_log("waiting for replay");
    let mut received = Vec::new();
    wait_for("both to end", || {
        let ended = first.has_ended() && second.has_ended();
        received.extend(scene.take_ids());
        ended
    });
    assert!(first.wait().success() && second.wait().success());
    assert_eq!(sorted(received), ids(0..22));
    assert_says(&first.log(), &["Sent 20 messages"]);
}

#[test]
fn nothing_is_sent_unless_it_can_be_recorded() {
    let (mut scene, link) = in_faulty_s3(3000);
    answer_writes(&link, "/journal/", Verdict::Answer(403, "AccessDenied"));
    assert_says(&scene.replay(&[]).exits(2).stderr, &["nothing was sent", "cannot write"]);
    assert_eq!(scene.depth(), 0);

    answer_writes(&link, "/steps/", Verdict::Answer(403, "AccessDenied"));
    assert_says(&scene.replay(&[]).exits(2).stderr, &["cannot keep the record"]);
    assert!(scene.depth() <= WINDOW as u64);

    link.restore();
    scene.replay(&[]).ok();
    assert_eq!(scene.take_ids(), ids(0..3000));
}

#[test]
fn a_short_outage_of_the_store_is_waited_out_and_repeats_nothing() {
    let (mut scene, link) = in_faulty_s3(1200);
    let outage = Verdict::Answer(503, "SlowDown");
    answer_writes(&link, "/steps/", outage);
    let mut replay = scene.sink.spawn(&["replay", "--yes"]);
    replay.wait_for_log("/steps/");
    answer_writes(&link, ".end.", outage);
    replay.wait_for_log(".end.");
    link.restore();
    assert!(replay.wait().success());
    scene.replay(&[]).ok();
    assert_eq!(scene.take_ids(), ids(0..1200));
}

#[test]
fn what_a_lost_connection_leaves_unconfirmed_stays_open() {
    let link = Proxy::tcp(Broker::shared().port);
    let scene = Scene::new().with_buried(400);
    let url = Broker::url_at(link.port);
    let mut scene =
        scene.configured(|sink| sink.with("broker.url", url).with("broker.heartbeat", "2s"));
    let mut replay = scene.sink.spawn(&["replay", "--yes", "--rate", "40"]);
    wait_for("some replays", || scene.depth() > 12);
    // From here on every publish vanishes on the way.
    link.set(Mode::Silent);
    assert_eq!(replay.wait().code(), Some(2));
    assert_says(&replay.log(), &["lost the broker", "never confirmed"]);
    let (received, recorded) = (scene.take_ids(), scene.in_state("replayed"));
    assert!(received.starts_with(&recorded) && recorded.len() >= 10);

    link.cut();
    link.restore();
    scene.replay(&[]).ok();
    let all = BTreeSet::from_iter(received.into_iter().chain(scene.take_ids()));
    assert_eq!(all, BTreeSet::from_iter(ids(0..400)));
}

#[test]
fn a_message_that_a_running_replay_will_send_cannot_be_dismissed() {
    let mut scene = Scene::new().with_buried(4);
    let mut replay = scene.sink.spawn(&["replay", "--yes", "--max-depth", "2"]);
    replay.wait_for_log("fewer than 2");
    let dismiss = ["dismiss", "--message-id", "m-3", "--note", "poison", "--yes"];
    assert_says(&scene.sink.run(&dismiss).exits(2).stderr, &["nothing was dismissed", "running"]);

    replay.signal("INT");
    replay.wait();
    scene.sink.run(&dismiss).ok();
    scene.replay(&[]).ok();
    assert_eq!(scene.take_ids(), ids(0..3));
}

#[test]
#[cfg(target_os = "linux")]
fn a_replay_under_nohup_outlives_its_terminal() {
    let mut scene = Scene::new().with_buried(6);
    let plain = scene.sink.command(&["replay", "--yes", "--max-depth", "2"]);
    let mut nohup = std::process::Command::new("nohup");
    nohup.env_clear().envs(plain.get_envs().filter_map(|(name, value)| Some((name, value?))));
    nohup.current_dir(plain.get_current_dir().unwrap());
    let mut replay =
        scene.sink.spawn_command(nohup.arg(plain.get_program()).args(plain.get_args()));
    replay.wait_for_log("fewer than 2");
    replay.signal("HUP");
    wait_for("the end", || scene.take().is_empty() && replay.has_ended());
    assert!(replay.wait().success());
}
