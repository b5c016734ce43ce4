//! What the messages of a group have in common: the nearest thing to a cause when none was recorded.

mod observe;
mod sample;
mod sensitive;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use observe::{Fact, JSON_ROOT, Subject};
pub(super) use sample::Sample;
pub(super) use sensitive::masked;
use sensitive::value_of;

const MAX_FINDINGS: usize = 12;
/// Percentages of the sample below which a finding is not worth a line.
const MIN_ODD_PERCENT: usize = 5;
const MIN_SHARED_PERCENT: usize = 60;
const PLAIN_VALUES: [&str; 3] = ["true", "false", "null"];
const EMPTY_VALUES: [&str; 4] = ["null", "\"\"", "[]", "{}"];

#[derive(Debug, Default, Serialize)]
pub struct Common {
    /// How many messages were read.
    pub sampled: usize,
    /// The most telling first.
    pub findings: Vec<Finding>,
}

/// Reads as `<before> <code> <after>`: "98% have `customer: null`".
#[derive(Debug, Serialize)]
pub struct Finding {
    pub before: String,
    /// The only part that holds text from messages.
    pub code: String,
    pub after: String,
    /// Of those sampled.
    pub messages: usize,
    /// In place of a finding that quotes a value: what has the value, and in which share.
    #[serde(skip)]
    unquoted: Option<Unquoted>,
}

#[derive(Debug)]
struct Unquoted {
    before: String,
    name: Option<String>,
    after: &'static str,
}

/// What looks like a defect comes before what is merely shared.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Interest {
    Defect,
    Source,
    Shared,
}

#[derive(Default)]
struct Tally {
    sampled: usize,
    counts: BTreeMap<Subject, BTreeMap<Fact, usize>>,
}

impl Tally {
    fn add(&mut self, observations: BTreeSet<(Subject, Fact)>) {
        self.sampled += 1;
        for (subject, fact) in observations {
            *self.counts.entry(subject).or_default().entry(fact).or_default() += 1;
        }
    }

    fn conclude(&self) -> Common {
        let subjects = self.counts.iter().filter(|(subject, _)| **subject != JSON_ROOT);
        let mut findings: Vec<_> = subjects
            .flat_map(|(subject, facts)| {
                facts.iter().filter_map(|(fact, &count)| self.judge(subject, fact, count))
            })
            .collect();
        findings.sort_by_key(|(interest, finding)| (*interest, Reverse(finding.messages)));
        let findings = findings.into_iter().map(|(_, finding)| finding).take(MAX_FINDINGS);
        Common { sampled: self.sampled, findings: findings.collect() }
    }

    fn judge(&self, subject: &Subject, fact: &Fact, count: usize) -> Option<(Interest, Finding)> {
        let found = |interest, messages: usize, before: String, code: &str, after: String| {
            let floor =
                if interest == Interest::Defect { MIN_ODD_PERCENT } else { MIN_SHARED_PERCENT };
            // One message has everything in common with itself.
            let is_common = messages >= 2 && messages * 100 >= self.sampled * floor;
            is_common.then(|| {
                (interest, Finding { before, code: code.into(), after, messages, unquoted: None })
            })
        };
        let have = |interest, verb: &str, code: &str| {
            found(interest, count, format!("{} {verb}", self.share(count)), code, String::new())
        };
        let field_is = |interest, messages, path: &str, what: &str| {
            let after = format!("is {what} in {}", self.share(messages));
            found(interest, messages, String::new(), &masked(path), after)
        };
        let or_unquoted =
            |found: Option<(Interest, Finding)>, verb: &str, name: Option<&str>, after| {
                let (before, name) =
                    (format!("{} {verb}", self.share(count)), name.map(|it| masked(it).into()));
                let unquoted = Some(Unquoted { before, name, after });
                found.map(|(interest, finding)| (interest, Finding { unquoted, ..finding }))
            };
        let named =
            |name: &str, value: &str| format!("{}: {}", masked(name), value_of(name, value));
        match (subject, fact) {
            (Subject::Property(verb), Fact::Equals(value)) => {
                let found = have(Interest::Source, verb, &masked(value));
                match observe::QUOTABLE.contains(verb) {
                    true => found,
                    false => or_unquoted(
                        found,
                        &verb.replacen("have", "have the same", 1).replacen(
                            "from",
                            "from the same",
                            1,
                        ),
                        None,
                        "",
                    ),
                }
            }
            (Subject::Header(name), Fact::Equals(value)) if PLAIN_VALUES.contains(&&**value) => {
                have(Interest::Shared, "have header", &format!("{}: {value}", masked(name)))
            }
            (Subject::Header(name), Fact::Equals(value)) => {
                let found = have(Interest::Shared, "have header", &named(name, value));
                or_unquoted(found, "have the same value in header", Some(name), "")
            }
            (Subject::Field(path), Fact::Equals(value)) => {
                let is_empty = EMPTY_VALUES.contains(&value.as_str());
                let interest = if is_empty { Interest::Defect } else { Interest::Shared };
                let as_it_is = || have(interest, "have", &format!("{}: {value}", masked(path)));
                match (PLAIN_VALUES.contains(&&**value), is_empty) {
                    (true, _) => as_it_is(),
                    (false, true) => or_unquoted(as_it_is(), "have", Some(path), "empty"),
                    (false, false) => or_unquoted(
                        have(interest, "have", &named(path, value)),
                        "have the same value in",
                        Some(path),
                        "",
                    ),
                }
            }
            (Subject::Field(path), Fact::Is(kind)) if self.is_odd_type(subject, kind) => {
                field_is(Interest::Defect, count, path, kind)
            }
            (Subject::Field(path), Fact::QuotedNumber) if self.types(subject).count() == 1 => {
                field_is(Interest::Defect, count, path, "a number in quotes")
            }
            (Subject::Field(path), Fact::Present) => field_is(
                Interest::Shared,
                self.could_have(path).saturating_sub(count),
                path,
                "missing",
            ),
            _ => None,
        }
    }

    fn types(&self, subject: &Subject) -> impl Iterator<Item = (&'static str, usize)> {
        self.counts[subject].iter().filter_map(|(fact, &count)| match fact {
            Fact::Is(kind) => Some((*kind, count)),
            _ => None,
        })
    }

    /// Where types are mixed, a string is the usual mistake however often it is made.
    fn is_odd_type(&self, subject: &Subject, kind: &str) -> bool {
        let others = self.types(subject).filter(|(kind, _)| *kind != "a string");
        others.max_by_key(|(_, count)| *count).is_some_and(|(usual, _)| kind != usual)
    }

    /// The messages in which the parent of `path` is an object.
    fn could_have(&self, path: &str) -> usize {
        let parent = Subject::Field(path.rsplit_once('.').unwrap_or_default().0.to_owned());
        let count = self.counts.get(&parent).and_then(|facts| facts.get(&Fact::Is("an object")));
        count.copied().filter(|_| !path.ends_with("[]")).unwrap_or(0)
    }

    /// Rounded down, so that only all of them read as all.
    fn share(&self, count: usize) -> String {
        if count == self.sampled {
            "all".into()
        } else {
            format!("{}%", count * 100 / self.sampled)
        }
    }
}

impl Finding {
    /// `quote` makes text from messages safe for where the sentence goes.
    pub fn sentence(&self, quote: impl Fn(&str) -> String) -> String {
        format!("{} {} {}", self.before, quote(&self.code), self.after).trim().to_owned()
    }

    /// Like [`Finding::sentence`], but it quotes no value that could be a person's.
    pub fn sentence_to_share(&self, quote: impl Fn(&str) -> String) -> String {
        let Some(Unquoted { before, name, after }) = &self.unquoted else {
            return self.sentence(quote);
        };
        format!("{before} {} {after}", name.as_deref().map(quote).unwrap_or_default())
            .trim()
            .to_owned()
    }
}
