//! Passes requests on to the server, and refuses those that AWS would refuse.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Instant;

use serde_json::{Value, json};

use super::{Reply, error};

const MAX_ATTRIBUTES: usize = 10;
const MAX_BYTES: usize = 1 << 20;
const MAX_HIDDEN_SECONDS: u64 = 12 * 3600;
const RETENTION: &str = "MessageRetentionPeriod";
const DEFAULT_RETENTION: &str = "345600";

pub struct Rules {
    pub port: u16,
    agent: ureq::Agent,
    /// By handle, until it is deleted.
    received_at: Mutex<HashMap<String, Instant>>,
    /// By URL. The server takes the setting and forgets it.
    retention: Mutex<HashMap<String, Value>>,
    /// The redrive policy of each URL. The server lists a source only if it was created with one.
    policies: Mutex<HashMap<String, String>>,
}

impl Rules {
    pub fn before(port: u16) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
        let agent =
            config.max_idle_connections(200).max_idle_connections_per_host(200).build().new_agent();
        Rules {
            port,
            agent,
            received_at: Mutex::default(),
            retention: Mutex::default(),
            policies: Mutex::default(),
        }
    }

    pub fn call(&self, action: &str, request: &Value) -> Reply {
        if let Some(code) = self.refusal(action, request) {
            return error(400, code);
        }
        let post = (self.agent.post(format!("http://127.0.0.1:{}", self.port)))
            .header("x-amz-target", format!("AmazonSQS.{action}"))
            .content_type("application/x-amz-json-1.0");
        let Ok(mut response) = post.send(request.to_string()) else {
            return error(503, "ServiceUnavailable");
        };
        let body =
            response.body_mut().with_config().limit(u64::MAX).read_to_vec().unwrap_or_default();
        let mut reply = serde_json::from_slice(&body).unwrap_or_else(|_| json!({}));
        if response.status().is_success() {
            self.follow(action, request, &mut reply);
        }
        (response.status().as_u16(), reply)
    }

    /// A whole batch is refused for one entry, which is the harsher of the two things that SQS does.
    fn refusal(&self, action: &str, request: &Value) -> Option<&'static str> {
        let entries =
            request["Entries"].as_array().map_or(std::slice::from_ref(request), Vec::as_slice);
        let is_hidden_too_long = |entry: &Value| {
            let received_at = self.received_at.lock().unwrap();
            let since = received_at.get(entry["ReceiptHandle"].as_str().unwrap_or_default());
            let so_far = since.map_or(0.0, |since| since.elapsed().as_secs_f64());
            so_far + entry["VisibilityTimeout"].as_f64().unwrap_or(0.0) > MAX_HIDDEN_SECONDS as f64
        };
        if entries.iter().any(|entry| attributes(entry).count() > MAX_ATTRIBUTES) {
            Some("InvalidParameterValue")
        } else if entries.iter().map(size).sum::<usize>() > MAX_BYTES {
            Some("BatchRequestTooLong")
        } else if action.starts_with("ChangeMessageVisibility")
            && entries.iter().any(is_hidden_too_long)
        {
            Some("InvalidParameterValue")
        } else {
            None
        }
    }

    fn follow(&self, action: &str, request: &Value, reply: &mut Value) {
        let handles = |list: &Value| {
            let entries = list.as_array().into_iter().flatten();
            Vec::from_iter(entries.filter_map(|it| Some(it["ReceiptHandle"].as_str()?.to_owned())))
        };
        let url = || request["QueueUrl"].as_str().unwrap().to_owned();
        let (mut received_at, mut retention) =
            (self.received_at.lock().unwrap(), self.retention.lock().unwrap());
        match action {
            "ReceiveMessage" => received_at
                .extend(handles(&reply["Messages"]).into_iter().map(|it| (it, Instant::now()))),
            "DeleteMessageBatch" => {
                handles(&request["Entries"]).iter().for_each(|it| _ = received_at.remove(it))
            }
            "SetQueueAttributes" => {
                let set = |name| request["Attributes"].get(name);
                retention.extend(set(RETENTION).map(|it| (url(), it.clone())));
                self.policies
                    .lock()
                    .unwrap()
                    .extend(set("RedrivePolicy").map(|it| (url(), it.to_string())));
            }
            "ListDeadLetterSourceQueues" => {
                let target = format!(":{}\\\"", url().rsplit('/').next().unwrap());
                let policies = self.policies.lock().unwrap();
                reply["queueUrls"] =
                    policies.iter().filter(|it| it.1.contains(&target)).map(|it| &**it.0).collect();
            }
            "GetQueueAttributes" => {
                reply["Attributes"][RETENTION] =
                    retention.get(&url()).cloned().unwrap_or(DEFAULT_RETENTION.into())
            }
            _ => {}
        }
    }
}

fn attributes(entry: &Value) -> impl Iterator<Item = (&String, &Value)> {
    entry["MessageAttributes"].as_object().into_iter().flatten()
}

fn size(entry: &Value) -> usize {
    let length = |text: &Value| text.as_str().map_or(0, str::len);
    let of_attribute = |(name, it): (&String, &Value)| {
        let binary =
            it["BinaryValue"].as_str().map_or(0, |text| text.trim_end_matches('=').len() * 3 / 4);
        name.len() + length(&it["DataType"]) + length(&it["StringValue"]) + binary
    };
    length(&entry["MessageBody"]) + attributes(entry).map(of_attribute).sum::<usize>()
}
