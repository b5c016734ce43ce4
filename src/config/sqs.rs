//! An `[sqs.NAME]` section.

use std::time::Duration;

use serde::Deserialize;

use super::{Patterns, values};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [sqs.NAME] section, such as [sqs.main]")]
pub struct SqsConfig {
    /// Empty in a file that only replays.
    #[serde(default)]
    pub queues: Patterns,
    /// Applies to patterns; a queue that is named is always drained.
    #[serde(default)]
    pub exclude: Patterns,
    pub region: Option<String>,
    pub endpoint: Option<String>,
    #[serde(default = "default_visibility_timeout")]
    #[serde(deserialize_with = "values::duration::<_, 2000, 900_000>")]
    pub visibility_timeout: Duration,
    #[serde(default = "default_empty_after")]
    #[serde(deserialize_with = "values::duration::<_, 0, 3_600_000>")]
    pub empty_after: Duration,
}

fn default_visibility_timeout() -> Duration {
    Duration::from_secs(60)
}

fn default_empty_after() -> Duration {
    Duration::from_secs(120)
}

impl SqsConfig {
    /// Whether the name qualifies. A pattern also needs something to dead-letter into the queue.
    pub fn selects(&self, queue: &str) -> bool {
        self.queues.has_name(queue) || self.queues.matches(queue) && !self.exclude.matches(queue)
    }

    pub(super) fn without_queues(&self) -> Self {
        SqsConfig { queues: Patterns::default(), exclude: Patterns::default(), ..self.clone() }
    }

    pub(super) fn settle(&mut self, name: &str) -> Result<(), String> {
        if !values::is_label(name) {
            return Err(format!("sqs.{name:?} is no name for a section; {}", values::LABEL_RULE));
        }
        values::settle_endpoint(&mut self.endpoint, &format!("sqs.{name}.endpoint"))?;
        self.region = self.region.as_ref().map(|region| region.trim().to_ascii_lowercase());
        self.problem().map_or(Ok(()), |problem| Err(format!("sqs.{name}.{problem}")))
    }

    fn problem(&self) -> Option<String> {
        let is_region = |region: &str| values::is_label(region) && !region.contains(['_', '.']);
        if !self.region.as_deref().is_none_or(is_region) {
            return Some("region: write its code, such as \"eu-west-1\"".to_owned());
        }
        for (key, list) in [("queues", &self.queues), ("exclude", &self.exclude)] {
            let mut entries = list.names().chain(list.wildcards());
            if let Some(entry) = entries.find(|it| !is_queue_name(&it.replace('*', "x"))) {
                return Some(format!(
                    "{key}: {entry:?} is no name of a queue; write the name alone, without its URL or ARN: \
                     up to 80 letters, digits, '_' and '-', and \".fifo\" for a FIFO queue"
                ));
            }
        }
        let blind = self
            .queues
            .wildcards()
            .find(|it| !it.trim_end_matches(".fifo").contains(char::is_alphanumeric))?;
        Some(format!(
            "queues: {blind:?} would take retry queues too; add what marks a dead-letter queue, as in \"*-dlq\""
        ))
    }
}

pub fn is_queue_name(name: &str) -> bool {
    let stem = name.strip_suffix(".fifo").unwrap_or(name);
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    !stem.is_empty() && name.len() <= 80 && stem.bytes().all(is_allowed)
}
