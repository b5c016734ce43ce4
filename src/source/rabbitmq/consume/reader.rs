//! The thread that keeps one connection up and reads it. Nothing here waits for the store.

use std::collections::HashMap;

use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use super::Input;
use super::assembly::{Assembly, Origin, Sizes};
use super::flow::CutOff;
use super::traffic::{Traffic, Unsent};
use crate::archive::id::random_name;
use crate::archive::keys::QueuePath;
use crate::backoff::backoff;
use crate::drain::{MEMORY_BYTES, Shared};
use crate::source::rabbitmq::amqp::frame::Frame;
use crate::source::rabbitmq::amqp::method::{Deliver, Incoming};
use crate::source::rabbitmq::amqp::{Connector, Error, Receiver, Sender};

const RECONNECT: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// A connection that lasted this long was a success, and the backoff starts afresh.
const STABLE_AFTER: Duration = Duration::from_secs(1);

pub type ConnectionId = usize;
/// The queue that each channel was last given to.
pub type Channels = Arc<RwLock<HashMap<u16, QueuePath>>>;

pub enum News {
    Up {
        sender: Sender,
        address: String,
        version: String,
        frame_max: u32,
        channel_max: u16,
    },
    /// `arriving_on`: the channel whose message was cut off.
    Down {
        address: String,
        error: Error,
        failures: u32,
        arriving_on: Option<(u16, CutOff)>,
    },
    Traffic(Vec<(u16, Traffic)>),
}

pub struct Reconnector {
    pub id: ConnectionId,
    pub vhost: String,
    pub connector: Connector,
    pub channels: Channels,
    pub shared: Arc<Shared>,
    pub inputs: crossbeam_channel::Sender<Input>,
}

struct Channel {
    origin: Origin,
    announced: Option<Deliver>,
    assembly: Option<Assembly>,
    closed: bool,
}

struct Reader<'a> {
    owner: &'a Reconnector,
    receiver: Receiver,
    channels: HashMap<u16, Channel>,
    unsent: Unsent<'a, (u16, Traffic)>,
}

impl Reconnector {
    /// Ends when the daemon is gone or is stopping.
    pub fn run(self) {
        let mut failures = 0;
        let mut rng = fastrand::Rng::new();
        for node in 0.. {
            let address = self.connector.address(node);
            let (error, arriving_on) = match self.connector.connect(node, &self.vhost) {
                Err(error) => (error, None),
                Ok(connection) => {
                    let since = Instant::now();
                    self.tell(News::Up {
                        sender: connection.sender,
                        address: address.clone(),
                        version: connection.broker_version,
                        frame_max: connection.frame_max,
                        channel_max: connection.channel_max,
                    });
                    let end = Reader::new(&self, connection.receiver).read_to_end();
                    if since.elapsed() >= STABLE_AFTER {
                        failures = 0;
                    }
                    end
                }
            };
            failures += 1;
            if !self.tell(News::Down { address, error, failures, arriving_on }) {
                return;
            }
            // Every node gets a try before the wait grows.
            let rounds = failures.div_ceil(self.connector.config.urls.len() as u32);
            std::thread::sleep(backoff(RECONNECT[0], RECONNECT[1], rounds, &mut rng));
            if self.shared.is_stopping() {
                return;
            }
        }
    }

    fn tell(&self, news: News) -> bool {
        self.inputs.send(Input::Connection(self.id, news)).is_ok()
    }
}

impl<'a> Reader<'a> {
    fn new(owner: &'a Reconnector, receiver: Receiver) -> Self {
        let unsent = Unsent::new(|traffic| _ = owner.tell(News::Traffic(traffic)));
        Reader { owner, receiver, channels: HashMap::new(), unsent }
    }

    fn read_to_end(mut self) -> (Error, Option<(u16, CutOff)>) {
        let error = loop {
            if let Err(error) = self.read_frame() {
                break error;
            }
            self.unsent.send_if_due(self.receiver.get_ref().buffer().is_empty());
        };
        self.unsent.send();
        let cut_off = |channel: &Channel| {
            let announced = channel.announced.as_ref().map(|_| CutOff::Unknown);
            channel.assembly.as_ref().map(Assembly::cut_off).or(announced)
        };
        (
            error,
            self.channels.iter().find_map(|(&number, channel)| Some((number, cut_off(channel)?))),
        )
    }

    fn read_frame(&mut self) -> Result<(), Error> {
        const OUT_OF_TURN: Error = Error::Protocol("the broker sent content out of turn");
        let shared = &*self.owner.shared;
        let (number, frame) = self.receiver.next_frame()?;
        let channel = match frame {
            Frame::Heartbeat => return Ok(()),
            Frame::Method(method) => return self.read_method(number, method),
            Frame::Header { body_size, properties_size } => {
                let sizes = Sizes { properties: properties_size, body: body_size };
                if sizes.is_large() {
                    self.unsent.push((number, Traffic::Arriving), 0);
                }
                // Waiting for room would never end while we sit on the messages that take it up.
                if sizes.is_large() || !shared.memory.admits(sizes.in_memory(), MEMORY_BYTES) {
                    self.unsent.send();
                }
                let channel = self.channels.get_mut(&number).ok_or(OUT_OF_TURN)?;
                let deliver = channel.announced.clone().ok_or(OUT_OF_TURN)?;
                let assembly =
                    Assembly::begin(deliver, sizes, &mut self.receiver, &channel.origin, shared)?;
                channel.announced = None;
                channel.assembly = Some(assembly);
                channel
            }
            Frame::Body { size } => {
                let channel = self.channels.get_mut(&number).ok_or(OUT_OF_TURN)?;
                channel.assembly.as_mut().ok_or(OUT_OF_TURN)?.add_body(size, &mut self.receiver)?;
                channel
            }
        };
        self.receiver.finish_frame()?;
        if let Some(assembly) = channel.assembly.take_if(|assembly| assembly.is_complete()) {
            let tag = assembly.tag;
            let sizes = assembly.sizes;
            let message = assembly.finish(&channel.origin, shared);
            channel.origin.shedding |= message.is_err();
            self.unsent.push((number, Traffic::of(tag, sizes, message)), sizes.weight());
        }
        Ok(())
    }

    fn read_method(&mut self, number: u16, method: Incoming) -> Result<(), Error> {
        const UNOPENED: Error = Error::Protocol("the broker used a channel that is not open");
        match method {
            Incoming::Deliver(deliver) => {
                self.channels.get_mut(&number).ok_or(UNOPENED)?.announced = Some(deliver);
                return Ok(());
            }
            Incoming::ConnectionClose(closing) => return Err(Error::ConnectionClosed(closing)),
            // The broker can say it more than once, and a second answer would end the connection.
            Incoming::ChannelClose(_) => {
                let channel = self.channels.get_mut(&number).ok_or(UNOPENED)?;
                if std::mem::replace(&mut channel.closed, true) {
                    return Ok(());
                }
            }
            Incoming::ChannelOpenOk => {
                let queues = self.owner.channels.read().unwrap_or_else(PoisonError::into_inner);
                let queue = queues.get(&number).ok_or(UNOPENED)?.clone();
                let origin = Origin { queue, session: random_name().into(), shedding: false };
                self.channels.insert(
                    number,
                    Channel { origin, announced: None, assembly: None, closed: false },
                );
            }
            _ => {}
        }
        self.unsent.push((number, Traffic::Method(method)), 0);
        Ok(())
    }
}
