//! A selection of messages, as the user states it. Every command and the console share this type.

use std::fmt::Display;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::Moment;
use crate::archive::id::RecordId;
use crate::archive::journal::{ActId, State};
use crate::message::SourceKind;
use crate::message::signature::Signature;

/// The fields mean what the options with the same names do. A message must pass every field. A
/// list takes any of its values, except `header`, which needs them all.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub text: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ignore_case: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub regex: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Moment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub archived_since: Option<Moment>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub source: Vec<SourceKind>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub vhost: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub dlq: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub origin_queue: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reason: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub message_id: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub id: Vec<RecordId>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub header: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub signature: Vec<Signature>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub state: Vec<State>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub act: Vec<ActId>,
    #[serde(rename = "where", skip_serializing_if = "Option::is_none")]
    pub condition: Option<String>,
}

/// A filter that cannot be used. The message names the option and the cause.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadFilter(pub(super) String);

impl Filter {
    /// From the pairs of a URL's query, named like the options (`origin_queue` or `origin-queue`)
    /// and `text`. Empty values, as a form sends them, are left out.
    pub fn from_pairs<N: AsRef<str>, V: AsRef<str>>(
        pairs: impl IntoIterator<Item = (N, V)>,
    ) -> Result<Self, BadFilter> {
        let mut filter = Filter::default();
        for (name, value) in pairs.into_iter().filter(|(_, value)| !value.as_ref().is_empty()) {
            let name = name.as_ref();
            let value = value.as_ref();
            filter.add(name, value).map_err(|cause| BadFilter(format!("{name}: {cause}")))?;
        }
        Ok(filter)
    }

    /// Whether its matches tell something about what messages hold.
    pub fn tests_contents(&self) -> bool {
        let Filter { text, header, message_id, condition, .. } = self;
        text.is_some() || condition.is_some() || !header.is_empty() || !message_id.is_empty()
    }

    fn add(&mut self, name: &str, value: &str) -> Result<(), String> {
        let is_set = !matches!(value, "false" | "0");
        match &*name.replace('-', "_") {
            "text" => set(&mut self.text, value)?,
            "ignore_case" => self.ignore_case = is_set,
            "regex" => self.regex = is_set,
            "since" => set(&mut self.since, value)?,
            "until" => set(&mut self.until, value)?,
            "archived_since" => set(&mut self.archived_since, value)?,
            "source" => self.source.extend(list::<SourceKind>(value)?),
            "vhost" => self.vhost.push(value.to_owned()),
            "dlq" => self.dlq.push(value.to_owned()),
            "origin_queue" => self.origin_queue.push(value.to_owned()),
            "reason" => self.reason.push(value.to_owned()),
            "message_id" => self.message_id.push(value.to_owned()),
            "header" => self.header.push(value.to_owned()),
            "id" => self.id.extend(list::<RecordId>(value)?),
            "signature" => self.signature.extend(list::<Signature>(value)?),
            "state" => self.state.extend(list::<State>(value)?),
            "act" => self.act.extend(list::<ActId>(value)?),
            "where" => set(&mut self.condition, value)?,
            _ => return Err("there is no such filter".to_owned()),
        }
        Ok(())
    }
}

fn set<T: FromStr<Err: Display>>(field: &mut Option<T>, value: &str) -> Result<(), String> {
    match field.replace(value.parse().map_err(|error: T::Err| error.to_string())?) {
        Some(_) => Err("it can be given only once".to_owned()),
        None => Ok(()),
    }
}

fn list<T: FromStr<Err: Display>>(values: &str) -> Result<Vec<T>, String> {
    values
        .split(',')
        .map(|value| value.parse().map_err(|error: T::Err| error.to_string()))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_filter_from_a_url_survives_being_recorded() {
        let pairs = [
            ("text", "--x"),
            ("regex", "true"),
            ("since", "2h"),
            ("origin_queue", "a"),
            ("origin-queue", "b*"),
            ("where", ".a == 1"),
            ("dlq", ""),
        ];
        let filter = Filter::from_pairs(pairs).unwrap();
        assert_eq!((filter.text.as_deref(), filter.regex), (Some("--x"), true));
        assert_eq!((filter.origin_queue.len(), filter.dlq.len()), (2, 0));
        let recorded = serde_json::to_string(&filter).unwrap();
        assert_eq!(serde_json::from_str::<Filter>(&recorded).unwrap(), filter);
    }

    #[test]
    fn a_mistake_in_a_url_is_named() {
        let problem = |name, value| Filter::from_pairs([(name, value)]).unwrap_err().to_string();
        assert!(problem("sinse", "2h").contains("sinse"));
        assert!(problem("since", "soon").contains("not a time"));
    }
}
