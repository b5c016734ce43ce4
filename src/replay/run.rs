//! Carries out a plan: claim, send, record.

use std::borrow::Cow;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use serde::Serialize;

use super::canary::{Canary, CanaryReport, CauseKey, Turn};
use super::order::{FifoGroup, Order};
use super::outgoing::Preparer;
use super::plan::{Plan, cause_of, settled};

use super::not_sent::{Name, NotSentGroups, Reason};
use super::recorder::Recorder;
use super::selection::Reading;
use super::sending::{Pace, Publishers, Sending};
use super::{Monitor, Replayer, claim};

use crate::archive::journal::{Act, ActId, Delivered, Ending, IdSet, Journal, Kind};
use crate::archive::record::Record;
use crate::store::{ErrorKind, StoreError};

const END_PATIENCE: Duration = Duration::from_secs(60);
const END_RETRY: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, Default, Serialize)]
pub struct Summary {
    /// Its name in the journal; `None` if there was nothing to record.
    pub act: Option<ActId>,
    /// Whether every match is now replayed or dismissed, or lies beyond the limit.
    pub complete: bool,
    /// Those that were not skipped.
    pub planned: u64,
    /// Confirmed by the broker.
    pub sent: u64,
    pub bytes: u64,
    pub destinations: Vec<Delivered>,
    /// Tried in vain. They stay open.
    pub failed: NotSentGroups,
    pub skipped: NotSentGroups,
    /// Not tried, because it ended early or the canary stopped their cause.
    pub remaining: u64,
    pub cancelled: bool,
    /// Why it ended early or stopped a cause, unless it was cancelled.
    pub stopped: Option<String>,
    pub canary: Option<CanaryReport>,
    pub unreadable: Vec<String>,
    pub seconds: f64,
}

impl Replayer {
    /// An error means that nothing was sent. `by` names the person, for the journal.
    pub fn run(&self, plan: &Plan, by: &str, monitor: &Monitor) -> anyhow::Result<Summary> {
        let start = Instant::now();
        let mut summary = Summary {
            planned: plan.messages,
            skipped: plan.skipped.clone(),
            unreadable: plan.unreadable.clone(),
            ..Summary::default()
        };
        monitor.update(|progress| progress.planned = plan.messages);
        if plan.messages > 0 {
            let result = self.claim_and_send(plan, by, monitor, &mut summary);
            monitor.finish();
            result?;
        }
        summary.remaining = summary.planned - summary.sent - summary.failed.messages();
        summary.cancelled = monitor.is_cancelled();
        summary.complete = summary.remaining + summary.failed.messages() == 0
            && !summary.skipped.any_owed()
            && summary.stopped.is_none()
            && summary.unreadable.is_empty();
        summary.seconds = start.elapsed().as_secs_f64();
        Ok(summary)
    }

    fn claim_and_send(
        &self,
        plan: &Plan,
        by: &str,
        monitor: &Monitor,
        summary: &mut Summary,
    ) -> anyhow::Result<()> {
        let archive = &self.archive;
        let options = &plan.options;
        let preparer = Preparer::new(self, options, &plan.journal)?;
        let connect = |&at: &usize| Ok((at, self.sources[at].connect(options, monitor)?));
        let publishers =
            Publishers::new(plan.sources.iter().map(connect).collect::<anyhow::Result<_>>()?);
        let canary = options.canary.map(|count| {
            Canary::new(archive, &plan.causes, count.get(), options.canary_wait, self.batch_age)
        });
        let canary = canary.transpose()?;

        let draft = |journal: &Journal| Act {
            planned: plan.messages,
            copied: options.copy.then(Vec::new),
            copies: if options.copy { Vec::new() } else { plan.chosen.stored_twice() },
            ..journal.new_act(Kind::Replay, by, &plan.selection, options.note.as_deref())
        };
        let mut journal = plan.journal.clone();
        // A copy keeps nobody from replaying or dismissing its messages.
        let ids = if options.copy { IdSet::default() } else { plan.chosen.with_copies() };
        let claimed = claim::claim(archive, &mut journal, &ids, draft, monitor);
        let Some(mut act) = claimed.context("nothing was sent")? else { return Ok(()) };
        monitor.update(|progress| progress.act = Some(act.id));

        let recorder = Recorder::new(&act);
        let result = std::thread::scope(|scope| {
            let _stop = recorder.stop_on_drop();
            scope.spawn(|| recorder.write_steps(archive, &act, monitor));
            let depths = self.sources.iter().map(|source| source.depths()).collect();
            let pace = Pace::default();
            let recorder = &recorder;
            let mut sending = Sending {
                archive,
                options,
                monitor,
                recorder,
                publishers,
                depths,
                canary,
                summary,
                pace,
            };
            let sent = self.send_all(plan, &journal, &preparer, &mut sending);
            let settled = sending.settle();
            sending.publishers.close();
            let stopped = sending.canary.as_ref().and_then(Canary::stopped);
            sending.summary.canary = sending.canary.and_then(Canary::into_report);
            sent.and(settled).and(stopped.map_or(Ok(()), |why| Err(anyhow!(why))))
        });

        let unrecorded = recorder.unrecorded();
        *act.copied.as_mut().unwrap_or(&mut act.parts) = recorder.into_parts();
        act.planned = summary.planned;
        act.failed = summary.failed.messages();
        summary.destinations = act.overview().destinations;
        let ending = match result {
            _ if summary.sent + act.failed == 0 => Ending::Withdrawn,
            Ok(()) => Ending::Finished,
            Err(_) if monitor.is_cancelled() => Ending::Cancelled,
            Err(_) => Ending::Stopped,
        };
        summary.act = (ending != Ending::Withdrawn).then_some(act.id);
        summary.stopped =
            result.err().filter(|_| !monitor.is_cancelled()).map(|it| format!("{it:#}"));
        act.not_sent = summary.failed.unsent(true).chain(summary.skipped.unsent(false)).collect();
        act.stopped = summary.stopped.clone();
        if let Err(error) = self.record_end(&mut act, ending, monitor) {
            let harm = format!("the journal lacks {unrecorded} that were sent");
            summary.stopped = Some(format!("{error}; {harm}, and a rerun sends those again"));
        }
        Ok(())
    }

    /// Outlasts a short outage, since giving up turns the last confirms into duplicates.
    fn record_end(
        &self,
        act: &mut Act,
        ending: Ending,
        monitor: &Monitor,
    ) -> Result<(), StoreError> {
        let start = Instant::now();
        while let Err(error) = act.end(&self.archive, ending) {
            if error.kind != ErrorKind::Transient
                || start.elapsed() > END_PATIENCE
                || monitor.is_aborted()
            {
                return Err(error);
            }
            monitor.set_waiting(Some(format!("waiting for the store: {error}")));
            std::thread::sleep(END_RETRY);
        }
        Ok(())
    }

    /// Without a canary it takes one pass. With one, the first pass sends the samples and the second
    /// the rest. It takes more if a cause's messages all wait behind others of their FIFO groups.
    fn send_all(
        &self,
        plan: &Plan,
        journal: &Journal,
        preparer: &Preparer,
        sending: &mut Sending,
    ) -> anyhow::Result<()> {
        let mut pass = Pass {
            plan,
            journal,
            preparer,
            held: Order::default(),
            put_off: Order::default(),
            done: IdSet::default(),
        };
        let mut left = Cow::Borrowed(&plan.chosen);
        loop {
            let with_cause = |record: Record| (cause_of(&record, &plan.options), record);
            let ended: Result<(), Option<anyhow::Error>> =
                left.read(&self.archive, with_cause, |reading| {
                    // Ending waits for the reads that are under way, which the last confirms must not.
                    pass.take(reading, sending)
                        .inspect_err(|_| drop(sending.settle()))
                        .map_err(Some)?;
                    let is_sampled =
                        sending.canary.as_ref().is_some_and(|it| !it.has_any(Turn::Now));
                    if is_sampled { Err(None) } else { Ok(()) }
                });
            if let Err(Some(error)) = ended {
                return Err(error);
            }
            sending.settle()?;
            let Some(canary) = &mut sending.canary else { return Ok(()) };
            canary.watch_sample(&mut sending.depths, sending.monitor)?;
            let ids = left.ids.batches().flat_map(|batch| left.ids.of_batch(batch));
            let ids = IdSet::from_iter(ids.filter(|&id| !pass.done.contains(id)));
            if ids.is_empty() || !canary.has_any(Turn::Now) && !canary.has_any(Turn::AfterSample) {
                return canary.look();
            }
            left.to_mut().ids = ids;
            pass.put_off = Order::default();
        }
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
        let treated_since = !plan.options.copy
            && journal.history(copies).len() > plan.journal.history(copies).len();
        let verdict = match treated_since.then(|| settled(journal, copies)).flatten() {
            Some(not_sent) => Err(not_sent),
            None => plan.superseded.check(copies),
        };
        let verdict = verdict.and_then(|()| preparer.prepare(&record, journal.sends(copies)));
        match self.held.admit(group, verdict) {
            Ok(message) => sending.send(&message, cause, &record.place),
            Err(not_sent) => sending.skip(not_sent, Name::of(&record)),
        }
    }
}
