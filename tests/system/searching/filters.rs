//! Each filter selects what its help says.

use jiff::{SignedDuration, Timestamp};
use rig::cases::gzip;
use rig::wire::{Field, Letter};

use dlq_sink::archive::journal::{Ending, Journal, Kind, Part};

use super::{FIRST, Session, assert_finds, fixture, found, holding, put, time};
use crate::support::{numbered, sink};

fn died(name: &str, queue: &str, reason: &str, at: Timestamp) -> Letter {
    let death = Field::death(queue, reason, at.as_second() as u64);
    Letter::new(name, "{}").header("x-death", Field::array(&[death]))
}

#[test]
fn a_death_that_is_dated_days_after_its_archiving_counts_as_undated() {
    let sink = holding([died("forged", "orders", "rejected", time("2026-10-03T12:00:00Z"))]);
    assert_finds(
        &sink,
        &[(&["--until", "2026-10-02"], "forged"), (&["--since", "2026-10-02"], "")],
    );
}

#[test]
fn times_are_taken_as_people_type_them_and_are_utc() {
    let ago = |hours| Timestamp::now() - SignedDuration::from_hours(hours);
    let deaths = [
        ("recent", ago(1)),
        ("afternoon", time("2025-12-31T14:05:00Z")),
        ("morning", time("2025-12-31T09:00:00Z")),
        ("earlier", ago(3)),
        ("days-ago", ago(49)),
    ];
    // Archived before some of them died, as with a broker whose clock is ahead.
    let sink = sink().with_variable("TZ", "JST-9");
    let letters = deaths.map(|(name, at)| died(name, "orders", "rejected", at));
    put(&sink, &FIRST, ago(20), letters);
    assert_finds(
        &sink,
        &[
            (&[], "morning afternoon days-ago earlier recent"),
            (&["--since", "2h"], "recent"),
            (&["--since", "yesterday"], "earlier recent"),
            (&["--since", "3d", "--until", "2h"], "days-ago earlier"),
            (&["--since", "2025-12-31", "--until", "2026-01-01"], "morning afternoon"),
            (&["--until", "2025-12-31 14:05"], "morning"),
            (&["--since", "2025-12-31T16:05:00+02:00", "--until", "2026-01-01"], "afternoon"),
            (&["--since", "2025-12-31T14:05:00.5Z", "--until", "2026-01-01"], ""),
        ],
    );
    assert!(sink.run(&["search", "--help"]).ok().text().contains("UTC"));
}

#[test]
fn queues_take_globs_and_reasons_take_either_spelling() {
    let (sink, at) = (sink(), |second| Timestamp::from_second(second).unwrap());
    let orders = [
        died("a", "orders.created", "rejected", at(1)),
        died("b", "orders.paid", "delivery_limit", at(2)),
    ];
    put(&sink, &FIRST, time("2026-10-01T12:00:00Z"), orders);
    let long = "é".repeat(120);
    for (dlq, letter) in
        [("jobs[1]/dlq", died("c", "jobs", "expired", at(3))), (&long, Letter::new("d", ""))]
    {
        put(&sink, &Session { dlq, ..FIRST }, time("2026-10-05T12:00:00Z"), [letter]);
    }
    let signature = sink.search(&[])[1]["signature"].as_str().unwrap().to_owned();
    assert_finds(
        &sink,
        &[
            (&["--dlq", "orders.dlq"], "a b"),
            (&["--dlq", "*dlq"], "a b c"),
            (&["--dlq", "jobs[1]/dlq", "--dlq", &long], "c d"),
            (&["--dlq", "orders"], ""),
            (&["--origin-queue", "orders.*"], "a b"),
            (&["--origin-queue", "orders.*", "--reason", "rejected"], "a"),
            (&["--reason", "delivery_limit"], "b"),
            (&["--reason", "delivery-limit", "--reason", "expired"], "b c"),
            (&["--signature", &signature], "b"),
            (&["--message-id", "c", "--message-id", "a"], "a c"),
            (&["--archived-since", "2026-10-01 12:01"], "c d"),
            (&["--archived-since", "2026-10-05"], "c d"),
        ],
    );
}

#[test]
fn headers_match_by_value_whatever_their_type() {
    let sink = holding([
        Letter::new("a", "").header("tenant", "acme").header("tries", 3),
        Letter::new("b", "").header("tenant", "acme=inc").header("urgent", true),
    ]);
    assert_finds(
        &sink,
        &[
            (&["--header", "tenant=acme"], "a"),
            (&["--header", "tenant=acme=inc"], "b"),
            (&["--header", "tenant"], "a b"),
            (&["--header", "tenant", "--header", "tries=3"], "a"),
            (&["--header", "urgent=true"], "b"),
            (&["--header", "tenant="], ""),
        ],
    );
}

#[test]
fn where_asks_about_the_json_body_and_the_headers() {
    let sink = holding([
        Letter::new("big", r#"{"id":9007199254740993,"total":250,"customer":null}"#),
        Letter::new("small", r#"{"id":9007199254740992,"total":5,"customer":{"id":1}}"#),
        Letter::new("packed", gzip(br#"{"total":300,"customer":{}}"#)),
        Letter::new("text", "plain words").header("tries", 3).property("app_id", "checkout"),
    ]);
    assert_finds(
        &sink,
        &[
            (&["--where", ".total > 100"], "big packed"),
            (&["--where", ".customer == null"], "big"),
            (&["--where", ".id == 9007199254740993"], "big"),
            (&["--where", "$headers.tries == 3"], "text"),
            (&["--where", r#"$record.app_id == "checkout" and startswith("plain")"#], "text"),
        ],
    );
}

#[test]
fn half_an_emoji_does_not_hide_a_body_from_where() {
    let halves = r#"["\ud83d", "\uDC00x", "\ud83d\u0041", "\ud83d\ude00", "\\ud83d"]"#;
    let sink = holding([Letter::new("cut", format!(r#"{{"total":2,"notes":{halves}}}"#))]);
    let as_read = r#".notes == ["\ufffd", "\ufffdx", "\ufffdA", "😀", "\\ud83d"]"#;
    for condition in [".total > 1", "select(.total > 1)", as_read] {
        assert_eq!(found(&sink, &["--where", condition]), "cut", "{condition}");
    }
}

#[test]
fn a_body_that_where_cannot_take_makes_the_answer_incomplete() {
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    let huge = gzip(&vec![b' '; 9 << 20]);
    let sink = holding([Letter::new("a", deep), Letter::new("b", huge), Letter::new("c", "[1]")]);
    let ran = sink.run(&["search", "--json", "--where", "length == 1"]).exits(2);
    assert_eq!(ran.json_lines().len(), 1);
    assert!(ran.stderr.contains("128 levels") && ran.stderr.contains("8.0 MiB"), "{}", ran.stderr);
    assert_eq!(found(&sink, &["--where", "length == 1", "--message-id", "c"]), "c");
}

#[test]
fn a_message_is_one_message_in_one_state_whichever_copy_a_filter_meets() {
    let sink = sink();
    let first = put(&sink, &FIRST, time("2026-10-01T23:59:00Z"), numbered(0..2));
    let again = Session { name: "second", redelivered: true, ..FIRST };
    let second = put(&sink, &again, time("2026-10-02T00:01:00Z"), numbered(1..3));
    put(&sink, &Session { name: "third", ..FIRST }, time("2026-10-02T00:02:00Z"), numbered(0..1));

    let copy = format!("{}-1", second.name);
    let mut act = Journal::default().new_act(Kind::Dismiss, "a test", "", None);
    act.parts.push(Part {
        to: None,
        ids: [copy.parse().unwrap()].into_iter().collect(),
        ..Part::default()
    });
    act.end(&fixture::open(&sink), Ending::Finished).unwrap();
    assert_finds(
        &sink,
        &[
            (&[], "m-0 m-1 m-2 m-0"),
            (&["--id", &copy], "m-1"),
            (&["--archived-since", "2026-10-02"], "m-2 m-0"),
            (&["--since", "2026-10-02"], "m-2 m-0"),
            (&["--state", "dismissed"], "m-1"),
            (&["--state", "open,replayed"], "m-0 m-2 m-0"),
        ],
    );
    let hit = sink.search(&["--id", &copy]).remove(0);
    assert_eq!(hit["id"], format!("{}-2", first.name));
    assert!(hit["copies"] == 2 && hit["state"] == "dismissed", "{hit}");
}

#[test]
fn a_filter_that_makes_no_sense_is_an_error_and_not_an_empty_answer() {
    let sink = holding(numbered(0..1));
    for (filter, cause) in [
        (&["--since", "last tuesday"][..], "not a time"),
        (&["--since", "1h", "--until", "2h"], "is not before"),
        (&["--reason", "rejcted"], "the reasons are rejected"),
        (&["--dlq", "orders["], "--dlq"),
        (&["--id", "13"], "not an archive id"),
        (&["--signature", "oops"], "not a signature"),
        (&["--regex", "(order"], "unclosed group"),
        (&["--where", ".total >"], "expected term at the end"),
        (&["--where", "env"], "no filter is called env"),
        (&["--limit", "0"], "--limit"),
    ] {
        let ran = sink.run(&[&["search"], filter].concat()).exits(2);
        assert!(ran.stderr.contains(cause), "{filter:?}: {}", ran.stderr);
    }
}
