//! SQS as a source, against ElasticMQ with AWS's rules before it.

mod causes;
mod checking;
mod draining;
mod faults;
mod replaying;

use std::ops::Range;

use rig::sqs::{Gateway, Queues, Sqs, error, text};
use rig::{Sink, unique, wait_for};
use serde_json::{Value, json};

use crate::support::{Replaying, sink};

/// A queue with its DLQ, and a sink that drains that.
struct Scene {
    queues: Queues,
    gateway: Gateway,
    work: String,
    dlq: String,
    sink: Sink,
}

impl Replaying for Scene {
    fn sink(&self) -> &Sink {
        &self.sink
    }
}

impl Scene {
    fn standard() -> Self {
        Scene::with_suffix("")
    }

    fn fifo() -> Self {
        Scene::with_suffix(".fifo")
    }

    fn with_suffix(suffix: &str) -> Self {
        let (queues, gateway, stem) =
            (Sqs::shared().queues(), Sqs::shared().gateway(), unique("orders"));
        let (work, dlq) = (format!("{stem}{suffix}"), format!("{stem}-dlq{suffix}"));
        create_pair(&queues, &work, &dlq);
        let sink = (sink().draining_sqs(&gateway.endpoint, &[&dlq]))
            .with("sqs.main.visibility_timeout", "4s")
            .with("drain.max_batch_age", "50ms");
        Scene { queues, gateway, work, dlq, sink }
    }

    fn configured(self, change: impl FnOnce(Sink) -> Sink) -> Self {
        Scene { sink: change(self.sink), ..self }
    }

    /// Sends messages to the work queue, and fails them there. Returns their message ids.
    fn kill(&self, messages: impl IntoIterator<Item = Value>) -> Vec<String> {
        let ids = self.queues.send(&self.work, messages);
        self.queues.fail_all(&self.work);
        ids
    }

    /// Returns all hits.
    fn archive(&self, messages: impl IntoIterator<Item = Value>) -> Vec<Value> {
        self.kill(messages);
        self.sink.drain();
        self.sink.search(&[])
    }

    fn wait_until_deleted(&self) {
        wait_for("the DLQ to be empty", || self.queues.counts(&self.dlq) == [0, 0]);
    }

    /// `search` lists these message ids once each and no others, and `verify` is content.
    #[track_caller]
    fn assert_each_once(&self, mut ids: Vec<String>) {
        let mut listed = strings(&self.sink.search(&[]), "message_id");
        listed.sort();
        ids.sort();
        assert_eq!(listed, ids);
        self.sink.run(&["verify"]).ok();
    }
}

fn create_pair(queues: &Queues, work: &str, dlq: &str) {
    [work, dlq].iter().for_each(|queue| queues.create(queue));
    queues.redrive(work, dlq, 1);
}

fn message(body: impl ToString) -> Value {
    json!({"MessageBody": body.to_string()})
}

/// Their bodies are their numbers.
fn numbered(numbers: Range<u32>) -> impl Iterator<Item = Value> {
    numbers.map(message)
}

/// For a FIFO queue. The group is the number modulo `groups`.
fn in_groups(numbers: Range<u32>, groups: u32) -> impl Iterator<Item = Value> {
    numbers.map(move |number| {
        let (body, group) = (number.to_string(), (number % groups).to_string());
        json!({"MessageBody": body, "MessageGroupId": group, "MessageDeduplicationId": body})
    })
}

fn with_attributes(body: impl ToString, attributes: &[(&str, &str)]) -> Value {
    let attributes = Value::from_iter(attributes.iter().map(|(name, value)| (*name, text(value))));
    json!({"MessageBody": body.to_string(), "MessageAttributes": attributes})
}

/// It has all ten attributes, of every type.
fn hard_message() -> Value {
    json!({
        "MessageBody": "caf\u{e9} \u{1f4a5} \"%41\\\r\n\t<&>",
        "MessageSystemAttributes": {"AWSTraceHeader": text("Root=1-5759e988-bd862e3fe1be46a994272793")},
        "MessageAttributes": {
            "binary": {"DataType": "Binary", "BinaryValue": "AP8lgA=="},
            "image": {"DataType": "Binary.gif", "BinaryValue": "dGV4dA=="},
            "count": {"DataType": "Number", "StringValue": "12345678901234567890123"},
            "price": {"DataType": "Number.float", "StringValue": "-1.5"},
            "tenant": {"DataType": "String.slug", "StringValue": "acme"},
            "Zed": text("\u{e9}%00\""), "a.b-c_d": text(" "), "long": text(&"x".repeat(300_000)),
            "same": text("one"), "Same": text("other"),
        },
    })
}

fn strings(values: &[Value], field: &str) -> Vec<String> {
    values.iter().map(|value| value[field].as_str().unwrap().to_owned()).collect()
}

/// Moves the entries that `fails` picks out of a batch request, and reports them as failed.
fn fail_entries(
    request: &Value,
    pass_on: &dyn Fn(&Value) -> rig::sqs::Reply,
    by_sender: bool,
    fails: impl Fn(usize, &Value) -> bool,
) -> rig::sqs::Reply {
    let entries = request["Entries"].as_array().unwrap().iter().enumerate();
    let (failed, passed): (Vec<_>, Vec<_>) = entries.partition(|(at, entry)| fails(*at, entry));
    let mut request = request.clone();
    request["Entries"] = passed.iter().map(|it| it.1.clone()).collect();
    let mut reply = if passed.is_empty() { json!({"Successful": []}) } else { pass_on(&request).1 };
    let failure = |it: &(usize, &Value)| json!({"Id": it.1["Id"], "SenderFault": by_sender, "Code": "Injected"});
    reply["Failed"] = failed.iter().map(failure).collect();
    (200, reply)
}

#[test]
fn the_rig_refuses_what_aws_would() {
    let Scene { queues, work, .. } = Scene::standard();
    let mut eleven = hard_message();
    eleven["MessageAttributes"]["more"] = text("x");
    let too_large = with_attributes("x".repeat(1 << 20), &[("one", "more")]);
    for request in [eleven, too_large] {
        assert_eq!(queues.try_call("SendMessage", &work, request).0, 400);
    }
    queues.send(&work, numbered(0..1));
    let handle = &queues.receive(&work, 60)[0]["ReceiptHandle"];
    let extend = |seconds: u32| json!({"ReceiptHandle": handle, "VisibilityTimeout": seconds});
    let status = |seconds| queues.try_call("ChangeMessageVisibility", &work, extend(seconds)).0;
    assert_eq!([43_200, 43_000].map(status), [400, 200]);
}
