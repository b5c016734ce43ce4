//! One topic: when to fetch and from where, and what to commit. It does no I/O.
//!
//! A session lasts from one assignment to the next. Fetching starts only from a survey that was asked
//! for while nothing was fetched, so that retention or a new topic cannot move an offset unnoticed.

mod positions;
mod progress;
pub mod protocol;
#[cfg(test)]
mod simulation;

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::ops::Range;
use std::time::Duration;

use crate::drain::machine::{Action, BatchId, Flow, Packing, Pipeline, Status, Time};
use progress::{Commit, Progress};
use protocol::{
    Command, Context, Event, Fetch, Fetched, Offsets, Record, Saved, TopicState, Trouble,
};

const SURVEY_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Where topics have no ids, a commit after a longer gap could go to a topic that was made again.
const FRESH_SURVEY: Duration = Duration::from_secs(1);
const SAVE_INTERVAL: Duration = Duration::from_secs(10);
/// It only sizes the batches, which hold up to a quarter of it.
const WINDOW: u32 = 16_384;
/// `--until-empty` gives up after this many failures in a row.
const MAX_FAILURES: u32 = 6;

pub struct TopicFlow<M> {
    is_connected: bool,
    /// `None` while the group has not assigned any.
    owned: Option<Vec<i32>>,
    saved: Saved,
    saved_at: Time,
    topic: Option<TopicState>,
    progress: Progress,
    new_from: Offsets,
    /// They start again from their beginning, until that is committed.
    to_rewind: BTreeSet<i32>,
    next_number: u64,
    /// Records before this number are packed uninterpreted, since one of them may crash the daemon.
    uninterpreted_below: Option<u64>,
    has_dropped: bool,

    fetch_number: u64,
    is_fetching: bool,
    is_positioned: bool,
    is_surveying: bool,
    survey_can_position: bool,
    surveyed_at: Time,
    survey_at: Time,
    /// The commit that is on its way. The inner `None` stands for one of a session that has ended.
    committing: Option<Option<Commit>>,
    commit_at: Time,
    survey_trouble: Option<Trouble>,
    commit_trouble: Option<Trouble>,
    failures: u32,
    emptied: bool,
    message: PhantomData<M>,
}

impl<M> TopicFlow<M> {
    pub fn new(saved: Saved) -> Self {
        TopicFlow {
            is_connected: false,
            owned: None,
            saved,
            saved_at: Time::ZERO,
            topic: None,
            progress: Progress::default(),
            new_from: Offsets::new(),
            to_rewind: BTreeSet::new(),
            next_number: 0,
            uninterpreted_below: None,
            has_dropped: false,
            fetch_number: 0,
            is_fetching: false,
            is_positioned: false,
            is_surveying: false,
            survey_can_position: false,
            surveyed_at: Time::ZERO,
            survey_at: Time::ZERO,
            committing: None,
            commit_at: Time::ZERO,
            survey_trouble: None,
            commit_trouble: None,
            failures: 0,
            emptied: false,
            message: PhantomData,
        }
    }

    fn stop_fetching(&mut self, cx: &mut Context<M>) {
        if std::mem::take(&mut self.is_fetching) {
            self.fetch_number += 1;
            cx.command(Command::Fetch(Fetch { number: self.fetch_number, ..Fetch::default() }));
        }
        self.is_positioned = false;
        self.survey_can_position = false;
    }

    /// What was received is still stored, and whoever reads on from the last commit stores it again.
    fn end_session(&mut self, pipeline: &mut Pipeline<M>, cx: &mut Context<M>) {
        self.stop_fetching(cx);
        pipeline.end_session(cx);
        for batch in std::mem::take(&mut self.progress).into_unsettled() {
            cx.act(Action::Settle { batch, acknowledged: false });
        }
        self.committing = self.committing.take().map(|_| None);
        self.has_dropped = false;
    }

    fn take_fetched(
        &mut self,
        fetched: Fetched<M>,
        pipeline: &mut Pipeline<M>,
        cx: &mut Context<M>,
    ) {
        match fetched {
            Fetched::Records(records) => {
                records.into_iter().for_each(|record| self.take_record(record, pipeline, cx))
            }
            Fetched::Passed(offsets) => offsets
                .into_iter()
                .for_each(|(partition, offset)| self.progress.pass(partition, offset)),
            Fetched::NoRoom(bytes) => {
                pipeline.wait_for_room(bytes);
                self.stop_fetching(cx);
            }
            Fetched::OutOfRange => self.stop_fetching(cx),
            Fetched::Truncated => {
                self.to_rewind.extend(self.owned.iter().flatten());
                self.end_session(pipeline, cx);
            }
        }
    }

    fn take_record(&mut self, record: Record<M>, pipeline: &mut Pipeline<M>, cx: &mut Context<M>) {
        let Record { partition, offset, bytes, is_large, message } = record;
        if self.progress.next(partition).is_none_or(|next| offset < next) {
            return;
        }
        let number = self.next_number;
        let uninterpreted_below = *self.uninterpreted_below.get_or_insert_with(|| {
            self.saved.failed_runs += 1;
            cx.command_first(Command::Save(self.saved.clone()));
            if self.saved.failed_runs > cx.settings.delivery_limit {
                number + u64::from(WINDOW)
            } else {
                0
            }
        });
        let packing = match (is_large, number < uninterpreted_below) {
            (false, false) => Packing::Batched,
            (false, true) => Packing::BatchedUninterpreted,
            (true, false) => Packing::Alone,
            (true, true) => Packing::Uninterpreted,
        };
        self.next_number += 1;
        self.progress.received(partition, offset, number);
        pipeline.push((number, bytes, message), packing, WINDOW, cx);
    }

    fn take_commit(&mut self, commit: Commit, cx: &mut Context<M>) {
        let settled = self.progress.confirm(&commit);
        settled.iter().for_each(|&batch| cx.act(Action::Settle { batch, acknowledged: true }));
        self.to_rewind.retain(|partition| !commit.offsets.contains_key(partition));
        self.saved.offsets.extend(commit.offsets);
        let has_recovered = !settled.is_empty() && std::mem::take(&mut self.saved.failed_runs) > 0;
        if has_recovered || !self.progress.has_pending() || cx.now >= self.saved_at + SAVE_INTERVAL
        {
            self.saved_at = cx.now;
            cx.command(Command::Save(self.saved.clone()));
        }
    }

    fn survey(&mut self, cx: &mut Context<M>) {
        if !std::mem::replace(&mut self.is_surveying, true) {
            self.survey_can_position = !self.is_fetching && self.owned.is_some();
            cx.command(Command::Survey);
        }
    }

    fn commit_if_due(&mut self, cx: &mut Context<M>) {
        if !self.progress.needs_commit() || self.committing.is_some() || cx.now < self.commit_at {
            return;
        }
        if self.saved.topic_id.is_none() && cx.now >= self.surveyed_at + FRESH_SURVEY {
            return if self.survey_trouble.is_none() {
                self.survey(cx)
            };
        }
        let commit = self.progress.commit(self.next_number);
        cx.command(Command::Commit {
            offsets: commit.offsets.clone(),
            topic_id: self.saved.topic_id.clone(),
        });
        self.committing = Some(Some(commit));
    }

    /// Without an id, that takes a committed offset for each partition.
    fn would_notice_a_new_topic(&self) -> bool {
        self.saved.topic_id.is_some()
            || self.progress.committed().count() == self.progress.all_next().len()
    }

    fn trouble(&self) -> Option<Trouble> {
        self.survey_trouble.or(self.commit_trouble.filter(|it| *it == Trouble::Unavailable))
    }

    /// Whether all that the last survey saw is received, by us or by another member of the group.
    fn is_at_end(&self, of_others_too: bool) -> bool {
        let is_owned =
            |partition| self.owned.as_ref().is_some_and(|owned| owned.contains(partition));
        self.topic.as_ref().is_some_and(|topic| {
            topic.partitions.iter().all(|(partition, found)| {
                match (self.progress.next(*partition), found) {
                    (Some(next), Some(found)) => next >= found.end,
                    _ if !of_others_too && !is_owned(partition) => true,
                    (None, Some(found)) => {
                        // Partitions that are assigned after it was found empty get no position.
                        (self.emptied || !is_owned(partition))
                            && found.committed.unwrap_or(found.start) >= found.end
                    }
                    (_, None) => false,
                }
            })
        })
    }

    fn has_nothing_to_commit(&self) -> bool {
        !self.progress.needs_commit() && self.committing.is_none()
    }
}

impl<M> Flow for TopicFlow<M> {
    type Message = M;
    type Event = Event<M>;
    type Command = crate::source::Command;

    fn handle(&mut self, event: Event<M>, pipeline: &mut Pipeline<M>, cx: &mut Context<M>) {
        match event {
            Event::Connected => self.is_connected = true,
            Event::Disconnected => {
                self.end_session(pipeline, cx);
                *self = TopicFlow {
                    next_number: self.next_number,
                    fetch_number: self.fetch_number,
                    ..TopicFlow::new(self.saved.clone())
                };
            }
            Event::Assigned(partitions) => {
                self.end_session(pipeline, cx);
                self.owned = Some(partitions);
                self.survey_at = Time::ZERO;
            }
            Event::Revoked => {
                self.end_session(pipeline, cx);
                self.owned = None;
            }
            Event::Surveyed(result) => {
                self.is_surveying = false;
                self.survey_trouble = result.as_ref().err().copied();
                self.failures = if self.trouble().is_some() { self.failures + 1 } else { 0 };
                let is_eager = result.is_err() || cx.settings.until_empty;
                self.survey_at = cx.now + if is_eager { RETRY_INTERVAL } else { SURVEY_INTERVAL };
                result.into_iter().for_each(|state| self.take_survey(state, pipeline, cx));
            }
            Event::Committed(result) => {
                self.commit_trouble = result.err();
                match (self.committing.take().flatten(), result) {
                    (Some(commit), Ok(())) => self.take_commit(commit, cx),
                    (Some(_), Err(_)) => self.commit_at = cx.now + RETRY_INTERVAL,
                    (None, _) => {}
                }
            }
            Event::Fetched(number, fetched) if number == self.fetch_number && self.is_fetching => {
                self.take_fetched(fetched, pipeline, cx);
            }
            Event::Fetched(..) => {}
        }
    }

    fn stored(&mut self, numbers: Range<u64>, batch: BatchId, _: &mut Context<M>) {
        self.progress.stored(numbers, batch);
    }

    fn dropped(&mut self, _: Range<u64>) {
        self.has_dropped = true;
    }

    fn advance(&mut self, pipeline: &mut Pipeline<M>, cx: &mut Context<M>) {
        if self.has_dropped {
            self.end_session(pipeline, cx);
        }
        let is_paused = pipeline.pause_reason(cx).is_some();
        if cx.settings.until_empty && !is_paused && self.trouble().is_none() && self.is_at_end(true)
        {
            self.emptied = true;
            pipeline.retiring = true;
        }
        // Each pause throws away what was fetched ahead, so it lasts until there is room for a while.
        let limit = if self.is_fetching { cx.unstored_bytes } else { cx.unstored_bytes / 2 };
        let has_room = pipeline.overview.moving_bytes < limit && !pipeline.overview.backlog;
        let wants_records = !pipeline.retiring && !is_paused && has_room && self.owned.is_some();
        let is_stale = self.is_positioned && cx.now >= self.surveyed_at + FRESH_SURVEY;
        let must_stop = if self.is_fetching { !wants_records } else { is_stale };
        if must_stop {
            self.stop_fetching(cx);
        } else if wants_records
            && !self.is_fetching
            && self.is_positioned
            && self.would_notice_a_new_topic()
        {
            self.is_fetching = true;
            self.survey_can_position = false;
            self.fetch_number += 1;
            let (from, new_from) = (self.progress.all_next(), self.new_from.clone());
            let topic_id = self.saved.topic_id.clone();
            cx.command(Command::Fetch(Fetch {
                number: self.fetch_number,
                from,
                new_from,
                topic_id,
            }));
        }
        pipeline.seal_if_due(!self.is_fetching, cx);
        if self.is_connected {
            self.commit_if_due(cx);
            let needs_position =
                wants_records && !self.is_positioned && self.survey_trouble.is_none();
            if needs_position
                || cx.now >= self.survey_at && (!pipeline.retiring || self.survey_trouble.is_some())
            {
                self.survey(cx);
            }
        }
    }

    fn status(&self, before: Status, pipeline: &Pipeline<M>, cx: &Context<M>) -> Status {
        let gives_up =
            cx.out_of_time() || self.survey_trouble.is_some() || self.commit_trouble.is_some();
        if pipeline.retiring
            && pipeline.is_at_rest(cx)
            && (self.has_nothing_to_commit() || gives_up)
        {
            let is_committed = self.has_nothing_to_commit() && !self.progress.has_pending();
            return Status::Finished {
                emptied: self.emptied && is_committed && self.is_at_end(true),
            };
        }
        match (self.trouble(), pipeline.pause_reason(cx)) {
            (_, Some(pause)) if pause != Status::Starting => pause,
            (Some(trouble), _) => trouble.status(),
            (None, None) if self.owned.is_some() && self.topic.is_some() => Status::Draining,
            // A rebalance takes a moment. One that never ends shows as a queue that is stalled.
            _ if before == Status::Draining => before,
            _ => Status::Starting,
        }
    }

    fn is_idle(&self) -> bool {
        self.owned.is_none() || self.is_at_end(false)
    }

    fn is_caught_up(&self) -> bool {
        self.is_idle() && !self.progress.has_pending() && self.has_nothing_to_commit()
    }

    fn is_hopeless(&self, _: &Context<M>) -> bool {
        self.failures >= MAX_FAILURES
    }

    /// A topic is never paused.
    fn resume(&mut self) {}
}
