//! Readers for the kinds of value that settings share. Each error says what would be right.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::time::Duration;

use bytesize::ByteSize;
use jiff::SignedDuration;
use serde::Deserialize;
use serde::de::{Deserializer, Error};

/// One string or a list of them.
pub fn strings<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a quoted string or a list of them")]
    enum Strings {
        One(String),
        Many(Vec<String>),
    }
    match Strings::deserialize(input)? {
        Strings::One(one) => Ok(vec![one]),
        Strings::Many(many) if many.is_empty() => Err(Error::custom("list at least one")),
        Strings::Many(many) => Ok(many),
    }
}

pub fn label<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let label = String::deserialize(input)?;
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    if label.len() > 64 || !label.starts_with(char::is_alphanumeric) || !label.chars().all(allowed)
    {
        let rule =
            "use up to 64 letters, digits, '-', '_' and '.', starting with a letter or digit";
        return Err(Error::custom(rule));
    }
    Ok(label)
}

pub fn number<'de, D, const MIN: u32, const MAX: u32>(input: D) -> Result<u32, D::Error>
where
    D: Deserializer<'de>,
{
    let number = i64::deserialize(input)?;
    Ok(within(number, MIN.into()..=MAX.into())? as u32)
}

/// A number of bytes, or a string such as `"2 GiB"`.
pub fn bytes<'de, D, const MIN: u64, const MAX: u64>(input: D) -> Result<u64, D::Error>
where
    D: Deserializer<'de>,
{
    Ok(within(ByteSize::deserialize(input)?, ByteSize(MIN)..=ByteSize(MAX))?.0)
}

/// A string such as `"2s"` or `"500 ms"`.
pub fn duration<'de, D, const MIN_MS: i64, const MAX_MS: i64>(
    input: D,
) -> Result<Duration, D::Error>
where
    D: Deserializer<'de>,
{
    let text = String::deserialize(input).ok();
    let duration = (text
        .and_then(|text| text.trim().to_lowercase().parse::<SignedDuration>().ok()))
    .ok_or_else(|| Error::custom("write a duration with its unit, such as \"2s\" or \"500ms\""))?;
    let range = SignedDuration::from_millis(MIN_MS)..=SignedDuration::from_millis(MAX_MS);
    Ok(within(duration, range)?.unsigned_abs())
}

fn within<T: PartialOrd + Display, E: Error>(value: T, range: RangeInclusive<T>) -> Result<T, E> {
    if range.contains(&value) {
        return Ok(value);
    }
    let (min, max) = range.into_inner();
    Err(E::custom(format!("{value:#} is out of range; use a value from {min:#} to {max:#}")))
}

/// Hides the `user:password` of a URL that an error message quotes.
pub fn without_credentials(message: &str) -> String {
    match (message.find("://"), message.rfind('@')) {
        (Some(scheme), Some(at)) if scheme < at => {
            format!("{}://…{}", &message[..scheme], &message[at..])
        }
        _ => message.to_owned(),
    }
}
