//! The messages that are received and not yet deleted. Only this file asks for a delete.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;

use super::protocol::{Answer, Command, Context, Entry, Outcome};
use super::requests::Requests;
use crate::drain::machine::{Action, BatchId, Time};
use crate::source::sqs::MAX_BATCH;

/// SQS hides a message for 12 hours at most. It counts from a moment before the reply reached us.
const MAX_HIDDEN: Duration = Duration::from_secs(12 * 3600 - 120);
const MAX_REQUESTS: usize = 16;
const SCAN_INTERVAL: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub struct InFlight {
    visibility_timeout: Duration,
    messages: BTreeMap<u64, Held>,
    /// Stored, and in no request.
    to_delete: VecDeque<u64>,
    unsettled: BTreeMap<BatchId, Unsettled>,
    scan_at: Time,
    pub deletes: Requests,
    extensions: Requests,
}

#[derive(Debug)]
struct Held {
    handle: Arc<str>,
    received_at: Time,
    /// When it was last hidden.
    hidden_at: Time,
    /// When the extension that is under way was asked for.
    extending_since: Option<Time>,
    is_expired: bool,
    stored_in: Option<BatchId>,
}

#[derive(Debug)]
struct Unsettled {
    left: usize,
    acknowledged: bool,
}

impl InFlight {
    pub fn new(visibility_timeout: Duration) -> Self {
        InFlight {
            visibility_timeout,
            messages: BTreeMap::new(),
            to_delete: VecDeque::new(),
            unsettled: BTreeMap::new(),
            scan_at: Time::ZERO,
            deletes: Requests::default(),
            extensions: Requests::default(),
        }
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn has_stored(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub fn add(&mut self, number: u64, handle: Arc<str>, now: Time) {
        let held = Held {
            handle,
            received_at: now,
            hidden_at: now,
            extending_since: None,
            is_expired: false,
            stored_in: None,
        };
        self.messages.insert(number, held);
    }

    /// The archive holds these messages, and that alone makes it safe to delete them.
    pub fn stored(&mut self, numbers: Range<u64>, batch: BatchId) {
        for (&number, held) in self.messages.range_mut(numbers) {
            held.stored_in = Some(batch);
            self.to_delete.push_back(number);
            self.unsettled
                .entry(batch)
                .or_insert(Unsettled { left: 0, acknowledged: true })
                .left += 1;
        }
    }

    /// They are no longer kept hidden, and so come again.
    pub fn forget(&mut self, numbers: Range<u64>) {
        self.messages.retain(|number, _| !numbers.contains(number));
    }

    pub fn forget_all<M>(&mut self, cx: &mut Context<M>) {
        let old = std::mem::replace(self, InFlight::new(self.visibility_timeout));
        old.unsettled
            .into_keys()
            .for_each(|batch| cx.act(Action::Settle { batch, acknowledged: false }));
    }

    pub fn advance<M>(&mut self, cx: &mut Context<M>) {
        while !self.to_delete.is_empty() && self.deletes.admit(MAX_REQUESTS, cx.now) {
            let numbers = self.to_delete.drain(..self.to_delete.len().min(MAX_BATCH));
            let entries = numbers.map(|number| (number, self.messages[&number].handle.clone()));
            cx.command(Command::Delete(entries.collect()));
            self.deletes.under_way += 1;
        }
        if cx.now >= self.scan_at {
            self.scan_at = cx.now + SCAN_INTERVAL;
            self.extend_those_due(cx);
        }
    }

    fn extend_those_due<M>(&mut self, cx: &mut Context<M>) {
        let (now, timeout) = (cx.now, self.visibility_timeout);
        let due = self.messages.iter_mut().filter(|(_, held)| {
            now >= held.hidden_at + timeout / 2
                && now + timeout <= held.received_at + MAX_HIDDEN
                && held.extending_since.is_none()
                && !held.is_expired
        });
        for chunk in &due.chunks(MAX_BATCH) {
            if !self.extensions.admit(MAX_REQUESTS, now) {
                return;
            }
            let entry = |(&number, held): (&u64, &mut Held)| -> Entry {
                held.extending_since = Some(now);
                (number, held.handle.clone())
            };
            cx.command(Command::Extend(chunk.map(entry).collect()));
            self.extensions.under_way += 1;
        }
    }

    pub fn extended<M>(&mut self, answer: Answer, cx: &mut Context<M>) {
        self.extensions.answered(answer.trouble, cx);
        self.scan_at = cx.now;
        for (number, outcome) in answer.outcomes {
            let Some(held) = self.messages.get_mut(&number) else { continue };
            let asked_at = held.extending_since.take();
            held.hidden_at =
                asked_at.filter(|_| outcome == Outcome::Done).unwrap_or(held.hidden_at);
            held.is_expired = outcome == Outcome::Expired;
        }
    }

    pub fn deleted<M>(&mut self, answer: Answer, cx: &mut Context<M>) {
        self.deletes.answered(answer.trouble, cx);
        for (number, outcome) in answer.outcomes {
            let Some(held) = self.messages.get(&number) else { continue };
            let Some(batch) = held.stored_in else { continue };
            if outcome == Outcome::TryAgain {
                self.to_delete.push_back(number);
                continue;
            }
            // A delete with an old handle can succeed and delete nothing.
            let is_gone =
                outcome == Outcome::Done && cx.now < held.hidden_at + self.visibility_timeout;
            self.messages.remove(&number);
            let Some(unsettled) = self.unsettled.get_mut(&batch) else { continue };
            unsettled.left -= 1;
            unsettled.acknowledged &= is_gone;
            if let Unsettled { left: 0, acknowledged } = *unsettled {
                self.unsettled.remove(&batch);
                cx.act(Action::Settle { batch, acknowledged });
            }
        }
    }
}
