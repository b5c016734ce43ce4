//! A hash that is the same for every delivery of a message. It is part of the archive format.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Body, Envelope, Message};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Fingerprint(#[serde(with = "hex")] pub [u8; 16]);

impl Message {
    /// `place` is the environment, vhost and DLQ: one message in two DLQs is two dead letters.
    pub fn fingerprint(&self, place: [&str; 3]) -> Fingerprint {
        let mut hash = Sha256::new();
        let mut add = |part: &[u8]| {
            hash.update((part.len() as u32).to_be_bytes());
            hash.update(part);
        };
        place.iter().for_each(|name| add(name.as_bytes()));
        let body = match &self.body {
            Body::Inline(bytes) => bytes,
            Body::Object(blob) => blob.sha256.as_bytes(),
        };
        match &self.envelope {
            Envelope::Amqp(envelope) => envelope.fingerprint_parts(body, add),
            Envelope::Amqp10(envelope) => envelope.fingerprint_parts(body, add),
            Envelope::Kafka(envelope) => envelope.fingerprint_parts(body, add),
            Envelope::Sqs(envelope) => envelope.fields.fingerprint_parts(body, add),
        }
        let digest = hash.finalize();
        Fingerprint(std::array::from_fn(|index| digest[index]))
    }
}
