//! A DLQ is read over the protocol of the consumers whose failures it holds.

use rig::wire::Letter;

use super::*;
use crate::service::fixture::{check, items};
use crate::support::*;

/// The protocol that `check` gives for the DLQ, and its notes about that.
fn checked(sink: &Sink) -> (Value, String) {
    let report = check(sink);
    let queue = items(&report, "queues").find(|queue| queue["name"] == DLQ).unwrap();
    assert_eq!([&queue["problem"], &queue["passed_over"]], [&Value::Null; 2], "{queue}");
    let notes = items(&report, "notes").filter(|note| note["queue"] == DLQ);
    (queue["protocol"].clone(), notes.map(|note| note["text"].as_str().unwrap()).collect())
}

fn was_read_over_1_0(sink: &Sink, message_id: &str) -> bool {
    sink.show(&hit(sink, message_id)["id"])["raw"]["amqp10"].is_string()
}

#[test]
fn the_consumers_decide_and_are_remembered_while_they_are_away() {
    let mut shop = Shop::with_api("classic");
    let (protocol, notes) = checked(&shop.sink);
    assert!(protocol == "0-9-1" && notes.contains("cannot tell"), "{notes}");
    let daemon = shop.sink.start();
    shop.vhost.client.fill(DLQ, [Letter::new("before", "x")]);
    wait_until_archived(&daemon, 1);

    let worker = shop.worker("orders", "reject");
    daemon.wait_for_log("reading the queue over AMQP 1.0");
    shop.send(SHOP, &["numbered", "1"]);
    wait_until_archived(&daemon, 2);
    assert_undisturbed(&daemon.stop());
    drop(worker);
    // The API would go on listing a killed consumer for minutes.
    shop.vhost.client.delete("orders");
    shop.vhost.client.declare("orders", "classic", &[(DLX, "".into()), (DLK, DLQ.into())]);
    shop.wait_for_listed_consumers("orders", 0);

    assert_eq!(checked(&shop.sink), (json!("1.0"), String::new()));
    assert!(shop.sink.run(&["check"]).text().contains("0 messages, AMQP 1.0"));
    shop.fill_dlq(&["foreign"]);
    shop.sink.drain();
    let read = ["before", "m-0", "foreign"].map(|id| was_read_over_1_0(&shop.sink, id));
    assert_eq!(read, [false, true, true]);
}

#[test]
fn a_first_start_waits_to_learn_the_protocol_also_without_the_monitoring_tag() {
    let mut shop = Shop::with_api("quorum");
    let login = format!("{}:hunter2", shop.vhost.reader("management", "dlq$"));
    shop.sink = shop.sink.with("broker.url", shop.vhost.url(&login, Broker::shared().port));
    let _worker = shop.worker("orders", "reject");
    shop.send(SHOP, &["numbered", "1"]);
    shop.vhost.client.wait_until_ready(DLQ, 1);
    shop.wait_for_listed_consumers("orders", 1);
    shop.sink.drain();
    assert!(was_read_over_1_0(&shop.sink, "m-0"));
}

#[test]
fn a_first_start_waits_for_consumers_that_start_with_it() {
    let shop = Shop::with_api("classic");
    shop.fill_dlq(&["numbered", "1"]);
    let daemon = shop.sink.start();
    wait_for("the API's first answer", || {
        shop.sink.files("spool").iter().any(|it| it.ends_with("protocols.json"))
    });
    let _worker = shop.worker("orders", "reject");
    wait_until_archived(&daemon, 1);
    assert!(was_read_over_1_0(&shop.sink, "m-0"));
}

#[test]
fn check_warns_of_consumers_of_both_protocols_unless_the_setting_decides() {
    let mut shop = Shop::with_api("classic");
    // Its dead letters reach the DLQ through a queue that has no consumer.
    shop.vhost.client.declare("bills", "classic", &[(DLX, "".into()), (DLK, "orders".into())]);
    let mut old = shop.vhost.connect();
    old.consume("bills", 1);
    shop.wait_for_listed_consumers("bills", 1);
    assert_eq!(checked(&shop.sink), (json!("0-9-1"), String::new()));

    let _worker = shop.worker("bills", "reject");
    shop.wait_for_listed_consumers("bills", 2);
    assert!(checked(&shop.sink).1.contains("consumers of both"));
    let sink = shop.sink.with("drain.amqp_1_0", ["*.dlq"]);
    assert_eq!(checked(&sink), (json!("1.0"), String::new()));
    let sink = sink.with("drain.amqp_0_9_1", [DLQ]);
    assert_eq!(checked(&sink), (json!("0-9-1"), String::new()));
    let ran = sink.with("drain.amqp_1_0", [DLQ]).run(&["check"]).exits(78);
    assert!(ran.stderr.contains("is in amqp_0_9_1 too"), "{}", ran.stderr);
    assert!(checked(&shop.vhost.plain_sink(&[DLQ])).1.contains("cannot tell"));
}

#[test]
fn a_pattern_tells_our_link_from_an_applications() {
    let mut shop = Shop::with_api("classic");
    shop.sink = shop.sink.with("drain.queues", ["*.dlq"]).with("drain.amqp_1_0", [DLQ]);
    shop.wait_for_listed_consumers(DLQ, 0);
    let daemon = shop.sink.start();
    shop.wait_for_listed_consumers(DLQ, 1);
    assert_eq!(checked(&shop.sink).0, "1.0");

    let _worker = shop.worker(DLQ, "accept");
    daemon.wait_for_log("it has consumers other than dlq-sink");
    shop.vhost.wait_for_consumers(DLQ, 1);
}
