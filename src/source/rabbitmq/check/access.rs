//! Tries what `run` will need of the broker: the login, and each queue.

use std::cell::LazyCell;

use super::{Examination, Limit};
use crate::check::{Note, Probe, QueueReport};
use crate::config::Selection;
use crate::message::Protocol;
use crate::source::rabbitmq::amqp::inspector::{Inspector, QueueType};
use crate::source::rabbitmq::amqp::method::NOT_FOUND;
use crate::source::rabbitmq::amqp::{Connector, Error};
use crate::source::rabbitmq::{amqp10, inherits_counts, speaks_amqp10};

impl Examination {
    /// Logs in, and fills in the depth and the problem of each queue that `run` would take.
    pub(super) fn try_vhost(&mut self, connector: &Connector, vhost: &str, selection: &Selection) {
        let result = Inspector::connect(connector, vhost).and_then(|mut inspector| {
            let tried = self.try_queues(&mut inspector, vhost, selection);
            tried.map_err(|error| (inspector.address.clone(), error))?;
            let address = &inspector.address;
            let version = inspector.broker_version();
            self.try_protocols(connector, vhost, version);
            Ok(format!("logged in to vhost {vhost:?} at {address}, RabbitMQ {version}"))
        });
        let explain = |(address, error): (String, Error)| {
            let advice = match error.is_refusal() {
                true => "check the user, its password and its permissions in this vhost",
                false => "check broker.url",
            };
            format!("cannot use vhost {vhost:?} at {address}: {error}; {advice}")
        };
        self.survey.probes.push(Probe::new("broker", result.map_err(explain)));
    }

    /// Adds the notes on protocols, and logs in over AMQP 1.0 if a queue needs that.
    fn try_protocols(&mut self, connector: &Connector, vhost: &str, version: &str) {
        let log_in = |node| amqp10::Connection::open(connector, node, vhost);
        let failure = LazyCell::new(|| connector.on_any_node(log_in).map(|it| it.close()).err());
        let queues = self.survey.queues.iter_mut();
        for queue in queues.filter(|queue| queue.vhost == vhost && queue.problem.is_none()) {
            let doubt = self.protocol_doubts.remove(&(vhost.to_owned(), queue.name.clone()));
            if let Some(text) = doubt.filter(|_| speaks_amqp10(version)) {
                let (vhost, queue) = (vhost.to_owned(), queue.name.clone());
                self.survey.notes.push(Note { vhost, queue, text });
            }
            if queue.protocol == Some(Protocol::Amqp10) {
                let explain = |error| format!("cannot read it over AMQP 1.0: {error}");
                queue.problem = failure.as_ref().map(explain);
            }
        }
    }

    fn try_queues(
        &mut self,
        inspector: &mut Inspector,
        vhost: &str,
        selection: &Selection,
    ) -> Result<(), Error> {
        let needs_lifting = self.inherits_counts || inherits_counts(inspector.broker_version());
        let queues = self.survey.queues.iter_mut();
        for queue in queues.filter(|queue| queue.vhost == vhost && queue.passed_over.is_none()) {
            inspect(inspector, queue)?;
            if !needs_lifting || queue.problem.is_some() {
                continue;
            }
            let limit = (self.limits.remove(&(vhost.to_owned(), queue.name.clone())))
                .unwrap_or_else(|| {
                    Limit::unknown(vhost, &queue.name, "the management API was not read")
                });
            if let Some(wait) = limit.wait(selection.limit_lifted.matches(&queue.name))
                && inspector.queue_type(&queue.name)? != QueueType::Classic
            {
                queue.problem = Some(wait.to_string());
            }
        }
        Ok(())
    }
}

fn inspect(inspector: &mut Inspector, queue: &mut QueueReport) -> Result<(), Error> {
    match inspector.refusal(&queue.name)? {
        Some(closing) if closing.code == NOT_FOUND => {
            queue.problem = Some(format!("{}; declare it or correct drain.queues", closing.text));
        }
        Some(closing) => {
            queue.problem = Some(format!("{}; give the user read permission", closing.text));
        }
        None => {
            let ready = inspector.depth(&queue.name)?.ok().map(|depth| depth.messages.into());
            queue.messages = ready.or(queue.messages);
        }
    }
    Ok(())
}
