//! Replaying: dlq-sink, a pika script that reads the same archive, and a publisher that reads nothing.
//!
//! `BENCH_ONLY=json-1k` or `BENCH_ONLY=quorum` keeps the rows whose title holds that text.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use rig::wire::Letter;
use rig::workloads::workload;
use rig::{BUCKET, Broker, ObjectStore, Sink, millis, noise, python_with, unique};

use crate::support::{Cost, delete, measure, median, peer, scaled, shuffled, sink};

/// Workload, messages, and the type of the queue that takes them.
const ROWS: [(&str, usize, &str); 3] =
    [("json-1k", 100_000, "classic"), ("json-1k", 50_000, "quorum"), ("json-64k", 4000, "classic")];
const CONTENDERS: [&str; 4] = ["bare publisher", "dlq-sink", "pika script", "dlq-sink, no index"];
/// The ratios lie close together, and the broker's pace varies.
const ROUNDS: usize = 5;
const LARGE_BYTES: usize = 512 << 20;

struct Race<'a> {
    broker: &'a Broker,
    store_port: u16,
    python: &'a Path,
    prefix: String,
    sink: Sink,
    kind: &'a str,
    /// The properties and body of each message, as its publisher first sent it.
    messages: Vec<(Vec<u8>, Vec<u8>)>,
}

pub fn run() {
    let python = python_with(&["pika==1.5.2", "boto3==1.45.11"]);
    let (broker, store) = (Broker::start(""), ObjectStore::start());
    let only = std::env::var("BENCH_ONLY").unwrap_or_default();
    println!("| Workload | Publisher | msg/s | dlq-sink's rate ÷ this | CPU s | Peak MB |");
    println!("|---|---|--:|--:|--:|--:|");
    for (name, count, kind) in ROWS {
        let title = format!("{name} × {}, {kind}", scaled(count));
        if title.contains(&only) {
            let letters = workload(name, 1).take(scaled(count)).collect();
            Race::new(&broker, &store, &python, kind, letters).print(&title);
        }
    }
    let title = format!("one message of {} MiB", scaled(LARGE_BYTES) >> 20);
    if title.contains(&only) {
        let letter = Letter::new("large", noise(1, scaled(LARGE_BYTES)));
        let race = Race::new(&broker, &store, &python, "classic", vec![letter]);
        let cost = median(&[(); ROUNDS].map(|()| race.lap("dlq-sink", 1)));
        let Cost { seconds, cpu_seconds, peak_megabytes } = cost;
        let rate = 1.0 / seconds;
        println!("| {title} | dlq-sink | {rate:.2} | | {cpu_seconds:.2} | {peak_megabytes:.0} |");
    }
}

impl<'a> Race<'a> {
    /// Archives the letters.
    fn new(
        broker: &'a Broker,
        store: &ObjectStore,
        python: &'a Path,
        kind: &'a str,
        letters: Vec<Letter>,
    ) -> Self {
        let (dlq, prefix, mut client) = (unique("bench"), unique("bench"), broker.client());
        let spool = Path::new(env!("CARGO_TARGET_TMPDIR")).join("spool");
        let sink = (sink().draining(&broker.url(), &[&dlq]).via(store.port))
            .with("drain.spool_dir", spool.to_str())
            .with("archive.url", format!("s3://{BUCKET}/{prefix}"));
        client.declare(&dlq, "classic", &[]);
        let messages = letters.into_iter().map(|Letter { mut properties, body, .. }| {
            client.publish("", dlq.as_bytes(), &properties.encode(), &body);
            properties.headers.retain(|(name, _)| !name.windows(5).any(|word| word == b"death"));
            (properties.encode(), body)
        });
        let messages = messages.collect();
        client.confirm();
        sink.drain();
        client.delete(&dlq);
        Race { broker, store_port: store.port, python, prefix, sink, kind, messages }
    }

    fn print(&self, title: &str) {
        let count = self.messages.len();
        let rounds: [_; ROUNDS] = shuffled(CONTENDERS, |name| self.lap(name, count));
        let mut costs: [_; 4] = std::array::from_fn(|place| median(&rounds.map(|it| it[place])));
        // The script is spared Python's start. dlq-sink is timed from start to exit, plan included.
        let idle = self.lap(CONTENDERS[2], 0);
        costs[2].seconds -= idle.seconds;
        costs[2].cpu_seconds -= idle.cpu_seconds;
        for (name, cost) in CONTENDERS.iter().zip(costs) {
            let (rate, ratio) = (count as f64 / cost.seconds, cost.seconds / costs[1].seconds);
            let used = match *name {
                "bare publisher" => "|".to_owned(),
                _ => format!("{:.2} | {:.0}", cost.cpu_seconds, cost.peak_megabytes),
            };
            println!("| {title} | {name} | {rate:.0} | {ratio:.2} | {used} |");
        }
    }

    /// What it cost to put `count` messages into a new queue.
    fn lap(&self, contender: &str, count: usize) -> Cost {
        let (queue, mut client) = (unique("bench"), self.broker.client());
        client.declare(&queue, self.kind, &[]);
        match contender {
            // As a daemon would have done by the time that anybody replays.
            "dlq-sink" => drop(self.sink.run(&["index"]).ok()),
            "dlq-sink, no index" => delete(&self.sink, "v1/index/"),
            _ => {}
        }
        // Lets the broker finish with the last lap's queue.
        std::thread::sleep(millis(500));
        let cost = match contender {
            "bare publisher" => {
                let start = Instant::now();
                for (properties, body) in &self.messages {
                    client.publish("", queue.as_bytes(), properties, body);
                }
                client.confirm();
                Cost {
                    seconds: start.elapsed().as_secs_f64(),
                    cpu_seconds: 0.0,
                    peak_megabytes: 0.0,
                }
            }
            "dlq-sink" | "dlq-sink, no index" => {
                let replay = ["replay", "--yes", "--max-size", "512MiB", "--to-queue", &queue];
                let (cost, _) = measure(&self.sink.command(&replay));
                // So that each lap is a first replay.
                delete(&self.sink, "v1/journal/acts/");
                cost
            }
            _ => {
                let mut command = Command::new(self.python);
                command.arg(peer("replay_script.py")).envs(ObjectStore::ENVIRONMENT);
                let endpoint = format!("http://127.0.0.1:{}", self.store_port);
                let prefix = if count == 0 { "nothing" } else { &self.prefix };
                measure(command.args([&self.broker.url(), &queue, &endpoint, BUCKET, prefix])).0
            }
        };
        client.wait_until_ready(&queue, count as u64);
        client.delete(&queue);
        cost
    }
}
