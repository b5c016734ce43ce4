//! A batch: records, one a line, in one gzip member whose checksum is part of its key.

use std::io::{self, Read};

use flate2::bufread::GzDecoder;

use super::gzip::GzipWriter;
use super::id::{BatchName, RecordId};
use super::keys::{self, BatchKey, QueuePath};
use super::record::Record;
use crate::message::diagnosis::Diagnosis;

pub struct BatchWriter {
    queue: QueuePath,
    name: BatchName,
    records: u32,
    gzip: GzipWriter<Vec<u8>>,
}

impl BatchWriter {
    pub fn new(queue: QueuePath, archived_at: jiff::Timestamp) -> io::Result<Self> {
        let (name, gzip) = (queue.batch_name(archived_at), GzipWriter::new(Vec::new())?);
        Ok(BatchWriter { queue, name, records: 0, gzip })
    }

    /// The id that the next record must carry.
    pub fn next_id(&self) -> RecordId {
        RecordId { batch: self.name, line: self.records + 1 }
    }

    pub fn push(&mut self, record: &Record, diagnosis: Option<&Diagnosis>) -> io::Result<()> {
        debug_assert_eq!(record.id, self.next_id());
        self.records += 1;
        record.write_line(diagnosis, &mut self.gzip)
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
    for_each(key, packed, |record| records.push(record))?;
    Ok(records)
}

/// Streams the records. They are numbered as the key says, or it fails.
pub fn for_each(key: &BatchKey, packed: &[u8], mut take: impl FnMut(Record)) -> Result<(), String> {
    check(key, packed)?;
    let mut ids = (1..=key.records).map(|line| RecordId { batch: key.name, line });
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
    stream(packed, |record| records.push(record))?;
    Ok(records)
}

fn stream(packed: &[u8], mut take: impl FnMut(Record)) -> Result<(), String> {
    const CHUNK_BYTES: u64 = 128 << 10;
    let mut gzip = GzDecoder::new(packed);
    let (mut text, mut place, mut number) = (Vec::new(), None, 0);
    loop {
        let mut searched = text.len();
        let read = gzip.by_ref().take(CHUNK_BYTES).read_to_end(&mut text);
        if read.map_err(|error| error.to_string())? == 0 {
            return if text.is_empty() { Ok(()) } else { Err("its last line is cut".to_owned()) };
        }
        let mut start = 0;
        while let Some(length) = memchr::memchr(b'\n', &text[searched..]) {
            (number, searched) = (number + 1, searched + length + 1);
            let record = Record::parse(&mut text[start..searched], place.take())
                .map_err(|cause| format!("line {number}: {cause}"))?;
            (place, start) = (Some(record.place.clone()), searched);
            take(record);
        }
        text.drain(..start);
    }
}
