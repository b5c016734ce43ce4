//! Carries out a plan: claim, send, record.

use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use serde::Serialize;

use super::canary::{Canary, CanaryReport};
use super::outgoing::Preparer;
use super::plan::Plan;

use super::not_sent::NotSentGroups;
use super::recorder::Recorder;
use super::sending::{Pace, Publishers, Sending};
use super::{Monitor, Replayer, claim, passes};

use crate::archive::journal::{
    Act, ActId, Actor, Delivered, Ending, IdSet, Journal, Kind, withhold_signatures,
};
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

impl Summary {
    /// For somebody who may not read the messages.
    pub(super) fn withhold(&mut self) {
        self.failed.withhold();
        self.skipped.withhold();
        self.stopped = self.stopped.as_deref().map(withhold_signatures);
        self.canary.iter_mut().for_each(CanaryReport::withhold);
    }
}

impl Replayer {
    /// An error means that nothing was sent.
    pub fn run(&self, plan: &Plan, by: &Actor, monitor: &Monitor) -> anyhow::Result<Summary> {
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
        by: &Actor,
        monitor: &Monitor,
        summary: &mut Summary,
    ) -> anyhow::Result<()> {
        let archive = &self.archive;
        let options = &plan.options;
        let preparer = Preparer::new(self, options, &plan.journal)?;
        let connect = |&at: &usize| Ok((at, self.sources[at].connect(options, monitor)?));
        let publishers =
            Publishers::new(plan.sources.iter().map(connect).collect::<anyhow::Result<_>>()?);
        let canary = options
            .canary
            .map(|count| Canary::new(archive, &plan.causes, count.get(), options, self.batch_age));
        let canary = canary.transpose()?;

        let draft = |journal: &Journal| Act {
            planned: plan.messages,
            copied: options.copy.then(Vec::new),
            copies: if options.copy { Vec::new() } else { plan.chosen.stored_twice() },
            verified: by.verified.clone(),
            dlqs: plan.dlqs().clone(),
            ..journal.new_act(Kind::Replay, &by.name, &plan.selection, options.note.as_deref())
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
            let sent = passes::send_all(plan, &journal, &preparer, &mut sending);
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
        let has_gaps = || "some objects could not be read, and may hold further matches".to_owned();
        act.stopped = summary.stopped.clone().or((!plan.unreadable.is_empty()).then(has_gaps));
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
}
