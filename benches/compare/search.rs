//! Searching: dlq-sink beside DuckDB, `rg -z` and `zgrep`, on a trickle and on a burst.
//!
//! `BENCH_ONLY=trickle` or `BENCH_ONLY=burst` keeps one of the two. Every answer is checked.

use std::ops::Range;
use std::process::Command;

use dlq_sink::archive::receipt::Settled;
use dlq_sink::parallel;
use jiff::{SignedDuration, Timestamp};
use rig::workloads::workload;
use rig::{BUCKET, ObjectStore, Proxy, Sink, Verdict, millis, python_with};

use crate::fixture::{self, Session};
use crate::support::{Cost, ROUNDS, measure, median, peer, scaled, sink};

const SESSION: Session = Session { dlq: "orders.created.dlq", name: "bench", redelivered: false };
/// Of the workload.
const CAUSES: usize = 3;
/// What the daemon's default batch holds of `json-1k`.
const BURST_BATCH_RECORDS: usize = 1250;

/// An archive of seeded batches, one every `pause`.
struct Shape {
    records: usize,
    pause: SignedDuration,
}

/// Three questions about the archive, the first two about the first message in it.
struct Questions {
    order_id: String,
    message_id: String,
}

type Rival = (&'static str, Cost);

pub fn run() {
    let only = std::env::var("BENCH_ONLY").unwrap_or_default();
    println!("| Archive | Task | Tool | Seconds | ÷ dlq-sink | CPU s | Peak MB |");
    println!("|---|---|---|--:|--:|--:|--:|");
    if "trickle".contains(&only) {
        trickle();
    }
    if "burst".contains(&only) {
        burst();
    }
}

fn trickle() {
    let (store, count) = (ObjectStore::start(), scaled(20_000));
    let root = format!("s3://{BUCKET}/trickle");
    let sink = sink().with("archive.url", &*root).via(store.port);
    Shape { records: 1, pause: SignedDuration::from_mins(1) }.write(&sink, 0..count);
    let link = Proxy::http(store.port);
    link.rule(|_| Verdict::Delay(millis(30)));
    let (sink, questions) = (sink.via(link.port), Questions::of(0));
    let title = format!("{count} one-message objects, +30 ms");

    print(&title, "index (one run)", measure(&sink.command(&["index"])).0, &[]);
    // Whatever it is asked, DuckDB spends minutes reading every object, so one run stands for all.
    let lookup = ["message-id", &questions.message_id];
    let cost = duckdb(&root, &format!("127.0.0.1:{}", link.port), &lookup, 1, 1);
    let duckdb = [("DuckDB (one lookup)", cost)];
    for (task, cost) in questions.dlq_sink(&sink) {
        print(&title, task, cost, &duckdb);
    }
    let id = sink.search(&["--limit", "1"]).remove(0)["id"].as_str().unwrap().to_owned();
    // Without the receipt that a daemon leaves, `show` would have to look for copies.
    let archive = fixture::open(&sink);
    let (batch, _) = archive.find(id.parse().unwrap()).unwrap().unwrap();
    archive.write_receipt(&[Settled { batch, acknowledged: true }]).unwrap();
    let before = link.requests().len();
    let cost = timed(&sink.command(&["show", &id]), ROUNDS, |shown| shown.contains(&id));
    let requests = (link.requests().len() - before) / ROUNDS;
    print(&title, &format!("show ID ({requests} requests)"), cost, &[]);
}

fn burst() {
    let (sink, questions) = (sink(), Questions::of(0));
    let shape = Shape { records: BURST_BATCH_RECORDS, pause: SignedDuration::from_millis(50) };
    let batches = scaled(1_000_000).div_ceil(shape.records);
    let title = |batches| format!("{} json-1k in a directory", batches * shape.records);

    // A tenth first, to show how time and memory grow.
    let tenth = batches.div_ceil(10);
    shape.write(&sink, 0..tenth);
    sink.run(&["index"]).ok();
    for (task, cost) in questions.dlq_sink(&sink) {
        print(&title(tenth), task, cost, &[]);
    }
    shape.write(&sink, tenth..batches);
    let (root, title) = (sink.home.join("archive"), title(batches));
    std::fs::remove_dir_all(root.join("v1/index")).unwrap();
    let unindexed = timed(&sink.command(&["search", &questions.order_id]), ROUNDS, has_lines(1));
    let ask = |question: &[&str], rows| duckdb(root.to_str().unwrap(), "", question, rows, ROUNDS);
    let by_text = ask(&["text", &questions.order_id], 1);
    print(&title, "search TEXT, no index", unindexed, &[("DuckDB", by_text)]);
    let cost = measure(&sink.command(&["index"])).0;
    let bytes = |folder| sink.files(folder).iter().map(|it| it.metadata().unwrap().len()).sum();
    let [index, messages]: [u64; 2] = ["archive/v1/index", "archive/v1/messages"].map(bytes);
    let task = format!("index (one run; {} MB for {} MB)", index / 1_000_000, messages / 1_000_000);
    print(&title, &task, cost, &[]);

    // These two can only scan, so one figure stands for them in every task.
    let scanners = [
        ("rg -z", r#"rg -zF "$1" "$2""#),
        (
            "zgrep",
            r#"find "$2" -type f -print0 | xargs -0 -n 20 -P "$(nproc)" zgrep -hF "$1" | cat"#,
        ),
    ];
    let scanners = scanners.map(|(name, script)| {
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh", &questions.order_id]).arg(root.join("v1/messages"));
        (name, timed(&command, ROUNDS, has_lines(1)))
    });
    let duckdb =
        [by_text, ask(&["message-id", &questions.message_id], 1), ask(&["report"], CAUSES)];
    for ((task, cost), duckdb) in questions.dlq_sink(&sink).into_iter().zip(duckdb) {
        print(&title, task, cost, &[("DuckDB", duckdb), scanners[0], scanners[1]]);
    }
    let others = [
        ("search -i TEXT", vec!["-i", &questions.order_id]),
        ("search --regex TEXT", vec!["--regex", r"[a-z]+\d{2}@example\.(com|org)"]),
        ("search --header", vec!["--header", "x-first-death-reason=rejected"]),
        ("search --where, on all of the body", vec!["--where", "length == 3"]),
    ];
    for (task, filter) in others {
        let command = sink.command(&[&["search", "--count"], &filter[..]].concat());
        print(&title, task, timed(&command, ROUNDS, has_lines(1)), &[]);
    }
    let conditions =
        [(".customer.id < 50000", ["below", "50000"]), (".lines[0].quantity > 4", ["above", "4"])];
    for (condition, [side, number]) in conditions {
        let command = sink.command(&["search", "--count", "--where", condition]);
        let matches = measure(&command).1.trim().parse().unwrap();
        let path = format!("${}", condition.split(' ').next().unwrap());
        let duckdb = [("DuckDB", ask(&[side, &path, number], matches))];
        let cost = timed(&command, ROUNDS, has_lines(1));
        print(&title, &format!("search --where '{condition}'"), cost, &duckdb);
    }
    let mut command = Command::new("sh");
    let everything = sink.command(&["search", "--json"]);
    command.args(["-c", r#""$@" | wc -l"#, "sh"]).arg(everything.get_program());
    let all = |printed: &str| printed.trim() == (batches * shape.records).to_string();
    let cost = timed(command.args(everything.get_args()), ROUNDS, all);
    print(&title, "search --json, every message", cost, &[]);
    let erase =
        ["erase", "--regex", &spread_order_ids(batches), "--note", "bench", "--yes", "--json"];
    let (cost, printed) = measure(&sink.command(&erase));
    let erased: serde_json::Value = serde_json::from_str(&printed).unwrap();
    print(
        &title,
        &format!("erase {} from {} batches (one run)", erased["messages"], erased["batches"]),
        cost,
        &[],
    );
}

/// A pattern for the first order of each of 40 batches.
fn spread_order_ids(batches: usize) -> String {
    let seeds = (0..batches).step_by(batches.div_ceil(40));
    itertools::join(seeds.map(|seed| Questions::of(seed as u64).order_id), "|")
}

impl Shape {
    fn write(&self, sink: &Sink, batches: Range<usize>) {
        let (archive, start) = (fixture::open(sink), "2026-09-22T00:00:00Z".parse::<Timestamp>());
        let write = |&number: &usize| {
            let time = *start.as_ref().unwrap() + self.pause * number as i32;
            let letters = workload("json-1k", number as u64).take(self.records);
            let first_tag = (number * self.records + 1) as u64;
            fixture::store_unmarked(&archive, SESSION.batch(time, first_tag, letters));
        };
        parallel::map(&Vec::from_iter(batches), 16, write);
    }
}

impl Questions {
    fn of(batch: u64) -> Self {
        let letter = workload("json-1k", batch).next().unwrap();
        let body: serde_json::Value = serde_json::from_slice(&letter.body).unwrap();
        let message_id = letter.properties.get("message_id").unwrap().to_vec();
        Questions {
            order_id: body["order_id"].as_str().unwrap().to_owned(),
            message_id: String::from_utf8(message_id).unwrap(),
        }
    }

    fn dlq_sink(&self, sink: &Sink) -> [(&'static str, Cost); 3] {
        let search = |filter: &[&str]| {
            timed(&sink.command(&[&["search", "--json"], filter].concat()), ROUNDS, has_lines(1))
        };
        let has_causes = |printed: &str| {
            serde_json::from_str::<serde_json::Value>(printed).unwrap()["group_count"] == CAUSES
        };
        [
            ("search TEXT", search(&[&self.order_id])),
            ("search --message-id", search(&["--message-id", &self.message_id])),
            ("report", timed(&sink.command(&["report", "--json"]), ROUNDS, has_causes)),
        ]
    }
}

fn duckdb(root: &str, endpoint: &str, question: &[&str], rows: usize, rounds: usize) -> Cost {
    let mut command =
        Command::new(python_with(&["duckdb==1.5.5", "duckdb-extension-httpfs==1.5.5"]));
    command.arg(peer("search_duckdb.py")).args([root, endpoint]).args(question);
    timed(&command, rounds, |printed| printed.trim() == rows.to_string())
}

fn has_lines(count: usize) -> impl Fn(&str) -> bool {
    move |printed| printed.lines().count() == count
}

fn timed(command: &Command, rounds: usize, is_right: impl Fn(&str) -> bool) -> Cost {
    let round = |_| {
        let (cost, printed) = measure(command);
        assert!(is_right(&printed), "{command:?} printed {printed:.2000}");
        cost
    };
    median(&Vec::from_iter((0..rounds).map(round)))
}

fn print(archive: &str, task: &str, ours: Cost, rivals: &[Rival]) {
    for (tool, Cost { seconds, cpu_seconds, peak_megabytes }) in
        [("dlq-sink", ours)].iter().chain(rivals)
    {
        let ratio = seconds / ours.seconds;
        println!(
            "| {archive} | {task} | {tool} | {seconds:.2} | {ratio:.1} | {cpu_seconds:.2} \
             | {peak_megabytes:.0} |"
        );
    }
}
