//! Copies a record out of librdkafka: a small one into memory, a large one into the spool.

use std::io::{self, Write};
use std::time::Duration;

use rdkafka::message::BorrowedMessage;
use rdkafka::{Message as _, Timestamp};

use super::flow::protocol::{Fetch, Record};
use crate::archive::blob::{BlobWriter, MAX_INLINE_BODY_BYTES, MAX_INLINE_PROPERTIES_BYTES};
use crate::archive::keys::QueuePath;
use crate::drain::{Received, Shared, spool};
use crate::message::kafka::{Envelope, Fields, Position};
use crate::message::{self, Body, Message};
use crate::source::kafka::ffi;

/// What a record takes in memory beside its key, headers and value.
const OVERHEAD_BYTES: u64 = 600;
/// A member that does not poll for minutes loses its partitions.
const PATIENCE: Duration = Duration::from_secs(10);

/// An error is the spool's, with the room that the record needs there.
pub fn receive(
    message: &BorrowedMessage,
    fetch: &Fetch,
    path: &QueuePath,
    shared: &Shared,
) -> Result<Record<Received>, (u64, io::Error)> {
    let (partition, offset) = (message.partition(), message.offset());
    let mut fields = Fields::with_key(message.key());
    let headers_lost = !ffi::read_headers(message, |header| fields.push(header));
    if headers_lost {
        let topic = message.topic();
        tracing::error!(
            topic,
            partition,
            offset,
            "cannot read this record's headers; archiving its key and value without them"
        );
    }
    let value = message.payload().unwrap_or_default();
    let bytes = (fields.0.len() + value.len()) as u64 + OVERHEAD_BYTES;
    let has_large_fields = fields.0.len() as u64 > MAX_INLINE_PROPERTIES_BYTES;
    let has_large_value = value.len() as u64 > MAX_INLINE_BODY_BYTES;

    let mut files = Vec::new();
    let mut to_blob = |contents: &[u8]| {
        // Gzip adds a little to what does not compress.
        let _room = shared
            .spool
            .reserve_for_blobs(bytes + bytes / 1000, Duration::ZERO)
            .ok_or_else(spool::full)?;
        let mut writer = BlobWriter::new(shared.spool.draft()?)?;
        writer.write_all(contents)?;
        let (blob, file) = shared.commit_blob(writer, path)?;
        files.push(file);
        Ok(blob)
    };
    let no_room = |error| (bytes, error);
    let fields_object =
        has_large_fields.then(|| to_blob(&fields.0)).transpose().map_err(no_room)?;
    let body = match has_large_value {
        true => Body::Object(to_blob(value).map_err(no_room)?),
        false => Body::Inline(value.to_vec()),
    };
    let fields = if has_large_fields { fields.abridged() } else { fields };

    let in_memory =
        (fields.0.len() * 2 + body.inline().map_or(0, <[u8]>::len)) as u64 + OVERHEAD_BYTES;
    let position = Position {
        topic_id: fetch.topic_id.clone(),
        partition,
        offset,
        timestamp: message.timestamp().to_millis(),
        append_time: matches!(message.timestamp(), Timestamp::LogAppendTime(_)),
        null_value: message.payload().is_none(),
        headers_lost,
    };
    let envelope = message::Envelope::Kafka(Envelope::new(position, fields, fields_object));
    // Made here, a record's memory is all this thread's, and packers need not wait for the allocator.
    envelope.encoded();
    let message = Received {
        message: Message { envelope, body },
        session: partition.to_string().into(),
        sequence: offset as u64,
        redelivered: fetch.new_from.get(&partition).is_none_or(|&new| offset < new),
        files,
        _memory: shared.take_memory(in_memory, PATIENCE),
    };
    Ok(Record { partition, offset, bytes, is_large: has_large_fields || has_large_value, message })
}
