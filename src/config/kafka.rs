//! A `[kafka.NAME]` section.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::{Patterns, secret, values};

/// The promises rest on these, so `options` may not change them.
pub const FIXED_OPTIONS: [(&str, &str); 16] = [
    ("enable.auto.commit", "false"),
    ("enable.auto.offset.store", "false"),
    ("auto.offset.reset", "error"),
    ("isolation.level", "read_committed"),
    ("check.crcs", "true"),
    ("enable.partition.eof", "false"),
    ("group.protocol", "classic"),
    ("partition.assignment.strategy", "roundrobin"),
    // With less, a partition sticks at a record or a batch that is larger.
    ("receive.message.max.bytes", "2147483647"),
    ("allow.auto.create.topics", "false"),
    ("acks", "all"),
    ("enable.idempotence", "true"),
    // The one that agrees with Java's.
    ("partitioner", "murmur2_random"),
    ("delivery.report.only.error", "false"),
    ("enable.gapless.guarantee", "false"),
    ("api.version.request", "true"),
];
/// Other names for those, and options that break a promise with any value.
const REFUSED_OPTIONS: [&str; 7] = [
    "auto.commit.enable",
    "request.required.acks",
    "transactional.id",
    "plugin.library.paths",
    "test.mock.num.brokers",
    "offset.store.method",
    "enable.sasl.oauthbearer.unsecure.jwt",
];

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [kafka.NAME] section, such as [kafka.main]")]
pub struct KafkaConfig {
    #[serde(deserialize_with = "values::strings")]
    pub bootstrap: Vec<String>,
    /// Empty in a file that only replays.
    #[serde(default)]
    pub topics: Patterns,
    /// Applies to patterns; a topic that is named is always drained.
    #[serde(default)]
    pub exclude: Patterns,
    #[serde(default)]
    pub group: String,
    password_file: Option<PathBuf>,
    /// For OAUTHBEARER: a file that something else keeps fresh.
    pub token_file: Option<PathBuf>,
    /// For MSK's IAM login.
    pub aws_region: Option<String>,
    #[serde(default, deserialize_with = "options")]
    pub options: BTreeMap<String, String>,
}

/// Options can hold secrets.
impl std::fmt::Debug for KafkaConfig {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_struct("KafkaConfig").field("bootstrap", &self.bootstrap).finish_non_exhaustive()
    }
}

/// A name with dots may be written with or without quotes, and a value as a number or a boolean.
fn options<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<String, String>, D::Error> {
    let mut waiting = Vec::from_iter(toml::Table::deserialize(input)?);
    let mut options = BTreeMap::new();
    while let Some((name, value)) = waiting.pop() {
        let text = match value {
            toml::Value::Table(table) => {
                waiting
                    .extend(table.into_iter().map(|(key, value)| (format!("{name}.{key}"), value)));
                continue;
            }
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::Float(number) => number.to_string(),
            toml::Value::Boolean(flag) => flag.to_string(),
            _ => return Err(Error::custom(format!("{name} takes text, a number or a boolean"))),
        };
        options.insert(name, text);
    }
    Ok(options)
}

impl KafkaConfig {
    /// Whether `run` drains this topic. Kafka's own topics are taken only by name.
    pub fn selects(&self, topic: &str) -> bool {
        self.topics.has_name(topic)
            || self.topics.matches(topic)
                && !self.exclude.matches(topic)
                && !topic.starts_with("__")
    }

    /// From the environment, systemd or `password_file`. Only a command that connects reads it.
    pub fn password(&self, name: &str) -> Result<Option<String>, String> {
        let key = format!("kafka.{name}.password_file");
        secret::find(&format!("kafka-{name}-password"), &key, self.password_file.as_deref())
    }

    /// In place of `sasl.username`, from the environment or systemd.
    pub fn user(&self, name: &str) -> Result<Option<String>, String> {
        secret::user(&format!("kafka-{name}"))
    }

    pub(super) fn without_topics(&self) -> Self {
        KafkaConfig { topics: Patterns::default(), exclude: Patterns::default(), ..self.clone() }
    }

    pub(super) fn settle(
        &mut self,
        name: &str,
        environment: &str,
        base: &Path,
    ) -> Result<(), String> {
        if !values::is_label(name) {
            return Err(format!("kafka.{name:?} is no name for a section; {}", values::LABEL_RULE));
        }
        if self.group.is_empty() {
            self.group = format!("dlq-sink-{environment}");
        }
        values::anchor(&mut self.password_file, base);
        values::anchor(&mut self.token_file, base);
        for (key, value) in &mut self.options {
            if key.starts_with("ssl.") && key.ends_with(".location") && value != "probe" {
                *value = base.join(&value).to_string_lossy().into_owned();
            }
        }
        self.problem().map_or(Ok(()), |problem| Err(format!("kafka.{name}.{problem}")))
    }

    fn problem(&self) -> Option<String> {
        if self.bootstrap.iter().any(|address| address.contains('@') || address.trim().is_empty()) {
            return Some("bootstrap: write each broker as \"host:9092\", with no login".to_owned());
        } else if let Some(topic) = self.topics.names().find(|name| !is_topic_name(name)) {
            return Some(format!(
                "topics: {topic:?} is no topic; a name has up to 249 letters, digits, '.', '_' and '-'"
            ));
        } else if let Some(pattern) =
            self.topics.wildcards().find(|it| !it.contains(char::is_alphanumeric))
        {
            return Some(format!(
                "topics: {pattern:?} would archive every topic; add what marks a dead-letter topic, as in \"*-dlt\""
            ));
        } else if self.token_file.is_some() && self.aws_region.is_some() {
            return Some("token_file and aws_region are two ways to log in; keep one".to_owned());
        }
        self.options.iter().find_map(|(key, value)| {
            // librdkafka takes a topic's option with this prefix too.
            let name = key.strip_prefix("topic.").unwrap_or(key);
            let fixed = FIXED_OPTIONS.iter().find(|fixed| fixed.0 == name);
            let why = match (name, fixed) {
                ("group.id", _) => "set `group` in the section instead".to_owned(),
                ("bootstrap.servers" | "metadata.broker.list", _) => {
                    "set `bootstrap` in the section instead".to_owned()
                }
                (_, Some((_, ours))) if !ours.eq_ignore_ascii_case(value) => {
                    format!(
                        "dlq-sink needs {ours:?} so that no message is lost or stuck; remove it"
                    )
                }
                _ if REFUSED_OPTIONS.contains(&name) => {
                    "it could break a promise of dlq-sink; remove it".to_owned()
                }
                _ => return None,
            };
            Some(format!("options: {key}: {why}"))
        })
    }
}

pub fn is_topic_name(name: &str) -> bool {
    (1..=249).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}
