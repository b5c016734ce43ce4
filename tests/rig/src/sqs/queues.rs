//! What applications do with queues, in the JSON of SQS's own protocol.

use std::sync::Arc;

use serde_json::{Value, json};

use super::Reply;
use super::rules::Rules;

#[derive(Clone)]
pub struct Queues(pub(super) Arc<Rules>);

/// An attribute of the type `String`.
pub fn text(value: &str) -> Value {
    json!({"DataType": "String", "StringValue": value})
}

impl Queues {
    pub fn try_call(&self, action: &str, queue: &str, mut request: Value) -> Reply {
        request["QueueUrl"] = self.url(queue).into();
        self.0.call(action, &request)
    }

    #[track_caller]
    pub fn call(&self, action: &str, queue: &str, request: Value) -> Value {
        let (status, reply) = self.try_call(action, queue, request);
        assert!(status == 200 && reply["Failed"][0].is_null(), "{action}: {reply}");
        reply
    }

    pub fn url(&self, queue: &str) -> String {
        format!("http://127.0.0.1:{}/000000000000/{queue}", self.0.port)
    }

    pub fn create(&self, queue: &str) {
        let attributes =
            if queue.ends_with(".fifo") { json!({"FifoQueue": "true"}) } else { json!({}) };
        self.call("CreateQueue", queue, json!({"QueueName": queue, "Attributes": attributes}));
    }

    /// A message of `queue` moves to `dlq` when it is asked for after so many `receives`.
    pub fn redrive(&self, queue: &str, dlq: &str, receives: u32) {
        let arn = format!("arn:aws:sqs:us-east-1:000000000000:{dlq}");
        let policy = json!({"deadLetterTargetArn": arn, "maxReceiveCount": receives});
        self.set(queue, "RedrivePolicy", &policy.to_string());
    }

    pub fn set(&self, queue: &str, attribute: &str, value: &str) {
        self.call("SetQueueAttributes", queue, json!({"Attributes": {attribute: value}}));
    }

    /// Each message is an entry of `SendMessageBatch`. Returns their message ids.
    pub fn send(&self, queue: &str, messages: impl IntoIterator<Item = Value>) -> Vec<String> {
        let mut messages = Vec::from_iter(messages);
        let is_small = messages.iter().all(|message| message.to_string().len() < 100_000);
        let mut ids = Vec::new();
        for entries in messages.chunks_mut(if is_small { 10 } else { 1 }) {
            entries
                .iter_mut()
                .enumerate()
                .for_each(|(id, entry)| entry["Id"] = id.to_string().into());
            let reply = self.call("SendMessageBatch", queue, json!({"Entries": entries}));
            let sent = reply["Successful"].as_array().unwrap();
            ids.extend(sent.iter().map(|it| it["MessageId"].as_str().unwrap().to_owned()));
        }
        ids
    }

    /// Up to ten messages, which stay hidden for `seconds`.
    pub fn receive(&self, queue: &str, seconds: u32) -> Vec<Value> {
        let request = json!({
            "MaxNumberOfMessages": 10, "VisibilityTimeout": seconds, "WaitTimeSeconds": 0,
            "MessageAttributeNames": ["All"], "MessageSystemAttributeNames": ["All"],
        });
        self.call("ReceiveMessage", queue, request)["Messages"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    pub fn delete(&self, queue: &str, message: &Value) {
        self.call("DeleteMessage", queue, json!({"ReceiptHandle": message["ReceiptHandle"]}));
    }

    /// Receives and deletes all that the queue holds.
    pub fn take_all(&self, queue: &str) -> Vec<Value> {
        let replies =
            std::iter::repeat_with(|| self.receive(queue, 60)).take_while(|it| !it.is_empty());
        replies.flatten().inspect(|message| self.delete(queue, message)).collect()
    }

    /// Fails every message until the redrive policy has moved it.
    pub fn fail_all(&self, queue: &str) {
        while self.counts(queue) != [0, 0] {
            self.receive(queue, 0);
        }
    }

    /// The messages that are visible or delayed, and those that are in flight.
    pub fn counts(&self, queue: &str) -> [u64; 2] {
        let reply = self.call("GetQueueAttributes", queue, json!({"AttributeNames": ["All"]}));
        let [visible, delayed, in_flight] = ["", "Delayed", "NotVisible"].map(|kind| {
            let count = &reply["Attributes"][format!("ApproximateNumberOfMessages{kind}")];
            count.as_str().unwrap().parse::<u64>().unwrap()
        });
        [visible + delayed, in_flight]
    }
}
