//! What SQS says about one queue.

use std::collections::HashMap;
use std::time::Duration;

use aws_sdk_sqs::types::QueueAttributeName as Name;
use serde_json::Value;

/// SQS's counts are approximate, and lag by up to a minute.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Counts {
    /// With those that are delayed.
    pub waiting: u64,
    pub in_flight: u64,
}

#[derive(Clone, Debug)]
pub struct QueueState {
    pub url: String,
    pub arn: String,
    pub counts: Counts,
    pub visibility_timeout: Duration,
    pub retention: Option<Duration>,
    pub max_message_bytes: usize,
    pub redrive: Option<Redrive>,
}

#[derive(Clone, Debug)]
pub struct Redrive {
    pub dlq_arn: String,
    pub max_receives: u32,
}

impl Counts {
    pub fn total(self) -> u64 {
        self.waiting + self.in_flight
    }
}

impl QueueState {
    /// `None` without the counts, since a queue must never be taken for empty by mistake.
    pub fn new(url: &str, attributes: &HashMap<Name, String>) -> Option<Self> {
        let number = |name| attributes.get(&name).and_then(|text| text.parse::<u64>().ok());
        let waiting = number(Name::ApproximateNumberOfMessages)?
            + number(Name::ApproximateNumberOfMessagesDelayed)?;
        let in_flight = number(Name::ApproximateNumberOfMessagesNotVisible)?;
        Some(QueueState {
            url: url.to_owned(),
            arn: attributes.get(&Name::QueueArn)?.clone(),
            counts: Counts { waiting, in_flight },
            visibility_timeout: Duration::from_secs(number(Name::VisibilityTimeout)?),
            retention: number(Name::MessageRetentionPeriod).map(Duration::from_secs),
            max_message_bytes: number(Name::MaximumMessageSize)
                .map_or(super::MAX_BYTES, |it| it as usize),
            redrive: attributes.get(&Name::RedrivePolicy).and_then(|policy| Redrive::parse(policy)),
        })
    }
}

impl Redrive {
    fn parse(policy: &str) -> Option<Self> {
        let policy: Value = serde_json::from_str(policy).ok()?;
        // It comes back as it was set: a number or a string.
        let max_receives = policy["maxReceiveCount"].to_string().trim_matches('"').parse();
        Some(Redrive {
            dlq_arn: policy["deadLetterTargetArn"].as_str()?.to_owned(),
            max_receives: max_receives.unwrap_or(10),
        })
    }
}
