//! Draining: dlq-sink, mq-bridge, a pika and boto3 script, and a consumer that discards.
//!
//! `BENCH_ONLY=json-1k` or `BENCH_ONLY=quorum` keeps the rows whose title holds that text.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use dlq_sink::config::{ArchiveConfig, Location};
use dlq_sink::store::{Listing, Store};
use rig::workloads::workload;
use rig::{BUCKET, Broker, ObjectStore, Proxy, Verdict, millis, python_with, unique};

use crate::support::{Cost, ROUNDS, measure, median, peer, scaled, sink};

/// Name, messages, and the prefetch that the peers and the ceiling get.
const WORKLOADS: [(&str, usize, u16); 3] =
    [("json-1k", 100_000, 8000), ("json-64k", 4000, 512), ("binary-65m", 12, 2)];
/// Queue type, and milliseconds added to each request to the store.
const SETTINGS: [(&str, u64); 3] = [("classic", 0), ("quorum", 0), ("classic", 100)];
const CONTENDERS: [&str; 4] = ["ceiling", "dlq-sink", "mq-bridge", "script"];

struct Race<'a> {
    broker: &'a Broker,
    python: &'a Path,
    store_port: u16,
    kind: &'a str,
    workload: &'a str,
    prefetch: u16,
}

pub fn run() {
    let python = python_with(&["mq-bridge==1.2.0", "pika==1.5.2", "boto3==1.45.11"]);
    let (broker, store) = (Broker::start(""), ObjectStore::start());
    let only = std::env::var("BENCH_ONLY").unwrap_or_default();
    println!(
        "| Workload | Consumer | msg/s | dlq-sink's rate ÷ this | CPU s | Peak MB | Archive MB |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    for (kind, delay) in SETTINGS {
        // mq-bridge declares the queue whatever it is told, and with the default type.
        broker.send("PUT", "vhosts/%2f", serde_json::json!({"default_queue_type": kind}));
        let link = Proxy::http(store.port);
        link.rule(move |_| Verdict::Delay(millis(delay)));
        let store_port = if delay == 0 { store.port } else { link.port };
        for (workload, count, prefetch) in WORKLOADS {
            let count = scaled(count);
            let title = format!("{workload} × {count}, {kind}, +{delay} ms");
            if title.contains(&only) {
                let race =
                    Race { broker: &broker, python: &python, store_port, kind, workload, prefetch };
                race.print(&title, count);
            }
        }
    }
}

impl Race<'_> {
    fn print(&self, title: &str, count: usize) {
        let rounds: Vec<_> =
            (0..ROUNDS).map(|_| CONTENDERS.map(|name| self.lap(name, count))).collect();
        let results = std::array::from_fn::<_, 4, _>(|place| {
            let mut cost = median(&Vec::from_iter(rounds.iter().map(|round| round[place].0)));
            // The peers are spared what they spend on an empty queue: Python's start, and their
            // wait to be sure that it is empty. dlq-sink is timed from start to exit.
            if place > 1 {
                let idle = self.lap(CONTENDERS[place], 0).0;
                cost.seconds -= idle.seconds;
                cost.cpu_seconds -= idle.cpu_seconds;
            }
            (cost, rounds[0][place].1)
        });
        for (name, (cost, bytes)) in CONTENDERS.iter().zip(results) {
            let (rate, ratio) = (count as f64 / cost.seconds, cost.seconds / results[1].0.seconds);
            let costs = match *name {
                "ceiling" => "| |".to_owned(),
                _ => format!(
                    "{:.2} | {:.0} | {:.1}",
                    cost.cpu_seconds,
                    cost.peak_megabytes,
                    bytes as f64 / 1e6
                ),
            };
            println!(
                "| {title} | {name} | {rate:.*} | {ratio:.2} | {costs} |",
                usize::from(rate < 100.0)
            );
        }
    }

    /// What it cost to empty a queue of `count` messages, and the size of the archive.
    fn lap(&self, contender: &str, count: usize) -> (Cost, u64) {
        let (queue, prefix, mut client) = (unique("bench"), unique("bench"), self.broker.client());
        client.declare(&queue, self.kind, &[]);
        client.fill(&queue, workload(self.workload, 1).take(count));
        client.wait_until_ready(&queue, count as u64);
        // Lets the broker finish writing, which would otherwise compete for the cores.
        std::thread::sleep(millis(1000));
        let endpoint = format!("http://127.0.0.1:{}", self.store_port);
        let cost = match contender {
            "ceiling" => self.discard(&queue, count),
            "dlq-sink" => {
                let sink = (sink().draining(&self.broker.url(), &[&queue]).via(self.store_port))
                    .with(
                        "drain.spool_dir",
                        Path::new(env!("CARGO_TARGET_TMPDIR")).join("spool").to_str(),
                    )
                    .with("archive.url", format!("s3://{BUCKET}/{prefix}"));
                measure(&sink.command(&["run", "--until-empty"])).0
            }
            script => {
                let mut command = Command::new(self.python);
                command.arg(peer(&format!("drain_{}.py", script.replace('-', "_"))));
                command.args([
                    &self.broker.url(),
                    &queue,
                    &count.to_string(),
                    &self.prefetch.to_string(),
                ]);
                measure(command.args([&endpoint, BUCKET, &prefix]).envs(ObjectStore::ENVIRONMENT)).0
            }
        };
        assert_eq!(client.ready(&queue), 0, "{contender} left messages behind");
        client.delete(&queue);
        (cost, clear(endpoint, prefix))
    }

    fn discard(&self, queue: &str, count: usize) -> Cost {
        let (start, mut client) = (Instant::now(), self.broker.client());
        client.consume(queue, self.prefetch);
        for taken in 1..=count {
            let tag = client.next_delivery().tag;
            if taken == count || taken.is_multiple_of(usize::from(self.prefetch).div_ceil(4)) {
                client.ack(tag, true);
            }
        }
        client.close();
        Cost { seconds: start.elapsed().as_secs_f64(), cpu_seconds: 0.0, peak_megabytes: 0.0 }
    }
}

/// Deletes what is under `prefix`, and returns how many bytes that was.
fn clear(endpoint: String, prefix: String) -> u64 {
    let location = Location::S3 { bucket: BUCKET.to_owned(), prefix: prefix + "/" };
    let store =
        Store::open(&ArchiveConfig { endpoint: Some(endpoint), ..ArchiveConfig::at(location) })
            .unwrap();
    let objects = store.list(Listing::all("")).unwrap().objects;
    std::thread::scope(|scope| {
        for some in objects.chunks(8) {
            scope.spawn(|| some.iter().for_each(|object| store.delete(&object.key).unwrap()));
        }
    });
    objects.iter().map(|object| object.size).sum()
}
