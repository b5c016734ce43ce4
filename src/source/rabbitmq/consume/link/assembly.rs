//! Puts a message together from its transfers. Its size is not announced, so its sections and its
//! body each start in memory, and move to the spool when they outgrow a record.

use std::fs::File;
use std::io::{self, BufReader, Write};

use tempfile::NamedTempFile;

use super::super::assembly::{Origin, PATIENCE, Sizes};
use super::super::flow::CutOff;
use crate::archive::blob::{
    BlobReader, BlobWriter, MAX_INLINE_BODY_BYTES, MAX_INLINE_PROPERTIES_BYTES,
};
use crate::drain::{Permit, Received, Shared};
use crate::message::amqp10::abridge::abridge;
use crate::message::amqp10::layout::{Part, Splitter};
use crate::message::amqp10::{self, Header};
use crate::message::{Body, Envelope, Message};

/// The most that a broker takes. A section can announce more than it holds.
const MAX_MESSAGE_BYTES: u64 = 512 << 20;

pub struct Assembly {
    header: Header,
    splitter: Splitter,
    parts: Parts,
    memory: Permit,
}

struct Parts {
    sizes: Sizes,
    /// An error means that the spool failed; the rest of the message is then read and dropped.
    drafts: io::Result<[Draft; 2]>,
    room: Option<Permit>,
}

enum Draft {
    Inline(Vec<u8>),
    Blob(Box<BlobWriter<NamedTempFile>>),
}

impl Assembly {
    /// The most memory that a message can take, judging by its first transfer.
    pub fn memory_for(start: &[u8], has_more: bool) -> u64 {
        let most = Sizes { properties: MAX_INLINE_PROPERTIES_BYTES, body: MAX_INLINE_BODY_BYTES };
        let whole = Sizes { properties: 0, body: start.len() as u64 };
        if has_more { most.weight() } else { whole.weight().min(most.weight()) }
    }

    /// `start` is not added yet.
    pub fn begin(start: &[u8], memory: u64, shared: &Shared) -> Self {
        let drafts = Ok([Draft::Inline(Vec::new()), Draft::Inline(Vec::new())]);
        Assembly {
            header: Header::of(start),
            splitter: Splitter::default(),
            parts: Parts { sizes: Sizes { properties: 0, body: 0 }, drafts, room: None },
            memory: shared.take_memory(memory, PATIENCE),
        }
    }

    pub fn add(&mut self, bytes: &[u8], origin: &Origin, shared: &Shared) {
        let parts = &mut self.parts;
        self.splitter
            .push(bytes, &mut |part, run, ahead| parts.add(part, run, ahead, origin, shared));
    }

    /// What to make of it if the connection ends now.
    pub fn cut_off(&self) -> CutOff {
        CutOff::InOurMessage { returns: self.header.delivery_count }
    }

    /// An error is the spool's, and the message is gone.
    pub fn finish(
        self,
        tag: u64,
        origin: &Origin,
        shared: &Shared,
    ) -> (Sizes, io::Result<Received>) {
        let Assembly { header, splitter, mut parts, mut memory } = self;
        splitter.finish(&mut |part, run, ahead| parts.add(part, run, ahead, origin, shared));
        memory.shrink_to(parts.sizes.in_memory());
        let received = parts.drafts.and_then(|[sections, body]| {
            let mut files = Vec::new();
            let envelope = match sections {
                Draft::Inline(bytes) => amqp10::Envelope::new(bytes, None),
                Draft::Blob(writer) => {
                    let (blob, file) = shared.commit_blob(*writer, &origin.queue)?;
                    let whole = BlobReader::new(File::open(&file.path)?, &blob, blob.key.clone());
                    files.push(file);
                    amqp10::Envelope::new(abridge(BufReader::new(whole))?, Some(blob))
                }
            };
            let body = match body {
                Draft::Inline(bytes) => Body::Inline(bytes),
                Draft::Blob(writer) => {
                    let (blob, file) = shared.commit_blob(*writer, &origin.queue)?;
                    files.push(file);
                    Body::Object(blob)
                }
            };
            Ok(Received {
                message: Message { envelope: Envelope::Amqp10(envelope), body },
                session: origin.session.clone(),
                sequence: tag,
                // The broker says no more than this, and says it of every message that has died.
                redelivered: !header.first_acquirer,
                files,
                _memory: memory,
            })
        });
        (parts.sizes, received)
    }
}

impl Parts {
    /// `ahead`: how many more bytes the section announces.
    fn add(&mut self, part: Part, bytes: &[u8], ahead: usize, origin: &Origin, shared: &Shared) {
        let (size, most) = match part {
            Part::Sections => (&mut self.sizes.properties, MAX_INLINE_PROPERTIES_BYTES),
            Part::Body => (&mut self.sizes.body, MAX_INLINE_BODY_BYTES),
        };
        *size += bytes.len() as u64;
        let (size, ahead) = (*size, (ahead as u64).min(MAX_MESSAGE_BYTES));
        let Ok([sections, body]) = &mut self.drafts else { return };
        let draft = if part == Part::Sections { sections } else { body };
        let mut write = || {
            if let (Draft::Inline(start), true) = (&*draft, size > most) {
                // A second wait could be for the room that this message holds itself.
                if self.room.is_none() {
                    self.room = Some(origin.reserve(size + ahead, shared)?);
                }
                let mut writer = BlobWriter::new(shared.spool.draft()?)?;
                writer.write_all(start)?;
                *draft = Draft::Blob(Box::new(writer));
            }
            match draft {
                Draft::Inline(all) => {
                    all.reserve(bytes.len() + ahead.min(most - size) as usize);
                    all.write_all(bytes)
                }
                Draft::Blob(writer) => writer.write_all(bytes),
            }
        };
        if let Err(error) = write() {
            self.drafts = Err(error);
        }
    }
}
