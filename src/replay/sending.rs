//! Takes the messages one by one: waits for their turn, publishes them, and tallies the verdicts.

use std::time::{Duration, Instant};

use anyhow::{Context, bail};
use foldhash::HashMap;

use super::canary::{Canary, CauseKey, Turn};
use super::monitor::{Monitor, TICK};
use super::outgoing::{Consumed, Outgoing};

use super::not_sent::{Name, NotSent, Reason};
use super::recorder::{MAX_IN_FLIGHT, Recorder, WINDOW};
use super::{DepthError, Depths, Options, Publisher, Sent, Summary};
use crate::archive::Archive;
use crate::archive::record::Record;

const STORE_POLL: Duration = Duration::from_millis(1);
const DEPTH_POLL: Duration = Duration::from_millis(200);
/// Others publish to the queue too, so room that was seen does not last.
const ROOM_LIFETIME: Duration = Duration::from_secs(1);
/// After a stall, `--rate` makes up for no more than this.
const MAX_CATCH_UP: Duration = Duration::from_millis(10);

pub struct Sending<'a> {
    pub archive: &'a Archive,
    pub options: &'a Options,
    pub monitor: &'a Monitor,
    pub recorder: &'a Recorder,
    pub publishers: Publishers<'a>,
    /// For each source.
    pub depths: Vec<Box<dyn Depths>>,
    pub canary: Option<Canary>,
    pub summary: &'a mut Summary,
    pub pace: Pace,
}

/// Only one has messages in flight at a time. Messages come by batch, so changes are rare.
pub struct Publishers<'a> {
    /// Each with the position of its source. Never empty.
    all: Vec<(usize, Box<dyn Publisher + 'a>)>,
    current: usize,
}

impl<'a> Publishers<'a> {
    pub fn new(all: Vec<(usize, Box<dyn Publisher + 'a>)>) -> Self {
        Publishers { all, current: 0 }
    }

    fn current(&mut self) -> &mut (dyn Publisher + 'a) {
        &mut *self.all[self.current].1
    }

    pub fn close(&mut self) {
        self.all.iter_mut().for_each(|(_, publisher)| publisher.close());
    }
}

#[derive(Default)]
pub struct Pace {
    next_turn: Option<Instant>,
    /// How many more messages each queue takes before its depth is asked again, and since when.
    room: HashMap<Consumed, (u32, Instant)>,
}

impl Sending<'_> {
    /// An error ends the replay, as does cancelling it.
    pub fn send(
        &mut self,
        message: &Outgoing,
        cause: CauseKey,
        record: &Record,
    ) -> anyhow::Result<()> {
        let publisher = self.publishers.all.iter().position(|it| it.0 == message.source);
        if let Some(next) = publisher.filter(|&next| next != self.publishers.current) {
            self.settle()?;
            self.publishers.current = next;
        }
        self.wait_for_depth(message)?;
        self.wait_for_rate()?;
        self.wait_for_window()?;
        if let Some(canary) = &mut self.canary
            && !canary.expect(message, cause, record, &mut self.depths)
        {
            return Ok(());
        }
        let sent = Sent {
            name: message.name.clone(),
            size: message.body.now.size(),
            is_to_topic: message.addressed.envelope.kafka().is_some(),
            sent_as: None,
        };
        match self.archive.open_body(&message.body.now) {
            Ok(mut body) => self.publishers.current().send(sent, &message.addressed, &mut body)?,
            Err(error) => self.fail(Reason::Unreadable.because(error), sent.name),
        }
        Ok(())
    }

    pub fn skip(&mut self, not_sent: NotSent, name: Name) -> anyhow::Result<()> {
        self.summary.skipped.add(not_sent, name);
        self.summary.planned -= 1;
        self.monitor.update(|progress| progress.planned -= 1);
        self.idle()
    }

    /// What was sent must not wait in the buffer, nor its confirm, while there is nothing to send.
    pub fn idle(&mut self) -> anyhow::Result<()> {
        self.publishers.current().listen(Duration::ZERO)?;
        self.may_go_on()
    }

    pub fn fail(&mut self, not_sent: NotSent, name: Name) {
        self.canary.iter_mut().for_each(|canary| canary.settled(name.id, None));
        self.summary.failed.add(not_sent, name);
        self.monitor.update(|progress| progress.failed += 1);
    }

    /// Waits for all verdicts, and counts them even if the connection is lost meanwhile.
    pub fn settle(&mut self) -> anyhow::Result<()> {
        let settled = self.publishers.current().wait_until_in_flight(0);
        self.tally();
        settled
    }

    /// When a message of this cause may be sent.
    pub fn turn_of(&mut self, cause: CauseKey) -> anyhow::Result<Turn> {
        let turn = |it: &Self| it.canary.as_ref().map_or(Turn::Now, |canary| canary.turn(cause));
        self.canary.iter_mut().try_for_each(Canary::keep_watching)?;
        if turn(self) == Turn::AfterSample {
            // A message that the source refuses leaves room in the sample.
            self.settle()?;
        }
        Ok(turn(self))
    }

    /// The one place where a message becomes replayed.
    fn tally(&mut self) {
        while let Some((to, sent, verdict)) = self.publishers.current().next_verdict() {
            if let Err(not_sent) = verdict {
                self.fail(not_sent, sent.name);
                continue;
            }
            if let Some(canary) = &mut self.canary {
                canary.settled(sent.name.id, Some(&sent));
            }
            self.recorder.confirmed(to, &sent);
            self.summary.sent += 1;
            self.summary.bytes += sent.size;
            self.monitor.update(|progress| {
                progress.sent = self.summary.sent;
                progress.bytes = self.summary.bytes;
            });
        }
    }

    fn may_go_on(&mut self) -> anyhow::Result<()> {
        self.tally();
        if self.monitor.is_cancelled() {
            bail!("cancelled");
        }
        self.recorder.check()
    }

    fn wait_for_window(&mut self) -> anyhow::Result<()> {
        loop {
            self.may_go_on()?;
            let in_flight = self.publishers.current().in_flight();
            let unrecorded = self.recorder.unrecorded();
            if in_flight >= MAX_IN_FLIGHT {
                self.publishers.current().wait_until_in_flight(in_flight - 1)?;
            } else if in_flight + unrecorded >= WINDOW {
                self.publishers.current().listen(STORE_POLL)?;
            } else {
                return Ok(());
            }
        }
    }

    fn wait_for_rate(&mut self) -> anyhow::Result<()> {
        let Some(rate) = self.options.rate else { return Ok(()) };
        let now = Instant::now();
        let earliest = now.checked_sub(MAX_CATCH_UP).unwrap_or(now);
        let turn = self.pace.next_turn.map_or(now, |turn| turn.max(earliest));
        self.pace.next_turn = Some(turn + Duration::from_secs_f64(1.0 / rate));
        self.pause_until(turn)
    }

    fn wait_for_depth(&mut self, message: &Outgoing) -> anyhow::Result<()> {
        let Some(most) = self.options.max_depth else { return Ok(()) };
        let Some(consumed) = message.consumed() else { return Ok(()) };
        let queue = &consumed.queue;
        let known =
            self.pace.room.get(&consumed).filter(|(_, seen)| seen.elapsed() < ROOM_LIFETIME);
        let (mut room, mut seen) = known.copied().unwrap_or_else(|| (0, Instant::now()));
        while room == 0 {
            // The depth counts only what has arrived.
            self.settle()?;
            room = match consumed.depth(&mut self.depths) {
                Ok(depth) => most.get().saturating_sub(depth.messages),
                // Publishing will say so, for each message.
                Err(DepthError::Missing(_)) => most.get(),
                Err(error) => Err(error).context(format!("--max-depth cannot inspect {queue}"))?,
            };
            seen = Instant::now();
            let waiting = format!("waiting until fewer than {most} messages wait in {queue}");
            self.monitor.set_waiting((room == 0).then_some(waiting));
            if room == 0 {
                self.pause_until(Instant::now() + DEPTH_POLL)?;
            }
        }
        self.pace.room.insert(consumed, (room - 1, seen));
        Ok(())
    }

    fn pause_until(&mut self, end: Instant) -> anyhow::Result<()> {
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            self.publishers.current().listen(left.min(TICK))?;
            self.may_go_on()?;
        }
        Ok(())
    }
}
