//! Draining while the store, SQS or the daemon itself fails.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use rig::{ObjectStore, Proxy, Verdict, millis};

use super::*;
use crate::service::fixture::Endpoint;
use crate::support::{spooled, wait_until_archived};

/// A store that passes the daemon's first probe, and takes no write after it.
fn failing_store(scene: Scene) -> (Scene, Proxy) {
    let store = Proxy::http(ObjectStore::shared().port);
    let mut is_down = false;
    store.rule(move |request| {
        is_down |= request.method == "PUT" && request.path.contains("/messages/");
        if is_down { Verdict::Answer(503, "SlowDown") } else { Verdict::Forward }
    });
    (scene.configured(|sink| sink.in_s3(store.port)), store)
}

#[test]
fn messages_stay_hidden_and_undeleted_while_the_store_is_away() {
    let (scene, store) = failing_store(Scene::standard());
    let ids = scene.kill(numbered(0..8));
    let daemon = scene.sink.start();
    wait_for("three extensions", || scene.gateway.calls("ChangeMessageVisibility").len() >= 3);
    assert_eq!(scene.queues.receive(&scene.dlq, 0), [Value::Null; 0]);
    assert_eq!((scene.queues.counts(&scene.dlq), scene.gateway.calls("Delete").len()), ([0, 8], 0));
    store.restore();
    scene.wait_until_deleted();
    daemon.stop();
    scene.assert_each_once(ids);
    assert!(scene.sink.search(&[]).iter().all(|hit| hit["copies"] == 1));
}

#[test]
fn after_a_crash_that_takes_the_spool_too_the_messages_come_back() {
    let (scene, store) = failing_store(Scene::standard());
    let ids = scene.kill(numbered(0..25));
    let lost = scene.sink.twin();
    let daemon = lost.start();
    wait_for("the spool", || !spooled(&lost).is_empty());
    daemon.kill();
    store.restore();
    scene.sink.drain();
    scene.assert_each_once(ids);
}

#[test]
fn a_message_that_is_deleted_in_vain_is_stored_again_and_listed_once() {
    for scene in [Scene::standard(), Scene::fifo()] {
        let is_fifo = scene.dlq.ends_with(".fifo");
        let ids = if is_fifo { scene.kill(in_groups(0..5, 1)) } else { scene.kill(numbered(0..5)) };
        let deletes = AtomicU32::new(0);
        scene.gateway.handle(move |call, pass_on| {
            if !call.action.starts_with("Delete") || deletes.fetch_add(1, Relaxed) > 0 {
                return Some(pass_on(&call.request));
            }
            let entries = call.request["Entries"].as_array().unwrap().iter();
            Some((200, json!({"Successful": Vec::from_iter(entries.map(|it| json!({"Id": it["Id"]}))), "Failed": []})))
        });
        scene.sink.drain();
        scene.assert_each_once(ids);
        assert!(scene.sink.search(&[]).iter().any(|hit| hit["copies"] == 2));
        scene.replay(&[]).ok();
        assert_eq!(scene.queues.take_all(&scene.work).len(), 5);
    }
}

#[test]
fn an_entry_that_fails_is_deleted_again_on_its_own() {
    let scene =
        Scene::standard().configured(|sink| sink.with("sqs.main.visibility_timeout", "600s"));
    let ids = scene.kill(numbered(0..10));
    scene.gateway.handle(|call, pass_on| match &*call.action {
        "DeleteMessageBatch" => Some(fail_entries(&call.request, pass_on, false, |at, _| at >= 7)),
        _ => Some(pass_on(&call.request)),
    });
    scene.sink.drain();
    let deletes = scene.gateway.calls("Delete");
    assert_eq!(
        Vec::from_iter(deletes.iter().map(|it| it.request["Entries"].as_array().unwrap().len())),
        [10, 3]
    );
    scene.assert_each_once(ids);
}

#[test]
fn a_message_that_is_damaged_on_its_way_is_not_archived_or_deleted() {
    for pointer in ["/Messages/0/Body", "/Messages/0/MessageAttributes/tenant/StringValue"] {
        let scene = Scene::standard();
        let ids = scene.kill([with_attributes("intact", &[("tenant", "intact")])]);
        let replies = AtomicU32::new(0);
        scene.gateway.handle(move |call, pass_on| {
            let (status, mut reply) = pass_on(&call.request);
            if let Some(part) =
                reply.pointer_mut(pointer).filter(|_| replies.fetch_add(1, Relaxed) == 0)
            {
                *part = "damaged".into();
            }
            Some((status, reply))
        });
        assert!(scene.sink.drain().contains("does not match its MD5 sums"));
        scene.assert_each_once(ids);
        assert!(scene.sink.search(&["damaged"]).is_empty());
    }
}

#[test]
fn a_checksum_that_is_always_wrong_does_not_leave_a_message_to_expire() {
    let scene = Scene::standard();
    let ids = scene.kill(numbered(0..1));
    scene.gateway.handle(|call, pass_on| {
        let (status, mut reply) = pass_on(&call.request);
        reply
            .pointer_mut("/Messages/0/MD5OfBody")
            .into_iter()
            .for_each(|sum| *sum = "0".repeat(32).into());
        Some((status, reply))
    });
    scene.sink.drain();
    scene.assert_each_once(ids);
}

#[test]
fn a_daemon_that_may_not_delete_stops_receiving_and_says_why() {
    let scene = Scene::standard();
    let ids = scene.kill(numbered(0..3));
    scene.gateway.handle(|call, pass_on| match &*call.action {
        "DeleteMessageBatch" => Some(error(403, "AccessDenied")),
        _ => Some(pass_on(&call.request)),
    });
    let (sink, endpoint) = Endpoint::on(scene.sink.twin());
    let scene = Scene { sink, ..scene };
    let daemon = scene.sink.start();
    endpoint.wait_for_health(503, "sqs:DeleteMessage");
    let receives = scene.gateway.calls("Receive").len();
    let more = scene.kill(numbered(3..6));
    std::thread::sleep(millis(1500));
    assert_eq!(scene.gateway.calls("Receive").len(), receives);
    scene.gateway.restore();
    scene.wait_until_deleted();
    daemon.stop();
    scene.assert_each_once([ids, more].concat());
}

#[test]
fn a_queue_that_is_missing_holds_up_no_other_and_is_drained_once_it_exists() {
    let (scene, late) = (Scene::standard(), unique("late-dlq"));
    let queues = [scene.dlq.clone(), late.clone()];
    let scene = scene.configured(|sink| sink.with("sqs.main.queues", queues));
    let mut ids = scene.kill(numbered(0..1));
    let ran = scene.sink.run(&["run", "--until-empty"]).exits(2);
    assert!(ran.stderr.contains(&format!("not drained: {late};")), "{}", ran.stderr);
    let daemon = scene.sink.start();
    daemon.wait_for_log("the queue does not exist");
    scene.queues.create(&late);
    ids.extend(scene.queues.send(&late, numbered(0..1)));
    wait_until_archived(&daemon, 1);
    daemon.stop();
    scene.assert_each_once(ids);
}

#[test]
fn a_message_that_crashes_the_daemon_is_stored_uninterpreted() {
    let scene = Scene::standard().configured(|sink| {
        sink.with_variable("DLQ_SINK_TEST_CRASH_ON", "poison").with("drain.delivery_limit", 1)
    });
    let ids = scene.kill([message("poison")]);
    assert_eq!(scene.sink.run(&["run", "--until-empty"]).code, None);
    assert!(scene.sink.drain().contains("uninterpreted"));
    scene.assert_each_once(ids);
}
