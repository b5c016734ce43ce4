//! `cargo run --example demo`: two orders die, are archived and found again, and one is replayed.
//!
//! It starts a RabbitMQ and a MinIO of its own, and stops them afterwards. `-- kafka` and
//! `-- sqs` use those instead.

mod kafka;
mod orders;
mod sqs;

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use orders::{DLQ, OrderService};
use rig::{Broker, ObjectStore, Sink};

/// Makes this program stand in for the binary, which `cargo run --example` does not build.
const BE_THE_SINK: &str = "DEMO_RUNS_DLQ_SINK";
const ORDERS: u32 = 20;

fn main() -> Result<ExitCode> {
    if std::env::var_os(BE_THE_SINK).is_some() {
        return Ok(dlq_sink::cli::main(std::env::args_os()));
    }
    let sink = Sink::new(std::env::current_exe()?)
        .with_variable(BE_THE_SINK, "1")
        .with("environment", "demo");
    match std::env::args().nth(1).as_deref() {
        None | Some("rabbitmq") => run_on_rabbitmq(sink)?,
        Some("kafka") => kafka::run(sink)?,
        Some("sqs") => sqs::run(sink)?,
        Some(other) => bail!("there is no demo called {other}; try rabbitmq, kafka or sqs"),
    }
    Ok(ExitCode::SUCCESS)
}

fn run_on_rabbitmq(sink: Sink) -> Result<()> {
    step("Starting RabbitMQ and MinIO");
    let (broker, store) = (Broker::start(""), ObjectStore::start());
    let sink = sink
        .draining(&broker.url(), &[DLQ])
        .with("broker.management_url", format!("http://127.0.0.1:{}", broker.management_port))
        .in_s3(store.port);

    step(&format!("The order service handles {ORDERS} orders"));
    let mut service = OrderService::start(&broker.url())?;
    let orders = (1..=ORDERS).map(|number| service.place(number)).collect::<Result<Vec<_>>>()?;
    service.work(orders.len())?;
    broker.client().wait_until_ready(DLQ, 2);

    step("dlq-sink moves the dead letters to S3");
    show(&sink, &["run", "--until-empty"])?;

    step("They are found again");
    show(&sink, &["report"])?;
    show(&sink, &["search"])?;
    let hits = sink.search(&[]);
    let id_of = |order: usize| {
        let hit = hits.iter().find(|hit| hit["message_id"] == format!("order-{order}"));
        hit.and_then(|hit| hit["id"].as_str()).context("an order is missing from the archive")
    };
    show(&sink, &["show", id_of(13)?])?;
    let body = sink.run(&["show", id_of(17)?, "--body"]).ok().stdout;
    ensure!(body == orders[16], "the archived body differs");
    println!(
        "\n$ dlq-sink show {} --body\n({} bytes, the same as were published)",
        id_of(17)?,
        body.len()
    );

    step("The fix is deployed, and order 13 is replayed");
    service.accepts_guests = true;
    show(&sink, &["replay", "--message-id", "order-13"])?;
    show(&sink, &["replay", "--message-id", "order-13", "--yes"])?;
    service.work(1)?;
    show(&sink, &["search", "--state", "open"])?;

    offer_console(&sink)
}

fn find_the_dead_letter(sink: &Sink) -> Result<()> {
    show(sink, &["run", "--until-empty"])?;
    show(sink, &["report"])?;
    let hits = sink.search(&[]);
    show(sink, &["show", hits[0]["id"].as_str().context("the archive is empty")?])
}

fn offer_console(sink: &Sink) -> Result<()> {
    step("The web console");
    if !stdin().is_terminal() {
        println!("Run the demo in a terminal to open `dlq-sink ui` on this archive.");
        return Ok(());
    }
    let console = sink.spawn(&["ui", "--allow-replay", "--listen", "127.0.0.1:0"]);
    console.wait_for_log("Ctrl-C");
    println!("\n$ dlq-sink ui --allow-replay\n{}\nPress Enter to end the demo.", console.log());
    stdin().read_line(&mut String::new())?;
    Ok(())
}

fn step(title: &str) {
    println!("\n== {title}");
}

fn show(sink: &Sink, arguments: &[&str]) -> Result<()> {
    println!("\n$ dlq-sink {}", dlq_sink::shell::command(arguments.iter().copied()));
    let status = sink
        .command(arguments)
        .envs(std::env::var_os("TERM").map(|term| ("TERM", term)))
        .status()?;
    ensure!(status.success(), "dlq-sink ended with {status}");
    Ok(())
}
