//! A short name for a kind of failure, the same for every message that failed in the same way.

use std::fmt;

use serde::de::IgnoredAny;
use serde::{Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::Body;
use super::diagnosis::Diagnosis;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Signature(pub [u8; 5]);

impl Signature {
    pub fn of(diagnosis: &Diagnosis, body: &Body) -> Self {
        let mut hash = Sha256::new();
        let mut add = |part: &[u8]| {
            hash.update(part);
            hash.update([0]);
        };
        add(diagnosis.origin_queue.as_deref().unwrap_or_default().as_bytes());
        add(diagnosis.reason.as_deref().unwrap_or_default().as_bytes());
        let failure = &diagnosis.failure;
        if failure.exception_type.is_some() || failure.exception_message.is_some() {
            add(failure.exception_type.as_deref().unwrap_or_default().as_bytes());
            let message = failure.exception_message.as_deref().unwrap_or_default();
            let is_constant = |word: &&str| !word.bytes().any(|byte| byte.is_ascii_digit());
            message.split(' ').filter(is_constant).for_each(|word| add(word.as_bytes()));
        } else {
            add(diagnosis.properties.kind.unwrap_or_default());
            add(body_kind(body).as_bytes());
        }
        let digest = hash.finalize();
        Signature(std::array::from_fn(|index| digest[index]))
    }
}

fn body_kind(body: &Body) -> &'static str {
    match body.inline().map(<[u8]>::trim_ascii) {
        None => "oversized",
        Some([]) => "empty",
        Some(json @ [b'{' | b'[', ..]) => match serde_json::from_slice::<IgnoredAny>(json) {
            Ok(_) => "JSON",
            Err(_) => "malformed JSON",
        },
        Some(_) => "other",
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&hex::encode(self.0))
    }
}

impl Serialize for Signature {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
