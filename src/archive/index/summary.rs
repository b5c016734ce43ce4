//! A block's summary: for each record, what lists and reports need, already worked out.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Cause;
use super::section::{Section, put, take};
use crate::archive::id::RecordId;
use crate::archive::record::{Place, Record};
use crate::message::SourceKind;
use crate::message::diagnosis::Diagnosis;
use crate::message::lineage::Links;
use crate::message::signature::Signature;

#[derive(Serialize, Deserialize)]
pub struct Row<'a> {
    /// A position in [`Summary::causes`].
    pub cause: usize,
    /// In Unix seconds.
    pub died_at: i64,
    pub size: u64,
    pub uninterpreted: bool,
    pub message_id: Option<&'a str>,
    pub links: Option<Box<Links<RecordId>>>,
}

pub struct Summary<'a> {
    pub causes: Vec<Arc<Cause>>,
    pub rows: Vec<Row<'a>>,
}

#[derive(Serialize, Deserialize)]
struct StoredCause<'a> {
    #[serde(borrow)]
    place: [&'a str; 3],
    source: SourceKind,
    origin_queue: Option<&'a str>,
    reason: Option<&'a str>,
    signature: Option<[u8; 5]>,
    description: &'a str,
    message_type: Option<&'a str>,
    exception: Option<&'a str>,
    is_exception_class: bool,
}

#[derive(Default)]
pub struct SummaryBuilder {
    causes: Vec<Cause>,
    by_signature: HashMap<Option<Signature>, usize>,
    rows: Vec<u8>,
}

impl SummaryBuilder {
    /// Returns when the message died.
    pub fn push(&mut self, record: &Record, diagnosis: &Diagnosis) -> Timestamp {
        let died_at = diagnosis.died_at(record.archived_at());
        let message_id = diagnosis.properties.message_id.map(String::from_utf8_lossy);
        let row = Row {
            cause: self.cause(record, diagnosis),
            died_at: died_at.as_second(),
            size: record.message.body.size(),
            uninterpreted: record.uninterpreted,
            message_id: message_id.as_deref(),
            links: Links::of(&record.message, diagnosis).map(Box::new),
        };
        put(&mut self.rows, &row);
        died_at
    }

    pub fn push_blank(&mut self, record: &Record) {
        if self.causes.is_empty() {
            self.cause(record, &Diagnosis::default());
        }
        let row = Row {
            cause: 0,
            died_at: 0,
            size: 0,
            uninterpreted: false,
            message_id: None,
            links: None,
        };
        put(&mut self.rows, &row);
    }

    fn cause(&mut self, record: &Record, diagnosis: &Diagnosis) -> usize {
        let known = self.by_signature.get(&diagnosis.signature).filter(|&&at| {
            let Cause { place, origin_queue, reason, .. } = &self.causes[at];
            *place == *record.place
                && origin_queue.as_deref() == diagnosis.origin_queue.as_deref()
                && reason.as_deref() == diagnosis.reason.as_deref()
        });
        known.copied().unwrap_or_else(|| {
            self.by_signature.insert(diagnosis.signature, self.causes.len());
            self.causes.push(Cause::of(record, diagnosis));
            self.causes.len() - 1
        })
    }

    pub fn finish(self) -> Section {
        let mut plain = Vec::new();
        put(&mut plain, &Vec::from_iter(self.causes.iter().map(StoredCause::of)));
        plain.extend(self.rows);
        Section::of(&plain)
    }
}

impl<'a> Summary<'a> {
    pub fn parse(mut plain: &'a [u8], records: usize) -> Option<Self> {
        let causes: Vec<StoredCause> = take(&mut plain)?;
        let causes: Vec<_> = causes.iter().map(|cause| Arc::new(cause.to_cause())).collect();
        let mut rows = Vec::with_capacity(records);
        for _ in 0..records {
            rows.push(take::<Row>(&mut plain).filter(|row| row.cause < causes.len())?);
        }
        Some(Summary { causes, rows })
    }
}

impl<'a> StoredCause<'a> {
    fn of(cause: &'a Cause) -> Self {
        StoredCause {
            place: cause.place.names(),
            source: cause.place.source,
            origin_queue: cause.origin_queue.as_deref(),
            reason: cause.reason.as_deref(),
            signature: cause.signature.map(|signature| signature.0),
            description: &cause.description,
            message_type: cause.message_type.as_deref(),
            exception: cause.exception.as_deref(),
            is_exception_class: cause.is_exception_class,
        }
    }

    fn to_cause(&self) -> Cause {
        Cause {
            place: Place::named(self.source, self.place),
            origin_queue: self.origin_queue.map(str::to_owned),
            reason: self.reason.map(str::to_owned),
            signature: self.signature.map(Signature),
            description: self.description.to_owned(),
            message_type: self.message_type.map(str::to_owned),
            exception: self.exception.map(str::to_owned),
            is_exception_class: self.is_exception_class,
        }
    }
}
