//! Dead letters of AMQP 1.0 applications, with rhea as the application on both ends.

mod choosing;
mod draining;
mod reading;
mod replaying;

use std::process::Command;

use rig::{Broker, Process, Scratch, Sink, wait_for};
use serde_json::{Value, json};

use crate::service::fixture::{DLK, DLX, Vhost, succeed};
use crate::support::Replaying;

const DLQ: &str = "orders.dlq";
/// With a routing key that an address has to escape.
const SHOP: &str = "/exchanges/shop/eu%2Forders%20%C3%A9";

/// A vhost whose exchange `shop` leads to the queue `orders`, which dead-letters into [`DLQ`].
struct Shop {
    vhost: Vhost,
    sink: Sink,
}

/// An AMQP 1.0 consumer.
struct Worker {
    _process: Process,
    home: Scratch,
}

impl Replaying for Shop {
    fn sink(&self) -> &Sink {
        &self.sink
    }
}

impl Shop {
    /// Its sink has no management API, and is told the protocol.
    fn new(kind: &str) -> Self {
        let mut vhost = Vhost::new();
        vhost.client.declare(DLQ, kind, &[]);
        vhost.client.declare("orders", kind, &[(DLX, "".into()), (DLK, DLQ.into())]);
        vhost.client.declare_exchange("shop", "fanout");
        vhost.client.bind("orders", "shop", "");
        Shop { sink: vhost.plain_sink(&[DLQ]).with("drain.amqp_1_0", [DLQ]), vhost }
    }

    fn with_api(kind: &str) -> Self {
        let shop = Shop::new(kind);
        Shop { sink: shop.vhost.sink(&[DLQ]), ..shop }
    }

    fn client(&self, address: &str, action: &str) -> Command {
        let mut command = Broker::shared().amqp10_client(&self.vhost.name, address);
        command.arg(action);
        command
    }

    /// `set` names messages of `cases.mjs`. Returns them as they were sent.
    fn send(&self, address: &str, set: &[&str]) -> Vec<Value> {
        json_lines(&succeed(self.client(address, "send").args(set)))
    }

    fn fill_dlq(&self, set: &[&str]) {
        self.send(&format!("/queues/{DLQ}"), set);
    }

    /// `outcome` is `accept` or `reject`.
    fn worker(&self, queue: &str, outcome: &str) -> Worker {
        let (home, mut command) =
            (Scratch::new(), self.client(&format!("/queues/{queue}"), outcome));
        Worker { _process: Process::spawn(&mut command, &home.join("seen")), home }
    }

    /// Sends messages to a worker that rejects them, and archives them. Returns them as sent.
    fn fail(&mut self, set: &[&str]) -> Vec<Value> {
        let worker = self.worker("orders", "reject");
        let sent = self.send(SHOP, set);
        self.vhost.client.wait_until_ready(DLQ, sent.len() as u64);
        drop(worker);
        self.vhost.wait_for_consumers("orders", 0);
        self.sink.drain();
        sent
    }

    /// Until the management API shows that many.
    fn wait_for_listed_consumers(&self, queue: &str, count: usize) {
        wait_for("the API to show the consumers", || {
            let shown = Broker::shared().get(&format!("queues/{}/{queue}", self.vhost.name));
            shown["consumers"] == json!(count)
                && shown["consumer_details"].as_array().is_some_and(|all| all.len() == count)
        });
    }
}

impl Worker {
    /// Waits for that many messages, and returns all that it has got.
    fn seen(&self, count: usize) -> Vec<Value> {
        let log = || std::fs::read_to_string(self.home.join("seen")).unwrap();
        wait_for("the worker's messages", || log().matches('\n').count() >= count);
        json_lines(&log())
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).expect(text)).collect()
}

/// The value of a header in a record.
fn header<'a>(record: &'a Value, name: &str) -> &'a Value {
    let mut headers = record["headers"].as_array().unwrap().iter();
    headers.find(|header| header["name"] == name).map_or(&Value::Null, |header| &header["value"])
}
