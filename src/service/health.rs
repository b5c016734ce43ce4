//! Whether each queue can drain, and if not, why: for `/healthz`, systemd, metrics and alerts.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::status::{QueueStatus, ServiceStatus};
use crate::archive::record::Place;
use crate::drain::{Status, Wait};
use crate::message::SourceKind;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trouble {
    Paused,
    DeliveryLimit,
    Store,
    Spool,
    Broker,
    Unavailable,
    Stalled,
    Starting,
}

impl Trouble {
    pub fn label(self) -> &'static str {
        match self {
            Trouble::Paused => "paused",
            Trouble::DeliveryLimit => "delivery_limit",
            Trouble::Store => "store",
            Trouble::Spool => "spool",
            Trouble::Broker => "broker",
            Trouble::Unavailable => "unavailable",
            Trouble::Stalled => "stalled",
            Trouble::Starting => "starting",
        }
    }

    pub fn explanation(self) -> &'static str {
        match self {
            Trouble::Paused => "paused after repeated returns; fix the cause, then send SIGUSR1",
            Trouble::DeliveryLimit => "waiting for its delivery limit to be lifted",
            Trouble::Store => "the store takes no writes",
            Trouble::Spool => "the spool is full or cannot be written",
            Trouble::Broker => "no connection to the broker",
            Trouble::Unavailable => "the queue is missing, or this user may not consume from it",
            Trouble::Stalled => "messages are waiting, and none arrives",
            Trouble::Starting => "starting",
        }
    }
}

impl ServiceStatus {
    pub fn trouble(&self, place: &Place, queue: &QueueStatus) -> Option<Trouble> {
        Some(match queue.status {
            Status::Draining => return queue.is_stalled().then_some(Trouble::Stalled),
            Status::WaitingForBroker => Trouble::Broker,
            Status::Unavailable => Trouble::Unavailable,
            Status::WaitingForStore => Trouble::Store,
            Status::WaitingForSpool => Trouble::Spool,
            Status::WaitingForLimit => Trouble::DeliveryLimit,
            Status::Paused { .. } => Trouble::Paused,
            _ if self.connection_error(place).is_some() => Trouble::Broker,
            Status::Starting | Status::Finished { .. } => Trouble::Starting,
        })
    }

    /// A line for each thing that keeps a queue from draining.
    pub fn complaints(&self) -> Vec<String> {
        let hung = self.unresponsive.then(|| "the daemon's loop does not answer".to_owned());
        let blind = self.undiscovered.iter().map(|((source, vhost), error)| {
            format!("cannot find the queues of {}: {}", locate(*source, vhost), one_line(error))
        });
        let queues = self.watched().filter_map(|(place, queue)| {
            let trouble = self.trouble(place, queue)?;
            let limit = queue.limit.as_ref().map(Wait::to_string);
            let error = match trouble {
                Trouble::DeliveryLimit => limit.as_ref(),
                Trouble::Broker => self.connection_error(place),
                Trouble::Store => self.store_error.as_ref().or(queue.error.as_ref()),
                Trouble::Spool | Trouble::Unavailable => queue.error.as_ref(),
                Trouble::Paused | Trouble::Stalled | Trouble::Starting => None,
            };
            let error = error.map(|error| format!(": {}", one_line(error))).unwrap_or_default();
            let Place { vhost, dlq, .. } = place;
            let why = trouble.explanation();
            let within = locate(place.source, vhost);
            Some(format!("{dlq:?} in {within}: {why}{error}"))
        });
        let crashed = self
            .crashed
            .iter()
            .map(|task| format!("the task {task} has crashed; restart the service"));
        hung.into_iter().chain(crashed).chain(blind).chain(queues).collect()
    }

    /// One line, for `systemctl status`.
    pub fn summary(&self) -> String {
        let mut troubles = BTreeMap::<_, usize>::new();
        for trouble in self.watched().filter_map(|(place, queue)| self.trouble(place, queue)) {
            *troubles.entry(trouble).or_default() += 1;
        }
        let all = self.watched().count();
        let troubled = troubles.values().sum::<usize>();
        let messages: u64 = self.queues.values().map(QueueStatus::messages).sum();
        let held: usize = self.queues.values().map(|queue| queue.held.len()).sum();

        let mut parts = vec![format!("Draining {} of {all} queues", all - troubled)];
        parts.extend(troubles.iter().map(|(why, count)| format!("{count}: {}", why.explanation())));
        parts.push(format!("{messages} messages archived"));
        parts.extend((held > 0).then(|| format!("{held} refused by the store")));
        let failing = self.tasks.iter().filter(|(_, ok)| !**ok);
        parts.extend(failing.map(|(task, _)| format!("{task} failed")));
        // Last, where it is easy to copy. /healthz has the command of every queue.
        let waiting = self.watched().filter(|(_, queue)| queue.status == Status::WaitingForLimit);
        let command = waiting.filter_map(|(_, queue)| queue.limit.as_ref()?.command.clone()).next();
        parts.extend(command.map(|command| format!("to lift a limit: {command}")));
        parts.join("; ")
    }

    fn connection_error(&self, place: &Place) -> Option<&String> {
        self.connections
            .get(&(place.source, place.vhost.clone()))
            .filter(|connection| !connection.connected)?
            .error
            .as_ref()
    }
}

fn locate(source: SourceKind, vhost: &str) -> String {
    match source {
        SourceKind::RabbitMq => source.locate(format_args!("{vhost:?}")),
        source => source.locate(vhost),
    }
}

/// With escapes for whatever a terminal would obey.
pub fn one_line(text: &str) -> String {
    let is_harmless = |c: char| "'\"\\".contains(c);
    text.chars()
        .map(|c| if is_harmless(c) { c.into() } else { c.escape_debug().to_string() })
        .join("")
}
