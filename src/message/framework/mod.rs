//! What messaging frameworks do to a message that fails, with a file for each framework.
//!
//! docs/frameworks.md says the same for operators.

mod aws;
mod celery;
mod dramatiq;
mod easynetq;
mod evidence;
mod exception;
mod json_properties;
mod kafka;
mod laravel;
mod masstransit;
mod nservicebus;
mod own;
mod rascal;
mod rebus;
mod sneakers;
mod spring;
mod symfony;
mod wolverine;

use std::borrow::Cow;

use jiff::Timestamp;

use super::SourceKind;
use super::amqp::properties::Properties;
pub use evidence::Evidence;
pub use exception::Exception;

/// Envelopes come first, since the headers around one are not the message's.
const ALL: [&Framework; 26] = [
    &aws::LAMBDA_DESTINATION,
    &aws::LAMBDA,
    &aws::EVENTBRIDGE,
    &aws::SNS,
    &kafka::SPRING,
    &kafka::CLOUD_STREAM,
    &kafka::CONNECT,
    &kafka::STREAMS,
    &kafka::SHARE_GROUP,
    &kafka::SMALLRYE,
    &kafka::KARAFKA,
    &kafka::WATERMILL,
    &easynetq::EASYNETQ,
    &sneakers::SNEAKERS,
    &masstransit::MASSTRANSIT,
    &nservicebus::NSERVICEBUS,
    &rebus::REBUS,
    &wolverine::WOLVERINE,
    &spring::SPRING,
    &symfony::SYMFONY,
    &rascal::RASCAL,
    &dramatiq::DRAMATIQ,
    &own::OWN,
    &celery::CELERY,
    &celery::PROTOCOL_1,
    &laravel::LARAVEL,
];

/// In the lists of headers, a final `*` stands for any ending.
struct Framework {
    /// `None` for any.
    source: Option<SourceKind>,
    is_used: fn(&Evidence) -> bool,
    read: for<'a> fn(&Evidence<'a>) -> Failure<'a>,
    /// The old failure's headers and the retry counters, which a replay takes off.
    spent: &'static [&'static str],
    /// The same, as `table.key`, where the rest of a table must stay.
    spent_keys: &'static [&'static str],
    /// Headers that tell nothing about a group of failures.
    routine: &'static [&'static str],
    /// Where a JSON body holds the application's data: a pointer, and the path to show.
    payload: &'static [(&'static str, &'static str)],
    /// For a framework that has envelopes. It returns `None` if this message is in none.
    unwrap: Option<fn(&Evidence) -> Option<Unwrapping>>,
    /// `None` if the body holds no counters.
    reset_body: fn(&[u8]) -> Option<ResetBody>,
    /// Why the worker would not run the message at this time.
    refusal: fn(&Evidence, Timestamp) -> Option<HoldBack>,
}

impl Framework {
    const DEFAULT: Framework = Framework {
        source: Some(SourceKind::RabbitMq),
        is_used: |_| false,
        read: |_| Failure::default(),
        spent: &[],
        spent_keys: &[],
        routine: &[],
        payload: &[],
        unwrap: None,
        reset_body: |_| None,
        refusal: |_, _| None,
    };
}

/// What a framework has recorded. It may be stale or forged; `diagnosis` weighs it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure<'a> {
    pub queue: Option<Cow<'a, [u8]>>,
    pub exchange: Option<Cow<'a, [u8]>>,
    pub routing_key: Option<Cow<'a, [u8]>>,
    pub time: Option<Timestamp>,
    pub exception: Exception<'a>,
    /// The framework itself took the message from a consumer and put it in an error queue.
    pub is_moved: bool,
    /// The body is the framework's report about the message, not the message itself.
    pub enveloped: bool,
    pub message_type: Option<Cow<'a, [u8]>>,
    /// The framework's id of the job, where its retries drop a replay's headers.
    pub unique_id: Option<Cow<'a, str>>,
    pub kafka: KafkaOrigin<'a>,
}

/// Where in its topic a record failed, and for whom.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct KafkaOrigin<'a> {
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub group: Option<Cow<'a, str>>,
    /// The place of the framework's last topic header. Headers are appended, so a later one is newer.
    pub recorded_at: Option<usize>,
    /// The dead letter has the original's timestamp, which is not the time of death.
    pub keeps_timestamp: bool,
    /// A null key and value then mean that they were not copied.
    pub may_lack_record: bool,
}

/// The message that an envelope holds.
pub struct Unwrapped {
    pub framework: &'static str,
    pub properties: Vec<u8>,
    /// `Ok(None)` if only the properties were wrapped.
    pub body: Result<Option<Vec<u8>>, HoldBack>,
}

type Unwrapping = Result<Unwrapped, HoldBack>;

/// A body without its spent counters, and the names of those.
pub type ResetBody = (Vec<u8>, &'static str);

/// Why a replay would not reach the handler, and the way forward.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct HoldBack {
    pub cause: &'static str,
    pub advice: &'static str,
}

/// The frameworks whose marks a message bears, as bits in the order of [`ALL`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Frameworks(u32);

impl Frameworks {
    pub fn of(evidence: &Evidence) -> Self {
        let used = ALL.iter().enumerate().filter(|(_, framework)| {
            framework.source.is_none_or(|source| source == evidence.source)
                && (framework.is_used)(evidence)
        });
        Frameworks(used.map(|(bit, _)| 1 << bit).sum())
    }

    pub fn with(self, others: Self) -> Self {
        Frameworks(self.0 | others.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    fn iter(self) -> impl Iterator<Item = &'static Framework> {
        ALL.into_iter().enumerate().filter(move |(bit, _)| self.0 >> bit & 1 == 1).map(|it| it.1)
    }

    /// Of several failures it takes the latest, and mixes no two.
    pub fn failure<'a>(self, evidence: &Evidence<'a>) -> Failure<'a> {
        let merge = |first: Failure<'a>, next: Failure<'a>| {
            let is_blank = first.queue.is_none() && !first.is_moved && first.exception.is_empty();
            let is_older = first.time.zip(next.time).is_some_and(|(first, next)| first < next)
                || first.kafka.recorded_at < next.kafka.recorded_at;
            let (mut kept, other) = if !first.enveloped && (is_blank || is_older) {
                (next, first)
            } else {
                (first, next)
            };
            // A worker's own headers may add an exception to what its framework records.
            if kept.exception.is_empty() && other.queue.is_none() && other.time.is_none() {
                kept.exception = other.exception;
            }
            kept.message_type = kept.message_type.or(other.message_type);
            kept.unique_id = kept.unique_id.or(other.unique_id);
            kept
        };
        self.iter().map(|framework| (framework.read)(evidence)).reduce(merge).unwrap_or_default()
    }

    /// The entry of a framework's list that says to take this header off.
    pub fn spent(self, header: &[u8]) -> Option<&'static str> {
        self.iter().flat_map(|it| it.spent).copied().find(|name| is_named(header, name))
    }

    /// The keys to take out of the table in this header, each with its whole name.
    pub fn spent_keys(self, header: &[u8]) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.iter().flat_map(|it| it.spent_keys).filter_map(move |&name| {
            let (table, key) = name.split_once('.')?;
            (table.as_bytes() == header).then_some((key, name))
        })
    }

    /// Whether the broker or a framework adds this header as a matter of course.
    pub fn explain(self, header: &str) -> bool {
        const BROKERS: [&str; 9] = [
            "x-exchange",
            "x-routing-key",
            "amqp10.creation-time",
            super::amqp10::view::BODY_SECTION,
            "x-death",
            "x-first-death-*",
            "x-last-death-*",
            "x-delivery-count",
            "x-acquired-count",
        ];
        let listed = self.iter().flat_map(|it| it.spent.iter().chain(it.routine));
        listed.chain(&BROKERS).any(|name| is_named(header.as_bytes(), name))
    }

    /// Empty if all of the body is the application's.
    pub fn payload(self) -> &'static [(&'static str, &'static str)] {
        self.iter().map(|it| it.payload).find(|parts| !parts.is_empty()).unwrap_or_default()
    }

    /// Whether any of them ever puts a message in an envelope.
    pub fn may_wrap(self) -> bool {
        self.iter().any(|it| it.unwrap.is_some())
    }

    pub fn unwrap(self, evidence: &Evidence) -> Option<Unwrapping> {
        self.iter().find_map(|it| it.unwrap?(evidence))
    }

    pub fn reset_body(self, body: &[u8]) -> Option<ResetBody> {
        self.iter().find_map(|it| (it.reset_body)(body))
    }

    pub fn refusal(self, evidence: &Evidence, now: Timestamp) -> Option<HoldBack> {
        self.iter().find_map(|it| (it.refusal)(evidence, now))
    }
}

/// Whether a framework may keep what a replay needs in the body, even if that is a large one.
pub fn reads_body(properties: Properties, dlq: &str) -> bool {
    let evidence = Evidence::new(properties, &[]);
    [easynetq::EASYNETQ, laravel::LARAVEL].iter().any(|it| (it.is_used)(&evidence))
                || dlq.ends_with(dramatiq::DLQ_SUFFIX)
        // Sneakers' report has no mark outside its body.
        || properties.headers().0.is_empty()
}

pub fn holds_stack_trace(header: &[u8]) -> bool {
    let known =
        [own::TRACE, masstransit::TRACE, nservicebus::TRACE, rebus::TRACE, wolverine::TRACE];
    known.iter().any(|name| name.as_bytes() == header)
        || header.ends_with(b"exception-stacktrace")
        || header.starts_with(b"__") && header.ends_with(b".stacktrace")
}

fn is_named(header: &[u8], pattern: &str) -> bool {
    match pattern.strip_suffix('*') {
        Some(start) => header.starts_with(start.as_bytes()),
        None => header == pattern.as_bytes(),
    }
}
