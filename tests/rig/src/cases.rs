//! Twenty messages that RabbitMQ accepts and that trip up ordinary consumers.

use std::io::Write;

use crate::noise;
use crate::wire::{Field, Letter};

/// Each letter's message id is the name of its case.
pub fn hard_messages() -> Vec<Letter> {
    let order = |name: &str| Letter::new(name, r#"{"id":13}"#);
    let json = |name: &str, body: &str| {
        Letter::new(name, body).property("content_type", "application/json")
    };
    let nested = (0..300).fold(Field::from(1), |inner, _| Field::table(&[("n", inner)]));
    let frame = "\tat com.example.billing.InvoiceListener.onMessage(InvoiceListener.java:87)\n";
    vec![
        json("plain", r#"{"id":13}"#),
        Letter::new("empty-body", ""),
        json("malformed-json", r#"{"id":13,"lines":["#),
        json("json-spacing", "{ \"total\":2.50,\r\n \"total\":1e3 }\n"),
        Letter::new("binary-body", noise(1, 5000)),
        Letter::new("latin1-body", *b"Gr\xfc\xdfe \xe0 tous")
            .property("content_type", "text/plain"),
        Letter::new("gzip-body", gzip(br#"{"order":"inside-gzip"}"#))
            .property("content_encoding", "gzip"),
        Letter::new("terminal-escapes", "\x1b[2J\x1b]0;title\x07<script>alert(1)</script>")
            .property("type", "=1+1\x1b[31m"),
        every_type()
            .into_iter()
            .fold(order("every-header-type"), |letter, (name, value)| letter.header(name, value)),
        order("binary-header-value")
            .header("trace-bin", Field::text(b"\xff\xfe\0\x80"))
            .header("z", 2),
        order("binary-header-key").header(b"caf\xe9", "x").header("z", 2),
        order("binary-correlation-id").property("correlation_id", Vec::from_iter(240..=255)),
        Letter { routing_key: b"order.caf\xe9".to_vec(), ..order("binary-routing-key") },
        order("timestamp-in-nanoseconds")
            .property("timestamp", 1_700_000_000_000_000_000u64.to_be_bytes())
            .header("sent", Field::time(u64::MAX)),
        order("deep-header").header("tree", nested),
        order("stack-trace-header").header("x-exception-stacktrace", &*frame.repeat(1350)),
        order("forged-x-death").header("x-death", "not an array"),
        order("per-message-ttl").property("expiration", "600000"),
        order("user-id").property("user_id", "guest"),
        order("cc-header").header("CC", Field::array(&["audit".into()])),
    ]
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn every_type() -> Vec<(&'static str, Field)> {
    vec![
        ("bool", true.into()),
        ("i8", Field::tagged(b'b', &(-8i8).to_be_bytes())),
        ("u8", Field::tagged(b'B', &[200])),
        ("i16", Field::tagged(b's', &(-16i16).to_be_bytes())),
        ("u16", Field::tagged(b'u', &60_000u16.to_be_bytes())),
        ("i32", Field::tagged(b'I', &(-32i32).to_be_bytes())),
        ("u32", Field::tagged(b'i', &4_000_000_000u32.to_be_bytes())),
        ("i64", i64::MIN.into()),
        ("f32", Field::tagged(b'f', &0.1f32.to_be_bytes())),
        ("f64", Field::tagged(b'd', &0.1f64.to_be_bytes())),
        ("decimal", Field::tagged(b'D', &[2, 0, 0, 7, 207])),
        ("time", Field::time(1_700_000_000)),
        ("void", Field::tagged(b'V', &[])),
        ("bytes", Field::bytes(b"\0\xff")),
        ("array", Field::array(&[1.into(), "two".into(), Field::table(&[("three", 3.into())])])),
    ]
}
