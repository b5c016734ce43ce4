//! Finds the queues and topics to drain, in every configured source.

use std::collections::{BTreeMap, BTreeSet};

use super::{kafka, rabbitmq, sqs};
use crate::archive::record::Place;
use crate::config::{Config, ConfigError};
use crate::message::{Site, SourceKind};

pub struct Discovery {
    rabbitmq: Option<rabbitmq::discover::Discovery>,
    kafka: Vec<kafka::discover::Discovery>,
    sqs: Vec<sqs::discover::Discovery>,
}

/// The queues to drain once, and whether that is all of them.
pub fn queues_to_empty(config: &Config) -> Result<(BTreeSet<Place>, bool), ConfigError> {
    let (mut places, mut is_complete) = match config.drains_rabbitmq() {
        true => rabbitmq::discover::queues_to_empty(config)?,
        false => (BTreeSet::new(), true),
    };
    for mut cluster in kafka::discover::Discovery::all(config)? {
        if let Some(Err(error)) = cluster.refresh(config) {
            tracing::warn!(error, "cannot list Kafka's topics");
            is_complete = false;
        }
        places.extend(cluster.places(config));
    }
    for mut account in sqs::discover::Discovery::all(config) {
        if let Some(Err(error)) = account.refresh(config) {
            tracing::warn!(error, "cannot list SQS's queues");
            is_complete = false;
        }
        places.extend(account.places(config));
    }
    Ok((places, is_complete))
}

impl Discovery {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let rabbitmq = config.drains_rabbitmq().then(|| rabbitmq::discover::Discovery::new(config));
        Ok(Discovery {
            rabbitmq: rabbitmq.transpose()?,
            kafka: kafka::discover::Discovery::all(config)?,
            sqs: sqs::discover::Discovery::all(config),
        })
    }

    /// The named queues, and those that were found and still match.
    pub fn places(&self, config: &Config) -> BTreeSet<Place> {
        let queues = self.rabbitmq.iter().flat_map(|it| it.places(config));
        let topics = self.kafka.iter().flat_map(|it| it.places(config));
        queues.chain(topics).chain(self.sqs.iter().flat_map(|it| it.places(config))).collect()
    }

    /// By vhost or section: why its patterns have never been matched.
    pub fn undiscovered(&self, config: &Config) -> BTreeMap<Site, String> {
        let vhosts = self.rabbitmq.iter().flat_map(|it| it.undiscovered.clone());
        let vhosts = vhosts.map(|(vhost, error)| ((SourceKind::RabbitMq, vhost), error));
        let clusters = self.kafka.iter().filter_map(|it| it.undiscovered(config));
        vhosts
            .chain(clusters)
            .chain(self.sqs.iter().filter_map(|it| it.undiscovered(config)))
            .collect()
    }

    /// Matches the patterns again. `None` if there was nobody to ask.
    pub fn refresh(&mut self, config: &Config) -> Option<Result<(), String>> {
        let queues = self.rabbitmq.iter_mut().filter_map(|it| it.refresh(config));
        let topics = self.kafka.iter_mut().filter_map(|it| it.refresh(config));
        let accounts = self.sqs.iter_mut().filter_map(|it| it.refresh(config));
        queues.chain(topics).chain(accounts).reduce(Result::and)
    }
}
