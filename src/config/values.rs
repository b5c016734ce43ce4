//! Readers for the kinds of value that settings share. Each error says what would be right.

use std::fmt::Display;
use std::net::SocketAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bytesize::ByteSize;
use jiff::{SignedDuration, Span, SpanRelativeTo};
use serde::Deserialize;
use serde::de::{Deserializer, Error};
use url::Url;

/// One string or a list of them.
pub fn any_strings<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a quoted string or a list of them")]
    enum Strings {
        One(String),
        Many(Vec<String>),
    }
    Ok(match Strings::deserialize(input)? {
        Strings::One(one) => vec![one],
        Strings::Many(many) => many,
    })
}

/// At least one.
pub fn strings<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let strings = Some(any_strings(input)?).filter(|strings| !strings.is_empty());
    strings.ok_or_else(|| Error::custom("list at least one"))
}

pub const LABEL_RULE: &str =
    "use up to 64 letters, digits, '-', '_' and '.', starting with a letter or digit";

pub fn is_label(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    text.len() <= 64 && text.starts_with(char::is_alphanumeric) && text.chars().all(allowed)
}

pub fn label<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    let label = Some(String::deserialize(input)?).filter(|label| is_label(label));
    label.ok_or_else(|| Error::custom(LABEL_RULE))
}

pub fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    let text = String::deserialize(input).unwrap_or_default().replace("localhost:", "127.0.0.1:");
    let advice = "write an IP address and a port, such as \"127.0.0.1:9419\" or \"0.0.0.0:9419\"";
    text.parse().map(Some).map_err(|_| Error::custom(advice))
}

pub fn http_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme()))
}

/// Checks the address of a service that stands in for AWS, and gives it the form that the SDK takes.
pub fn settle_endpoint(endpoint: &mut Option<String>, key: &str) -> Result<(), String> {
    let Some(endpoint) = endpoint else { return Ok(()) };
    let url =
        (http_url(endpoint).filter(|url| !url.authority().contains('@'))).ok_or_else(|| {
            format!("{key}: write it as \"https://host:port\", with no credentials in it")
        })?;
    *endpoint = url.as_str().trim_end_matches('/').to_owned();
    Ok(())
}

/// Makes a relative path start at `base`.
pub fn anchor(path: &mut Option<PathBuf>, base: &Path) {
    *path = path.take().map(|path| base.join(path));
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
    parse_duration(&String::deserialize(input).unwrap_or_default(), MIN_MS..=MAX_MS)
}

pub fn parse_duration<E: Error>(text: &str, millis: RangeInclusive<i64>) -> Result<Duration, E> {
    let span = text.trim().to_lowercase().parse::<Span>();
    let duration = (span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours())))
        .map_err(|_| E::custom("write a duration with its unit, such as \"2s\" or \"500ms\""))?;
    let [min, max] = [*millis.start(), *millis.end()].map(SignedDuration::from_millis);
    Ok(within(duration, min..=max)?.unsigned_abs())
}

fn within<T: PartialOrd + Display, E: Error>(value: T, range: RangeInclusive<T>) -> Result<T, E> {
    if range.contains(&value) {
        return Ok(value);
    }
    let (min, max) = range.into_inner();
    Err(E::custom(format!("{value:#} is out of range; use a value from {min:#} to {max:#}")))
}

/// Hides a URL that serde's message quotes: it may hold a password, or be a webhook's.
pub fn without_credentials(message: &str) -> String {
    match message.rsplit_once(", expected ") {
        Some((quoted, expected)) if quoted.contains("://") => {
            format!("a URL does not belong here; expected {expected}")
        }
        _ => message.to_owned(),
    }
}
