//! What a question costs in an archive that has had a steady trickle for 36 days, and for a year.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dlq_sink::archive::id::RecordId;
use dlq_sink::archive::index::Indexer;
use dlq_sink::archive::keys::BatchKey;
use dlq_sink::parallel;
use dlq_sink::service::Counter;
use jiff::{SignedDuration, Timestamp};
use rig::{BUCKET, Broker, Sink, noise};

use crate::fixture::{self, Session};
use crate::memory_store::MemoryStore;
use crate::support::{Cost, ROUNDS, browse, measure, median, scaled, sink};

const BATCHES_A_YEAR: usize = 200_000;
const BATCHES_PER_ACT: usize = 66;
const QUEUES: usize = 20;
const FAILURES: [&str; 3] = ["no stock", "timeout", "no customer"];
const DELAY_MILLIS: u64 = 30;

struct Aged {
    days: usize,
    store: Arc<MemoryStore>,
    sink: Sink,
    /// Oldest first.
    batches: Vec<BatchKey>,
}

pub fn run() {
    let broker = Broker::start("");
    broker.client().declare("replayed", "classic", &[]);
    println!("| Days | Job | Requests | Seconds | CPU s | Peak MB |");
    println!("|--:|---|--:|--:|--:|--:|");
    for days in [36, 365] {
        let aged = Aged::new(days, &broker);
        aged.job("index, with no delay (one run)", 1, || measure(&aged.sink.command(&["index"])).0);
        let [index, all] =
            ["aged/v1/index/", "aged/v1/messages/"].map(|it| aged.store.bytes_under(it));
        println!(
            "| {days} | {} MB of indexes for {} MB | | | | |",
            index / 1_000_000,
            all / 1_000_000
        );
        aged.store.delay_millis.store(DELAY_MILLIS, Relaxed);
        aged.ask_questions();
        aged.store.delay_millis.store(0, Relaxed);
        aged.job("an idle day of `run`, with no delay", 1, || aged.idle_day());
    }
}

impl Aged {
    fn new(days: usize, broker: &Broker) -> Self {
        let store = Arc::new(MemoryStore::default());
        let sink = sink().with("archive.url", format!("s3://{BUCKET}/aged")).via(store.serve());
        let sink = sink.with("broker.url", broker.url());
        let count = scaled(BATCHES_A_YEAR) * days / 365;
        let pause = SignedDuration::from_hours(24 * days as i64) / count as i32;
        let end = Timestamp::now() - SignedDuration::from_mins(1);
        let write = |&number: &usize| {
            let mut rng = fastrand::Rng::with_seed(number as u64);
            let (at, queue) =
                (end - pause * (count - 1 - number) as i32, format!("aged{}", rng.usize(..QUEUES)));
            let note = hex::encode(noise(number as u64, 60));
            let letter = fixture::died(
                number as u32,
                &queue,
                at,
                format!(r#"{{"order": {number}, "note": "{note}"}}"#),
            )
            .header(
                "x-exception-message",
                &*format!("{} for order {number}", FAILURES[rng.usize(..3)]),
            );
            let session =
                Session { dlq: &format!("{queue}.dlq"), name: "aged", redelivered: false };
            let (key, mut bytes) = session.batch(at, number as u64, [letter]);
            bytes.shrink_to_fit();
            store.put(format!("aged/{key}"), bytes);
            key
        };
        let batches = parallel::map(&Vec::from_iter(0..count), parallel::cores(), write);
        let archive = fixture::open(&sink);
        for key in batches.iter().step_by(BATCHES_PER_ACT) {
            fixture::dismissed_at_once(&archive, RecordId { batch: key.name, line: 1 });
        }
        Aged { days, store, sink, batches }
    }

    fn ask_questions(&self) {
        let (all, middle) = (self.batches.len(), self.batches.len() / 2);
        let questions: [(&[&str], String); 5] = [
            (&["search", "--since", "1h", "--json"], format!(r#""m-{}""#, all - 1)),
            (
                &["search", "--message-id", &format!("m-{middle}"), "--json"],
                format!(r#""m-{middle}""#),
            ),
            (&["search", &format!(r#""order": {middle},"#), "--json"], format!(r#""m-{middle}""#)),
            (&["report", "--json"], format!(r#""count":{all},"#)),
            (&["report", "--since", "1h", "--json"], r#""complete":true"#.to_owned()),
        ];
        for (arguments, expected) in questions {
            self.job(&arguments.join(" "), ROUNDS, || {
                let (cost, printed) = measure(&self.sink.command(arguments));
                assert!(printed.contains(&expected), "{printed:.2000}");
                cost
            });
        }
        self.job("the console's first page", ROUNDS, || {
            let [(cost, report)] = browse(&self.sink, ["report"]);
            assert_eq!(report["count"], all);
            cost
        });
        let mut open = self.batches[middle / BATCHES_PER_ACT * BATCHES_PER_ACT + 1..].iter();
        self.job("replay --id", ROUNDS, || {
            let id = RecordId { batch: open.next().unwrap().name, line: 1 }.to_string();
            measure(&self.sink.command(&["replay", "--id", &id, "--to-queue", "replayed", "--yes"]))
                .0
        });
    }

    /// A day's chores at their default intervals, back to back, while the oldest day expires.
    fn idle_day(&self) -> Cost {
        let archive = fixture::open(&self.sink);
        let (indexer, mut counter) = (Indexer::new(&archive, None), Counter::default());
        let indexer = indexer.in_background(&|| true);
        for minute in (0..24 * 60).step_by(5) {
            archive.probe().unwrap();
            counter.count(&archive, [].into()).unwrap();
            match minute {
                0 => drop(indexer.sweep(|_| ()).unwrap()),
                725 => self.batches[..self.batches.len() / self.days]
                    .iter()
                    .for_each(|key| self.store.delete(&format!("aged/{key}"))),
                _ if minute % 60 == 0 => drop(indexer.expire().unwrap()),
                _ => {}
            }
        }
        Cost::default()
    }

    fn job(&self, name: &str, rounds: usize, mut work: impl FnMut() -> Cost) {
        let before = self.store.requests.load(Relaxed);
        let cost = median(&Vec::from_iter((0..rounds).map(|_| work())));
        let requests = (self.store.requests.load(Relaxed) - before) / rounds as u64;
        let Cost { seconds, cpu_seconds, peak_megabytes } = cost;
        let days = self.days;
        println!(
            "| {days} | {name} | {requests} | {seconds:.2} | {cpu_seconds:.2} | {peak_megabytes:.0} |"
        );
    }
}
