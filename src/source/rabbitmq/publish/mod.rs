//! Sends archived messages back to RabbitMQ.

mod channel;
mod destination;
mod either;
mod envelope;
mod headers;
mod link_publisher;
mod link_session;
mod permissions;
mod publisher;
mod sections;
mod target;
mod unconfirmed;

use super::amqp::{Connector, QueueDepths};
use crate::archive::Archive;
use crate::archive::journal::Destination;
use crate::archive::record::Record;
use crate::config::{Config, ConfigError};
use crate::message::SourceKind;
use crate::replay::not_sent::NotSent;
use crate::replay::{Addressed, Depths, Monitor, Options, Past, Publish, Publisher, Route};
use destination::Destinations;
pub use target::Target;

pub struct Broker {
    connector: Connector,
    destinations: Destinations,
}

impl Broker {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let name = format!("dlq-sink replay ({})", config.environment);
        let connector = super::connector(config, &name)?;
        Ok(Broker { destinations: Destinations::new(config, &connector)?, connector })
    }
}

impl Publish for Broker {
    fn site(&self) -> (SourceKind, &str) {
        (SourceKind::RabbitMq, self.connector.config.vhost())
    }

    fn address(
        &self,
        archive: &Archive,
        record: &Record,
        _: Past,
        options: &Options,
    ) -> Result<Addressed, NotSent> {
        envelope::address(&self.connector, &self.destinations, archive, record, options)
    }

    fn inspect(&self, options: &Options, routes: &mut [Route]) {
        for route in &mut *routes {
            if let Destination::Exchange(name) = &route.to {
                route.subscribers =
                    self.destinations.subscribers(name).filter(|_| !name.is_empty());
            }
        }
        permissions::inspect(&self.connector, options, routes);
    }

    fn depths(&self) -> Box<dyn Depths> {
        Box::new(QueueDepths::new(&self.connector))
    }

    fn connect<'a>(
        &'a self,
        _: &Options,
        monitor: &'a Monitor,
    ) -> anyhow::Result<Box<dyn Publisher + 'a>> {
        Ok(Box::new(either::EitherPublisher::connect(&self.connector, monitor)?))
    }
}
