//! Where a replay goes, in which order, and how often.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::*;
use crate::console::shared::count_and_replay;

fn summary(scene: &Scene, arguments: &[&str]) -> Value {
    scene.replay(&[arguments, &["--json"]].concat()).exits(2).json_lines().remove(0)
}

fn reasons(groups: &Value) -> Value {
    groups.as_array().unwrap().iter().map(|it| json!([it["reason"], it["messages"]])).collect()
}

#[test]
fn a_replay_goes_to_the_source_queue_or_to_the_one_that_is_named() {
    let (scene, other) = (Scene::standard(), unique("other") + ".fifo");
    scene.queues.create(&other);
    let hits = scene.archive(numbered(0..35));
    assert!(
        scene
            .sink
            .run(&["replay"])
            .ok()
            .text()
            .contains(&format!("to queue {} in sqs.main (now 0 deep)", scene.work))
    );
    assert_eq!(scene.held_back(&["--to-queue", &scene.dlq]).0, "to_dlq");
    assert_eq!(scene.held_back(&["--to-queue", "nowhere"]).0, "no_such_destination");
    assert_eq!(scene.held_back(&["--to-exchange", "orders"]).0, "no_destination");
    scene.replay(&[]).ok();
    let arrived = scene.queues.take_all(&scene.work);
    let mut linked = Vec::from_iter(
        arrived.iter().map(|it| it["MessageAttributes"]["x-dlq-sink-id"]["StringValue"].clone()),
    );
    linked.retain(|id| hits.iter().any(|hit| hit["id"] == *id));
    assert_eq!((linked.len(), arrived.len()), (35, 35));
    scene.replay(&["--again", "--to-queue", &other]).ok();
    assert_eq!(scene.queues.counts(&other), [35, 0]);
}

#[test]
fn a_queue_of_the_same_name_in_another_account_is_not_the_source() {
    let scene = Scene::standard();
    scene.archive(numbered(0..1));
    scene.gateway.handle(|call, pass_on| {
        let (status, reply) = pass_on(&call.request);
        Some((
            status,
            reply.to_string().replace(":000000000000:", ":111111111111:").parse().unwrap(),
        ))
    });
    assert_eq!(scene.held_back(&[]).0, "foreign");
}

#[test]
fn on_fifo_a_rerun_after_a_crash_is_deduplicated_and_again_is_not() {
    let scene = Scene::fifo();
    scene.archive(in_groups(0..3, 3));
    scene.gateway.handle(|call, pass_on| {
        let reply = pass_on(&call.request);
        if call.action == "SendMessageBatch" {
            std::thread::sleep(rig::millis(60_000));
        }
        Some(reply)
    });
    let mut replay = scene.sink.spawn(&["replay", "--yes"]);
    wait_for("the sends", || scene.queues.counts(&scene.work) == [3, 0]);
    replay.signal("KILL");
    replay.wait();
    scene.gateway.restore();
    assert_eq!(scene.sink.search(&["--state", "open"]).len(), 3);
    scene.replay(&[]).ok();
    assert_eq!(scene.queues.counts(&scene.work), [3, 0]);
    scene.replay(&["--again"]).ok();
    assert_eq!(scene.queues.counts(&scene.work), [6, 0]);
}

#[test]
fn on_fifo_a_repair_is_not_taken_for_a_repeat_of_a_send_that_was_never_confirmed() {
    let scene = Scene::fifo();
    scene.archive(in_groups(0..1, 1));
    scene.gateway.handle(|call, pass_on| {
        Some(pass_on(&call.request)).filter(|_| call.action != "SendMessageBatch")
    });
    assert_eq!(reasons(&summary(&scene, &[])["failed"]), json!([["unconfirmed", 1]]));
    scene.gateway.restore();
    scene.replay(&["--transform", ". + 100"]).ok();
    assert_eq!(strings(&scene.queues.take_all(&scene.work), "Body"), ["0", "100"]);
}

#[test]
fn nothing_of_a_fifo_queue_overtakes_a_batch_that_cannot_be_read() {
    let scene = Scene::fifo();
    (0..3).for_each(|number| drop(scene.archive(in_groups(number..number + 1, 1))));
    std::fs::write(&scene.sink.files("archive/v1/messages")[1], "damaged").unwrap();
    assert_eq!(reasons(&summary(&scene, &[])["skipped"]), json!([["out_of_order", 1]]));
    assert_eq!(strings(&scene.queues.take_all(&scene.work), "Body"), ["0"]);
}

#[test]
fn the_plan_warns_of_an_origin_that_is_only_inferred() {
    let scene = Scene::standard();
    scene.queues.send(&scene.dlq, numbered(0..1));
    scene.archive(numbered(1..2));
    assert!(
        scene
            .sink
            .run(&["replay"])
            .ok()
            .text()
            .contains("for 1 of these, SQS names no source queue")
    );
}

#[test]
fn one_failed_request_leaves_its_own_messages_open_and_no_others() {
    let scene = Scene::standard();
    scene.archive(numbered(0..300));
    let sends = AtomicU32::new(0);
    scene.gateway.handle(move |call, pass_on| {
        match call.action == "SendMessageBatch" && sends.fetch_add(1, Relaxed) == 0 {
            true => Some(error(503, "ServiceUnavailable")),
            false => Some(pass_on(&call.request)),
        }
    });
    let summary = summary(&scene, &[]);
    assert!(summary["stopped"].is_null() && summary["sent"].as_u64() >= Some(290), "{summary}");
}

#[test]
fn a_canary_behind_a_backlog_proves_nothing() {
    let scene = Scene::standard();
    scene.archive(numbered(0..3));
    scene.queues.call(
        "SetQueueAttributes",
        &scene.work,
        json!({"Attributes": {"VisibilityTimeout": "0"}}),
    );
    scene.queues.send(&scene.work, numbered(10..40));
    scene.queues.receive(&scene.work, 600);
    let _daemon = scene.sink.start();
    assert_eq!(summary(&scene, &["--canary", "1", "--canary-wait", "100ms"])["sent"], 1);
}

#[test]
fn nothing_overtakes_a_message_of_its_fifo_group_that_is_refused_or_held_back() {
    let scene = Scene::fifo();
    scene.archive(in_groups(0..8, 2));
    let spares_two = ["--transform", "if . == 2 then error else . end"];
    let plan = scene
        .sink
        .run(&[&["replay", "--json"], &spares_two[..]].concat())
        .ok()
        .json_lines()
        .remove(0);
    assert_eq!(reasons(&plan["skipped"]), json!([["transform_failed", 1], ["out_of_order", 2]]));

    scene.gateway.handle(|call, pass_on| match &*call.action {
        "SendMessageBatch" => {
            Some(fail_entries(&call.request, pass_on, true, |_, it| it["MessageBody"] == "2"))
        }
        _ => Some(pass_on(&call.request)),
    });
    assert_eq!(
        reasons(&summary(&scene, &[])["failed"]),
        json!([["refused", 1], ["out_of_order", 2]])
    );
    scene.gateway.restore();
    scene.replay(&[]).ok();
    let mut even = strings(&scene.queues.take_all(&scene.work), "Body");
    even.retain(|body| body.parse::<u32>().unwrap() % 2 == 0);
    assert_eq!(even, ["0", "2", "4", "6"]);
}

#[test]
fn a_message_without_room_for_our_attributes_is_linked_by_the_id_that_its_send_returned() {
    for full in [hard_message(), message("x".repeat(1 << 20))] {
        let scene = Scene::standard().configured(|sink| sink.with("replay.max_rounds", 2));
        scene.archive([full]);
        for _ in 0..2 {
            scene.replay(&[]).ok();
            scene.queues.fail_all(&scene.work);
            scene.sink.drain();
        }
        let skipped = reasons(&summary(&scene, &["--again"])["skipped"]);
        assert_eq!(skipped, json!([["superseded", 2], ["too_many_rounds", 1]]));
    }
}

#[test]
fn a_canary_sees_a_second_death_and_proves_nothing_while_it_waits_or_is_retried() {
    let scene = Scene::standard();
    scene.archive(vec![hard_message(); 4]);
    let canary = ["replay", "--yes", "--canary", "1", "--canary-wait", "100ms"];
    let mut replay = scene.sink.spawn(&canary);
    let mut held = Vec::new();
    wait_for("the canary", || {
        held = scene.queues.receive(&scene.work, 600);
        !held.is_empty()
    });
    assert_eq!(replay.wait().code(), Some(2));
    assert!(replay.log().contains("nothing has consumed"), "{}", replay.log());
    scene.queues.delete(&scene.work, &held[0]);

    let _daemon = scene.sink.start();
    let mut replay = scene.sink.spawn(&["replay", "--yes", "--canary", "1"]);
    wait_for("the canary", || scene.queues.counts(&scene.work) == [1, 0]);
    scene.queues.fail_all(&scene.work);
    assert_eq!(replay.wait().code(), Some(2));
    assert!(replay.log().contains("1 sent, 1 came back"), "{}", replay.log());

    let mut replay = scene.sink.spawn(&canary);
    wait_for("the replay", || scene.queues.take_all(&scene.work).is_empty() && replay.has_ended());
    assert_eq!(replay.wait().code(), Some(0));
}

#[test]
fn max_depth_waits_for_room() {
    let scene = Scene::standard();
    scene.archive(numbered(0..6));
    let mut replay = scene.sink.spawn(&["replay", "--yes", "--max-depth", "4"]);
    replay.wait_for_log("fewer than 4");
    assert_eq!(scene.queues.receive(&scene.work, 600).len(), 4);
    assert!(replay.wait().success());
    assert_eq!(scene.queues.counts(&scene.work), [2, 4]);
}

#[test]
fn each_entry_has_its_own_verdict_and_only_what_is_sure_to_be_missing_is_sent_again() {
    let scene = Scene::standard();
    scene.archive(numbered(0..10));
    let sends = AtomicU32::new(0);
    scene.gateway.handle(move |call, pass_on| {
        let Some(entries) = call.request["Entries"].as_array() else {
            return Some(pass_on(&call.request));
        };
        Some(match sends.fetch_add(1, Relaxed) {
            0 => error(400, "InvalidMessageContents"),
            1 => error(400, "RequestThrottled"),
            2 => fail_entries(&call.request, pass_on, false, |_, _| true),
            _ if entries[0]["MessageBody"] == "7" => error(400, "InvalidMessageContents"),
            _ => pass_on(&call.request),
        })
    });
    assert_eq!(reasons(&summary(&scene, &[])["failed"]), json!([["refused", 1]]));
    assert_eq!(scene.queues.take_all(&scene.work).len(), 9);

    for loses_reply in [true, false] {
        scene.gateway.handle(move |call, pass_on| {
            let (status, mut reply) = pass_on(&call.request);
            let Some(sum) = reply.pointer_mut("/Successful/0/MD5OfMessageAttributes") else {
                return Some((status, reply));
            };
            *sum = "0".repeat(32).into();
            (!loses_reply).then_some((status, reply))
        });
        assert_eq!(reasons(&summary(&scene, &[])["failed"]), json!([["unconfirmed", 1]]));
        assert_eq!(strings(&scene.queues.take_all(&scene.work), "Body"), ["7"]);
        assert_eq!(scene.sink.search(&["--state", "open"]).len(), 1);
    }
}

#[test]
fn a_body_that_sqs_cannot_carry_fails_with_the_reason() {
    let scene = Scene::standard();
    scene.archive(numbered(0..1));
    for (body, reason) in [
        (vec![], "refused"),
        (vec![0xff], "refused"),
        (vec![b'x'; (1 << 20) + 1], "over_broker_limit"),
    ] {
        std::fs::write(scene.sink.home.join("body"), body).unwrap();
        assert_eq!(reasons(&summary(&scene, &["--body", "body"])["failed"]), json!([[reason, 1]]));
    }
}

#[test]
fn the_sample_of_a_cause_waits_for_what_is_before_it_in_its_fifo_group() {
    let scene = Scene::fifo();
    let bodies = ["{\"n\":0}", "{\"n\":1}", "two", "{\"n\":3}"];
    let in_one_group = |(mut message, body): (Value, &str)| {
        message["MessageBody"] = body.into();
        message
    };
    scene.archive(in_groups(0..4, 1).zip(bodies).map(in_one_group));
    let mut replay =
        scene.sink.spawn(&["replay", "--yes", "--canary", "1", "--canary-wait", "100ms"]);
    let mut taken = Vec::new();
    wait_for("the replay", || {
        taken.extend(strings(&scene.queues.take_all(&scene.work), "Body"));
        taken.len() == 4
    });
    assert!(replay.wait().success());
    assert_eq!(taken, bodies);
    assert!(replay.log().contains("Canary: 2 sent"), "{}", replay.log());
}

#[test]
fn a_rule_counts_the_tries_of_a_message_that_only_the_journal_links() {
    let scene = Scene::standard()
        .configured(|sink| sink.with("retry.all.origin_queues", "*").with("retry.all.after", "0s"));
    scene.archive([hard_message()]);
    let _daemon = scene.sink.start();
    let mut retry = scene.sink.spawn(&["retry", "--yes"]);
    wait_for("the canary", || scene.queues.counts(&scene.work) == [1, 0]);
    scene.queues.fail_all(&scene.work);
    assert_eq!(retry.wait().code(), Some(2));
    let json = |command: &[&str]| {
        scene.sink.run(&[command, &["--json"]].concat()).ok().json_lines().remove(0)
    };
    let counts = [
        &json(&["retry", "--yes"])["gave_up"],
        &json(&["replay", "--history"])["came_back"],
        &json(&["report"])["repeat_deaths"],
    ];
    assert_eq!(counts, [1, 1, 1]);
}

#[test]
fn every_copy_arrives_without_our_attributes_and_none_in_its_origin() {
    let (scene, debug) = (Scene::fifo(), unique("debug") + ".fifo");
    scene.queues.create(&debug);
    scene.archive(in_groups(0..1, 1));
    (0..2).for_each(|_| drop(scene.replay(&["--copy", "--to-queue", &debug]).ok()));
    let copies = scene.queues.take_all(&debug);
    assert!(copies.len() == 2 && !json!(copies).to_string().contains("x-dlq-sink"), "{copies:?}");
    assert_eq!(scene.sink.search(&["--state", "open"]).len(), 1);
    // Its ARN gives it away, whatever the environment is called.
    let scene = scene.configured(|sink| sink.with("environment", "laptop"));
    assert_eq!(scene.held_back(&["--copy", "--to-queue", &scene.work]).0, "to_origin");
}

#[test]
fn a_team_without_read_still_counts_a_second_death_that_only_its_message_id_shows() {
    let scene = Scene::standard();
    let names = Vec::from_iter((0..10).map(|number| format!("a{number}")));
    scene.archive([with_attributes("full", &Vec::from_iter(names.iter().map(|it| (&**it, "x"))))]);
    let [_, held] = count_and_replay(&scene.sink, &scene.dlq);
    assert_eq!(reasons(&held["skipped"]), json!([["not_owned", 1]]));
    let both = format!("{}*", scene.work);
    assert_eq!(count_and_replay(&scene.sink, &both)[1]["sent"], 1);
    scene.queues.fail_all(&scene.work);
    scene.sink.drain();
    assert_eq!(count_and_replay(&scene.sink, &both)[0]["repeat_deaths"], 1);
}
