//! The envelope of an SQS message: its id, its attributes and its system attributes.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::amqp::properties::Properties;
use super::amqp::table::{Table, Value, put_entry};
use super::amqp::wire::{MAX_SHORT_BYTES, put_long};

pub const GROUP_ID: &str = "MessageGroupId";
pub const DEDUPLICATION_ID: &str = "MessageDeduplicationId";
pub const TRACE_HEADER: &str = "AWSTraceHeader";
const SOURCE_ARN: &str = "DeadLetterQueueSourceArn";

/// A whole message is at most 1 MiB, so an envelope never needs a blob.
#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub fields: Fields,
    properties: Vec<u8>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fields {
    pub message_id: String,
    pub attributes: BTreeMap<String, Attribute>,
    pub system_attributes: BTreeMap<String, String>,
    /// If SQS names no source: the one queue that dead-lettered into the DLQ when this was archived.
    pub only_source: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attribute {
    /// `String`, `Number` or `Binary`, with any suffix after a dot.
    pub data_type: String,
    pub value: Vec<u8>,
}

impl Envelope {
    pub fn new(fields: Fields) -> Self {
        Envelope { properties: fields.as_properties(), fields }
    }

    /// As AMQP properties, which is how filters, reports and decoders read every source.
    pub fn properties(&self) -> &[u8] {
        &self.properties
    }
}

impl Attribute {
    pub fn is_binary(&self) -> bool {
        self.data_type.starts_with("Binary")
    }
}

impl Fields {
    pub fn system(&self, name: &str) -> Option<&str> {
        self.system_attributes.get(name).map(String::as_str)
    }

    /// Set only if SQS itself moved the message, after too many receives.
    pub fn source_arn(&self) -> Option<&str> {
        self.system(SOURCE_ARN)
    }

    pub fn source_queue(&self) -> Option<&str> {
        self.source_arn().map(name_in_arn)
    }

    /// It carries on from the source queue.
    pub fn receive_count(&self) -> Option<u64> {
        self.system("ApproximateReceiveCount")?.parse().ok()
    }

    pub fn sent_at(&self) -> Option<Timestamp> {
        Timestamp::from_millisecond(self.system("SentTimestamp")?.parse().ok()?).ok()
    }

    /// The part of a FIFO message's sequence number that fits in a SQL integer; else 0.
    pub fn sequence(&self) -> u64 {
        let number = self.system("SequenceNumber").and_then(|it| it.parse::<u128>().ok());
        number.unwrap_or(0) as u64 & i64::MAX as u64
    }

    /// In the encoding over which SQS computes `MD5OfMessageAttributes`.
    pub fn encoded_attributes(&self) -> Vec<u8> {
        let mut encoded = Vec::with_capacity(512);
        for (name, attribute) in &self.attributes {
            put_long(&mut encoded, name.as_bytes());
            put_long(&mut encoded, attribute.data_type.as_bytes());
            encoded.push(if attribute.is_binary() { 2 } else { 1 });
            put_long(&mut encoded, &attribute.value);
        }
        encoded
    }

    /// What the attributes count towards the limit on a message's size.
    pub fn attribute_bytes(&self) -> usize {
        let size =
            |(name, it): (&String, &Attribute)| name.len() + it.data_type.len() + it.value.len();
        self.attributes.iter().map(size).sum()
    }

    /// The S3 address of the payload, if the body is only an extended client's pointer to it.
    pub fn payload_location(&self, body: &[u8]) -> Option<String> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Pointer {
            s3_bucket_name: String,
            s3_key: String,
        }
        let pointer: Pointer = if body.trim_ascii_start().starts_with(b"[") {
            let (class, pointer): (&str, _) = serde_json::from_slice(body).ok()?;
            class.ends_with("S3Pointer").then_some(pointer)?
        } else {
            let marks = ["ExtendedPayloadSize", "SQSLargePayloadSize"];
            marks.iter().find(|name| self.attributes.contains_key(**name))?;
            serde_json::from_slice(body).ok()?
        };
        Some(format!("s3://{}/{}", pointer.s3_bucket_name, pointer.s3_key))
    }

    /// The system attributes are left out, because each receive changes them.
    pub(super) fn fingerprint_parts(&self, body: &[u8], add: impl FnMut(&[u8])) {
        [self.message_id.as_bytes(), &self.encoded_attributes(), body].into_iter().for_each(add);
    }

    fn as_properties(&self) -> Vec<u8> {
        fn short(bytes: &[u8]) -> &[u8] {
            &bytes[..bytes.len().min(MAX_SHORT_BYTES)]
        }
        let mut table = Vec::with_capacity(self.attribute_bytes() + 64);
        let mut properties = Properties::default();
        for (name, attribute) in &self.attributes {
            properties.adopt_header(name.as_bytes(), Some(&attribute.value));
            let value = if attribute.is_binary() { Value::Bytes } else { Value::Text };
            put_entry(&mut table, short(name.as_bytes()), value(&attribute.value));
        }
        let message_id = Some(short(self.message_id.as_bytes()));
        Properties { headers: Some(Table(&table)), message_id, ..properties }.encode()
    }
}

/// The last part of an ARN, which is the name of a queue or a topic.
pub fn name_in_arn(arn: &str) -> &str {
    arn.rsplit(':').next().unwrap_or(arn)
}

pub fn is_fifo(queue: &str) -> bool {
    queue.ends_with(".fifo")
}
