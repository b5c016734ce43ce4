//! The thread that opens one link and reads it to its end. Nothing here waits for the store.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::performatives::{Detach, End, Performative, Transfer};

use super::super::assembly::Origin;
use super::super::flow::CutOff;
use super::super::traffic::{Traffic, Unsent};
use super::assembly::Assembly;
use super::credit::{Credit, delivery_id};
use super::{LinkNews, OpenLink};
use crate::archive::id::random_name;
use crate::archive::record::Place;
use crate::drain::{MEMORY_BYTES, Shared};
use crate::source::rabbitmq::CONSUMER_HANDLE;
use crate::source::rabbitmq::amqp::{Connector, Error};
use crate::source::rabbitmq::amqp10::frame::{FrameReader, put};
use crate::source::rabbitmq::amqp10::{Connection, attach, closing, queue_address};

/// A lost link is opened again at once, so one that is lost at once is reported no sooner than this.
const MIN_LIFE: Duration = Duration::from_millis(100);

pub struct Reader {
    pub connector: Connector,
    pub first_node: usize,
    pub place: Arc<Place>,
    pub shared: Arc<Shared>,
}

struct Session<'a> {
    shared: &'a Shared,
    receiver: FrameReader,
    origin: Origin,
    last_tag: u64,
    assembly: Option<Assembly>,
    unsent: Unsent<'a, Traffic>,
}

impl Reader {
    pub fn run(self, tell: &dyn Fn(LinkNews)) {
        let started = Instant::now();
        let connected = self.connector.on_any_node(|node| {
            let node = self.first_node + node;
            let address = self.connector.address(node);
            match Connection::open(&self.connector, node, &self.place.vhost) {
                Ok(connection) => Ok((address, connection)),
                Err(error) => Err((address, error)),
            }
        });
        let (address, (error, cut_off)) = match connected {
            Ok((address, connection)) => {
                let end = self.read(connection, &address, tell);
                (address, end)
            }
            Err((address, error)) => (address, (error, CutOff::Unknown)),
        };
        if matches!(error, Error::Io(_)) {
            std::thread::sleep(MIN_LIFE.saturating_sub(started.elapsed()));
        }
        tell(LinkNews::Down { address, error, cut_off });
    }

    fn read(
        &self,
        mut connection: Connection,
        address: &str,
        tell: &dyn Fn(LinkNews),
    ) -> (Error, CutOff) {
        let credit = match self.attach(&mut connection) {
            Ok(credit) => credit,
            Err(error) => {
                connection.close();
                return (error, CutOff::Unknown);
            }
        };
        let Connection { receiver, sender, heartbeat, broker_version: version, .. } = connection;
        let last_heartbeat = Instant::now();
        let link = OpenLink {
            sender,
            credit,
            heartbeat,
            last_heartbeat,
            is_ending: false,
            has_ended: false,
        };
        tell(LinkNews::Up { link: Box::new(link), address: address.to_owned(), version });

        let mut session = Session {
            shared: &self.shared,
            receiver,
            origin: Origin {
                queue: self.place.path(),
                session: random_name().into(),
                shedding: false,
            },
            last_tag: 0,
            assembly: None,
            unsent: Unsent::new(|traffic| tell(LinkNews::Traffic(traffic))),
        };
        let Err(error) = session.read_to_end();
        session.unsent.send();
        (error, session.assembly.as_ref().map_or(CutOff::Unknown, Assembly::cut_off))
    }

    /// The link has no credit yet, so nothing is delivered.
    fn attach(&self, connection: &mut Connection) -> Result<Credit, Error> {
        let handle = CONSUMER_HANDLE.min(connection.session.handle_max.0);
        let address = queue_address(self.place.dlq.as_bytes());
        put(&mut connection.sender, &attach(handle, Role::Receiver, address));
        connection.sender.flush()?;
        loop {
            // A refusal is an answer without a source, and then the reason.
            if let Performative::Attach(link) =
                unless_ended(connection.receiver.next_performative()?)?
                && link.source.is_some()
            {
                let count = link.initial_delivery_count.unwrap_or(0);
                return Ok(Credit::new(handle, count, connection.session.next_outgoing_id));
            }
        }
    }
}

/// The end of the connection is an error, and so is one of the link or the session that we did not ask for.
fn unless_ended(performative: Performative) -> Result<Performative, Error> {
    match performative {
        Performative::Detach(Detach { error: error @ Some(_), .. })
        | Performative::End(End { error: error @ Some(_) }) => {
            Err(Error::ChannelClosed(closing(error)))
        }
        Performative::Close(close) => Err(Error::ConnectionClosed(closing(close.error))),
        performative => Ok(performative),
    }
}

impl Session<'_> {
    fn read_to_end(&mut self) -> Result<std::convert::Infallible, Error> {
        loop {
            match self.receiver.next_frame()?.map(unless_ended).transpose()? {
                Some(Performative::Transfer(transfer)) => self.read_transfer(&transfer)?,
                Some(other) => self.unsent.push(Traffic::Performative(Box::new(other)), 0),
                None => {}
            }
            self.unsent.send_if_due(self.receiver.input.buffer().is_empty());
        }
    }

    fn read_transfer(&mut self, transfer: &Transfer) -> Result<(), Error> {
        let tag = self.last_tag + 1;
        // Acknowledging by a wrong number would remove a message that is not stored.
        if transfer.delivery_id.is_some_and(|id| id != delivery_id(tag)) || transfer.aborted {
            return Err(Error::Protocol("the broker sent a delivery out of turn"));
        }
        let payload = self.receiver.payload();
        let assembly = self.assembly.get_or_insert_with(|| {
            let memory = Assembly::memory_for(payload, transfer.more);
            if transfer.more {
                self.unsent.push(Traffic::Arriving, 0);
            }
            // Waiting for room would never end while we sit on the messages that take it up.
            if transfer.more || !self.shared.memory.admits(memory, MEMORY_BYTES) {
                self.unsent.send();
            }
            Assembly::begin(payload, memory, self.shared)
        });
        assembly.add(payload, &self.origin, self.shared);
        if let Some(assembly) = self.assembly.take_if(|_| !transfer.more) {
            self.last_tag = tag;
            let (sizes, message) = assembly.finish(tag, &self.origin, self.shared);
            self.origin.shedding |= message.is_err();
            self.unsent.push(Traffic::of(tag, sizes, message), sizes.weight());
        }
        Ok(())
    }
}
