//! The channel to one destination, and what it means when the broker closes it.

use foldhash::HashSet;

use super::flight::Flight;
use super::headers::EXCHANGE_PREFIX;
use super::setback::{Reason, Setback};
use crate::amqp::method::{self, Closing};
use crate::archive::journal::Destination;
use crate::archive::keys::checksum;
use crate::message::wire::MAX_SHORT_BYTES;

/// A topic exchange may forbid single routing keys; this many are each tried alone first.
const MAX_TRIED_KEYS: usize = 1000;

pub struct Lane {
    pub to: Destination,
    pub exchange: String,
    pub flight: Flight,
    /// How many of the methods that set it up have been answered.
    pub replies: usize,
    pub closed: Option<Closing>,
    tried_keys: HashSet<Vec<u8>>,
}

impl Lane {
    pub fn new(to: &Destination, exchange: &str) -> Self {
        Lane {
            to: to.clone(),
            exchange: exchange.to_owned(),
            flight: Flight::default(),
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

pub fn unconfirmed(cause: &dyn std::fmt::Display) -> Setback {
    Reason::Unconfirmed.because(format!("sent, but never confirmed: {cause}"))
}

pub fn refusal(closing: &Closing) -> Setback {
    match closing.code {
        method::NOT_FOUND => Reason::NoSuchDestination.because(closing),
        method::ACCESS_REFUSED => Reason::Forbidden.because(closing),
        method::PRECONDITION_FAILED if closing.text.contains("message size") => {
            let limit = closing.text.rsplit(' ').next().unwrap_or_default();
            let cause = format!("the body is over the broker's max_message_size of {limit} bytes");
            Reason::OverBrokerLimit.because(cause)
        }
        _ => Reason::Refused.because(format!("the broker refused it: {closing}")),
    }
}
