//! Twenty people at once in a shared console, on a million messages in S3.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use dlq_sink::archive::journal::{Destination, Ending, Journal, Kind, Part};
use dlq_sink::parallel;
use jiff::{SignedDuration, Timestamp};
use rig::workloads::workload;
use rig::{ObjectStore, Proxy, Verdict, millis};
use serde_json::Value;

use crate::fixture::{self, Session};
use crate::issuer::{Issuer, trusting, with_team};
use crate::support::{scaled, sink};

const PEOPLE: usize = 20;
const TEAMS: usize = 10;
const BATCH_RECORDS: usize = 1250;
const SEARCHERS: usize = 2;

struct Person {
    origin: String,
    bearer: String,
    agent: ureq::Agent,
}

impl Person {
    fn get(&self, call: &str) -> Value {
        let request = self.agent.get(format!("{}/api/{call}", self.origin));
        let request = request.header("Authorization", &self.bearer);
        request
            .header("X-Requested-With", "dlq-sink")
            .call()
            .unwrap()
            .body_mut()
            .read_json()
            .unwrap()
    }
}

pub fn run() {
    let (store, issuer) = (ObjectStore::start(), Issuer::start());
    let mut sink =
        with_team(trusting(sink().in_s3(store.port), &issuer.url), "sre", "*", &["read"]);
    for team in 0..TEAMS {
        let may: &[&str] = if team % 2 == 0 { &["read"] } else { &[] };
        sink = with_team(sink, &format!("team-{team}"), &format!("team-{team}.*"), may);
    }
    let batches = Vec::from_iter(0..scaled(1_000_000).div_ceil(BATCH_RECORDS * TEAMS) * TEAMS);
    let (archive, now) = (fixture::open(&sink), Timestamp::now());
    let write = |&number: &usize| {
        let dlq = format!("team-{}.dlq", number % TEAMS);
        let session = Session { dlq: &dlq, name: "bench", redelivered: false };
        let time = now - SignedDuration::from_mins(5 * (batches.len() - number) as i64);
        let letters = workload("json-1k", number as u64).take(BATCH_RECORDS);
        fixture::store(&archive, session.batch(time, (number * BATCH_RECORDS) as u64 + 1, letters))
    };
    let keys = parallel::map(&batches, 4, write);
    // With a replay from each queue on the first day, History must look for returns in all the rest.
    for key in &keys[..TEAMS] {
        let mut act = Journal::default().new_act(Kind::Replay, "oncall", "(everything)", None);
        let (to, ids) = (Some(Destination::Queue("work".into())), key.ids().collect());
        (act.at, act.parts) = (key.name.time(), vec![Part { to, ids, ..Part::default() }]);
        act.end(&archive, Ending::Finished).unwrap();
    }
    sink.run(&["dismiss", "--dlq", "team-0.dlq", "--note", "known", "--yes"]).ok();
    sink.run(&["index"]).ok();
    let total = batches.len() * BATCH_RECORDS;

    println!(
        "| {PEOPLE} people at once, {total} messages | Page | Median s | Slowest s | Peak MB |"
    );
    println!("|---|---|--:|--:|--:|");
    let link = Proxy::http(store.port);
    link.rule(|_| Verdict::Delay(millis(30)));
    for (who, sees_all, searchers, port) in [
        ("Each sees a tenth", false, 0, store.port),
        ("Each sees a tenth, +30 ms", false, 0, link.port),
        ("Each sees all", true, 0, store.port),
        ("Each sees all, and two more search for text", true, SEARCHERS, store.port),
    ] {
        let sink = sink.twin().via(port);
        let console = sink.spawn(&["ui", "--listen", "127.0.0.1:0"]);
        console.wait_for_log("Ctrl-C");
        let log = console.log();
        let origin = log.split_whitespace().find(|word| word.starts_with("http://")).unwrap();
        let person = |number: usize| {
            let team = if sees_all { "sre".to_owned() } else { format!("team-{}", number % TEAMS) };
            let token = issuer.sign(&issuer.claims(&format!("oncall-{number}"), &[&team]));
            let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
            (number, Person { origin: origin.to_owned(), bearer: format!("Bearer {token}"), agent })
        };
        let people = Vec::from_iter((0..PEOPLE).map(person));
        let seen = if sees_all { total } else { total / TEAMS };
        let time = |page: &str, ask: &(dyn Fn(usize, &Person) -> Value + Sync)| {
            let timed = |(number, person): &(usize, Person)| {
                let start = Instant::now();
                (ask(*number, person), start.elapsed().as_secs_f64())
            };
            let (answers, mut seconds): (Vec<_>, Vec<_>) =
                parallel::map(&people, PEOPLE, timed).into_iter().unzip();
            seconds.sort_by(f64::total_cmp);
            let peak = console.peak_memory() as f64 / 1e6;
            println!(
                "| {who} | {page} | {:.2} | {:.2} | {peak:.0} |",
                seconds[PEOPLE / 2],
                seconds[PEOPLE - 1]
            );
            answers
        };
        // Each has a filter of their own, which takes every message, so no two can share an answer.
        let list = |call: &str, count: &str, number: usize, person: &Person| {
            let answer = person.get(&format!("{call}&since={}-01-01", 2000 + number));
            assert_eq!(answer[count], seen, "{call}");
            answer
        };
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            for (_, searcher) in (PEOPLE..PEOPLE + searchers).map(person) {
                scope.spawn(move || {
                    while !is_over.load(Relaxed) {
                        assert_eq!(searcher.get("report?text=nowhere")["count"], 0);
                    }
                });
            }
            time("Overview, just after the start", &|at, it| list("report?", "count", at, it));
            time("Overview", &|at, it| list("report?", "count", at, it));
            let pages = time("Messages", &|at, it| list("messages?", "total", at, it));
            time("The next page", &|at, it| list("messages?page=2", "total", at, it));
            time("One message", &|at, it| {
                it.get(&format!("message?id={}", pages[at]["hits"][at]["id"].as_str().unwrap()))
            });
            time("History", &|_, it| it.get("history"));
            time("Overview, all pressing Refresh", &|at, it| {
                list("report?fresh=true", "count", at, it)
            });
            is_over.store(true, Relaxed);
        });
    }
}
