//! Keeps a message of a FIFO group from overtaking an earlier one that is held back.

use foldhash::HashSet;

use super::not_sent::{NotSent, Reason};
use crate::archive::id::BatchName;
use crate::archive::keys::QueuePath;
use crate::archive::record::Record;
use crate::message::sqs;

/// A message's group, and its batch.
pub struct FifoGroup {
    dlq: QueuePath,
    id: String,
    batch: BatchName,
}

#[derive(Clone, Debug, Default)]
pub struct Order {
    /// The groups that have a message held back.
    groups: HashSet<(QueuePath, String)>,
    /// The batches with a message that is held back and whose group is not known.
    gaps: HashSet<BatchName>,
}

impl FifoGroup {
    pub fn of(Record { place, message, id: record, .. }: &Record) -> Option<Self> {
        let id =
            message.envelope.sqs().filter(|_| sqs::is_fifo(&place.dlq))?.system(sqs::GROUP_ID)?;
        Some(FifoGroup { dlq: place.path(), id: id.to_owned(), batch: record.batch })
    }
}

impl Order {
    pub fn holds(&self, group: &Option<FifoGroup>) -> bool {
        group.as_ref().is_some_and(|FifoGroup { dlq, id, batch }| {
            self.groups.contains(&(dlq.clone(), id.clone()))
                || self
                    .gaps
                    .iter()
                    .any(|gap| gap.time() <= batch.time() && gap.may_be_in(dlq.as_str()))
        })
    }

    pub fn hold(&mut self, group: Option<FifoGroup>) {
        self.groups.extend(group.map(|group| (group.dlq, group.id)));
    }

    /// Holds every group of that batch's DLQ, from that batch on.
    pub fn hold_from(&mut self, batch: BatchName) {
        self.gaps.insert(batch);
    }

    /// To be given the verdict on each message, in the order of sending.
    pub fn admit<T>(
        &mut self,
        group: Option<FifoGroup>,
        verdict: Result<T, NotSent>,
    ) -> Result<T, NotSent> {
        match &verdict {
            Ok(_) if self.holds(&group) => return Err(behind_another()),
            Err(not_sent) if not_sent.reason.is_owed() => self.hold(group),
            _ => {}
        }
        verdict
    }
}

pub fn behind_another() -> NotSent {
    Reason::OutOfOrder
        .because("an earlier message of its FIFO group is not sent, or cannot be read")
}
