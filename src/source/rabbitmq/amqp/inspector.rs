//! Asks the broker about queues over AMQP, without taking a message.

use crate::archive::id::random_name;
use crate::message::amqp::table::{Table, Value, put_entry};
use crate::replay::Depth;
use crate::source::rabbitmq::amqp::method::{ACCESS_REFUSED, Closing, Incoming, Method, NOT_FOUND};
use crate::source::rabbitmq::amqp::{Connection, Connector, Error};

const CHANNEL: u16 = 1;

pub struct Inspector {
    connection: Connection,
    pub address: String,
    channel_is_open: bool,
}

/// What the broker's refusal of a consumer tells about a queue.
#[derive(Clone, Debug, PartialEq)]
pub enum QueueType {
    Classic,
    /// Quorum, or the broker's answer was cut short.
    MaybeQuorum,
    /// It is missing, or this user may not consume from it.
    Unavailable(Closing),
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
        connector.on_any_node(connect)
    }

    pub fn broker_version(&self) -> &str {
        &self.connection.broker_version
    }

    /// The inner error is for a queue that is missing, or that this user may not ask about.
    pub fn depth(&mut self, queue: &str) -> Result<Result<Depth, Closing>, Error> {
        match self.call(&Method::inspect_queue(queue))? {
            Ok(Incoming::QueueDeclareOk { messages, consumers }) => {
                Ok(Ok(Depth { messages, consumers: Some(consumers), has_taken_ours: None }))
            }
            Ok(_) => Err(Error::Protocol("the broker did not give the queue's depth")),
            Err(closing) => Ok(Err(closing)),
        }
    }

    /// Why the broker would refuse a consumer, if it would.
    ///
    /// It asks for one with an invalid priority. The broker checks that after the permission and
    /// the queue, so its refusal tells which of them failed, and nothing is delivered.
    pub fn refusal(&mut self, queue: &str) -> Result<Option<Closing>, Error> {
        // Should a broker ever accept it, one message at most is returned.
        let _ = self.call(&Method::qos(1))?;
        let invalid = [("x-priority", "dlq-sink check: permission test")];
        Ok(Some(self.refused_consumer(queue, &invalid)?).filter(is_unavailable))
    }

    /// It asks for a stream's consumer. The refusal names the queue's type, and nothing is delivered.
    pub fn queue_type(&mut self, queue: &str) -> Result<QueueType, Error> {
        // The second gives a quorum queue one more reason to refuse.
        let invalid = [("x-stream-offset", "last"), ("x-consumer-timeout", "dlq-sink: type test")];
        Ok(match self.refused_consumer(queue, &invalid)? {
            closing if is_unavailable(&closing) => QueueType::Unavailable(closing),
            closing if closing.text.ends_with(" rabbit_classic_queue") => QueueType::Classic,
            _ => QueueType::MaybeQuorum,
        })
    }

    /// Why this user could not declare `exchange`, bind `queue` to it and publish there.
    ///
    /// The broker checks permissions first, so an invalid declaration and the removal of a binding
    /// that does not exist test them and change nothing.
    pub fn binding_refusal(
        &mut self,
        exchange: &str,
        queue: &str,
    ) -> Result<Option<Closing>, Error> {
        let mut invalid = Vec::new();
        put_entry(&mut invalid, b"alternate-exchange", Value::Bool(false));
        let tests = [
            Method::declare_fanout(exchange, Table(&invalid)),
            Method::unbind(queue, exchange, &random_name()),
            Method::unbind_exchange(exchange, exchange, &random_name()),
        ];
        for test in &tests {
            if let Some(closing) = self.access_refusal(test)? {
                return Ok(Some(closing));
            }
        }
        Ok(None)
    }

    /// Why this user could not publish to `exchange`.
    pub fn publishing_refusal(&mut self, exchange: &str) -> Result<Option<Closing>, Error> {
        // Write permission on the destination is checked before read permission on the source.
        let source = random_name();
        let refusal = self.access_refusal(&Method::unbind_exchange(exchange, &source, ""))?;
        Ok(refusal.filter(|closing| !closing.text.contains(&source)))
    }

    fn access_refusal(&mut self, method: &Method) -> Result<Option<Closing>, Error> {
        Ok(self.call(method)?.err().filter(|closing| closing.code == ACCESS_REFUSED))
    }

    fn refused_consumer(
        &mut self,
        queue: &str,
        invalid: &[(&str, &str)],
    ) -> Result<Closing, Error> {
        let mut arguments = Vec::new();
        for (name, value) in invalid {
            put_entry(&mut arguments, name.as_bytes(), Value::Text(value.as_bytes()));
        }
        let reply = self.call(&Method::consume(queue, "dlq-sink-check", Table(&arguments)))?;
        reply.err().ok_or(Error::Protocol("the broker accepted a consumer that it should refuse"))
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

fn is_unavailable(closing: &Closing) -> bool {
    [ACCESS_REFUSED, NOT_FOUND].contains(&closing.code)
}

impl Drop for Inspector {
    fn drop(&mut self) {
        let _ = self.connection.call(0, &Method::connection_close());
    }
}
