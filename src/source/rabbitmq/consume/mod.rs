//! Takes dead letters from RabbitMQ, with a connection for each vhost and a channel for each queue.
//!
//! A [`reader`] thread puts messages together from frames ([`assembly`]). Each queue's [`flow`]
//! decides what to ask for and what to acknowledge, and a [`writer`] sends that. A queue whose consumers
//! use AMQP 1.0 ([`protocols`]) has a [`link`] in place of its channel.

mod assembly;
mod commands;
mod events;
mod flow;
mod limit_guard;
mod link;
mod protocols;
mod reader;
mod traffic;
mod writer;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Select, Sender};

use super::amqp::Connector;
use super::amqp::method::Method;
use super::management::Management;

use crate::archive::record::Place;
use crate::config::Config;
use crate::drain::machine::{QueueId, Time};
use crate::drain::{self, Source};
use crate::source::{self, AnyFlow};
use flow::CutOff;
pub use flow::{Command, Event, QueueFlow};
use limit_guard::{Answer, LimitGuard};
use link::{Link, LinkId, LinkNews};
use protocols::Protocols;
use reader::{Channels, ConnectionId, News, Reconnector};
use writer::Writer;

type Core<'a> = drain::Core<'a, AnyFlow>;

pub struct Consumer {
    connector: Connector,
    api: Option<Arc<Management>>,
    delivery_limit: u32,
    /// By [`ConnectionId`].
    writers: Vec<Writer>,
    queues: HashMap<QueueId, Queue>,
    /// Of the queues whose present session is over AMQP 1.0.
    links: HashMap<QueueId, Link>,
    last_link: LinkId,
    protocols: Protocols,
    limits: LimitGuard,
    judge_at: Time,
    inputs: (Sender<Input>, Receiver<Input>),
}

#[derive(Clone, Copy)]
struct Queue {
    connection: ConnectionId,
    channel: u16,
    /// How many consumers it has had.
    consumers: u64,
}

/// The memory behind it is bounded by the daemon's budget.
pub enum Input {
    Connection(ConnectionId, News),
    Link(QueueId, LinkId, LinkNews),
    Answered(Answer),
    Consumers(protocols::Answer),
}

impl Consumer {
    /// Makes no connection yet.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let broker = config.broker()?;
        let drain = config.drain()?;
        let api = Management::new(broker).map(Arc::new);
        Ok(Consumer {
            connector: super::connector(config, &format!("dlq-sink {}", config.environment))?,
            limits: LimitGuard::new(
                api.is_some(),
                drain.discovery_interval,
                drain.vhosts().clone(),
            ),
            links: HashMap::new(),
            last_link: 0,
            protocols: Protocols::new(config, api.is_some())?,
            api,
            delivery_limit: drain.delivery_limit,
            writers: Vec::new(),
            queues: HashMap::new(),
            judge_at: Time::ZERO,
            inputs: crossbeam_channel::unbounded(),
        })
    }

    fn connection_to(&mut self, vhost: &str, core: &Core) -> io::Result<ConnectionId> {
        if let Some(id) = self.writers.iter().position(|writer| writer.vhost == vhost) {
            return Ok(id);
        }
        let id = self.writers.len();
        let channels = Channels::default();
        let writer = Writer::new(vhost, channels.clone(), self.connector.config.heartbeat);
        let reconnector = Reconnector {
            id,
            vhost: vhost.to_owned(),
            connector: self.connector.clone(),
            channels,
            shared: core.shared.clone(),
            inputs: self.inputs.0.clone(),
        };
        drain::spawn("connection", move || reconnector.run())?;
        self.writers.push(writer);
        Ok(id)
    }
}

impl Source for Consumer {
    type Flow = AnyFlow;

    fn select<'a>(&'a self, select: &mut Select<'a>) {
        select.recv(&self.inputs.1);
    }

    fn take_inputs(&mut self, most: usize, core: &mut Core) {
        for input in self.inputs.1.clone().try_iter().take(most) {
            match input {
                Input::Connection(connection, news) => self.take_news(connection, news, core),
                Input::Link(id, link, news) => self.take_link_news(id, link, news, core),
                Input::Consumers(answer) => {
                    self.protocols.take(answer);
                    self.judge_at = Time::ZERO;
                }
                Input::Answered(answer) => {
                    self.limits.take(answer);
                    self.judge_at = Time::ZERO;
                }
            }
        }
    }

    fn new_flow(&self, place: &Place, core: &Core) -> Self::Flow {
        let counts = core.shared.spool.load_state(&place.path());
        let forget_after = self.connector.config.heartbeat * 4;
        let rng = &mut fastrand::Rng::new();
        AnyFlow::RabbitMq(
            QueueFlow::new(counts, self.delivery_limit, forget_after, core.now(), rng).into(),
        )
    }

    fn connect(&mut self, id: QueueId, core: &mut Core) -> io::Result<()> {
        if !self.queues.contains_key(&id) {
            let connection = self.connection_to(&core.place(id).vhost, core)?;
            let channel = self.writers[connection].add(id, core.path(id).clone());
            self.queues.insert(id, Queue { connection, channel, consumers: 0 });
            self.protocols.add(id, core.place(id));
            if self.writers[connection].is_up() {
                core.tell(id, Event::Connected);
            }
        }
        Ok(())
    }

    fn disconnect(&mut self, id: QueueId, core: &mut Core) {
        if let Some(Queue { connection, channel, .. }) = self.queues.remove(&id) {
            self.writers[connection].remove(channel);
            self.links.remove(&id);
            self.protocols.forget(id);
            self.limits.forget(id);
            core.tell(id, Event::Disconnected(CutOff::InAnotherQueue));
        }
    }

    fn tick(&mut self, core: &mut Core) {
        self.judge(core);
    }

    fn carry_out(&mut self, id: QueueId, command: source::Command, core: &mut Core) {
        if let (source::Command::RabbitMq(command), Some(AnyFlow::RabbitMq(flow))) =
            (command, core.machine.flow_mut(id))
            && flow.confirm(&command)
        {
            self.send(id, command, core);
        }
    }

    fn flush(&mut self) {
        self.writers.iter_mut().for_each(Writer::flush);
        self.links.values_mut().for_each(Link::flush);
    }

    fn reconfigure(&mut self, config: &Config) {
        if let Ok(drain) = config.drain() {
            self.limits.set_selections(drain.vhosts().clone());
            self.protocols.set_selections(drain.vhosts().clone());
        }
    }

    fn close(&mut self) {
        self.writers.iter_mut().for_each(|writer| writer.send(0, &Method::connection_close()));
        self.flush();
    }

    fn hang_up(&mut self) {
        self.writers.iter_mut().for_each(Writer::hang_up);
        self.links.values().for_each(Link::hang_up);
    }

    fn is_connected(&self) -> bool {
        self.writers.iter().any(Writer::is_up)
    }
}
