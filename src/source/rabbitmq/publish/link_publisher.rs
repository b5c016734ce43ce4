//! Gets AMQP 1.0 messages to their destination, and gives a verdict on each.
//!
//! When the broker objects to a message it may end the session, and the confirms of its neighbours
//! are lost. So a message travels alone until the broker has accepted one like it.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, anyhow};
use foldhash::HashSet;

use super::channel::{exchange_for, lost};
use super::link_session::{Session, Verdicts};
use crate::archive::journal::Destination;
use crate::message::amqp10::layout::Layout;
use crate::replay::not_sent::{NotSent, Reason};
use crate::replay::{Addressed, Monitor, Publisher, Sent, Verdict, wait_until};
use crate::source::rabbitmq::amqp::Connector;
use crate::source::rabbitmq::amqp10::exchange_address;

/// It connects when the first message comes.
pub struct LinkPublisher<'a> {
    connector: &'a Connector,
    monitor: &'a Monitor,
    session: Option<Session>,
    /// The exchanges of queues, and the addresses at other exchanges, that took a message in this session.
    proven: HashSet<String>,
    verdicts: Verdicts,
    piece: Vec<u8>,
}

impl Publisher for LinkPublisher<'_> {
    /// The exchange of a queue must be there already.
    fn send(&mut self, sent: Sent, message: &Addressed, body: &mut dyn Read) -> anyhow::Result<()> {
        let envelope = message.envelope.amqp10().expect("the other publisher takes the rest");
        let address_at = |exchange: &str| exchange_address(exchange, &envelope.routing_key);
        let (address, kind) = match &message.to {
            Destination::Queue(queue) => (address_at(&exchange_for(queue)), exchange_for(queue)),
            // A topic exchange may forbid single routing keys.
            Destination::Exchange(name) => (address_at(name), address_at(name)),
        };
        let alone = message.send_alone || !self.proven.contains(&kind);
        if alone {
            self.wait_until_in_flight(0)?;
        }
        let (whole, size) = Layout::of(envelope.sections()).join(body, sent.size);
        match self.admit(&address, size)? {
            Ok(handle) => self.deliver(handle, &message.to, sent, whole, size)?,
            Err(not_sent) => self.refuse(&message.to, sent, not_sent),
        }
        if !alone {
            return self.take_waiting_replies();
        }
        self.wait_until_in_flight(0)?;
        if self.verdicts.back().is_some_and(|(.., verdict)| verdict.is_ok()) {
            self.proven.insert(kind);
        }
        Ok(())
    }

    fn in_flight(&self) -> usize {
        self.session.as_ref().map_or(0, Session::in_flight)
    }

    fn wait_until_in_flight(&mut self, most: usize) -> anyhow::Result<()> {
        self.wait(|session| session.in_flight() <= most)
    }

    fn listen(&mut self, patience: Duration) -> anyhow::Result<()> {
        let Some(session) = &mut self.session else {
            std::thread::sleep(patience);
            return Ok(());
        };
        // The broker holds us back by credit and keeps reading, so no write has to be interrupted.
        if self.monitor.is_aborted() {
            session.sender.socket.hang_up();
        }
        session.sender.flush();
        let mut any = crossbeam_channel::Select::new();
        any.recv(&session.replies);
        let _ = any.ready_timeout(patience);
        self.take_waiting_replies()
    }

    fn next_verdict(&mut self) -> Option<(Destination, Sent, Verdict)> {
        self.verdicts.pop_front()
    }

    fn close(&mut self) {
        self.session.take().into_iter().for_each(Session::close);
    }
}

impl<'a> LinkPublisher<'a> {
    pub fn new(connector: &'a Connector, monitor: &'a Monitor) -> Self {
        let (proven, verdicts) = Default::default();
        LinkPublisher { connector, monitor, session: None, proven, verdicts, piece: Vec::new() }
    }

    pub fn refuse(&mut self, to: &Destination, sent: Sent, not_sent: NotSent) {
        self.verdicts.push_back((to.clone(), sent, Err(not_sent)));
    }

    /// Finds the message a link that has credit for it.
    fn admit(&mut self, address: &str, size: u64) -> anyhow::Result<Result<usize, NotSent>> {
        if !self.session.as_ref().is_some_and(|session| session.can_send_to(address)) {
            self.wait_until_in_flight(0)?;
            self.close();
            let unreachable = || {
                format!("cannot reach the broker at {} over AMQP 1.0", self.connector.address(0))
            };
            self.session = Some(Session::open(self.connector).with_context(unreachable)?);
            self.proven.clear();
        }
        let handle = self.session().link_to(address);
        self.wait(|session| session.links[handle].is_ready())?;
        let link = &self.session().links[handle];
        Ok(match (&link.closed, link.max_message_bytes) {
            (Some(not_sent), _) => Err(not_sent.clone()),
            (None, Some(most)) if size > most => Err(Reason::OverBrokerLimit.because(format!(
                "the message is over the broker's max_message_size of {most} bytes"
            ))),
            (None, _) => Ok(handle),
        })
    }

    fn deliver(
        &mut self,
        handle: usize,
        to: &Destination,
        sent: Sent,
        mut message: impl Read,
        mut left: u64,
    ) -> anyhow::Result<()> {
        let id = self.session().begin_delivery(handle, to, sent);
        while left > 0 {
            self.wait(|session| {
                session.takes_transfer() || session.links[handle].closed.is_some()
            })?;
            let session = self.session.as_mut().expect("`admit` opened it");
            if session.links[handle].closed.is_some() {
                break;
            }
            self.piece.resize(left.min(session.max_payload_bytes as u64) as usize, 0);
            if let Err(error) = message.read_exact(&mut self.piece) {
                // Half a message cannot be taken back. The broker discards it with the connection.
                session.is_spent = true;
                let not_sent = Reason::Unreadable.because(error);
                session.abandon(|other, _| other == id, &not_sent, &mut self.verdicts);
                break;
            }
            left -= self.piece.len() as u64;
            session.transfer(handle, id, &self.piece, left > 0);
        }
        Ok(())
    }

    fn session(&mut self) -> &mut Session {
        self.session.as_mut().expect("`admit` opened it")
    }

    fn wait(&mut self, done: impl Fn(&Session) -> bool) -> anyhow::Result<()> {
        wait_until(self, self.monitor, "the broker", |it| it.session.as_ref().is_none_or(&done))
    }

    fn take_waiting_replies(&mut self) -> anyhow::Result<()> {
        while let Some(session) = &mut self.session
            && let Ok(reply) = session.replies.try_recv()
        {
            match reply {
                Ok(reply) => session.take_reply(reply, &mut self.verdicts),
                Err(error) => {
                    session.abandon(|_, _| true, &lost(self.monitor, &error), &mut self.verdicts);
                    self.session = None;
                    return Err(anyhow!("lost the broker: {error}"));
                }
            }
        }
        Ok(())
    }
}
