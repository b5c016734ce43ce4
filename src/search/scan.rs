//! Reads the batches, folds copies and applies the criteria.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use super::{Cause, Coverage, Hit, Search};
use crate::archive::keys::BatchKey;
use crate::archive::receipt::Doubts;
use crate::archive::record::Record;
use crate::archive::{ReadError, copies};
use crate::parallel;

const READERS: usize = 16;

pub fn run(
    search: &Search,
    with_records: bool,
    take: &mut dyn FnMut(Hit, Option<&Record>),
) -> Result<Coverage, ReadError> {
    let (archive, criteria) = (search.archive, &search.criteria);
    let mut inventory = archive.inventory()?;
    inventory.batches.retain(|batch| criteria.may_be_in(&batch.queue));
    let mut coverage = Coverage::default();
    coverage.unreadable.extend(inventory.strays.iter().map(|key| archive.stray(key)));
    let loaded;
    let journal = match search.journal {
        Some(journal) => journal,
        None => {
            loaded = crate::archive::journal::Journal::load(archive)?;
            &loaded
        }
    };
    coverage.unreadable.extend(journal.unreadable.iter().cloned());
    let examine = |record: Record, batch: &Arc<BatchKey>, batch_sequence| {
        let diagnosis = record.diagnosis();
        let hit = Hit {
            id: record.id,
            batch: batch.clone(),
            cause: Arc::new(Cause::of(&record, &diagnosis)),
            died_at: diagnosis.died_at(record.archived_at()),
            message_id: diagnosis
                .properties
                .message_id
                .map(|id| String::from_utf8_lossy(id).into()),
            size: record.message.body.size(),
            uninterpreted: record.uninterpreted,
            later_copies: Box::default(),
            state: Default::default(),
            batch_sequence,
        };
        let admitted = criteria.admits_deaths(hit.died_at, hit.died_at)
            && hit.archived_at() >= criteria.archived_since
            && criteria.admits_cause(&hit.cause)
            && criteria.admits_message_id(hit.message_id.as_deref());
        let verdict = match &criteria.content {
            Some(test) if admitted => test.passes(archive, &record),
            _ => Ok(admitted),
        };
        (hit, record.delivery.clone(), verdict, with_records.then_some(record))
    };
    let read = |key: &BatchKey| {
        let (batch, records) = (Arc::new(key.clone()), archive.read_batch(key)?);
        let first = records.first().map_or(0, |record| record.delivery.sequence);
        Ok(records.into_iter().map(|record| examine(record, &batch, first)).collect::<Vec<_>>())
    };
    let total = inventory.batches.iter().map(|batch| u64::from(batch.records)).sum();
    let mut rows = Vec::new();
    let Ok(()) = parallel::for_each(&inventory.batches, READERS, read, |_, result| {
        match result {
            Ok(batch) => rows.extend(batch),
            Err(error) => coverage.unreadable.push(error),
        }
        (search.progress)(rows.len() as u64, total);
        Ok::<_, Infallible>(())
    });
    rows.sort_by_key(|(hit, ..)| hit.archive_order());
    let mut alike: HashMap<_, Vec<_>> = HashMap::new();
    rows.iter().for_each(|row| alike.entry(row.1.fingerprint).or_default().push(row));
    let mut doubts = Doubts::new(archive);
    for group in alike.values() {
        let deliveries: Vec<_> = group.iter().map(|row| &row.1).collect();
        for copies in copies::fold(&deliveries, |copy| doubts.in_doubt(&group[copy].0.batch))? {
            let (hit, _, verdict, record) = group[copies[0]];
            let later_copies = copies[1..].iter().map(|&copy| group[copy].0.id).collect();
            let mut hit = Hit { later_copies, ..hit.clone() };
            hit.state = journal.state(&Vec::from_iter(hit.ids()));
            match verdict {
                _ if !criteria.ids.is_empty()
                    && !hit.ids().any(|id| criteria.ids.contains(&id)) => {}
                _ if !criteria.admits_state(hit.state) => {}
                Ok(true) => take(hit, record.as_ref()),
                Ok(false) => {}
                Err(error) => coverage.unreadable.push(error.clone()),
            }
        }
    }
    Ok(coverage)
}
