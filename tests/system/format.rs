//! Any bytes survive the archive format, and what version 1 stored keeps opening.

use std::io::{Read, Write};
use std::sync::Arc;

use dlq_sink::archive::batch::{self, BatchWriter};
use dlq_sink::archive::blob::{BlobReader, BlobWriter};
use dlq_sink::archive::copies::fold;
use dlq_sink::archive::keys::{BatchKey, QueuePath};
use dlq_sink::archive::record::{Delivery, Place, Record};
use dlq_sink::message::amqp::abridge::abridge;
use dlq_sink::message::amqp::properties::Properties;
use dlq_sink::message::diagnosis::Diagnosis;
use dlq_sink::message::{Body, Envelope, Message, amqp};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use rig::cases::hard_messages;
use rig::noise;
use rig::wire::{Field, Props};
use serde_json::Value;

use crate::support::*;

fn place() -> Arc<Place> {
    Arc::new(Place::named(Default::default(), ["test", "/", "orders.dlq"]))
}

fn with_properties(properties: Vec<u8>) -> Message {
    let envelope = amqp::Envelope { properties, ..Default::default() };
    Message { envelope: Envelope::Amqp(envelope), ..Message::default() }
}

fn pack(messages: &[Message]) -> (BatchKey, Vec<u8>) {
    let (queue, first_size) =
        (QueuePath::new(Default::default(), "/", "orders.dlq"), messages[0].body.size());
    let mut writer = BatchWriter::new(queue, jiff::Timestamp::now(), first_size).unwrap();
    for (sequence, message) in (1..).zip(messages) {
        let fingerprint = place().fingerprint(message);
        let delivery = Delivery { session: "s".into(), sequence, redelivered: false, fingerprint };
        let (id, message) = (writer.next_id(), message.clone());
        let record = Record { id, place: place(), delivery, uninterpreted: false, message };
        writer
            .push(
                &record,
                Diagnosis::of(&record.message, "orders.dlq", record.archived_at()).as_ref(),
            )
            .unwrap();
    }
    writer.finish().unwrap()
}

/// As `zcat | jq` would see them; the decoder stops after one gzip member.
fn rows(packed: &[u8]) -> Vec<Value> {
    let mut text = String::new();
    flate2::read::GzDecoder::new(packed).read_to_string(&mut text).unwrap();
    assert!(text.lines().all(|line| line.len() < 16 * MIB));
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn any_bytes(most: usize) -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![vec(any::<u8>(), 0..most), "(?s).{0,40}".prop_map(String::into_bytes)]
}

fn any_properties() -> impl Strategy<Value = Vec<u8>> {
    let leaf = prop_oneof![
        any_bytes(40).prop_map(|bytes| Field::text(&bytes)),
        any::<u64>().prop_map(Field::time),
        any::<[u8; 8]>().prop_map(|bits| Field::tagged(b'd', &bits)),
        any::<[u8; 5]>().prop_map(|bits| Field::tagged(b'D', &bits)),
        any_bytes(12).prop_map(Field),
    ];
    let names = || {
        prop::sample::select(vec![
            "x-death",
            "queue",
            "time",
            "reason",
            "routing-keys",
            "x-exception-message",
            "",
        ])
    };
    let field = leaf.prop_recursive(12, 40, 4, move |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(|items| Field::array(&items)),
            vec((names(), inner), 0..4).prop_map(|entries| Field::table(&entries)),
        ]
    });
    let well_formed = (vec((names(), field), 0..5), any_bytes(90)).prop_map(|(headers, id)| {
        let properties = Props::default().text("message_id", id);
        headers.into_iter().fold(properties, |all, (name, value)| all.header(name, value)).encode()
    });
    prop_oneof![3 => well_formed, 1 => any_bytes(200)]
}

fn any_message() -> impl Strategy<Value = Message> {
    (any_bytes(40), any_bytes(40), any_properties(), any_bytes(300)).prop_map(
        |(exchange, routing_key, properties, body)| {
            let envelope =
                amqp::Envelope { exchange, routing_key, properties, properties_object: None };
            Message { envelope: Envelope::Amqp(envelope), body: Body::Inline(body) }
        },
    )
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn any_bytes_survive_a_batch_and_every_row_has_the_same_fields(messages in vec(any_message(), 1..5)) {
        let (key, packed) = pack(&messages);
        prop_assert_eq!(BatchKey::parse(&key.to_string()), Some(key.clone()));
        let records = batch::unpack(&key, &packed).unwrap();
        prop_assert_eq!(records.into_iter().map(|record| record.message).collect::<Vec<_>>(), messages);
        let fields = |row: &Value| row.as_object().unwrap().keys().cloned().collect::<Vec<_>>();
        let plain = fields(&rows(&pack(&[Message::default()]).1)[0]);
        prop_assert!(rows(&packed).iter().all(|row| fields(row) == plain));
    }

    #[test]
    fn properties_that_parse_encode_to_the_same_bytes(encoded in any_properties()) {
        if let Some(properties) = Properties::parse(&encoded) {
            prop_assert_eq!(properties.encode(), encoded);
        }
    }
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn a_blob_survives_any_mix_of_text_and_noise(runs in vec((any::<bool>(), 0..200_000usize), 1..8)) {
        let mut writer = BlobWriter::new(Vec::new()).unwrap();
        let mut plain = Vec::new();
        for (is_text, size) in runs {
            let run = if is_text { b"order 13, ".repeat(size / 10) } else { noise(size as u64, size) };
            writer.write_all(&run).unwrap();
            plain.extend(run);
        }
        let (blob, packed) = writer.finish("key".into()).unwrap();
        let mut read = Vec::new();
        BlobReader::new(&packed[..], &blob, String::new()).read_to_end(&mut read).unwrap();
        prop_assert!(read == plain && packed.len() <= plain.len() + plain.len() / 1000 + 100);
    }
}

#[test]
fn bulky_bodies_with_few_repeats_are_packed_well_all_the_same() {
    let random = noise(1, 200_000);
    for (body, most_percent) in [(hex::encode(&random).into_bytes(), 60), (random, 105)] {
        let most = body.len() * most_percent / 100;
        let message = Message { body: Body::Inline(body), ..Message::default() };
        let (key, packed) = pack(std::slice::from_ref(&message));
        assert!(packed.len() <= most, "{} is over {most}", packed.len());
        assert!(batch::unpack(&key, &packed).unwrap()[0].message == message);
    }
}

#[test]
fn every_character_survives_at_every_place_in_a_body() {
    let specials = (0..=0x80).chain([0x2028, 0xfffd, 0x1f600]).filter_map(char::from_u32);
    // The writer works on 16 or 32 bytes at a time, and the first body picks the quick compression.
    let placed =
        specials.flat_map(|c| (0..70).map(move |at| format!("{:at$}{c}{:2$}", "", "", at % 37)));
    let everything: String = (0..=0xffff).filter_map(char::from_u32).collect();
    let bodies: Vec<_> = [everything].into_iter().chain(placed).collect();
    let message =
        |body: &String| Message { body: Body::Inline(body.clone().into()), ..Message::default() };
    let rows = rows(&pack(&Vec::from_iter(bodies.iter().map(message))).1);
    assert!(rows.iter().map(|row| row["body"].as_str().unwrap()).eq(&bodies));
}

#[test]
fn deep_nesting_and_huge_values_leave_the_view_small() {
    const DEPTH: u32 = 40_000;
    let lengths =
        (0..DEPTH).rev().flat_map(|inner| Field::tagged(b'A', &(inner * 5).to_be_bytes()).0);
    let deep = Props::default().header("x-death", Field(lengths.collect()));
    let wide =
        (0..5000).fold(Props::default(), |all, number| all.header(format!("h{number}"), "v"));
    let long = Props::default().header("h", Field::text(&[1; 250_000]));
    let mut messages = [deep, wide, long].map(|properties| with_properties(properties.encode()));
    messages[2].body = Body::Inline(vec![0; MIB]);

    let (key, packed) = pack(&messages);
    assert!(
        batch::unpack(&key, &packed).unwrap().iter().map(|record| &record.message).eq(&messages)
    );
    let rows = rows(&packed);
    assert_eq!(rows[0]["headers"][0]["value"], r#"[[[[[[[["…"]]]]]]]]"#);
    assert_eq!(rows[1]["headers"].as_array().unwrap().len(), 256);
    assert_eq!(rows[2]["headers"][0]["value"].as_str().unwrap().chars().count(), 8193);
}

#[test]
fn a_fingerprint_ignores_delivery_counts_and_nothing_else() {
    let large = |last: u8| Field::text(&[vec![b'x'; 300_000], vec![last]].concat());
    let exact = |properties: Props| place().fingerprint(&with_properties(properties.encode()));
    let abridged = |properties: Props| {
        place().fingerprint(&with_properties(abridge(&properties.encode()[..]).unwrap()))
    };
    let none = Props::default;
    assert_eq!(exact(none()), exact(none().header("x-delivery-count", 1)));
    for fingerprint in [&exact as &dyn Fn(Props) -> _, &abridged] {
        let first = fingerprint(none().header("z", large(1)).header("a", 1));
        let again =
            none().header("a", 1).header("x-acquired-count", 3).header("x-delivery-count", 2);
        assert_eq!(first, fingerprint(again.clone().header("z", large(1))));
        assert_ne!(first, fingerprint(again.clone().header("z", large(2))));
        assert_ne!(first, fingerprint(again.header("z", large(1)).text("type", "t")));
    }
}

#[test]
fn a_redelivery_folds_one_to_one_into_a_doubtful_copy_from_another_session() {
    let fingerprint = place().fingerprint(&Message::default());
    // Each word is a session, a sequence, then `r` if redelivered and `?` if in doubt.
    let cases = [
        ("a1? b1r", vec![vec![0, 1]]),
        ("b1r a1?", vec![vec![1, 0]]),
        ("b1r a1r?", vec![vec![1, 0]]),
        ("c1r a1r? b1r?", vec![vec![1, 2, 0]]),
        ("a1r b1r", vec![vec![0], vec![1]]),
        ("a1 b1r", vec![vec![0], vec![1]]),
        ("a1? b1", vec![vec![0], vec![1]]),
        ("a1? a2r", vec![vec![0], vec![1]]),
        ("a1? b1r b2r", vec![vec![0, 1], vec![2]]),
        ("a1? a2? b1r b2r", vec![vec![0, 3], vec![1, 2]]),
        ("a1? b1r? c1r d1r", vec![vec![0, 1, 2], vec![3]]),
        ("a1 a1", vec![vec![0, 1]]),
    ];
    for (story, expected) in cases {
        let words: Vec<_> = story.split(' ').collect();
        let delivery = |word: &&str| {
            let (session, sequence) = (word[..1].into(), word[1..2].parse().unwrap());
            Delivery { session, sequence, redelivered: word.contains('r'), fingerprint }
        };
        let deliveries: Vec<_> = words.iter().map(delivery).collect();
        let folded =
            fold(&Vec::from_iter(&deliveries), |index| Ok::<_, ()>(words[index].contains('?')));
        assert_eq!(folded, Ok(expected), "{story}");
    }
}

/// The fixture holds the hard messages, a large body, large properties, and a message stored twice.
#[test]
fn version_1_opens_whole() {
    let sink = copy_of("archive-v1");
    assert!(sink.run(&["verify"]).ok().text().contains("24 records"));
    assert_eq!(listed(&sink).values().sum::<usize>(), 23);
    for letter in hard_messages() {
        let hit = hit(&sink, str::from_utf8(letter.properties.get("message_id").unwrap()).unwrap());
        assert_eq!((sink.body(&hit["id"]), &hit["reason"]), (letter.body, &"rejected".into()));
    }
    assert!(sink.body(&hit(&sink, "large-body")["id"]) == b"0123456789".repeat(200_000));
    assert_eq!(sink.show(&hit(&sink, "large-properties")["id"])["headers"][0]["name"], "dump");
    assert_eq!(hit(&sink, "stored-twice")["copies"], 2);
}
