//! RabbitMQ: [`consume`], [`publish`], [`discover`] and [`check`], on top of clients for [`amqp`]
//! 0-9-1, for [`amqp10`] and for the [`management`] API.

mod amqp;
mod amqp10;
pub mod check;
pub mod consume;
pub mod discover;
mod management;
mod protocol_choice;
pub mod publish;

use itertools::Itertools;

use crate::config::{Config, ConfigError};
use amqp::Connector;

/// How the tag of each of our consumers starts.
const CONSUMER_TAG_PREFIX: &str = "dlq-sink-";

/// The handle of each of our AMQP 1.0 consumers, which the broker shows as its tag. It is the highest
/// that the broker allows by default, and other clients count up from 0.
const CONSUMER_HANDLE: u32 = 255;

/// `name` is shown in the broker's list of connections.
fn connector(config: &Config, name: &str) -> Result<Connector, ConfigError> {
    Connector::new(config.broker()?, name).map_err(|problem| config.error(problem))
}

/// Whether a broker of this version lets a dead letter's delivery count carry over into its DLQ.
fn inherits_counts(version: &str) -> bool {
    is_at_least(version, (4, 3))
}

/// Before 4.0, a plugin converted every AMQP 1.0 message to 0-9-1.
fn speaks_amqp10(version: &str) -> bool {
    is_at_least(version, (4, 0))
}

/// A version that cannot be read is taken for a new one.
fn is_at_least(version: &str, least: (u32, u32)) -> bool {
    let numbers = version.split(|c: char| !c.is_ascii_digit()).map(str::parse::<u32>);
    match numbers.take(2).collect_tuple() {
        Some((Ok(major), Ok(minor))) => (major, minor) >= least,
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::inherits_counts;

    #[test]
    fn counts_are_inherited_from_4_3_on() {
        for version in ["4.3.0", "4.3.0-rc.1", "4.10.2", "5.0.0", "4.3", "", "tanzu"] {
            assert!(inherits_counts(version), "{version}");
        }
        for version in ["3.13.7", "4.0.9", "4.2.9+1.gabc"] {
            assert!(!inherits_counts(version), "{version}");
        }
    }
}
