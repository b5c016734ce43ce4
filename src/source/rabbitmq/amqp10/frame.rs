//! Frames. Unlike those of 0-9-1, none is larger than the size that was agreed on.

use std::io::Read;

use fe2o3_amqp_types::performatives::Performative;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::closing;
use crate::message::amqp::wire::Cursor;
use crate::message::amqp10::value::Value;
use crate::source::rabbitmq::amqp::{Error, Input, Sender};

pub const AMQP: u8 = 0;
pub const SASL: u8 = 1;
const HEAD_BYTES: usize = 8;
/// More than a frame's head and a transfer take beside the bytes of the message.
pub const OVERHEAD_BYTES: usize = 64;
/// Twice the largest `frame_max`.
const MAX_FRAME_BYTES: usize = 32 << 20;
const MALFORMED: Error = Error::Protocol("the broker sent a malformed AMQP 1.0 frame");

pub struct FrameReader {
    pub input: Input,
    frame: Vec<u8>,
    payload_at: usize,
}

impl FrameReader {
    pub fn new(input: Input) -> Self {
        FrameReader { input, frame: Vec::new(), payload_at: 0 }
    }

    /// What the next frame says, or `None` for a heartbeat.
    pub fn next_frame<T: DeserializeOwned>(&mut self) -> Result<Option<T>, Error> {
        let mut head = [0; HEAD_BYTES];
        self.input.read_exact(&mut head)?;
        let [size @ .., words, _, _, _] = head;
        let (size, start) = (u32::from_be_bytes(size) as usize, usize::from(words) * 4);
        if !(HEAD_BYTES..=size).contains(&start) || size > MAX_FRAME_BYTES {
            return Err(MALFORMED);
        }
        self.frame.resize(size - HEAD_BYTES, 0);
        self.input.read_exact(&mut self.frame)?;
        if start == size {
            return Ok(None);
        }
        let said = Value::read(&mut Cursor(&self.frame[start - HEAD_BYTES..])).ok_or(MALFORMED)?;
        self.payload_at = start - HEAD_BYTES + said.encoded.len();
        serde_amqp::from_slice(said.encoded).map(Some).map_err(|_| MALFORMED)
    }

    /// Skips heartbeats. The end of the connection is an error.
    pub fn next_performative(&mut self) -> Result<Performative, Error> {
        loop {
            match self.next_frame()? {
                Some(Performative::Close(close)) => {
                    return Err(Error::ConnectionClosed(closing(close.error)));
                }
                Some(performative) => return Ok(performative),
                None => {}
            }
        }
    }

    /// The bytes of a message that the last frame carried.
    pub fn payload(&self) -> &[u8] {
        &self.frame[self.payload_at..]
    }
}

pub fn put_frame(sender: &mut Sender, kind: u8, said: &impl Serialize, payload: &[u8]) {
    let said = serde_amqp::to_vec(said).expect("what we say has an encoding");
    sender.put(&((HEAD_BYTES + said.len() + payload.len()) as u32).to_be_bytes());
    [&[2, kind, 0, 0], &said[..], payload].into_iter().for_each(|part| sender.put(part));
}

pub fn put(sender: &mut Sender, performative: &impl Serialize) {
    put_frame(sender, AMQP, performative, &[]);
}

pub fn put_heartbeat(sender: &mut Sender) {
    sender.put(&[0, 0, 0, HEAD_BYTES as u8, 2, AMQP, 0, 0]);
}
