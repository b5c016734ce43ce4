//! Keeps each queue's choice of protocol current. Another thread asks the management API.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use crate::archive::record::Place;
use crate::config::{Config, ConfigError, Selection};
use crate::drain::machine::{QueueId, Time};
use crate::message::Protocol;
use crate::source::rabbitmq::management::Management;
use crate::source::rabbitmq::management::roles::Roles;
use crate::source::rabbitmq::management::topology::Topology;
use crate::source::rabbitmq::protocol_choice::{Choice, Choices, Feeders, feeders};
use crate::source::rabbitmq::speaks_amqp10;

/// How long a new queue waits for the management API, before it goes by what is remembered.
const API_PATIENCE: Duration = Duration::from_secs(10);
/// How often it is asked meanwhile. It shows a new consumer only with the next statistics.
const UNSURE_INTERVAL: Duration = Duration::from_secs(2);
/// Routes cost the broker more, so once the consumers are known they are read at one look in so many.
const LOOKS_BETWEEN_ROUTES: u32 = 4;

pub type Question = Vec<(QueueId, Arc<Place>)>;
/// Without feeders where the API could not be read.
pub type Answer = Vec<(QueueId, Option<Feeders>)>;

pub struct Protocols {
    choices: Choices,
    selections: BTreeMap<String, Selection>,
    has_api: bool,
    /// Some node is known to speak AMQP 1.0.
    has_choice: bool,
    interval: Duration,
    queues: HashMap<QueueId, Queue>,
    is_busy: bool,
    asked_at: Time,
}

struct Queue {
    place: Arc<Place>,
    was_answered: bool,
    /// Nothing was remembered, and it has had neither a clear answer nor a session.
    is_unsure: bool,
    /// Since when it has wanted to open a session.
    waiting_since: Option<Time>,
    in_use: Option<Protocol>,
}

impl Protocols {
    pub fn new(config: &Config, has_api: bool) -> Result<Self, ConfigError> {
        let drain = config.drain()?;
        Ok(Protocols {
            choices: Choices::load(config)?,
            selections: drain.vhosts().clone(),
            has_api,
            has_choice: false,
            interval: drain.discovery_interval,
            queues: HashMap::new(),
            is_busy: false,
            asked_at: Time::ZERO,
        })
    }

    pub fn set_selections(&mut self, selections: BTreeMap<String, Selection>) {
        self.selections = selections;
    }

    pub fn connected_to(&mut self, version: &str) {
        self.has_choice |= speaks_amqp10(version);
    }

    pub fn add(&mut self, id: QueueId, place: Arc<Place>) {
        let is_unsure = *self.choices.of(&place.vhost, &place.dlq) == Choice::default();
        self.queues.insert(
            id,
            Queue { place, was_answered: false, is_unsure, waiting_since: None, in_use: None },
        );
    }

    pub fn forget(&mut self, id: QueueId) {
        self.queues.remove(&id);
    }

    /// Since when the queue wants to open a session; `None` if it no longer does.
    pub fn set_waiting(&mut self, id: QueueId, since: Option<Time>) {
        self.queues.entry(id).and_modify(|it| (it.waiting_since, it.in_use) = (since, None));
    }

    /// The queues that may now open their sessions. With `hurry`, none waits for the API.
    pub fn take_decided(&mut self, now: Time, hurry: bool) -> Vec<(QueueId, Protocol)> {
        let decided = self.queues.iter().filter(|(_, queue)| {
            let is_known = queue.was_answered && !queue.is_unsure || !self.needs_api(queue);
            queue
                .waiting_since
                .is_some_and(|since| is_known || hurry || now >= since + API_PATIENCE)
        });
        let decided = decided.map(|(&id, queue)| (id, self.protocol(queue))).collect_vec();
        for &(id, protocol) in &decided {
            self.queues.entry(id).and_modify(|it| {
                (it.waiting_since, it.in_use, it.is_unsure) = (None, Some(protocol), false)
            });
        }
        decided
    }

    /// The queues whose session is over another protocol than it should be.
    pub fn outdated(&self) -> Vec<QueueId> {
        let is_outdated = |queue: &Queue| queue.in_use.is_some_and(|it| it != self.protocol(queue));
        self.queues.iter().filter(|(_, queue)| is_outdated(queue)).map(|(&id, _)| id).collect()
    }

    /// One at a time: each must be followed by [`Protocols::take`].
    pub fn question(&mut self, now: Time) -> Option<Question> {
        let unset = || self.queues.iter().filter(|(_, queue)| self.needs_api(queue));
        let pauses = unset().map(|(_, queue)| match queue.was_answered {
            false => Duration::ZERO,
            true if queue.is_unsure && queue.waiting_since.is_some() => {
                UNSURE_INTERVAL.min(self.interval)
            }
            true if self.choices.of(&queue.place.vhost, &queue.place.dlq).awaits_consumers() => {
                self.interval
            }
            true => self.interval * LOOKS_BETWEEN_ROUTES,
        });
        if self.is_busy || now < self.asked_at + pauses.min()? {
            return None;
        }
        let question = unset().map(|(&id, queue)| (id, queue.place.clone())).collect();
        (self.is_busy, self.asked_at) = (true, now);
        Some(question)
    }

    pub fn take(&mut self, answer: Answer) {
        self.is_busy = false;
        let mut changed = Vec::new();
        for (id, feeders) in answer {
            let Some(queue) = self.queues.get_mut(&id) else { continue };
            queue.was_answered = true;
            let (Some(feeders), Place { vhost, dlq, .. }) = (feeders, &*queue.place) else {
                continue;
            };
            let before = self.choices.of(vhost, dlq).protocol();
            if self.choices.learn(vhost, dlq, feeders) {
                changed.push(queue.place.clone());
            }
            let choice = self.choices.of(vhost, dlq);
            queue.is_unsure &= choice.awaits_consumers();
            if choice.protocol() != before {
                tracing::info!(vhost, dlq, "its consumers now use {}", choice.protocol());
            }
        }
        if !changed.is_empty() {
            self.choices.save(changed.iter().map(|place| (&*place.vhost, &*place.dlq)));
        }
    }

    fn setting(&self, queue: &Queue) -> Option<Protocol> {
        self.selections.get(&queue.place.vhost)?.protocol(&queue.place.dlq)
    }

    fn needs_api(&self, queue: &Queue) -> bool {
        self.has_api && self.has_choice && self.setting(queue).is_none()
    }

    fn protocol(&self, queue: &Queue) -> Protocol {
        let Place { vhost, dlq, .. } = &*queue.place;
        self.setting(queue).unwrap_or_else(|| self.choices.of(vhost, dlq).protocol())
    }
}

/// Without `api`, the answer to use if no thread can be started to ask.
pub fn ask(question: &Question, api: Option<&Management>) -> Answer {
    let mut answer = Answer::new();
    for (vhost, queues) in question.iter().into_group_map_by(|(_, place)| &place.vhost) {
        let topology = api.and_then(|api| Topology::read(api, vhost, None).ok());
        let known = topology.as_ref().map(|topology| (topology, Roles::new(topology)));
        answer.extend(queues.into_iter().map(|(id, place)| {
            (*id, known.as_ref().map(|(topology, roles)| feeders(topology, roles, &place.dlq)))
        }));
    }
    answer
}
