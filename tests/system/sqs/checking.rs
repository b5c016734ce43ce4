//! `check`, the settings, and the shipped IAM policies.

use std::collections::BTreeSet;

use super::*;
use crate::service::fixture::{check, items};
use crate::service::shipped::{allows_on, json_file};

#[test]
fn check_finds_the_queues_whose_failures_get_lost() {
    let sqs = Sqs::start();
    let (queues, gateway) = (sqs.queues(), sqs.gateway());
    for (work, dlq) in
        [("sound", "sound-dlq"), ("brief", "brief-dlq"), ("mail", "graveyard"), ("orphan", "gone")]
    {
        create_pair(&queues, work, dlq);
    }
    ["bare", "ignored", "function-dlq"].iter().for_each(|queue| queues.create(queue));
    queues.call("DeleteQueue", "gone", json!({}));
    ["sound-dlq", "graveyard"]
        .iter()
        .for_each(|dlq| queues.set(dlq, "MessageRetentionPeriod", "1209600"));
    queues.send("sound-dlq", numbered(0..1));
    let sink = sink()
        .draining_sqs(&gateway.endpoint, &["*-dlq", "missing"])
        .with("check.ignore", "ignored");

    let report = check(&sink);
    let findings =
        Vec::from_iter(items(&report, "findings").map(|it| json!([it["queue"], it["kind"]])));
    let expected = [
        ["bare", "no_redrive_policy"],
        ["brief-dlq", "short_retention"],
        ["function-dlq", "undrained_dlq"],
        ["graveyard", "undrained_dlq"],
        ["orphan", "no_redrive_policy"],
    ];
    assert_eq!(json!(findings), json!(expected));
    let listed = items(&report, "queues")
        .map(|it| json!([it["name"], it["messages"], it["passed_over"], it["problem"]]));
    let expected = json!([
        ["brief-dlq", 0, null, null],
        ["function-dlq", 0, "no_source", null],
        ["missing", null, null, "the queue does not exist"],
        ["sound-dlq", 1, null, null],
    ]);
    assert_eq!(Value::from_iter(listed), expected);
    assert_eq!(queues.counts("sound-dlq"), [1, 0]);

    let command = items(&report, "findings").find_map(|it| it["command"].as_str()).unwrap();
    assert!(
        command.contains("/brief-dlq") && command.contains("MessageRetentionPeriod=1209600"),
        "{command}"
    );
    queues.set("brief-dlq", "MessageRetentionPeriod", "1209600");
    ["bare", "orphan"].iter().for_each(|queue| queues.redrive(queue, "graveyard", 3));
    sink.with("sqs.main.queues", ["*-dlq", "graveyard", "function-dlq"]).run(&["check"]).ok();
}

#[test]
fn check_names_each_missing_permission_and_an_endpoint_that_does_not_answer() {
    let scene = Scene::standard();
    for action in [
        "GetQueueUrl",
        "GetQueueAttributes",
        "ReceiveMessage",
        "DeleteMessage",
        "ChangeMessageVisibility",
    ] {
        scene.gateway.handle(move |call, pass_on| match &*call.action {
            asked if asked == action || asked == "ListQueues" => Some(error(403, "AccessDenied")),
            _ => Some(pass_on(&call.request)),
        });
        let problem = check(&scene.sink)["queues"][0]["problem"].to_string();
        assert!(problem.contains(&format!("allow sqs:{action}")), "{problem}");
    }
    scene.gateway.handle(|_, _| None);
    let ran = scene.sink.run(&["check"]).exits(1);
    assert!(ran.text().contains("drain in sqs.main is not known"), "{}", ran.text());
}

#[test]
fn each_iam_policy_allows_the_requests_of_its_job_and_no_other() {
    let sqs = Sqs::start();
    let (queues, gateway) = (sqs.queues(), sqs.gateway());
    create_pair(&queues, "orders", "orders-dlq");
    queues.set("orders-dlq", "MessageRetentionPeriod", "1209600");
    queues.send("orders-dlq", numbered(0..1));
    let sink = sink().draining_sqs(&gateway.endpoint, &["*-dlq"]);
    let jobs: [(&str, &[&[&str]]); 2] = [
        ("daemon", &[&["check"], &["run", "--until-empty"]]),
        ("replayer", &[&["replay"], &["replay", "--yes", "--max-depth=9"]]),
    ];
    for (job, commands) in jobs {
        let policy = json_file(&format!("config/iam/sqs-{job}.json"));
        let allows = |action: &str, queue: &str| {
            allows_on(&policy, action, &format!("arn:aws:sqs:eu-west-1:123456789012:{queue}"))
        };
        let before = gateway.calls("").len();
        commands.iter().for_each(|command| drop(sink.run(command).ok()));
        let mut used = BTreeSet::new();
        for call in &gateway.calls("")[before..] {
            let action = format!("sqs:{}", call.action.trim_end_matches("Batch"));
            assert!(allows(&action, call.queue()), "{job}: {action} {}", call.queue());
            used.insert(action);
        }
        let granted = items(&policy, "Statement")
            .flat_map(|it| it["Action"].as_array().cloned().unwrap_or(vec![it["Action"].clone()]));
        assert_eq!(
            BTreeSet::from_iter(granted.map(|it| it.as_str().unwrap().to_owned())),
            used,
            "{job}"
        );
        assert!(!allows("sqs:ReceiveMessage", "orders") && !allows("sqs:DeleteMessage", "orders"));
    }
}

#[test]
fn a_bad_section_exits_78_and_names_the_key() {
    for (key, value, advice) in [
        ("queues", "http://127.0.0.1:1/000000000000/orders-dlq", "without its URL"),
        ("queues", "*", "what marks a dead-letter queue"),
        ("exclude", "*.dlq", "is no name of a queue"),
        ("region", "Europe (Ireland)", "eu-west-1"),
        ("endpoint", "127.0.0.1:1", "https://host:port"),
        ("visibility_timeout", "13h", "out of range"),
    ] {
        let key = format!("sqs.main.{key}");
        let sink = sink().draining_sqs("http://127.0.0.1:1", &["orders-dlq"]).with(&key, value);
        let complaint = sink.run(&["check"]).exits(78).stderr;
        assert!(complaint.contains(&key) && complaint.contains(advice), "{complaint}");
    }
}

#[test]
fn the_console_is_given_the_depth_of_a_dlq_and_receives_nothing() {
    let scene = Scene::standard();
    scene.kill(numbered(0..2));
    let console = scene.sink.spawn(&["ui", "--listen", "127.0.0.1:0"]);
    console.wait_for_log("Ctrl-C");
    let log = console.log();
    let (origin, token) = log.split_whitespace().find_map(|it| it.split_once("/#token=")).unwrap();
    let request = ureq::Agent::config_builder()
        .proxy(None)
        .build()
        .new_agent()
        .get(format!("{origin}/api/broker"));
    let mut response = request.header("Authorization", format!("Bearer {token}")).call().unwrap();
    let answer: Value = response.body_mut().read_json().unwrap();
    assert_eq!(answer["queues"], json!([{"vhost": "main", "dlq": scene.dlq, "depth": 2}]));
    assert!(answer["has_broker"] == true && scene.gateway.calls("Receive").is_empty());
}
