//! The same on SQS: an order fails three times, is moved to the DLQ, and is handled after the fix.

use anyhow::{Result, ensure};
use rig::sqs::{Queues, Sqs};
use rig::{ObjectStore, Sink};
use serde_json::{Value, json};

use crate::{ORDERS, find_the_dead_letter, offer_console, show, step};

const QUEUE: &str = "orders";
const DLQ: &str = "orders-dlq";
const ATTEMPTS: u32 = 3;

pub fn run(sink: Sink) -> Result<()> {
    step("Starting ElasticMQ, which stands in for SQS, and MinIO");
    let (sqs, store) = (Sqs::start(), ObjectStore::start());
    let queues = sqs.queues();
    [QUEUE, DLQ].iter().for_each(|queue| queues.create(queue));
    queues.redrive(QUEUE, DLQ, ATTEMPTS);
    let sink = sink.draining_sqs(&sqs.gateway().endpoint, &["*-dlq"]).in_s3(store.port);

    step(&format!("The pricing service handles {ORDERS} orders"));
    let order = |number| {
        let order = json!({"order": number, "customer": (number != 13).then_some(1000 + number)});
        json!({"MessageBody": order.to_string()})
    };
    queues.send(QUEUE, (1..=ORDERS).map(order));
    work(&queues, false)?;

    step("dlq-sink moves the dead letter to S3, and it is found again");
    find_the_dead_letter(&sink)?;

    step("The fix is deployed, and order 13 is replayed");
    show(&sink, &["replay", "--where", ".order == 13"])?;
    show(&sink, &["replay", "--where", ".order == 13", "--yes"])?;
    ensure!(work(&queues, true)? == 1, "order 13 did not come back");
    show(&sink, &["search"])?;
    offer_console(&sink)
}

/// Until the queue is empty. Returns how many orders it accepted.
fn work(queues: &Queues, accepts_guests: bool) -> Result<u32> {
    let mut accepted = 0;
    while queues.counts(QUEUE) != [0, 0] {
        for message in queues.receive(QUEUE, 1) {
            let order: Value = serde_json::from_str(message["Body"].as_str().unwrap_or_default())?;
            let number = &order["order"];
            if order["customer"].is_null() && !accepts_guests {
                println!("  order {number}: failed, it has no customer");
                continue;
            } else if accepts_guests {
                println!("  order {number}: accepted");
            }
            queues.delete(QUEUE, &message);
            accepted += 1;
        }
        std::thread::sleep(rig::millis(50));
    }
    Ok(accepted)
}
