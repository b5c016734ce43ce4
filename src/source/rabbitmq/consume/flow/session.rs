//! One life of one channel: its consumer, its acknowledgements, and what polling has shown.

use std::collections::VecDeque;
use std::time::Duration;

use super::acknowledgements::Acknowledgements;
use super::protocol::{Clearance, Command, Context};
use crate::drain::machine::{Action, BatchId, Time};

/// The broker writes acknowledgements to disk lazily. One that it has had for this long counts as
/// taken even if the broker then crashes.
const ACK_SETTLES_AFTER: Duration = Duration::from_secs(5);
const FLOOD_DRAINS_AFTER: Duration = Duration::from_secs(1);
const BUSY_POLL: Duration = Duration::from_secs(1);
const IDLE_POLL: Duration = Duration::from_secs(15);
const EAGER_POLL: Duration = Duration::from_millis(20);
/// A poll can overtake a delivery that the broker is still reading from disk.
const IDLE_AFTER: Duration = Duration::from_secs(1);
const IDLE_AFTER_FULL_QUEUE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Session {
    pub opened_at: Time,
    pub clearance: Option<Clearance>,
    pub consumer: Consumer,
    pub is_outdated: bool,
    phase: Phase,
    traffic: Traffic,
    pub acknowledgements: Acknowledgements,
    /// The prefetch of the latest consumer.
    pub window: u32,
    pub last_tag: u64,
    /// How many messages arrived whole and were kept.
    pub received: u64,
    pub last_activity: Time,
    /// The latest poll that was answered with nothing happening in between.
    pub quiet_poll: Option<QuietPoll>,

    pub acked: u64,
    /// Acknowledgements that an answered poll followed.
    pub heard: u64,
    unsettled: VecDeque<(Time, BatchId)>,
    poll: Option<Poll>,
    last_poll: Option<Time>,
    activity: u64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    /// The first poll has not been answered yet.
    Starting,
    Running,
    /// The queue may be another one by now. Or the messages have timed out, in which case
    /// acknowledging them looks successful and removes nothing.
    CancelledByBroker,
    Closing,
    ClosingAfterCancel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Traffic {
    /// A message may be on its way to us.
    Possible,
    /// A large message has begun.
    Arriving,
    /// The broker is known to have nothing on its way to us.
    Idle,
}

#[derive(Clone, Copy, Debug)]
pub struct QuietPoll {
    pub depth: Option<u32>,
    pub quiet_for: Duration,
}

#[derive(Debug)]
struct Poll {
    sent_at: Time,
    acked: u64,
    activity: u64,
}

#[derive(Debug)]
pub enum Consumer {
    None,
    Active(Credit),
    Cancelling,
}

/// Prefetch is fixed for a consumer's life, so another window takes another consumer.
#[derive(Debug)]
pub struct Credit {
    pub first_tag: u64,
    pub left: u32,
    pub heard_at_start: u64,
    /// Acknowledgements wait from then on, so that the flow of deliveries dries up.
    pub leaving_since: Option<Time>,
}

impl Session {
    pub fn new(now: Time) -> Self {
        Session {
            opened_at: now,
            clearance: None,
            consumer: Consumer::None,
            is_outdated: false,
            phase: Phase::Starting,
            traffic: Traffic::Possible,
            acknowledgements: Acknowledgements::default(),
            window: 0,
            last_tag: 0,
            received: 0,
            last_activity: now,
            quiet_poll: None,

            acked: 0,
            heard: 0,
            unsettled: VecDeque::new(),
            poll: None,
            last_poll: None,
            activity: 0,
        }
    }

    /// Makes whatever polls have shown so far out of date.
    pub fn note_activity(&mut self, now: Time) {
        self.last_activity = now;
        self.quiet_poll = None;
        self.activity += 1;
    }

    pub fn begin_message(&mut self, now: Time) {
        self.traffic = Traffic::Arriving;
        self.note_activity(now);
    }

    pub fn end_message(&mut self, tag: u64, now: Time) {
        self.traffic = Traffic::Possible;
        self.last_tag = tag;
        self.note_activity(now);
        if let Consumer::Active(credit) = &mut self.consumer {
            credit.left = credit.left.saturating_sub(1);
        }
    }

    pub fn subscribe<M>(&mut self, window: u32, cx: &mut Context<M>) {
        self.window = window;
        self.consumer = Consumer::Active(Credit {
            first_tag: self.last_tag + 1,
            left: window,
            heard_at_start: self.heard,
            leaving_since: None,
        });
        self.note_activity(cx.now);
        cx.command(Command::Subscribe { prefetch: window as u16 });
    }

    pub fn cancel<M>(&mut self, cx: &mut Context<M>) {
        self.consumer = Consumer::Cancelling;
        cx.command(Command::Cancel);
    }

    pub fn cancelled_by_broker<M>(&mut self, cx: &mut Context<M>) {
        self.phase =
            if self.is_closing() { Phase::ClosingAfterCancel } else { Phase::CancelledByBroker };
        // After a timeout, RabbitMQ 4.3 would resume the consumer at its next acknowledgement.
        if self.credit().is_some() {
            self.cancel(cx);
        }
    }

    pub fn close<M>(&mut self, cx: &mut Context<M>) {
        self.phase = if self.was_cancelled() { Phase::ClosingAfterCancel } else { Phase::Closing };
        cx.command(Command::Close);
    }

    pub fn may_consume(&self) -> bool {
        self.phase != Phase::Starting && self.clearance == Some(Clearance::Granted)
    }

    pub fn needs_reopening(&self) -> bool {
        self.has_dropped() || self.was_cancelled() || self.is_outdated
    }

    pub fn has_dropped(&self) -> bool {
        self.acknowledgements.first_dropped.is_some()
    }

    fn was_cancelled(&self) -> bool {
        matches!(self.phase, Phase::CancelledByBroker | Phase::ClosingAfterCancel)
    }

    pub fn is_closing(&self) -> bool {
        matches!(self.phase, Phase::Closing | Phase::ClosingAfterCancel)
    }

    pub fn is_arriving(&self) -> bool {
        self.traffic == Traffic::Arriving
    }

    pub fn is_idle(&self) -> bool {
        self.traffic == Traffic::Idle
    }

    pub fn credit(&self) -> Option<&Credit> {
        match &self.consumer {
            Consumer::Active(credit) => Some(credit),
            _ => None,
        }
    }

    /// How many messages the end of this session would return, at most.
    pub fn outstanding(&self) -> u32 {
        let unseen = match &self.consumer {
            Consumer::None => 0,
            Consumer::Active(credit) => credit.left,
            Consumer::Cancelling => self.window,
        };
        u32::try_from(self.last_tag - self.acked).unwrap_or(u32::MAX).saturating_add(unseen)
    }

    pub fn acknowledge<M>(
        &mut self,
        first_unstored: Option<u64>,
        hurry: bool,
        cx: &mut Context<M>,
    ) {
        if self.credit().is_some_and(|credit| credit.leaving_since.is_some()) {
            return;
        }
        for (batch, tags) in self.acknowledgements.acknowledge(first_unstored, hurry, cx) {
            self.acked += tags.end - tags.start;
            self.unsettled.push_back((cx.now, batch));
            if let Consumer::Active(credit) = &mut self.consumer {
                credit.left += tags.end.saturating_sub(tags.start.max(credit.first_tag)) as u32;
            }
            self.note_activity(cx.now);
        }
    }

    /// A quorum queue's channel holds back a flood of acknowledgements, and drops them on closing.
    pub fn may_close<M>(&self, cx: &Context<M>) -> bool {
        let drained =
            self.acknowledgements.flooded_at.is_none_or(|at| cx.now >= at + FLOOD_DRAINS_AFTER);
        drained && self.acknowledgements.awaiting_ack().next().is_none() || cx.out_of_time()
    }

    /// `count_acks`: the return counts are waiting to learn what the broker has heard.
    pub fn poll_if_due<M>(&mut self, inspect: bool, count_acks: bool, cx: &mut Context<M>) {
        let interval = if count_acks && self.acked > self.heard {
            Duration::ZERO
        } else if cx.settings.until_empty && cx.now >= self.last_activity + EAGER_POLL {
            EAGER_POLL * if self.quiet_poll.is_some() { 10 } else { 1 }
        } else if self.is_idle() && self.unsettled.is_empty() {
            IDLE_POLL
        } else {
            BUSY_POLL
        };
        if self.poll.is_none() && self.last_poll.is_none_or(|last| cx.now >= last + interval) {
            self.poll = Some(Poll { sent_at: cx.now, acked: self.acked, activity: self.activity });
            self.last_poll = Some(cx.now);
            cx.command(Command::Poll { inspect });
        }
    }

    /// Returns how many more acknowledgements the broker is now known to have heard.
    pub fn polled<M>(&mut self, depth: Option<u32>, cx: &mut Context<M>) -> u64 {
        let Some(poll) = self.poll.take() else { return 0 };
        let heard = poll.acked - std::mem::replace(&mut self.heard, poll.acked);
        let settled = |(acked_at, _): &mut (Time, _)| *acked_at + ACK_SETTLES_AFTER <= poll.sent_at;
        while let Some((_, batch)) = self.unsettled.pop_front_if(settled) {
            cx.act(Action::Settle { batch, acknowledged: !self.was_cancelled() });
        }
        if self.phase == Phase::Starting {
            self.phase = Phase::Running;
        }
        if self.is_arriving() {
            return heard;
        }
        if matches!(self.consumer, Consumer::None) {
            self.traffic = if depth == Some(0) { Traffic::Idle } else { Traffic::Possible };
        }
        if poll.activity == self.activity {
            let quiet_for = poll.sent_at.saturating_sub(self.last_activity);
            self.quiet_poll = Some(QuietPoll { depth, quiet_for });
            let needed = if self.received > 0 { IDLE_AFTER } else { IDLE_AFTER_FULL_QUEUE };
            if quiet_for >= needed && self.credit().is_some_and(|credit| credit.left > 0) {
                self.traffic = Traffic::Idle;
            }
        }
        heard
    }

    /// `clean`: the broker answered our close, so it has taken every acknowledgement before it.
    pub fn end<M>(self, clean: bool, cx: &mut Context<M>) {
        let flooded_at = self.acknowledgements.flooded_at;
        let had_no_flood = flooded_at.is_none_or(|at| cx.now >= at + ACK_SETTLES_AFTER);
        let acknowledged = clean && had_no_flood && !self.was_cancelled();
        for &(_, batch) in &self.unsettled {
            cx.act(Action::Settle { batch, acknowledged });
        }
        for batch in self.acknowledgements.awaiting_ack() {
            cx.act(Action::Settle { batch, acknowledged: false });
        }
    }
}
