//! Where dead letters come from and go back to, with a folder for each source.
//!
//! The rest of the program reaches a source through what this file exports, and through three seams:
//! [`crate::message::Envelope`], [`crate::drain::Source`] and [`crate::replay::Publish`].

mod any_flow;
mod consumers;
mod discovery;
mod kafka;
mod rabbitmq;
mod reachability;
#[cfg(test)]
mod simulated;
mod sqs;

use std::sync::Arc;
use std::time::Duration;

use crate::check::{FixMode, Survey};
use crate::config::{Config, ConfigError};
use crate::replay::Publish;
pub use any_flow::{AnyFlow, Command};
pub use consumers::Consumers;
pub use discovery::{Discovery, queues_to_empty};
pub use rabbitmq::check::STATISTICS_PATIENCE;
pub use rabbitmq::publish::Target;

/// One for RabbitMQ and one for each section, as far as they are configured. It makes no connection yet.
pub fn publishing(config: &Config) -> anyhow::Result<Vec<Arc<dyn Publish>>> {
    let mut all: Vec<Arc<dyn Publish>> = Vec::new();
    if config.uses_rabbitmq() {
        all.push(Arc::new(rabbitmq::publish::Broker::new(config)?));
    }
    for cluster in kafka::Cluster::all(config)? {
        all.push(Arc::new(kafka::publish::Topics::new(cluster)));
    }
    for account in sqs::Account::all(config) {
        all.push(Arc::new(sqs::publish::Queues::new(account)));
    }
    Ok(all)
}

/// A [`survey`], after the fixes if they are asked for, and a test of each login and queue.
pub fn examine(config: &Config, mode: FixMode) -> Result<Survey, ConfigError> {
    with_sections(config, true, || rabbitmq::check::examine(config, mode))
}

/// The queues that `run` would take, their depths and the findings, as far as the brokers say.
///
/// It only reads, and waits no longer than `patience` for new queues to report their policies. A
/// broker that does not answer is a failed probe, not an error.
pub fn survey(config: &Config, patience: Duration) -> Result<Survey, ConfigError> {
    with_sections(config, false, || rabbitmq::check::survey(config, patience))
}

fn with_sections(
    config: &Config,
    tries_permissions: bool,
    of_rabbitmq: impl FnOnce() -> Result<Survey, ConfigError>,
) -> Result<Survey, ConfigError> {
    let clusters = kafka::Cluster::all(config)?;
    let mut survey = if config.drains_rabbitmq() { of_rabbitmq()? } else { Survey::default() };
    clusters.iter().for_each(|cluster| kafka::check::examine(cluster, &mut survey));
    for account in sqs::Account::all(config) {
        sqs::check::examine(&account, &config.check.ignore, tries_permissions, &mut survey);
    }
    Ok(survey)
}
