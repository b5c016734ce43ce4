//! Asks the broker about queues over AMQP, without taking a message.

use crate::amqp::method::{ACCESS_REFUSED, Closing, Incoming, Method, NOT_FOUND};
use crate::amqp::{Connection, Connector, Error};
use crate::message::table::{Value, put_entry};
use crate::message::wire::put_long;

const CHANNEL: u16 = 1;

pub struct Inspector {
    connection: Connection,
    pub address: String,
    channel_is_open: bool,
}

pub struct Counts {
    pub messages: u32,
    pub consumers: u32,
}

impl Inspector {
    /// Tries each node. An error comes with the address of the last.
    pub fn connect(connector: &Connector, vhost: &str) -> Result<Self, (String, Error)> {
        let connect = |node| match (connector.connect(node, vhost), connector.address(node)) {
            (Ok(connection), address) => {
                Ok(Inspector { connection, address, channel_is_open: false })
            }
            (Err(error), address) => Err((address, error)),
        };
        (1..connector.config.urls.len())
            .fold(connect(0), |done, node| done.or_else(|_| connect(node)))
    }

    pub fn broker_version(&self) -> &str {
        &self.connection.broker_version
    }

    /// `None` if the queue is missing, or this user may not ask.
    pub fn counts(&mut self, queue: &str) -> Result<Option<Counts>, Error> {
        Ok(match self.call(&Method::inspect_queue(queue))? {
            Ok(Incoming::QueueDeclareOk { messages, consumers }) => {
                Some(Counts { messages, consumers })
            }
            _ => None,
        })
    }

    /// Why the broker would refuse a consumer, if it would.
    ///
    /// It asks for one with an invalid priority. The broker checks that after the permission and
    /// the queue, so its refusal tells which of them failed, and nothing is delivered.
    pub fn refusal(&mut self, queue: &str) -> Result<Option<Closing>, Error> {
        let mut arguments = Vec::new();
        put_entry(&mut arguments, b"x-priority", Value::Text(b"dlq-sink check: permission test"));
        let mut consume = Method::consume(queue, "dlq-sink-check");
        consume.0.truncate(consume.0.len() - size_of::<u32>());
        put_long(&mut consume.0, &arguments);

        // Should a broker ever accept it, one message at most is returned.
        let _ = self.call(&Method::qos(1))?;
        match self.call(&consume)? {
            Ok(_) => Err(Error::Protocol("the broker accepted a consumer that it should refuse")),
            Err(closing) => {
                Ok([ACCESS_REFUSED, NOT_FOUND].contains(&closing.code).then_some(closing))
            }
        }
    }

    fn call(&mut self, method: &Method) -> Result<Result<Incoming, Closing>, Error> {
        if !std::mem::replace(&mut self.channel_is_open, true) {
            self.connection.call(CHANNEL, &Method::channel_open())?;
        }
        match self.connection.call(CHANNEL, method) {
            Err(Error::ChannelClosed(closing)) => {
                self.channel_is_open = false;
                Ok(Err(closing))
            }
            reply => reply.map(Ok),
        }
    }
}

impl Drop for Inspector {
    fn drop(&mut self) {
        let _ = self.connection.call(0, &Method::connection_close());
    }
}
