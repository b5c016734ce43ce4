//! Sends each message over the protocol that it was read over.

use std::io::Read;
use std::time::Duration;

use super::link_publisher::LinkPublisher;
use super::publisher::AmqpPublisher;
use crate::archive::journal::Destination;
use crate::replay::{Addressed, Monitor, Publisher, Sent, Verdict};
use crate::source::rabbitmq::amqp::Connector;

/// Only one of the two has messages in flight at a time, which keeps them in order.
pub struct EitherPublisher<'a> {
    amqp091: AmqpPublisher<'a>,
    amqp10: LinkPublisher<'a>,
    uses_amqp10: bool,
}

impl<'a> EitherPublisher<'a> {
    pub fn connect(connector: &'a Connector, monitor: &'a Monitor) -> anyhow::Result<Self> {
        let amqp091 = AmqpPublisher::connect(connector, monitor)?;
        Ok(EitherPublisher {
            amqp091,
            amqp10: LinkPublisher::new(connector, monitor),
            uses_amqp10: false,
        })
    }

    fn current(&mut self) -> &mut dyn Publisher {
        if self.uses_amqp10 { &mut self.amqp10 } else { &mut self.amqp091 }
    }
}

impl Publisher for EitherPublisher<'_> {
    fn send(&mut self, sent: Sent, message: &Addressed, body: &mut dyn Read) -> anyhow::Result<()> {
        let is_amqp10 = message.envelope.amqp10().is_some();
        if is_amqp10 != self.uses_amqp10 {
            self.wait_until_in_flight(0)?;
            self.uses_amqp10 = is_amqp10;
        }
        // The exchange that leads to a queue alone is set up over 0-9-1 for both.
        if is_amqp10 && !self.amqp091.has_route(&message.to) {
            self.wait_until_in_flight(0)?;
        }
        if is_amqp10 && let Err(not_sent) = self.amqp091.route(&message.to)? {
            self.amqp10.refuse(&message.to, sent, not_sent);
            return Ok(());
        }
        self.current().send(sent, message, body)
    }

    fn in_flight(&self) -> usize {
        self.amqp091.in_flight() + self.amqp10.in_flight()
    }

    fn wait_until_in_flight(&mut self, most: usize) -> anyhow::Result<()> {
        self.current().wait_until_in_flight(most)
    }

    fn listen(&mut self, patience: Duration) -> anyhow::Result<()> {
        self.current().listen(patience)
    }

    fn next_verdict(&mut self) -> Option<(Destination, Sent, Verdict)> {
        self.amqp091.next_verdict().or_else(|| self.amqp10.next_verdict())
    }

    fn close(&mut self) {
        self.amqp10.close();
        self.amqp091.close();
    }
}
