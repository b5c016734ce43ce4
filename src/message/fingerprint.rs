//! A hash that is the same for every delivery of a message. It is part of the archive format.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::properties::Properties;
use super::{Body, Message};

/// Headers that a quorum queue rewrites on each delivery.
pub const DELIVERY_COUNT_HEADERS: [&[u8]; 2] = [b"x-delivery-count", b"x-acquired-count"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint(#[serde(with = "hex")] pub [u8; 16]);

impl Fingerprint {
    /// `place` is the environment, vhost and DLQ: one message in two DLQs is two dead letters.
    pub fn of(message: &Message, place: [&str; 3]) -> Self {
        let mut hash = Sha256::new();
        let mut add = |part: &[u8]| {
            hash.update((part.len() as u32).to_be_bytes());
            hash.update(part);
        };
        place.iter().for_each(|name| add(name.as_bytes()));
        add(&message.exchange);
        add(&message.routing_key);
        match &message.body {
            Body::Inline(bytes) => add(bytes),
            Body::Object(blob) => add(blob.sha256.as_bytes()),
        }
        match Properties::parse(&message.properties) {
            None => add(&message.properties),
            // Adding a count may create the table or sort it, so neither may matter.
            Some(properties) => {
                add(&Properties { headers: None, ..properties }.encode());
                let headers = properties.headers();
                let mut parsed_bytes = 0;
                let mut entries: Vec<_> = (headers.entries())
                    .inspect(|entry| parsed_bytes += entry.encoded.len())
                    .filter(|entry| !DELIVERY_COUNT_HEADERS.contains(&entry.name))
                    .map(|entry| entry.encoded)
                    .collect();
                entries.sort_unstable();
                entries.into_iter().for_each(&mut add);
                add(&headers.0[parsed_bytes..]);
            }
        }
        let digest = hash.finalize();
        Fingerprint(std::array::from_fn(|index| digest[index]))
    }
}
