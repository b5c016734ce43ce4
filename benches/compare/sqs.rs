//! Draining an SQS queue with 20 ms added to each request: dlq-sink, a boto3 script and mq-bridge.
//!
//! The clock runs at the endpoint, from the first receive to the last delete. So nobody is charged
//! for starting, or for making sure that the queue is empty.

use std::path::Path;
use std::process::Command;
use std::time::Duration;

use rig::sqs::Sqs;
use rig::workloads::sqs_workload;
use rig::{BUCKET, ObjectStore, python_with, unique};

use crate::support::{Cost, ROUNDS, measure, median, peer, scaled, sink};

const CONTENDERS: [&str; 3] = ["dlq-sink", "script", "mq-bridge"];
const MESSAGES: usize = 6000;
const DELAY: Duration = Duration::from_millis(20);

struct Race<'a> {
    sqs: Sqs,
    store: ObjectStore,
    python: &'a Path,
}

pub fn run() {
    let python = &python_with(&["mq-bridge==1.2.0", "confluent-kafka==2.16.2", "boto3==1.45.11"]);
    let race = Race { sqs: Sqs::start(), store: ObjectStore::start(), python };
    let count = scaled(MESSAGES);
    // It warms up the server's JVM.
    race.drain(CONTENDERS[0], count);
    let rounds = [(); ROUNDS].map(|()| CONTENDERS.map(|name| race.drain(name, count)));
    let ours = median(&rounds.map(|round| round[0].0));

    println!(
        "| Workload | Contender | msg/s | dlq-sink's rate ÷ this | CPU s | Peak MB | Requests a message |"
    );
    println!("|---|---|--:|--:|--:|--:|--:|");
    for (place, name) in CONTENDERS.into_iter().enumerate() {
        let Cost { seconds, mut cpu_seconds, peak_megabytes } =
            median(&rounds.map(|round| round[place].0));
        // The peers are spared Python's start, as one message costs them.
        if place > 0 {
            cpu_seconds -= race.drain(name, 1).0.cpu_seconds;
        }
        let requests =
            rounds.map(|round| round[place].1).into_iter().max().unwrap() as f64 / count as f64;
        let (rate, ratio) = (count as f64 / seconds, seconds / ours.seconds);
        println!(
            "| drain json-1k × {count} | {name} | {rate:.0} | {ratio:.2} | {cpu_seconds:.2} | {peak_megabytes:.0} | {requests:.3} |"
        );
    }
}

impl Race<'_> {
    /// Also returns the number of requests.
    fn drain(&self, contender: &str, count: usize) -> (Cost, usize) {
        let (queues, gateway, queue) = (self.sqs.queues(), self.sqs.gateway(), unique("bench"));
        queues.create(&queue);
        queues.send(&queue, sqs_workload("json-1k", 1).take(count));
        gateway.handle(|call, pass_on| {
            std::thread::sleep(DELAY);
            Some(pass_on(&call.request))
        });
        let cost = if contender == "dlq-sink" {
            let spool = Path::new(env!("CARGO_TARGET_TMPDIR")).join("spool");
            let sink = sink().draining_sqs(&gateway.endpoint, &[&queue]).in_s3(self.store.port);
            let sink = sink.with("drain.spool_dir", spool.to_str());
            let (cost, _) = measure(&sink.command(&["run", "--until-empty"]));
            assert_eq!(sink.run(&["search", "--count"]).ok().text().trim(), count.to_string());
            cost
        } else {
            let mut command = Command::new(self.python);
            command.arg(peer(&format!("sqs_drain_{}.py", contender.replace('-', "_"))));
            command.args([&gateway.endpoint, &queues.url(&queue)]);
            command.args([&format!("http://127.0.0.1:{}", self.store.port), BUCKET, &queue]);
            measure(command.envs(ObjectStore::ENVIRONMENT).env("AWS_DEFAULT_REGION", "us-east-1")).0
        };
        assert_eq!(queues.counts(&queue), [0, 0], "{contender} left some");
        let (first, last) =
            (gateway.calls("Receive").remove(0), gateway.calls("Delete").pop().unwrap());
        let seconds = (last.at + DELAY - first.at).as_secs_f64();
        (Cost { seconds, ..cost }, gateway.calls("").len())
    }
}
