//! `check` on Kafka. It looks at a whole cluster, so the test has its own.

use serde_json::json;

use super::*;
use crate::service::fixture::{check, items, succeed};

#[test]
fn check_finds_the_dead_letter_topics_that_lose_records_and_its_commands_fix_them() {
    let kafka = Kafka::cluster(1);
    let topics = Topics::at(kafka.bootstrap());
    for (topic, settings) in [
        ("sound-dlt", &[][..]),
        ("compacted-dlt", &[("cleanup.policy", "compact")]),
        ("brief-dlt", &[("retention.ms", "3600000")]),
        ("videos", &[("max.message.bytes", "10000000")]),
        ("videos-dlt", &[]),
        ("forgotten.DLT", &[]),
        ("read.DLT", &[]),
    ] {
        topics.create(topic, 1, settings);
    }
    topics.commit("read.DLT", "application", 0);
    topics.fill("sound-dlt", [Record::new("a", "b")]);
    let sink = sink().draining_kafka(&topics.bootstrap, &["*-dlt", "missing"], "sink");
    let report = check(&sink);
    let findings = json!(Vec::from_iter(
        items(&report, "findings").map(|it| json!([it["queue"], it["kind"]]))
    ));
    let expected = [
        ["brief-dlt", "short_retention"],
        ["compacted-dlt", "compacted_dlq"],
        ["forgotten.DLT", "undrained_dlq"],
        ["videos-dlt", "small_size_limit"],
    ];
    assert_eq!(findings, json!(expected));
    let queue = |name| items(&report, "queues").find(|it| it["name"] == name).unwrap();
    assert_eq!(
        (&queue("sound-dlt")["messages"], &queue("missing")["problem"]),
        (&json!(1), &json!("the topic does not exist"))
    );

    for command in items(&report, "findings").filter_map(|finding| finding["command"].as_str()) {
        let arguments =
            Vec::from_iter(command.split(' ').skip(1).map(|word| word.trim_matches('\'')));
        let mut tool = kafka.tool("org.apache.kafka.tools.ConfigCommand", &arguments);
        succeed(&mut tool);
    }
    let sink = sink.with("kafka.main.topics", ["*-dlt", "forgotten.DLT"]);
    rig::wait_for("the new settings", || sink.run(&["check"]).code == Some(0));
}

#[test]
fn check_does_not_count_the_topics_of_a_cluster_that_it_cannot_reach() {
    let nobody = format!("127.0.0.1:{}", rig::free_port());
    let ran = sink().draining_kafka(&nobody, &["*-dlt"], "sink").run(&["check"]).exits(1);
    let text = ran.text();
    assert!(
        text.contains("drain in kafka.main is not known") && !text.contains("drain 0"),
        "{text}"
    );
}
