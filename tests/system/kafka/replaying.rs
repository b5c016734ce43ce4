//! Where a replay goes, and when it is held back.

use rig::wait_for;
use serde_json::json;

use super::*;
use crate::console::shared::count_and_replay;

#[test]
fn a_replay_that_another_group_would_get_is_held_back() {
    let stream = Stream::new();
    let unknown = Record::new("unknown", "{}").header("topic_poisoned", &*stream.work);
    stream.archive([stream.dead(1), unknown]);
    let plan = stream.sink.run(&["replay", "--json"]).ok().json_lines().remove(0);
    assert_eq!(
        (&plan["messages"], &plan["routes"][0]["subscribers"]),
        (&json!(2), &json!(["pricing"]))
    );

    stream.topics.commit(&stream.work, "audit", 0);
    for (key, groups) in [("m-1", "but audit would"), ("unknown", "audit, pricing")] {
        let (reason, cause) = stream.held_back(&["--message-id", key]);
        assert!(reason == "other_consumers" && cause.contains(groups), "{cause}");
    }
    assert_eq!(stream.topics.end(&stream.work), 0);
    stream.replay(&["--message-id", "m-1", "--all-consumers"]).ok();
    stream.replay(&["--to-queue", &stream.work]).ok();
    assert_eq!(stream.topics.end(&stream.work), 2);
}

#[test]
fn a_group_that_has_only_joined_counts_as_a_reader() {
    use rdkafka::consumer::Consumer;
    let stream = Stream::new();
    stream.archive([stream.dead(1)]);
    let member = stream.topics.consumer(&unique("audit"));
    member.subscribe(&[&stream.work]).unwrap();
    wait_for("its partitions", || {
        member.poll(rig::millis(50)).is_none() && member.assignment().unwrap().count() > 0
    });
    assert_eq!(stream.held_back(&[]).0, "other_consumers");
}

#[test]
fn a_compacted_topic_or_a_dead_letter_topic_needs_force() {
    let stream = Stream::on(Kafka::shared(), &[("cleanup.policy", "compact")], &[]);
    stream.archive([stream.dead(1)]);
    assert_eq!(stream.held_back(&[]).0, "compacted");
    assert_eq!(stream.held_back(&["--to-queue", &stream.dlt]).0, "to_dlq");
    assert_eq!(stream.held_back(&["--to-queue", "no-such-topic"]).0, "no_such_destination");
    stream.replay(&["--force"]).ok();
    assert_eq!(stream.topics.read(&stream.work)[0].partition, 1);
}

#[test]
fn a_record_that_the_topic_refuses_stays_open_and_the_rest_are_sent() {
    for limit in ["20000", "400000"] {
        let stream = Stream::on(Kafka::shared(), &[("max.message.bytes", limit)], &[]);
        let sized = |number: u32, size| Record {
            value: Some(rig::noise(number as u64, size)),
            ..stream.dead(number * 3)
        };
        stream.archive(
            (0..40).map(|number| sized(number, if number == 20 { 500_000 } else { 5000 })),
        );
        let summary = stream.replay(&["--json"]).exits(2).json_lines().remove(0);
        assert_eq!(
            json!([summary["sent"], summary["failed"][0]["reason"]]),
            json!([39, "over_broker_limit"])
        );
        assert_eq!(stream.topics.end(&stream.work), 39);
        assert_eq!(stream.sink.search(&["--state", "open"])[0]["message_id"], "m-60");
    }
}

#[test]
fn the_depth_is_the_lag_of_the_group_that_failed() {
    let stream = Stream::new();
    stream.archive((0..6).map(|number| stream.dead(number * 3)));
    let mut replay = stream.sink.spawn(&["replay", "--yes", "--max-depth", "4"]);
    replay.wait_for_log("fewer than 4");
    assert_eq!(stream.topics.end(&stream.work), 4);
    stream.topics.commit(&stream.work, "pricing", 4);
    assert!(replay.wait().success());
    assert_eq!(stream.topics.end(&stream.work), 6);
}

#[test]
fn a_canary_that_nobody_consumes_proves_nothing() {
    let stream = Stream::new();
    stream.archive((0..3).map(|number| stream.dead(number)));
    let canary = || stream.replay(&["--canary", "1", "--canary-wait", "100ms"]).exits(2).stderr;
    assert!(canary().contains("no daemon is draining"));
    let daemon = stream.sink.start();
    daemon.wait_for_log(r#""draining""#);
    assert!(canary().contains("nothing has consumed"));
    assert_eq!(stream.topics.end(&stream.work), 1);
}

#[test]
fn neither_a_stuck_consumer_nor_an_open_transaction_passes_a_canary() {
    use rdkafka::consumer::{CommitMode, Consumer};
    use rdkafka::producer::Producer;
    let (stream, group) = (Stream::new(), unique("pricing"));
    stream.archive(vec![Record::new("key", "{}").failed_in(&stream.work, 0, &group); 3]);
    let (daemon, member) = (stream.sink.start(), stream.topics.consumer(&group));
    daemon.wait_for_log(r#""draining""#);
    member.subscribe(&[&stream.work]).unwrap();
    wait_for("its partitions", || {
        member.poll(rig::millis(50)).is_none() && member.assignment().unwrap().count() > 0
    });
    let canary = ["replay", "--yes", "--canary", "1", "--canary-wait", "100ms"];
    assert!(stream.sink.run(&canary).exits(2).stderr.contains("nothing has consumed"));

    let producer = stream.topics.producer(&[("transactional.id", &group)]);
    producer
        .init_transactions(rig::millis(60_000))
        .and_then(|()| producer.begin_transaction())
        .unwrap();
    rig::topics::send(&producer, &stream.dlt, [Record::default()]);
    let mut replay = stream.sink.spawn(&canary);
    for _ in 0..2 {
        member.commit_message(&rig::topics::next_message(&member), CommitMode::Sync).unwrap();
    }
    assert_eq!(replay.wait().code(), Some(2));
    assert!(replay.log().contains("has a backlog"), "{}", replay.log());
}

#[test]
fn the_marker_of_a_transaction_is_no_lag_and_an_unread_topic_has_none() {
    let stream = Stream::new();
    stream.archive([stream.dead(1)]);
    let unread = unique("unread");
    stream.topics.create(&unread, 1, &[]);
    let refused = stream.replay(&["--max-depth", "1", "--to-queue", &unread]).exits(2);
    assert!(refused.stderr.contains("no group reads it"), "{}", refused.stderr);
    stream.topics.fill_in_transaction(&stream.work, [Record::default()], true);
    wait_for("the marker", || stream.topics.end(&stream.work) == 2);
    stream.topics.commit(&stream.work, "pricing", 1);
    stream.replay(&["--max-depth", "1"]).ok();
}

#[test]
fn a_cluster_that_goes_away_leaves_the_rest_open() {
    let mut kafka = Kafka::cluster(1);
    let stream = Stream::on(&kafka, &[], &[])
        .configured(|sink| sink.with_kafka_option("message.timeout.ms", 2000));
    stream.archive((0..100).map(|number| stream.dead(number)));
    let mut replay = stream.sink.spawn(&["replay", "--yes", "--rate", "20"]);
    wait_for("the first records", || stream.topics.end(&stream.work) >= 3);
    kafka.kill(1);
    assert_eq!(replay.wait().code(), Some(2));
    assert!(replay.log().contains("never confirmed"), "{}", replay.log());

    kafka.start(1);
    let after = Topics::at(kafka.bootstrap());
    let arrived = Vec::from_iter(after.read(&stream.work).into_iter().map(|it| it.key.unwrap()));
    let replayed = stream.sink.search(&["--state", "replayed"]);
    assert!((1..100).contains(&replayed.len()));
    assert!(
        replayed.iter().all(|hit| arrived.contains(&hit["message_id"].as_str().unwrap().into()))
    );
}

#[test]
fn a_topic_is_called_a_topic() {
    let stream = Stream::new();
    let id = stream.archive([stream.dead(1)])[0]["id"].as_str().unwrap().to_owned();
    for command in [&["replay"][..], &["replay", "--yes"], &["replay", "--history"], &["show", &id]]
    {
        let ran = stream.sink.run(command).ok();
        assert!(ran.text().contains(&format!("to topic {}", stream.work)), "{}", ran.text());
    }
    assert!(stream.sink.run(&["check"]).text().contains("would drain 1 topic\n"));
}

#[test]
fn a_copy_has_no_lineage_and_a_rule_counts_tries_by_it() {
    let (stream, debug) = (Stream::new(), unique("debug"));
    let stream = stream
        .configured(|sink| sink.with("retry.all.origin_queues", "*").with("retry.all.after", "0s"));
    stream.topics.create(&debug, 1, &[]);
    let returned = stream
        .dead(1)
        .header("x-dlq-sink-id", "1m4c8x0kq7hd3vz9p2ra-1")
        .header("x-dlq-sink-replays", "1");
    stream.archive([stream.dead(0), returned]);
    stream.replay(&["--copy", "--to-queue", &debug]).ok();
    let copies = stream.topics.read(&debug);
    assert!(copies.len() == 2 && copies.iter().all(|copy| copy.headers.is_empty()));
    assert_eq!(stream.held_back(&["--copy", "--to-queue", &stream.work]).0, "to_origin");

    let rule = stream.sink.run(&["retry", "--json"]).ok().json_lines().remove(0);
    assert_eq!([&rule["due"], &rule["plan"]["messages"], &rule["gave_up"]], [1, 1, 1]);
}

#[test]
fn a_team_of_a_shared_console_replays_only_to_its_own_topics() {
    let stream = Stream::new();
    stream.archive([stream.dead(1)]);
    let [_, held] = count_and_replay(&stream.sink, &stream.dlt);
    assert_eq!(held["skipped"][0]["reason"], "not_owned");
    assert!(!held.to_string().contains("\"m-1\""), "{held}");
    assert_eq!(stream.topics.end(&stream.work), 0);
    count_and_replay(&stream.sink, &format!("{}*", stream.work));
    assert_eq!(stream.topics.end(&stream.work), 1);
}
