//! A batch: records, one a line, in one gzip member whose checksum is part of its key.

use std::cell::Cell;
use std::io::{self, Cursor, Read, Write};

use flate2::bufread::GzDecoder;
use jiff::Timestamp;

use super::gzip::{Effort, GzipWriter};
use super::id::{BatchName, RecordId};
use super::keys::{self, BatchKey, QueuePath};
use super::record::Record;
use crate::message::diagnosis::Diagnosis;

/// From this size on, compressing the body is most of the work that a message makes.
const BULKY_BODY_BYTES: u64 = 16 << 10;

type Inflater = GzDecoder<Cursor<Vec<u8>>>;

thread_local! {
    /// Used again, because glibc's heap never reuses the aligned block of one that was dropped.
    static INFLATER: Cell<Option<Inflater>> = const { Cell::new(None) };
}

pub struct BatchWriter {
    queue: QueuePath,
    name: BatchName,
    records: u32,
    line: Vec<u8>,
    gzip: GzipWriter<Vec<u8>>,
}

impl BatchWriter {
    /// `typical_body_bytes` only decides how hard it compresses.
    pub fn new(
        queue: QueuePath,
        archived_at: Timestamp,
        typical_body_bytes: u64,
    ) -> io::Result<Self> {
        let effort =
            if typical_body_bytes < BULKY_BODY_BYTES { Effort::Normal } else { Effort::Quick };
        let name = queue.batch_name(archived_at);
        let gzip = GzipWriter::new(Vec::new(), effort)?;
        Ok(BatchWriter { queue, name, records: 0, line: Vec::new(), gzip })
    }

    /// The id that the next record must carry.
    pub fn next_id(&self) -> RecordId {
        RecordId { batch: self.name, line: self.records + 1 }
    }

    /// `diagnosis` is `None` for a message that is stored uninterpreted.
    pub fn push(&mut self, record: &Record, diagnosis: Option<&Diagnosis>) -> io::Result<()> {
        debug_assert_eq!(record.id, self.next_id());
        self.records += 1;
        self.line.clear();
        // Twice as fast as serde_json, which writes each piece between two escapes by itself.
        sonic_rs::to_writer(&mut self.line, &record.line(diagnosis))?;
        self.line.push(b'\n');
        self.gzip.write_all(&self.line)
    }

    pub fn finish(self) -> io::Result<(BatchKey, Vec<u8>)> {
        let BatchWriter { queue, name, records, gzip, .. } = self;
        let packed = gzip.finish()?;
        Ok((BatchKey { queue, name, records, checksum: keys::checksum(&packed) }, packed))
    }
}

/// Whether `packed` is the object that was written under `key`.
pub fn check(key: &BatchKey, packed: &[u8]) -> Result<(), String> {
    if keys::checksum(packed) != key.checksum {
        return Err(
            "it was cut short or altered: its SHA-256 is not the one in its name".to_owned()
        );
    }
    Ok(())
}

pub fn unpack(key: &BatchKey, packed: &[u8]) -> Result<Vec<Record>, String> {
    let mut records = Vec::new();
    for_each(key, packed.to_vec(), |record| records.push(record))?;
    Ok(records)
}

/// Streams the records. They are numbered as the key says, or it fails.
pub fn for_each(
    key: &BatchKey,
    packed: Vec<u8>,
    mut take: impl FnMut(Record),
) -> Result<(), String> {
    check(key, &packed)?;
    let mut ids = key.ids();
    let mut numbered = true;
    stream(packed, |record| {
        numbered &= ids.next() == Some(record.id);
        if numbered {
            take(record);
        }
    })?;
    if !numbered || ids.next().is_some() {
        return Err("its records are not the ones that its name stands for".to_owned());
    }
    Ok(())
}

/// The records of a batch whose key is not known yet.
pub fn parse(packed: &[u8]) -> Result<Vec<Record>, String> {
    let mut records = Vec::new();
    stream(packed.to_vec(), |record| records.push(record))?;
    Ok(records)
}

fn stream(packed: Vec<u8>, take: impl FnMut(Record)) -> Result<(), String> {
    let mut gzip = INFLATER.take().unwrap_or_else(|| GzDecoder::new(Cursor::default()));
    gzip.reset(Cursor::new(packed));
    let result = read_lines(&mut gzip, take);
    *gzip.get_mut() = Cursor::default();
    INFLATER.set(Some(gzip));
    result
}

fn read_lines(gzip: &mut Inflater, mut take: impl FnMut(Record)) -> Result<(), String> {
    const CHUNK_BYTES: usize = 128 << 10;
    let (mut text, mut end) = (Vec::new(), 0);
    let mut place = None;
    let mut number = 0;
    loop {
        let mut searched = end;
        // `read_to_end` would ask for a few kilobytes at a time, at which inflate is slow.
        text.resize(text.len().max(end + CHUNK_BYTES), 0);
        end += gzip.read(&mut text[end..]).map_err(|error| error.to_string())?;
        if end == searched {
            return if end == 0 { Ok(()) } else { Err("its last line is cut".to_owned()) };
        }
        let mut start = 0;
        while let Some(length) = memchr::memchr(b'\n', &text[searched..end]) {
            number += 1;
            searched += length + 1;
            let record = Record::parse(&mut text[start..searched], place.take())
                .map_err(|cause| format!("line {number}: {cause}"))?;
            place = Some(record.place.clone());
            start = searched;
            take(record);
        }
        text.copy_within(start..end, 0);
        end -= start;
    }
}
