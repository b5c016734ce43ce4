//! A connection for publishing. Threads of its own read it and keep it alive, so a write may wait
//! for as long as the broker blocks it, and a body may arrive as slowly as the store sends it.

use std::io::{self, Read};

use super::frame::{self, Frame, HEADER_PREFIX_BYTES, OVERHEAD_BYTES};
use super::method::{Incoming, Method};
use super::{Connection, Connector, Error, Receiver, Sender, SharedSender};

/// The class `basic`, and a weight of zero.
const CONTENT_CLASS: [u8; 4] = [0, 60, 0, 0];
/// Twice the largest `frame_max`: what comes back is what we sent.
const MAX_RETURNED_PROPERTIES_BYTES: u64 = 32 << 20;

/// What the broker said, in order.
#[derive(Debug)]
pub enum Reply {
    Method(u16, Incoming),
    /// A message reached no queue. Only its properties tell which.
    Returned(u16, Vec<u8>),
    /// Always the last.
    Ended(Error),
}

pub struct Publishing {
    pub sender: SharedSender,
    piece: Vec<u8>,
    pub replies: crossbeam_channel::Receiver<Reply>,

    pub channel_max: u16,
    pub frame_max: u32,
}

impl Publishing {
    /// `on_blocked` gets the broker's reason, and `None` when it reads again.
    pub fn open(
        connector: &Connector,
        on_blocked: impl Fn(Option<String>) + Send + 'static,
    ) -> Result<Self, Error> {
        let Connection { mut receiver, sender, channel_max, frame_max, .. } =
            connector.for_publishing().connect_to_any()?;
        let sender = SharedSender::new(sender, connector.config.heartbeat, Sender::heartbeat)?;
        let (tell, replies) = crossbeam_channel::unbounded();

        let readers_socket = sender.socket.clone();
        std::thread::spawn(move || {
            let Err(error) = listen(&mut receiver, &tell, &on_blocked);
            on_blocked(None);
            let _ = tell.send(Reply::Ended(error));
            readers_socket.hang_up();
        });
        Ok(Publishing { sender, piece: Vec::new(), replies, channel_max, frame_max })
    }

    /// Larger properties make the broker close the connection.
    pub fn max_properties_bytes(&self) -> usize {
        max_properties_bytes(self.frame_max.into())
    }

    /// Buffered, like [`Publishing::publish`].
    pub fn method(&self, channel: u16, method: &Method) {
        self.sender.write(|sender| sender.method(channel, method));
    }

    /// An error is the body's: the connection is then left in the middle of a message, and can only
    /// be dropped. A failure of the connection itself arrives as [`Reply::Ended`].
    pub fn publish(
        &mut self,
        channel: u16,
        method: &Method,
        properties: &[u8],
        size: u64,
        mut body: impl Read,
    ) -> io::Result<()> {
        self.method(channel, method);
        let header = [&CONTENT_CLASS, &size.to_be_bytes()[..], properties];
        let mut connected = self.frame(frame::HEADER, channel, &header);
        let mut left = size;
        while connected && left > 0 {
            let count = left.min(u64::from(self.frame_max) - OVERHEAD_BYTES as u64);
            self.piece.resize(count as usize, 0);
            body.read_exact(&mut self.piece)?;
            connected = self.frame(frame::BODY, channel, &[&self.piece]);
            left -= count;
        }
        Ok(())
    }

    fn frame(&self, kind: u8, channel: u16, parts: &[&[u8]]) -> bool {
        self.sender.write(|sender| sender.frame(kind, channel, parts))
    }
}

pub fn max_properties_bytes(frame_max: u64) -> usize {
    (frame_max - HEADER_PREFIX_BYTES) as usize - OVERHEAD_BYTES
}

fn listen(
    receiver: &mut Receiver,
    tell: &crossbeam_channel::Sender<Reply>,
    on_blocked: impl Fn(Option<String>),
) -> Result<std::convert::Infallible, Error> {
    loop {
        let reply = match receiver.next_frame()? {
            (_, Frame::Method(Incoming::ConnectionClose(closing))) => {
                return Err(Error::ConnectionClosed(closing));
            }
            (_, Frame::Method(Incoming::Blocked(reason))) => {
                on_blocked(reason);
                continue;
            }
            (_, Frame::Method(Incoming::Return) | Frame::Body { .. } | Frame::Heartbeat) => {
                continue;
            }
            (channel, Frame::Method(method)) => Reply::Method(channel, method),
            // Nothing is consumed here, so all content is a return.
            (channel, Frame::Header { .. }) => {
                let mut properties = Vec::new();
                receiver.take(MAX_RETURNED_PROPERTIES_BYTES).read_to_end(&mut properties)?;
                Reply::Returned(channel, properties)
            }
        };
        let _ = tell.send(reply);
    }
}
