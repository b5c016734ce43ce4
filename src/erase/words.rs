//! The values that a filter names, and the words in which TEXT is found.

use std::collections::BTreeMap;
use std::convert::Infallible;

use itertools::Itertools;
use regex::Regex;

use crate::archive::Archive;
use crate::archive::record::Record;
use crate::search::{Filter, Hit, HitReader};

const MAX_WORDS: usize = 20;
/// What an address or an id goes on with.
const REST_OF_WORD: &str = r"[\w.@+-]{0,40}";

fn text_pattern(filter: &Filter) -> Option<String> {
    filter
        .text
        .as_ref()
        .map(|text| if filter.regex { format!("(?:{text})") } else { regex::escape(text) })
}

/// Finds TEXT in a note, and those other values of `filter` that look like an identifier. A plain word,
/// such as `failed`, is in too many notes about other things.
pub fn values_in(filter: &Filter) -> Option<Regex> {
    let literal = Regex::new(r#""((?:[^"\\]|\\.)*)""#).expect("it is valid");
    let in_condition = filter.condition.iter().flat_map(|code| literal.captures_iter(code));
    let in_headers = filter.header.iter().filter_map(|header| Some(header.split_once('=')?.1));
    let values = (in_condition.map(|it| it.extract::<1>().1[0]).chain(in_headers))
        .chain(filter.message_id.iter().map(String::as_str))
        .filter(|value| value.len() > 2 && value.contains(|c: char| c == '@' || c.is_ascii_digit()))
        .map(|value| format!(r"\b{{start-half}}{}\b{{end-half}}", regex::escape(value)));
    let mut patterns = text_pattern(filter).into_iter().chain(values).peekable();
    patterns.peek()?;
    Regex::new(&format!("(?i){}", patterns.join("|"))).ok()
}

/// In how many of `hits` TEXT is part of each word, so that `erika@` can be told from `frederika@`.
/// It is a hint, and passes over encoded and large bodies.
pub fn around_text(archive: &Archive, filter: &Filter, hits: Vec<Hit>) -> BTreeMap<String, u64> {
    let case = if filter.ignore_case { "(?i)" } else { "" };
    let pattern =
        text_pattern(filter).map(|text| format!("{case}{REST_OF_WORD}{text}{REST_OF_WORD}"));
    let mut counts = BTreeMap::new();
    let Some(Ok(word)) = pattern.as_deref().map(regex::bytes::Regex::new) else { return counts };
    let (ids, mut reader) = (hits.iter().map(|hit| hit.id).collect(), HitReader::default());
    hits.into_iter().for_each(|hit| reader.add(hit));
    let words = |Record { message, .. }| {
        let body =
            word.find_iter(message.body.inline().unwrap_or_default()).map(|it| it.as_bytes());
        let headers = message.envelope.headers().entries().filter_map(|it| it.value.as_bytes());
        let found =
            body.chain(headers.flat_map(|value| word.find_iter(value).map(|it| it.as_bytes())));
        found
            .unique()
            .take(MAX_WORDS)
            .map(|it| crate::message::lossy_prefix(it, 200).into_owned())
            .collect_vec()
    };
    let Ok(()) = reader.read(archive, &ids, words, |batch| {
        for word in batch.into_iter().flat_map(|it| it.1).flatten().flatten() {
            if counts.len() < MAX_WORDS || counts.contains_key(&word) {
                *counts.entry(word).or_default() += 1;
            }
        }
        Ok::<_, Infallible>(())
    });
    counts
}
