//! Writes and reads a segment: a head that describes each block, then all the blocks' summaries,
//! and then their other sections.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::block::{Block, BlockBuilder, Member};
use super::name::{Facts, SegmentKey, State};
use super::section::{Extent, Section, Stored, put, take};
use crate::archive::id::BatchName;
use crate::archive::journal::IdSet;
use crate::archive::keys::{BatchKey, QueuePath};
use crate::archive::listing::{Listed, Span};
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
use crate::store::Content;

/// A batch with this much for each record holds large bodies. A copy would double its cost in the
/// store, and be little quicker to read.
const BULKY_BYTES_PER_RECORD: u64 = 32 << 10;
/// Reading this much more costs less than another request.
const SPARE_BYTES: u64 = 64 << 10;

/// Offsets count from the end of the head.
#[derive(Serialize, Deserialize)]
struct BlockHead<'a> {
    members: Vec<StoredMember>,
    marks: &'a [u8],
    deaths: (i64, i64),
    has_undated_copies: bool,
    inline_bytes: u64,
    sections: Vec<Extent>,
}

#[derive(Serialize, Deserialize)]
struct StoredMember {
    name: [u8; 16],
    records: u32,
    checksum: [u8; 8],
    size: u64,
    modified: (i64, i32),
    first_sequence: u64,
}

/// Takes batches of one queue.
pub struct SegmentWriter<'a> {
    /// These get a tombstone, whatever their batch still holds.
    erased: &'a IdSet,
    blocks: Vec<Block>,
    open: Option<BlockBuilder>,
}

impl<'a> SegmentWriter<'a> {
    pub fn new(erased: &'a IdSet) -> Self {
        SegmentWriter { erased, blocks: Vec::new(), open: None }
    }

    pub fn add_batch(&mut self, batch: &Listed, records: &[Record]) {
        let is_bulky = batch.size >= BULKY_BYTES_PER_RECORD * u64::from(batch.key.records);
        if !is_bulky || records.iter().any(|it| !it.is_erased() && self.erased.contains(it.id)) {
            return records.iter().for_each(|record| self.push(batch, record));
        }
        let mut alone = BlockBuilder::new(false);
        records.iter().for_each(|record| alone.push(batch, record));
        self.blocks.push(alone.finish());
    }

    /// Takes over the present members of a block of another segment.
    pub fn add_block(&mut self, archive: &Archive, block: Block) -> Result<(), ReadError> {
        if !block.has_present() {
            return Ok(());
        }
        let is_whole =
            block.members.iter().all(|it| it.is_present) && !block.holds_any(self.erased);
        if !block.has_contents() || is_whole && block.is_full() {
            self.blocks.push(block.into_held(archive)?);
            return Ok(());
        }
        let mut owners = block.members.iter().flat_map(|member| member.ids().map(move |_| member));
        block.for_each_record(archive, |_, record| {
            if let Some(owner) = owners.next().filter(|owner| owner.is_present) {
                self.push(&owner.batch, record);
            }
        })
    }

    fn push(&mut self, batch: &Listed, record: &Record) {
        let full = self.open.take_if(|open| record.id.line == 1 && open.is_full());
        self.blocks.extend(full.map(BlockBuilder::finish));
        let tombstone = self.erased.contains(record.id).then(|| Record::erased(record.id));
        let record = tombstone.as_ref().unwrap_or(record);
        self.open.get_or_insert_with(|| BlockBuilder::new(true)).push(batch, record);
    }

    /// Stores it, unless it is empty.
    pub fn store(
        mut self,
        archive: &Archive,
        queue: &QueuePath,
        span: Span,
        state: State,
        digest: u64,
    ) -> Result<Option<SegmentKey>, ReadError> {
        self.blocks.extend(self.open.map(BlockBuilder::finish));
        let blocks = self.blocks;
        let members = || blocks.iter().flat_map(|block| &block.members);
        let Some(oldest) = members().map(|member| member.batch.key.name.millis()).min() else {
            return Ok(None);
        };
        let sections = blocks.iter().map(|it| it.sections().map(|it| it.bytes(archive)).collect());
        let sections: Vec<Vec<_>> = sections.collect::<Result<_, _>>()?;
        let summary_bytes: u64 = sections.iter().map(|all| all[0].len() as u64).sum();
        let mut head = Vec::new();
        let mut ends = [0, summary_bytes];
        for (block, sections) in blocks.iter().zip(&sections) {
            let extents = sections.iter().enumerate().map(|(at, bytes)| {
                let (end, length) = (&mut ends[at.min(1)], bytes.len() as u64);
                *end += length;
                Extent { offset: *end - length, length, crc: crc32fast::hash(bytes) }
            });
            let marks = Vec::from_iter(block.marks.iter().flat_map(|mark| mark.to_le_bytes()));
            put(&mut head, &BlockHead::of(block, &marks, extents.collect()));
        }

        let head_bytes = head.len() as u64;
        let earliest = |it: &Block| if it.has_undated_copies { i64::MIN } else { it.deaths.0 };
        let first_death = blocks.iter().map(earliest).fold(i64::MAX, i64::min);
        let last_death = blocks.iter().map(|block| block.deaths.1).fold(i64::MIN, i64::max);
        let beyond_head = match ends {
            [_, all] if all <= SPARE_BYTES => all,
            [summaries, _] if summaries <= SPARE_BYTES.max(head_bytes) => summaries,
            _ => 0,
        };
        let facts = Facts {
            span,
            state,
            oldest,
            first_written: members()
                .map(|it| it.batch.modified.as_millisecond())
                .fold(i64::MAX, i64::min),
            deaths: first_death..=last_death,
            batches: members().count() as u64,
            records: blocks.iter().map(|block| block.records() as u64).sum(),
            digest,
            size: head_bytes + ends[1],
            head_bytes,
            head_crc: crc32fast::hash(&head),
            first_read: head_bytes + beyond_head,
            writer: fastrand::u32(..),
        };
        let mut object = head;
        object.reserve_exact(ends[1] as usize);
        let (summaries, others) =
            (sections.iter().map(|it| &it[..1]), sections.iter().map(|it| &it[1..]));
        summaries.chain(others).flatten().for_each(|bytes| object.extend_from_slice(bytes));
        drop(sections);
        drop(blocks);
        let key = SegmentKey { queue: queue.clone(), facts, modified: Timestamp::MIN };
        archive.store.put(&key.to_string(), Content::Bytes(&object))?;
        Ok(Some(key))
    }
}

/// Reads the head, in one request. With `with_summaries`, one more fetches all of those.
pub fn blocks(
    archive: &Archive,
    key: &SegmentKey,
    with_summaries: bool,
) -> Result<Vec<Block>, ReadError> {
    let path = key.to_string();
    let bytes = archive.store.read(&path, Some(0..key.first_read.max(1)))?;
    let (mut head, rest) = bytes.split_at(bytes.len().min(key.head_bytes as usize));
    let mut object = Stored { key: path, head_bytes: key.head_bytes, fetched: rest.into() };
    if crc32fast::hash(head) != key.head_crc {
        return Err(object.damaged(archive));
    }
    let heads = std::iter::from_fn(|| (!head.is_empty()).then(|| take::<BlockHead>(&mut head)));
    let heads: Vec<_> = heads.collect::<Option<_>>().ok_or_else(|| object.damaged(archive))?;
    let last_summary = heads.last().and_then(|head| head.sections.first());
    let end = last_summary.map_or(0, |it| it.offset.saturating_add(it.length));
    if with_summaries && end > object.fetched.len() as u64 {
        let summaries = key.head_bytes..key.head_bytes.saturating_add(end);
        object.fetched = archive.store.read(&object.key, Some(summaries))?.into();
    }
    let object = Arc::new(object);
    let blocks = heads.into_iter().map(|head| head.into_block(&key.queue, &object));
    blocks.collect::<Option<_>>().ok_or_else(|| object.damaged(archive))
}

impl<'a> BlockHead<'a> {
    fn of(block: &Block, marks: &'a [u8], sections: Vec<Extent>) -> Self {
        let &Block { deaths, has_undated_copies, inline_bytes, .. } = block;
        let members = block.members.iter().map(StoredMember::of).collect();
        BlockHead { members, marks, deaths, has_undated_copies, inline_bytes, sections }
    }

    fn into_block(self, queue: &QueuePath, object: &Arc<Stored>) -> Option<Block> {
        let mut members = Vec::with_capacity(self.members.len());
        for member in &self.members {
            members.push(member.to_member(queue)?);
        }
        let marks: Vec<_> =
            self.marks.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect();
        let records: usize = members.iter().map(|member| member.batch.key.records as usize).sum();
        // Only a block of one batch goes without a copy of its records.
        let is_readable = self.sections.len() > 2 || members.len() == 1;
        let mut sections =
            self.sections.into_iter().map(|extent| Section::Stored(object.clone(), extent));
        (records == marks.len() && is_readable).then_some(Block {
            members,
            marks,
            deaths: self.deaths,
            has_undated_copies: self.has_undated_copies,
            inline_bytes: self.inline_bytes,
            summary: sections.next()?,
            deliveries: sections.next()?,
            contents: sections.next(),
        })
    }
}

impl StoredMember {
    fn of(Member { batch: Listed { key, size, modified }, first_sequence, .. }: &Member) -> Self {
        StoredMember {
            name: key.name.0.to_le_bytes(),
            records: key.records,
            checksum: key.checksum,
            size: *size,
            modified: (modified.as_second(), modified.subsec_nanosecond()),
            first_sequence: *first_sequence,
        }
    }

    fn to_member(&self, queue: &QueuePath) -> Option<Member> {
        let &StoredMember { name, records, checksum, size, modified, first_sequence } = self;
        let name = BatchName(u128::from_le_bytes(name));
        let key = BatchKey { queue: queue.clone(), name, records, checksum };
        let batch = Listed { key, size, modified: Timestamp::new(modified.0, modified.1).ok()? };
        Some(Member { batch, first_sequence, is_present: true })
    }
}
