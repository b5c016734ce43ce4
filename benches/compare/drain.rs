//! Draining: dlq-sink, mq-bridge, a pika and boto3 script, and a consumer that discards.
//!
//! `BENCH_ONLY=json-1k` or `BENCH_ONLY=quorum` keeps the rows whose title holds that text.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use rig::workloads::workload;
use rig::{BUCKET, Broker, ObjectStore, Proxy, Sink, Verdict, millis, python_with, unique};

use crate::support::{
    Cost, ROUNDS, check_and_clear, measure, median, peer, scaled, shuffled, sink,
};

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

struct Lap {
    runs: Vec<Cost>,
    archive_bytes: u64,
}

impl Lap {
    fn cost(&self, spared_each_run: Cost) -> Cost {
        self.runs.iter().fold(Cost::default(), |sum, run| Cost {
            seconds: sum.seconds + run.seconds - spared_each_run.seconds,
            cpu_seconds: sum.cpu_seconds + run.cpu_seconds - spared_each_run.cpu_seconds,
            peak_megabytes: sum.peak_megabytes.max(run.peak_megabytes),
        })
    }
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

/// Has `sink` archive `count` messages under `prefix`, with its spool on the disk of the build.
pub fn drain_with(sink: Sink, prefix: &str, count: usize) -> Cost {
    let spool = Path::new(env!("CARGO_TARGET_TMPDIR")).join("spool");
    let sink = sink.with("drain.spool_dir", spool.to_str());
    let sink = sink.with("archive.url", format!("s3://{BUCKET}/{prefix}"));
    let (cost, _) = measure(&sink.command(&["run", "--until-empty"]));
    assert_eq!(sink.run(&["search", "--count"]).ok().text().trim(), count.to_string());
    cost
}

impl Race<'_> {
    fn print(&self, title: &str, count: usize) {
        let rounds: [_; ROUNDS] = shuffled(CONTENDERS, |name| self.lap(name, count));
        let results = std::array::from_fn::<_, 4, _>(|place| {
            // The peers are spared what they spend on an empty queue: Python's start, and their
            // wait to be sure that it is empty. dlq-sink is timed from start to exit.
            let idle = (place > 1).then(|| self.idle_cost(CONTENDERS[place]));
            let laps = rounds.each_ref().map(|round| round[place].cost(idle.unwrap_or_default()));
            (median(&laps), rounds[0][place].archive_bytes)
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

    /// Has it empty a queue of `count` messages.
    fn lap(&self, contender: &str, count: usize) -> Lap {
        let (queue, prefix, mut client) = (unique("bench"), unique("bench"), self.broker.client());
        client.declare(&queue, self.kind, &[]);
        client.fill(&queue, workload(self.workload, 1).take(count));
        client.wait_until_ready(&queue, count as u64);
        // Lets the broker finish writing, which would otherwise compete for the cores.
        std::thread::sleep(millis(1000));
        let (mut runs, mut left) = (Vec::new(), count as u64);
        while left > 0 {
            runs.push(self.drain(contender, &queue, count, &prefix));
            // Lets the broker put back what was not acknowledged.
            std::thread::sleep(millis(500));
            let before = std::mem::replace(&mut left, client.ready(&queue));
            // mq-bridge ends when its own packing keeps it from reading for a second.
            let may_go_on = contender == "mq-bridge" && left < before;
            assert!(left == 0 || may_go_on, "{contender} left {left} messages behind");
        }
        client.delete(&queue);
        let stored = if contender == "ceiling" { 0 } else { count };
        Lap { runs, archive_bytes: check_and_clear(self.store_port, &prefix, stored) }
    }

    fn idle_cost(&self, contender: &str) -> Cost {
        let (queue, mut client) = (unique("bench"), self.broker.client());
        client.declare(&queue, self.kind, &[]);
        let costs = [(); ROUNDS].map(|()| self.drain(contender, &queue, 0, "nothing"));
        client.delete(&queue);
        median(&costs)
    }

    fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.store_port)
    }

    fn drain(&self, contender: &str, queue: &str, count: usize, prefix: &str) -> Cost {
        match contender {
            "ceiling" => self.discard(queue, count),
            "dlq-sink" => {
                let sink = sink().draining(&self.broker.url(), &[queue]);
                drain_with(sink.via(self.store_port), prefix, count)
            }
            script => {
                let mut command = Command::new(self.python);
                command.arg(peer(&format!("drain_{}.py", script.replace('-', "_"))));
                command.args([
                    &self.broker.url(),
                    queue,
                    &count.to_string(),
                    &self.prefetch.to_string(),
                ]);
                command.args([&self.endpoint(), BUCKET, prefix]);
                measure(command.envs(ObjectStore::ENVIRONMENT)).0
            }
        }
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
