//! The sending side of one connection: its channels, and the frames that go out on them.

use std::sync::PoisonError;
use std::time::{Duration, Instant};

use super::reader::Channels;
use crate::archive::keys::QueuePath;
use crate::drain::machine::QueueId;
use crate::source::rabbitmq::amqp::Sender;
use crate::source::rabbitmq::amqp::method::Method;

/// The daemon's loop must not wait long for one connection; a broker that reads nothing has failed.
pub const WRITE_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Writer {
    pub vhost: String,
    /// The queue on each channel, from channel 1 on; `None` where one is free.
    queues: Vec<Option<QueueId>>,
    pub channel_max: u16,
    channels: Channels,
    sender: Option<Sender>,
    heartbeat: Duration,
    last_heartbeat: Instant,
}

impl Writer {
    pub fn new(vhost: &str, channels: Channels, heartbeat: Duration) -> Self {
        let vhost = vhost.to_owned();
        let queues = Vec::new();
        let last_heartbeat = Instant::now();
        Writer { vhost, queues, channel_max: 0, channels, sender: None, heartbeat, last_heartbeat }
    }

    /// Returns the queue's channel: the lowest that is free.
    pub fn add(&mut self, id: QueueId, path: QueuePath) -> u16 {
        let index = self.queues.iter().position(Option::is_none).unwrap_or_else(|| {
            self.queues.push(None);
            self.queues.len() - 1
        });
        self.queues[index] = Some(id);
        let channel = u16::try_from(index + 1).unwrap_or(u16::MAX);
        self.channels.write().unwrap_or_else(PoisonError::into_inner).insert(channel, path);
        channel
    }

    /// The channel must be closed.
    pub fn remove(&mut self, channel: u16) {
        self.queues[usize::from(channel) - 1] = None;
    }

    pub fn queues(&self) -> Vec<QueueId> {
        self.queues.iter().flatten().copied().collect()
    }

    pub fn queue_on(&self, channel: u16) -> Option<QueueId> {
        *self.queues.get(usize::from(channel).checked_sub(1)?)?
    }

    pub fn is_up(&self) -> bool {
        self.sender.is_some()
    }

    pub fn attach(&mut self, sender: Sender, channel_max: u16) {
        let _ = sender.set_timeout(Some(WRITE_TIMEOUT));
        self.sender = Some(sender);
        self.channel_max = channel_max;
    }

    /// The reading thread then fails to read, and reports the end of the connection.
    pub fn hang_up(&mut self) {
        self.sender.take().inspect(Sender::hang_up);
    }

    pub fn send(&mut self, channel: u16, method: &Method) {
        if let Some(sender) = &mut self.sender {
            sender.method(channel, method);
        }
    }

    pub fn flush(&mut self) {
        let Some(sender) = &mut self.sender else { return };
        if self.last_heartbeat.elapsed() >= self.heartbeat / 2 {
            self.last_heartbeat = Instant::now();
            sender.heartbeat();
        }
        if sender.flush().is_err() {
            self.hang_up();
        }
    }
}
