//! Finds the topics to drain. Reading a topic takes nothing from its other readers, so every match is taken.

use super::Cluster;
use super::admin::Admin;
use crate::archive::record::Place;
use crate::config::{Config, ConfigError, KafkaConfig};
use crate::message::{Site, SourceKind};

pub struct Discovery {
    /// As it was at the start, because a reload may not change it.
    environment: String,
    cluster: Cluster,
    admin: Option<Admin>,
    /// All of the cluster's, as last seen; else why they have never been.
    topics: Result<Vec<String>, String>,
}

impl Discovery {
    pub fn all(config: &Config) -> Result<Vec<Self>, ConfigError> {
        let discovery = |cluster| Discovery {
            environment: config.environment.clone(),
            cluster,
            admin: None,
            topics: Err("still looking".to_owned()),
        };
        Ok(Cluster::all(config)?.into_iter().map(discovery).collect())
    }

    pub fn places(&self, config: &Config) -> Vec<Place> {
        let Some(section) = config.kafka.get(&self.cluster.name) else { return Vec::new() };
        let found =
            self.topics.iter().flatten().map(String::as_str).filter(|topic| section.selects(topic));
        let place =
            |topic| Place::named(SourceKind::Kafka, [&self.environment, &self.cluster.name, topic]);
        section.topics.names().chain(found).map(place).collect()
    }

    /// The section, and why its patterns have never been matched.
    pub fn undiscovered(&self, config: &Config) -> Option<(Site, String)> {
        self.with_patterns(config)?;
        Some(((SourceKind::Kafka, self.cluster.name.clone()), self.topics.as_ref().err()?.clone()))
    }

    /// `None` if the section has no patterns.
    pub fn refresh(&mut self, config: &Config) -> Option<Result<(), String>> {
        self.with_patterns(config)?;
        let admin = self.admin.take().map_or_else(|| Admin::connect(&self.cluster), Ok);
        let topics =
            admin.and_then(|admin| self.admin.insert(admin).topics()).map_err(|error| error.text);
        let result = topics.as_ref().map(drop).map_err(String::clone);
        if topics.is_ok() || self.topics.is_err() {
            self.topics = topics;
        }
        Some(result)
    }

    fn with_patterns<'a>(&self, config: &'a Config) -> Option<&'a KafkaConfig> {
        config.kafka.get(&self.cluster.name).filter(|section| section.topics.has_wildcards())
    }
}
