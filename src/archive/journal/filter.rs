//! A selection of acts.

use jiff::Timestamp;

use super::{Act, ActId};

/// An act must pass every field. A list takes any of its values.
#[derive(Clone, Debug, Default)]
pub struct ActFilter {
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub ids: Vec<ActId>,
    /// Each is a whole name, or the part before its `@`, in any letter case.
    pub by: Vec<String>,
}

impl ActFilter {
    pub fn admits(&self, act: &Act) -> bool {
        self.admits_deed(&act.by, act.at) && (self.ids.is_empty() || self.ids.contains(&act.id))
    }

    /// For anything that somebody did, such as a read.
    pub fn admits_deed(&self, by: &str, at: Timestamp) -> bool {
        let user = by.split_once('@').map_or(by, |(user, _)| user);
        let names = [by, by.trim_end_matches(" (console)"), user];
        let is_by = |by: &String| names.iter().any(|name| by.eq_ignore_ascii_case(name));
        self.since.is_none_or(|since| at >= since)
            && self.until.is_none_or(|until| at < until)
            && (self.by.is_empty() || self.by.iter().any(is_by))
    }
}
