//! Sends archived records back to Kafka.

mod destination;
mod lag;
mod producer;

use std::borrow::Cow;
use std::sync::Arc;

use super::Cluster;
use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::journal::Destination;
use crate::archive::record::Record;
use crate::message::diagnosis::Diagnosis;
use crate::message::framework::Frameworks;
use crate::message::kafka::{self, Fields, Position};
use crate::message::lineage::Lineage;
use crate::message::{Envelope, Message, SourceKind};
use crate::replay::not_sent::{NotSent, Reason};
use crate::replay::{Addressed, Change, Depths, Monitor, Options, Past, Publish, Publisher, Route};
use destination::Destinations;

/// A key and headers are rewritten in memory.
const MAX_FIELDS_BYTES: u64 = 256 << 20;
/// Leaves the choice to the key.
const ANY_PARTITION: i32 = -1;

pub struct Topics(Arc<Destinations>);

impl Topics {
    pub fn new(cluster: Cluster) -> Self {
        Topics(Arc::new(Destinations::new(cluster)))
    }
}

impl Publish for Topics {
    fn site(&self) -> (SourceKind, &str) {
        (SourceKind::Kafka, &self.0.cluster.name)
    }

    fn address(
        &self,
        archive: &Archive,
        record: &Record,
        _: Past,
        options: &Options,
    ) -> Result<Addressed, NotSent> {
        let message = load(archive, record)?;
        let unreadable = || Reason::Unsendable.because("its headers make no sense");
        let kafka::Envelope { position, fields, .. } =
            message.envelope.kafka().ok_or_else(unreadable)?;
        let diagnosis = Diagnosis::unsigned(&message, &record.place.dlq, record.archived_at())
            .ok_or_else(unreadable)?;
        let origin = &diagnosis.failure.kafka;
        if position.headers_lost && !options.force {
            let not_sent =
                Reason::Unsendable.because("its headers could not be read when it was archived");
            return Err(not_sent.advising("add --force to send it without them"));
        }
        if origin.may_lack_record
            && position.null_value
            && fields.key().is_none()
            && options.body.is_none()
        {
            let not_sent =
                Reason::NoRecord.because("the share group's dead letter has no copy of the record");
            return Err(not_sent);
        }
        let topic = self.0.choose(options, &diagnosis, &record.place.dlq)?;

        let lineage = Lineage::<RecordId>::of(diagnosis.properties.headers());
        let resets = if options.verbatim { Frameworks::default() } else { diagnosis.frameworks };
        let (mut sent, mut changes) = (Fields::with_key(fields.key()), Vec::new());
        let ours = lineage.next_headers(record.id);
        let dropped =
            || ours.iter().map(|it| it.0).chain(options.drop_headers.iter().map(String::as_str));
        for header in
            fields.headers().filter(|header| !dropped().any(|name| name.as_bytes() == header.0))
        {
            match resets.spent(header.0) {
                Some(name) => changes.push(Change::RemovedHeader(name)),
                None => sent.push(header),
            }
        }
        for (name, value) in ours.iter().filter(|_| !options.copy) {
            sent.push((name.as_bytes(), Some(value.as_bytes())));
        }

        let is_origin = diagnosis.origin_queue.as_deref() == Some(&topic.name);
        let partition =
            origin.partition.filter(|it| is_origin && (0..topic.partitions).contains(it));
        let position = Position {
            partition: partition.unwrap_or(ANY_PARTITION),
            null_value: position.null_value && options.body.is_none(),
            ..Position::default()
        };
        Ok(Addressed {
            to: Destination::Queue(topic.name.clone()),
            group: origin.group.as_deref().filter(|_| is_origin).map(str::to_owned),
            envelope: Envelope::Kafka(kafka::Envelope::new(position, sent, None)),
            body: None,
            frameworks: Frameworks::default(),
            changes,
            unique_id: None,
            replays: lineage.replays,
            send_alone: topic.takes_only_small_batches,
        })
    }

    fn inspect(&self, _: &Options, routes: &mut [Route]) {
        for route in routes {
            let Destination::Queue(topic) = &route.to else { continue };
            route.depth = lag::Lags(self.0.clone()).depth(topic, route.group.as_deref()).ok();
            route.subscribers = self.0.readers(topic).ok();
            let is_forbidden = self
                .0
                .admin()
                .and_then(|admin| admin.describe(topic))
                .is_ok_and(|it| it.may_write == Some(false));
            route.warning = is_forbidden
                .then(|| "--yes would fail: this user needs Write on the topic".to_owned());
        }
    }

    fn depths(&self) -> Box<dyn Depths> {
        Box::new(lag::Lags(self.0.clone()))
    }

    fn connect<'a>(
        &'a self,
        options: &Options,
        monitor: &'a Monitor,
    ) -> anyhow::Result<Box<dyn Publisher + 'a>> {
        let cluster = &self.0.cluster;
        let reached = self.0.admin().and_then(|admin| admin.topics());
        reached.map_err(|error| {
            anyhow::anyhow!("cannot reach kafka.{} at {}: {error}", cluster.name, cluster.address())
        })?;
        let asks_depth = options.canary.is_some() || options.max_depth.is_some();
        Ok(Box::new(producer::Producer::connect(&self.0, asks_depth, monitor)?))
    }
}

/// With its exact key and headers.
fn load<'a>(archive: &Archive, record: &'a Record) -> Result<Cow<'a, Message>, NotSent> {
    let message = &record.message;
    let Some(kafka::Envelope { position, fields_object: Some(blob), .. }) =
        message.envelope.kafka()
    else {
        return Ok(Cow::Borrowed(message));
    };
    if blob.size > MAX_FIELDS_BYTES {
        return Err(Reason::Unsendable.because("its key and headers are over 256 MiB"));
    }
    let fields =
        Fields(archive.read_blob(blob).map_err(|error| Reason::Unreadable.because(error))?);
    let envelope = Envelope::Kafka(kafka::Envelope::new(position.clone(), fields, None));
    Ok(Cow::Owned(Message { envelope, body: message.body.clone() }))
}
