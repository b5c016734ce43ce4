//! A run of whole batches, arranged for searching. It lies in a segment or, for a batch that has
//! no index yet, in memory, so that one path gives the answer either way.

use std::sync::Arc;

use super::contents::{ContentsBuilder, Decoder, put_delivery, take_delivery};
use super::section::Section;
use super::summary::{Summary, SummaryBuilder};
use crate::archive::id::RecordId;
use crate::archive::journal::IdSet;
use crate::archive::keys::QueuePath;
use crate::archive::listing::Listed;
use crate::archive::record::{Delivery, Record};
use crate::archive::{Archive, ReadError, tombstone};
use crate::message::SourceKind;

/// A block is full at either. Larger ones take fewer requests, and smaller ones less memory.
const FULL_RECORDS: usize = 4096;
const FULL_BYTES: u64 = 4 << 20;

#[derive(Debug)]
pub struct Block {
    pub members: Vec<Member>,
    /// The start of each record's fingerprint, which rules out nearly all records as copies.
    pub marks: Vec<u64>,
    /// The first and last time of death, in Unix seconds.
    pub deaths: (i64, i64),
    /// Some record may be a copy of an earlier one, whose time of death is then another.
    pub has_undated_copies: bool,
    /// What its records take in memory.
    pub inline_bytes: u64,
    pub(super) summary: Section,
    pub(super) deliveries: Section,
    pub(super) contents: Option<Section>,
}

#[derive(Clone, Debug)]
pub struct Member {
    pub batch: Listed,
    /// The delivery tag of its first record.
    pub first_sequence: u64,
    /// False if the batch is gone or changed, is not asked for, or is taken from another block.
    pub is_present: bool,
}

impl Member {
    pub fn ids(&self) -> impl Iterator<Item = RecordId> + use<> {
        self.batch.key.ids()
    }
}

impl Block {
    pub fn records(&self) -> usize {
        self.marks.len()
    }

    /// Whether it lies in a segment, and so can be done without.
    pub fn is_stored(&self) -> bool {
        matches!(self.summary, Section::Stored(..))
    }

    pub fn queue(&self) -> &QueuePath {
        &self.members[0].batch.key.queue
    }

    pub fn present(&self) -> impl Iterator<Item = &Member> + Clone {
        self.members.iter().filter(|member| member.is_present)
    }

    /// Whether it has a record, and not a tombstone, for one of `ids`.
    pub fn holds_any(&self, ids: &IdSet) -> bool {
        let mut records = self.members.iter().flat_map(Member::ids).zip(&self.marks);
        records.any(|(id, &mark)| mark != tombstone::MARK && ids.contains(id))
    }

    pub fn has_present(&self) -> bool {
        self.present().next().is_some()
    }

    pub(super) fn is_full(&self) -> bool {
        self.records() >= FULL_RECORDS || self.inline_bytes >= FULL_BYTES
    }

    /// Reads all of it into memory.
    pub(super) fn into_held(self, archive: &Archive) -> Result<Self, ReadError> {
        let hold = |it: &Section| it.bytes(archive).map(|it| Section::Held(it.into_owned()));
        Ok(Block {
            summary: hold(&self.summary)?,
            deliveries: hold(&self.deliveries)?,
            contents: self.contents.as_ref().map(hold).transpose()?,
            ..self
        })
    }

    pub fn has_contents(&self) -> bool {
        self.contents.is_some()
    }

    pub fn with_summary<T>(
        &self,
        archive: &Archive,
        read: impl FnOnce(Summary) -> T,
    ) -> Result<T, ReadError> {
        let plain = self.summary.unpacked(archive)?;
        Summary::parse(&plain, self.records())
            .map(read)
            .ok_or_else(|| self.summary.damaged(archive))
    }

    pub fn deliveries(&self, archive: &Archive) -> Result<Vec<Delivery>, ReadError> {
        let plain = self.deliveries.unpacked(archive)?;
        let mut rest = &plain[..];
        let mut session = None::<Arc<str>>;
        let next = |_| {
            let delivery = take_delivery(&mut rest, session.take())?;
            session = Some(delivery.session.clone());
            Some(delivery)
        };
        let all = self.marks.iter().map(next).collect::<Option<_>>();
        all.ok_or_else(|| self.deliveries.damaged(archive))
    }

    /// Hands over every record of the block's own copy, with its position; none if it has no copy.
    pub fn for_each_record(
        &self,
        archive: &Archive,
        mut take: impl FnMut(usize, &Record),
    ) -> Result<(), ReadError> {
        let Some(contents) = &self.contents else { return Ok(()) };
        let mut ids = self.members.iter().flat_map(Member::ids).enumerate();
        let mut decoder = Decoder::default();
        contents.for_each_frame(archive, |mut frame| {
            while !frame.is_empty() {
                let (position, id) = ids.next()?;
                take(position, decoder.next(&mut frame, id)?);
            }
            Some(())
        })?;
        ids.next().map_or(Ok(()), |_| Err(contents.damaged(archive)))
    }

    pub(super) fn sections(&self) -> impl Iterator<Item = &Section> {
        [&self.summary, &self.deliveries].into_iter().chain(&self.contents)
    }
}

pub struct BlockBuilder {
    members: Vec<Member>,
    marks: Vec<u64>,
    deaths: (i64, i64),
    has_undated_copies: bool,
    inline_bytes: u64,
    /// A search reads a block's blobs one after another, so they count towards filling it.
    blob_bytes: u64,
    summary: SummaryBuilder,
    deliveries: Vec<u8>,
    contents: Option<ContentsBuilder>,
}

impl BlockBuilder {
    pub fn new(with_contents: bool) -> Self {
        BlockBuilder {
            members: Vec::new(),
            marks: Vec::new(),
            deaths: (i64::MAX, i64::MIN),
            has_undated_copies: false,
            inline_bytes: 0,
            blob_bytes: 0,
            summary: SummaryBuilder::default(),
            deliveries: Vec::new(),
            contents: with_contents.then(ContentsBuilder::default),
        }
    }

    /// Takes all the records of a batch, in order, before any of the next.
    pub fn push(&mut self, batch: &Listed, record: &Record) {
        if record.is_erased() {
            return self.pass_over(batch, record);
        }
        let diagnosis = record.diagnosis();
        let died_at = self.summary.push(record, &diagnosis).as_second();
        self.deaths = (self.deaths.0.min(died_at), self.deaths.1.max(died_at));
        // Only RabbitMQ says whether a delivery is the first.
        let may_be_copy =
            record.delivery.redelivered || record.place.source != SourceKind::RabbitMq;
        self.has_undated_copies |= may_be_copy && !diagnosis.is_dated();
        self.push_delivery(batch, record);
    }

    /// In place of [`BlockBuilder::push`], for a record that is known not to match. It spares the
    /// diagnosis, and leaves a row that says nothing.
    pub fn pass_over(&mut self, batch: &Listed, record: &Record) {
        self.summary.push_blank(record);
        self.push_delivery(batch, record);
    }

    fn push_delivery(&mut self, batch: &Listed, record: &Record) {
        let delivery = &record.delivery;
        let message = &record.message;
        if record.id.line == 1 {
            let first_sequence = delivery.sequence;
            self.members.push(Member { batch: batch.clone(), first_sequence, is_present: true });
        }
        self.marks.push(delivery.mark());
        let body = message.body.inline().unwrap_or_default();
        self.inline_bytes +=
            (size_of::<Record>() + message.envelope.encoded().len() + body.len()) as u64;
        self.blob_bytes += message.blobs().map(|blob| blob.size).sum::<u64>();
        put_delivery(&mut self.deliveries, delivery);
        self.contents.iter_mut().for_each(|contents| contents.push(record));
    }

    pub fn is_full(&self) -> bool {
        self.marks.len() >= FULL_RECORDS || self.inline_bytes + self.blob_bytes >= FULL_BYTES
    }

    pub fn finish(mut self) -> Block {
        self.members.shrink_to_fit();
        self.marks.shrink_to_fit();
        Block {
            members: self.members,
            marks: self.marks,
            deaths: self.deaths,
            has_undated_copies: self.has_undated_copies,
            inline_bytes: self.inline_bytes,
            summary: self.summary.finish(),
            deliveries: Section::of(&self.deliveries),
            contents: self.contents.map(ContentsBuilder::finish),
        }
    }
}
