//! What a reading thread reports of one queue, and when it does so.

use std::io;
use std::time::Duration;

use fe2o3_amqp_types::performatives::Performative;

use super::assembly::Sizes;
use crate::drain::Received;
use crate::source::rabbitmq::amqp::method::Incoming;

/// Small messages are left to gather for a moment: a wake-up for each costs more than packing it.
const GATHER: Duration = Duration::from_millis(2);
const GATHER_BYTES: u64 = 64 << 10;
const MAX_UNSENT_BYTES: u64 = 256 << 10;

pub enum Traffic {
    Method(Incoming),
    Performative(Box<Performative>),
    Arriving,
    Message(Sizes, Box<Received>),
    Shed { tag: u64, sizes: Sizes, error: io::Error },
}

impl Traffic {
    /// An error is the spool's.
    pub fn of(tag: u64, sizes: Sizes, message: io::Result<Received>) -> Self {
        match message {
            Ok(received) => Traffic::Message(sizes, Box::new(received)),
            Err(error) => Traffic::Shed { tag, sizes, error },
        }
    }
}

/// Reports that wait to be sent together.
pub struct Unsent<'a, T> {
    items: Vec<T>,
    bytes: u64,
    tell: Box<dyn Fn(Vec<T>) + 'a>,
}

impl<'a, T> Unsent<'a, T> {
    pub fn new(tell: impl Fn(Vec<T>) + 'a) -> Self {
        Unsent { items: Vec::new(), bytes: 0, tell: Box::new(tell) }
    }

    /// `bytes` is the weight of a message, and otherwise 0.
    pub fn push(&mut self, item: T, bytes: u64) {
        self.items.push(item);
        self.bytes += bytes;
    }

    pub fn send(&mut self) {
        if !self.items.is_empty() {
            self.bytes = 0;
            (self.tell)(std::mem::take(&mut self.items));
        }
    }

    /// Call after each frame. `drained`: the next one has not been received yet.
    pub fn send_if_due(&mut self, drained: bool) {
        let trickle = (1..GATHER_BYTES).contains(&self.bytes);
        if drained || self.bytes >= MAX_UNSENT_BYTES {
            self.send();
        }
        if drained && trickle {
            std::thread::sleep(GATHER);
        }
    }
}
