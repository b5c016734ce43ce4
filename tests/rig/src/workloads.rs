//! Seeded dead-letter traffic: orders that failed for one of three reasons.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::noise;
use crate::sqs::text;
use crate::topics::Record;
use crate::wire::{Field, Letter};

const QUEUE: &str = "orders.created.queue";
const WORDS: [&str; 24] = [
    "anvil", "beacon", "candle", "drawer", "easel", "funnel", "goblet", "hammer", "inkpot",
    "jigsaw", "kayak", "ladder", "magnet", "napkin", "oboe", "pillow", "quilt", "racket",
    "spindle", "teapot", "ukulele", "violin", "whisk", "zipper",
];

/// `json-1k`, `json-64k`, `binary-256k` or `binary-65m`, without end.
pub fn workload(name: &str, seed: u64) -> impl Iterator<Item = Letter> + use<> {
    let (content_type, body): (_, fn(&mut Rng) -> Vec<u8>) = match name {
        "json-1k" => ("application/json", |rng| order(rng, 11)),
        "json-64k" => ("application/json", |rng| order(rng, 760)),
        "binary-256k" => ("application/octet-stream", |rng| noise(rng.u64(..), 256 << 10)),
        "binary-65m" => ("application/octet-stream", |rng| noise(rng.u64(..), 65 << 20)),
        other => panic!("no workload is called {other}"),
    };
    let mut rng = Rng::with_seed(seed);
    std::iter::repeat_with(move || {
        let body = body(&mut rng);
        dead_letter(&mut rng, body).property("content_type", content_type)
    })
}

/// The bodies of [`workload`] as Spring Kafka dead-letters them, spread over `partitions`.
pub fn kafka_workload(
    name: &str,
    seed: u64,
    partitions: i32,
) -> impl Iterator<Item = Record> + use<> {
    let mut rng = Rng::with_seed(!seed);
    workload(name, seed).zip((0..partitions).cycle()).map(move |(letter, partition)| {
        let (key, failure) = (uuid(&mut rng), failure(&mut rng));
        let (class, message) = failure.split_once(": ").unwrap();
        (Record::new(key, letter.body).on(partition).failed_in("orders", partition, "pricing"))
            .header("kafka_dlt-exception-fqcn", class)
            .header("kafka_dlt-exception-message", message)
            .header("traceparent", trace(&mut rng))
    })
}

/// The bodies of [`workload`] as entries of SQS's `SendMessageBatch`, with two attributes each.
pub fn sqs_workload(name: &str, seed: u64) -> impl Iterator<Item = Value> + use<> {
    let mut rng = Rng::with_seed(!seed);
    workload(name, seed).map(move |letter| {
        let attributes = json!({"traceparent": text(&trace(&mut rng)), "request": text(&uuid(&mut rng))});
        json!({"MessageBody": String::from_utf8(letter.body).unwrap(), "MessageAttributes": attributes})
    })
}

fn uuid(rng: &mut Rng) -> String {
    let hex = format!("{:032x}", rng.u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn trace(rng: &mut Rng) -> String {
    format!("00-{:032x}-{:016x}-01", rng.u128(..), rng.u64(..))
}

fn failure(rng: &mut Rng) -> String {
    let number = rng.u32(..100_000);
    match rng.u8(..3) {
        0 => format!("java.lang.NullPointerException: order {number} has no customer to bill"),
        1 => format!(
            "java.net.SocketTimeoutException: no reply from the card processor in {number} ms"
        ),
        _ => format!(
            "com.fasterxml.jackson.core.JsonParseException: input ends early, at byte {number}"
        ),
    }
}

fn dead_letter(rng: &mut Rng, body: Vec<u8>) -> Letter {
    let (uuid, failure) = (uuid(rng), failure(rng));
    let death = Field::death(QUEUE, "rejected", 1_790_000_000 + rng.u64(..3600));
    Letter::new(uuid, body)
        .header("x-death", Field::array(&[death]))
        .header("x-first-death-exchange", "orders.exchange")
        .header("x-first-death-queue", QUEUE)
        .header("x-first-death-reason", "rejected")
        .header("x-exception-message", &*failure)
        .header("traceparent", &*trace(rng))
}

fn order(rng: &mut Rng, lines: usize) -> Vec<u8> {
    let word = |rng: &mut Rng| WORDS[rng.usize(..WORDS.len())];
    let line = |_| {
        format!(
            r#"{{"sku": "SKU-{:06}", "name": "{} {} {}", "quantity": {}, "price": {}}}"#,
            rng.u32(..1_000_000),
            word(rng),
            word(rng),
            word(rng),
            rng.u8(1..10),
            f64::from(rng.u32(100..50_000)) / 100.0,
        )
    };
    let lines = (0..lines).map(line).collect::<Vec<_>>().join(", ");
    let (id, customer) = (rng.u64(..1 << 48), rng.u32(..10_000_000));
    let email = format!("{}{}@example.com", word(rng), rng.u32(..10_000));
    format!(
        r#"{{"order_id": "ord-{id:012x}", "customer": {{"id": {customer}, "email": "{email}"}}, "lines": [{lines}]}}"#
    )
    .into_bytes()
}
