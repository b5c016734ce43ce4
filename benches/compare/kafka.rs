//! Draining a topic and replaying it: dlq-sink, mq-bridge, confluent-kafka scripts, and bare clients.
//!
//! `BENCH_ONLY=json-1k` or `BENCH_ONLY="drain json-1k"` keeps the rows whose title holds that text.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use rdkafka::consumer::Consumer;
use rig::topics::{Record, Topics, next_message, send};
use rig::workloads::kafka_workload;
use rig::{BUCKET, Kafka, ObjectStore, Sink, python_with, unique};

use crate::support::{Cost, check_and_clear, measure, median, peer, scaled, shuffled, sink};

/// Name, records, and how many the peers may hold at once.
const WORKLOADS: [(&str, usize, u16); 2] = [("json-1k", 100_000, 8000), ("json-64k", 4000, 512)];
const DRAINERS: [&str; 6] =
    ["ceiling", "dlq-sink", "mq-bridge", "script", "mq-bridge, tuned", "script, tuned"];
const PUBLISHERS: [&str; 4] = ["bare producer", "dlq-sink", "script", "dlq-sink, no index"];
const PARTITIONS: i32 = 3;
/// The median then passes over the laps in which the broker's JVM warms up.
const ROUNDS: usize = 5;

struct Race<'a> {
    topics: &'a Topics,
    python: &'a Path,
    store_port: u16,
    records: Vec<Record>,
    prefetch: u16,
    /// Topics with all records, and with the first. Each lap reads with a new group.
    full: String,
    single: String,
}

pub fn run() {
    let python = python_with(&["mq-bridge==1.2.0", "confluent-kafka==2.16.2", "boto3==1.45.11"]);
    let (kafka, store) = (Kafka::cluster(1), ObjectStore::start());
    let topics = &Topics::at(kafka.bootstrap());
    let only = std::env::var("BENCH_ONLY").unwrap_or_default();
    println!("| Workload | Contender | msg/s | dlq-sink's rate ÷ this | CPU s | Peak MB |");
    println!("|---|---|--:|--:|--:|--:|");
    for (name, count, prefetch) in WORKLOADS {
        let titles = ["drain", "replay"].map(|task| format!("{task} {name} × {}", scaled(count)));
        let [drain, replay] = titles.map(|title| title.contains(&only).then_some(title));
        if drain.is_none() && replay.is_none() {
            continue;
        }
        let records = Vec::from_iter(kafka_workload(name, 1, PARTITIONS).take(scaled(count)));
        let [full, single] = [(); 2].map(|()| new_topic(topics));
        topics.fill(&full, records.clone());
        topics.fill(&single, records[..1].to_vec());
        let (python, store_port, count) = (&*python, store.port, records.len());
        let race = Race { topics, python, store_port, records, prefetch, full, single };
        if let Some(title) = drain {
            print(&title, count, DRAINERS, |who, n| race.drain(who, n));
        }
        let Some(title) = replay else { continue };
        let prefix = unique("bench");
        let sink = race.sink(&prefix);
        sink.drain();
        print(&title, count, PUBLISHERS, |who, n| race.replay(who, n, &sink, &prefix));
    }
}

fn print<const N: usize>(
    title: &str,
    count: usize,
    contenders: [&str; N],
    lap: impl Fn(&str, usize) -> Cost,
) {
    let rounds: [_; ROUNDS] = shuffled(contenders, |name| lap(name, count));
    let ours = median(&rounds.map(|round| round[1]));
    for (place, name) in contenders.into_iter().enumerate() {
        let mut cost = median(&rounds.map(|round| round[place]));
        // The peers are spared Python's start and their wait for more, as one record costs them.
        if place > 0 && !name.starts_with("dlq-sink") {
            let idle = median(&[(); 3].map(|()| lap(name, 1)));
            cost.seconds -= idle.seconds;
            cost.cpu_seconds -= idle.cpu_seconds;
            // mq-bridge waits longer after one record than after many, which would spare it too much.
            let cores = std::thread::available_parallelism().unwrap().get();
            cost.seconds = cost.seconds.max(cost.cpu_seconds / cores as f64);
        }
        let (rate, ratio) = (count as f64 / cost.seconds, cost.seconds / ours.seconds);
        let used = match place {
            0 => "|".to_owned(),
            _ => format!("{:.2} | {:.0}", cost.cpu_seconds, cost.peak_megabytes),
        };
        println!("| {title} | {name} | {rate:.0} | {ratio:.2} | {used} |");
    }
}

fn new_topic(topics: &Topics) -> String {
    let topic = unique("bench");
    topics.create(&topic, PARTITIONS, &[]);
    topic
}

fn timed(work: impl FnOnce()) -> Cost {
    let start = Instant::now();
    work();
    Cost { seconds: start.elapsed().as_secs_f64(), ..Cost::default() }
}

impl Race<'_> {
    /// `name` is its group and its prefix in the bucket.
    fn sink(&self, name: &str) -> Sink {
        let spool = Path::new(env!("CARGO_TARGET_TMPDIR")).join("spool");
        (sink().draining_kafka(&self.topics.bootstrap, &[&self.full], name).via(self.store_port))
            .with("drain.spool_dir", spool.to_str())
            .with("archive.url", format!("s3://{BUCKET}/{name}"))
    }

    fn script(&self, script: &str, arguments: &[&str], prefix: &str) -> Cost {
        let mut command = Command::new(self.python);
        command.arg(peer(script)).arg(&self.topics.bootstrap).args(arguments);
        command.args([&format!("http://127.0.0.1:{}", self.store_port), BUCKET, prefix]);
        measure(command.envs(ObjectStore::ENVIRONMENT)).0
    }

    fn drain(&self, contender: &str, count: usize) -> Cost {
        let (group, topic) = (unique("bench"), if count == 1 { &self.single } else { &self.full });
        // librdkafka's default pause, once its queue is full, is a second. dlq-sink's is the tuned one.
        let pause = if contender.ends_with("tuned") { "10" } else { "1000" };
        let source = format!("{topic}:{pause}");
        let arguments = [&*source, &count.to_string(), &self.prefetch.to_string()];
        let cost = match contender {
            "ceiling" => {
                let consumer = self.topics.consumer(&group);
                return timed(|| {
                    consumer.subscribe(&[topic]).unwrap();
                    for _ in 0..count {
                        next_message(&consumer);
                    }
                });
            }
            "dlq-sink" => {
                let sink = self.sink(&group);
                let (cost, _) = measure(&sink.command(&["run", "--until-empty"]));
                assert_eq!(sink.run(&["search", "--count"]).ok().text().trim(), count.to_string());
                cost
            }
            "mq-bridge" | "mq-bridge, tuned" => {
                self.script("drain_mq_bridge.py", &arguments, &group)
            }
            _ => self.script("kafka_drain_script.py", &arguments, &group),
        };
        assert_eq!(self.topics.committed(topic, &group), count as i64, "{contender} left some");
        check_and_clear(self.store_port, &group, count);
        cost
    }

    fn replay(&self, contender: &str, count: usize, sink: &Sink, prefix: &str) -> Cost {
        let topic = new_topic(self.topics);
        let cost = match contender {
            "bare producer" => {
                let producer = self.topics.producer(&[("compression.type", "lz4")]);
                let mut records = self.records.clone();
                let is_kept = |(name, _): &(Vec<u8>, _)| !name.starts_with(b"kafka_dlt-");
                records.iter_mut().for_each(|record| record.headers.retain(is_kept));
                timed(|| send(&producer, &topic, records))
            }
            "script" if count == 1 => {
                return self.script("kafka_replay_script.py", &[&topic], "nothing");
            }
            "script" => self.script("kafka_replay_script.py", &[&topic], prefix),
            _ => {
                match contender {
                    "dlq-sink" => drop(sink.run(&["index"]).ok()),
                    _ => crate::support::delete(sink, "v1/index/"),
                }
                let (cost, _) = measure(&sink.command(&["replay", "--yes", "--to-queue", &topic]));
                // So that each lap is a first replay.
                crate::support::delete(sink, "v1/journal/acts/");
                cost
            }
        };
        assert_eq!(self.topics.end(&topic), count as i64, "{contender} left some");
        self.topics.delete(&topic);
        cost
    }
}
