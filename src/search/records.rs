//! From hits to their whole records.

use super::Hit;
use crate::archive::{Archive, ReadError, record::Record};
use crate::parallel;

/// Batches in memory at once, when each holds many records and when each holds few.
const LARGE_BATCH_READERS: usize = 2;
const SMALL_BATCH_READERS: usize = 16;
const SMALL_BATCH_RECORDS: u32 = 2;

/// Hands `take` the record of each hit, in the order given, from the archived object itself and
/// never from an index. Hits in [`Hit::archive_order`] cost one read for each batch. An error from
/// `take` ends it early.
pub fn read_records<'a, E>(
    archive: &Archive,
    hits: &'a [Hit],
    mut take: impl FnMut(&'a Hit, Result<Record, ReadError>) -> Result<(), E>,
) -> Result<(), E> {
    let batches: Vec<_> = hits.chunk_by(|a, b| a.id.batch == b.id.batch).collect();
    let read = |hits: &&[Hit]| {
        let mut places: Vec<_> = (0..hits.len()).collect();
        places.sort_unstable_by_key(|&place| hits[place].id);
        let mut places = places.into_iter().peekable();
        let mut records = vec![None; hits.len()];
        archive.for_each_record(&hits[0].batch, |record| {
            while let Some(place) = places.next_if(|&place| hits[place].id == record.id) {
                records[place] = Some(record.clone());
            }
        })?;
        Ok::<_, ReadError>(records)
    };
    let is_small = |hits: &&[Hit]| hits.len() <= SMALL_BATCH_RECORDS as usize;
    for alike in batches.chunk_by(|a, b| is_small(a) == is_small(b)) {
        let readers = if is_small(&alike[0]) { SMALL_BATCH_READERS } else { LARGE_BATCH_READERS };
        parallel::in_order(alike, readers, read, |hits, mut records| {
            hits.iter().enumerate().try_for_each(|(place, hit)| {
                let lacking = || archive.damaged(&hit.batch.to_string(), "it lacks a record");
                let records = records.as_mut().map_err(|error| error.clone());
                take(hit, records.and_then(|records| records[place].take().ok_or_else(lacking)))
            })
        })?;
    }
    Ok(())
}
