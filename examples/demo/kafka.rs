//! The same on Kafka: an order fails three times, is dead-lettered, and is handled after the fix.

use anyhow::Result;
use rdkafka::Message;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rig::topics::{Record, Topics, next_message};
use rig::{Kafka, ObjectStore, Sink};
use serde_json::{Value, json};

use crate::{ORDERS, find_the_dead_letter, offer_console, show, step};

const TOPIC: &str = "orders";
const DEAD_LETTERS: &str = "orders-dlt";
const GROUP: &str = "pricing";
const ATTEMPTS: u32 = 3;

pub fn run(sink: Sink) -> Result<()> {
    step("Starting Kafka and MinIO");
    let (kafka, store) = (Kafka::cluster(1), ObjectStore::start());
    let topics = Topics::at(kafka.bootstrap());
    [TOPIC, DEAD_LETTERS].iter().for_each(|topic| topics.create(topic, 1, &[]));
    let sink = sink.draining_kafka(&kafka.bootstrap(), &["*-dlt"], "dlq-sink").in_s3(store.port);

    step(&format!("The pricing service handles {ORDERS} orders"));
    let order = |number| {
        let customer = (number != 13).then_some(1000 + number);
        let order = json!({"order": number, "customer": customer});
        Record::new(format!("order-{number}"), order.to_string())
    };
    topics.fill(TOPIC, (1..=ORDERS).map(order));
    let consumer = topics.consumer(GROUP);
    consumer.subscribe(&[TOPIC])?;
    (0..ORDERS).try_for_each(|_| handle_next(&consumer, &topics, false))?;

    step("dlq-sink copies the dead letter to S3, and it is found again");
    find_the_dead_letter(&sink)?;

    step("The fix is deployed, and order 13 is replayed");
    show(&sink, &["replay", "--message-id", "order-13"])?;
    show(&sink, &["replay", "--message-id", "order-13", "--yes"])?;
    handle_next(&consumer, &topics, true)?;
    show(&sink, &["search"])?;
    offer_console(&sink)
}

/// It dead-letters as Spring Kafka does.
fn handle_next(consumer: &BaseConsumer, topics: &Topics, accepts_guests: bool) -> Result<()> {
    let message = next_message(consumer);
    let (key, value) = (message.key().unwrap_or_default(), message.payload().unwrap_or_default());
    let (name, order) = (String::from_utf8_lossy(key), serde_json::from_slice::<Value>(value)?);
    let handle = |attempt| {
        let is_handled = accepts_guests || !order["customer"].is_null();
        if !is_handled {
            println!("  {name}: attempt {attempt} failed, it has no customer");
        }
        is_handled
    };
    if !(1..=ATTEMPTS).any(handle) {
        let dead = (Record::new(key, value).header("kafka_dlt-original-topic", TOPIC))
            .header("kafka_dlt-original-partition", message.partition().to_be_bytes())
            .header("kafka_dlt-original-offset", message.offset().to_be_bytes())
            .header("kafka_dlt-original-consumer-group", GROUP)
            .header("kafka_dlt-exception-fqcn", "MissingCustomer")
            .header("kafka_dlt-exception-message", format!("{name} has no customer"));
        topics.fill(DEAD_LETTERS, [dead]);
    } else if accepts_guests {
        println!("  {name}: accepted");
    }
    Ok(consumer.commit_message(&message, CommitMode::Sync)?)
}
