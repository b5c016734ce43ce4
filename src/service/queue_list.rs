//! Keeps the daemon's list of queues in step with the configuration and the broker.

use std::collections::BTreeSet;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};

use super::status::SharedStatus;
use super::{SharedConfig, systemd};
use crate::archive::record::Place;

use crate::config::{Config, ConfigError, KafkaConfig, SqsConfig};
use crate::drain::Control;
use crate::source::Discovery;

pub struct QueueList {
    /// The one that the daemon started with.
    running: Config,
    latest: SharedConfig,
    discovery: Discovery,
    service: SharedStatus,
}

impl QueueList {
    pub fn new(
        config: &Config,
        latest: &SharedConfig,
        service: &SharedStatus,
    ) -> Result<Self, ConfigError> {
        let discovery = Discovery::new(config)?;
        service.lock().undiscovered = discovery.undiscovered(config);
        Ok(QueueList {
            running: config.clone(),
            latest: latest.clone(),
            discovery,
            service: service.clone(),
        })
    }

    pub fn places(&self) -> BTreeSet<Place> {
        self.discovery.places(&self.latest.get())
    }

    pub fn run(mut self, interval: Duration, control: &Control, reloads: &Receiver<()>) {
        loop {
            self.discover();
            control.set_queues(self.places());
            match reloads.recv_timeout(interval) {
                Ok(()) => systemd::while_reloading(|| {
                    self.reload();
                    control.reconfigure(self.latest.get());
                    control.set_queues(self.places());
                }),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn discover(&mut self) {
        if let Some(result) = self.discovery.refresh(&self.latest.get()) {
            self.service.lock().undiscovered = self.discovery.undiscovered(&self.latest.get());
            self.service.report("discovery", result);
        }
    }

    fn reload(&mut self) {
        let loaded = Config::load(&self.running.file).and_then(|config| self.admit(config));
        self.service.lock().tasks.insert("reload".to_owned(), loaded.is_ok());
        match loaded {
            Ok(config) => {
                let unapplied = self.running.differences(&config).join(", ");
                self.latest.set(config);
                tracing::info!("reloaded the list of queues");
                if !unapplied.is_empty() {
                    tracing::warn!(settings = unapplied, "other changes wait for a restart");
                }
            }
            Err(error) => {
                tracing::error!(error = error.to_string(), "keeping the old configuration");
            }
        }
    }

    /// A list of queues that is meant for another broker or archive must not be applied to this one.
    fn admit(&self, config: Config) -> Result<Config, ConfigError> {
        let running = &self.running;
        let is_same_cluster = |(name, new): (&String, &KafkaConfig)| {
            running
                .kafka
                .get(name)
                .is_some_and(|old| old.bootstrap.iter().any(|it| new.bootstrap.contains(it)))
        };
        let is_same_account = |(name, new): (&String, &SqsConfig)| {
            let old = running.sqs.get(name);
            old.is_some_and(|old| (&old.region, &old.endpoint) == (&new.region, &new.endpoint))
        };
        if !config.kafka.iter().all(is_same_cluster)
            || !config.sqs.iter().all(is_same_account)
            || config.drains_rabbitmq() && !running.drains_rabbitmq()
        {
            return Err(config.error("another source, Kafka cluster or SQS region needs a restart"));
        } else if config.archive.url != running.archive.url {
            return Err(config.error("another broker.url or archive.url needs a restart"));
        } else if config.drains_rabbitmq() {
            self.admit_broker(&config)?;
        }
        config.drain()?;
        config.webhooks().map(|_| config)
    }

    fn admit_broker(&self, config: &Config) -> Result<(), ConfigError> {
        let new = config.broker()?;
        let old = self.running.broker()?;
        let has_patterns = config.drain()?.vhosts().values().any(|s| s.queues.has_wildcards());
        let hosts_of = |broker: &crate::config::BrokerConfig| -> BTreeSet<_> {
            broker.urls.iter().map(|url| (url.authority.host.clone(), url.authority.port)).collect()
        };
        if hosts_of(new).is_disjoint(&hosts_of(old)) {
            return Err(config.error("another broker.url or archive.url needs a restart"));
        }
        if has_patterns && old.management_urls.is_empty() {
            return Err(config.error("a new broker.management_url needs a restart"));
        }
        Ok(())
    }
}
