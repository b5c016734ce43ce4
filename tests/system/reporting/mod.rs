//! `report`, `show`, and the SQL tables of the documentation.

mod causes;
mod showing;
mod sql;

use rig::Sink;
use rig::wire::{Field, Letter};
use serde_json::Value;

use crate::support::Dlq;

/// 2026-09-21 14:00:00 UTC
const START: u64 = 1_789_999_200;
const HOUR: u64 = 3600;

/// As the broker leaves it after the consumer of `orders` rejected it at `time`.
fn rejected(letter: Letter, time: u64) -> Letter {
    letter.header("x-death", Field::array(&[Field::death("orders", "rejected", time)]))
}

fn failed(exception: &str, time: u64) -> Letter {
    rejected(Letter::new("m", "{}"), time).header("x-exception-message", exception)
}

/// A sink whose archive in S3 holds `letters`.
fn archived(letters: impl IntoIterator<Item = Letter>) -> Sink {
    let mut dlq = Dlq::classic();
    dlq.fill(letters);
    let sink = dlq.s3_sink();
    sink.drain();
    sink
}

#[track_caller]
fn report(sink: &Sink, arguments: &[&str]) -> Value {
    sink.run(&[&["report", "--json"], arguments].concat()).ok().json_lines().remove(0)
}

#[track_caller]
fn printed(sink: &Sink, arguments: &[&str]) -> String {
    let text = sink.run(arguments).ok().text().to_owned();
    let is_unsafe = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
    assert!(!text.contains(is_unsafe), "{text:?}");
    text
}

#[track_caller]
fn assert_mentions(text: &str, expected: &[&str]) {
    // Columns are padded to whatever their neighbours need.
    let squeezed = itertools::join(text.split_whitespace(), " ");
    for part in expected {
        assert!(squeezed.contains(part), "no {part:?} in:\n{text}");
    }
}
