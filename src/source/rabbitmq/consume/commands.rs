//! Carries out the commands of each queue's flow, and passes on the verdicts of the limit guard and
//! the choices of protocol.

use std::time::Duration;

use super::flow::{Clearance, Command, Event, Refusal};
use super::limit_guard::Verdict;
use super::{Consumer, Core, Input, Queue, protocols};
use crate::drain::machine::QueueId;
use crate::drain::{self, Notice};
use crate::message::Protocol;
use crate::message::amqp::table::Table;
use crate::source::rabbitmq::CONSUMER_TAG_PREFIX;
use crate::source::rabbitmq::amqp::method::{
    ACCESS_REFUSED, Closing, Method, NOT_ALLOWED, NOT_FOUND,
};

/// The protocols and limits of all queues are judged this often, and whenever there is news of one.
const JUDGE_EVERY: Duration = Duration::from_millis(200);

impl Queue {
    /// Each consumer has a tag of its own: a quorum queue would take a reused one for the old one.
    pub(super) fn consumer_tag(&self) -> String {
        format!("{CONSUMER_TAG_PREFIX}{}", self.consumers)
    }
}

impl Consumer {
    pub(super) fn send(&mut self, id: QueueId, command: Command, core: &mut Core) {
        if let Command::SaveReturnCounts(counts) = &command {
            let result = core.shared.spool.save_state(core.path(id), counts);
            if let Err(error) = &result {
                core.notify_spool_failed(id, error);
            }
            return core.tell(id, Event::ReturnCountsSaved { ok: result.is_ok() });
        }
        if let Some(link) = self.links.get_mut(&id) {
            return link.carry_out(&command);
        }
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let writer = &mut self.writers[queue.connection];
        let place = core.place(id);
        let method = match command {
            Command::SaveReturnCounts(_) => return,
            Command::Open => {
                self.protocols.set_waiting(id, Some(core.now()));
                return self.open_sessions(core);
            }
            Command::Poll { inspect: true } => Method::inspect_queue(&place.dlq),
            Command::Poll { inspect: false } => Method::flow(),
            Command::Subscribe { prefetch } => {
                queue.consumers += 1;
                writer.send(queue.channel, &Method::qos(prefetch));
                Method::consume(&place.dlq, &queue.consumer_tag(), Table::default())
            }
            Command::Cancel => Method::cancel(&queue.consumer_tag()),
            Command::Ack { tag, multiple } => Method::ack(tag, multiple),
            Command::Close => Method::channel_close(),
        };
        writer.send(queue.channel, &method);
    }

    fn open_sessions(&mut self, core: &mut Core) {
        for (id, protocol) in self.protocols.take_decided(core.now(), core.shared.is_stopping()) {
            match protocol {
                Protocol::Amqp091 => self.open_channel(id, core),
                Protocol::Amqp10 => self.open_link(id, core),
            }
        }
    }

    fn open_channel(&mut self, id: QueueId, core: &mut Core) {
        let queue = self.queues[&id];
        let writer = &mut self.writers[queue.connection];
        // Asking anyway would end the connection for every other queue.
        if queue.channel > writer.channel_max {
            let text = format!("it allows {} channels; raise its channel_max", writer.channel_max);
            notify_refusal(id, &Closing { code: NOT_ALLOWED, text, cause: (0, 0) }, core);
            return core.tell(id, Event::ClosedByBroker(Refusal::Other));
        }
        writer.send(queue.channel, &Method::channel_open());
    }

    fn choose_protocols(&mut self, core: &mut Core) {
        self.open_sessions(core);
        if core.shared.is_stopping() {
            return self.abandon_unopened_links(core);
        }
        self.protocols.outdated().into_iter().for_each(|id| core.tell(id, Event::Outdated));
        let Some(question) = self.protocols.question(core.now()) else { return };
        let (api, inputs) = (self.api.clone(), self.inputs.0.clone());
        let unanswered = protocols::ask(&question, None);
        let ask =
            move || drop(inputs.send(Input::Consumers(protocols::ask(&question, api.as_deref()))));
        if drain::spawn("protocols", ask).is_err() {
            self.protocols.take(unanswered);
        }
    }

    /// Of all queues, unless that was done just now and there is no news.
    pub(super) fn judge(&mut self, core: &mut Core) {
        if core.now() >= self.judge_at {
            self.judge_at = core.now() + JUDGE_EVERY;
            self.choose_protocols(core);
            self.judge_limits(core);
        }
    }

    fn judge_limits(&mut self, core: &mut Core) {
        let now = core.now();
        for (id, verdict) in self.limits.new_verdicts(now) {
            let clearance = match &verdict {
                Verdict::Consume => Clearance::Granted,
                Verdict::Wait(wait) => {
                    core.notify(Notice::Limited { place: &core.place(id), wait });
                    Clearance::Limited
                }
                Verdict::Unavailable(closing) => {
                    notify_refusal(id, closing, core);
                    Clearance::Unavailable
                }
            };
            core.tell(id, Event::Judged(clearance));
        }
        for question in self.limits.questions(now) {
            let connector = self.connector.clone();
            let api = self.api.clone();
            let inputs = self.inputs.0.clone();
            let unanswered = question.unanswered();
            let ask = move || {
                drop(inputs.send(Input::Answered(question.ask(&connector, api.as_deref()))))
            };
            if drain::spawn("limits", ask).is_err() {
                self.limits.take(unanswered);
            }
        }
    }
}

pub(super) fn notify_refusal(id: QueueId, closing: &Closing, core: &mut Core) {
    let meaning = match closing.code {
        NOT_FOUND => "the queue is missing; declare it or correct drain.queues; retrying",
        ACCESS_REFUSED => "the broker refuses to let this user consume; retrying",
        _ => "the broker closed the channel; opening another",
    };
    core.notify(Notice::Refused { place: &core.place(id), error: &closing.to_string(), meaning });
}
