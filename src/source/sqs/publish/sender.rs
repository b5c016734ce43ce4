//! Gathers messages into batches, and gives a verdict on each.
//!
//! The entries of a batch fail one by one. So a FIFO group has only one message under way at a time,
//! and none is sent after one that failed.

use std::collections::{HashSet, VecDeque};
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use crossbeam_channel::Receiver;
use itertools::Itertools;

use super::batch::{self, Content, Outcome};
use super::destination::{Destinations, Queue, not_sent};
use crate::archive::journal::{Destination, SentAs};
use crate::archive::keys::checksum;
use crate::message::lineage;
use crate::message::sqs::{DEDUPLICATION_ID, GROUP_ID, is_fifo};
use crate::replay::monitor::TICK;
use crate::replay::not_sent::{NotSent, Reason};
use crate::replay::{Addressed, Monitor, Publisher, Sent, Verdict, behind_another, wait_until};
use crate::source::sqs::account::RUNTIME;
use crate::source::sqs::error::ErrorKind;
use crate::source::sqs::{MAX_BATCH, MAX_BYTES};

const MAX_REQUESTS: usize = 16;
/// A cancelled replay still sends these, and those of one FIFO group take a round trip each.
const MAX_WAITING: usize = 100;
const MAX_BYTES_IN_FLIGHT: u64 = 8 << 20;
/// SQS fails a request now and then. This many without an answer in a row end the replay.
const MAX_UNANSWERED: u32 = 3;

/// The name of a FIFO queue, and the id of a group in it.
type Group = (String, String);
type Report = (u64, Vec<Outcome>);

struct Pending {
    sent: Sent,
    queue: Arc<Queue>,
    group: Option<Group>,
    content: Arc<Content>,
    /// Which replay of its chain this is.
    round: u32,
}

pub struct Sender<'a> {
    destinations: &'a Destinations,
    monitor: &'a Monitor,
    waiting: VecDeque<Pending>,
    /// Each with its number.
    requests: Vec<(u64, Vec<Pending>)>,
    next_number: u64,
    reports: (crossbeam_channel::Sender<Report>, Receiver<Report>),
    bytes_in_flight: u64,
    failed_groups: HashSet<Group>,
    unanswered: u32,
    /// Why nothing more is sent.
    lost: Option<String>,
    verdicts: VecDeque<(Destination, Sent, Verdict)>,
}

impl<'a> Sender<'a> {
    pub fn new(destinations: &'a Destinations, monitor: &'a Monitor) -> Self {
        Sender {
            destinations,
            monitor,
            waiting: VecDeque::new(),
            requests: Vec::new(),
            next_number: 0,
            reports: crossbeam_channel::unbounded(),
            bytes_in_flight: 0,
            failed_groups: HashSet::new(),
            unanswered: 0,
            lost: None,
            verdicts: VecDeque::new(),
        }
    }

    /// Starts requests while at least `least` messages wait.
    fn dispatch(&mut self, least: usize) {
        while self.requests.len() < MAX_REQUESTS && self.waiting.len() >= least {
            let batch = self.next_batch();
            let Some(first) = batch.first() else { return };
            let (account, queue) = (self.destinations.account.clone(), first.queue.clone());
            let contents = batch.iter().map(|pending| pending.content.clone()).collect_vec();
            let (number, reports) = (self.next_number, self.reports.0.clone());
            RUNTIME.spawn(async move {
                let contents = contents.iter().map(|content| &**content).collect_vec();
                let outcomes = batch::send(&account, &queue.state.url, &contents).await;
                queue.note_sent();
                let _ = reports.send((number, outcomes));
            });
            self.requests.push((number, batch));
            self.next_number += 1;
        }
    }

    fn next_batch(&mut self) -> Vec<Pending> {
        let under_way = self.requests.iter().flat_map(|(_, batch)| batch);
        let mut busy: HashSet<_> = under_way.filter_map(|pending| pending.group.as_ref()).collect();
        let (mut chosen, mut bytes) = (Vec::<usize>::new(), 0);
        for (at, Pending { queue, group, content, .. }) in self.waiting.iter().enumerate() {
            let is_next_of_group = group.as_ref().is_none_or(|group| busy.insert(group));
            let fits = chosen.first().is_none_or(|&first| {
                Arc::ptr_eq(queue, &self.waiting[first].queue)
                    && bytes + content.bytes() <= MAX_BYTES
            });
            if is_next_of_group && fits && chosen.len() < MAX_BATCH {
                chosen.push(at);
                bytes += content.bytes();
            }
        }
        chosen
            .into_iter()
            .enumerate()
            .filter_map(|(taken, at)| self.waiting.remove(at - taken))
            .collect()
    }

    fn take(&mut self, (number, outcomes): Report) {
        let Some(at) = self.requests.iter().position(|request| request.0 == number) else { return };
        let silence = outcomes
            .iter()
            .filter_map(|it| it.as_ref().err())
            .find(|it| it.kind == ErrorKind::Unanswered);
        self.unanswered = if silence.is_some() { self.unanswered + 1 } else { 0 };
        if let Some(error) = silence.filter(|_| self.unanswered >= MAX_UNANSWERED) {
            self.lost = Some(error.text.clone());
        }
        for (mut pending, outcome) in self.requests.swap_remove(at).1.into_iter().zip(outcomes) {
            let verdict = match outcome {
                Ok(message_id) => {
                    let is_linked = pending.content.fields.attributes.contains_key(lineage::ID);
                    pending.sent.sent_as =
                        (!is_linked).then(|| SentAs(message_id.into(), pending.round));
                    Ok(())
                }
                Err(error) if error.kind == ErrorKind::Unanswered => Err(unconfirmed(&error.text)),
                Err(error) => Err(not_sent(&pending.queue.name, &error)),
            };
            self.decide(pending, verdict);
        }
    }

    fn decide(&mut self, pending: Pending, verdict: Verdict) {
        let Pending { sent, queue, group, .. } = pending;
        self.bytes_in_flight -= sent.size;
        let failed_group = group.filter(|_| verdict.is_err());
        self.verdicts.push_back((Destination::Queue(queue.name.clone()), sent, verdict));
        if let Some(group) = failed_group {
            let is_behind = |pending: &Pending| pending.group.as_ref() == Some(&group);
            let (behind, others) =
                std::mem::take(&mut self.waiting).into_iter().partition(is_behind);
            self.waiting = others;
            self.failed_groups.insert(group);
            VecDeque::into_iter(behind)
                .for_each(|pending| self.decide(pending, Err(behind_another())));
        }
    }

    /// Takes in what SQS has said. Once it counts as lost, it waits for the others and ends.
    fn take_reports(&mut self) -> anyhow::Result<()> {
        self.reports.1.clone().try_iter().for_each(|report| self.take(report));
        while self.lost.is_some() && !self.requests.is_empty() && !self.monitor.is_aborted() {
            self.reports.1.recv_timeout(TICK).into_iter().for_each(|report| self.take(report));
        }
        let is_aborted = self.monitor.is_aborted() && self.in_flight() > 0;
        let Some(cause) =
            self.lost.clone().or(is_aborted.then(|| "you stopped waiting".to_owned()))
        else {
            return Ok(());
        };
        for pending in std::mem::take(&mut self.waiting) {
            self.decide(pending, Err(Reason::Unreachable.because(format!("not sent: {cause}"))));
        }
        for pending in std::mem::take(&mut self.requests).into_iter().flat_map(|request| request.1)
        {
            self.decide(pending, Err(unconfirmed(&cause)));
        }
        bail!("lost SQS: {cause}")
    }
}

fn unconfirmed(cause: &str) -> NotSent {
    Reason::Unconfirmed.because(format!("sent, but never confirmed: {cause}"))
}

/// Reads the body into `content`, and makes sure that the queue can take the message.
fn fill(content: &mut Content, body: &mut dyn Read, queue: &Queue) -> Verdict {
    let (mut bytes, limit) = (Vec::new(), queue.state.max_message_bytes);
    body.take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| Reason::Unreadable.because(error))?;
    // The journal links what has no room for our attributes.
    if content.bytes() + bytes.len() > limit {
        content.fields.attributes.retain(|name, _| !lineage::NAMES.contains(&&**name));
    }
    if content.bytes() + bytes.len() > limit {
        let cause =
            format!("with its attributes it is over the {limit} bytes that {} takes", queue.name);
        return Err(Reason::OverBrokerLimit
            .because(cause)
            .advising("raise the queue's MaximumMessageSize, or send a smaller body with --body"));
    }
    content.body =
        String::from_utf8(bytes).ok().filter(|text| !text.is_empty()).ok_or_else(|| {
            Reason::Refused
                .because("SQS takes only a body that is UTF-8 text, and not empty")
                .advising("give --body such a file")
        })?;
    Ok(())
}

/// SQS must drop a rerun's repeat of a send, but not the same message with another body.
fn tell_versions_apart(Content { fields, body }: &mut Content) {
    if fields.system(DEDUPLICATION_ID).is_some() {
        let attributes = fields.attributes.iter().map(|(name, it)| (name, &it.value));
        let content = postcard::to_stdvec(&(&*body, attributes.collect_vec())).unwrap_or_default();
        let id = fields.system_attributes.entry(DEDUPLICATION_ID.to_owned()).or_default();
        *id = format!("{id}-{}", hex::encode(checksum(&content)));
    }
}

impl Publisher for Sender<'_> {
    fn send(&mut self, sent: Sent, message: &Addressed, body: &mut dyn Read) -> anyhow::Result<()> {
        let (Some(fields), Destination::Queue(name)) = (message.envelope.sqs(), &message.to) else {
            unreachable!("`address` made it")
        };
        let queue = self.destinations.queue(name)?;
        wait_until(self, self.monitor, "SQS", |it| {
            it.waiting.len() < MAX_WAITING && it.bytes_in_flight < MAX_BYTES_IN_FLIGHT
        })?;
        let group = fields
            .system(GROUP_ID)
            .filter(|_| is_fifo(name))
            .map(|id| (name.clone(), id.to_owned()));
        let mut content = Content { fields: fields.clone(), body: String::new() };
        let admitted = match group.as_ref().is_some_and(|group| self.failed_groups.contains(group))
        {
            true => Err(behind_another()),
            false => fill(&mut content, body, &queue),
        };
        match admitted {
            Ok(()) => {
                tell_versions_apart(&mut content);
                self.bytes_in_flight += sent.size;
                let round = message.replays.saturating_add(1);
                self.waiting.push_back(Pending {
                    sent,
                    queue,
                    group,
                    content: content.into(),
                    round,
                });
            }
            Err(not_sent) => {
                // Those of its group that wait are ahead of it, so they are still sent.
                self.failed_groups.extend(group);
                self.verdicts.push_back((message.to.clone(), sent, Err(not_sent)));
            }
        }
        self.take_reports()?;
        self.dispatch(MAX_BATCH);
        Ok(())
    }

    fn in_flight(&self) -> usize {
        self.waiting.len() + self.requests.iter().map(|(_, batch)| batch.len()).sum::<usize>()
    }

    fn wait_until_in_flight(&mut self, most: usize) -> anyhow::Result<()> {
        wait_until(self, self.monitor, "SQS", |it| it.in_flight() <= most)
    }

    fn listen(&mut self, patience: Duration) -> anyhow::Result<()> {
        self.dispatch(1);
        self.reports.1.recv_timeout(patience).into_iter().for_each(|report| self.take(report));
        self.take_reports()
    }

    fn next_verdict(&mut self) -> Option<(Destination, Sent, Verdict)> {
        self.verdicts.pop_front()
    }

    fn close(&mut self) {}
}
