//! `search --json --full`: whole records, each with its body.

use std::collections::BTreeMap;
use std::io::{self, BufWriter, Read, Write};

use serde::Serialize;

use crate::archive::blob::MAX_INLINE_BODY_BYTES;
use crate::archive::journal::State;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
use crate::cli::terminal::write_json;
use crate::message::Blob;
use crate::search::{Coverage, Hit, HitReader, Sorted};

/// For the records that are read together, and then put in order.
const CHUNK_BYTES: u64 = 12 << 20;
const RECORD_BYTES: u64 = 2 << 10;
/// A multiple of three, so that the pieces of base64 join up.
const PIECE_BYTES: u64 = 3 << 16;

#[derive(Serialize)]
struct Line<'a, R> {
    #[serde(flatten)]
    record: R,
    cause: &'a str,
    state: State,
    copies: usize,
}

/// What it cannot read is added to `coverage`. An export must be whole, so a body that does not decode is too.
pub fn print(archive: &Archive, found: Sorted, coverage: &mut Coverage) -> io::Result<()> {
    let Coverage { unreadable, undecided, .. } = coverage;
    let cause = || "its body does not decode".to_owned();
    unreadable.extend(undecided.iter().map(|id| ReadError::Unexamined { id, cause: cause() }));
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    let mut hits = found.hits()?.peekable();
    while hits.peek().is_some() {
        let (mut chunk, mut bytes) = (Vec::new(), 0);
        while let Some(hit) = hits.next_if(|_| bytes < CHUNK_BYTES).transpose()? {
            bytes += hit.size.min(MAX_INLINE_BODY_BYTES) + RECORD_BYTES;
            chunk.push(hit);
        }
        let mut reader = HitReader::default();
        chunk.iter().for_each(|hit| reader.add(hit.clone()));
        let mut records = BTreeMap::new();
        let ids = chunk.iter().map(|hit| hit.id).collect();
        reader.read(
            archive,
            &ids,
            |record| (record.id, record),
            |batch| {
                match batch {
                    Some((_, Ok(read))) => records.extend(read),
                    Some((_, Err(error))) => unreadable.push(error),
                    None => {}
                }
                io::Result::Ok(())
            },
        )?;
        for hit in &chunk {
            if let Some(record) = records.get(&hit.id).filter(|record| !record.is_erased()) {
                unreadable.extend(write(&mut out, archive, hit, record)?);
            }
        }
    }
    out.flush()
}

/// Returns why a blob is cut short, if one is. The line is valid JSON all the same.
fn write(
    out: &mut impl Write,
    archive: &Archive,
    hit: &Hit,
    record: &Record,
) -> io::Result<Option<ReadError>> {
    let diagnosis = record.diagnosis();
    let (cause, state, copies) = (&*hit.cause.description, hit.state, hit.copies());
    let line = Line { record: record.line(Some(&diagnosis)), cause, state, copies };
    if record.message.blobs().next().is_none() {
        return write_json(out, &line).map(|()| None);
    }
    let envelope = record.message.envelope.blob();
    let name = |blob| if Some(blob) == envelope { "properties_base64" } else { "body_base64" };
    let mut fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(line)?)?;
    record.message.blobs().for_each(|blob| drop(fields.remove(name(blob))));
    let mut json = Vec::new();
    write_json(&mut json, &fields)?;
    out.write_all(&json[..json.len() - "}\n".len()])?;
    let mut failure = None;
    for blob in record.message.blobs() {
        write!(out, r#","{}":""#, name(blob))?;
        failure = failure.or(write_base64(out, archive, blob)?);
        out.write_all(b"\"")?;
    }
    out.write_all(b"}\n")?;
    Ok(failure.map(|cause| ReadError::Unexamined { id: hit.id, cause }))
}

fn write_base64(
    out: &mut impl Write,
    archive: &Archive,
    blob: &Blob,
) -> io::Result<Option<String>> {
    let mut input = match archive.open_blob(blob) {
        Ok(input) => input,
        Err(error) => return Ok(Some(error.to_string())),
    };
    loop {
        let mut piece = Vec::new();
        match input.by_ref().take(PIECE_BYTES).read_to_end(&mut piece) {
            Ok(0) => return Ok(None),
            Ok(_) => out.write_all(base64_simd::STANDARD.encode_to_string(piece).as_bytes())?,
            Err(error) => return Ok(Some(error.to_string())),
        }
    }
}
