//! Where, when and why a message died. Readers work it out afresh from the raw bytes, so better
//! rules apply to old archives too.

use std::borrow::Cow;
use std::panic::{AssertUnwindSafe, catch_unwind};

use jiff::{SignedDuration, Timestamp};

use super::amqp::death::{Death, deaths, last_and_first};
use super::amqp::properties::Properties;
use super::amqp::wire::MAX_SHORT_BYTES;
use super::framework::{Evidence, Failure, Frameworks};
use super::origin::{self, Arrival, Origin};
use super::signature::{self, Signature};
use super::{Body, Message, SourceKind, lossy_prefix};

/// A failure that is dated further than this after its archiving has a forged or wrong time.
const MAX_CLOCK_LEAD: SignedDuration = SignedDuration::from_secs(60);

/// The same for a broker's time, which is trusted further. Searches rely on this bound.
pub const MAX_DEATH_LEAD: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, Default)]
pub struct Diagnosis<'a> {
    pub properties: Properties<'a>,
    /// As `x-death` has them, newest first.
    pub deaths: Vec<Death<'a>>,
    pub frameworks: Frameworks,
    /// Without what is left from an earlier failure.
    pub failure: Failure<'a>,
    /// The queue whose consumer failed the message; never the DLQ itself.
    pub origin_queue: Option<Cow<'a, str>>,
    /// The death in `origin_queue`, which holds the original exchange and routing key.
    pub origin_death: Option<Death<'a>>,
    pub reason: Option<Cow<'a, str>>,
    time: Option<Timestamp>,
    pub signature: Option<Signature>,
}

impl<'a> Diagnosis<'a> {
    /// `None` when the bytes make no sense or the rules panic on them: no message may stop a job.
    pub fn of(message: &'a Message, dlq: &'a str, archived_at: Timestamp) -> Option<Self> {
        let mut diagnosis = Self::unsigned(message, dlq, archived_at)?;
        let sign = AssertUnwindSafe(|| {
            let Diagnosis { origin_queue, reason, .. } = &diagnosis;
            let kind = diagnosis.message_type();
            let cause = diagnosis.cause(&message.body);
            Signature::of([origin_queue.as_deref(), reason.as_deref(), kind.as_deref()], &cause)
        });
        diagnosis.signature = Some(catch_unwind(sign).ok()?);
        Some(diagnosis)
    }

    /// Without the signature, which can take a look at the whole body.
    pub fn unsigned(message: &'a Message, dlq: &'a str, archived_at: Timestamp) -> Option<Self> {
        Self::with_topology(message, dlq, archived_at, &|_| None)
    }

    /// Like [`Diagnosis::unsigned`]. See [`Arrival::leads_here`].
    pub fn with_topology(
        message: &'a Message,
        dlq: &'a str,
        archived_at: Timestamp,
        leads_here: &dyn Fn(&Death) -> Option<bool>,
    ) -> Option<Self> {
        let arrival = Arrival { dlq, archived_at, leads_here };
        catch_unwind(AssertUnwindSafe(|| Self::interpret(message, dlq, arrival))).ok()?
    }

    fn interpret(message: &'a Message, dlq: &'a str, arrival: Arrival) -> Option<Self> {
        let properties = message.envelope.properties()?;
        let evidence = Evidence::new(properties, message.body.inline().unwrap_or_default())
            .in_dlq(dlq, &message.envelope);
        let frameworks = Frameworks::of(&evidence);
        let mut failure = frameworks.failure(&evidence);
        let position = message.envelope.kafka().map(|envelope| &envelope.position);
        if let Some(position) =
            position.filter(|it| it.append_time || !failure.kafka.keeps_timestamp)
        {
            failure.time =
                position.timestamp.and_then(|time| Timestamp::from_millisecond(time).ok());
        }
        failure.time = failure.time.filter(|time| {
            *time >= Timestamp::UNIX_EPOCH
                && time.duration_since(arrival.archived_at) <= MAX_CLOCK_LEAD
        });

        let sqs = message.envelope.sqs();
        if let Some(fields) = sqs {
            // What a service could not deliver did not come from the DLQ's only source.
            let only_source = fields.only_source.as_deref().filter(|_| !failure.is_moved);
            let [source, only_source] =
                [fields.source_queue(), only_source].map(|it| it.map(|it| it.as_bytes().into()));
            failure.queue = source.or(failure.queue).or(only_source);
        }

        let deaths = deaths(properties.headers());
        let known = match deaths.is_empty() && evidence.source == SourceKind::RabbitMq {
            true => Cow::Owned(last_and_first(properties.headers())),
            false => Cow::Borrowed(&deaths[..]),
        };
        let newest = known.iter().filter_map(|death| death.time).max();
        let (origin_queue, origin_death, reason, time);
        match origin::decide(&known, &failure, arrival) {
            Origin::Broker(death) => {
                if origin::is_stale(&failure, &death) {
                    let Failure { enveloped, message_type, unique_id, .. } = failure;
                    failure = Failure { enveloped, message_type, unique_id, ..Failure::default() };
                }
                origin_queue = death.queue.map(String::from_utf8_lossy);
                origin_death = Some(death);
                reason = death.reason;
                time = newest.max(failure.time);
            }
            origin => {
                let named = failure.queue.as_deref().filter(|_| origin == Origin::Framework);
                origin_queue =
                    named.map(|queue| String::from_utf8_lossy(queue).into_owned().into());
                origin_death = None;
                // After a framework's failure, any death was a wait or is from long before.
                let is_brokers = named.is_none() && !failure.is_moved;
                reason = known.first().and_then(|death| death.reason).filter(|_| is_brokers);
                time = failure.time.or(newest);
            }
        }
        // SQS records no reason, and has only one to move a message.
        let reason = reason.or(sqs.and_then(|it| it.source_arn()).map(|_| &b"delivery_limit"[..]));
        Some(Diagnosis {
            reason: reason.map(|reason| lossy_prefix(reason, MAX_SHORT_BYTES)),
            properties,
            deaths,
            frameworks,
            failure,
            origin_queue,
            origin_death,
            time: time.filter(|time| time.duration_since(arrival.archived_at) <= MAX_DEATH_LEAD),
            signature: None,
        })
    }

    /// See [`signature::cause`].
    pub fn cause(&self, body: &Body) -> String {
        signature::cause(&self.failure, &self.properties, body)
    }

    /// See [`signature::message_type`].
    pub fn message_type(&self) -> Option<String> {
        signature::message_type(&self.failure, &self.properties)
    }

    /// The exchange through which it reached the queue that failed it.
    pub fn original_exchange(&self) -> Option<&[u8]> {
        let by_broker = self.origin_death.and_then(|death| death.exchange);
        self.best_witness(by_broker, self.failure.exchange.as_deref())
    }

    pub fn original_routing_key(&self) -> Option<&[u8]> {
        let by_broker = self.origin_death.and_then(|death| death.routing_keys().next());
        self.best_witness(by_broker, self.failure.routing_key.as_deref())
    }

    /// The broker saw what a consumer rejected. Otherwise its death came after the framework's.
    fn best_witness<T>(&self, by_broker: Option<T>, by_framework: Option<T>) -> Option<T> {
        match self.origin_death.is_some_and(|death| death.by_consumer()) {
            true => by_broker.or(by_framework),
            false => by_framework.or(by_broker),
        }
    }

    /// If not, its time of archiving stands in, which differs between its copies.
    pub fn is_dated(&self) -> bool {
        self.time.is_some()
    }

    /// In whole seconds, like `x-death`.
    pub fn died_at(&self, archived_at: Timestamp) -> Timestamp {
        let time = self.time.unwrap_or(archived_at);
        Timestamp::from_second(time.as_second()).unwrap_or(time)
    }
}
