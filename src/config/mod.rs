//! The configuration file. `config/full.toml` documents every setting.

mod alerts;
mod archive;
mod broker;
mod console;
mod drain;
mod kafka;
mod locate;
mod monitoring;
mod patterns;
mod replay;
mod retry;
mod secret;
mod sqs;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde::Deserialize;

use crate::message::{Site, SourceKind};
pub use alerts::{AlertsConfig, Webhook};
pub use archive::{ArchiveConfig, Location};
pub use broker::BrokerConfig;
pub use console::{ConsoleConfig, Right, SignInConfig, Team, key_url};
pub use drain::{DrainConfig, Selection};
pub use kafka::{FIXED_OPTIONS, KafkaConfig, is_topic_name};
pub use locate::default_file;
pub use monitoring::{CheckConfig, MetricsConfig};
pub use patterns::Patterns;
pub use replay::ReplayConfig;
pub use retry::{Failure, RetryRule, RetryRules};
pub use sqs::{SqsConfig, is_queue_name};

/// Ends the program with exit code 78.
#[derive(Debug, thiserror::Error)]
#[error("bad configuration in {}: {problem}", file.display())]
pub struct ConfigError {
    pub file: PathBuf,
    pub problem: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "default_environment", deserialize_with = "values::label")]
    pub environment: String,
    broker: Option<BrokerConfig>,
    /// By the name of the section.
    #[serde(default)]
    pub kafka: BTreeMap<String, KafkaConfig>,
    #[serde(default)]
    pub sqs: BTreeMap<String, SqsConfig>,
    pub archive: ArchiveConfig,
    drain: Option<DrainConfig>,
    #[serde(default)]
    pub replay: ReplayConfig,
    #[serde(default)]
    pub retry: RetryRules,
    #[serde(default)]
    pub console: ConsoleConfig,
    #[serde(default)]
    pub metrics: MetricsConfig,
    #[serde(default)]
    pub alerts: AlertsConfig,
    #[serde(default)]
    pub check: CheckConfig,
    #[serde(skip)]
    pub file: PathBuf,
    #[serde(skip)]
    broker_with_password: OnceLock<BrokerConfig>,
}

fn default_environment() -> String {
    "default".to_owned()
}

impl Config {
    /// `None` for a reader's file, which names no environment and has no broker.
    pub fn named_environment(&self) -> Option<&str> {
        let is_named = self.states_environment() || self.broker.is_some() || self.has_sections();
        is_named.then_some(&self.environment)
    }

    /// Whether the file itself says which environment it is for.
    pub fn states_environment(&self) -> bool {
        self.environment != default_environment()
    }

    /// Those of Kafka and SQS.
    pub fn sections(&self) -> impl Iterator<Item = (SourceKind, &str)> {
        let kafka = self.kafka.keys().map(|name| (SourceKind::Kafka, &**name));
        kafka.chain(self.sqs.keys().map(|name| (SourceKind::Sqs, &**name)))
    }

    pub fn has_sections(&self) -> bool {
        self.sections().next().is_some()
    }

    /// `None` for a file that has no broker and drains nothing.
    pub fn named_vhosts(&self) -> Option<BTreeSet<Site>> {
        let drained = self.drain.iter().flat_map(|drain| drain.vhosts().keys().cloned());
        let vhosts = self.broker.iter().map(|broker| broker.vhost().to_owned()).chain(drained);
        let sections = self.sections().map(|(source, name)| (source, name.to_owned()));
        let all = vhosts.map(|vhost| (SourceKind::RabbitMq, vhost)).chain(sections);
        Some(BTreeSet::from_iter(all)).filter(|all| !all.is_empty())
    }

    /// Whether RabbitMQ is needed to replay. It is, unless the file is only for other sources.
    pub fn uses_rabbitmq(&self) -> bool {
        self.broker.is_some() || self.drains_rabbitmq()
    }

    /// Whether RabbitMQ is needed to run. It is, unless the file drains only other sources.
    pub fn drains_rabbitmq(&self) -> bool {
        !self.has_sections() || self.drain.as_ref().is_some_and(|drain| !drain.vhosts().is_empty())
    }

    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        let bad = |problem| ConfigError { file: file.to_owned(), problem };
        let text = std::fs::read_to_string(file).map_err(|error| {
            bad(format!("cannot read it: {error}; --config takes a TOML file saved as UTF-8"))
        })?;
        let mut config = parse(&text).map_err(bad)?;
        config.file = std::path::absolute(file).map_err(|error| bad(error.to_string()))?;

        // A service and a shell start in different directories, and must mean the same files.
        let base = config.file.parent().unwrap_or(Path::new("/")).to_owned();
        config.archive.settle(&base).map_err(bad)?;
        config.broker.iter_mut().try_for_each(|broker| broker.settle(&base)).map_err(bad)?;
        let broker = config.broker.as_ref();
        let drains_others = config.kafka.values().any(|kafka| !kafka.topics.is_empty())
            || config.sqs.values().any(|sqs| !sqs.queues.is_empty());
        if drains_others {
            config.drain.get_or_insert_with(DrainConfig::default);
        }
        config
            .drain
            .iter_mut()
            .try_for_each(|drain| drain.settle(&base, broker, drains_others))
            .map_err(bad)?;
        for (name, kafka) in &mut config.kafka {
            kafka.settle(name, &config.environment, &base).map_err(bad)?;
        }
        config.sqs.iter_mut().try_for_each(|(name, sqs)| sqs.settle(name)).map_err(bad)?;
        let sites = config.named_vhosts().unwrap_or_default();
        let is_vhost = |name: &str| sites.contains(&(SourceKind::RabbitMq, name.to_owned()));
        if let Some((source, name)) = config.sections().find(|(_, name)| is_vhost(name)) {
            let section = source.locate(name);
            return Err(bad(format!(
                "[{section}] is named like a vhost; give the section another name"
            )));
        }
        config.alerts.settle(&base).map_err(bad)?;
        config.retry.check().map_err(bad)?;
        config.console.check().map_err(|problem| bad(problem.to_owned()))?;
        Ok(config)
    }

    /// The first call reads the password, so only a command that connects needs it.
    pub fn broker(&self) -> Result<&BrokerConfig, ConfigError> {
        if let Some(broker) = self.broker_with_password.get() {
            return Ok(broker);
        }
        let advice =
            "[broker] is missing; add it with url = \"amqp://user:password@host:5672/%2f\"";
        let broker = self.broker.as_ref().ok_or_else(|| self.error(advice))?;
        let mut broker = broker.with_password().map_err(|problem| self.error(problem))?;
        if let Some(user) = secret::user("broker").map_err(|problem| self.error(problem))? {
            broker
                .urls
                .iter_mut()
                .for_each(|url| url.authority.userinfo.username.clone_from(&user));
        }
        Ok(self.broker_with_password.get_or_init(|| broker))
    }

    pub fn drain(&self) -> Result<&DrainConfig, ConfigError> {
        let advice = match self.sections().next() {
            None => "[drain] is missing; add it with queues = [\"orders.dlq\"]",
            Some((SourceKind::Sqs, _)) => {
                "nothing is to be drained; add queues = [\"orders-dlq\"] to an [sqs.NAME] section"
            }
            Some(_) => {
                "nothing is to be drained; add topics = [\"orders-dlt\"] to a [kafka.NAME] section"
            }
        };
        self.drain.as_ref().ok_or_else(|| self.error(advice))
    }

    pub fn spool_dir(&self) -> Result<PathBuf, ConfigError> {
        self.drain()?.spool_dir(&self.environment).map_err(|problem| self.error(problem))
    }

    /// Reads their URLs from wherever they are kept.
    pub fn webhooks(&self) -> Result<Vec<Webhook>, ConfigError> {
        self.alerts.webhooks().map_err(|problem| self.error(problem))
    }

    /// The parts that differ, of those that only a restart applies.
    pub fn differences(&self, other: &Config) -> Vec<&'static str> {
        let settings = |config: &Config| config.drain.as_ref().map(DrainConfig::without_queues);
        let clusters = |config: &Config| {
            Vec::from_iter(
                config.kafka.iter().map(|(name, it)| (name.clone(), it.without_topics())),
            )
        };
        let accounts = |config: &Config| {
            Vec::from_iter(config.sqs.iter().map(|(name, it)| (name.clone(), it.without_queues())))
        };
        let parts = [
            ("[kafka]", clusters(self) != clusters(other)),
            ("[sqs]", accounts(self) != accounts(other)),
            ("environment", self.environment != other.environment),
            ("[broker]", self.broker != other.broker),
            ("[archive]", self.archive != other.archive),
            ("[drain]", settings(self) != settings(other)),
            ("[metrics]", self.metrics != other.metrics),
            ("[alerts]", self.alerts != other.alerts),
            ("[retry], for alerts", self.retry != other.retry),
            ("[console].url", self.console.url != other.console.url),
            ("[check].interval", self.check.interval != other.check.interval),
        ];
        parts.into_iter().filter_map(|(part, differs)| differs.then_some(part)).collect()
    }

    pub fn error(&self, problem: impl ToString) -> ConfigError {
        ConfigError { file: self.file.clone(), problem: problem.to_string() }
    }
}

/// The parser's own report quotes the line, which may hold a password, so this one does not.
fn parse(text: &str) -> Result<Config, String> {
    let line = |error: &toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        before.matches('\n').count() + 1
    };
    let document = toml::Deserializer::parse(text)
        .map_err(|error| format!("line {}: not valid TOML: {}", line(&error), error.message()))?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        let message = error.inner().message().replace("unknown field", "unknown key");
        let message = match message.strip_prefix("missing field ") {
            Some("`archive`") => return ArchiveConfig::MISSING.to_owned(),
            Some(key) => format!("{key} is missing; add it to this section"),
            None => values::without_credentials(&message),
        };
        format!("line {}, {}: {message}", line(error.inner()), error.path())
    })
}
