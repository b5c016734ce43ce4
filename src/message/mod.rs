//! What a dead letter is and what can be read from its bytes. No I/O happens here.

pub mod amqp;
pub mod amqp10;
pub mod body;
pub mod diagnosis;
pub mod fingerprint;
pub mod framework;
pub mod kafka;
pub mod lineage;
pub mod origin;
pub mod signature;
pub mod sqs;

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use amqp::properties::Properties;
use amqp::table::Table;

/// A message exactly as its source delivered it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Message {
    pub envelope: Envelope,
    pub body: Body,
}

/// All of a message but its body. The enum is closed, since every reader opens every source's records.
#[derive(Clone, Debug, PartialEq)]
pub enum Envelope {
    Amqp(amqp::Envelope),
    Amqp10(amqp10::Envelope),
    Kafka(kafka::Envelope),
    Sqs(sqs::Envelope),
}

/// The kind of broker that a message was taken from.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
pub enum SourceKind {
    #[default]
    RabbitMq,
    Kafka,
    Sqs,
}

/// What a RabbitMQ queue is read over. The broker converts a message that was published over the other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Protocol {
    #[default]
    #[serde(rename = "0-9-1")]
    Amqp091,
    #[serde(rename = "1.0")]
    Amqp10,
}

impl std::fmt::Display for Protocol {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(match self {
            Protocol::Amqp091 => "AMQP 0-9-1",
            Protocol::Amqp10 => "AMQP 1.0",
        })
    }
}

/// A vhost, or the name of a section. Sections of two sources may share a name.
pub type Site = (SourceKind, String);

impl SourceKind {
    pub const ALL: [SourceKind; 3] = [SourceKind::RabbitMq, SourceKind::Kafka, SourceKind::Sqs];

    /// How long it can keep a dead letter, and so how far apart two copies of one can be archived.
    pub fn longest_stay(self) -> Option<jiff::SignedDuration> {
        match self {
            SourceKind::RabbitMq | SourceKind::Kafka => None,
            SourceKind::Sqs => Some(jiff::SignedDuration::from_hours(14 * 24)),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            SourceKind::RabbitMq => "rabbitmq",
            SourceKind::Kafka => "kafka",
            SourceKind::Sqs => "sqs",
        }
    }

    /// For people: `vhost shop`, or `kafka.main`.
    pub fn locate(self, vhost: impl std::fmt::Display) -> String {
        match self {
            SourceKind::RabbitMq => format!("vhost {vhost}"),
            source => format!("{}.{vhost}", source.name()),
        }
    }
}

impl std::str::FromStr for SourceKind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_named = |kind: &SourceKind| kind.name().eq_ignore_ascii_case(text.trim());
        SourceKind::ALL.into_iter().find(is_named).ok_or("the sources are rabbitmq, kafka and sqs")
    }
}

impl Envelope {
    pub fn source(&self) -> SourceKind {
        match self {
            Envelope::Amqp(_) | Envelope::Amqp10(_) => SourceKind::RabbitMq,
            Envelope::Kafka(_) => SourceKind::Kafka,
            Envelope::Sqs(_) => SourceKind::Sqs,
        }
    }

    /// The properties and headers in AMQP 0-9-1's encoding; abridged if there is a [`Envelope::blob`].
    pub fn encoded(&self) -> &[u8] {
        match self {
            Envelope::Amqp(envelope) => &envelope.properties,
            Envelope::Amqp10(envelope) => envelope.properties(),
            Envelope::Kafka(envelope) => envelope.properties(),
            Envelope::Sqs(envelope) => envelope.properties(),
        }
    }

    /// Holds the exact bytes of an envelope that is too large for a record.
    pub fn blob(&self) -> Option<&Blob> {
        match self {
            Envelope::Amqp(envelope) => envelope.properties_object.as_ref(),
            Envelope::Amqp10(envelope) => envelope.sections_object.as_ref(),
            Envelope::Kafka(envelope) => envelope.fields_object.as_ref(),
            Envelope::Sqs(_) => None,
        }
    }

    /// Like [`Envelope::encoded`], from the contents of the blob.
    pub fn encode_blob(&self, blob: Vec<u8>) -> Vec<u8> {
        match self {
            Envelope::Amqp(_) | Envelope::Sqs(_) => blob,
            Envelope::Amqp10(_) => amqp10::view::as_properties(&blob),
            Envelope::Kafka(_) => kafka::Fields(blob).as_properties(),
        }
    }

    /// The exchange and the routing key with which it came into the DLQ. Only RabbitMQ has them.
    pub fn route(&self) -> [&[u8]; 2] {
        match self {
            Envelope::Amqp(envelope) => [&envelope.exchange, &envelope.routing_key],
            Envelope::Amqp10(envelope) => [&envelope.exchange, &envelope.routing_key],
            Envelope::Kafka(_) | Envelope::Sqs(_) => [&[], &[]],
        }
    }

    pub fn amqp10(&self) -> Option<&amqp10::Envelope> {
        match self {
            Envelope::Amqp10(envelope) => Some(envelope),
            _ => None,
        }
    }

    pub fn kafka(&self) -> Option<&kafka::Envelope> {
        match self {
            Envelope::Kafka(envelope) => Some(envelope),
            _ => None,
        }
    }

    pub fn sqs(&self) -> Option<&sqs::Fields> {
        match self {
            Envelope::Sqs(envelope) => Some(&envelope.fields),
            _ => None,
        }
    }

    /// `None` if the bytes make no sense.
    pub fn properties(&self) -> Option<Properties<'_>> {
        Properties::parse(self.encoded())
    }

    pub fn headers(&self) -> Table<'_> {
        self.properties().unwrap_or_default().headers()
    }
}

impl Default for Envelope {
    fn default() -> Self {
        Envelope::Amqp(amqp::Envelope::default())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Body {
    Inline(Vec<u8>),
    Object(Blob),
}

/// Bytes too large for a record, kept in a gzip object of their own.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blob {
    /// Relative to the archive's root.
    pub key: String,
    /// Before compression, like the hash.
    pub size: u64,
    pub sha256: String,
}

impl Message {
    pub fn blobs(&self) -> impl Iterator<Item = &Blob> {
        let body = match &self.body {
            Body::Inline(_) => None,
            Body::Object(blob) => Some(blob),
        };
        self.envelope.blob().into_iter().chain(body)
    }
}

impl Body {
    pub fn size(&self) -> u64 {
        match self {
            Body::Inline(bytes) => bytes.len() as u64,
            Body::Object(blob) => blob.size,
        }
    }

    pub fn inline(&self) -> Option<&[u8]> {
        match self {
            Body::Inline(bytes) => Some(bytes),
            Body::Object(_) => None,
        }
    }
}

impl Default for Body {
    fn default() -> Self {
        Body::Inline(Vec::new())
    }
}

/// The first `max_bytes` as text, with U+FFFD for whatever is not UTF-8.
pub fn lossy_prefix(bytes: &[u8], max_bytes: usize) -> std::borrow::Cow<'_, str> {
    bytes[..bytes.len().min(max_bytes)].to_str_lossy()
}
