//! One line of a batch: a readable view for people and SQL, and the exact bytes for everything else.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use foldhash::HashMap;
use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::{Deserialize, Serialize};

use super::id::RecordId;
use super::keys::QueuePath;
use super::raw::{Escaped, Raw};
use super::tombstone::{self, Tombstone};
use super::view::View;
use crate::message::diagnosis::Diagnosis;
use crate::message::fingerprint::Fingerprint;
use crate::message::{Blob, Body, Message, SourceKind};

/// Where messages were taken from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Place {
    pub environment: String,
    pub source: SourceKind,
    /// For Kafka and SQS, the name of the configuration's section.
    pub vhost: String,
    pub dlq: String,
}

/// One delivery of a message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Delivery {
    /// One life of one channel; for Kafka, the partition; for SQS, empty.
    pub session: Arc<str>,
    /// The delivery tag, which counts from 1 in each session; for Kafka, the offset; for SQS, see
    /// [`crate::message::sqs::Fields::sequence`].
    pub sequence: u64,
    pub redelivered: bool,
    pub fingerprint: Fingerprint,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub id: RecordId,
    pub place: Arc<Place>,
    pub delivery: Delivery,
    /// The daemon stored it without its readable view.
    pub uninterpreted: bool,
    pub message: Message,
}

impl Delivery {
    /// The start of the fingerprint, which rules out nearly all records as copies.
    pub fn mark(&self) -> u64 {
        match self.fingerprint.0 == [0; 16] {
            true => tombstone::MARK,
            false => u64::from_le_bytes(std::array::from_fn(|at| self.fingerprint.0[at])) | 1 << 63,
        }
    }
}

impl Place {
    pub fn named(source: SourceKind, names: [&str; 3]) -> Self {
        let [environment, vhost, dlq] = names.map(str::to_owned);
        Place { environment, source, vhost, dlq }
    }

    pub fn path(&self) -> QueuePath {
        QueuePath::new(self.source, &self.vhost, &self.dlq)
    }

    pub fn names(&self) -> [&str; 3] {
        [&self.environment, &self.vhost, &self.dlq]
    }

    pub fn fingerprint(&self, message: &Message) -> Fingerprint {
        message.fingerprint(self.names())
    }
}

/// Names queues for people: by their name alone, and with the vhost where two share a name.
#[derive(Default)]
pub struct QueueLabels {
    vhost_of: HashMap<String, Option<String>>,
}

impl QueueLabels {
    /// `queues` are pairs of vhost and name.
    pub fn among<'a>(queues: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let mut labels = QueueLabels::default();
        queues.into_iter().for_each(|(vhost, name)| labels.add(vhost, name));
        labels
    }

    pub fn add(&mut self, vhost: &str, name: &str) {
        match self.vhost_of.get_mut(name) {
            Some(known) => drop(known.take_if(|known| known != vhost)),
            None => drop(self.vhost_of.insert(name.to_owned(), Some(vhost.to_owned()))),
        }
    }

    pub fn any_collide(&self) -> bool {
        self.vhost_of.values().any(Option::is_none)
    }

    pub fn of(&self, vhost: &str, name: &str) -> String {
        match self.vhost_of.get(name) {
            Some(None) => format!("{name} in {vhost}"),
            _ => name.to_owned(),
        }
    }
}

impl Record {
    pub fn archived_at(&self) -> Timestamp {
        self.id.batch.time()
    }

    /// By today's rules; empty if the bytes make no sense.
    pub fn diagnosis(&self) -> Diagnosis<'_> {
        Diagnosis::of(&self.message, &self.place.dlq, self.archived_at()).unwrap_or_default()
    }

    /// The record as it is serialized in a batch.
    pub fn line<'a>(&'a self, diagnosis: Option<&'a Diagnosis>) -> impl Serialize + 'a {
        let message = &self.message;

        let (body, body_base64, body_object) = match &message.body {
            Body::Object(blob) => (None, None, Some(blob)),
            Body::Inline(bytes) => match simdutf8::basic::from_utf8(bytes) {
                Ok(text) => (Some(text), None, None),
                Err(_) => (None, Some(base64_simd::STANDARD.encode_to_string(bytes)), None),
            },
        };
        Written {
            id: self.id,
            source: message.envelope.source(),
            environment: &self.place.environment,
            vhost: &self.place.vhost,
            dlq: &self.place.dlq,
            archived_at: format!("{:.3}", self.archived_at()),
            view: View::of(message, diagnosis, self.archived_at()),
            size: message.body.size(),
            uninterpreted: self.uninterpreted || diagnosis.is_none(),
            delivery: &self.delivery,
            raw: Raw::of(&message.envelope),
            body,
            body_base64,
            body_object,
        }
    }

    /// `likely` is the place of the record before, so that a batch's records share one.
    pub fn parse(line: &mut [u8], likely: Option<Arc<Place>>) -> Result<Self, String> {
        let line = simdutf8::basic::from_utf8(without_view(line)).map_err(|_| "not UTF-8")?;
        // The parser's message could quote the payload.
        let Ok(read) = sonic_rs::from_str::<Parsed>(line) else {
            let Tombstone { id, .. } = serde_json::from_str(line).map_err(|_| "not a record")?;
            return Ok(Record::erased(id));
        };
        let body = match (read.body, read.body_base64, read.body_object) {
            (Some(text), None, None) => Body::Inline(text.into_bytes()),
            (None, Some(text), None) => Body::Inline(
                base64_simd::STANDARD.decode_to_vec(text).map_err(|_| "bad base64 in its body")?,
            ),
            (None, None, Some(blob)) => Body::Object(blob),
            _ => return Err("a record needs exactly one kind of body".to_owned()),
        };
        let names = [&*read.environment, &*read.vhost, &*read.dlq];
        let envelope = read.raw.into_envelope();
        let place =
            likely.filter(|known| known.names() == names && known.source == envelope.source());
        let place = place.unwrap_or_else(|| Arc::new(Place::named(envelope.source(), names)));
        let message = Message { envelope, body };
        let Parsed { id, delivery, uninterpreted, .. } = read;
        Ok(Record { id, place, delivery, uninterpreted, message })
    }
}

/// Cuts out the view, which is a third of a line and which readers compute for themselves. Quotes
/// in strings are escaped, so the two marks can only be keys.
fn without_view(line: &mut [u8]) -> &[u8] {
    static MARKS: LazyLock<[Finder; 2]> =
        LazyLock::new(|| [r#","archived_at":"#, r#","uninterpreted":"#].map(Finder::new));
    let start = MARKS[0].find(line).unwrap_or(0);
    let length = MARKS[1].find(&line[start..]).filter(|_| start > 0).unwrap_or(0);
    line.copy_within(..start, length);
    &line[length..]
}

/// Every field is always written, so that the schema does not depend on which rows a tool samples.
#[derive(Serialize)]
struct Written<'a> {
    id: RecordId,
    source: SourceKind,
    environment: &'a str,
    vhost: &'a str,
    dlq: &'a str,
    archived_at: String,
    #[serde(flatten)]
    view: View<'a>,
    size: u64,
    uninterpreted: bool,
    delivery: &'a Delivery,
    raw: Raw<'a, Escaped<'a>>,
    body: Option<&'a str>,
    body_base64: Option<String>,
    body_object: Option<&'a Blob>,
}

#[derive(Deserialize)]
struct Parsed<'a> {
    id: RecordId,
    #[serde(borrow)]
    environment: Cow<'a, str>,
    #[serde(borrow)]
    vhost: Cow<'a, str>,
    #[serde(borrow)]
    dlq: Cow<'a, str>,
    uninterpreted: bool,
    delivery: Delivery,
    raw: Raw<'a, &'a str>,
    body: Option<String>,
    body_base64: Option<&'a str>,
    body_object: Option<Blob>,
}
