//! Lists of queue names in which `*` stands for any run of characters.

use itertools::Itertools;
use regex::Regex;
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values;
use crate::message::amqp::wire::MAX_SHORT_BYTES;

/// Only `*` is special, because `?`, `[` and `{` turn up in real names.
#[derive(Clone, Debug, Default)]
pub struct Patterns {
    entries: Vec<String>,
    wildcards: Option<Regex>,
}

impl Patterns {
    pub fn new(mut entries: Vec<String>) -> Result<Self, &'static str> {
        if entries.iter().any(|name| !(1..=MAX_SHORT_BYTES).contains(&name.len())) {
            return Err("a queue's name has 1 to 255 bytes; correct it");
        }
        entries.sort();
        entries.dedup();
        let mut patterns = Patterns { entries, wildcards: None };
        if patterns.wildcards().next().is_some() {
            let regex = Regex::new(&regex_for(patterns.wildcards()));
            patterns.wildcards = Some(regex.map_err(|_| "too many patterns; use broader ones")?);
        }
        Ok(patterns)
    }

    pub fn entries(&self) -> &[String] {
        &self.entries
    }

    /// The entries without a `*`.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(String::as_str).filter(|entry| !entry.contains('*'))
    }

    pub fn wildcards(&self) -> impl Iterator<Item = &str> {
        self.entries.iter().map(String::as_str).filter(|entry| entry.contains('*'))
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn has_wildcards(&self) -> bool {
        self.wildcards.is_some()
    }

    pub fn has_name(&self, queue: &str) -> bool {
        !queue.contains('*') && self.entries.binary_search_by(|entry| (**entry).cmp(queue)).is_ok()
    }

    pub fn matches(&self, queue: &str) -> bool {
        self.has_name(queue) || self.wildcards.as_ref().is_some_and(|regex| regex.is_match(queue))
    }

    /// The whole list as a regular expression that the broker understands too.
    pub fn to_regex(&self) -> String {
        regex_for(self.entries.iter().map(String::as_str))
    }
}

fn regex_for<'a>(entries: impl Iterator<Item = &'a str>) -> String {
    let mut alternatives = entries.map(|entry| entry.split('*').map(regex::escape).join(".*"));
    format!("(?s)^(?:{})$", alternatives.join("|"))
}

impl PartialEq for Patterns {
    fn eq(&self, other: &Self) -> bool {
        self.entries == other.entries
    }
}

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Patterns::new(values::any_strings(input)?).map_err(Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_star_is_special_and_a_pattern_covers_the_whole_name() {
        let entries = ["*.dlq", "dead.letter.*", "a[0]?"].map(String::from);
        let patterns = Patterns::new(entries.into()).unwrap();
        for name in ["orders.created.dlq", ".dlq", "dead.letter.a/b", "a[0]?", "a\nb.dlq"] {
            assert!(patterns.matches(name), "{name}");
        }
        for name in ["orders.dlq.retry", "ordersxdlq", "undead.letter.a", "a0", "A.DLQ"] {
            assert!(!patterns.matches(name), "{name}");
        }
    }
}
