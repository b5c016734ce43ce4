//! The `[retry.NAME]` sections.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Patterns, values};
use crate::message::amqp::death::{REASONS, known_reason};
use crate::message::signature::Signature;

const MONTH_MS: i64 = 30 * 86_400_000;
const MAX_TRIES: usize = 100;

/// By name.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(transparent)]
pub struct RetryRules(pub BTreeMap<String, RetryRule>);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rule in a section of its own, such as [retry.gateway]")]
pub struct RetryRule {
    #[serde(deserialize_with = "patterns")]
    origin_queues: Patterns,
    /// For each try, how long after the death before it was archived.
    #[serde(deserialize_with = "delays")]
    pub after: Vec<Duration>,
    /// Here and in the next two, an empty list stands for any.
    #[serde(default, deserialize_with = "patterns")]
    exceptions: Patterns,
    #[serde(default, deserialize_with = "signatures")]
    signatures: Vec<Signature>,
    #[serde(default, deserialize_with = "reasons")]
    reasons: Vec<&'static str>,
    #[serde(
        default = "default_max_age",
        deserialize_with = "values::duration::<_, 1000, MONTH_MS>"
    )]
    pub max_age: Duration,
    #[serde(default = "default_wait", deserialize_with = "values::duration::<_, 100, 86_400_000>")]
    pub canary_wait: Duration,
    #[serde(default = "default_rate", deserialize_with = "rate")]
    pub rate: f64,
}

/// What a rule asks about a cause.
pub struct Failure<'a> {
    pub origin_queue: Option<&'a str>,
    pub reason: Option<&'a str>,
    pub exception: Option<&'a str>,
    pub signature: Option<Signature>,
}

impl RetryRules {
    pub(super) fn check(&self) -> Result<(), String> {
        for (name, rule) in &self.0 {
            if !values::is_label(name) {
                return Err(format!("retry.{name}: rename it; {}", values::LABEL_RULE));
            } else if rule.after.iter().any(|&delay| delay >= rule.max_age) {
                return Err(format!(
                    "retry.{name}.after: a message would pass max_age while it waits; raise max_age"
                ));
            }
        }
        Ok(())
    }

    /// Of several, the first by name.
    pub fn covering(&self, failure: &Failure) -> Option<(&str, &RetryRule)> {
        self.0.iter().find(|(_, rule)| rule.covers(failure)).map(|(name, rule)| (&**name, rule))
    }
}

impl RetryRule {
    fn covers(&self, &Failure { origin_queue, reason, exception, signature }: &Failure) -> bool {
        origin_queue.is_some_and(|queue| self.origin_queues.matches(queue))
            && (self.exceptions.is_empty()
                || exception.is_some_and(|it| self.exceptions.matches(it)))
            && (self.signatures.is_empty()
                || signature.is_some_and(|it| self.signatures.contains(&it)))
            && (self.reasons.is_empty()
                || reason.and_then(known_reason).is_some_and(|it| self.reasons.contains(&it)))
    }
}

fn default_max_age() -> Duration {
    Duration::from_secs(24 * 3600)
}

fn default_wait() -> Duration {
    Duration::from_secs(60)
}

fn default_rate() -> f64 {
    50.0
}

fn patterns<'de, D: Deserializer<'de>>(input: D) -> Result<Patterns, D::Error> {
    Patterns::new(values::strings(input)?).map_err(Error::custom)
}

fn delays<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Duration>, D::Error> {
    let texts = values::strings(input)?;
    if texts.len() > MAX_TRIES {
        return Err(Error::custom(format!("list at most {MAX_TRIES} delays")));
    }
    texts.iter().map(|text| values::parse_duration(text, 0..=MONTH_MS)).collect()
}

fn signatures<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Signature>, D::Error> {
    values::strings(input)?.iter().map(|text| text.parse().map_err(Error::custom)).collect()
}

fn reasons<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<&'static str>, D::Error> {
    let unknown = || Error::custom(format!("the reasons are {}", REASONS.join(", ")));
    values::strings(input)?.iter().map(|text| known_reason(text).ok_or_else(unknown)).collect()
}

fn rate<'de, D: Deserializer<'de>>(input: D) -> Result<f64, D::Error> {
    let rate = f64::deserialize(input).ok().filter(|rate| (0.001..=1e9).contains(rate));
    rate.ok_or_else(|| Error::custom("write a number of messages a second, 0.001 or more"))
}
