//! One queue: its channel's life, from opening to closing and opening again.

use std::time::Duration;

use super::Context;
use super::batch::OpenBatch;
use super::ledger::{Handling, Ledger};
use super::parcels::{Overview, Parcels};
use super::protocol::{Action, Blame, Contents, Event, Letter, ParcelId, Refusal, Status, Time};
use super::session::{Consumer, Session};
use super::window::{Conditions, Window};
use crate::backoff::backoff;

const REOPEN: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
const SPOOL_CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// After a crash, queues start in random order, so that the guilty one does not always go first.
const CRASH_STAGGER: Duration = Duration::from_millis(200);
/// `--until-empty` gives up on a queue that was unavailable this many times in a row.
const MAX_REFUSALS: u32 = 4;
/// It also gives up on a queue that could not move for this long, whatever the reason.
const MAX_STUCK: Duration = Duration::from_secs(120);
/// With `--until-empty`, how long a queue must look empty when its depth cannot be trusted.
const EMPTY_FOR: Duration = Duration::from_secs(1);

#[derive(Debug)]
enum Channel {
    Disconnected,
    Closed,
    Opening,
    Open(Box<Session>),
}

#[derive(Debug)]
pub struct Queue<M> {
    channel: Channel,
    open_at: Time,
    refusals: u32,
    may_inspect: bool,
    pub batch: OpenBatch<M>,
    window: Window,
    parcels: Parcels,
    pub overview: Overview,
    pub ledger: Ledger,
    saved_ledger: Ledger,
    /// Consuming waits until the spool has this much room. That includes the start: on a full disk
    /// not even the ledger could record a return.
    needs_room: Option<u64>,
    spool_checked: bool,
    stuck_since: Option<Time>,
    /// `None` while a check is under way.
    spool_check_at: Option<Time>,
    looks_empty: bool,
    emptied: bool,
    /// It finishes what it has and takes no more.
    pub retiring: bool,
    pub status: Status,
}

impl<M: Letter> Queue<M> {
    pub fn new(saved_ledger: Ledger, cx: &mut Context<M>) -> Self {
        let mut ledger = saved_ledger.clone();
        ledger.recover(cx.now, cx.settings.delivery_limit);
        Queue {
            channel: Channel::Disconnected,
            open_at: cx.now
                + (CRASH_STAGGER * ledger.crashes().saturating_sub(1)).mul_f64(cx.rng.f64()),
            refusals: 0,
            may_inspect: true,
            batch: OpenBatch::new(),
            window: Window::default(),
            parcels: Parcels::default(),
            overview: Overview::default(),
            ledger,
            saved_ledger,
            needs_room: Some(0),
            spool_checked: false,
            stuck_since: None,
            spool_check_at: Some(Time::ZERO),
            looks_empty: false,
            emptied: false,
            retiring: false,
            status: Status::Starting,
        }
    }

    pub fn adopt(&mut self, contents: Contents, now: Time) -> ParcelId {
        let id = self.parcels.add(None, 0, now);
        self.parcels.packed(id, contents);
        id
    }

    /// Whether nothing but a slow timer can give it something to do.
    pub fn is_resting(&self) -> bool {
        let quiet = |session: &Session| session.idle && session.last_tag == session.acked;
        match (&self.channel, self.status) {
            (Channel::Open(session), Status::Draining) => quiet(session),
            (_, status) => self.batch.is_empty() && !matches!(status, Status::Starting),
        }
    }

    pub fn handle(&mut self, event: Event<M>, cx: &mut Context<M>) {
        match event {
            Event::Connected => self.channel = Channel::Closed,
            Event::Disconnected(blame) => {
                self.end_session(false, blame, cx);
                self.channel = Channel::Disconnected;
            }
            Event::Opened if matches!(self.channel, Channel::Opening) => {
                self.channel = Channel::Open(Box::new(Session::new(cx.now)));
            }
            Event::Closed if self.session().is_some_and(|session| session.closing) => {
                self.end_session(true, Blame::Unknown, cx);
            }
            Event::ClosedByBroker(refusal) => self.closed_by_broker(refusal, cx),

            Event::Packed(id, contents) => self.parcels.packed(id, contents),
            Event::Synced(id) => self.parcels.synced(id),
            Event::Stored(id) => self.stored(id, cx),
            Event::StoreFailed { parcel, too_large } => self.parcels.failed(parcel, too_large, cx),
            Event::Repacked(id, parts) => {
                for tags in self.parcels.repacked(id, parts, cx) {
                    self.session().into_iter().for_each(|session| session.tags.add(tags.clone()));
                }
            }
            Event::Dropped(id) => {
                let Some(parcel) = self.parcels.dropped(id) else { return };
                self.wait_for_room(parcel.bytes);
                if let (Some(_), Some(session)) = (parcel.tags, self.session()) {
                    session.shed = true;
                }
            }
            Event::SpoolFailed => self.wait_for_room(0),
            Event::SpoolChecked { has_room } => {
                (self.spool_checked, self.spool_check_at) =
                    (true, Some(cx.now + SPOOL_CHECK_INTERVAL));
                self.needs_room = self.needs_room.filter(|_| !has_room);
            }
            event => self.handle_in_session(event, cx),
        }
    }

    fn handle_in_session(&mut self, event: Event<M>, cx: &mut Context<M>) {
        let Channel::Open(session) = &mut self.channel else { return };
        match event {
            Event::Arriving => session.begin_message(cx.now),
            Event::Delivered { tag, bytes, large, message } => {
                session.end_message(tag, cx.now);
                (session.received_whole, self.refusals) = (true, 0);
                self.window.observe(bytes);
                let alone = session.window == 1 && self.batch.is_empty() && !self.overview.packing;
                let handling = self.ledger.admit(&message, alone, cx.settings.delivery_limit);
                let apart = large || handling != Handling::Batched;
                if apart {
                    self.seal(false, cx);
                }
                self.batch.push(tag, bytes, message, cx.now);
                self.batch.interpret = handling != Handling::Uninterpreted;
                if apart || self.batch.is_full(self.window.target(&self.ledger, cx), cx) {
                    self.seal(true, cx);
                }
            }
            Event::Shed { tag, bytes } => {
                session.end_message(tag, cx.now);
                session.tags.add(tag..tag + 1);
                let first = !std::mem::replace(&mut session.shed, true);
                self.window.observe(bytes);
                // Later ones will come one at a time; only the first has to fit for a new start.
                self.wait_for_room(if first { bytes } else { 0 });
                self.seal(false, cx);
            }
            Event::Polled { depth } => {
                self.ledger.note_finished(session.polled(depth, cx));
                if session.credit().is_some() {
                    self.refusals = 0;
                }
            }
            Event::Cancelled => {
                session.consumer = Consumer::None;
                session.stir(cx.now);
            }
            Event::CancelledByBroker => (session.consumer, session.spent) = (Consumer::None, true),
            _ => {}
        }
    }

    pub fn seal(&mut self, full: bool, cx: &mut Context<M>) {
        let Some(sealed) = self.batch.seal(full) else { return };
        if let Some(session) = self.session() {
            session.tags.add(sealed.tags.clone());
        }
        let parcel = self.parcels.add(Some(sealed.tags), sealed.bytes, cx.now);
        cx.act(Action::Pack { parcel, messages: sealed.messages, interpret: self.batch.interpret });
    }

    fn session(&mut self) -> Option<&mut Session> {
        match &mut self.channel {
            Channel::Open(session) => Some(session),
            _ => None,
        }
    }

    fn wait_for_room(&mut self, bytes: u64) {
        self.needs_room = self.needs_room.max(Some(bytes));
    }

    fn stored(&mut self, id: ParcelId, cx: &mut Context<M>) {
        let Some(parcel) = self.parcels.stored(id) else { return };
        self.stuck_since = None;
        match (parcel.tags, self.session()) {
            (Some(tags), Some(session)) => {
                session.tags.mark_stored(tags, id, cx.now);
                self.ledger.note_stored();
            }
            _ => cx.act(Action::Settle { parcel: id, acknowledged: false }),
        }
    }

    fn closed_by_broker(&mut self, refusal: Refusal, cx: &mut Context<M>) {
        if refusal == Refusal::Consumer && self.session().is_some_and(|s| s.last_tag == 0) {
            self.ledger.exposed = 0;
        }
        self.end_session(false, Blame::Unknown, cx);
        if refusal == Refusal::Inspection {
            self.may_inspect = false;
        } else {
            self.refusals += 1;
            self.open_at = cx.now + backoff(REOPEN[0], REOPEN[1], self.refusals, cx.rng);
        }
    }

    fn end_session(&mut self, clean: bool, blame: Blame, cx: &mut Context<M>) {
        self.seal(false, cx);
        self.parcels.end_session();
        self.looks_empty = false;
        let Channel::Open(session) = std::mem::replace(&mut self.channel, Channel::Closed) else {
            return;
        };
        if clean {
            self.ledger.note_finished(session.acked - session.heard);
        }
        if self.ledger.exposed > 0 || session.arriving || session.shed {
            self.ledger.exposed = self.ledger.exposed.max(session.outstanding());
            let fruitless = !session.received_whole;
            self.ledger.note_return(blame, fruitless, cx.now, cx.settings.delivery_limit);
            // Bystanders get the new connection to themselves for a moment.
            self.open_at =
                cx.now + REOPEN[0] * if fruitless && blame != Blame::Bystander { 5 } else { 0 };
        }
        session.end(clean, cx);
    }

    pub fn advance(&mut self, cx: &mut Context<M>) {
        // A standby for a single active consumer is draining, and gets nothing.
        let idle = self.session().is_some_and(|session| session.idle) && self.overview.moving == 0;
        let stuck = self.status != Status::Draining || idle;
        self.stuck_since = stuck.then(|| self.stuck_since.unwrap_or(cx.now));
        self.retiring |= cx.stopping() || cx.settings.until_empty && self.is_hopeless(cx);
        self.overview = self.parcels.advance(cx);
        match self.channel {
            Channel::Open(_) => self.advance_session(cx),
            Channel::Closed if !self.retiring && cx.now >= self.open_at => {
                self.channel = Channel::Opening;
                cx.act(Action::Open);
            }
            _ => {}
        }
        if let Some(bytes) = self.needs_room
            && self.spool_check_at.take_if(|at| cx.now >= *at).is_some()
        {
            cx.act(Action::CheckSpool { bytes });
        }
        if self.ledger != self.saved_ledger {
            self.saved_ledger = self.ledger.clone();
            cx.act(Action::SaveLedger(self.ledger.clone()));
        }
        let status = self.current_status(cx);
        if std::mem::replace(&mut self.status, status) != status {
            cx.act(Action::Report(status));
        }
    }

    fn advance_session(&mut self, cx: &mut Context<M>) {
        self.judge_emptiness(cx);
        let may_consume = !self.retiring && !self.looks_empty && self.obstacle(cx).is_none();
        let Channel::Open(session) = &mut self.channel else { return };
        let ending = self.retiring || session.shed || session.spent;

        let mut more_coming = false;
        if !session.closing {
            let conditions = Conditions {
                may_consume: may_consume && session.ready && !ending && !self.overview.backlog,
                clogged: self.overview.held > 0
                    && session
                        .credit()
                        .is_some_and(|credit| self.parcels.holds_from(credit.first_tag)),
                parcels: self.overview,
                ledger: &mut self.ledger,
            };
            more_coming = self.window.advance(session, conditions, cx);
            // Waiting for a gap to close is pointless when no upload will close it.
            let hurry = self.overview.moving == 0 || self.overview.held > 0 || session.shed;
            session.acknowledge(hurry || cx.out_of_time(), cx);
        }
        let starved = !more_coming && (self.overview.moving == 0 || ending);
        if !self.batch.is_empty() && (starved || self.batch.is_due(cx)) {
            self.seal(false, cx);
            self.overview = self.parcels.advance(cx);
        }

        let parcels_at_rest = self.parcels_at_rest(cx);
        let Channel::Open(session) = &mut self.channel else { return };
        let consuming = !matches!(session.consumer, Consumer::None);
        let in_transit = consuming && !session.idle || session.arriving || session.shed;
        self.ledger.exposed = match in_transit || self.overview.packing || !self.batch.is_empty() {
            true => self.ledger.exposed.max(session.outstanding()),
            false => 0,
        };
        if !self.overview.packing {
            self.ledger.on_trial = None;
        }
        if session.closing {
            return;
        }
        if ending && !consuming && !session.arriving && parcels_at_rest && session.may_close(cx) {
            session.closing = true;
            return cx.act(Action::Close);
        }
        let long_idle = session.calm.is_some_and(|calm| calm.quiet_for >= cx.settings.forget_after);
        if long_idle && session.idle && consuming && self.ledger.exposed == 0 {
            self.ledger.forget();
        }
        session.poll_if_due(self.may_inspect, !self.ledger.is_clean(), cx);
    }

    /// A queue is empty only if it still is after the consumer has gone, with nothing on its way.
    fn judge_emptiness(&mut self, cx: &Context<M>) {
        let Channel::Open(session) = &self.channel else { return };
        let Some(calm) = session.calm.filter(|_| cx.settings.until_empty) else { return };
        let waited = calm.quiet_for >= EMPTY_FOR;
        let unconsumed = matches!(session.consumer, Consumer::None);
        self.looks_empty = match calm.depth {
            // The broker may not have put back yet what an earlier session left.
            Some(depth) => depth == 0 && (self.ledger.is_clean() || waited || self.looks_empty),
            None => self.looks_empty || waited && session.credit().is_some_and(|c| c.left > 0),
        };
        if self.looks_empty && unconsumed && !session.shed && !session.spent {
            (self.emptied, self.retiring) = (true, true);
        }
    }

    fn is_hopeless(&self, cx: &Context<M>) -> bool {
        self.refusals >= MAX_REFUSALS
            || self.ledger.paused_until(cx.now).is_some()
            || self.is_out_of_patience(cx)
    }

    fn is_out_of_patience(&self, cx: &Context<M>) -> bool {
        cx.settings.until_empty && self.stuck_since.is_some_and(|since| cx.now >= since + MAX_STUCK)
    }

    /// Whether every parcel is stored, or on disk with no prospect of being stored in time.
    fn parcels_at_rest(&self, cx: &Context<M>) -> bool {
        let overview = self.overview;
        let given_up =
            cx.out_of_time() || cx.stopping() && cx.store.is_down() || self.is_out_of_patience(cx);
        self.batch.is_empty() && !overview.unsynced && (overview.moving == 0 || given_up)
    }

    fn obstacle(&self, cx: &Context<M>) -> Option<Status> {
        if let Some(until) = self.ledger.paused_until(cx.now) {
            Some(Status::Paused { until: (until != Time::MAX).then_some(until) })
        } else if cx.store.is_down() || self.overview.failing {
            Some(Status::WaitingForStore)
        } else if self.needs_room.is_some() && self.spool_checked {
            Some(Status::WaitingForSpool)
        } else if !cx.store.is_up() || !self.spool_checked {
            Some(Status::Starting)
        } else {
            None
        }
    }

    fn current_status(&self, cx: &Context<M>) -> Status {
        let closed = matches!(self.channel, Channel::Disconnected | Channel::Closed);
        let paused = self.obstacle(cx).filter(|status| matches!(status, Status::Paused { .. }));
        if let Some(paused) = paused.filter(|&paused| paused != self.status && !self.is_finished())
        {
            return paused;
        }
        if self.retiring && closed && self.parcels_at_rest(cx) {
            return Status::Finished { emptied: self.emptied };
        }
        self.obstacle(cx).unwrap_or(match &self.channel {
            Channel::Disconnected if self.status == Status::Starting => Status::Starting,
            Channel::Disconnected => Status::WaitingForBroker,
            _ if self.refusals > 0 => Status::Unavailable,
            Channel::Open(session) if session.ready => Status::Draining,
            _ if self.is_finished() => Status::Starting,
            _ => self.status,
        })
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status, Status::Finished { .. })
    }
}
