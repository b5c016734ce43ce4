//! Which protocol a DLQ is read over: that of the consumers whose failures it holds.
//!
//! The broker converts a message for a reader of the other protocol, and drops what that has no
//! place for. A delivery does not say how it was published, so the consumers have to tell.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::management::roles::Roles;
use super::management::topology::Topology;
use crate::config::{Config, ConfigError};
use crate::message::Protocol;
use crate::state_file;

const MEMORY_FILE: &str = "protocols.json";
/// Tools for debugging speak 0-9-1, and reading 1.0 messages over it loses the most. So a DLQ leaves
/// 1.0 only once this many looks in a row have found consumers, and none that uses it.
const LOOKS_TO_LEAVE_1_0: u8 = 10;

/// The queues whose dead letters reach one DLQ, each with the protocols of its consumers.
pub type Feeders = BTreeMap<String, BTreeSet<Protocol>>;

/// What is known of one DLQ.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Choice {
    /// `None` until the consumers have agreed on one.
    protocol: Option<Protocol>,
    /// As of the last time that each had consumers.
    feeders: Feeders,
    #[serde(default)]
    looks_without_1_0: u8,
}

/// By vhost and DLQ.
type Remembered = BTreeMap<String, BTreeMap<String, Choice>>;

pub struct Choices {
    file: PathBuf,
    known: Remembered,
}

/// It looks through queues without consumers, such as those in which messages wait for a retry.
pub fn feeders(topology: &Topology, roles: &Roles, dlq: &str) -> Feeders {
    let mut found = Feeders::new();
    let mut unvisited = Vec::from_iter(topology.queues.get(dlq));
    while let Some(queue) = unvisited.pop() {
        for feeder in roles.feeders(queue).iter().filter(|feeder| feeder.name != dlq) {
            let is_new = found.insert(feeder.name.clone(), feeder.protocols.clone()).is_none();
            unvisited.extend((is_new && feeder.protocols.is_empty()).then_some(*feeder));
        }
    }
    found
}

impl Choice {
    pub fn protocol(&self) -> Protocol {
        self.protocol.unwrap_or_default()
    }

    /// Whether queues lead here whose consumers are yet to be seen.
    pub fn awaits_consumers(&self) -> bool {
        !self.feeders.is_empty() && self.in_use().is_empty()
    }

    /// For the operator, if the choice may lose something.
    pub fn doubt(&self) -> Option<String> {
        let protocol = self.protocol();
        if self.in_use().len() > 1 {
            return Some(format!(
                "consumers of both AMQP 0-9-1 and AMQP 1.0 dead-letter into it. It is read over \
                 {protocol}, which loses fields of the other's messages. Give each protocol a DLQ \
                 of its own"
            ));
        }
        self.protocol.is_none().then(|| {
            "cannot tell which protocol its consumers use, so it is read over AMQP 0-9-1. That \
             loses fields of AMQP 1.0 messages. List it in drain.amqp_1_0 or drain.amqp_0_9_1"
                .to_owned()
        })
    }

    fn in_use(&self) -> BTreeSet<Protocol> {
        self.feeders.values().flatten().copied().collect()
    }

    /// The protocol stays as it is while the consumers are away, or use both.
    fn learn(&mut self, mut feeders: Feeders) {
        let has_consumers = feeders.values().any(|protocols| !protocols.is_empty());
        for (name, protocols) in feeders.iter_mut().filter(|(_, protocols)| protocols.is_empty()) {
            *protocols = self.feeders.get(name).cloned().unwrap_or_default();
        }
        let agreed = feeders.values().flatten().copied().all_equal_value().ok();
        let is_leaving =
            self.protocol == Some(Protocol::Amqp10) && agreed == Some(Protocol::Amqp091);
        self.looks_without_1_0 =
            if is_leaving && has_consumers { self.looks_without_1_0 + 1 } else { 0 };
        if !is_leaving || self.looks_without_1_0 >= LOOKS_TO_LEAVE_1_0 {
            (self.feeders, self.protocol) = (feeders, agreed.or(self.protocol));
        }
    }
}

impl Choices {
    /// As the daemon of this configuration last saved them.
    pub fn load(config: &Config) -> Result<Self, ConfigError> {
        let file = config.spool_dir()?.join(MEMORY_FILE);
        Ok(Choices { known: state_file::load(&file), file })
    }

    pub fn of(&self, vhost: &str, dlq: &str) -> &Choice {
        static UNKNOWN: Choice =
            Choice { protocol: None, feeders: Feeders::new(), looks_without_1_0: 0 };
        self.known.get(vhost).and_then(|queues| queues.get(dlq)).unwrap_or(&UNKNOWN)
    }

    /// Returns whether anything changed.
    pub fn learn(&mut self, vhost: &str, dlq: &str, feeders: Feeders) -> bool {
        let mut choice = self.of(vhost, dlq).clone();
        choice.learn(feeders);
        let is_new = choice != *self.of(vhost, dlq);
        if is_new {
            self.known.entry(vhost.to_owned()).or_default().insert(dlq.to_owned(), choice);
        }
        is_new
    }

    /// Saves those of these vhosts and DLQs. Another daemon may keep its own in the same file.
    pub fn save<'a>(&self, changed: impl IntoIterator<Item = (&'a str, &'a str)>) {
        let mut all: Remembered = state_file::load(&self.file);
        for (vhost, dlq) in changed {
            all.entry(vhost.to_owned())
                .or_default()
                .insert(dlq.into(), self.of(vhost, dlq).clone());
        }
        state_file::save(&self.file, &all);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Protocol::{Amqp10, Amqp091};

    #[test]
    fn the_choice_changes_only_when_all_consumers_agree() {
        let mut choice = Choice::default();
        let mut steps: Vec<([&[Protocol]; 2], _, _)> = vec![
            ([&[], &[]], Amqp091, Some("cannot tell")),
            ([&[Amqp10], &[]], Amqp10, None),
            ([&[], &[]], Amqp10, None),
            // One that only passes by.
            ([&[Amqp091], &[]], Amqp10, None),
            ([&[], &[]], Amqp10, None),
            ([&[], &[Amqp091]], Amqp10, Some("consumers of both")),
            ([&[Amqp091, Amqp10], &[]], Amqp10, Some("consumers of both")),
        ];
        steps.extend([([&[Amqp091][..], &[]], Amqp10, Some("consumers of both")); 9]);
        steps.push(([&[Amqp091], &[]], Amqp091, None));
        for (consumers, protocol, doubt) in steps {
            let sets = consumers.map(|protocols| protocols.iter().copied().collect());
            choice.learn(["a", "b"].map(String::from).into_iter().zip(sets).collect());
            assert_eq!(choice.protocol(), protocol, "{consumers:?}");
            let said = choice.doubt();
            assert_eq!(said.as_ref().map(|it| &it[..doubt.map_or(0, str::len)]), doubt);
        }
    }
}
