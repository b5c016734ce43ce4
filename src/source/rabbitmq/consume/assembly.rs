//! Puts a message together from its frames: a small one in memory, a large one in the spool.

use std::io::{self, BufRead, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::flow::{Counted, CutOff};
use crate::archive::blob::{BlobWriter, MAX_INLINE_BODY_BYTES, MAX_INLINE_PROPERTIES_BYTES};
use crate::archive::keys::QueuePath;
use crate::drain::spool;
use crate::drain::{Permit, Received, Shared};
use crate::message::amqp::DELIVERY_COUNT_HEADERS;
use crate::message::amqp::abridge::abridge;
use crate::message::amqp::table::Value;
use crate::message::fingerprint::Fingerprint;
use crate::message::{Body, Envelope, Message, amqp, amqp10};
use crate::source::rabbitmq::amqp::method::Deliver;

/// What a message takes in memory beside its body and properties.
const OVERHEAD_BYTES: u64 = 400;
/// The socket goes unread while we wait for room, and the broker hangs up after 30 s of that.
pub const PATIENCE: Duration = Duration::from_secs(10);

/// The channel that a message arrives on.
pub struct Origin {
    pub queue: QueuePath,
    pub session: Arc<str>,
    /// It has dropped a message and will be closed, so there is no point in waiting for room.
    pub shedding: bool,
}

impl Origin {
    /// Room in the spool for the blobs of a message of this size.
    pub fn reserve(&self, bytes: u64, shared: &Shared) -> io::Result<Permit> {
        let hopeless = self.shedding || shared.store_down.load(Ordering::Relaxed);
        let patience = if hopeless { Duration::ZERO } else { PATIENCE };
        // Gzip adds a little to what does not compress.
        let bytes = bytes.saturating_add(bytes / 1000);
        shared.spool.reserve_for_blobs(bytes, patience).ok_or_else(spool::full)
    }
}

/// The sizes of a message's envelope and body.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub properties: u64,
    pub body: u64,
}

pub struct Assembly {
    pub tag: u64,
    pub sizes: Sizes,
    body_left: u64,
    /// An error means that the spool failed; the rest of the message is then read and dropped.
    draft: io::Result<Draft>,
}

struct Draft {
    received: Received,
    body: Option<BlobWriter<NamedTempFile>>,
    _room: Option<Permit>,
}

impl Counted for Received {
    fn returns(&self) -> u32 {
        if let Some(envelope) = self.message.envelope.amqp10() {
            return amqp10::Header::of(envelope.sections()).delivery_count;
        }
        let mut headers = self.message.envelope.headers().entries();
        match headers.find(|it| it.name == DELIVERY_COUNT_HEADERS[0]).map(|entry| entry.value) {
            // On a first delivery, it is the publisher's header and not the broker's.
            Some(Value::Int(count)) if self.redelivered => count.try_into().unwrap_or(u32::MAX),
            _ => 0,
        }
    }

    fn fingerprint(&self) -> Fingerprint {
        self.message.fingerprint([""; 3])
    }
}

impl Sizes {
    pub fn total(self) -> u64 {
        self.properties.saturating_add(self.body)
    }

    pub fn is_large(self) -> bool {
        self.properties > MAX_INLINE_PROPERTIES_BYTES || self.body > MAX_INLINE_BODY_BYTES
    }

    /// What a batch's size limit counts.
    pub fn weight(self) -> u64 {
        self.total().saturating_add(OVERHEAD_BYTES)
    }

    pub fn in_memory(self) -> u64 {
        let body = if self.body > MAX_INLINE_BODY_BYTES { 0 } else { self.body };
        self.properties.min(MAX_INLINE_PROPERTIES_BYTES) + body + OVERHEAD_BYTES
    }
}

impl Assembly {
    /// Reads the properties from `frame`. An error is the connection's.
    pub fn begin(
        deliver: Deliver,
        sizes: Sizes,
        frame: &mut impl BufRead,
        origin: &Origin,
        shared: &Shared,
    ) -> io::Result<Self> {
        let Deliver { tag, redelivered, exchange, routing_key } = deliver;

        let received = Received {
            message: Message {
                envelope: Envelope::Amqp(amqp::Envelope {
                    exchange,
                    routing_key,
                    ..Default::default()
                }),
                body: Body::default(),
            },
            session: origin.session.clone(),
            sequence: tag,
            redelivered,
            files: Vec::new(),
            _memory: shared.take_memory(sizes.in_memory(), PATIENCE),
        };
        let mut draft = Draft::new(received, sizes, origin, shared);
        if sizes.properties > MAX_INLINE_PROPERTIES_BYTES {
            if let Ok(open) = &mut draft
                && let Err(error) = open.spool_properties(frame, origin, shared)?
            {
                draft = Err(error);
            }
        } else if let Ok(draft) = &mut draft {
            let properties = &mut draft.envelope().properties;
            *properties = vec![0; sizes.properties as usize];
            frame.read_exact(properties)?;
        }
        Ok(Assembly { tag, sizes, body_left: sizes.body, draft })
    }

    /// Reads one body frame of `size` bytes. An error is the connection's.
    pub fn add_body(&mut self, size: u64, frame: &mut impl BufRead) -> io::Result<()> {
        self.body_left = (self.body_left.checked_sub(size))
            .ok_or_else(|| io::Error::other("a body is longer than its header says"))?;
        while let (bytes @ [_, ..], Ok(draft)) = (frame.fill_buf()?, &mut self.draft) {
            let count = bytes.len();
            if let Some(Err(error)) = draft.body.as_mut().map(|blob| blob.write_all(bytes)) {
                self.draft = Err(error);
            } else if let (None, Body::Inline(body)) =
                (&draft.body, &mut draft.received.message.body)
            {
                body.extend_from_slice(bytes);
            }
            frame.consume(count);
        }
        Ok(())
    }

    /// What to make of it if the connection ends now.
    pub fn cut_off(&self) -> CutOff {
        let cut_off = |draft: &Draft| CutOff::InOurMessage { returns: draft.received.returns() };
        self.draft.as_ref().map_or(CutOff::Unknown, cut_off)
    }

    pub fn is_complete(&self) -> bool {
        self.body_left == 0
    }

    /// An error is the spool's, and the message is gone.
    pub fn finish(self, origin: &Origin, shared: &Shared) -> io::Result<Received> {
        let Draft { mut received, body, _room } = self.draft?;
        if let Some(writer) = body {
            let (blob, file) = shared.commit_blob(writer, &origin.queue)?;
            received.message.body = Body::Object(blob);
            received.files.push(file);
        }
        Ok(received)
    }
}

impl Draft {
    fn new(
        mut received: Received,
        sizes: Sizes,
        origin: &Origin,
        shared: &Shared,
    ) -> io::Result<Self> {
        let room = sizes.is_large().then(|| origin.reserve(sizes.weight(), shared)).transpose()?;
        let mut body = None;
        if sizes.body > MAX_INLINE_BODY_BYTES {
            body = Some(BlobWriter::new(shared.spool.draft()?)?);
        } else {
            received.message.body = Body::Inline(Vec::with_capacity(sizes.body as usize));
        }
        Ok(Draft { received, body, _room: room })
    }

    fn envelope(&mut self) -> &mut amqp::Envelope {
        let Envelope::Amqp(envelope) = &mut self.received.message.envelope else {
            unreachable!("`begin` made it")
        };
        envelope
    }

    /// The outer error is the connection's, the inner one the spool's.
    fn spool_properties(
        &mut self,
        frame: &mut impl Read,
        origin: &Origin,
        shared: &Shared,
    ) -> io::Result<io::Result<()>> {
        let copy = shared.spool.draft().and_then(BlobWriter::new);
        let mut tee = Tee { frame, copy, cut: None };
        // Properties that make no sense are stored all the same, with nothing to show for them.
        self.envelope().properties = abridge(&mut tee).unwrap_or_default();
        if tee.cut.is_none() {
            let _ = io::copy(&mut tee, &mut io::sink());
        }
        if let Some(error) = tee.cut {
            return Err(error);
        }
        Ok(tee.copy.and_then(|writer| shared.commit_blob(writer, &origin.queue)).map(
            |(blob, file)| {
                self.envelope().properties_object = Some(blob);
                self.received.files.push(file);
            },
        ))
    }
}

/// Copies what is read, and keeps the errors of the two sides apart from those of its reader.
struct Tee<R> {
    frame: R,
    copy: io::Result<BlobWriter<NamedTempFile>>,
    cut: Option<io::Error>,
}

impl<R: Read> Read for Tee<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.frame.read(buffer).map_err(|error| {
            let kind = error.kind();
            self.cut = Some(error);
            io::Error::from(kind)
        })?;
        if let Ok(Err(error)) = self.copy.as_mut().map(|copy| copy.write_all(&buffer[..count])) {
            self.copy = Err(error);
        }
        Ok(count)
    }
}
