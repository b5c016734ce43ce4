//! Kafka as a source, against Apache's own broker.

mod causes;
mod checking;
mod draining;
mod faults;
mod logins;
mod replaying;
mod workers;

use std::ops::Range;
use std::sync::Once;

use rig::topics::{Record, Topics};
use rig::{Kafka, Sink, unique};
use serde_json::Value;

use crate::support::{Replaying, sink};

const PARTITIONS: i32 = 3;

/// A topic with its dead-letter topic, and a sink that drains that.
pub struct Stream {
    pub topics: Topics,
    pub work: String,
    pub dlt: String,
    /// The sink's.
    pub group: String,
    pub sink: Sink,
    has_reader: Once,
}

impl Replaying for Stream {
    fn sink(&self) -> &Sink {
        &self.sink
    }
}

impl Stream {
    pub fn new() -> Self {
        Stream::on(Kafka::shared(), &[], &[])
    }

    pub fn on(
        kafka: &Kafka,
        work_settings: &[(&str, &str)],
        dlt_settings: &[(&str, &str)],
    ) -> Self {
        let (topics, work, group) =
            (Topics::at(kafka.bootstrap()), unique("orders"), unique("sink"));
        let dlt = format!("{work}-dlt");
        topics.create(&work, PARTITIONS, work_settings);
        topics.create(&dlt, PARTITIONS, dlt_settings);
        let sink = (sink().draining_kafka(&topics.bootstrap, &[&dlt], &group))
            .with("drain.max_batch_age", "50ms")
            .with_kafka_option("session.timeout.ms", 3000)
            .with_kafka_option("heartbeat.interval.ms", 200);
        Stream { topics, work, dlt, group, sink, has_reader: Once::new() }
    }

    pub fn configured(self, change: impl FnOnce(Sink) -> Sink) -> Self {
        Stream { sink: change(self.sink), ..self }
    }

    /// Dead letters with the keys `m-<number>`, which the group `pricing` failed.
    pub fn fill(&self, numbers: Range<u32>) {
        self.topics.fill(&self.dlt, numbers.map(|number| self.dead(number)));
    }

    fn dead(&self, number: u32) -> Record {
        self.has_reader.call_once(|| self.topics.commit(&self.work, "pricing", 0));
        let partition = number as i32 % PARTITIONS;
        let record = Record::new(format!("m-{number}"), format!(r#"{{"order":{number}}}"#));
        record.on(partition).failed_in(&self.work, partition, "pricing")
    }

    /// Returns all hits.
    fn archive(&self, records: impl IntoIterator<Item = Record>) -> Vec<Value> {
        self.topics.fill(&self.dlt, records);
        self.sink.drain();
        self.sink.search(&[])
    }

    fn wait_until_committed(&self) {
        rig::wait_for("the commit", || {
            self.topics.committed(&self.dlt, &self.group) == self.topics.end(&self.dlt)
        });
    }
}

/// Every way in which a record can be odd, on partition 0.
pub fn hard_records() -> Vec<Record> {
    let headers = |headers: &[(&[u8], Option<&[u8]>)]| Record {
        headers: headers
            .iter()
            .map(|(name, value)| (name.to_vec(), value.map(Vec::from)))
            .collect(),
        ..Record::new("headers", "")
    };
    vec![
        Record::default(),
        Record::new("", ""),
        Record {
            timestamp: Some(1_700_000_000_123),
            ..Record::new(&b"\xff\0%"[..], &b"\0\xfe"[..])
        },
        headers(&[
            (b"b", Some(b"2")),
            (b"a", None),
            (b"b", Some(b"")),
            (b"", Some(b"\xff\0")),
            (b"b", Some(b"2")),
        ]),
        headers(&[
            (b"caf\xe9", Some(b"x")),
            (b"nul\0inside", Some(b"x")),
            (b"nul\0null", None),
            (&[b'n'; 300], None),
        ]),
        Record::new("k".repeat(300_000), "large key").header("last", "needle"),
        Record::new("large value", "0123456789".repeat(200_000)),
    ]
}
