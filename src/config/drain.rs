//! The `[drain]` section.

use std::collections::BTreeMap;
use std::env::var_os;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;

use super::{BrokerConfig, Patterns, locate, values};
use crate::message::Protocol;
use crate::message::amqp::wire::MAX_SHORT_BYTES;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [drain] section")]
pub struct DrainConfig {
    #[serde(default)]
    queues: Patterns,
    #[serde(default)]
    exclude: Patterns,
    #[serde(default)]
    limit_lifted: Patterns,
    #[serde(default)]
    amqp_1_0: Patterns,
    #[serde(default)]
    amqp_0_9_1: Patterns,
    #[serde(default)]
    vhosts: BTreeMap<String, Selection>,
    #[serde(default = "default_discovery_interval")]
    #[serde(deserialize_with = "values::duration::<_, 100, 3_600_000>")]
    pub discovery_interval: Duration,
    #[serde(default = "default_consumer_grace")]
    #[serde(deserialize_with = "values::duration::<_, 0, 2_592_000_000>")]
    pub consumer_grace: Duration,
    spool_dir: Option<PathBuf>,
    #[serde(default = "default_max_spool_bytes")]
    #[serde(deserialize_with = "values::bytes::<_, { 16 << 20 }, { 1 << 50 }>")]
    pub max_spool_bytes: u64,
    #[serde(default = "default_max_batch_bytes")]
    #[serde(deserialize_with = "values::bytes::<_, 1024, { 4 << 20 }>")]
    pub max_batch_bytes: u64,
    #[serde(default = "default_max_batch_age")]
    #[serde(deserialize_with = "values::duration::<_, 1, 60_000>")]
    pub max_batch_age: Duration,
    #[serde(default = "default_delivery_limit", deserialize_with = "values::number::<_, 1, 7>")]
    pub delivery_limit: u32,
}

/// The queues to drain in one vhost.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [drain.vhosts.NAME] section")]
pub struct Selection {
    pub queues: Patterns,
    /// Applies to patterns; a queue that is named is always drained.
    #[serde(default)]
    pub exclude: Patterns,
    /// The quorum queues whose delivery limit the operator has lifted.
    #[serde(default)]
    pub limit_lifted: Patterns,
    /// The queues to read over each protocol, whatever their consumers use.
    #[serde(default)]
    amqp_1_0: Patterns,
    #[serde(default)]
    amqp_0_9_1: Patterns,
}

fn default_discovery_interval() -> Duration {
    Duration::from_secs(15)
}

fn default_consumer_grace() -> Duration {
    Duration::from_secs(3600)
}

fn default_max_spool_bytes() -> u64 {
    2 << 30
}

fn default_max_batch_bytes() -> u64 {
    2 << 20
}

fn default_max_batch_age() -> Duration {
    Duration::from_secs(2)
}

fn default_delivery_limit() -> u32 {
    5
}

impl Selection {
    /// `None` unless it is set. A name beats a pattern, and among patterns `amqp_1_0` wins.
    pub fn protocol(&self, queue: &str) -> Option<Protocol> {
        match self.amqp_1_0.matches(queue) && !self.amqp_0_9_1.has_name(queue) {
            true => Some(Protocol::Amqp10),
            false => self.amqp_0_9_1.matches(queue).then_some(Protocol::Amqp091),
        }
    }

    fn validate(&self, section: &str, broker: Option<&BrokerConfig>) -> Result<(), String> {
        if let Some(name) = self.amqp_1_0.names().find(|name| self.amqp_0_9_1.has_name(name)) {
            return Err(format!("{section}.amqp_1_0: {name:?} is in amqp_0_9_1 too; keep one"));
        }
        let is_blind = |pattern: &&str| !pattern.contains(char::is_alphanumeric);
        let problem = if self.queues.is_empty() {
            "`queues` is missing or empty; add it with at least one, such as [\"orders.dlq\"]"
                .to_owned()
        } else if let Some(pattern) = self.queues.wildcards().find(is_blind) {
            format!(
                "{pattern:?} would empty any queue whose consumers are away; \
                 add what marks a dead-letter queue, as in \"*.dlq\""
            )
        } else if self.queues.has_wildcards()
            && broker.is_some_and(|b| b.management_urls.is_empty())
        {
            "a pattern needs broker.management_url; set it, or name each queue".to_owned()
        } else {
            return Ok(());
        };
        Err(format!("{section}.queues: {problem}"))
    }
}

impl Default for DrainConfig {
    fn default() -> Self {
        toml::from_str("").expect("every setting has a default")
    }
}

impl DrainConfig {
    /// What to drain in each vhost, the one in `broker.url` included.
    pub fn vhosts(&self) -> &BTreeMap<String, Selection> {
        &self.vhosts
    }

    pub(super) fn without_queues(&self) -> Self {
        DrainConfig { vhosts: BTreeMap::new(), ..self.clone() }
    }

    pub(super) fn settle(
        &mut self,
        base: &Path,
        broker: Option<&BrokerConfig>,
        drains_others: bool,
    ) -> Result<(), String> {
        values::anchor(&mut self.spool_dir, base);
        for (vhost, selection) in &self.vhosts {
            if !(1..=MAX_SHORT_BYTES).contains(&vhost.len()) {
                return Err("drain.vhosts: a vhost's name has 1 to 255 bytes; correct it".into());
            }
            selection.validate(&format!("drain.vhosts.{vhost:?}"), broker)?;
        }
        let own = Selection {
            queues: take(&mut self.queues),
            exclude: take(&mut self.exclude),
            limit_lifted: take(&mut self.limit_lifted),
            amqp_1_0: take(&mut self.amqp_1_0),
            amqp_0_9_1: take(&mut self.amqp_0_9_1),
        };
        if own == Selection::default() && (drains_others || !self.vhosts.is_empty()) {
            return Ok(());
        }
        let vhost = broker.map_or("/", BrokerConfig::vhost);
        own.validate("drain", broker)?;
        match self.vhosts.insert(vhost.to_owned(), own) {
            None => Ok(()),
            Some(_) => Err(format!(
                "drain.queues and drain.vhosts.{vhost:?} are both for the vhost of broker.url; \
                 keep one"
            )),
        }
    }

    /// The configured directory, else systemd's state directory, else the user's.
    pub(super) fn spool_dir(&self, environment: &str) -> Result<PathBuf, &'static str> {
        let systemd = || std::env::split_paths(&var_os("STATE_DIRECTORY")?).next();
        let user =
            || Some(locate::user_directory("XDG_STATE_HOME", ".local/state")?.join(environment));
        (self.spool_dir.clone().or_else(systemd).or_else(user))
            .ok_or("drain.spool_dir has no default without a home directory; set it")
    }
}
