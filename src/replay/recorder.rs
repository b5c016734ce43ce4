//! Writes confirms to the journal while publishing goes on, and so keeps the claim alive.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::bail;
use jiff::{SignedDuration, Timestamp};

use super::Sent;
use super::monitor::Monitor;
use crate::archive::Archive;
use crate::archive::journal::{Act, Destination, LEASE, Part, Steps, merge_parts};
use crate::store::ErrorKind;

/// The most messages that are ever published and not yet recorded: what a crash can repeat.
pub const WINDOW: usize = 1000;
/// The broker confirms in bursts. If it held the whole window, it would idle while that is recorded.
pub const MAX_IN_FLIGHT: usize = WINDOW / 2;
/// Less than what remains, so that the next burst finds room while a step is being written.
const STEP_MESSAGES: usize = WINDOW * 2 / 5;
const STEP_INTERVAL: Duration = Duration::from_secs(1);
const RENEWAL_INTERVAL: SignedDuration = SignedDuration::from_secs(10);
/// Publishing ends this long before others may take the claim for void.
const LEASE_MARGIN: SignedDuration = SignedDuration::from_secs(20);

pub struct Recorder {
    state: Mutex<Confirms>,
    wake: Condvar,
}

struct Confirms {
    /// Everything confirmed, and the part of it that no step has taken yet.
    all: Vec<Part>,
    fresh: Vec<Part>,
    unrecorded: usize,
    /// By the wall clock, which also runs while the machine sleeps.
    renewed: Timestamp,
    trouble: Option<String>,
    broken: bool,
    stopped: bool,
}

impl Recorder {
    pub fn new(act: &Act) -> Self {
        let state = Confirms {
            all: Vec::new(),
            fresh: Vec::new(),
            unrecorded: 0,
            renewed: act.at,
            trouble: None,
            broken: false,
            stopped: false,
        };
        Recorder { state: Mutex::new(state), wake: Condvar::new() }
    }

    pub fn confirmed(&self, to: Destination, sent: &Sent) {
        let mut state = self.state();
        let (to, topic, id) = (Some(to), sent.is_to_topic, sent.name.id);
        let known = state.fresh.iter().position(|part| part.to == to && part.topic == topic);
        let part = match known {
            Some(at) => &mut state.fresh[at],
            None => state.fresh.push_mut(Part { to, topic, ..Part::default() }),
        };
        part.ids.insert(id);
        part.sent_as.extend(sent.sent_as.clone().map(|sent_as| (id, sent_as)));
        state.unrecorded += 1;
        if state.unrecorded == STEP_MESSAGES {
            self.wake.notify_one();
        }
    }

    /// Has the next step record `part`, without waiting for more.
    pub fn add(&self, part: Part) {
        let mut state = self.state();
        state.fresh.push(part);
        state.unrecorded += STEP_MESSAGES;
        self.wake.notify_one();
    }

    pub fn unrecorded(&self) -> usize {
        self.state().unrecorded
    }

    /// Nothing more may be published once this fails.
    pub fn check(&self) -> anyhow::Result<()> {
        let mut state = self.state();
        if !state.holds_claim() {
            let cause = state.trouble.as_deref().unwrap_or("this process stood still for too long");
            bail!("cannot keep the record of this replay: {cause}");
        }
        Ok(())
    }

    /// Runs until it is stopped.
    pub fn write_steps(&self, archive: &Archive, act: &Act, monitor: &Monitor) {
        let mut steps = Steps::new(act.id);
        while let Some((parts, count)) = self.next_step() {
            loop {
                let started = Timestamp::now();
                // Readers take whatever a step names as replayed.
                let result = steps.write(archive, if act.copied.is_some() { &[] } else { &parts });
                let mut state = self.state();
                let Err(error) = result else {
                    if state.trouble.take().is_some() {
                        monitor.set_waiting(None);
                    }
                    state.holds_claim();
                    state.renewed = started;
                    state.unrecorded -= count;
                    break;
                };
                monitor.set_waiting(Some(format!("waiting for the store: {error}")));
                state.trouble = Some(error.to_string());
                state.broken |= error.kind != ErrorKind::Transient;
                if state.stopped || state.broken {
                    return;
                }
                drop(self.wake.wait_timeout(state, STEP_INTERVAL));
            }
        }
    }

    /// So that not even a panic leaves the claim being renewed.
    pub fn stop_on_drop(&self) -> impl Drop {
        struct Stop<'a>(&'a Recorder);
        impl Drop for Stop<'_> {
            fn drop(&mut self) {
                self.0.state().stopped = true;
                self.0.wake.notify_one();
            }
        }
        Stop(self)
    }

    /// Everything that was confirmed.
    pub fn into_parts(self) -> Vec<Part> {
        let mut state = self.state.into_inner().unwrap_or_else(PoisonError::into_inner);
        merge_parts(&mut state.all, &state.fresh);
        state.all
    }

    fn next_step(&self) -> Option<(Vec<Part>, usize)> {
        loop {
            let idle = |state: &mut Confirms| !state.stopped && state.unrecorded < STEP_MESSAGES;
            let woken = self.wake.wait_timeout_while(self.state(), STEP_INTERVAL, idle);
            let (mut state, _) = woken.unwrap_or_else(PoisonError::into_inner);
            if state.stopped {
                return None;
            }
            let age = Timestamp::now().duration_since(state.renewed);
            if state.unrecorded > 0 || age.abs() > RENEWAL_INTERVAL {
                let parts = std::mem::take(&mut state.fresh);
                merge_parts(&mut state.all, &parts);
                return Some((parts, state.unrecorded));
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, Confirms> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Confirms {
    /// A claim that has lapsed stays lost: another replay may have begun meanwhile.
    fn holds_claim(&mut self) -> bool {
        self.broken |= Timestamp::now().duration_since(self.renewed) > LEASE - LEASE_MARGIN;
        !self.broken
    }
}
