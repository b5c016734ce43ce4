//! The channel to one destination, and what it means when the broker closes it.

use foldhash::HashSet;

use super::unconfirmed::Unconfirmed;
use crate::archive::journal::Destination;
use crate::archive::keys::checksum;
use crate::message::amqp::wire::MAX_SHORT_BYTES;
use crate::message::lineage::EXCHANGE_PREFIX;
use crate::replay::Monitor;
use crate::replay::not_sent::{NotSent, Reason};
use crate::source::rabbitmq::amqp::Error;
use crate::source::rabbitmq::amqp::method::{self, Closing};

/// A topic exchange may forbid single routing keys; this many are each tried alone first.
const MAX_TRIED_KEYS: usize = 1000;

pub struct Channel {
    pub to: Destination,
    pub exchange: String,
    pub unconfirmed: Unconfirmed,
    /// How many of the methods that set it up have been answered.
    pub replies: usize,
    pub closed: Option<Closing>,
    tried_keys: HashSet<Vec<u8>>,
}

impl Channel {
    pub fn new(to: &Destination, exchange: &str) -> Self {
        Channel {
            to: to.clone(),
            exchange: exchange.to_owned(),
            unconfirmed: Unconfirmed::default(),
            replies: 0,
            closed: None,
            tried_keys: HashSet::default(),
        }
    }

    /// Whether the broker has yet to show that it lets such a message through here.
    pub fn is_first_with(&mut self, routing_key: &[u8]) -> bool {
        let key = if matches!(self.to, Destination::Queue(_)) { &[] } else { routing_key };
        let is_known = self.tried_keys.len() == MAX_TRIED_KEYS || self.tried_keys.contains(key);
        !is_known && self.tried_keys.insert(key.to_vec())
    }
}

/// Always the same one, which stays: a consumer may retry by publishing to where a message came from.
pub fn exchange_for(queue: &str) -> String {
    let name = format!("{EXCHANGE_PREFIX}{queue}");
    if name.len() <= MAX_SHORT_BYTES {
        return name;
    }
    format!("{}~{}", &name[..name.floor_char_boundary(200)], hex::encode(checksum(name.as_bytes())))
}

/// The verdict on the messages in flight when the broker closed their channel or link. Its reason
/// is about one of them, so it says nothing of any among several.
pub fn closed_on(in_flight: usize, closing: &Closing) -> NotSent {
    match in_flight {
        1 => refusal(closing),
        _ => unconfirmed(&Error::ChannelClosed(closing.clone())),
    }
}

/// The verdict on the messages in flight when the connection ended.
pub fn lost(monitor: &Monitor, error: &Error) -> NotSent {
    match monitor.is_aborted() {
        true => unconfirmed(&"you stopped waiting"),
        false => unconfirmed(error),
    }
}

pub fn returned() -> NotSent {
    Reason::Returned.because("returned: it reached no queue")
}

pub fn nacked() -> NotSent {
    Reason::Nacked.because("nacked: the queue is full, or is down")
}

fn unconfirmed(cause: &dyn std::fmt::Display) -> NotSent {
    Reason::Unconfirmed.because(format!("sent, but never confirmed: {cause}"))
}

pub fn refusal(closing: &Closing) -> NotSent {
    match closing.code {
        method::NOT_FOUND => Reason::NoSuchDestination.because(closing),
        method::ACCESS_REFUSED => Reason::Forbidden.because(closing).advising(
            "the user needs configure, write and read on ^dlq-sink\\.replay\\., \
             and write on the destination",
        ),
        method::PRECONDITION_FAILED if closing.text.contains("message size") => {
            let limit = closing.text.rsplit(' ').next().unwrap_or_default();
            let cause = format!("the body is over the broker's max_message_size of {limit} bytes");
            Reason::OverBrokerLimit.because(cause)
        }
        _ => Reason::Refused.because(format!("the broker refused it: {closing}")),
    }
}
