//! Writes batches straight into an archive, for the shapes that draining cannot give in good time:
//! past days, thousands of objects, a million messages. The benchmark uses it too.

use std::sync::Arc;

use dlq_sink::archive::Archive;
use dlq_sink::archive::batch::BatchWriter;
use dlq_sink::archive::id::{BatchName, RecordId};
use dlq_sink::archive::journal::{Ending, Journal, Kind, Part};
use dlq_sink::archive::keys::{BatchKey, QueuePath};
use dlq_sink::archive::record::{Delivery, Place, Record};
use dlq_sink::config::Config;
use dlq_sink::message::{Body, Envelope, Message, amqp};
use dlq_sink::store::Content;
use jiff::{SignedDuration, Timestamp};
use rig::Sink;
use rig::wire::{Field, Letter};

/// One life of one channel on one queue.
pub struct Session<'a> {
    pub dlq: &'a str,
    pub name: &'a str,
    pub redelivered: bool,
}

impl Session<'_> {
    /// `first_tag` is the delivery tag of the first letter.
    pub fn batch(
        &self,
        archived_at: Timestamp,
        first_tag: u64,
        letters: impl IntoIterator<Item = Letter>,
    ) -> (BatchKey, Vec<u8>) {
        let place = Arc::new(Place::named(Default::default(), ["test", "/", self.dlq]));
        let mut writer =
            BatchWriter::new(QueuePath::new(Default::default(), "/", self.dlq), archived_at, 0)
                .unwrap();
        for (sequence, letter) in (first_tag..).zip(letters) {
            let envelope = amqp::Envelope {
                properties: letter.properties.encode(),
                routing_key: letter.routing_key,
                ..Default::default()
            };
            let message =
                Message { envelope: Envelope::Amqp(envelope), body: Body::Inline(letter.body) };
            let (session, fingerprint) = (self.name.into(), place.fingerprint(&message));
            let record = Record {
                id: writer.next_id(),
                place: place.clone(),
                delivery: Delivery {
                    session,
                    sequence,
                    redelivered: self.redelivered,
                    fingerprint,
                },
                uninterpreted: false,
                message,
            };
            writer.push(&record, Some(&record.diagnosis())).unwrap();
        }
        writer.finish().unwrap()
    }
}

/// Message `m-<number>` of `queue`, rejected at `time`.
pub fn died(number: u32, queue: &str, time: Timestamp, body: impl Into<Vec<u8>>) -> Letter {
    let death = Field::death(queue, "rejected", time.as_second() as u64);
    Letter::new(format!("m-{number}"), body).header("x-death", Field::array(&[death]))
}

/// As a release that leaves no marks would store it, or a daemon on the batch's own day.
pub fn store_unmarked(archive: &Archive, (key, bytes): (BatchKey, Vec<u8>)) -> BatchKey {
    archive.store.put(&key.to_string(), Content::Bytes(&bytes)).unwrap();
    key
}

/// Records that `id` was dismissed just after it was archived.
pub fn dismissed_at_once(archive: &Archive, id: RecordId) {
    let mut act = Journal::default().new_act(Kind::Dismiss, "oncall", "--since 1h", Some("known"));
    act.at = id.batch.time() + SignedDuration::from_secs(1);
    act.id = BatchName::new(act.at, "").to_string().parse().unwrap();
    act.parts.push(Part { to: None, ids: [id].into_iter().collect(), ..Part::default() });
    act.end(archive, Ending::Finished).unwrap();
}

/// The archive of `sink`, through the library.
pub fn open(sink: &Sink) -> Archive {
    let config = Config::load(&sink.config_file()).unwrap();
    Archive::open(&config.archive).unwrap()
}

pub fn store(archive: &Archive, (key, bytes): (BatchKey, Vec<u8>)) -> BatchKey {
    archive.put_batch(&key, Content::Bytes(&bytes)).unwrap();
    key
}
