//! Lists the messages of an archive, each once however many copies it has.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use crate::archive::id::RecordId;
use crate::archive::keys::BatchKey;
use crate::archive::receipt::Doubts;
use crate::archive::record::{Delivery, Record};
use crate::archive::{Archive, ReadError, copies};
use crate::message::lossy_prefix;
use crate::message::signature::Signature;
use crate::message::wire::MAX_SHORT_BYTES;
use crate::parallel;

const READERS: usize = 16;

/// One message, as `search --json` prints it.
#[derive(Debug, Serialize)]
pub struct Hit {
    pub id: RecordId,
    pub environment: String,
    pub vhost: String,
    pub dlq: String,
    pub origin_queue: Option<String>,
    pub reason: Option<String>,
    pub died_at: Timestamp,
    pub archived_at: Timestamp,
    pub message_id: Option<String>,
    pub size: u64,
    pub signature: Option<Signature>,
    pub uninterpreted: bool,
    pub copies: usize,
    #[serde(skip)]
    delivery: Delivery,
    #[serde(skip)]
    batch: Arc<BatchKey>,
}

pub struct Results {
    /// In the order of death.
    pub hits: Vec<Hit>,
    /// The answer is incomplete unless this is empty.
    pub unreadable: Vec<ReadError>,
}

impl Hit {
    fn of(record: &Record, batch: &Arc<BatchKey>) -> Self {
        let diagnosis = record.diagnosis();
        let text = |bytes| lossy_prefix(bytes, MAX_SHORT_BYTES).into_owned();
        Hit {
            id: record.id,
            environment: record.place.environment.clone(),
            vhost: record.place.vhost.clone(),
            dlq: record.place.dlq.clone(),
            died_at: diagnosis.died_at(record.archived_at()),
            origin_queue: diagnosis.origin_queue.map(Into::into),
            reason: diagnosis.reason.map(Into::into),
            archived_at: record.archived_at(),
            message_id: diagnosis.properties.message_id.map(text),
            size: record.message.body.size(),
            signature: diagnosis.signature,
            uninterpreted: record.uninterpreted,
            copies: 1,
            delivery: record.delivery.clone(),
            batch: batch.clone(),
        }
    }
}

pub fn search(archive: &Archive) -> Result<Results, ReadError> {
    let inventory = archive.inventory()?;
    let strays = inventory.strays.iter().map(|key| archive.stray(key));
    let (mut hits, mut unreadable) = (Vec::new(), strays.collect::<Vec<_>>());
    let read = |key: &BatchKey| {
        let batch = Arc::new(key.clone());
        Ok(archive
            .read_batch(key)?
            .iter()
            .map(|record| Hit::of(record, &batch))
            .collect::<Vec<_>>())
    };
    let Ok(()) = parallel::for_each(&inventory.batches, READERS, read, |_, result| {
        match result {
            Ok(batch) => hits.extend(batch),
            Err(error) => unreadable.push(error),
        }
        Ok::<_, Infallible>(())
    });
    hits.sort_by(|a, b| archive_order(a).cmp(&archive_order(b)));
    fold_copies(archive, &mut hits, &mut unreadable);
    hits.sort_by_key(|hit| hit.died_at);
    Ok(Results { hits, unreadable })
}

fn archive_order(hit: &Hit) -> (Timestamp, &str, u64, RecordId) {
    (hit.archived_at, &hit.delivery.session, hit.delivery.sequence, hit.id)
}

fn fold_copies(archive: &Archive, hits: &mut Vec<Hit>, unreadable: &mut Vec<ReadError>) {
    let mut alike: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, hit) in hits.iter().enumerate() {
        alike.entry(hit.delivery.fingerprint).or_default().push(index);
    }
    let mut doubts = Doubts::new(archive);
    for group in alike.values().filter(|group| group.len() > 1) {
        let deliveries: Vec<_> = group.iter().map(|&index| &hits[index].delivery).collect();
        match copies::fold(&deliveries, |copy| doubts.in_doubt(&hits[group[copy]].batch)) {
            Ok(messages) => {
                for copies in messages {
                    copies.iter().for_each(|&copy| hits[group[copy]].copies = 0);
                    hits[group[copies[0]]].copies = copies.len();
                }
            }
            // Showing a copy twice hides nothing.
            Err(error) => {
                unreadable.push(error);
                break;
            }
        }
    }
    hits.retain(|hit| hit.copies > 0);
}
