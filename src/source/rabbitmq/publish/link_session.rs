//! One AMQP 1.0 connection for publishing: its links, their credit, and what awaits the broker's
//! word. It alone decides what is confirmed.

use std::collections::{BTreeMap, VecDeque};

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::DeliveryState;
use fe2o3_amqp_types::performatives::{Close, Detach, Disposition, Flow, Performative, Transfer};
use foldhash::HashMap;

use super::channel::{closed_on, nacked, refusal, returned};
use super::publisher::CLOSE_PATIENCE;
use crate::archive::journal::Destination;
use crate::replay::not_sent::NotSent;
use crate::replay::{Sent, Verdict};
use crate::source::rabbitmq::amqp::method::Closing;
use crate::source::rabbitmq::amqp::{Connector, Error, SharedSender};
use crate::source::rabbitmq::amqp10::frame::{self, OVERHEAD_BYTES, put, put_frame};
use crate::source::rabbitmq::amqp10::{Connection, attach, closing};

/// Each routing key takes a link, and a new connection starts without any.
const MAX_LINKS: u32 = 256;

pub type Verdicts = VecDeque<(Destination, Sent, Verdict)>;

pub struct Session {
    pub sender: SharedSender,
    /// An error is the last.
    pub replies: crossbeam_channel::Receiver<Result<Performative, Error>>,
    pub max_payload_bytes: usize,
    /// It takes no more messages.
    pub is_spent: bool,
    max_links: usize,
    /// By handle. None is used twice, so no late frame meets the wrong link.
    pub links: Vec<Link>,
    handles: HashMap<String, usize>,
    /// How many transfers were sent, and up to how many the broker takes.
    transfers: u32,
    transfer_limit: u32,
    deliveries: u32,
    /// By delivery id, each with the handle of its link.
    unconfirmed: BTreeMap<u32, (usize, Destination, Sent)>,
}

#[derive(Default)]
pub struct Link {
    pub max_message_bytes: Option<u64>,
    pub closed: Option<NotSent>,
    sent: u32,
    limit: u32,
}

impl Link {
    /// Whether it takes a message, or never will.
    pub fn is_ready(&self) -> bool {
        self.closed.is_some() || self.limit.wrapping_sub(self.sent).cast_signed() > 0
    }
}

impl Session {
    pub fn open(connector: &Connector) -> Result<Self, Error> {
        let connect = |node| Connection::open(connector, node, connector.config.vhost());
        let Connection { mut receiver, sender, frame_max, heartbeat, session, .. } =
            connector.on_any_node(connect)?;
        let sender = SharedSender::new(sender, heartbeat, frame::put_heartbeat)?;
        let (tell, replies) = crossbeam_channel::unbounded();
        let socket = sender.socket.clone();
        std::thread::spawn(move || {
            let error = loop {
                match receiver.next_performative() {
                    Ok(performative) => drop(tell.send(Ok(performative))),
                    Err(error) => break error,
                }
            };
            let _ = tell.send(Err(error));
            socket.hang_up();
        });
        Ok(Session {
            sender,
            replies,
            max_payload_bytes: frame_max as usize - OVERHEAD_BYTES,
            is_spent: false,
            max_links: session.handle_max.0.min(MAX_LINKS - 1) as usize + 1,
            links: Vec::new(),
            handles: HashMap::default(),
            transfers: 0,
            transfer_limit: session.incoming_window,
            deliveries: 0,
            unconfirmed: BTreeMap::new(),
        })
    }

    /// Only for the broker's log, which warns of connections that just drop.
    pub fn close(self) {
        self.sender.write(|sender| put(sender, &Close { error: None }));
        self.sender.flush();
        while let Ok(Ok(_)) = self.replies.recv_timeout(CLOSE_PATIENCE) {}
    }

    pub fn can_send_to(&self, address: &str) -> bool {
        !self.is_spent && (self.links.len() < self.max_links || self.open_link(address).is_some())
    }

    fn open_link(&self, address: &str) -> Option<usize> {
        self.handles.get(address).copied().filter(|&handle| self.links[handle].closed.is_none())
    }

    /// Its handle. A new link has to become ready first.
    pub fn link_to(&mut self, address: &str) -> usize {
        self.open_link(address).unwrap_or_else(|| {
            let handle = self.links.len();
            self.links.push(Link::default());
            self.handles.insert(address.to_owned(), handle);
            let attach = attach(handle as u32, Role::Sender, address.to_owned());
            self.sender.write(|sender| put(sender, &attach));
            handle
        })
    }

    pub fn in_flight(&self) -> usize {
        self.unconfirmed.len()
    }

    /// The broker takes no transfer while it has a memory or disk alarm.
    pub fn takes_transfer(&self) -> bool {
        self.transfer_limit.wrapping_sub(self.transfers).cast_signed() > 0
    }

    /// Returns the delivery id.
    pub fn begin_delivery(&mut self, handle: usize, to: &Destination, sent: Sent) -> u32 {
        let id = self.deliveries;
        self.deliveries = id.wrapping_add(1);
        self.links[handle].sent = self.links[handle].sent.wrapping_add(1);
        self.unconfirmed.insert(id, (handle, to.clone(), sent));
        id
    }

    pub fn transfer(&mut self, handle: usize, id: u32, payload: &[u8], more: bool) {
        let transfer = Transfer {
            handle: (handle as u32).into(),
            delivery_id: Some(id),
            delivery_tag: Some(id.to_be_bytes().to_vec().into()),
            message_format: Some(0),
            settled: Some(false),
            more,
            rcv_settle_mode: None,
            state: None,
            resume: false,
            aborted: false,
            batchable: false,
        };
        self.transfers = self.transfers.wrapping_add(1);
        self.sender.write(|sender| put_frame(sender, frame::AMQP, &transfer, payload));
    }

    /// Gives up on each message for which `is_lost` holds, by its delivery id and its handle.
    pub fn abandon(
        &mut self,
        is_lost: impl Fn(u32, usize) -> bool,
        not_sent: &NotSent,
        verdicts: &mut Verdicts,
    ) {
        let lost = self.unconfirmed.extract_if(.., |&id, (handle, ..)| is_lost(id, *handle));
        verdicts.extend(lost.map(|(_, (_, to, sent))| (to, sent, Err(not_sent.clone()))));
    }

    pub fn take_reply(&mut self, reply: Performative, verdicts: &mut Verdicts) {
        match reply {
            Performative::Attach(attach) => {
                if let Some(link) = self.links.get_mut(attach.handle.0 as usize) {
                    link.max_message_bytes = attach.max_message_size.filter(|&bytes| bytes > 0);
                }
            }
            Performative::Flow(flow) => self.take_flow(&flow),
            Performative::Disposition(disposition) => self.take_disposition(&disposition, verdicts),
            Performative::Detach(Detach { handle, error, .. }) => {
                let closed = handle.0 as usize;
                self.close_links(|handle| handle == closed, &closing(error), verdicts);
                self.sender.write(|it| put(it, &Detach { handle, closed: true, error: None }));
            }
            Performative::End(end) => {
                self.is_spent = true;
                self.close_links(|_| true, &closing(end.error), verdicts);
            }
            _ => {}
        }
    }

    /// RabbitMQ gives each link the handle that we gave it.
    fn take_flow(&mut self, flow: &Flow) {
        self.transfer_limit = flow.next_incoming_id.unwrap_or(0).wrapping_add(flow.incoming_window);
        let link = flow.handle.as_ref().and_then(|handle| self.links.get_mut(handle.0 as usize));
        if let Some((link, credit)) = link.zip(flow.link_credit) {
            link.limit = flow.delivery_count.unwrap_or(0).wrapping_add(credit);
        }
    }

    fn take_disposition(&mut self, disposition: &Disposition, verdicts: &mut Verdicts) {
        let verdict = match disposition.state {
            Some(DeliveryState::Accepted(_)) => Ok(()),
            Some(DeliveryState::Released(_)) => Err(returned()),
            _ if disposition.settled => Err(nacked()),
            _ => return,
        };
        let ids = disposition.first..=disposition.last.unwrap_or(0).max(disposition.first);
        let settled = self.unconfirmed.extract_if(ids, |_, _| true);
        verdicts.extend(settled.map(|(_, (_, to, sent))| (to, sent, verdict.clone())));
    }

    fn close_links(
        &mut self,
        is_closed: impl Fn(usize) -> bool,
        why: &Closing,
        verdicts: &mut Verdicts,
    ) {
        let in_flight = self.unconfirmed.values().filter(|(handle, ..)| is_closed(*handle)).count();
        self.abandon(|_, handle| is_closed(handle), &closed_on(in_flight, why), verdicts);
        for (_, link) in self.links.iter_mut().enumerate().filter(|(handle, _)| is_closed(*handle))
        {
            link.closed.get_or_insert_with(|| refusal(why));
        }
    }
}
