//! A queue's settings, which come from its arguments, its policy and its operator policy.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use regex::Regex;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Map, Value};

use crate::message::Protocol;

pub const DEAD_LETTER_EXCHANGE: &str = "dead-letter-exchange";
pub const DEAD_LETTER_KEY: &str = "dead-letter-routing-key";
pub const DELIVERY_LIMIT: &str = "delivery-limit";
pub const MESSAGE_TTL: &str = "message-ttl";
pub const DEFAULT_DELIVERY_LIMIT: i64 = 20;

pub const REPLACE_QUEUE: &str = "Declare a new DLQ without it, and shovel the messages there before \
                                 you delete this one";

/// Arguments, or the definition of a policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Settings(pub Map<String, Value>);

#[derive(Clone, Deserialize)]
pub struct Policy {
    pub name: String,
    pattern: String,
    #[serde(rename = "apply-to")]
    apply_to: String,
    pub priority: i64,
    pub definition: Settings,
    #[serde(skip)]
    regex: OnceLock<Option<Regex>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Queue {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub arguments: Settings,
    exclusive: Option<bool>,
    pub auto_delete: bool,
    /// Like the names of the policies, these are missing until the queue first reports.
    pub messages: Option<u64>,
    pub consumers: Option<u32>,
    #[serde(rename = "policy")]
    policy_name: Option<String>,
    #[serde(rename = "operator_policy")]
    operator_policy_name: Option<String>,
    message_stats: Value,
    /// The limit that the queue itself is applying: a number, or `"unlimited"`.
    #[serde(rename = "delivery_limit")]
    pub reported_delivery_limit: Value,

    #[serde(skip)]
    pub policy: Option<Policy>,
    #[serde(skip)]
    pub operator_policy: Settings,
    /// The broker has not said which policy applies, so `policy` holds all that might.
    #[serde(skip)]
    pub policy_in_doubt: bool,
    #[serde(skip)]
    pub listed_sinks: u32,
    #[serde(skip)]
    pub listed_others: u32,
    /// Those of its consumers other than dlq-sink.
    #[serde(skip)]
    pub protocols: BTreeSet<Protocol>,
}

impl<'de> Deserialize<'de> for Settings {
    /// Some versions write an empty table as `[]`.
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Settings(serde_json::from_value(Value::deserialize(input)?).unwrap_or_default()))
    }
}

impl Settings {
    pub fn text(&self, key: &str) -> Option<&str> {
        self.0.get(key)?.as_str()
    }

    pub fn number(&self, key: &str) -> Option<i64> {
        self.0.get(key)?.as_i64()
    }
}

impl Policy {
    pub fn named<'a>(policies: &'a [Policy], name: Option<&str>) -> Option<&'a Policy> {
        policies.iter().find(|policy| Some(&*policy.name) == name)
    }

    /// A pattern in a dialect that only the broker knows might match anything.
    fn may_apply_to(&self, queue: &Queue) -> bool {
        let regex = self.regex.get_or_init(|| Regex::new(&self.pattern).ok());
        (matches!(&*self.apply_to, "all" | "queues") || self.apply_to.starts_with(&queue.kind))
            && regex.as_ref().is_none_or(|regex| regex.is_match(&queue.name))
    }
}

impl Queue {
    pub const COLUMNS: &str = "name,type,arguments,exclusive,auto_delete,messages,consumers,policy,\
        operator_policy,delivery_limit,message_stats.redeliver_details.rate,\
        message_stats.ack_details.rate";

    pub fn attach(&mut self, policies: &[Policy], operator_policies: &[Policy]) {
        let policy = self.find(policies, self.policy_name.as_deref());
        let operator_policy = self.find(operator_policies, self.operator_policy_name.as_deref());
        self.policy_in_doubt =
            self.consumers.is_none() && (policy.is_some() || operator_policy.is_some());
        self.operator_policy = operator_policy.map(|policy| policy.definition).unwrap_or_default();
        self.policy = policy;
    }

    fn find(&self, policies: &[Policy], reported: Option<&str>) -> Option<Policy> {
        if self.consumers.is_some() {
            return Policy::named(policies, reported).cloned();
        }
        policies.iter().filter(|policy| policy.may_apply_to(self)).cloned().reduce(
            |mut all, one| {
                all.definition.0.extend(one.definition.0);
                all
            },
        )
    }

    pub fn is_quorum(&self) -> bool {
        self.kind == "quorum"
    }

    pub fn is_stream(&self) -> bool {
        self.kind == "stream"
    }

    /// It goes away with its owner's connection, or with its last consumer.
    pub fn is_temporary(&self) -> bool {
        self.exclusive == Some(true) || self.auto_delete
    }

    /// The count includes the consumers that this user is not shown.
    pub fn has_other_consumers(&self) -> bool {
        self.listed_others > 0 || self.consumers.is_some_and(|all| all > self.listed_sinks)
    }

    /// An argument beats a policy.
    pub fn text(&self, key: &str) -> Option<&str> {
        self.arguments
            .text(&format!("x-{key}"))
            .or_else(|| self.policy.as_ref()?.definition.text(key))
    }

    /// The lowest limit wins, and a negative one is none.
    pub fn limit(&self, key: &str) -> Option<i64> {
        self.limits(key).filter(|limit| *limit >= 0).min()
    }

    /// Whether the limit is set where a policy cannot lift it.
    pub fn is_fixed(&self, key: &str, limits_by_default: bool) -> bool {
        self.fixed_limits(key).any(|limit| limit >= 0 || !limits_by_default)
    }

    /// For a limit that [`Queue::is_fixed`]: where it is set, and how to get rid of it.
    pub fn how_to_lift(&self, key: &str) -> String {
        match self.arguments.number(&format!("x-{key}")) {
            Some(_) => format!(
                "x-{key} is an argument of the queue, which no policy can lift. {REPLACE_QUEUE}"
            ),
            None => format!("{key} comes from an operator policy. Remove it from that policy"),
        }
    }

    pub fn delivery_limit(&self, limits_by_default: bool) -> Option<i64> {
        let mut set = self.limits(DELIVERY_LIMIT).peekable();
        match limits_by_default {
            _ if !self.is_quorum() => None,
            true if set.peek().is_none() => Some(DEFAULT_DELIVERY_LIMIT),
            true => self.limit(DELIVERY_LIMIT),
            // Before 4.0, -1 is a limit like any other, which the first return exceeds.
            false => set.min(),
        }
    }

    /// Messages a second, of `redeliver` or `ack`.
    pub fn rate(&self, event: &str) -> f64 {
        self.message_stats[format!("{event}_details")]["rate"].as_f64().unwrap_or_default()
    }

    fn fixed_limits(&self, key: &str) -> impl Iterator<Item = i64> {
        self.arguments
            .number(&format!("x-{key}"))
            .into_iter()
            .chain(self.operator_policy.number(key))
    }

    fn limits(&self, key: &str) -> impl Iterator<Item = i64> {
        let by_policy = self.policy.as_ref().and_then(|policy| policy.definition.number(key));
        self.fixed_limits(key).chain(by_policy)
    }
}
