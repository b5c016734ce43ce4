//! What each queue is for. The broker does not say, so it is told from the routes and the names.

use std::collections::{BTreeSet, HashMap};

use super::queue::{DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY, MESSAGE_TTL, Queue};
use super::routes::DeadLetterRoute;
use super::topology::Topology;
use crate::message::origin::queue_names::is_dead_end;

/// Where NServiceBus and Rebus put the failed messages of all their queues.
const SHARED_ERROR_QUEUE: &str = "error";
/// NServiceBus's own queues and exchanges, which it sets up as it needs them.
const NSERVICEBUS_PREFIX: &str = "nsb.";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// An application consumes from it.
    Work,
    /// Messages wait in it, to be dead-lettered back to work.
    Retry,
    DeadLetters,
    /// A stream, or a temporary queue.
    Other,
}

pub struct Roles<'a> {
    topology: &'a Topology,
    routes: HashMap<&'a str, DeadLetterRoute<'a>>,
    /// For each queue, the others whose dead letters may reach it.
    feeders: HashMap<&'a str, Vec<&'a Queue>>,
    has_delay_levels: bool,
}

impl<'a> Roles<'a> {
    pub fn new(topology: &'a Topology) -> Self {
        let has_delay_levels =
            topology.queues.keys().any(|name| name.starts_with(NSERVICEBUS_PREFIX));
        let mut roles =
            Roles { topology, routes: HashMap::new(), feeders: HashMap::new(), has_delay_levels };
        for queue in topology.queues.values() {
            let Some(found) = topology.routes.dead_letter_route(queue, &topology.queues) else {
                continue;
            };
            for target in found.queues.iter().filter(|target| **target != queue.name) {
                roles.feeders.entry(target).or_default().push(queue);
            }
            roles.routes.insert(&queue.name, found);
        }
        roles
    }

    pub fn dead_letter_route(&self, queue: &Queue) -> Option<&DeadLetterRoute<'a>> {
        self.routes.get(&*queue.name)
    }

    /// `drained`: the queues that `run` takes.
    pub fn of(&self, queue: &Queue, drained: &BTreeSet<&str>) -> Role {
        let is_consumed = queue.has_other_consumers();
        // A queue that only wait queues lead to is the work that they return to, if it shows signs.
        let looks_like_work = is_consumed || self.dead_letter_route(queue).is_some();
        let feeds_dead_letters = |feeder: &&Queue| !looks_like_work || !self.is_wait_queue(feeder);
        if drained.contains(&*queue.name) {
            Role::DeadLetters
        } else if queue.is_stream()
            || queue.is_temporary()
            || queue.name.starts_with(NSERVICEBUS_PREFIX)
        {
            Role::Other
        } else if self.is_wait_queue(queue) {
            Role::Retry
        } else if self.is_in_loop(queue) {
            Role::Work
        } else if !is_consumed && is_dead_end(queue.name.as_bytes())
            || self.feeders(queue).iter().any(feeds_dead_letters)
        {
            Role::DeadLetters
        } else {
            Role::Work
        }
    }

    /// Whether its dead letters go to a queue that sends them back, as in a retry loop.
    pub fn is_in_loop(&self, queue: &Queue) -> bool {
        let Some(found) = self.dead_letter_route(queue) else { return false };
        // Queues that share a route, as under one broad policy, only happen to reach each other.
        let mut feeders = self.feeders(queue).iter();
        feeders.any(|feeder| found.queues.contains(&*feeder.name) && route(feeder) != route(queue))
    }

    /// Whether its dead letters go to a work queue, as when each message brings its own TTL.
    pub fn feeds_work(&self, queue: &Queue) -> bool {
        let is_work = |target: &Queue| {
            let has_own_route =
                target.text(DEAD_LETTER_EXCHANGE).is_some() && route(target) != route(queue);
            let takes_failures = is_dead_end(target.name.as_bytes())
                || self
                    .feeders(target)
                    .iter()
                    .any(|feeder| feeder.name != queue.name && feeder.has_other_consumers());
            (has_own_route || target.has_other_consumers()) && !takes_failures
        };
        let targets = self.dead_letter_route(queue).into_iter().flat_map(|found| &found.queues);
        let others = targets.filter(|name| **name != queue.name);
        others.filter_map(|name| self.topology.queues.get(*name)).any(is_work)
    }

    /// Whether only wait queues lead to it, so that it may be their work with its consumers away.
    pub fn may_be_idle_work(&self, queue: &Queue) -> bool {
        !is_dead_end(queue.name.as_bytes())
            && self.feeders(queue).iter().all(|feeder| self.is_wait_queue(feeder))
    }

    /// Whether a framework moves its failed messages itself, and so needs no dead-lettering.
    pub fn has_error_queue(&self, queue: &Queue) -> bool {
        let is_rebus = || {
            self.topology.queues_reached("RebusDirect", Some(&queue.name)).contains(&&*queue.name)
        };
        self.topology.queues.contains_key(&format!("{}_error", queue.name))
            || self.is_nservicebus(queue)
            || self.has_shared_error_queue() && is_rebus()
    }

    /// Whether the vhost has an `error` queue that only frameworks can be filling.
    pub fn has_shared_error_queue(&self) -> bool {
        self.topology.queues.get(SHARED_ERROR_QUEUE).is_some_and(|it| self.feeders(it).is_empty())
    }

    /// It counts deliveries itself, and moves a message to the error queue before any limit would.
    pub fn is_nservicebus(&self, queue: &Queue) -> bool {
        let has_own_exchange =
            self.topology.queues_reached(&queue.name, None).contains(&&*queue.name);
        has_own_exchange && (self.has_delay_levels || self.has_shared_error_queue())
    }

    fn is_wait_queue(&self, queue: &Queue) -> bool {
        !queue.has_other_consumers() && (expires_onward(queue) || self.is_in_loop(queue))
    }

    /// The other queues whose dead letters may reach it.
    pub fn feeders(&self, queue: &Queue) -> &[&'a Queue] {
        self.feeders.get(&*queue.name).map_or(&[], Vec::as_slice)
    }
}

/// Whether it has a TTL and a dead-letter exchange.
pub fn expires_onward(queue: &Queue) -> bool {
    queue.limit(MESSAGE_TTL).is_some() && queue.text(DEAD_LETTER_EXCHANGE).is_some()
}

fn route(queue: &Queue) -> [Option<&str>; 2] {
    [DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY].map(|key| queue.text(key))
}
