//! What is archived, in which order, and at what cost.

use rig::wire::Letter;
use rig::{Broker, Kafka};

use super::*;
use crate::service::alerts::Hook;
use crate::service::fixture::{Endpoint, project};
use crate::support::{Dlq, MEMORY_LIMIT, wait_until_archived};

fn attribute<'a>(record: &'a Value, list: &str, name: &str) -> &'a Value {
    record["raw"]["sqs"][list].as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()
}

/// Of the record of [`hard_message`].
fn assert_exact(sink: &Sink) {
    let hit =
        sink.search(&["--header", "tenant=acme", "--source", "sqs", "--vhost", "main"]).remove(0);
    assert_eq!(sink.body(&hit["id"]), hard_message()["MessageBody"].as_str().unwrap().as_bytes());
    let record = sink.show(&hit["id"]);
    for (name, kind, value) in [
        ("binary", "Binary", "%00%FF%25%80"),
        ("image", "Binary.gif", "text"),
        ("count", "Number", "12345678901234567890123"),
        ("price", "Number.float", "-1.5"),
        ("Zed", "String", "%C3%A9%2500%22"),
        ("long", "String", &"x".repeat(300_000)),
    ] {
        assert_eq!(
            *attribute(&record, "attributes", name),
            json!({"name": name, "type": kind, "value": value})
        );
    }
    let system = |name| attribute(&record, "system_attributes", name)["value"].as_str().unwrap();
    assert!(system("AWSTraceHeader").starts_with("Root=1-5759e988"));
    assert!(system("DeadLetterQueueSourceArn").ends_with(hit["origin_queue"].as_str().unwrap()));
    let page = sink.run(&["show", hit["id"].as_str().unwrap()]).ok();
    assert!(
        ["Number.float", "SentTimestamp", "(sqs.main, "].iter().all(|it| page.text().contains(it)),
        "{}",
        page.text()
    );
    sink.run(&["verify"]).ok();
}

#[test]
fn a_message_is_kept_exactly_and_replayed_exactly_also_from_an_index() {
    let scene = Scene::standard();
    scene.archive([hard_message()]);
    assert_exact(&scene.sink);
    assert!(
        scene.sink.files("archive/v1/messages")[0]
            .to_str()
            .unwrap()
            .contains("part_vhost=~sqs.main/")
    );
    scene.sink.run(&["index"]).ok();
    assert_exact(&scene.sink);
    scene.replay(&[]).ok();
    let (sent, arrived) = (hard_message(), scene.queues.take_all(&scene.work).remove(0));
    assert_eq!(arrived["Body"], sent["MessageBody"]);
    assert!(arrived["MessageAttributes"] == sent["MessageAttributes"]);
    assert_eq!(
        arrived["Attributes"]["AWSTraceHeader"],
        sent["MessageSystemAttributes"]["AWSTraceHeader"]["StringValue"]
    );
}

#[test]
fn the_fixture_still_opens() {
    let sink = sink().with("archive.url", project("tests/fixtures/archive-v1-sqs").to_str());
    assert_exact(&sink);
    let fifo = sink.search(&["--dlq", "*.fifo"]);
    assert_eq!(Vec::from_iter(fifo.iter().map(|hit| sink.body(&hit["id"]))), [b"0", b"1", b"2"]);
    assert_eq!(strings(&sink.search(&["--state", "replayed"]), "origin_queue"), ["orders"]);
}

#[test]
fn a_backlog_takes_under_a_quarter_of_a_request_a_message_and_equal_bodies_stay_apart() {
    let scene = Scene::standard().configured(|sink| {
        sink.with("sqs.main.visibility_timeout", "60s").with("drain.max_batch_age", "2s")
    });
    let ids = scene.queues.send(&scene.dlq, vec![message("same"); 3000]);
    scene.sink.drain();
    assert_eq!(scene.queues.counts(&scene.dlq), [0, 0]);
    scene.assert_each_once(ids);
    assert!(scene.gateway.calls("").len() <= 750, "{}", scene.gateway.calls("").len());
}

#[test]
fn the_largest_messages_fit_in_the_memory_limit() {
    let scene =
        Scene::standard().configured(|sink| sink.with("sqs.main.visibility_timeout", "120s"));
    let large = |seed| message(hex::encode(rig::noise(seed, 1 << 19)));
    // The small ones come first, so that many receives are under way when the large ones come.
    let mut ids = scene.queues.send(&scene.dlq, numbered(0..400));
    ids.extend(scene.queues.send(&scene.dlq, (0..40).map(large)));
    let daemon = scene.sink.start();
    scene.wait_until_deleted();
    assert!(daemon.peak_memory() < MEMORY_LIMIT, "{}", daemon.peak_memory());
    daemon.stop();
    scene.assert_each_once(ids);
}

#[test]
fn a_fifo_queue_does_not_wait_for_a_batch_to_fill_and_keeps_each_groups_order() {
    // Waiting out this age even once for each ten would exhaust the test's patience.
    let scene = Scene::fifo().configured(|sink| sink.with("drain.max_batch_age", "60s"));
    scene.queues.send(&scene.dlq, in_groups(0..120, 2));
    let daemon = scene.sink.start();
    scene.wait_until_deleted();
    daemon.stop();
    scene.replay(&[]).ok();
    let arrived = scene.queues.take_all(&scene.work);
    for group in 0..2 {
        let of_group =
            arrived.iter().filter(|it| it["Attributes"]["MessageGroupId"] == ["0", "1"][group]);
        let expected =
            (0..120).filter(|number| number % 2 == group).map(|number| number.to_string());
        assert_eq!(strings(&Vec::from_iter(of_group.cloned()), "Body"), Vec::from_iter(expected));
    }
}

#[test]
fn a_pattern_takes_only_what_something_dead_letters_into_and_a_name_takes_any() {
    let scene = Scene::standard();
    let [live, named, excluded] =
        ["live-dlq", "named-dlq", "old-dlq"].map(|it| format!("{}-{it}", scene.work));
    [&live, &named].iter().for_each(|queue| scene.queues.create(queue));
    create_pair(&scene.queues, &unique("old"), &excluded);
    let queues = [&scene.dlq, &named, &live, &excluded].map(String::clone);
    queues.iter().for_each(|queue| drop(scene.queues.send(queue, numbered(0..1))));
    let patterns = [format!("{}*-dlq", scene.work), named];
    let scene = scene.configured(|sink| {
        sink.with("sqs.main.queues", patterns).with("sqs.main.exclude", "*-old-dlq")
    });
    scene.sink.drain();
    assert_eq!(queues.map(|queue| scene.queues.counts(&queue)[0]), [0, 0, 1, 1]);
}

#[test]
fn until_empty_trusts_neither_an_empty_reply_nor_an_empty_moment() {
    let scene = Scene::standard();
    let mut ids = scene.queues.send(&scene.dlq, numbered(0..1));
    assert_eq!(scene.queues.receive(&scene.dlq, 3).len(), 1);
    ids.extend(
        scene.queues.send(&scene.dlq, [json!({"MessageBody": "delayed", "DelaySeconds": 5})]),
    );
    scene.sink.drain();
    scene.assert_each_once(ids);
}

#[test]
fn an_idle_queue_has_one_long_poll_and_a_reload_lets_it_go() {
    let scene = Scene::standard();
    let (sink, endpoint) = Endpoint::on(scene.sink.twin());
    let daemon = sink.start();
    endpoint.wait_for("queue_draining", r#"source="sqs""#, 1);
    std::thread::sleep(rig::millis(2000));
    let polls = scene.gateway.calls("ReceiveMessage");
    assert_eq!(Vec::from_iter(polls.iter().map(|it| &it.request["WaitTimeSeconds"])), [20]);

    let other = unique("other-dlq");
    scene.queues.create(&other);
    scene.queues.send(&other, numbered(0..1));
    let sink = sink.with("sqs.main.queues", [&*other]);
    sink.config_file();
    daemon.signal("HUP");
    wait_until_archived(&daemon, 1);
    wait_for("the old queue to go", || endpoint.values("queue_draining", &scene.dlq).is_empty());
    daemon.stop();
}

#[test]
fn one_daemon_drains_all_three_sources_with_sections_of_one_name() {
    let (scene, stream, mut dlq) = (Scene::standard(), crate::kafka::Stream::new(), Dlq::classic());
    scene.kill(numbered(0..1));
    stream.fill(0..2);
    dlq.fill((0..3).map(|number| Letter::new(number.to_string(), "x")));
    let sink = (scene.sink.twin().draining(&Broker::shared().url(), &[&dlq.name])).draining_kafka(
        &Kafka::shared().bootstrap(),
        &[&stream.dlt],
        &stream.group,
    );
    let (sink, hook) = Hook::on(sink);
    let (sink, endpoint) = Endpoint::on(sink);
    let daemon = sink.start();
    for (source, count) in [("sqs", 1), ("kafka", 2), ("rabbitmq", 3)] {
        let label = format!(r#"source="{source}""#);
        endpoint.wait_for("drained_messages_total", &label, count);
        endpoint.wait_for("open_messages", &label, count);
        endpoint.wait_for("broker_connected", &label, 1);
    }
    wait_for("an alert for each", || {
        ["sqs", "kafka"].iter().all(|it| hook.all("source").contains(&json!(it)))
    });
    scene.gateway.handle(|_, _| None);
    scene.kill(numbered(1..2));
    endpoint.wait_for_health(503, "in sqs.main: no connection");
    endpoint.wait_for("broker_connected", r#"source="kafka""#, 1);
    daemon.stop();

    scene.gateway.restore();
    sink.run(&["dismiss", "--source", "sqs", "--note", "test", "--yes"]).ok();
    assert!(
        strings(&sink.search(&["--state", "dismissed"]), "dlq").iter().all(|it| *it == scene.dlq)
    );
    let once = |vhost| sink.run(&["run", "--until-empty", "--queue", &scene.dlq, "--vhost", vhost]);
    assert!(once("main").exits(78).stderr.contains("kafka.main or sqs.main"));
    once("sqs.main").ok();
    assert_eq!(sink.search(&["--source", "sqs"]).len(), 2);
}
