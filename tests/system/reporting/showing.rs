//! `show`

use rig::cases::hard_messages;
use rig::wire::{Field, Letter};
use rig::{Sink, Verdict, wait_for};
use serde_json::json;

use super::{HOUR, START, archived, assert_mentions, printed};
use crate::support::{Dlq, MIB, bulky, hit, numbered, wait_until_listed};

fn page(sink: &Sink, message_id: &str, options: &[&str]) -> String {
    printed(sink, &[&["show", hit(sink, message_id)["id"].as_str().unwrap()], options].concat())
}

#[test]
fn show_lays_out_the_path_the_stack_trace_and_the_body() {
    let deaths =
        [Field::death("wait", "expired", START + HOUR), Field::death("orders", "rejected", START)];
    let frames = (1..=60).map(|n| format!("\tat Shop.step(Shop.java:{n})\n")).collect::<String>();
    let letter = Letter::new("m", r#"{"id":13,"total":2.50}"#)
        .property("app_id", "checkout")
        .header("x-death", Field::array(&deaths))
        .header("x-exception-stacktrace", &*format!("java.io.IOException: disk 3 full\n{frames}"));
    let sink = archived([letter]);
    let text = page(&sink, "m", &[]);
    assert_mentions(
        &text,
        &[
            "State open Cause java.io.IOException: disk <*> full",
            "orders.exchange [order.created] → orders rejected at 2026-09-21T14:00:00Z (origin) \
             orders.exchange [order.created] → wait expired at 2026-09-21T15:00:00Z",
            "app_id checkout",
            "Stack trace java.io.IOException: disk 3 full at Shop.step(Shop.java:1)",
            "21 more lines; see --full",
        ],
    );
    assert!(text.ends_with("  {\n    \"id\": 13,\n    \"total\": 2.50\n  }\n"), "{text}");
    assert_mentions(&page(&sink, "m", &["--full"]), &["Shop.java:60"]);
}

#[test]
fn every_hard_message_is_readable_and_its_body_exact() {
    let mut letters = hard_messages();
    letters.push(Letter::new("large", format!(r#"["{}"]"#, "x".repeat(2 * MIB))));
    let sink = archived(letters.clone());
    let hits = sink.search(&[]);
    let mut pages = String::new();
    for (hit, letter) in hits.iter().zip(&letters) {
        let text = printed(&sink, &["show", hit["id"].as_str().unwrap()]);
        assert!(text.len() < 8000, "{} takes {} bytes", hit["message_id"], text.len());
        assert!(sink.body(&hit["id"]) == letter.body, "{}", hit["message_id"]);
        pages += &text;
    }
    assert_eq!(hits.len(), letters.len());
    assert_mentions(
        &pages,
        &[
            "i8 int -8",
            "decimal decimal 19.99",
            "time timestamp 2023-11-14T22:13:20Z",
            r"bytes bytes \x00\xff",
            r"caf\xe9 string x",
            "x-death string not an array",
            "malformed JSON: EOF while parsing a list",
            r#"unpacked from gzip) { "order": "inside-gzip" }"#,
            r"\u{1b}[2J",
            "00000010 ",
            "This is only its start; --body writes all of it.",
        ],
    );
}

#[test]
fn show_takes_a_handful_of_requests_however_many_objects_there_are() {
    // Between quorum queues, every message is marked as redelivered.
    let mut dlq = Dlq::quorum();
    dlq.reject("quorum", &(0..40).map(|n| bulky(n, 2000)).collect::<Vec<_>>());
    dlq.wait_until_ready(40);
    let (sink, link) = dlq.faulty_s3_sink();
    let sink = sink.with("drain.max_batch_bytes", "1 KiB");
    sink.drain();
    let id = hit(&sink, "m-20")["id"].take();
    for (options, most) in [(&[][..], 7), (&["--json"], 7), (&["--body"], 5)] {
        let before = link.requests().len();
        sink.run(&[&["show", id.as_str().unwrap()], options].concat()).ok();
        assert!(link.requests().len() - before <= most, "{:#?}", &link.requests()[before..]);
    }
}

#[test]
fn show_names_the_copies_that_a_crash_left() {
    let mut dlq = Dlq::classic();
    dlq.fill(numbered(0..1));
    let (sink, link) = dlq.faulty_s3_sink();
    // The batch is stored, and the daemon dies without learning of it.
    link.rule(|request| match request.method == "PUT" && request.path.contains("/messages/") {
        true => Verdict::LoseReply,
        false => Verdict::Forward,
    });
    let daemon = sink.start();
    wait_until_listed(&sink, 1);
    daemon.kill();
    link.restore();
    wait_for("the message to come back", || dlq.ready() == 1);
    sink.twin().drain();

    let first = sink.show(&hit(&sink, "m-0")["id"]);
    assert_eq!(first["copies"], 2);
    assert_eq!(sink.show(&first["copy_ids"][1])["copy_ids"], first["copy_ids"]);
    assert_mentions(
        &page(&sink, "m-0", &[]),
        &["Copies 2:", first["copy_ids"][1].as_str().unwrap()],
    );
}

#[test]
fn an_unknown_id_and_an_unreadable_journal_are_told_apart_from_an_open_message() {
    let mut dlq = Dlq::classic();
    dlq.fill(numbered(0..1));
    let (sink, link) = dlq.faulty_s3_sink();
    sink.drain();
    let id = hit(&sink, "m-0")["id"].take();
    let id = id.as_str().unwrap();
    assert_mentions(&sink.run(&["show", &format!("{id}0")]).exits(1).stderr, &["no message"]);
    assert_mentions(&sink.run(&["show", "13"]).exits(2).stderr, &["not an archive id"]);

    link.rule(|request| match request.path.contains("journal") {
        true => Verdict::Answer(403, "AccessDenied"),
        false => Verdict::Forward,
    });
    assert_mentions(sink.run(&["show", id]).exits(2).text(), &["State unknown", r#""order": 0"#]);
    assert_eq!(sink.run(&["show", id, "--json"]).exits(2).json_lines()[0]["state"], json!(null));
}
