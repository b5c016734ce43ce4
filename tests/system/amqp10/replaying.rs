//! A message goes out, dies, and comes back the same.

use rig::wire::Letter;
use serde_json::json;

use super::*;
use crate::support::hit;

#[test]
fn every_section_and_kind_of_body_comes_back_the_same_and_can_die_again() {
    for kind in ["classic", "quorum"] {
        let mut shop = Shop::new(kind);
        let sent = shop.fail(&["kinds"]);
        shop.vhost.client.declare("audit", "classic", &[]);
        shop.vhost.client.bind("audit", "shop", "");
        let first = hit(&shop.sink, "everything")["id"].clone();

        let worker = shop.worker("orders", "reject");
        shop.replay(&[]).ok();
        let seen = worker.seen(sent.len());
        assert_eq!(seen.len(), sent.len());
        for sent in &sent {
            let id = &sent["message_id"];
            let seen = seen.iter().find(|seen| seen["message_id"] == *id).unwrap();
            assert_eq!(
                [&seen["bare"], &seen["priority"]],
                [&sent["bare"], &sent["priority"]],
                "{id}"
            );
            assert!(seen["durable"] == true && seen["ttl"].is_null(), "{id}");
            assert_eq!(
                [&seen["first_acquirer"], &seen["delivery_count"]],
                [&json!(true), &json!(0)]
            );

            let mut annotations = seen["message_annotations"].as_object().unwrap().clone();
            assert_eq!(annotations.remove("x-routing-key").unwrap(), "eu/orders é");
            assert_eq!(annotations["x-dlq-sink-exchange"], "shop");
            annotations.retain(|name, _| !name.starts_with("x-dlq-sink-") && name != "x-exchange");
            let own = sent["message_annotations"].as_object().cloned().unwrap_or_default();
            assert_eq!(annotations, own, "{id}");
        }
        assert_eq!(shop.vhost.client.ready("audit"), 0);

        shop.vhost.client.wait_until_ready(DLQ, sent.len() as u64);
        shop.sink.drain();
        let open = shop.sink.search(&["--state", "open"]);
        assert_eq!(open.len(), sent.len());
        assert!(
            open.iter().all(|hit| hit["origin_queue"] == "orders" && hit["reason"] == "rejected")
        );
        let again = open.iter().find(|hit| hit["message_id"] == "everything").unwrap();
        assert_eq!(*header(&shop.sink.show(&again["id"]), "x-dlq-sink-id"), first);
        shop.sink.run(&["verify"]).ok();
    }
}

#[test]
fn a_replay_takes_off_what_it_must_and_can_repair_the_body() {
    let mut shop = Shop::new("classic");
    shop.fail(&["foreign"]);
    assert_eq!(
        shop.sink.show(&hit(&shop.sink, "foreign")["id"])["exception_type"],
        "OutOfStockError"
    );
    let (broker, user) = (Broker::shared(), shop.vhost.reader("", ".*"));
    let rights = json!({"configure": ".*", "write": ".*", "read": ".*"});
    broker.send("PUT", &format!("permissions/{}/{user}", shop.vhost.name), rights);
    shop.sink =
        shop.sink.with("broker.url", shop.vhost.url(&format!("{user}:hunter2"), broker.port));

    let refused = shop.replay(&["--keep-user-id", "--json"]).exits(2).json_lines().remove(0);
    assert_eq!(refused["failed"][0]["reason"], "refused", "{refused}");

    let worker = shop.worker("orders", "accept");
    shop.replay(&["--drop-header", "secret", "--transform", ".order += 100"]).ok();
    let seen = worker.seen(1).remove(0);
    assert_eq!([&seen["subject"], &seen["user_id"]], [&json!("kept"), &Value::Null]);
    assert_eq!(seen["message_annotations"]["x-dlq-sink-user-id"], "guest");
    assert_eq!(seen["application_properties"], json!({"tenant": "acme"}));
    assert_eq!(seen["body"], "\0Sw±\0\0\0\r{\"order\":105}");

    std::fs::write(shop.sink.home.join("given"), [0xff]).unwrap();
    let id = hit(&shop.sink, "foreign")["id"].as_str().unwrap().to_owned();
    shop.replay(&["--id", &id, "--again", "--body", "given"]).ok();
    assert_eq!(worker.seen(2)[1]["body"], "\0Su°\0\0\0\u{1}ÿ");
}

#[test]
fn only_what_the_broker_accepts_counts_as_replayed() {
    let mut shop = Shop::new("classic");
    shop.fail(&["numbered", "600"]);
    let client = &mut shop.vhost.client;
    let limit = [("x-max-length", 450.into()), ("x-overflow", "reject-publish".into())];
    client.declare("small", "classic", &limit);
    client.declare_exchange("unbound", "fanout");
    for (target, reason, sent) in [
        (["--to-queue", "missing"], "no_such_destination", 0),
        (["--to-exchange", "missing"], "no_such_destination", 0),
        (["--to-exchange", "unbound"], "returned", 0),
        (["--to-queue", "small"], "nacked", 450),
    ] {
        let summary =
            shop.replay(&[target[0], target[1], "--json"]).exits(2).json_lines().remove(0);
        assert_eq!(
            [&summary["failed"][0]["reason"], &summary["sent"]],
            [&json!(reason), &json!(sent)]
        );
        assert_eq!(shop.sink.search(&["--state", "open"]).len(), 600 - sent);
    }
}

#[test]
fn one_replay_sends_each_message_over_the_protocol_that_it_was_read_over() {
    let mut shop = Shop::new("classic");
    shop.fail(&["numbered", "2"]);
    shop.vhost.client.fill(DLQ, [Letter::new("old", "x").property("app_id", "billing")]);
    shop.sink = shop.sink.with("drain.amqp_1_0", ["none"]);
    shop.sink.drain();
    shop.replay(&["--to-queue", "orders", "--limit", "2"]).ok();
    assert_eq!(shop.worker("orders", "accept").seen(2)[1]["subject"], "numbered");

    shop.vhost.client.declare("both", "classic", &[]);
    shop.replay(&["--to-queue", "both", "--again"]).ok();
    let last = [(); 3].map(|()| shop.vhost.client.get("both").unwrap()).into_iter().last().unwrap();
    assert_eq!(rig::wire::Props::decode(&last.properties).get("app_id"), Some(&b"billing"[..]));
}

#[test]
fn a_copy_has_no_lineage_and_an_erasure_takes_the_sections() {
    let mut shop = Shop::new("classic");
    shop.fail(&["foreign"]);
    shop.vhost.client.declare("debug", "classic", &[]);
    shop.replay(&["--copy", "--to-queue", "debug"]).ok();
    let seen = shop.worker("debug", "accept").seen(1).remove(0);
    assert_eq!(seen["subject"], "kept");
    assert!(seen["message_annotations"].get("x-dlq-sink-id").is_none(), "{seen}");

    let archived = || super::reading::lines(&shop.sink).collect::<String>();
    assert!(archived().contains("acme"));
    shop.sink.run(&["erase", "acme", "--note", "request 17", "--yes"]).ok();
    assert!(!archived().contains("acme"));
    shop.sink.run(&["verify"]).ok();
}
