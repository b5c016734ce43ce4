//! The sentences of a report, the same in a terminal and in Markdown.

use indicatif::HumanCount;
use itertools::Itertools;
use jiff::Timestamp;

use super::common::Common;
use super::{Group, Report};

/// In UTC, and in a form that `--since` takes.
pub fn clock(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(number), if number == 1 { "" } else { "s" })
}

impl Report {
    fn group_noun(&self) -> &'static str {
        if self.group_by.is_empty() { "cause" } else { "group" }
    }

    /// What comes before the groups.
    pub fn summary(&self) -> Vec<String> {
        let incomplete = (!self.complete).then(|| {
            let objects = counted(self.unreadable.len() as u64, "object");
            format!(
                "INCOMPLETE: {objects} could not be read, so counts may be low and marks wrong."
            )
        });
        let totals = match self.first.zip(self.last) {
            None => "No messages match.".to_owned(),
            Some((first, last)) => format!(
                "{} in {}, {} open, from {} to {} UTC.",
                counted(self.count, "message"),
                counted(self.group_count as u64, self.group_noun()),
                HumanCount(self.open),
                clock(first),
                clock(last),
            ),
        };
        let novelty = self.new_since.filter(|_| self.count > 0).map(|since| {
            let since = clock(since);
            match self.earlier_count {
                Some(0) => format!("The archive holds nothing from before {since}, so all is new."),
                _ if self.groups.iter().any(|group| group.new == Some(true)) => {
                    format!("NEW marks a cause that never occurred before {since}.")
                }
                _ => format!("No cause is new: each also occurred before {since}."),
            }
        });
        let repeats = (self.repeat_deaths > 0).then(|| {
            format!(
                "Among them: {}, of messages that had been replayed.",
                counted(self.repeat_deaths, "repeat death")
            )
        });
        [incomplete, Some(totals), repeats, novelty].into_iter().flatten().collect()
    }

    /// What the limit left out, if anything.
    pub fn remainder(&self) -> Option<String> {
        let groups = (self.group_count - self.groups.len()) as u64;
        let messages = self.count - self.groups.iter().map(|group| group.count).sum::<u64>();
        let groups_text = counted(groups, &format!("smaller {}", self.group_noun()));
        (groups > 0)
            .then(|| format!("Not listed: {groups_text}, with {}.", counted(messages, "message")))
    }

    pub fn legend(&self) -> String {
        let width = self.timeline.bucket_width();
        let start = clock(self.timeline.start);
        format!("Each bar is {width}, from {start}; each row has its own scale.")
    }

    pub fn share(&self, group: &Group) -> String {
        match group.count * 100 / self.count.max(1) {
            0 => "<1%".to_owned(),
            percent => format!("{percent}%"),
        }
    }

    /// `quote` makes text from messages safe for where it goes.
    pub fn title(&self, group: &Group, quote: impl Fn(&str) -> String) -> String {
        let values = self.group_by.iter().zip(&group.values).map(|(name, value)| {
            format!("{}: {}", quote(name), value.as_deref().map_or("(none)".to_owned(), &quote))
        });
        match (&group.cause, group.signature) {
            (Some(cause), Some(_)) => match &group.message_type {
                Some(name) if !cause.starts_with(name) => {
                    format!("{}: {}", quote(name), quote(cause))
                }
                _ => quote(cause),
            },
            (Some(_), None) => "properties that make no sense".to_owned(),
            (None, _) => values.into_iter().join(", "),
        }
    }
}

impl Common {
    pub fn heading(&self, count: u64) -> String {
        let basis = match self.sampled as u64 {
            sampled if sampled == count => format!("all {}", counted(count, "message")),
            sampled => format!("a sample of {sampled}"),
        };
        match self.findings.is_empty() {
            true => format!("Nothing stands out in {basis}."),
            false => format!("In common, from {basis}:"),
        }
    }
}
