//! Keeps a message of a FIFO group from overtaking an earlier one that is held back.

use foldhash::HashSet;

use super::not_sent::{NotSent, Reason};
use crate::archive::record::Record;
use crate::message::sqs;

/// The section, the DLQ and the group's id.
#[derive(PartialEq, Eq, Hash)]
pub struct FifoGroup([String; 3]);

/// The groups that have a message held back.
#[derive(Default)]
pub struct Order(HashSet<FifoGroup>);

impl FifoGroup {
    pub fn of(Record { place, message, .. }: &Record) -> Option<Self> {
        let id =
            message.envelope.sqs().filter(|_| sqs::is_fifo(&place.dlq))?.system(sqs::GROUP_ID)?;
        Some(FifoGroup([&*place.vhost, &place.dlq, id].map(str::to_owned)))
    }
}

impl Order {
    pub fn holds(&self, group: &Option<FifoGroup>) -> bool {
        group.as_ref().is_some_and(|group| self.0.contains(group))
    }

    pub fn hold(&mut self, group: Option<FifoGroup>) {
        self.0.extend(group);
    }

    /// To be given the verdict on each message, in the order of sending.
    pub fn admit<T>(
        &mut self,
        group: Option<FifoGroup>,
        verdict: Result<T, NotSent>,
    ) -> Result<T, NotSent> {
        match (group, &verdict) {
            (Some(group), Ok(_)) if self.0.contains(&group) => return Err(behind_another()),
            (Some(group), Err(not_sent)) if not_sent.reason.is_owed() => drop(self.0.insert(group)),
            _ => {}
        }
        verdict
    }
}

pub fn behind_another() -> NotSent {
    Reason::OutOfOrder.because("an earlier message of its FIFO group is not sent")
}
