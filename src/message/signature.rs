//! A short name for a kind of failure, the same for every message that failed in the same way.

mod body_kind;
mod mask;
mod words;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use sha2::{Digest, Sha256};

use super::amqp::properties::Properties;
use super::framework::Failure;
use super::{Body, lossy_prefix};
pub use body_kind::BodyKind;
use mask::mask_into;

/// Indexes are keyed on it. Raise it whenever the same bytes would get another diagnosis, cause
/// or signature.
pub const RULES_VERSION: u32 = 5;

const MAX_TYPE_BYTES: usize = 160;
/// `order.created.v2` names a type; with more digits than this, part of the name is an id.
const MAX_DIGITS_IN_TYPE: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Signature(pub [u8; 5]);

#[derive(Debug, thiserror::Error)]
#[error("not a signature; signatures are 10 hexadecimal digits, and `report` lists them")]
pub struct BadSignature;

impl Signature {
    /// A hash of the origin queue, the reason, the [`message_type`] and the [`cause`].
    pub fn of(parts: [Option<&str>; 3], cause: &str) -> Self {
        let mut hash = Sha256::new();
        for part in parts {
            hash.update(part.unwrap_or_default());
            hash.update([0]);
        }
        hash.update(cause);
        let digest = hash.finalize();
        Signature(std::array::from_fn(|index| digest[index]))
    }
}

/// One short line, the same for all messages of one signature: the exception with its values
/// masked or, without one, the message's type and kind of body.
///
/// Masking cannot know every value, so this is as private as the payload: keep it out of logs.
pub fn cause(failure: &Failure, properties: &Properties, body: &Body) -> String {
    let mut line = String::with_capacity(128);

    let exception = &failure.exception;
    let exception_type = exception.class.as_deref();
    match (exception_type, &exception.stated_type) {
        (Some(name), _) => line.push_str(name),
        (None, Some(stated)) => push_type(&mut line, stated),
        (None, None) => {}
    }
    let message = exception.message.as_deref().unwrap_or_default().trim_start();
    let untyped = exception_type.and_then(|name| message.strip_prefix(name));
    let message = untyped.unwrap_or(message).trim_start_matches([':', ' ']);
    if !message.is_empty() {
        line.push_str(if line.is_empty() { "" } else { ": " });
        mask_into(&mut line, message);
    }
    if line.is_empty() {
        if let Some(name) = message_type(failure, properties) {
            line.push_str(&name);
            line.push_str(": ");
        }
        line.push_str(BodyKind::of(body, properties).describe());
    }
    line
}

/// What kind of work the message asks for, without any id or version in its name.
pub fn message_type(failure: &Failure, properties: &Properties) -> Option<String> {
    let stated = properties.kind.filter(|name| !name.is_empty() && !failure.enveloped);
    let name = stated.or(failure.message_type.as_deref());
    let name = name.or_else(|| properties.headers().bytes("task"))?;
    let mut masked = String::new();
    push_type(&mut masked, &lossy_prefix(name, MAX_TYPE_BYTES));
    Some(masked)
}

fn push_type(line: &mut String, name: &str) {
    // .NET appends the assembly and its version, which change with each release.
    let name = name.split([',', ';']).next().unwrap_or(name);
    if name.bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGITS_IN_TYPE {
        line.push_str(name);
    } else {
        mask_into(line, name);
    }
}

impl fmt::Display for Signature {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(&hex::encode(self.0))
    }
}

impl FromStr for Signature {
    type Err = BadSignature;

    fn from_str(text: &str) -> Result<Self, BadSignature> {
        hex::FromHex::from_hex(text.trim()).map(Signature).map_err(|_| BadSignature)
    }
}

impl Serialize for Signature {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Signature {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests;
