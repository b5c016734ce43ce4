//! `check` finds each fault of a topology, and the command that it prints mends it.

use std::sync::atomic::{AtomicBool, Ordering};

use rig::{Broker, Sink, wait_for};
use serde_json::{Value, json};

use super::fixture::*;
use crate::support::numbered;

/// Waits until the findings are exactly these, by queue and kind.
#[track_caller]
fn findings(sink: &Sink, expected: &[(&str, &str)]) -> Vec<Value> {
    let (mut found, mut said) = (Vec::new(), Vec::new());
    wait_for(&format!("the findings {expected:?}"), || {
        found = items(&check(sink), "findings").cloned().collect();
        let name = |finding: &Value| json!([finding["queue"], finding["kind"]]);
        let names: Vec<_> = found.iter().map(name).collect();
        if std::mem::replace(&mut said, names.clone()) != names {
            eprintln!("Found {}", json!(found));
        }
        json!(names) == json!(expected)
    });
    found
}

#[track_caller]
fn assert_mended(sink: &Sink, expected: &[(&str, &str)]) {
    let found = findings(sink, expected);
    sink.run(&["check"]).exits(1);
    found.iter().for_each(|finding| drop(paste(&finding["command"])));
    findings(sink, &[]);
    sink.run(&["check"]).ok();
}

/// A message that `queue` rejects turns up in `dlq`.
#[track_caller]
fn assert_dead_letters_reach(
    vhost: &mut Vhost,
    (exchange, key): (&str, &str),
    queue: &str,
    dlq: &str,
) {
    let before = vhost.client.ready(dlq);
    vhost.client.publish(exchange, key.as_bytes(), &[0, 0], b"doomed");
    vhost.client.confirm();
    let tag = vhost.client.get(queue).unwrap().tag;
    vhost.client.reject(tag);
    vhost.client.wait_until_ready(dlq, before + 1);
}

fn policy_of(vhost: &Vhost, queue: &str) -> Value {
    let queue = Broker::shared().get(&format!("queues/{}/{queue}", vhost.name));
    queue["effective_policy_definition"].clone()
}

#[test]
fn a_queue_without_a_dead_letter_exchange_gets_one_and_keeps_its_policy() {
    const ODD: &str = "it's $(touch x) `y` ü\u{1b}[2J";
    let mut vhost = Vhost::new();
    vhost.policy("broad", "^orders$", json!({"max-length": 5000}));
    vhost = vhost.with_queues(&["orders", ODD]);
    let sink = vhost.sink(&["*.dlq"]);
    assert!(!sink.run(&["check"]).text().contains('\u{1b}'));

    assert_mended(
        &sink,
        &[(ODD, "no_dead_letter_exchange"), ("orders", "no_dead_letter_exchange")],
    );
    assert_eq!(policy_of(&vhost, "orders")["max-length"], 5000);
    for queue in ["orders", ODD] {
        assert_dead_letters_reach(&mut vhost, ("", queue), queue, &format!("{queue}.dlq"));
    }
}

#[test]
fn a_missing_dead_letter_exchange_is_found_in_an_argument_or_a_policy() {
    let mut vhost = Vhost::new();
    vhost.policy("dlx", "^mail$", json!({"dead-letter-exchange": "absent"}));
    vhost = vhost.with_queues(&["mail"]);
    vhost.work_queue("orders", "gone", &[]);
    let kind = "missing_dead_letter_exchange";
    assert_mended(&vhost.sink(&["*.dlq"]), &[("mail", kind), ("orders", kind)]);
    assert_dead_letters_reach(&mut vhost, ("", "orders"), "orders", "gone.dlq");
}

#[test]
fn a_routing_key_that_matches_no_binding_is_found() {
    let mut vhost = Vhost::new().with_queues(&["all.dlq"]);
    vhost.client.declare_exchange("dlx", "direct");
    vhost.client.bind("all.dlq", "dlx", "dead");
    vhost.work_queue("explicit", "dlx", &[(DLK, "daed".into())]);
    vhost.work_queue("inherited", "dlx", &[]);
    vhost.client.bind("inherited", "amq.direct", "order.created");
    vhost.work_queue("nameless", "", &[(DLK, "nowhere.dlq".into())]);

    let expected = ["explicit", "inherited", "nameless"].map(|q| (q, "unroutable_dead_letters"));
    assert_mended(&vhost.sink(&["*.dlq"]), &expected);
    assert_dead_letters_reach(&mut vhost, ("", "explicit"), "explicit", "all.dlq");
    assert_dead_letters_reach(&mut vhost, ("amq.direct", "order.created"), "inherited", "all.dlq");
    assert_dead_letters_reach(&mut vhost, ("", "nameless"), "nameless", "nowhere.dlq");
}

#[test]
fn a_route_that_cannot_be_followed_is_a_note_and_no_alarm() {
    let mut vhost = Vhost::new().with_queues(&["all.dlq"]);
    vhost.client.bind("all.dlq", "amq.headers", "");
    vhost.work_queue("by-headers", "amq.headers", &[]);
    vhost.client.bind("all.dlq", "amq.direct", "some-key");
    vhost.work_queue("any-key", "amq.direct", &[]);
    vhost.client.bind("any-key", "amq.fanout", "");
    vhost.work_queue("chained", "amq.topic", &[]);
    let path = format!("bindings/{}/e/amq.topic/e/amq.direct", vhost.name);
    Broker::shared().send("POST", &path, json!({"routing_key": "#"}));

    let sink = vhost.sink(&["*.dlq"]).with("drain.amqp_0_9_1", ["*"]);
    let report = sink.run(&["check", "--json"]).ok().json_lines().remove(0);
    let doubts =
        items(&report, "notes").filter(|note| note["text"].to_string().contains("cannot tell"));
    let queues: Vec<_> = doubts.map(|note| &note["queue"]).collect();
    assert_eq!(queues, ["any-key", "by-headers", "chained"]);
}

#[test]
fn a_storm_on_a_queue_without_a_retry_limit_is_ended_by_the_command() {
    let mut vhost = Vhost::new().with_queues(&["orders.dlq"]);
    let mut policy = json!({"dead-letter-exchange": "", "dead-letter-routing-key": "orders.dlq"});
    if Broker::shared().major_version() >= 4 {
        policy["delivery-limit"] = json!(-1);
    }
    vhost.policy("dlx", "^orders$", policy);
    vhost.client.declare("orders", "quorum", &[]);
    vhost.client.fill("orders", numbered(0..20));
    let sink = vhost.sink(&["*.dlq"]);
    findings(&sink, &[("orders", "no_retry_limit")]);

    let url = vhost.url("guest:guest", Broker::shared().port);
    let mut connection = amiquip::Connection::insecure_open(&url).unwrap();
    let (channel, done) = (connection.open_channel(None).unwrap(), &AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            let consumer = channel.basic_consume("orders", Default::default()).unwrap();
            while !done.load(Ordering::Relaxed) {
                let next = consumer.receiver().recv_timeout(rig::millis(100));
                if let Ok(amiquip::ConsumerMessage::Delivery(delivery)) = next {
                    std::thread::sleep(rig::millis(5));
                    consumer.nack(delivery, true).unwrap();
                }
            }
        });
        let expected = [("orders", "no_retry_limit"), ("orders", "redelivery_storm")];
        let mended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            assert_mended(&sink, &expected)
        }));
        done.store(true, Ordering::Relaxed);
        mended.unwrap();
    });
    assert_eq!(vhost.client.ready("orders.dlq"), 20);
}

#[test]
fn a_dlq_that_discards_is_found_and_run_warns_of_it() {
    let mut vhost = Vhost::new();
    vhost.policy("ttl", "^ttl", json!({"message-ttl": 600_000, "overflow": "reject-publish"}));
    vhost.policy("limit", "^limit", json!({"delivery-limit": 3}));
    vhost = vhost.with_queues(&["ttl.dlq"]);
    vhost.client.declare("limit.dlq", "quorum", &[]);
    vhost.client.declare("default.dlq", "quorum", &[]);
    vhost.client.declare("short.dlq", "classic", &[("x-max-length", 2.into())]);
    let sink = vhost.sink(&["*.dlq"]);
    let lossy = ["default.dlq", "limit.dlq", "short.dlq", "ttl.dlq"].map(|dlq| (dlq, "lossy_dlq"));
    let lossy = &lossy[usize::from(Broker::shared().major_version() < 4)..];
    findings(&sink, lossy);

    assert!(sink.drain().contains("will discard messages from this queue (max-length 2)"));
    let daemon = sink.start();
    daemon.wait_for_log("will discard messages from this queue (message-ttl 600000)");
    daemon.stop();

    assert_mended(&sink, lossy);
    assert_eq!(policy_of(&vhost, "ttl.dlq"), json!({"overflow": "reject-publish"}));
    vhost.client.fill("short.dlq", numbered(0..5));
    vhost.client.wait_until_ready("short.dlq.overflow.dlq", 3);
    vhost.client.fill("limit.dlq", numbered(0..1));
    for _ in 0..23 {
        let mut client = vhost.connect();
        wait_for("the message to come back", || client.get("limit.dlq").is_some());
        client.close();
    }
}

#[test]
fn a_dlq_that_nobody_drains_is_found() {
    let mut vhost = Vhost::new().with_queues(&["graveyard", "empty.dead", "ours.dlq"]);
    vhost.work_queue("orders", "", &[(DLK, "graveyard".into())]);
    vhost.client.fill("graveyard", numbered(0..3));
    vhost.client.fill("ours.dlq", numbered(3..5));
    let sink = vhost.sink(&["*.dlq"]);
    assert_mended(&sink, &[("graveyard", "undrained_dlq")]);
    assert_eq!((sink.search(&[]).len(), vhost.client.ready("ours.dlq")), (3, 2));
}

#[test]
fn no_command_empties_a_queue_that_may_be_live() {
    let mut vhost = Vhost::new().with_queues(&["mail", "polled_error", "named"]);
    let delay = [("x-message-ttl", 5000.into()), (DLX, "".into()), (DLK, "mail".into())];
    vhost.client.declare("mail.delay", "classic", &delay);
    ["mail", "polled_error"].iter().for_each(|queue| vhost.client.fill(queue, numbered(0..1)));
    let mut application = vhost.connect();
    application.consume("named", 1);
    let sink = vhost
        .sink(&["*_error", "named"])
        .with("drain.exclude", "polled*")
        .with("drain.amqp_0_9_1", ["*"]);
    wait_for("a note on each", || {
        let report = check(&sink);
        assert_eq!(report["findings"], json!([]));
        items(&report, "notes").map(|note| &note["queue"]).eq(["mail", "named", "polled_error"])
    });
}

#[test]
fn no_command_claims_to_save_what_a_full_dlq_refuses() {
    let mut vhost = Vhost::new();
    let limit = [("x-max-length", 1.into()), ("x-overflow", "reject-publish".into())];
    vhost.client.declare("full.dlq", "classic", &limit);
    let found = findings(&vhost.sink(&["*.dlq"]), &[("full.dlq", "lossy_dlq")]);
    assert_eq!(found[0]["command"], Value::Null);
}

#[test]
fn a_correct_topology_with_retry_loops_yields_no_finding() {
    let queues = ["all.dlq", "orders.parking-lot", "bus", "bus_error", "bus_skipped", "ignored"];
    let mut vhost = Vhost::new().with_queues(&queues);
    vhost.client.bind("all.dlq", "amq.topic", "dead.#");
    vhost.work_queue("payments", "amq.topic", &[(DLK, "dead.payments".into())]);
    for (exchange, queue) in [("work", "orders"), ("retry", "orders.wait")] {
        let ttl = [("x-message-ttl", 5000.into())];
        let (next, ttl) =
            if exchange == "work" { ("retry", &ttl[..0]) } else { ("work", &ttl[..]) };
        vhost.client.declare_exchange(exchange, "direct");
        vhost.client.declare(queue, "classic", &[&[(DLX, next.into())], ttl].concat());
        vhost.client.bind(queue, exchange, "order.created");
    }
    vhost.client.fill("orders.wait", numbered(0..2));
    // Here each message brings its own TTL.
    vhost.client.declare("mail", "quorum", &[(DLX, "".into()), (DLK, "mail.wait".into())]);
    vhost.client.declare("mail.wait", "classic", &[(DLX, "".into()), (DLK, "mail".into())]);
    vhost.client.fill("mail.wait", numbered(0..2));
    vhost.client.declare("events", "stream", &[]);
    let mut application = vhost.connect();
    ["orders", "mail"].iter().for_each(|queue| application.consume(queue, 1));

    let sink = vhost
        .sink(&["*.dlq", "*_error"])
        .with("check.ignore", "ign*")
        .with("drain.amqp_0_9_1", ["*"]);
    wait_for("statistics", || {
        let mail = |queue: &str| Broker::shared().get(&format!("queues/{}/{queue}", vhost.name));
        mail("mail")["consumers"] == 1 && mail("mail.wait")["messages"] == 2
    });
    let report = sink.run(&["check", "--json"]).ok().json_lines().remove(0);
    assert_eq!((&report["findings"], &report["notes"]), (&json!([]), &json!([])));
}
