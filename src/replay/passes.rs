//! Decides in which order the messages of a plan are sent: the canary's samples, then the rest.

use std::borrow::Cow;

use super::canary::{CauseKey, Turn};
use super::not_sent::{Name, Reason};
use super::order::{FifoGroup, Order};
use super::outgoing::Preparer;
use super::plan::{Plan, cause_of, settled};
use super::selection::Reading;
use super::sending::Sending;
use crate::archive::journal::{IdSet, Journal};
use crate::archive::record::Record;

/// Without a canary it takes one pass. With one, the first pass sends the samples and the second
/// the rest. It takes more if a cause's messages all wait behind others of their FIFO groups.
pub fn send_all(
    plan: &Plan,
    journal: &Journal,
    preparer: &Preparer,
    sending: &mut Sending,
) -> anyhow::Result<()> {
    let mut pass = Pass {
        plan,
        journal,
        preparer,
        held: plan.order.clone(),
        put_off: Order::default(),
        done: IdSet::default(),
    };
    let mut left = Cow::Borrowed(&plan.chosen);
    loop {
        let with_cause = |record: Record| (cause_of(&record, &plan.options), record);
        let ended: Result<(), Option<anyhow::Error>> =
            left.read(sending.archive, with_cause, |reading| {
                // Ending waits for the reads that are under way, which the last confirms must not.
                pass.take(reading, sending)
                    .inspect_err(|_| drop(sending.settle()))
                    .map_err(Some)?;
                let is_sampled = sending.canary.as_ref().is_some_and(|it| !it.has_any(Turn::Now));
                if is_sampled { Err(None) } else { Ok(()) }
            });
        if let Err(Some(error)) = ended {
            return Err(error);
        }
        sending.settle()?;
        let Some(canary) = &mut sending.canary else { return Ok(()) };
        canary.watch_sample(&mut sending.depths, sending.monitor)?;
        let ids = IdSet::from_iter(left.ids.iter().filter(|&id| !pass.done.contains(id)));
        if ids.is_empty() || !canary.has_any(Turn::Now) && !canary.has_any(Turn::AfterSample) {
            return canary.look();
        }
        left.to_mut().ids = ids;
        pass.put_off = Order::default();
    }
}

/// Goes through the messages that are left, in order, and sends those whose turn it is.
struct Pass<'a> {
    plan: &'a Plan,
    journal: &'a Journal,
    preparer: &'a Preparer<'a>,
    /// The FIFO groups with a message that stays open, and those with one that waits for the next pass.
    held: Order,
    put_off: Order,
    /// The messages that need no further pass.
    done: IdSet,
}

impl Pass<'_> {
    fn take(
        &mut self,
        reading: Reading<(CauseKey, Record)>,
        sending: &mut Sending,
    ) -> anyhow::Result<()> {
        let (cause, record) = match reading {
            Reading::Read(read) => read,
            Reading::Waiting => return sending.idle(),
            Reading::Unreadable(name, error) => {
                self.done.insert(name.id);
                self.held.hold_from(name.id.batch);
                sending.fail(Reason::Unreadable.because(error), name);
                return Ok(());
            }
        };
        let (group, turn) = (FifoGroup::of(&record), sending.turn_of(cause)?);
        if turn == Turn::AfterSample || self.put_off.holds(&group) {
            self.put_off.hold(group);
            return sending.idle();
        }
        self.done.insert(record.id);
        if turn == Turn::Never {
            self.held.hold(group);
            return sending.idle();
        }
        let Pass { plan, journal, preparer, .. } = *self;
        let copies = plan.chosen.copies(&record.id);
        let treated_since = match plan.options.copy {
            true => journal.erased().contains(record.id),
            false => journal.history(copies).len() > plan.journal.history(copies).len(),
        };
        let verdict = match treated_since.then(|| settled(journal, copies)).flatten() {
            Some(not_sent) => Err(not_sent),
            None => plan.superseded.check(copies),
        };
        let verdict = verdict.and_then(|()| preparer.prepare(&record, journal.sends(copies)));
        match self.held.admit(group, verdict) {
            Ok(message) => sending.send(&message, cause, &record),
            Err(not_sent) => sending.skip(not_sent, Name::of(&record)),
        }
    }
}
