//! `search`, `index`, and the promise that an index never changes an answer.

mod closed_days;
mod filters;
pub mod fixture;
mod indexes;
mod output;
mod requests;
mod text;

use dlq_sink::archive::keys::BatchKey;
use jiff::Timestamp;
use rig::Sink;
use rig::wire::Letter;

use crate::support::sink;
use fixture::Session;

const FIRST: Session = Session { dlq: "orders.dlq", name: "first", redelivered: false };

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// Stores one batch, with delivery tags that no other batch of the test has.
fn put(
    sink: &Sink,
    session: &Session,
    archived_at: Timestamp,
    letters: impl IntoIterator<Item = Letter>,
) -> BatchKey {
    let first_tag = archived_at.as_millisecond() as u64 * 10_000;
    fixture::store(&fixture::open(sink), session.batch(archived_at, first_tag, letters))
}

/// A sink whose archive holds `letters`, in one batch.
fn holding(letters: impl IntoIterator<Item = Letter>) -> Sink {
    let sink = sink();
    put(&sink, &FIRST, time("2026-10-01T12:00:00Z"), letters);
    sink
}

/// The message ids that a search lists, in its order and separated by spaces.
#[track_caller]
fn found(sink: &Sink, filter: &[&str]) -> String {
    let hits = sink.search(filter);
    itertools::join(hits.iter().map(|hit| hit["message_id"].as_str().unwrap()), " ")
}

/// Each filter finds its messages, first without an index and then with one.
#[track_caller]
fn assert_finds(sink: &Sink, cases: &[(&[&str], &str)]) {
    for stage in ["without an index", "with an index"] {
        for (filter, expected) in cases {
            assert_eq!(found(sink, filter), *expected, "{filter:?} {stage}");
        }
        sink.run(&["index"]).ok();
    }
}
