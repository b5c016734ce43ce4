//! AMQP at the level of bytes. Ordinary clients reorder, retype or refuse the headers that matter.

mod client;
mod encoding;

pub use client::{Client, Received};
pub use encoding::{Field, Props, split_headers, table};

/// A message to publish.
#[derive(Clone, Debug, Default)]
pub struct Letter {
    pub routing_key: Vec<u8>,
    pub properties: Props,
    pub body: Vec<u8>,
}

impl Letter {
    /// A persistent `order.created` message.
    pub fn new(message_id: impl AsRef<[u8]>, body: impl Into<Vec<u8>>) -> Self {
        let properties = Props::default().octet("delivery_mode", 2).text("message_id", message_id);
        Letter { routing_key: b"order.created".to_vec(), properties, body: body.into() }
    }

    pub fn header(mut self, name: impl AsRef<[u8]>, value: impl Into<Field>) -> Self {
        self.properties = self.properties.header(name, value);
        self
    }

    pub fn property(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.properties = self.properties.text(name, value);
        self
    }
}
