//! The promises of the drain, over AMQP 1.0.

use rig::{Mode, ObjectStore, Proxy};

use super::*;
use crate::service::fixture::Endpoint;
use crate::support::*;

impl Shop {
    /// The sink reaches the broker through it from now on.
    fn through(mut self, proxy: &Proxy) -> Self {
        self.sink = self.sink.with("broker.url", self.vhost.url("guest:guest", proxy.port));
        self
    }
}

#[test]
fn a_backlog_is_stored_once_and_leaves_the_queue_empty() {
    for kind in ["classic", "quorum"] {
        let mut shop = Shop::new(kind);
        shop.fill_dlq(&["numbered", "5000"]);
        assert_undisturbed(&shop.sink.drain());
        assert_single_copies(&shop.sink, 5000);
        assert_eq!(shop.vhost.client.ready(DLQ), 0);
    }
}

#[test]
fn a_200_mib_body_goes_both_ways_in_bounded_memory() {
    let mut shop = Shop::new("classic");
    let sent = shop.send("/queues/orders.dlq", &["sized", &(200 * MIB).to_string()]);
    let daemon = shop.sink.start();
    wait_until_archived(&daemon, 1);
    assert!(daemon.peak_memory() < MEMORY_LIMIT, "{}", daemon.peak_memory());
    assert_undisturbed(&daemon.stop());
    assert_eq!(shop.vhost.client.ready(DLQ), 0);
    assert_eq!(hit(&shop.sink, "m-0")["size"], 200 * MIB);

    shop.replay(&["--to-queue", "orders", "--max-size", "1GiB"]).ok();
    assert_eq!(shop.worker("orders", "accept").seen(1)[0]["bare"], sent[0]["bare"]);
}

#[test]
fn nothing_is_accepted_before_it_is_stored_and_a_crash_leaves_one_message_of_each() {
    let mut shop = Shop::new("quorum");
    let store = Proxy::http(ObjectStore::shared().port);
    shop.sink = shop.sink.in_s3(store.port);
    let daemon = shop.sink.start();
    shop.fill_dlq(&["numbered", "1"]);
    wait_until_archived(&daemon, 1);
    store.set(Mode::Down);
    shop.fill_dlq(&["kinds"]);
    // A blob or a draft would not be uploaded after the crash.
    wait_for("a whole batch in the spool", || {
        shop.sink.files("spool").iter().any(|file| file.to_string_lossy().ends_with(".jsonl.gz"))
    });
    daemon.kill();
    shop.vhost.client.wait_until_ready(DLQ, 18);

    store.restore();
    shop.sink.drain();
    let hits = shop.sink.search(&[]);
    assert_eq!(hits.len(), 19);
    assert!(hits.iter().any(|hit| hit["copies"] == 2));
}

#[test]
fn a_message_that_never_arrives_whole_pauses_its_queue_before_the_broker_drops_it() {
    let proxy = Proxy::tcp(Broker::shared().port);
    let shop = Shop::new("quorum").through(&proxy);
    shop.fill_dlq(&["sized", &(4 * MIB).to_string()]);
    proxy.set(Mode::CutAfter(2 * MIB as u64));
    let daemon = shop.sink.start();
    daemon.wait_for_log("paused");
    assert_eq!(daemon.log().matches("reading the queue over AMQP 1.0").count(), 5);

    proxy.restore();
    daemon.signal("USR1");
    wait_until_archived(&daemon, 1);
    daemon.stop();
    assert_each_once(&shop.sink, 1);
}

#[test]
fn draining_goes_on_after_an_outage_of_the_broker_and_a_queue_declared_anew() {
    let proxy = Proxy::tcp(Broker::shared().port);
    let mut shop = Shop::new("classic").through(&proxy);
    let daemon = shop.sink.start();
    shop.vhost.wait_for_consumers(DLQ, 1);
    proxy.set(Mode::Down);
    proxy.cut();
    shop.vhost.wait_for_consumers(DLQ, 0);
    proxy.restore();
    shop.vhost.wait_for_consumers(DLQ, 1);
    shop.vhost.client.delete(DLQ);
    daemon.wait_for_log("the queue is missing");
    shop.vhost.client.declare(DLQ, "quorum", &[]);
    shop.fill_dlq(&["numbered", "10"]);
    wait_until_archived(&daemon, 10);
    daemon.stop();
    assert_single_copies(&shop.sink, 10);
}

#[test]
fn on_4_3_a_quorum_dlq_waits_until_its_limit_is_lifted() {
    let (proxy, version) = (Proxy::tcp(Broker::shared().port), Broker::shared().version());
    proxy.rewrite(&version, &format!("4.3.{}", "5".repeat(version.len() - 4)));
    let mut shop = Shop::with_api("quorum").through(&proxy);
    shop.fill_dlq(&["numbered", "10"]);
    let (sink, endpoint) = Endpoint::on(shop.sink.with("drain.amqp_1_0", [DLQ]));
    let daemon = sink.start();
    endpoint.wait_for_health(503, "RabbitMQ 4.3 deletes dead letters");
    assert_eq!((shop.vhost.client.ready(DLQ), daemon.archived()), (10, 0));

    shop.vhost.policy("lift", "dlq$", json!({"delivery-limit": -1}));
    wait_until_archived(&daemon, 10);
    daemon.stop();
    let record = sink.show(&hit(&sink, "m-0")["id"]);
    assert!(record["raw"]["amqp10"].is_string() && record["delivery"]["redelivered"] == false);
}
