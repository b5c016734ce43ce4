//! What each event changes. Decisions wait until the machine advances.

use std::time::Duration;

use super::protocol::{Context, Event, Refusal};
use super::return_counts::{Counted, CutOff};
use super::session::{Consumer, Session};
use super::{Channel, QueueFlow};
use crate::backoff::backoff;
use crate::drain::machine::{Packing, Pipeline};

const REOPEN: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(5)];
/// After its message was cut off, a queue lets the others have the new connection for this long.
const YIELD_TO_OTHERS: Duration = Duration::from_millis(500);

impl<M: Counted> QueueFlow<M> {
    pub(super) fn take_event(
        &mut self,
        event: Event<M>,
        pipeline: &mut Pipeline<M>,
        cx: &mut Context<M>,
    ) {
        match event {
            Event::Connected => self.channel = Channel::Closed,
            Event::Disconnected(cut_off) => {
                self.end_session(false, cut_off, pipeline, cx);
                self.channel = Channel::Disconnected;
            }
            Event::Opened if matches!(self.channel, Channel::Opening) => {
                self.channel = Channel::Open(Box::new(Session::new(cx.now)));
            }
            Event::Closed if self.session().is_some_and(Session::is_closing) => {
                self.end_session(true, CutOff::Unknown, pipeline, cx);
            }
            Event::ClosedByBroker(refusal) => self.closed_by_broker(refusal, pipeline, cx),
            Event::ReturnCountsSaved { ok } => {
                self.save_failed_at = (!ok).then_some(cx.now);
                if !ok {
                    pipeline.wait_for_room(0);
                }
            }
            event => self.take_event_in_session(event, pipeline, cx),
        }
    }

    fn take_event_in_session(
        &mut self,
        event: Event<M>,
        pipeline: &mut Pipeline<M>,
        cx: &mut Context<M>,
    ) {
        let Channel::Open(session) = &mut self.channel else { return };
        match event {
            Event::Judged(clearance) => session.clearance = Some(clearance),
            Event::Arriving => session.begin_message(cx.now),
            Event::Delivered { tag, bytes, large, message } => {
                session.end_message(tag, cx.now);
                session.received += 1;
                self.refusals = 0;
                self.window.observe(bytes);
                let is_alone = session.window == 1 && !pipeline.is_in_memory();
                let packing =
                    match self.counts.admit(&message, is_alone, cx.settings.delivery_limit) {
                        Packing::Batched if large => Packing::Alone,
                        packing => packing,
                    };
                let window = self.window.target(&self.counts, cx);
                pipeline.push((tag, bytes, message), packing, window, cx);
            }
            Event::Shed { tag, bytes } => {
                session.end_message(tag, cx.now);
                // Later ones will come one at a time; only the first has to fit for a new start.
                pipeline.wait_for_room(if session.has_dropped() { 0 } else { bytes });
                session.acknowledgements.mark_dropped(tag);
                self.window.observe(bytes);
                pipeline.seal(cx);
            }
            Event::Polled { depth } => {
                self.counts.note_finished(session.polled(depth, cx));
                if session.credit().is_some() {
                    self.refusals = 0;
                }
            }
            Event::Cancelled => {
                session.consumer = Consumer::None;
                session.note_activity(cx.now);
            }
            Event::CancelledByBroker => session.cancelled_by_broker(cx),
            Event::Outdated => session.is_outdated = true,
            _ => {}
        }
    }

    fn closed_by_broker(
        &mut self,
        refusal: Refusal,
        pipeline: &mut Pipeline<M>,
        cx: &mut Context<M>,
    ) {
        if refusal == Refusal::Consumer && self.session().is_some_and(|it| it.last_tag == 0) {
            self.counts.exposed = 0;
        }
        self.end_session(false, CutOff::Unknown, pipeline, cx);
        if refusal == Refusal::Inspection {
            self.may_inspect = false;
        } else {
            self.refusals += 1;
            self.open_at = cx.now + backoff(REOPEN[0], REOPEN[1], self.refusals, cx.rng);
        }
    }

    fn end_session(
        &mut self,
        clean: bool,
        cut_off: CutOff,
        pipeline: &mut Pipeline<M>,
        cx: &mut Context<M>,
    ) {
        pipeline.end_session(cx);
        self.looks_empty = false;
        let Channel::Open(session) = std::mem::replace(&mut self.channel, Channel::Closed) else {
            return;
        };
        if clean {
            self.counts.note_finished(session.acked - session.heard);
        }
        if self.counts.exposed > 0 || session.is_arriving() || session.has_dropped() {
            self.counts.exposed = self.counts.exposed.max(session.outstanding());
            let fruitless = session.received == 0;
            self.counts.note_return(cut_off, fruitless, cx.now, cx.settings.delivery_limit);
            let is_suspect = fruitless && cut_off != CutOff::InAnotherQueue;
            self.open_at = cx.now + if is_suspect { YIELD_TO_OTHERS } else { Duration::ZERO };
        }
        session.end(clean, cx);
    }
}
