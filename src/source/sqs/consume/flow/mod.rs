//! One SQS queue: when to receive, and how much at once. It does no I/O.
//!
//! An idle queue has one long poll under way, and makes no other request.

mod in_flight;
pub mod protocol;
mod requests;
#[cfg(test)]
mod simulation;

use std::marker::PhantomData;
use std::ops::Range;
use std::time::Duration;

use crate::drain::machine::{BatchId, Flow, Packing, Pipeline, Status, Time};
use crate::source::sqs::MAX_BATCH;
use in_flight::InFlight;
use protocol::{Command, Context, Counts, Delivery, Event, Saved, Settings, Trouble};
use requests::Requests;

/// The most messages in flight. While the store is away, each ten cost a request now and then.
const WINDOW: usize = 4000;
const MAX_RECEIVES: usize = 32;
/// Of large messages it asks for fewer, to keep a reply near this size.
const REPLY_BYTES: u64 = 2 << 20;
const LONG_POLL: Duration = Duration::from_secs(20);
/// Where the answer itself is awaited: after a failure, and with `--until-empty`.
const SHORT_POLL: Duration = Duration::from_secs(1);
const SURVEY_INTERVAL: Duration = Duration::from_secs(15);
/// A FIFO group gives no more until its messages are deleted, so a batch waits only for the replies
/// with other groups.
const FIFO_LINGER: Duration = Duration::from_millis(10);
/// At a stop, the time for replies that are on their way. Whatever comes later is hidden for a while.
const LAST_REPLIES: Duration = Duration::from_millis(300);
/// `--until-empty` gives up after this many failures in a row.
const MAX_FAILURES: u32 = 6;

pub struct QueueFlow<M> {
    settings: Settings,
    is_connected: bool,
    saved: Saved,
    /// A message that crashes the daemon comes again before this time, so a run that lasts has passed it.
    suspect_until: Option<Time>,
    in_flight: InFlight,
    next_number: u64,

    receives: Requests,
    wanted_receives: usize,
    wanted_messages: usize,
    /// The last reply was empty.
    is_quiet: bool,
    linger_until: Option<Time>,
    retiring_since: Option<Time>,

    surveys: Requests,
    has_surveyed: bool,
    survey_at: Time,
    /// Since then every count has been zero, and no message has come.
    empty_since: Option<Time>,
    emptied: bool,
    message: PhantomData<M>,
}

impl<M> QueueFlow<M> {
    pub fn new(settings: Settings, saved: Saved) -> Self {
        QueueFlow {
            settings,
            is_connected: false,
            saved,
            suspect_until: None,
            in_flight: InFlight::new(settings.visibility_timeout),
            next_number: 0,
            receives: Requests::default(),
            wanted_receives: 1,
            wanted_messages: MAX_BATCH,
            is_quiet: false,
            linger_until: None,
            retiring_since: None,
            surveys: Requests::default(),
            has_surveyed: false,
            survey_at: Time::ZERO,
            empty_since: None,
            emptied: false,
            message: PhantomData,
        }
    }

    fn take_reply(
        &mut self,
        reply: Vec<Delivery<M>>,
        pipeline: &mut Pipeline<M>,
        cx: &mut Context<M>,
    ) {
        // Each full reply starts two more requests, so their number doubles with each round trip.
        let is_full = reply.len() >= self.wanted_messages;
        let wanted = if is_full { self.wanted_receives + 1 } else { self.wanted_receives - 1 };
        self.wanted_receives = wanted.clamp(1, MAX_RECEIVES);
        self.is_quiet = reply.is_empty();
        let Some(largest) = reply.iter().map(|delivery| delivery.bytes).max() else { return };
        self.wanted_messages = ((REPLY_BYTES / largest.max(1)) as usize).clamp(1, MAX_BATCH);
        self.empty_since = None;

        let packing = self.packing(cx);
        let (count, total) = (reply.len(), reply.iter().map(|delivery| delivery.bytes).sum());
        for (Delivery { handle, bytes, message }, place) in reply.into_iter().zip(1..) {
            // A FIFO reply stays in one batch. If half of it were dropped, that half would be archived last.
            let (bytes, window) = match self.settings.is_fifo {
                true => (if place == count { total } else { 0 }, u32::MAX),
                false => (bytes, WINDOW as u32),
            };
            self.in_flight.add(self.next_number, handle, cx.now);
            pipeline.push((self.next_number, bytes, message), packing, window, cx);
            self.next_number += 1;
        }
        if self.settings.is_fifo {
            self.linger_until.get_or_insert(cx.now + FIFO_LINGER);
        }
    }

    /// SQS's receive count carries on from the source queue, so crashes are counted here.
    fn packing(&mut self, cx: &mut Context<M>) -> Packing {
        if self.suspect_until.is_none() {
            self.suspect_until = Some(cx.now + self.settings.visibility_timeout * 2);
            self.saved.failed_runs += 1;
            cx.command_first(Command::Save(self.saved));
        }
        match self.saved.failed_runs > cx.settings.delivery_limit {
            true => Packing::BatchedUninterpreted,
            false => Packing::Batched,
        }
    }

    fn take_counts(&mut self, counts: Counts, cx: &mut Context<M>) {
        self.has_surveyed = true;
        cx.command(Command::ReportDepth(counts.waiting));
        let is_empty = counts.total() == 0 && self.in_flight.len() == 0;
        self.empty_since = is_empty.then(|| self.empty_since.unwrap_or(cx.now));
        let has_lasted =
            self.empty_since.is_some_and(|since| cx.now >= since + self.settings.empty_after);
        self.emptied |= cx.settings.until_empty && self.is_quiet && has_lasted;
    }

    /// Returns whether more messages are welcome.
    fn receive(&mut self, pipeline: &Pipeline<M>, cx: &mut Context<M>) -> bool {
        let overview = &pipeline.overview;
        // What cannot be deleted would be received and stored again and again.
        let is_open = self.has_surveyed
            && !pipeline.retiring
            && pipeline.pause_reason(cx).is_none()
            && self.in_flight.deletes.trouble().is_none()
            && overview.moving_bytes < cx.unstored_bytes
            && !overview.backlog;
        let room = WINDOW.saturating_sub(self.in_flight.len()) / MAX_BATCH;
        let is_awaited = cx.settings.until_empty || self.receives.failures > 0;
        let wait = if is_awaited { SHORT_POLL } else { LONG_POLL };
        while is_open && self.receives.admit(self.wanted_receives.min(room), cx.now) && room > 0 {
            self.receives.under_way += 1;
            cx.command(Command::Receive { most: self.wanted_messages, wait });
        }
        is_open && room > 0
    }

    fn survey_if_due(&mut self, is_receiving: bool, cx: &mut Context<M>) {
        // While a queue is empty and polled, the poll itself shows that it still is.
        let is_needless = is_receiving
            && self.empty_since.is_some()
            && self.trouble().is_none()
            && !cx.settings.until_empty;
        let is_due = cx.now >= self.survey_at && !is_needless || self.surveys.failures > 0;
        if is_due && self.surveys.admit(1, cx.now) {
            self.surveys.under_way += 1;
            self.survey_at =
                cx.now + if cx.settings.until_empty { SHORT_POLL / 2 } else { SURVEY_INTERVAL };
            cx.command(Command::Survey);
        }
    }

    fn all_requests(&self) -> impl Iterator<Item = &Requests> {
        [&self.surveys, &self.receives, &self.in_flight.deletes].into_iter()
    }

    fn trouble(&self) -> Option<Trouble> {
        self.all_requests().find_map(Requests::trouble)
    }

    fn has_stopped_listening(&self, now: Time) -> bool {
        self.retiring_since
            .is_some_and(|since| self.receives.under_way == 0 || now >= since + LAST_REPLIES)
    }
}

impl<M> Flow for QueueFlow<M> {
    type Message = M;
    type Event = Event<M>;
    type Command = crate::source::Command;

    fn handle(&mut self, event: Event<M>, pipeline: &mut Pipeline<M>, cx: &mut Context<M>) {
        match event {
            Event::Connected => self.is_connected = true,
            Event::Disconnected => {
                pipeline.end_session(cx);
                self.in_flight.forget_all(cx);
                *self = QueueFlow {
                    next_number: self.next_number,
                    ..QueueFlow::new(self.settings, self.saved)
                };
            }
            Event::Surveyed(result) => {
                self.surveys.answered(result.err(), cx);
                result.into_iter().for_each(|counts| self.take_counts(counts, cx));
            }
            Event::Received(result) => {
                let is_late = self.has_stopped_listening(cx.now);
                self.receives.answered(result.as_ref().err().copied(), cx);
                if let (Ok(reply), false) = (result, is_late) {
                    self.take_reply(reply, pipeline, cx);
                }
            }
            Event::Deleted(answer) => self.in_flight.deleted(answer, cx),
            Event::Extended(answer) => self.in_flight.extended(answer, cx),
        }
    }

    fn stored(&mut self, numbers: Range<u64>, batch: BatchId, _: &mut Context<M>) {
        self.in_flight.stored(numbers, batch);
    }

    fn dropped(&mut self, numbers: Range<u64>) {
        self.in_flight.forget(numbers);
    }

    fn advance(&mut self, pipeline: &mut Pipeline<M>, cx: &mut Context<M>) {
        pipeline.retiring |= self.emptied;
        self.retiring_since = pipeline.retiring.then(|| self.retiring_since.unwrap_or(cx.now));
        let is_receiving = self.receive(pipeline, cx);
        let has_lingered = self.linger_until.take_if(|until| cx.now >= *until).is_some();
        pipeline.seal_if_due(!is_receiving || has_lingered, cx);
        self.in_flight.advance(cx);
        if self.is_connected && !pipeline.retiring {
            self.survey_if_due(is_receiving, cx);
        }
        let is_over = self.has_stopped_listening(cx.now) && !pipeline.is_in_memory();
        let has_survived = self.suspect_until.is_some_and(|until| is_over || cx.now >= until);
        if has_survived && std::mem::take(&mut self.saved.failed_runs) > 0 {
            cx.command(Command::Save(self.saved));
        }
    }

    fn status(&self, before: Status, pipeline: &Pipeline<M>, cx: &Context<M>) -> Status {
        let gives_up = cx.out_of_time() || self.in_flight.deletes.trouble().is_some();
        if self.has_stopped_listening(cx.now)
            && pipeline.is_at_rest(cx)
            && (!self.in_flight.has_stored() || gives_up)
        {
            return Status::Finished { emptied: self.emptied && self.in_flight.len() == 0 };
        }
        match (pipeline.pause_reason(cx), self.trouble()) {
            (Some(pause), _) if pause != Status::Starting => pause,
            (_, Some(trouble)) => trouble.status(),
            (None, None) if self.has_surveyed => Status::Draining,
            _ if before == Status::Draining => before,
            _ => Status::Starting,
        }
    }

    /// Waiting to be sure that a queue is empty does not count, since `--until-empty` would give up on it.
    fn is_idle(&self) -> bool {
        self.is_quiet && self.empty_since.is_none()
    }

    fn is_caught_up(&self) -> bool {
        self.in_flight.len() == 0
    }

    fn is_hopeless(&self, _: &Context<M>) -> bool {
        self.all_requests().any(|requests| requests.failures >= MAX_FAILURES)
    }

    /// An SQS queue is never paused.
    fn resume(&mut self) {}
}
