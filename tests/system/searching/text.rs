//! TEXT is found wherever a person would expect it.

use std::io::Write;

use rig::cases::{gzip, hard_messages};
use rig::wire::{Field, Letter};
use rig::{Broker, noise, wait_for};

use super::{assert_finds, holding};
use crate::support::{Dlq, MEMORY_LIMIT, MIB};

#[test]
fn text_is_found_however_the_record_or_the_body_escapes_it() {
    let sink = holding([
        Letter::new("a", "say \"hi\"\nto C:\\temp"),
        Letter::new("b", "Café Zoë"),
        Letter::new("c", r#"{"name": "Caf\u00e9", "url": "http:\/\/shop"}"#),
        Letter::new("d", "a.c"),
        Letter::new("e", "abc"),
    ]);
    assert_finds(
        &sink,
        &[
            (&["\"hi\"\nto"], "a"),
            (&["C:\\temp"], "a"),
            (&["Café"], "b c"),
            (&["CAFÉ"], ""),
            (&["-i", "CAFÉ"], "b c"),
            (&["http://shop"], "c"),
            (&["a.c"], "d"),
            (&["--regex", "^a.c$"], "d e"),
        ],
    );
}

#[test]
fn text_is_found_in_values_and_not_in_names_or_in_the_record_around_them() {
    let nested = Field::table(&[("inner", Field::array(&["deep-value".into()]))]);
    let sink = holding([
        Letter::new("a", "").header("trace", "100% \"sure\""),
        Letter::new("b", "").header("outer", nested).header("order", 4711),
        Letter::new("c", "").property("correlation_id", "corr-13"),
    ]);
    assert_finds(
        &sink,
        &[
            (&["100% \"sure\""], "a"),
            (&["deep-value"], "b"),
            (&["4711"], "b"),
            (&["--regex", "^corr-\\d+$"], "c"),
            (&["trace"], ""),
            (&["inner"], ""),
            (&["orders.dlq"], ""),
            (&["null"], ""),
        ],
    );
}

#[test]
fn text_is_found_in_binary_compressed_and_oversized_messages() {
    let around = |size, text: &str| [noise(1, size), text.into(), noise(2, 1000)].concat();
    let packed = gzip(format!("in-torn-gzip{}", hex::encode(noise(3, 100_000))).as_bytes());
    let mut dlq = Dlq::classic();
    dlq.fill(hard_messages());
    dlq.fill([
        Letter::new("binary", around(1001, "in-binary")),
        Letter::new("large", around(3 * MIB, "in-a-blob")),
        Letter::new("large-gzip", gzip(&around(3 * MIB, &"in-packed-blob".repeat(9)))),
        Letter::new("torn", &packed[..packed.len() / 2]).property("content_encoding", "gzip"),
    ]);
    let sink = dlq.s3_sink();
    sink.drain();
    assert_finds(
        &sink,
        &[
            (&["in-binary"], "binary"),
            (&["inside-gzip"], "gzip-body"),
            (&["in-a-blob"], "large"),
            (&[&"in-packed-blob".repeat(9)], "large-gzip"),
            (&["in-torn-gzip"], "torn"),
            (&["InvoiceListener.java:87"], "stack-trace-header"),
            (&["--regex", r"(?-u)Gr\xfc\xdfe"], "latin1-body"),
            (&["nowhere-at-all"], ""),
        ],
    );
}

#[test]
fn a_body_that_unpacks_past_the_cap_is_named_and_the_answer_is_incomplete() {
    let mut member = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    member.write_all(&vec![0; 8 * MIB]).unwrap();
    let bomb = member.finish().unwrap().repeat(129);
    let sink = holding([Letter::new("bomb", bomb), Letter::new("plain", "needle")]);
    let ran = sink.run(&["search", "--json", "needle"]).exits(2);
    assert_eq!(ran.json_lines().len(), 1);
    assert!(ran.stderr.contains("-1 was not searched: its body unpacks to more than 1.0 GiB"));
}

#[test]
fn the_largest_body_is_searched_to_its_end_in_little_memory() {
    let broker = Broker::start("max_message_size = 536870912");
    let mut body = vec![b'.'; 512 * MIB];
    body[512 * MIB - 6..].copy_from_slice(b"needle");
    let mut dlq = Dlq::on(&broker, "classic", &[]);
    dlq.fill([Letter::new("largest", body)]);
    let sink = dlq.sink();
    sink.drain();

    let (mut search, mut peak) = (sink.spawn(&["search", "needle"]), 0);
    wait_for("the search", || {
        peak = search.peak_memory_if_running().unwrap_or(peak);
        search.has_ended()
    });
    assert!(search.wait().success() && search.log().contains("largest"), "{}", search.log());
    assert!((1..MEMORY_LIMIT).contains(&peak), "{peak} bytes");
}

#[test]
fn text_is_found_in_json_within_json_and_in_zlib_bodies() {
    let mut zlib = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::default());
    zlib.write_all(br#"{"note":"needle needle needle"}"#).unwrap();
    let sink = holding([
        Letter::new("envelope", r#"{"Message":"{\"name\":\"Caf\\u00e9\"}"}"#),
        Letter::new("zlib", zlib.finish().unwrap()).property("content_encoding", "deflate"),
    ]);
    assert_finds(
        &sink,
        &[
            (&["Café"], "envelope"),
            (&["needle needle needle"], "zlib"),
            (&["--where", ".note"], "zlib"),
        ],
    );
}
