use std::io::Read;

use super::abridge::abridge;
use super::layout::*;
use super::value::*;
use super::*;
use crate::message::amqp::properties::Properties;
use crate::message::{Body, Message};

fn section(section: u8, code: u8, items: &[Vec<u8>]) -> Vec<u8> {
    let mut out = Vec::new();
    put_section(&mut out, section, code, items);
    out
}

fn text(text: &str) -> Vec<u8> {
    encode_bytes(STRING, text.as_bytes())
}

fn data(contents: &[u8]) -> Vec<u8> {
    [&[0, 0x53, DATA][..], &encode_bytes(BINARY, contents)].concat()
}

fn split(message: &[u8], piece_bytes: usize) -> (Vec<u8>, Vec<u8>) {
    let (mut sections, mut body) = (Vec::new(), Vec::new());
    let mut take = |part, bytes: &[u8], _| match part {
        Part::Sections => sections.extend_from_slice(bytes),
        Part::Body => body.extend_from_slice(bytes),
    };
    let mut splitter = Splitter::default();
    message.chunks(piece_bytes).for_each(|piece| splitter.push(piece, &mut take));
    splitter.finish(&mut take);
    (sections, body)
}

fn join(sections: &[u8], body: &[u8]) -> Vec<u8> {
    let (mut reader, size) = Layout::of(sections).join(body, body.len() as u64);
    let mut message = Vec::new();
    assert_eq!(reader.read_to_end(&mut message).unwrap() as u64, size);
    message
}

#[test]
fn any_sections_split_the_same_in_any_pieces_and_join_again() {
    let sections = [
        section(HEADER, LIST, &[vec![TRUE]]),
        section(MESSAGE_ANNOTATIONS, MAP, &[text("x-a"), text("b")]),
        section(PROPERTIES, LIST, &[text("id")]),
        data(b"one"),
        data(b""),
        [&b"\0\xa3\x10amqp:data:binary\xa0\x02"[..], b"ab"].concat(),
        [&[0, 0x53, VALUE][..], &text("string")].concat(),
        section(VALUE, MAP, &[text("k"), text("v")]),
        section(SEQUENCE, LIST, &[text("row")]),
        section(FOOTER, MAP, &[text("x-f"), text("g")]),
        vec![1; 600],
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..5000 {
        let chosen = (0..rng.usize(..7)).map(|_| &sections[rng.usize(..sections.len())]);
        let mut message: Vec<u8> = chosen.flatten().copied().collect();
        let (rest, body) = split(&message, usize::MAX);
        assert_eq!(split(&message, rng.usize(1..20)), (rest.clone(), body.clone()));
        assert_eq!(join(&rest, &body), message);

        // Damage must cost no byte, and leave something that every reader can open.
        if !message.is_empty() {
            let at = rng.usize(..message.len());
            message[at] = rng.u8(..);
        }
        let (rest, body) = split(&message, rng.usize(1..20));
        assert_eq!(rest.len() + body.len(), message.len());
        assert!(Properties::parse(&view::as_properties(&rest)).is_some());
        assert!(Properties::parse(&view::as_properties(&abridge(&rest[..]).unwrap())).is_some());
        json::to_json(&body);
    }
}

#[test]
fn a_body_of_another_size_gets_one_section_and_keeps_the_footer() {
    let footer = section(FOOTER, MAP, &[text("x-f"), text("g")]);
    let (sections, body) = split(&[data(b"ab"), data(b"c"), footer.clone()].concat(), 9);
    assert_eq!(body, b"abc");
    assert_eq!(join(&sections, b"longer"), [data(b"longer"), footer].concat());
}

#[test]
fn a_redelivery_has_the_same_fingerprint_and_another_message_does_not() {
    for bulk_bytes in [10, 300_000] {
        let fingerprint = |count: u8, last: &str| {
            let header = [vec![TRUE], vec![NULL], vec![NULL], vec![0x42], vec![0x52, count]];
            let mut annotations = vec![
                [text("x-bulk"), text(&("b".repeat(bulk_bytes) + last))],
                [text("x-exchange"), text("dlx")],
            ];
            if count > 0 {
                annotations.reverse();
                annotations.push([text("x-delivery-count"), vec![0x55, count]]);
            }
            let annotations = section(MESSAGE_ANNOTATIONS, MAP, annotations.as_flattened());
            let whole = [section(HEADER, LIST, &header), annotations, data(b"")].concat();
            let blob = Blob { key: count.to_string(), size: 0, sha256: count.to_string() };
            let envelope = match bulk_bytes {
                10 => Envelope::new(whole, None),
                _ => Envelope::new(abridge(&whole[..]).unwrap(), Some(blob)),
            };
            assert!(envelope.sections().len() < 20_000 && envelope.exchange == b"dlx");
            assert_eq!(Header::of(envelope.sections()).delivery_count, u32::from(count));
            let envelope = crate::message::Envelope::Amqp10(envelope);
            Message { envelope, body: Body::default() }.fingerprint([""; 3])
        };
        assert_eq!(fingerprint(0, "a"), fingerprint(3, "a"));
        assert_ne!(fingerprint(0, "a"), fingerprint(0, "z"));
    }
}

/// RabbitMQ 4.2 does not look at what follows the body.
#[test]
fn what_makes_no_sense_after_the_body_is_in_the_view() {
    let broken_footer = section(FOOTER, MAP, &[text("x-f"), b"\x01stray".to_vec()]);
    for trailing in [&b"\x01stray"[..], &broken_footer] {
        let (sections, _) = split(&[&data(b"x")[..], trailing].concat(), 3);
        let view = view::as_properties(&sections);
        let unparsed = Properties::parse(&view).unwrap().headers().bytes("amqp10.unparsed");
        assert_eq!(unparsed, Some(trailing));
    }
}
