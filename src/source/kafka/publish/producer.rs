//! Produces records, and gives a verdict on each once all in-sync replicas have it.

use std::collections::{HashMap, VecDeque};
use std::io::Read;
use std::time::Duration;

use anyhow::{anyhow, bail};
use crossbeam_channel::{Receiver, Sender};
use rdkafka::producer::{DeliveryResult, Producer as _, ProducerContext, ThreadedProducer};
use rdkafka::types::RDKafkaErrorCode;

use super::ANY_PARTITION;
use super::destination::Destinations;
use crate::archive::journal::Destination;
use crate::replay::monitor::Monitor;
use crate::replay::not_sent::{NotSent, Reason};
use crate::replay::{Addressed, Publisher, Sent, Verdict, wait_until};
use crate::source::kafka::client::Context;
use crate::source::kafka::ffi::{self, Error};
use rdkafka::Message;
use std::sync::Arc;

/// The topic's own limit decides. Bodies wait in memory, so fewer large ones are in flight.
const OPTIONS: [(&str, &str); 1] = [("message.max.bytes", "1000000000")];
const MAX_BYTES_IN_FLIGHT: u64 = 32 << 20;

type Report = (usize, Result<(), Error>);

/// With the destinations, if they are to be told the offset of each record.
pub struct Reporter(Sender<Report>, Option<Arc<Destinations>>);

impl ProducerContext for Context<Reporter> {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, number: usize) {
        let Reporter(reports, destinations) = &self.role;
        if let (Ok(record), Some(destinations)) = (result, destinations) {
            destinations.note_sent(record.topic(), record.partition(), record.offset());
        }
        let result = result.as_ref().map(drop).map_err(|(error, _)| error.clone().into());
        let _ = reports.send((number, result));
    }
}

pub struct Producer<'a> {
    /// `None` once it is closed.
    client: Option<ThreadedProducer<Context<Reporter>>>,
    monitor: &'a Monitor,
    reports: Receiver<Report>,
    next_number: usize,
    in_flight: HashMap<usize, (Destination, Sent)>,
    bytes_in_flight: u64,
    verdicts: VecDeque<(Destination, Sent, Verdict)>,
}

impl<'a> Producer<'a> {
    /// `notes_offsets`: the depth of a topic will be asked for.
    pub fn connect(
        destinations: &Arc<Destinations>,
        notes_offsets: bool,
        monitor: &'a Monitor,
    ) -> anyhow::Result<Self> {
        let (sender, reports) = crossbeam_channel::unbounded();
        let reporter = Reporter(sender, notes_offsets.then(|| destinations.clone()));
        let client = destinations.cluster.connect(reporter, &OPTIONS);
        Ok(Producer {
            client: Some(client.map_err(|problem| anyhow!(problem))?),
            monitor,
            reports,
            next_number: 0,
            in_flight: HashMap::new(),
            bytes_in_flight: 0,
            verdicts: VecDeque::new(),
        })
    }

    /// Any error but a plain refusal leaves the record in doubt, and ends the replay.
    fn take(&mut self, (number, result): Report) -> anyhow::Result<()> {
        let verdict = match result.map_err(|error| refusal(&error).ok_or(error)) {
            Ok(()) => Ok(()),
            Err(Ok(not_sent)) => Err(not_sent),
            Err(Err(error)) => {
                // Confirms that came after it still count.
                Vec::from_iter(self.reports.try_iter().filter(|it| it.1.is_ok()))
                    .into_iter()
                    .try_for_each(|it| self.take(it))?;
                let detail = self.client.as_ref().and_then(|client| client.context().take_error());
                return self.give_up(
                    &detail.map_or(error.text.clone(), |detail| format!("{error}; {detail}")),
                );
            }
        };
        if let Some((to, sent)) = self.in_flight.remove(&number) {
            self.bytes_in_flight -= sent.size;
            self.verdicts.push_back((to, sent, verdict));
        }
        Ok(())
    }

    fn give_up(&mut self, cause: &str) -> anyhow::Result<()> {
        let not_sent = Reason::Unconfirmed.because(format!("sent, but never confirmed: {cause}"));
        self.verdicts.extend(
            self.in_flight.drain().map(|(_, (to, sent))| (to, sent, Err(not_sent.clone()))),
        );
        self.close();
        bail!("lost Kafka: {cause}")
    }
}

impl Publisher for Producer<'_> {
    fn send(&mut self, sent: Sent, message: &Addressed, body: &mut dyn Read) -> anyhow::Result<()> {
        let (Some(envelope), Destination::Queue(topic)) = (message.envelope.kafka(), &message.to)
        else {
            unreachable!("`address` made it")
        };
        let size = sent.size;
        wait_until(self, self.monitor, "Kafka", |it| {
            it.in_flight.is_empty()
                || !message.send_alone && it.bytes_in_flight + size <= MAX_BYTES_IN_FLIGHT
        })?;
        let mut value = Vec::with_capacity(size as usize);
        if let Err(error) = body.read_to_end(&mut value) {
            self.verdicts.push_back((
                message.to.clone(),
                sent,
                Err(Reason::Unreadable.because(error)),
            ));
            return Ok(());
        }
        let client =
            self.client.as_ref().ok_or_else(|| anyhow!("lost Kafka"))?.client().native_client();
        let partition = Some(envelope.position.partition).filter(|it| *it != ANY_PARTITION);
        let value = (!envelope.position.null_value).then_some(&value[..]);
        let number = self.next_number;
        let queued = ffi::produce(client, (topic, partition), &envelope.fields, value, number);
        self.next_number += 1;
        self.bytes_in_flight += size;
        self.in_flight.insert(number, (message.to.clone(), sent));
        queued.or_else(|error| self.take((number, Err(error))))?;
        self.listen(Duration::ZERO)
    }

    fn in_flight(&self) -> usize {
        self.in_flight.len()
    }

    fn wait_until_in_flight(&mut self, most: usize) -> anyhow::Result<()> {
        wait_until(self, self.monitor, "Kafka", |it| it.in_flight.len() <= most)
    }

    fn listen(&mut self, patience: Duration) -> anyhow::Result<()> {
        let mut report = if patience.is_zero() {
            self.reports.try_recv().ok()
        } else {
            self.reports.recv_timeout(patience).ok()
        };
        while let Some(next) = report {
            self.take(next)?;
            report = self.reports.try_recv().ok();
        }
        match self.monitor.is_aborted() && !self.in_flight.is_empty() {
            true => self.give_up("you stopped waiting"),
            false => Ok(()),
        }
    }

    fn next_verdict(&mut self) -> Option<(Destination, Sent, Verdict)> {
        self.verdicts.pop_front()
    }

    /// Dropping the client discards what it has not sent, and takes a moment that nobody need wait for.
    fn close(&mut self) {
        if let Some(client) = self.client.take() {
            std::thread::spawn(move || drop(client));
        }
    }
}

/// `None` unless the record is certainly not in the topic.
fn refusal(error: &Error) -> Option<NotSent> {
    use RDKafkaErrorCode::*;
    Some(match error.code {
        MessageSizeTooLarge | MessageBatchTooLarge => Reason::OverBrokerLimit
            .because("the record is over the topic's max.message.bytes")
            .advising("raise that limit, or set the option compression.type to \"zstd\""),
        InvalidRecord | InvalidTimestamp | PolicyViolation | NotEnoughReplicas => {
            Reason::Refused.because(format!("the broker refused it: {error}"))
        }
        _ if error.is_forbidden() => {
            Reason::Forbidden.because(error).advising("give the user Write on the topic")
        }
        _ if error.is_missing() => Reason::NoSuchDestination.because(error),
        _ => return None,
    })
}
