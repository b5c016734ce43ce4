//! The alerts about causes that are not new, and about those that a retry rule covers.

use dlq_sink::archive::batch::BatchWriter;
use jiff::{SignedDuration, Timestamp};
use rig::wire::Letter;
use rig::{Sink, wait_for};
use serde_json::json;

use super::alerts::Hook;
use super::fixture::Vhost;
use crate::searching::fixture::{self, died};
use crate::support::{Dlq, wait_until_archived};

fn deaths(count: u32, queue: &str, minutes_ago: i64) -> impl Iterator<Item = Letter> {
    let time = Timestamp::now() - SignedDuration::from_mins(minutes_ago);
    (0..count).map(move |number| {
        died(number, queue, time, "private").header("x-exception-type", "private words")
    })
}

fn with_rule(sink: Sink, after: &str) -> (Sink, Hook) {
    let sink = sink.with("retry.gateway.origin_queues", "pay*").with("retry.gateway.after", after);
    Hook::on(sink.with("alerts.retry_grace", "1s").with("drain.max_batch_age", "50ms"))
}

#[test]
fn a_second_incident_is_announced_also_by_a_daemon_with_a_fresh_spool() {
    let mut dlq = Dlq::classic();
    let (sink, hook) = Hook::on(dlq.sink().with("console.url", "https://dlq.example.com"));
    for (count, minutes_ago) in [(500, 300), (500, 120), (2, 100), (500, 80), (1, 60)] {
        dlq.fill(deaths(count, "orders", minutes_ago));
        sink.drain();
        if minutes_ago == 100 {
            sink.run(&["index"]).ok();
        }
        if minutes_ago != 120 {
            std::fs::remove_dir_all(sink.home.join("spool")).unwrap();
        }
    }
    assert_eq!(hook.all("event"), ["new_signature", "recurred", "spike"]);
    let link = format!(
        "https://dlq.example.com/?signature={}",
        hook.all("signature")[0].as_str().unwrap()
    );
    assert_eq!(hook.all("url"), [&*link; 3]);
}

#[test]
fn a_covered_cause_is_quiet_until_its_tries_are_used() {
    let mut dlq = Dlq::classic();
    let (sink, hook) = with_rule(dlq.sink(), "1h");
    let daemon = sink.start();
    dlq.fill(deaths(50, "payments", 0).chain(deaths(1, "orders", 0)));
    wait_until_archived(&daemon, 51);
    hook.wait_for("origin_queue", &["orders"]);
    let returned = deaths(2, "payments", 0).map(|letter| {
        letter.header("x-dlq-sink-id", "1m4c8x0kq7hd3vz9p2ra-1").header("x-dlq-sink-replays", 1)
    });
    dlq.fill(returned);
    hook.wait_for("event", &["new_signature", "retry_gave_up"]);
    let event = ["rule", "why", "count", "exception_type"].map(|field| hook.all(field).remove(1));
    assert_eq!(json!(event), json!(["gateway", "tries_used", 2, null]));
    assert!(!daemon.stop().contains("private"));
}

#[test]
fn a_covered_cause_is_announced_if_no_retry_sends_it_even_across_a_restart() {
    let mut dlq = Dlq::classic();
    let (sink, hook) = with_rule(dlq.sink(), "0s");
    let sink = sink.with("retry.gateway.after", ["0s", "1h"]).with("alerts.retry_grace", "1h");
    dlq.fill(deaths(3, "payments", 0));
    sink.drain();
    assert_eq!(hook.all("event"), [""; 0]);
    let sink = sink.with("alerts.retry_grace", "1s");
    let daemon = sink.start();
    hook.wait_for("why", &["not_sent"]);
    daemon.stop();
    // They have passed `max_age` by the time that their grace is over.
    let sink = sink
        .with("retry.gateway.after", "0s")
        .with("retry.gateway.max_age", "1s")
        .with("alerts.retry_grace", "1h");
    let _daemon = sink.start();
    hook.wait_for("why", &["not_sent", "overdue"]);
    assert_eq!(hook.all("count"), [3, 3]);
}

#[test]
fn a_job_that_comes_back_without_the_headers_is_announced_too() {
    let mut vhost = Vhost::new().with_queues(&["jobs", "jobs.dlq"]);
    let (sink, hook) = Hook::on(vhost.plain_sink(&["jobs.dlq"]).with("alerts.retry_grace", "1s"));
    let job = || died(0, "jobs", Timestamp::now(), r#"{"uuid":"a"}"#).header("laravel", "");
    let daemon = sink.start();
    vhost.client.fill("jobs.dlq", [job()]);
    wait_until_archived(&daemon, 1);
    sink.run(&["replay", "--yes"]).ok();
    vhost.client.fill("jobs.dlq", [job()]);
    wait_for("the alert", || hook.all("event") == ["new_signature", "replay_came_back"]);
}

#[test]
fn the_daemon_reads_no_cause_from_a_message_that_was_stored_uninterpreted() {
    let mut dlq = Dlq::classic();
    let (sink, hook) = with_rule(dlq.sink(), "0s");
    let elsewhere = dlq.sink();
    dlq.fill(deaths(1, "payments", 0).chain(deaths(1, "orders", 0)));
    elsewhere.drain();
    let (from, archive) = (fixture::open(&elsewhere), fixture::open(&sink));
    for key in from.inventory().unwrap().batches {
        let mut writer = BatchWriter::new(key.queue.clone(), key.name.time(), 0).unwrap();
        for mut record in from.read_batch(&key).unwrap() {
            (record.id, record.uninterpreted) = (writer.next_id(), true);
            writer.push(&record, None).unwrap();
        }
        fixture::store(&archive, writer.finish().unwrap());
    }
    dlq.fill(deaths(2, "payments", 1).chain(deaths(3, "orders", 1)));
    let _daemon = sink.start();
    hook.wait_for("event", &["new_signature", "retry_gave_up"]);
    assert_eq!(hook.all("count")[1], 2);
}
