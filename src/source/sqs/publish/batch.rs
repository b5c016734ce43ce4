//! Sends up to ten messages in one request, and finds out what became of each.

use aws_sdk_sqs::types::{
    MessageAttributeValue, MessageSystemAttributeNameForSends, MessageSystemAttributeValue,
    SendMessageBatchRequestEntry,
};

use crate::message::sqs::{DEDUPLICATION_ID, Fields, GROUP_ID, TRACE_HEADER};
use crate::source::sqs::account::{Account, pause_after};
use crate::source::sqs::checksum::Checksums;
use crate::source::sqs::error::{Error, ErrorKind};

const ACTION: &str = "SendMessage";
const ATTEMPTS: u32 = 6;

pub struct Content {
    pub fields: Fields,
    pub body: String,
}

/// The id that SQS gave the message.
pub type Outcome = Result<String, Error>;

impl Content {
    pub fn bytes(&self) -> usize {
        self.fields.attribute_bytes() + self.body.len()
    }

    fn entry(&self, place: usize) -> Option<SendMessageBatchRequestEntry> {
        let system = |name| self.fields.system(name).map(str::to_owned);
        let mut entry = (SendMessageBatchRequestEntry::builder().id(place.to_string()))
            .message_body(&self.body)
            .set_message_group_id(system(GROUP_ID))
            .set_message_deduplication_id(system(DEDUPLICATION_ID));
        for (name, attribute) in &self.fields.attributes {
            let value = MessageAttributeValue::builder().data_type(&attribute.data_type);
            let value = match attribute.is_binary() {
                true => value.binary_value(attribute.value.clone().into()),
                false => value.string_value(String::from_utf8_lossy(&attribute.value)),
            };
            entry = entry.message_attributes(name, value.build().ok()?);
        }
        if let Some(trace) = system(TRACE_HEADER) {
            let value =
                MessageSystemAttributeValue::builder().data_type("String").string_value(trace);
            entry = entry.message_system_attributes(
                MessageSystemAttributeNameForSends::AwsTraceHeader,
                value.build().ok()?,
            );
        }
        entry.build().ok()
    }

    /// Whether sending it again cannot make a duplicate.
    fn may_retry_after(&self, error: &Error) -> bool {
        error.kind == ErrorKind::Busy
            || error.is_transient() && self.fields.system(DEDUPLICATION_ID).is_some()
    }
}

/// One outcome for each of `contents`.
pub async fn send(account: &Account, url: &str, contents: &[&Content]) -> Vec<Outcome> {
    let mut outcomes = match request(account, url, contents).await {
        // One bad message can get its whole batch refused.
        Err(error) if error.kind == ErrorKind::Invalid && contents.len() > 1 => {
            let mut outcomes = Vec::new();
            for &content in contents {
                outcomes.extend(Box::pin(send(account, url, &[content])).await);
            }
            return outcomes;
        }
        result => result.unwrap_or_else(|error| vec![Err(error); contents.len()]),
    };
    for failures in 1..ATTEMPTS {
        let is_due = |&at: &usize| {
            outcomes[at].as_ref().is_err_and(|error| contents[at].may_retry_after(error))
        };
        let due = Vec::from_iter((0..contents.len()).filter(is_due));
        if due.is_empty() {
            break;
        }
        pause_after(failures).await;
        let again =
            request(account, url, &Vec::from_iter(due.iter().map(|&at| contents[at]))).await;
        for (&at, outcome) in
            due.iter().zip(again.unwrap_or_else(|error| vec![Err(error); due.len()]))
        {
            // A send that may have arrived stays in doubt, whatever a later one is refused for.
            let is_in_doubt =
                outcomes[at].as_ref().is_err_and(|error| error.kind == ErrorKind::Unanswered);
            if outcome.is_ok() || !is_in_doubt {
                outcomes[at] = outcome;
            }
        }
    }
    outcomes
}

async fn request(
    account: &Account,
    url: &str,
    contents: &[&Content],
) -> Result<Vec<Outcome>, Error> {
    let entries = contents.iter().enumerate().filter_map(|(place, content)| content.entry(place));
    let entries = Some(entries.collect());
    let request = account.client().await.send_message_batch().queue_url(url).set_entries(entries);
    let reply = account.send(ACTION, Box::pin(request.send())).await?;
    let outcome = |(place, content): (usize, &&Content)| {
        let id = place.to_string();
        if let Some(failed) = reply.failed.iter().find(|entry| entry.id == id) {
            return Err(Error::of_entry(failed, ACTION));
        }
        let taken = reply.successful.iter().find(|entry| entry.id == id);
        let taken = taken.ok_or_else(|| Error::unanswered("the reply leaves it out"))?;
        let sums = Checksums::of(&content.fields, content.body.as_bytes());
        match sums.are(Some(&taken.md5_of_message_body), taken.md5_of_message_attributes()) {
            true => Ok(taken.message_id.clone()),
            false => {
                Err(Error::unanswered("SQS reports other MD5 sums than those of what was sent"))
            }
        }
    };
    Ok(contents.iter().enumerate().map(outcome).collect())
}
