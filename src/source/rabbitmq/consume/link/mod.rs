//! Reads a queue over AMQP 1.0. Its flow is the same as over 0-9-1, and cannot tell the difference.
//!
//! Each session of the flow gets a connection with one link. The broker allows a connection only 64
//! sessions, interleaves their messages, and ends it over a message that it cannot convert.

mod assembly;
mod credit;
mod reader;

use std::time::{Duration, Instant};

use fe2o3_amqp_types::performatives::{Close, End, Performative};

use super::commands::notify_refusal;
use super::flow::{Command, CutOff, Event, Refusal};
use super::traffic::Traffic;
use super::writer::WRITE_TIMEOUT;
use super::{Consumer, Core, Input};
use crate::drain::machine::QueueId;
use crate::drain::{self, Notice};
use crate::source::rabbitmq::amqp::{Error, Sender};
use crate::source::rabbitmq::amqp10::frame::{put, put_heartbeat};
use credit::{Answer, Credit};
use reader::Reader;

/// Tells a link's news from those of an earlier link of its queue.
pub type LinkId = u64;

pub struct Link {
    id: LinkId,
    /// `None` while it is being opened.
    open: Option<OpenLink>,
}

/// Dropping it ends the connection, and with it the reading thread.
pub struct OpenLink {
    sender: Sender,
    credit: Credit,
    heartbeat: Duration,
    last_heartbeat: Instant,
    /// We have asked for the end of the session...
    is_ending: bool,
    /// ...and the broker has answered, so it has taken every acknowledgement.
    has_ended: bool,
}

pub enum LinkNews {
    Up {
        link: Box<OpenLink>,
        address: String,
        version: String,
    },
    Traffic(Vec<Traffic>),
    /// Always the last.
    Down {
        address: String,
        error: Error,
        cut_off: CutOff,
    },
}

impl Link {
    pub fn carry_out(&mut self, command: &Command) {
        let Some(link) = &mut self.open else { return };
        if matches!(command, Command::Close) {
            link.is_ending = true;
            // Without this, the management API lists the consumer for minutes more.
            put(&mut link.sender, &link.credit.detach());
            put(&mut link.sender, &End { error: None });
        } else if let Some(disposition) = link.credit.carry_out(command) {
            put(&mut link.sender, &disposition);
        }
    }

    pub fn flush(&mut self) {
        let Some(link) = &mut self.open else { return };
        if let Some(flow) = link.credit.next_flow().filter(|_| !link.is_ending) {
            put(&mut link.sender, &flow);
        }
        if link.last_heartbeat.elapsed() >= link.heartbeat / 2 {
            link.last_heartbeat = Instant::now();
            put_heartbeat(&mut link.sender);
        }
        if link.sender.flush().is_err() {
            link.sender.hang_up();
        }
    }

    /// The reading thread then fails to read, and reports the end of the connection.
    pub fn hang_up(&self) {
        self.open.iter().for_each(|link| link.sender.hang_up());
    }
}

impl Drop for OpenLink {
    fn drop(&mut self) {
        self.sender.hang_up();
    }
}

impl Consumer {
    pub(super) fn open_link(&mut self, id: QueueId, core: &mut Core) {
        self.last_link += 1;
        let (link, inputs) = (self.last_link, self.inputs.0.clone());
        let reader = Reader {
            connector: self.connector.clone(),
            first_node: link as usize,
            place: core.place(id),
            shared: core.shared.clone(),
        };
        let read = move || reader.run(&|news| _ = inputs.send(Input::Link(id, link, news)));
        match drain::spawn("link", read) {
            Ok(()) => _ = self.links.insert(id, Link { id: link, open: None }),
            Err(_) => core.tell(id, Event::ClosedByBroker(Refusal::Other)),
        }
    }

    /// For a daemon that is stopping: only their threads could end those, and the broker may keep them waiting.
    pub(super) fn abandon_unopened_links(&mut self, core: &mut Core) {
        for (id, _) in self.links.extract_if(|_, link| link.open.is_none()) {
            core.tell(id, Event::Disconnected(CutOff::InAnotherQueue));
        }
    }

    pub(super) fn take_link_news(
        &mut self,
        id: QueueId,
        from: LinkId,
        news: LinkNews,
        core: &mut Core,
    ) {
        let Some(link) = self.links.get_mut(&id).filter(|link| link.id == from) else { return };
        match news {
            LinkNews::Up { link: open, address, version } => {
                let _ = open.sender.set_timeout(Some(WRITE_TIMEOUT));
                link.open = Some(*open);
                let place = core.place(id);
                let (vhost, dlq) = (&place.vhost, &place.dlq);
                tracing::info!(vhost, dlq, address, "reading the queue over AMQP 1.0");
                self.limits.connected_to(&version);
                self.opened(id, core);
            }
            LinkNews::Traffic(traffic) => {
                for item in traffic {
                    self.take_link_traffic(id, item, core);
                }
            }
            LinkNews::Down { address, error, cut_off } => {
                self.end_link(id, &address, &error, cut_off, core);
            }
        }
    }

    fn take_link_traffic(&mut self, id: QueueId, traffic: Traffic, core: &mut Core) {
        let Some(link) = self.links.get_mut(&id).and_then(|link| link.open.as_mut()) else {
            return;
        };
        let performative = match traffic {
            Traffic::Performative(performative) => *performative,
            delivery => {
                if matches!(delivery, Traffic::Message(..) | Traffic::Shed { .. }) {
                    link.credit.note_delivery();
                }
                return self.take_traffic(id, delivery, core);
            }
        };
        match performative {
            Performative::Flow(flow) => {
                let Answer { cancelled, depth } = link.credit.take_flow(&flow);
                if let Some(messages) = depth {
                    core.notify(Notice::Depth { place: &core.place(id), messages });
                    core.tell(id, Event::Polled { depth });
                }
                if cancelled {
                    core.tell(id, Event::Cancelled);
                }
            }
            // RabbitMQ 4.3 has released the messages, after its consumer timeout.
            Performative::Disposition(_) => self.cancelled_by_broker(id, core),
            Performative::End(_) => {
                link.has_ended = link.is_ending;
                put(&mut link.sender, &Close { error: None });
            }
            _ => {}
        }
    }

    fn end_link(
        &mut self,
        id: QueueId,
        address: &str,
        error: &Error,
        cut_off: CutOff,
        core: &mut Core,
    ) {
        let link = self.links.remove(&id).and_then(|link| link.open);
        let place = &core.place(id);
        let is_up = self.writers[self.queues[&id].connection].is_up();
        match (link, error) {
            (Some(link), _) if link.has_ended => core.tell(id, Event::Closed),
            (_, Error::ChannelClosed(closing)) => {
                self.limits.forget(id);
                notify_refusal(id, closing, core);
                core.tell(id, Event::ClosedByBroker(Refusal::Other));
            }
            (link, error) => {
                let meaning = match link {
                    Some(_) => {
                        "lost the AMQP 1.0 connection; retrying. If the broker's log shows a message that it \
                                cannot convert, list this queue in drain.amqp_0_9_1"
                    }
                    None => "no AMQP 1.0 connection to the broker; retrying",
                };
                core.notify(Notice::Refused {
                    place,
                    error: &format!("{address}: {error}"),
                    meaning,
                });
                if link.is_none() {
                    core.tell(id, Event::ClosedByBroker(Refusal::Other));
                } else {
                    core.tell(id, Event::Disconnected(cut_off));
                    core.tell(id, Event::Connected);
                }
            }
        }
        // The vhost's own connection says when the broker is back.
        if !is_up {
            core.tell(id, Event::Disconnected(CutOff::InAnotherQueue));
        }
    }
}
