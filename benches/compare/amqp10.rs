//! Draining over AMQP 1.0 beside 0-9-1. Each reads messages that were published over it, and died.
//!
//! `BENCH_ONLY=json-1k` or `BENCH_ONLY=quorum` keeps the rows whose title holds that text.

use std::process::Stdio;

use rig::wire::Letter;
use rig::workloads::workload;
use rig::{Broker, ObjectStore, Scratch, millis, unique};
use serde_json::json;

use crate::drain::drain_with;
use crate::support::{Cost, ROUNDS, check_and_clear, median, scaled, shuffled, sink};

const WORKLOADS: [(&str, usize); 3] = [("json-1k", 50_000), ("json-64k", 3000), ("binary-65m", 4)];
/// The settings that name each protocol.
const PROTOCOLS: [&str; 2] = ["drain.amqp_0_9_1", "drain.amqp_1_0"];
const HEADER: (&str, &str) = ("x-exception-message", "the order names no customer");

pub fn run() {
    let (broker, store) = (Broker::start(""), ObjectStore::start());
    let only = std::env::var("BENCH_ONLY").unwrap_or_default();
    println!("| Workload | 0-9-1, msg/s | 1.0, msg/s | 1.0 ÷ 0-9-1 | CPU s | Peak MB |");
    println!("|---|--:|--:|--:|--:|--:|");
    for ((name, count), kind) in itertools::iproduct!(WORKLOADS, ["classic", "quorum"]) {
        let count = scaled(count);
        let title = format!("{name} × {count}, {kind}");
        if !title.contains(&only) {
            continue;
        }
        let bodies = Vec::from_iter(workload(name, 1).take(count).map(|letter| letter.body));
        let rounds: [_; ROUNDS] =
            shuffled(PROTOCOLS, |setting| lap(&broker, store.port, setting, kind, &bodies));
        let [old, new] = [0, 1].map(|place| median(&rounds.map(|round| round[place])));
        let rate = |cost: Cost| count as f64 / cost.seconds;
        println!(
            "| {title} | {:.1} | {:.1} | {:.2} | {:.2} and {:.2} | {:.0} and {:.0} |",
            rate(old),
            rate(new),
            rate(new) / rate(old),
            old.cpu_seconds,
            new.cpu_seconds,
            old.peak_megabytes,
            new.peak_megabytes,
        );
    }
}

fn lap(broker: &Broker, store_port: u16, setting: &str, kind: &str, bodies: &[Vec<u8>]) -> Cost {
    let ([work, dlq, prefix], mut client) = (["bench"; 3].map(unique), broker.client());
    client.declare(&dlq, kind, &[]);
    let expiry = [
        ("x-message-ttl", 0.into()),
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", dlq.as_str().into()),
    ];
    client.declare(&work, "classic", &expiry);
    let numbered = bodies.iter().enumerate().map(|(number, body)| (format!("m-{number}"), body));
    if setting == PROTOCOLS[0] {
        let letter = |(id, body): (String, &Vec<u8>)| Letter::new(id, body.clone());
        client.fill(&work, numbered.map(letter).map(|it| it.header(HEADER.0, HEADER.1)));
    } else {
        let messages = Vec::from_iter(numbered.map(|(id, body)| {
            let body = base64_simd::STANDARD.encode_to_string(body);
            json!({"id": id, "body": body, "application_properties": {HEADER.0: HEADER.1}})
        }));
        let scratch = Scratch::new();
        std::fs::write(scratch.join("messages"), json!(messages).to_string()).unwrap();
        let mut sender = broker.amqp10_client("/", &format!("/queues/{work}"));
        sender.args(["send", "listed"]).arg(scratch.join("messages")).stdout(Stdio::null());
        assert!(sender.status().unwrap().success());
    }
    client.wait_until_ready(&dlq, bodies.len() as u64);
    // Lets the broker finish writing, which would otherwise compete for the cores.
    std::thread::sleep(millis(1000));

    let sink = sink().draining(&broker.url(), &[&dlq]).with(setting, [&*dlq]);
    let cost = drain_with(sink.via(store_port), &prefix, bodies.len());
    check_and_clear(store_port, &prefix, bodies.len());
    [work, dlq].iter().for_each(|queue| client.delete(queue));
    cost
}
