//! Asks for the depth of queues, on a connection that never publishes and so is never blocked.

use serde::Serialize;

use super::method::{Incoming, Method};
use super::{Connection, Connector, Error};

const CHANNEL: u16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Depth {
    /// Waiting; those that a consumer holds are not counted.
    pub messages: u32,
    pub consumers: u32,
}

pub struct Gauge {
    connector: Connector,
    connection: Option<Connection>,
    channel_open: bool,
}

impl Gauge {
    /// Connects when it is first asked.
    pub fn new(connector: &Connector) -> Self {
        Gauge { connector: connector.clone(), connection: None, channel_open: false }
    }

    /// A queue that is missing or forbidden gives [`Error::ChannelClosed`].
    pub fn depth(&mut self, queue: &str) -> Result<Depth, Error> {
        // It sends no heartbeats, so the broker drops it after a long pause.
        let may_be_stale = self.connection.is_some();
        match self.ask(queue) {
            Err(_) if may_be_stale && self.connection.is_none() => self.ask(queue),
            answer => answer,
        }
    }

    fn ask(&mut self, queue: &str) -> Result<Depth, Error> {
        let was_open = std::mem::take(&mut self.channel_open);
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.connector.connect_to_any()?,
        };
        if !was_open {
            connection.call(CHANNEL, &Method::channel_open())?;
        }
        let depth = match connection.call(CHANNEL, &Method::inspect_queue(queue)) {
            Ok(Incoming::QueueDeclareOk { messages, consumers }) => {
                Ok(Depth { messages, consumers })
            }
            Ok(_) => return Err(Error::Protocol("the broker did not give the queue's depth")),
            Err(refusal @ Error::ChannelClosed(_)) => Err(refusal),
            Err(error) => return Err(error),
        };
        (self.connection, self.channel_open) = (Some(connection), depth.is_ok());
        depth
    }
}

impl Drop for Gauge {
    fn drop(&mut self) {
        if let Some(connection) = &mut self.connection {
            let _ = connection.call(0, &Method::connection_close());
        }
    }
}
