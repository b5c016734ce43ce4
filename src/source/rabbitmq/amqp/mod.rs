//! A small blocking AMQP 0-9-1 client.
//!
//! Ordinary clients assemble whole bodies in memory and insist that strings are UTF-8, so some
//! messages end their connection. This one streams frames and keeps bytes as bytes.

mod connection;
pub mod frame;
pub mod inspector;
pub mod method;
pub mod publishing;
mod queue_depth;
mod shared_sender;
mod tls;
mod transport;

pub use connection::{Connection, Connector, Input, Receiver, Sender};
pub use queue_depth::QueueDepths;
pub use shared_sender::SharedSender;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Io(#[from] std::io::Error),
    #[error("the broker closed the connection: {0}")]
    ConnectionClosed(method::Closing),
    #[error("the broker closed the channel: {0}")]
    ChannelClosed(method::Closing),
    #[error("{0}")]
    Protocol(&'static str),
}

impl Error {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Error::ChannelClosed(closing) if closing.code == method::NOT_FOUND)
    }

    /// Whether the broker turned down the login or the vhost, which waiting will not change.
    pub fn is_refusal(&self) -> bool {
        let refusals = [method::ACCESS_REFUSED, method::NOT_ALLOWED];
        matches!(self, Error::ConnectionClosed(closing) if refusals.contains(&closing.code))
    }
}

fn describe(error: &std::io::Error) -> String {
    use std::io::ErrorKind::{TimedOut, UnexpectedEof, WouldBlock};
    match error.kind() {
        WouldBlock | TimedOut => "the broker went silent".to_owned(),
        UnexpectedEof => "the connection was cut".to_owned(),
        _ => error.to_string(),
    }
}
