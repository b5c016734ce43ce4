//! Follows what is archived while a replay runs, to see which of its messages die again.

use anyhow::anyhow;
use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::Sent;
use super::likeness::likeness;
use super::outgoing::Outgoing;
use super::returns::{CLOCK_SLACK, JobReplay};
use crate::archive::access::Access;
use crate::archive::id::{BatchName, RecordId};
use crate::archive::journal::Destination;
use crate::archive::keys::BatchKey;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
use crate::message::diagnosis::Diagnosis;
use crate::message::lineage::Links;
use crate::parallel;

const READERS: usize = 4;

/// It reads each batch once, however often it is asked.
pub struct Arrivals {
    /// Without limits, since a message can die again in another team's queue.
    archive: Archive,
    access: Access,
    since: Timestamp,
    seen: HashSet<BatchName>,
    /// By the message id that SQS gave those that carry none of the replay's headers.
    sent_as: HashMap<Box<str>, RecordId>,
    jobs: HashMap<u64, JobReplay>,
    by_likeness: HashMap<u64, RecordId>,
}

impl Arrivals {
    pub fn from_now(archive: &Archive) -> anyhow::Result<Self> {
        let (archive, access) = (archive.unlimited(), archive.access().clone());
        let since = Timestamp::now() - CLOCK_SLACK;
        let (seen, sent_as, jobs, by_likeness) = Default::default();
        let mut arrivals = Arrivals { archive, access, since, seen, sent_as, jobs, by_likeness };
        arrivals.unseen()?;
        Ok(arrivals)
    }

    pub fn expect(&mut self, message: &Outgoing, record: &Record) {
        if let Destination::Queue(queue) = &message.addressed.to {
            self.by_likeness.insert(likeness(record, Some(queue)), record.id);
        }
        if let Some((job, died_at)) = message.job {
            let (id, vhost, to) =
                (record.id, record.place.vhost.clone(), message.addressed.to.clone());
            self.jobs.insert(job, JobReplay { id, vhost, died_at, sent_at: Timestamp::now(), to });
        }
    }

    pub fn confirmed(&mut self, sent: &Sent) {
        self.sent_as.extend(sent.sent_as.clone().map(|it| (it.0, sent.name.id)));
    }

    /// Each new dead letter that is a replay, anybody's, with the message that was replayed.
    pub fn returns(&mut self) -> anyhow::Result<Vec<(RecordId, RecordId)>> {
        let batches = self.unseen()?;
        let read = |key| {
            let mut returns = Vec::new();
            self.archive.for_each_record(key, |record| {
                returns.extend(self.previous(record).map(|previous| (record.id, previous)));
            })?;
            Ok::<_, ReadError>(returns)
        };
        let mut all = Vec::new();
        parallel::for_each(&batches, READERS, read, |_, returns| returns.map(|it| all.extend(it)))
            .map_err(|error| anyhow!(self.access.explain(error)))?;
        Ok(all)
    }

    fn previous(&self, record: &Record) -> Option<RecordId> {
        let (Record { message, place, .. }, archived_at) = (record, record.archived_at());
        let diagnosis = Diagnosis::unsigned(message, &place.dlq, archived_at).unwrap_or_default();
        let links = Links::of(message, &diagnosis);
        let by_sent_id = || self.sent_as.get(&*message.envelope.sqs()?.message_id).copied();
        let by_job = || {
            let (replay, queue) = (self.jobs.get(&links?.job?)?, diagnosis.origin_queue.as_deref());
            replay.led_to(&place.vhost, queue, diagnosis.died_at(archived_at)).then_some(replay.id)
        };
        // It may be another message, but then the same message still fails there.
        let by_likeness =
            || self.by_likeness.get(&likeness(record, diagnosis.origin_queue.as_deref())).copied();
        links
            .and_then(|links| links.previous)
            .or_else(by_sent_id)
            .or_else(by_job)
            .or_else(by_likeness)
    }

    fn unseen(&mut self) -> anyhow::Result<Vec<BatchKey>> {
        let listed = self.archive.batches_since(self.since);
        let mut batches = listed.map_err(|error| anyhow!(self.access.explain(error)))?;
        batches.retain(|key| self.seen.insert(key.name));
        Ok(batches)
    }
}
