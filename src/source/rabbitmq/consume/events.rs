//! Turns what the reading threads report into events for each queue's flow.

use super::commands::notify_refusal;
use super::flow::{CutOff, Event, Refusal};
use super::reader::{ConnectionId, News};
use super::traffic::Traffic;
use super::{Consumer, Core};
use crate::drain::Notice;
use crate::drain::machine::{QueueId, Time};
use crate::message::SourceKind;
use crate::source::rabbitmq::amqp::Error;
use crate::source::rabbitmq::amqp::method::{Incoming, Method, NOT_FOUND};

impl Consumer {
    pub(super) fn take_news(&mut self, connection: ConnectionId, news: News, core: &mut Core) {
        let writer = &mut self.writers[connection];
        // A queue that has a link does not depend on this connection until that ends.
        let has_no_link = |id: &QueueId| !self.links.contains_key(id);
        match news {
            News::Traffic(traffic) => {
                for (channel, item) in traffic {
                    let writer = &mut self.writers[connection];
                    if let Traffic::Method(Incoming::ConnectionCloseOk) = item {
                        writer.hang_up();
                    } else if let Some(id) = writer.queue_on(channel) {
                        self.take_traffic(id, item, core);
                    }
                }
            }
            News::Up { sender, address, version, frame_max, channel_max } => {
                writer.attach(sender, channel_max);
                self.limits.connected_to(&version);
                self.protocols.connected_to(&version);
                self.judge_at = Time::ZERO;
                let vhost = &writer.vhost;
                tracing::info!(vhost, address, version, frame_max, "connected to the broker");
                core.notify(Notice::Connected { source: SourceKind::RabbitMq, vhost });
                let queues = writer.queues().into_iter().filter(has_no_link);
                queues.for_each(|id| core.tell(id, Event::Connected));
            }
            News::Down { address, error, failures, arriving_on } => {
                if matches!(error, Error::ConnectionClosed(_)) {
                    writer.send(0, &Method::connection_close_ok());
                    writer.flush();
                }
                let was_up = writer.is_up();
                writer.hang_up();
                let vhost = &writer.vhost;
                let queues = writer.queues();
                if !queues.is_empty() && (was_up || !core.shared.is_stopping()) {
                    let error = &error.to_string();
                    core.notify(Notice::Disconnected {
                        source: SourceKind::RabbitMq,
                        vhost,
                        address: &address,
                        error,
                        failures,
                    });
                }
                for id in queues.into_iter().filter(has_no_link) {
                    self.protocols.set_waiting(id, None);
                    let cut_off = match arriving_on {
                        Some((channel, cut_off)) if writer.queue_on(channel) == Some(id) => cut_off,
                        Some(_) => CutOff::InAnotherQueue,
                        None => CutOff::Unknown,
                    };
                    core.tell(id, Event::Disconnected(cut_off));
                    if core.until_empty && error.is_refusal() {
                        core.machine.retire_queue(id);
                    }
                }
            }
        }
    }

    pub(super) fn take_traffic(&mut self, id: QueueId, traffic: Traffic, core: &mut Core) {
        let event = match traffic {
            Traffic::Performative(_) => return,
            Traffic::Arriving => Event::Arriving,
            Traffic::Message(sizes, message) => {
                let bytes = sizes.weight();
                let large = sizes.is_large();
                Event::Delivered { tag: message.sequence, bytes, large, message: *message }
            }
            Traffic::Shed { tag, sizes, error } => {
                core.notify_spool_failed(id, &error);
                Event::Shed { tag, bytes: sizes.weight() }
            }
            Traffic::Method(method) => return self.take_method(id, method, core),
        };
        core.tell(id, event);
    }

    pub(super) fn opened(&mut self, id: QueueId, core: &mut Core) {
        self.limits.opened(id, core.place(id), core.now());
        self.judge_at = Time::ZERO;
        core.tell(id, Event::Opened);
    }

    pub(super) fn cancelled_by_broker(&mut self, id: QueueId, core: &mut Core) {
        let place = core.place(id);
        let (vhost, dlq) = (&place.vhost, &place.dlq);
        tracing::warn!(
            vhost,
            dlq,
            "the broker cancelled the consumer: it timed out, or the queue was deleted"
        );
        self.limits.forget(id);
        core.tell(id, Event::CancelledByBroker);
    }

    fn take_method(&mut self, id: QueueId, method: Incoming, core: &mut Core) {
        let queue = self.queues[&id];
        let place = &core.place(id);
        let event = match method {
            Incoming::ChannelOpenOk => return self.opened(id, core),
            Incoming::QueueDeclareOk { messages, .. } => {
                core.notify(Notice::Depth { place, messages });
                Event::Polled { depth: Some(messages) }
            }
            Incoming::FlowOk => Event::Polled { depth: None },
            Incoming::CancelOk => Event::Cancelled,
            Incoming::Cancel { consumer } if consumer == queue.consumer_tag().as_bytes() => {
                return self.cancelled_by_broker(id, core);
            }
            Incoming::ChannelCloseOk => Event::Closed,
            Incoming::ChannelClose(closing) => {
                self.writers[queue.connection].send(queue.channel, &Method::channel_close_ok());
                if closing.code == NOT_FOUND {
                    self.limits.forget(id);
                }
                if closing.refused_inspection() {
                    tracing::debug!(error = closing.text, "going on without the queue's depth");
                    Event::ClosedByBroker(Refusal::Inspection)
                } else {
                    notify_refusal(id, &closing, core);
                    Event::ClosedByBroker(if closing.refused_consumer() {
                        Refusal::Consumer
                    } else {
                        Refusal::Other
                    })
                }
            }
            _ => return,
        };
        core.tell(id, event);
    }
}
