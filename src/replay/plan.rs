//! What a replay would do. Making a plan changes nothing, in the archive or on the broker.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{anyhow, bail, ensure};
use itertools::Itertools;

use serde::Serialize;

use super::canary::{CauseKey, Causes, FRESH_RETRIES};
use super::not_sent::{Name, NotSent, NotSentGroups, Reason};
use super::order::{FifoGroup, Order};
use super::outgoing::Preparer;
use super::repeats::{RepeatedIds, Repeats};
use super::selection::{Reading, Selection, describe};
use super::{Addressed, Change, Depth, Options, Replayer, claim, returns};
use crate::archive::access::Dlq;
use crate::archive::id::RecordId;
use crate::archive::journal::{self, Destination, IdSet, Journal, State};
use crate::archive::record::{Place, Record};
use crate::message::SourceKind;
use crate::search::{Cause, Filter, Search, Uncertainty};
use crate::source::Target;

const POINTER: &str = "the payload lies in S3, outside the archive; only the pointer is sent, so check that it is still there";
const INFERRED: &str =
    "SQS names no source queue; check that they failed in this one, the DLQ's only source";
const MAX_SAMPLE_CHARS: usize = 300;
/// A sample of a longer body starts this far ahead of the first change.
const SAMPLE_CONTEXT_CHARS: usize = 40;

/// It fixes the messages: what is archived later is no part of the replay.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Plan {
    pub selection: String,
    /// Those to send, and those that are skipped.
    pub matched: u64,
    pub messages: u64,
    pub bytes: u64,
    pub routes: Vec<Route>,
    /// What it does for their frameworks, each with the number of messages.
    pub changes: BTreeMap<String, u64>,
    pub skipped: NotSentGroups,
    pub repeated_ids: RepeatedIds,
    /// How many bodies the transform changes, and the first of them.
    pub transformed: u64,
    pub sample: Option<Sample>,
    /// Objects that may hold further matches. The plan is incomplete unless this is empty.
    pub unreadable: Vec<String>,
    /// How many bodies that the filter reads are not what their messages declare.
    pub undecodable: u64,
    /// Why the replay could not be recorded, or else why its canary may prove little.
    pub warning: Option<String>,
    #[serde(skip)]
    pub(super) chosen: Selection,
    /// Only for a canary.
    #[serde(skip)]
    pub(super) causes: Causes,
    /// The positions of the sources that the chosen messages need.
    #[serde(skip)]
    pub(super) sources: BTreeSet<usize>,
    #[serde(skip)]
    pub(super) superseded: Superseded,
    /// What is held back before any message is read.
    #[serde(skip)]
    pub(super) order: Order,
    #[serde(skip)]
    pub(super) options: Options,
    /// As it was when the messages were chosen.
    #[serde(skip)]
    pub(super) journal: Journal,
}

#[derive(Clone, Debug, Serialize)]
pub struct Route {
    pub source: SourceKind,
    pub vhost: String,
    pub to: Destination,
    /// On Kafka, the group that failed the messages. The depth is its lag.
    pub group: Option<String>,
    pub messages: u64,
    pub bytes: u64,
    /// Of a queue, as it is now; else why the broker did not say.
    pub depth: Option<Depth>,
    /// The queues behind an exchange or the groups on a topic, if the source says.
    pub subscribers: Option<Vec<String>>,
    pub warning: Option<String>,
}

/// A body around its first change, before and after the transform.
#[derive(Clone, Debug, Serialize)]
pub struct Sample {
    pub id: RecordId,
    pub before: String,
    pub after: String,
}

/// The messages that were replayed before and died again.
#[derive(Clone, Debug, Default)]
pub(super) struct Superseded {
    certainly: IdSet,
    /// Their second death may lie in an object that cannot be read.
    perhaps: IdSet,
}

/// What the plan keeps of a message that can be sent.
struct Sendable {
    /// The source, the destination and the group.
    to: (usize, Destination, Option<String>),
    size: u64,
    /// What to check before sending it.
    caveat: Option<&'static str>,
    changed: Option<Sample>,
    changes: Vec<Change>,
}

impl Plan {
    /// Of all its matches.
    pub fn dlqs(&self) -> &BTreeSet<Dlq> {
        &self.chosen.dlqs
    }
}

impl Sample {
    fn of(id: RecordId, before: &str, after: &str) -> Self {
        let same = before.chars().zip(after.chars()).take_while(|(a, b)| a == b).count();
        let fits = before.len().max(after.len()) <= MAX_SAMPLE_CHARS;
        let skipped = if fits { 0 } else { same.saturating_sub(SAMPLE_CONTEXT_CHARS) };
        let [before, after] = [before, after].map(|text| {
            let mut rest = text.chars().skip(skipped);
            let shown: String = rest.by_ref().take(MAX_SAMPLE_CHARS).collect();
            let mark = |cut: bool| if cut { "…" } else { "" };
            format!("{}{shown}{}", mark(skipped > 0), mark(rest.next().is_some()))
        });
        Sample { id, before, after }
    }
}

impl Replayer {
    /// `progress` is told how many records of a pass over the archive are done, out of how many.
    pub fn plan(
        &self,
        filter: &Filter,
        options: Options,
        progress: impl Fn(u64, u64),
    ) -> anyhow::Result<Plan> {
        let mut plan = self.outline(filter, options, &progress)?;
        self.examine(&mut plan, progress)?;
        for routes in plan.routes.chunk_by_mut(|a, b| (a.source, &a.vhost) == (b.source, &b.vhost))
        {
            let source =
                self.sources.iter().find(|it| it.site() == (routes[0].source, &routes[0].vhost));
            source.into_iter().for_each(|source| source.inspect(&plan.options, routes));
        }
        if plan.messages > 0 {
            let is_canary_weak = plan.options.canary.is_some() && !plan.changes.is_empty();
            plan.warning = journal::test_permission(&self.archive)
                .or(is_canary_weak.then(|| FRESH_RETRIES.to_owned()));
        }
        if !self.archive.access().reads_all(plan.dlqs()) {
            plan.skipped.withhold();
            (plan.repeated_ids, plan.sample) = Default::default();
        }
        Ok(plan)
    }

    /// A plan to run at once, not to show. It saves reading every message twice, and so leaves it
    /// to the replay to find what must be held back.
    pub fn plan_to_run(
        &self,
        filter: &Filter,
        options: Options,
        progress: impl Fn(u64, u64),
    ) -> anyhow::Result<Plan> {
        let mut plan = self.outline(filter, options, &progress)?;
        // A transform that passes its limits must do so before anything is sent. And a retry that
        // can send nothing must not leave an act behind on every run.
        let Options { limit, transform, retry, .. } = &plan.options;
        if limit.is_some() || transform.is_some() || retry.is_some() {
            self.examine(&mut plan, progress)?;
        }
        Ok(plan)
    }

    fn outline(
        &self,
        filter: &Filter,
        options: Options,
        progress: impl Fn(u64, u64),
    ) -> anyhow::Result<Plan> {
        // Mistakes in the options come out before the long part.
        Preparer::new(self, &options, &Journal::default())?;
        let selection = describe(filter, options.words());
        let mut plan = Plan { selection, options, ..Plan::default() };
        claim::refresh(&self.archive, &mut plan.journal)?;
        let replayed = self.select(filter, &mut plan, progress)?;
        let first_replayed = replayed.batches().next();
        if let Some(batch) = first_replayed {
            let access = self.archive.access();
            let (certainly, unreadable) =
                returns::superseded(&self.archive.unlimited(), &plan.journal, batch.time())
                    .map_err(|error| anyhow!(access.explain(format_args!("{error:#}"))))?;
            let perhaps = if unreadable.is_empty() { IdSet::default() } else { replayed };
            plan.superseded = Superseded { certainly, perhaps };
            plan.unreadable.extend(unreadable.iter().map(|it| access.explain(it)));
            plan.unreadable.sort();
            plan.unreadable.dedup();
        }
        plan.messages = plan.chosen.ids.len();
        ensure!(
            plan.options.body.is_none() || plan.messages <= 1,
            "--body replaces the body of one message, and {} match; choose one with --id",
            plan.messages
        );
        Ok(plan)
    }

    /// Chooses by state and place. Returns those of the chosen that were replayed before.
    fn select(
        &self,
        filter: &Filter,
        plan: &mut Plan,
        progress: impl Fn(u64, u64),
    ) -> anyhow::Result<IdSet> {
        let mut replayed = IdSet::default();
        let search = Search::new(&self.archive, filter)?.with_progress(progress);
        let coverage = search.to_act_on(&plan.journal).for_each(|hit| {
            let retry = plan.options.retry.as_deref();
            let is_newer =
                plan.options.archived_before.is_some_and(|time| hit.archived_at() >= time);
            if is_newer || retry.is_some_and(|retry| !retry.due.contains(hit.id)) {
                return;
            }
            let is_copy = plan.options.copy;
            plan.matched += 1;
            plan.chosen.note_match(&hit);
            let copies = Vec::from_iter(hit.ids());
            let asked_for = match hit.state {
                _ if is_copy => true,
                State::Open => true,
                State::Replayed => plan.options.again,
                State::Dismissed => filter.state.contains(&State::Dismissed),
            };
            let unwanted = if asked_for { None } else { settled(&plan.journal, &copies) };
            let source = self.source_of(&hit.cause.place, &plan.options);
            let unwanted = unwanted.or(source.clone().err()).or_else(|| retry?.lost_link(&hit));
            if let Some(not_sent) =
                unwanted.or(hit.uncertainty.filter(|_| !is_copy).map(NotSent::from))
            {
                if matches!(not_sent.reason, Reason::Uncertain | Reason::Hidden) {
                    plan.order.hold_from(hit.id.batch);
                }
                return plan.skipped.add(not_sent, Name::from(&hit));
            }
            if !is_copy && plan.journal.sends(&copies) > 0 {
                replayed.insert(hit.id);
            }
            if plan.options.canary.is_some() {
                plan.causes.entry(hit.cause.signature).or_insert((hit.cause.clone(), 0)).1 += 1;
            }
            plan.sources.extend(source);
            plan.chosen.add(hit);
        })?;
        plan.unreadable.extend(coverage.unreadable.iter().map(ToString::to_string));
        plan.undecodable = coverage.undecodable;
        coverage.unreadable_batches.iter().for_each(|key| plan.order.hold_from(key.name));
        Ok(replayed)
    }

    /// Reads the chosen messages, and keeps those that can be sent.
    fn examine(&self, plan: &mut Plan, progress: impl Fn(u64, u64)) -> anyhow::Result<()> {
        let preparer = Preparer::new(self, &plan.options, &plan.journal)?;
        let judge = |record: Record| {
            let copies = plan.chosen.copies(&record.id);
            let verdict = plan.superseded.check(copies);
            let verdict = verdict.and_then(|()| {
                sendable(&preparer, &record, plan.journal.sends(copies), &plan.options)
            });
            // The canary needs the true cause, which the search has withheld.
            let Place { vhost, dlq, .. } = &*record.place;
            let is_withheld =
                plan.options.canary.is_some() && !self.archive.access().reads(vhost, dlq);
            let true_cause = is_withheld.then(|| Box::new(Cause::of(&record, &record.diagnosis())));
            let cause = (cause_of(&record, &plan.options), true_cause);
            (Name::of(&record), FifoGroup::of(&record), cause, verdict)
        };
        plan.causes.values_mut().for_each(|(_, messages)| *messages = 0);
        let mut order = plan.order.clone();
        let limit = plan.options.limit.map_or(u64::MAX, u64::from);
        let mut kept = IdSet::default();
        let mut repeats = Repeats::default();
        let mut routes = BTreeMap::<_, (u64, u64, BTreeMap<_, u64>)>::new();
        let mut changed_by = BTreeMap::<Change, u64>::new();
        let mut done = 0;
        let total = std::mem::take(&mut plan.messages);
        let _ = plan.chosen.read(&self.archive, judge, |judged| {
            let is_stopped = self.archive.check_wanted().is_err() || preparer.failure().is_some();
            if plan.messages == limit || is_stopped {
                return Err(());
            }
            match judged {
                Reading::Waiting => return Ok(()),
                Reading::Unreadable(name, error) => {
                    order.hold_from(name.id.batch);
                    plan.skipped.add(Reason::Unreadable.because(error), name)
                }
                Reading::Read((name, group, cause, verdict)) => match order.admit(group, verdict) {
                    Err(not_sent) => plan.skipped.add(not_sent, name),
                    Ok(Sendable { to, size, caveat, changed, changes }) => {
                        for change in changes.into_iter().sorted().dedup() {
                            *changed_by.entry(change).or_default() += 1;
                        }
                        kept.insert(name.id);
                        let (cause, true_cause) = cause;
                        if let Some(true_cause) = true_cause {
                            plan.causes.entry(cause).or_insert_with(|| (true_cause.into(), 0));
                        }
                        plan.causes.entry(cause).and_modify(|(_, messages)| *messages += 1);
                        // A Kafka key is meant to repeat.
                        let is_queue = self.sources[to.0].site().0 == SourceKind::RabbitMq;
                        repeats.add(name.message_id.filter(|_| is_queue));
                        let (messages, bytes, caveats) = routes.entry(to).or_default();
                        (*messages, *bytes) = (*messages + 1, *bytes + size);
                        caveat.into_iter().for_each(|it| *caveats.entry(it).or_default() += 1);
                        plan.messages += 1;
                        plan.bytes += size;
                        plan.transformed += u64::from(changed.is_some());
                        plan.sample = plan.sample.take().or(changed);
                    }
                },
            }
            done += 1;
            progress(done, total);
            Ok(())
        });
        self.archive.check_wanted()?;
        if let Some(failure) = preparer.failure() {
            bail!("{failure}");
        }
        plan.skipped.add_unnamed(Reason::OverLimit.because("beyond --limit"), total - done);
        plan.chosen.ids = kept;
        plan.causes.retain(|_, (_, messages)| *messages > 0);
        plan.repeated_ids = repeats.finish();
        plan.changes =
            changed_by.into_iter().map(|(change, count)| (change.to_string(), count)).collect();
        let route = |((source, to, group), (messages, bytes, caveats)): (
            (usize, _, _),
            (_, _, BTreeMap<&str, u64>),
        )| {
            let mut warnings =
                caveats.iter().map(|(caveat, count)| format!("for {count} of these, {caveat}"));
            let (source, vhost) = self.sources[source].site();
            let vhost = vhost.to_owned();
            Route {
                source,
                vhost,
                to,
                group,
                messages,
                bytes,
                depth: None,
                subscribers: None,
                warning: (!caveats.is_empty()).then(|| warnings.join("; ")),
            }
        };
        plan.routes = routes.into_iter().map(route).collect();
        Ok(())
    }
}

/// Only a canary tells causes apart, and a signature can take a look at the whole body.
pub(super) fn cause_of(record: &Record, options: &Options) -> CauseKey {
    options.canary.and_then(|_| record.diagnosis().signature)
}

/// Why a message needs no replay, unless it is open.
pub(super) fn settled(journal: &Journal, copies: &[RecordId]) -> Option<NotSent> {
    match journal.state(copies) {
        _ if copies.iter().any(|&id| journal.erased().contains(id)) => {
            Some(Reason::Erased.because("erased"))
        }
        State::Open => None,
        State::Replayed => Some(Reason::AlreadyReplayed.because("already replayed")),
        State::Dismissed => Some(Reason::Dismissed.because("dismissed")),
    }
}

impl Superseded {
    pub(super) fn check(&self, copies: &[RecordId]) -> Result<(), NotSent> {
        let is_in = |ids: &IdSet| copies.iter().any(|&id| ids.contains(id));
        if is_in(&self.certainly) {
            Err(Reason::Superseded.because("replayed, and died again"))
        } else if is_in(&self.perhaps) {
            Err(Reason::Uncertain
                .because("it may have died again, in an object that cannot be read"))
        } else {
            Ok(())
        }
    }
}

impl From<Uncertainty> for NotSent {
    fn from(uncertainty: Uncertainty) -> Self {
        match uncertainty {
            Uncertainty::Unreadable => Reason::Uncertain
                .because("it may be a copy of another message, and an object that would tell cannot be read"),
            Uncertainty::Hidden => Reason::Hidden
                .because("it may be a copy of a message that was replayed or dismissed before --archived-since"),
        }
    }
}

fn sendable(
    preparer: &Preparer,
    record: &Record,
    sends: u32,
    options: &Options,
) -> Result<Sendable, NotSent> {
    let message = preparer.prepare(record, sends)?;
    let body = message.body.now.inline().unwrap_or_default();
    let is_pointer =
        message.addressed.envelope.sqs().is_some_and(|it| it.payload_location(body).is_some());
    let is_inferred = options.target == Target::Origin
        && record
            .message
            .envelope
            .sqs()
            .is_some_and(|it| it.source_arn().is_none() && it.only_source.is_some());
    let caveat = is_pointer.then_some(POINTER).or(is_inferred.then_some(INFERRED));
    let changed = message.body.change.map(|(before, after)| Sample::of(record.id, &before, &after));
    let Addressed { to, group, changes, .. } = message.addressed;
    let to = (message.source, to, group);
    Ok(Sendable { size: message.body.now.size(), to, caveat, changed, changes })
}
