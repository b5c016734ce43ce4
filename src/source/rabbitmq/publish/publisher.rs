//! Gets messages to their destination, and gives a verdict on each.
//!
//! When the broker objects to a message it closes the channel, and the confirms of its neighbours
//! are lost. So each destination has its own channel, and a message that is unlike any accepted
//! so far travels alone.

use std::collections::VecDeque;
use std::io::Read;
use std::time::Duration;

use anyhow::{Context, anyhow};
use foldhash::HashMap;

use super::channel::{Channel, closed_on, exchange_for, lost, refusal};
use super::envelope::check_properties;
use crate::archive::journal::Destination;
use crate::message::Envelope;
use crate::message::amqp;
use crate::message::amqp::table::Table;
use crate::replay::monitor::Monitor;
use crate::replay::not_sent::{NotSent, Reason};
use crate::replay::{Addressed, Publisher, Sent, Verdict, wait_until};
use crate::source::rabbitmq::amqp::method::{Incoming, Method};
use crate::source::rabbitmq::amqp::publishing::{Publishing, Reply};
use crate::source::rabbitmq::amqp::{Connector, Error};

pub const CLOSE_PATIENCE: Duration = Duration::from_secs(2);

pub struct AmqpPublisher<'a> {
    connector: &'a Connector,
    monitor: &'a Monitor,
    connection: Publishing,
    /// In the order of their numbers, from 1. A number is never used twice, so no late frame meets the wrong channel.
    channels: Vec<Channel>,
    routes: HashMap<Destination, Result<usize, NotSent>>,
    /// The broker's limit on bodies cannot be asked for, only closed in on.
    largest_accepted: u64,
    smallest_refused: Option<(u64, NotSent)>,
    in_flight: usize,
    verdicts: VecDeque<(Destination, Sent, Verdict)>,
}

impl Publisher for AmqpPublisher<'_> {
    fn in_flight(&self) -> usize {
        self.in_flight
    }

    fn next_verdict(&mut self) -> Option<(Destination, Sent, Verdict)> {
        self.verdicts.pop_front()
    }

    fn send(&mut self, sent: Sent, message: &Addressed, body: &mut dyn Read) -> anyhow::Result<()> {
        let Envelope::Amqp(envelope) = &message.envelope else { unreachable!("`address` made it") };
        let (at, alone) = match self.admit(message, envelope, sent.size)? {
            Ok(admitted) => admitted,
            Err(not_sent) => {
                self.verdicts.push_back((message.to.clone(), sent, Err(not_sent)));
                return Ok(());
            }
        };
        let publish = Method::publish(&self.channels[at].exchange, &envelope.routing_key);
        let written =
            self.connection.publish(number_of(at), &publish, &envelope.properties, sent.size, body);
        if let Err(error) = written {
            // Half a message cannot be taken back. The broker discards it with the connection.
            self.verdicts.push_back((
                message.to.clone(),
                sent,
                Err(Reason::Unreadable.because(error)),
            ));
            return self.reconnect();
        }
        self.channels[at].unconfirmed.push(sent);
        self.in_flight += 1;
        if alone { self.settle() } else { self.take_waiting_replies() }
    }

    fn wait_until_in_flight(&mut self, most: usize) -> anyhow::Result<()> {
        wait_until(self, self.monitor, "the broker", |publisher| publisher.in_flight <= most)
    }

    fn listen(&mut self, patience: Duration) -> anyhow::Result<()> {
        self.connection.sender.flush();
        if let Ok(reply) = self.connection.replies.recv_timeout(patience) {
            self.take_reply(reply)?;
        }
        self.take_waiting_replies()
    }

    /// Only for the broker's log, which warns of connections that just drop.
    fn close(&mut self) {
        self.connection.method(0, &Method::connection_close());
        self.connection.sender.flush();
        let _ = self.connection.replies.recv_timeout(CLOSE_PATIENCE);
    }
}

impl<'a> AmqpPublisher<'a> {
    pub fn connect(connector: &'a Connector, monitor: &'a Monitor) -> anyhow::Result<Self> {
        Ok(AmqpPublisher {
            connector,
            monitor,
            connection: open(connector, monitor)?,
            channels: Vec::new(),
            routes: HashMap::default(),
            largest_accepted: 0,
            smallest_refused: None,
            in_flight: 0,
            verdicts: VecDeque::new(),
        })
    }

    fn settle(&mut self) -> anyhow::Result<()> {
        self.wait_until_in_flight(0)
    }

    /// Finds the message a channel. If it is to travel alone, that channel is then empty.
    fn admit(
        &mut self,
        message: &Addressed,
        envelope: &amqp::Envelope,
        size: u64,
    ) -> anyhow::Result<Result<(usize, bool), NotSent>> {
        if let Some((_, not_sent)) = self.smallest_refused.as_ref().filter(|it| size >= it.0) {
            return Ok(Err(not_sent.clone()));
        }
        loop {
            let at = match self.route(&message.to)? {
                Ok(at) => at,
                Err(not_sent) => return Ok(Err(not_sent)),
            };
            if let Err(not_sent) =
                check_properties(&envelope.properties, self.connection.max_properties_bytes())
            {
                return Ok(Err(not_sent));
            }
            let is_new = self.channels[at].is_first_with(&envelope.routing_key);
            let alone = is_new || message.send_alone || size > self.largest_accepted;
            if alone {
                self.settle()?;
            }
            if self.channels[at].closed.is_none() {
                return Ok(Ok((at, alone)));
            }
            self.routes.remove(&message.to);
        }
    }

    pub fn has_route(&self, to: &Destination) -> bool {
        self.routes.contains_key(to)
    }

    /// The channel to a destination. The first call opens it, and sets up its exchange.
    pub fn route(&mut self, to: &Destination) -> anyhow::Result<Result<usize, NotSent>> {
        if !self.has_route(to) {
            let route = self.open_channel(to)?;
            self.routes.insert(to.clone(), route);
        }
        Ok(self.routes[to].clone())
    }

    /// A queue is reached through a fanout exchange of its own: the message keeps its routing
    /// key, and neither that key nor `CC` can send a copy to another queue.
    fn open_channel(&mut self, to: &Destination) -> anyhow::Result<Result<usize, NotSent>> {
        if self.channels.len() + 2 > self.connection.channel_max.into() && !self.channels.is_empty()
        {
            self.reconnect()?;
        }
        let queue = match to {
            Destination::Queue(queue) => queue,
            Destination::Exchange(exchange) => return self.start_channel(to, exchange, &[]),
        };
        let exchange = exchange_for(queue);
        let setup =
            [Method::declare_fanout(&exchange, Table::default()), Method::bind(queue, &exchange)];
        let route = self.start_channel(to, &exchange, &setup)?;
        if route.is_err() && self.channels.len() < self.connection.channel_max.into() {
            // It was never bound, so the broker would never delete it.
            let _ = self.start_channel(to, "", &[Method::delete_unused_exchange(&exchange)])?;
        }
        Ok(route)
    }

    fn start_channel(
        &mut self,
        to: &Destination,
        exchange: &str,
        setup: &[Method],
    ) -> anyhow::Result<Result<usize, NotSent>> {
        let at = self.channels.len();
        self.channels.push(Channel::new(to, exchange));
        let opening = [Method::channel_open(), Method::confirm_select()];
        for (done, method) in opening.iter().chain(setup).enumerate() {
            self.connection.method(number_of(at), method);
            wait_until(self, self.monitor, "the broker", |it| {
                it.channels[at].replies > done || it.channels[at].closed.is_some()
            })?;
            if let Some(closing) = &self.channels[at].closed {
                return Ok(Err(refusal(closing)));
            }
        }
        Ok(Ok(at))
    }

    fn reconnect(&mut self) -> anyhow::Result<()> {
        self.settle()?;
        self.connection = open(self.connector, self.monitor)?;
        self.channels.clear();
        self.routes.retain(|_, route| route.is_err());
        self.largest_accepted = 0;
        Ok(())
    }

    fn take_waiting_replies(&mut self) -> anyhow::Result<()> {
        while let Ok(reply) = self.connection.replies.try_recv() {
            self.take_reply(reply)?;
        }
        Ok(())
    }

    fn take_reply(&mut self, reply: Reply) -> anyhow::Result<()> {
        let (number, method) = match reply {
            Reply::Ended(error) => return Err(self.lose_connection(&error)),
            Reply::Method(number, method) => (number, method),
            Reply::Returned(number, properties) => {
                if let Some(channel) = numbered(&mut self.channels, number) {
                    channel.unconfirmed.returned(&properties);
                }
                return Ok(());
            }
        };
        let Some(channel) = numbered(&mut self.channels, number) else { return Ok(()) };
        let before = self.verdicts.len();
        match method {
            Incoming::Confirm { tag, multiple, accepted } => {
                for (sent, verdict) in channel.unconfirmed.confirm(tag, multiple, accepted) {
                    self.largest_accepted = self.largest_accepted.max(sent.size);
                    self.verdicts.push_back((channel.to.clone(), sent, verdict));
                }
            }
            Incoming::ChannelClose(closing) => {
                self.connection.method(number, &Method::channel_close_ok());
                let not_sent = closed_on(channel.unconfirmed.len(), &closing);
                for sent in channel.unconfirmed.abandon() {
                    if not_sent.reason == Reason::OverBrokerLimit {
                        self.smallest_refused = Some((sent.size, not_sent.clone()));
                    }
                    self.verdicts.push_back((channel.to.clone(), sent, Err(not_sent.clone())));
                }
                if not_sent.reason == Reason::NoSuchDestination {
                    self.routes.insert(channel.to.clone(), Err(not_sent));
                }
                channel.closed = Some(closing);
            }
            _ => channel.replies += 1,
        }
        self.in_flight -= self.verdicts.len() - before;
        Ok(())
    }

    fn lose_connection(&mut self, error: &Error) -> anyhow::Error {
        let not_sent = lost(self.monitor, error);
        for channel in &mut self.channels {
            let lost = channel.unconfirmed.abandon();
            self.verdicts.extend(lost.map(|it| (channel.to.clone(), it, Err(not_sent.clone()))));
        }
        self.in_flight = 0;
        anyhow!("lost the broker: {error}")
    }
}

fn open(connector: &Connector, monitor: &Monitor) -> anyhow::Result<Publishing> {
    let told = monitor.clone();
    let connection = Publishing::open(connector, move |reason| told.set_blocked(reason));
    let connection = connection
        .with_context(|| format!("cannot reach the broker at {}", connector.address(0)))?;
    let socket = connection.sender.socket.clone();
    monitor.on_abort(move || socket.hang_up());
    Ok(connection)
}

fn number_of(channel: usize) -> u16 {
    channel as u16 + 1
}

fn numbered(channels: &mut [Channel], channel: u16) -> Option<&mut Channel> {
    channels.get_mut(usize::from(channel).checked_sub(1)?)
}
