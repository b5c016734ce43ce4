//! Feeds arbitrary bytes to everything that reads what the broker or a publisher sent.
//!
//! The modules are compiled in by path, which spares building the rest of the crate.

#![no_main]
#![allow(dead_code)]

#[path = "../../src/source/rabbitmq/amqp/frame.rs"]
mod frame;
#[path = "../../src/message/mod.rs"]
mod message;
#[path = "../../src/source/rabbitmq/amqp/method.rs"]
mod method;

use std::io::Read;

use frame::{Frame, FrameReader};
use message::amqp::abridge::abridge;
use message::diagnosis::Diagnosis;

use message::amqp::properties::{HEADERS_FLAG, Properties};
use message::{Body, Envelope, Message, amqp, amqp10};

/// What `frame` needs of its parent module.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0}")]
    Protocol(&'static str),
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut frames = FrameReader::new(bytes);
    while let Ok((_, frame)) = frames.next_frame() {
        let mut payload = Vec::new();
        if let (Frame::Header { .. }, Ok(_)) = (frame, frames.read_to_end(&mut payload)) {
            interpret(payload, &[]);
        }
    }
    interpret(bytes.to_vec(), bytes);
    interpret_sections(bytes);
    // As the contents of the header table, where mutations need not keep any length right.
    interpret(
        [&HEADERS_FLAG.to_be_bytes()[..], &(bytes.len() as u32).to_be_bytes(), bytes].concat(),
        bytes,
    );
});

fn interpret_sections(encoded: &[u8]) {
    use amqp10::layout::{Layout, Part, Splitter};
    let (mut sections, mut body) = (Vec::new(), Vec::new());
    let mut take = |part, bytes: &[u8], _| match part {
        Part::Sections => sections.extend_from_slice(bytes),
        Part::Body => body.extend_from_slice(bytes),
    };
    let mut splitter = Splitter::default();
    encoded.chunks(7).for_each(|piece| splitter.push(piece, &mut take));
    splitter.finish(&mut take);
    assert_eq!(sections.len() + body.len(), encoded.len());
    let (mut joined, size) = Layout::of(&sections).join(&body[..], body.len() as u64);
    assert_eq!(joined.read_to_end(&mut Vec::new()).unwrap() as u64, size);

    for sections in [amqp10::abridge::abridge(&sections[..]).unwrap(), sections.clone()] {
        let envelope = Envelope::Amqp10(amqp10::Envelope::new(sections, None));
        let message = Message { envelope, body: Body::Inline(body.clone()) };
        message.fingerprint(["", "", ""]);
        Diagnosis::of(&message, "dlq", jiff::Timestamp::MAX).expect("any sections have a view");
    }
}

fn interpret(properties: Vec<u8>, body: &[u8]) {
    let envelope = Envelope::Amqp(amqp::Envelope { properties, ..Default::default() });
    let message = Message { envelope, body: Body::Inline(body.to_vec()) };
    let abridged = abridge(message.envelope.encoded());
    message.fingerprint(["", "", ""]);
    let Some(properties) = message.envelope.properties() else { return };
    assert_eq!(properties.encode(), message.envelope.encoded());
    assert!(abridged.is_err() || Properties::parse(&abridged.unwrap()).is_some());
    properties.headers().entries().for_each(|entry| drop(entry.value.to_text()));
    let diagnosis =
        Diagnosis::of(&message, "dlq", jiff::Timestamp::MAX).expect("the rules do not panic");
    diagnosis.deaths.iter().for_each(|death| death.routing_keys().for_each(drop));
}
