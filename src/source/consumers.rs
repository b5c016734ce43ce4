//! Lets one daemon drain every configured source, by handing each call to the one that it concerns.

use std::io;

use crossbeam_channel::Select;

use super::{AnyFlow, Command, kafka, rabbitmq, sqs};
use crate::archive::record::Place;
use crate::config::Config;
use crate::drain::machine::QueueId;
use crate::drain::{self, Source};
use crate::message::{Site, SourceKind};

type Core<'a> = drain::Core<'a, AnyFlow>;
type Consumer = Box<dyn Source<Flow = AnyFlow>>;

/// Each with its section. RabbitMQ's has none, and serves all vhosts.
pub struct Consumers(Vec<(Option<Site>, Consumer)>);

impl Consumers {
    /// Makes no connection yet.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let mut all: Vec<(_, Consumer)> = Vec::new();
        if config.drains_rabbitmq() {
            all.push((None, Box::new(rabbitmq::consume::Consumer::new(config)?)));
        }
        for cluster in kafka::Cluster::all(config)? {
            all.push((
                Some((SourceKind::Kafka, cluster.name.clone())),
                Box::new(kafka::consume::Consumer::new(cluster)),
            ));
        }
        for account in sqs::Account::all(config) {
            let section = (SourceKind::Sqs, account.name.clone());
            all.push((Some(section), Box::new(sqs::consume::Consumer::new(account))));
        }
        Ok(Consumers(all))
    }

    fn position(&self, place: &Place) -> Option<usize> {
        self.0.iter().position(|(section, _)| match section {
            Some((source, name)) => (*source, name) == (place.source, &place.vhost),
            None => place.source == SourceKind::RabbitMq,
        })
    }

    fn of(&mut self, id: QueueId, core: &Core) -> Option<&mut Consumer> {
        self.position(&core.place(id)).map(|at| &mut self.0[at].1)
    }

    fn each(&mut self, call: impl FnMut(&mut Consumer)) {
        self.0.iter_mut().map(|(_, consumer)| consumer).for_each(call);
    }
}

impl Source for Consumers {
    type Flow = AnyFlow;

    fn select<'a>(&'a self, select: &mut Select<'a>) {
        self.0.iter().for_each(|(_, consumer)| consumer.select(select));
    }

    fn take_inputs(&mut self, most: usize, core: &mut Core) {
        self.each(|consumer| consumer.take_inputs(most, core));
    }

    fn new_flow(&self, place: &Place, core: &Core) -> AnyFlow {
        match self.position(place) {
            Some(at) => self.0[at].1.new_flow(place, core),
            // The spool has batches of a source that is no longer configured. A flow that is never
            // connected only waits for their upload.
            None => AnyFlow::Kafka(kafka::consume::TopicFlow::new(Default::default()).into()),
        }
    }

    fn connect(&mut self, id: QueueId, core: &mut Core) -> io::Result<()> {
        let unknown = || io::Error::other("a new source needs a restart");
        self.of(id, core).ok_or_else(unknown)?.connect(id, core)
    }

    fn disconnect(&mut self, id: QueueId, core: &mut Core) {
        self.of(id, core).into_iter().for_each(|consumer| consumer.disconnect(id, core));
    }

    fn tick(&mut self, core: &mut Core) {
        self.each(|consumer| consumer.tick(core));
    }

    fn carry_out(&mut self, id: QueueId, command: Command, core: &mut Core) {
        if let Some(consumer) = self.of(id, core) {
            consumer.carry_out(id, command, core);
        }
    }

    fn flush(&mut self) {
        self.each(|consumer| consumer.flush());
    }

    fn reconfigure(&mut self, config: &Config) {
        self.each(|consumer| consumer.reconfigure(config));
    }

    fn close(&mut self) {
        self.each(|consumer| consumer.close());
    }

    fn hang_up(&mut self) {
        self.each(|consumer| consumer.hang_up());
    }

    fn is_connected(&self) -> bool {
        self.0.iter().any(|(_, consumer)| consumer.is_connected())
    }
}
