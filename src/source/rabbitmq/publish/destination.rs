//! Decides where a record goes, and holds it back where it would never reach a handler.
//!
//! The record's bytes name the origin. Where they cannot tell, the broker's topology may.

use std::sync::{Mutex, OnceLock, PoisonError};

use foldhash::HashMap;
use itertools::Itertools;

use super::target::{Target, is_addressable};
use crate::archive::journal::Destination;
use crate::config::{Config, ConfigError, Selection};
use crate::message::amqp::death::Death;
use crate::message::diagnosis::Diagnosis;
use crate::message::origin::queue_names::{is_dead_end, is_dlq_of, is_wait};
use crate::replay::not_sent::{NotSent, Reason, list};
use crate::replay::{Depths, Options};
use crate::source::rabbitmq::amqp::{Connector, QueueDepths};
use crate::source::rabbitmq::management::Management;
use crate::source::rabbitmq::management::queue::{DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY};
use crate::source::rabbitmq::management::topology::Topology;

/// It asks the broker only when a message needs it, and then once.
pub struct Destinations {
    vhost: String,
    api: Option<Management>,
    drained: Option<Selection>,
    topology: OnceLock<Option<Topology>>,
    consumers: Mutex<(QueueDepths, HashMap<String, bool>)>,
}

/// How a message first came to its consumer, and where it is now.
pub struct Address<'a> {
    pub exchange: Option<&'a str>,
    pub routing_key: Option<&'a str>,
    pub dlq: &'a str,
    /// The exchange through which it came into the DLQ.
    pub dlx: &'a [u8],
}

impl Destinations {
    pub fn new(config: &Config, connector: &Connector) -> Result<Self, ConfigError> {
        let vhost = connector.config.vhost().to_owned();
        Ok(Destinations {
            api: Management::new(config.broker()?),
            drained: config.drain().ok().and_then(|drain| drain.vhosts().get(&vhost).cloned()),
            topology: OnceLock::new(),
            consumers: Mutex::new((QueueDepths::new(connector), HashMap::default())),
            vhost,
        })
    }

    pub fn choose(
        &self,
        options: &Options,
        diagnosis: &Diagnosis,
        address: &Address,
    ) -> Result<Destination, NotSent> {
        let to = match &options.target {
            Target::Queue(name) => Destination::Queue(name.clone()),
            Target::Exchange(name) => Destination::Exchange(name.clone()),
            Target::Origin => Destination::Queue(self.origin(diagnosis, address)?),
            Target::OriginalExchange => (address.exchange.filter(|name| is_addressable(name)))
                .map(|name| Destination::Exchange(name.to_owned()))
                .ok_or_else(|| {
                    Reason::NoDestination.because("nothing names its original exchange")
                })?,
        };
        let queues = match &to {
            _ if options.force => Vec::new(),
            Destination::Queue(queue) => vec![&**queue],
            Destination::Exchange(name) if name.is_empty() => Vec::from_iter(address.routing_key),
            Destination::Exchange(name)
                if name.as_bytes() == address.dlx
                    && address.exchange != Some(name)
                    && self.topology().is_none() =>
            {
                vec![address.dlq]
            }
            Destination::Exchange(name) => self.reached(name, address.routing_key),
        };
        if !queues.is_empty() && queues.iter().all(|queue| self.is_dlq(queue, address.dlq)) {
            let cause = format!("it would go to {}, which is a dead-letter queue", list(&queues));
            return Err(Reason::ToDlq.because(cause));
        }
        Ok(to)
    }

    /// Every queue that may get a message that is published there; `None` without the API.
    pub fn subscribers(&self, exchange: &str) -> Option<Vec<String>> {
        self.topology()?;
        Some(self.reached(exchange, None).into_iter().map(str::to_owned).collect())
    }

    /// Whether the queue of this death dead-letters into `dlq`; `None` if the topology does not say.
    pub fn leads_to(&self, death: &Death, dlq: &str) -> Option<bool> {
        let next = self.dead_letters_to(death);
        (!next.is_empty()).then(|| next.contains(&dlq))
    }

    fn origin(&self, diagnosis: &Diagnosis, address: &Address) -> Result<String, NotSent> {
        let origin = diagnosis.origin_queue.as_deref().filter(|name| is_addressable(name));
        let dlq = address.dlq;
        let queue = match (origin, diagnosis.origin_death, diagnosis.deaths.first()) {
            (Some(queue), Some(death), _) if !death.by_consumer() || is_wait(queue.as_bytes()) => {
                self.past_any_wait(queue, &death, diagnosis, dlq)?
            }
            (Some(queue), ..) => queue,
            (None, _, newest) => {
                let wait = newest.filter(|death| !death.by_consumer());
                // A work queue can be named like a wait queue.
                let work = wait.filter(|death| self.leads_to(death, dlq) == Some(true));
                let work = work
                    .and_then(|death| str::from_utf8(death.queue?).ok())
                    .filter(|queue| self.has_consumer(queue));
                let found = work.or_else(|| self.after_wait(wait?, diagnosis, dlq));
                found.map_or_else(|| self.only_subscriber(address), Ok)?
            }
        };
        Ok(queue.to_owned())
    }

    /// The bytes of a message that expired in a work queue are like those of one that waited for a
    /// retry and was then parked by its consumer.
    fn past_any_wait<'a>(
        &'a self,
        queue: &'a str,
        death: &Death,
        diagnosis: &Diagnosis,
        dlq: &str,
    ) -> Result<&'a str, NotSent> {
        let is_work = self.has_consumer(queue)
            || match self.leads_to(death, dlq) {
                // After an earlier death, the queue may be a DLQ that passes its messages on.
                Some(true) => {
                    diagnosis.deaths.len() <= 1
                        || death.by_consumer()
                        || is_dlq_of(dlq.as_bytes(), queue.as_bytes())
                }
                Some(false) => false,
                // Wait queues are seldom given a length.
                None => death.reason == Some(b"maxlen"),
            };
        let found = if is_work { Some(queue) } else { self.after_wait(death, diagnosis, dlq) };
        found.ok_or_else(|| {
            Reason::MayBeWaitQueue.because(format!(
                "it died in {queue}, which shows no consumer and may be a wait queue"
            ))
        })
    }

    /// The one work queue to which the queue of this death leads.
    fn after_wait(&self, death: &Death, diagnosis: &Diagnosis, dlq: &str) -> Option<&str> {
        let next = self.dead_letters_to(death).into_iter().exactly_one().ok()?;
        let has_passed_it_on = diagnosis
            .deaths
            .iter()
            .any(|it| it.queue == Some(next.as_bytes()) && !it.by_consumer());
        let may_be_work =
            !has_passed_it_on && !is_wait(next.as_bytes()) && !is_dead_end(next.as_bytes());
        ((may_be_work || self.has_consumer(next)) && !self.is_dlq(next, dlq)).then_some(next)
    }

    /// Spring AMQP records the exchange and the key, but not the queue.
    fn only_subscriber(&self, address: &Address) -> Result<&str, NotSent> {
        let unknown = "nothing names the queue that failed it";
        let Some(exchange) = address.exchange else {
            return Err(Reason::NoDestination.because(unknown));
        };
        let queues = self.reached(exchange, address.routing_key);
        // The queue that failed it may have lost its binding since, and left only healthy ones.
        let mut all = self.topology().into_iter().flat_map(|topology| topology.queues.keys());
        let only = match all.find(|queue| is_dlq_of(address.dlq.as_bytes(), queue.as_bytes())) {
            Some(owner) => queues.iter().find(|queue| *queue == owner),
            None => queues.iter().exactly_one().ok(),
        };
        only.copied().ok_or_else(|| {
            Reason::NoDestination.because(match queues.is_empty() {
                true => format!("{unknown}; it came through exchange {exchange}"),
                false => format!("{unknown}; exchange {exchange} delivers it to {}", list(&queues)),
            })
        })
    }

    fn dead_letters_to(&self, death: &Death) -> Vec<&str> {
        let route = || {
            let queue = self.topology()?.queues.get(str::from_utf8(death.queue?).ok()?)?;
            let own_key = death.routing_keys().next().and_then(|key| str::from_utf8(key).ok());
            let key = queue.text(DEAD_LETTER_KEY).or(own_key);
            Some(self.reached(queue.text(DEAD_LETTER_EXCHANGE)?, key))
        };
        route().unwrap_or_default()
    }

    fn reached(&self, exchange: &str, key: Option<&str>) -> Vec<&str> {
        let reached = |it| Topology::queues_reached(it, exchange, key);
        self.topology().map(reached).unwrap_or_default()
    }

    fn is_dlq(&self, queue: &str, own_dlq: &str) -> bool {
        let is_named = self.drained.as_ref().is_some_and(|it| it.queues.has_name(queue));
        let is_matched = || {
            self.drained
                .as_ref()
                .is_some_and(|it| it.queues.matches(queue) && !it.exclude.matches(queue))
        };
        // A name alone proves little: `payments.failed` may be a work queue.
        queue == own_dlq
            || is_named
            || is_dead_end(queue.as_bytes()) && (is_matched() || !self.has_consumer(queue))
    }

    /// Not if the broker does not say.
    fn has_consumer(&self, queue: &str) -> bool {
        let (depths, known) = &mut *self.consumers.lock().unwrap_or_else(PoisonError::into_inner);
        let ask = || depths.depth(queue, None).is_ok_and(|depth| depth.consumers > Some(0));
        *known.entry(queue.to_owned()).or_insert_with(ask)
    }

    fn topology(&self) -> Option<&Topology> {
        let read = || Topology::read(self.api.as_ref()?, &self.vhost, None).ok();
        self.topology.get_or_init(read).as_ref()
    }
}
