//! Everything else that a user does, on an input and on ten times as much.

use rig::wire::{Field, Letter};
use rig::workloads::workload;
use rig::{Broker, ObjectStore, Sink, noise};

use crate::support::{Cost, ROUNDS, browse, measure, median, scaled, sink};

const BUSY_QUEUES: usize = 200;

type Rows = Vec<(String, Cost)>;

pub fn run() {
    let (broker, store) = (Broker::start(""), ObjectStore::start());
    let [small, large] = [1, 10].map(|factor| {
        let sink = sink().in_s3(store.port);
        let mut rows = Rows::new();
        let sink = drain(&broker, sink, scaled(75 * factor), &mut rows);
        read(&sink, &mut rows);
        let pages = browse(&sink, ["report", "messages", "messages?page=2"]);
        let names = ["overview", "first page of messages", "next page"];
        rows.extend(
            names
                .into_iter()
                .zip(pages)
                .map(|(name, page)| (format!("console, {name} (one run)"), page.0)),
        );
        rows
    });
    let checks = [scaled(500), scaled(5000)].map(|queues| check(&broker, queues));

    let messages = [75, 750].map(|each| scaled(each) * BUSY_QUEUES);
    println!(
        "| Task | {} messages: s | Peak MB | {} messages: s | Peak MB |",
        messages[0], messages[1]
    );
    println!("|---|--:|--:|--:|--:|");
    let check = (format!("check, on {} and {} queues", scaled(500), scaled(5000)), checks);
    let pairs =
        small.into_iter().zip(large).map(|((task, small), (_, large))| (task, [small, large]));
    for (task, costs) in pairs.chain([check]) {
        let costs = costs.map(|cost| format!("{:.2} | {:.0}", cost.seconds, cost.peak_megabytes));
        println!("| {task} | {} |", costs.join(" | "));
    }
}

/// Orders among binary bodies, prose and stack traces, unlike what the other suites use.
fn mixed(seed: u64) -> impl Iterator<Item = Letter> {
    (0u64..).zip(workload("json-1k", seed)).map(move |(number, order)| {
        let death = Field::array(&[Field::death(
            &format!("work.{seed}"),
            "expired",
            1_790_000_000 + number,
        )]);
        let id = format!("m-{seed}-{number}");
        match number % 5 {
            0 => Letter::new(id, noise(seed << 32 | number, 3000)).header("x-death", death),
            1 => Letter::new(id, format!("Grüße, \"Kunde\" {number}\n").repeat(40))
                .header("MT-Fault-ExceptionType", "System.TimeoutException")
                .header("MT-Fault-StackTrace", &*"   at Billing.Consumer.Consume()\n".repeat(60)),
            _ => order,
        }
    })
}

fn drain(broker: &Broker, sink: Sink, each: usize, rows: &mut Rows) -> Sink {
    let names: Vec<_> = (0..BUSY_QUEUES).map(|number| format!("busy.{number}.dlq")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let mut client = broker.client();
    for (seed, name) in (0..).zip(&names) {
        client.declare(name, "classic", &[]);
        client.fill(name, mixed(seed).take(each));
    }
    let sink = sink.draining(&broker.url(), &names);
    let until_empty = ["run", "--until-empty"];
    rows.push((
        format!("run, {BUSY_QUEUES} busy queues (one run)"),
        measure(&sink.command(&until_empty)).0,
    ));
    assert_eq!(
        sink.run(&["search", "--count"]).ok().text().trim(),
        (each * BUSY_QUEUES).to_string()
    );
    let sink = sink.with("drain.queues", [names[0]]);
    rows.push(("run, start to exit on an empty queue".into(), timed(&sink, &until_empty)));
    sink
}

fn read(sink: &Sink, rows: &mut Rows) {
    rows.push(("verify".into(), timed(sink, &["verify"])));
    rows.push(("search TEXT, no index".into(), timed(sink, &["search", "--count", "Kunde\" 6"])));
    rows.push(("index (one run)".into(), measure(&sink.command(&["index"])).0));
    let hit = sink.search(&["--dlq", "busy.7.dlq", "--limit", "1"]).remove(0);
    let [id, signature, message_id] =
        ["id", "signature", "message_id"].map(|field| hit[field].as_str().unwrap());
    let filters: [&[&str]; 12] = [
        &["Kunde\" 6"],
        &["-i", "GRÜßE"],
        &["--regex", r"SKU-\d+7"],
        &["--since", "2026-09-01"],
        &["--dlq", "busy.1*"],
        &["--origin-queue", "work.*"],
        &["--reason", "expired"],
        &["--message-id", message_id],
        &["--signature", signature],
        &["--state", "open"],
        &["--header", "MT-Fault-ExceptionType=System.TimeoutException"],
        &["--where", ".customer.id > 100"],
    ];
    for filter in filters {
        let name = if filter.len() == 1 { "TEXT" } else { filter[0] };
        rows.push((
            format!("search {name}"),
            timed(sink, &[&["search", "--count"], filter].concat()),
        ));
    }
    let others: [(&str, &[&str]); 5] = [
        ("search --json, every message", &["search", "--json"]),
        ("show", &["show", id]),
        ("report", &["report"]),
        ("report --signature", &["report", "--signature", signature]),
        ("replay, the plan", &["replay", "--to-queue", "busy.0.dlq"]),
    ];
    rows.extend(others.map(|(task, arguments)| (task.to_owned(), timed(sink, arguments))));
}

/// Half are work queues, and half their DLQs, which is a topology with nothing wrong.
fn check(broker: &Broker, queues: usize) -> Cost {
    let vhost = format!("check-{queues}");
    broker.send("PUT", &format!("vhosts/{vhost}"), serde_json::json!({}));
    let mut client = rig::wire::Client::connect(broker.port, &vhost);
    client.declare_exchange("dlx", "direct");
    for number in 0..queues / 2 {
        let dlq = format!("work.{number}.dlq");
        client.declare(&dlq, "classic", &[]);
        client.bind(&dlq, "dlx", &dlq);
        let route = [
            ("x-dead-letter-exchange", "dlx".into()),
            ("x-dead-letter-routing-key", dlq.as_str().into()),
        ];
        client.declare(&format!("work.{number}"), "classic", &route);
    }
    let sink = (sink().draining(&broker.url().replace("%2f", &vhost), &["*.dlq"]))
        .with("broker.management_url", format!("http://127.0.0.1:{}", broker.management_port));
    timed(&sink, &["check"])
}

fn timed(sink: &Sink, arguments: &[&str]) -> Cost {
    median(&Vec::from_iter((0..ROUNDS).map(|_| measure(&sink.command(arguments)).0)))
}
