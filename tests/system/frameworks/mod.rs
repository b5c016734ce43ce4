//! A replay reaches the handler, and a cause names the fault, for each framework.

mod bodies;
mod headers;
mod incidents;
mod origins;
mod workers;

use rig::Sink;
use rig::wire::{Field, Letter, Props, Received};
use serde_json::{Value, json};

use crate::service::fixture::Vhost;
use crate::support::Replaying;

/// A vhost with the work queue `orders`, and a sink for one DLQ.
struct Shop {
    vhost: Vhost,
    dlq: &'static str,
    sink: Sink,
}

impl Replaying for Shop {
    fn sink(&self) -> &Sink {
        &self.sink
    }
}

impl Shop {
    fn new(dlq: &'static str) -> Self {
        let vhost = Vhost::new().with_queues(&["orders", dlq]);
        Shop { sink: vhost.plain_sink(&[dlq]), vhost, dlq }
    }

    fn with_api(dlq: &'static str) -> Self {
        let shop = Shop::new(dlq);
        Shop { sink: shop.vhost.sink(&[dlq]), ..shop }
    }

    /// As a framework does when it moves messages to its error queue. Returns all hits.
    fn park(&mut self, letters: impl IntoIterator<Item = Letter>) -> Vec<Value> {
        self.vhost.client.fill(self.dlq, letters);
        self.sink.drain();
        self.sink.search(&[])
    }

    #[track_caller]
    fn take(&mut self, queue: &str) -> (Props, Received) {
        rig::wait_for("a message", || self.vhost.client.ready(queue) > 0);
        let message = self.vhost.client.get(queue).unwrap();
        self.vhost.client.ack(message.tag, false);
        (Props::decode(&message.properties), message)
    }
}

fn letter(headers: &[(&str, &str)]) -> Letter {
    let plain = Letter::new("m", r#"{"order":7}"#);
    headers.iter().fold(plain, |letter, &(name, value)| letter.header(name, value))
}

/// Newest first.
fn died(letter: Letter, deaths: &[(&str, &str)]) -> Letter {
    let now = jiff::Timestamp::now().as_second() as u64;
    let deaths = deaths.iter().map(|(queue, reason)| Field::death(queue, reason, now));
    letter.header("x-death", Field::array(&Vec::from_iter(deaths)))
}

fn origin_and_cause(hit: &Value) -> Value {
    json!([hit["origin_queue"], hit["cause"]])
}

/// Without those that every replay adds.
fn header_names(properties: &Props) -> Vec<String> {
    let names =
        properties.headers.iter().map(|(name, _)| String::from_utf8_lossy(name).into_owned());
    let mut names = Vec::from_iter(names.filter(|name| !name.starts_with("x-dlq-sink-")));
    names.sort();
    names
}
