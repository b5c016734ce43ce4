//! The requests that drain one queue.

use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use aws_sdk_sqs::types::{
    self, BatchResultErrorEntry, ChangeMessageVisibilityBatchRequestEntry,
    DeleteMessageBatchRequestEntry, MessageSystemAttributeName,
};
use itertools::Itertools;
use tokio::sync::OnceCell;

use super::flow::protocol::{Counts, Delivery, Entry, Outcome};
use super::reply_budget::Room;
use crate::drain::{Received, Shared};
use crate::message::sqs::{self, Attribute, Fields};
use crate::message::{Body, Envelope, Message};
use crate::source::sqs::account::{Account, name_in_url};
use crate::source::sqs::checksum::Checksums;
use crate::source::sqs::error::{Error, ErrorKind};

/// What a message takes in memory beside its attributes and its body.
const OVERHEAD_BYTES: u64 = 1500;
const SOURCES_LIFETIME: Duration = Duration::from_secs(60);
const MAX_SUSPECTS: usize = 100_000;

/// What became of each entry, and why any is to be tried again.
pub type Outcomes = (Vec<(u64, Outcome)>, Option<Error>);

pub struct Queue {
    account: Arc<Account>,
    name: String,
    shared: Arc<Shared>,
    url: OnceCell<String>,
    /// With when it was asked for.
    only_source: tokio::sync::Mutex<Option<(Instant, Option<String>)>>,
    /// The ids of messages that did not match their checksums, with the sums that they had.
    suspects: Mutex<HashSet<(String, Checksums)>>,
}

impl Queue {
    pub fn new(account: Arc<Account>, name: String, shared: Arc<Shared>) -> Self {
        let (url, only_source, suspects) = Default::default();
        Queue { account, name, shared, url, only_source, suspects }
    }

    async fn url(&self) -> Result<&String, Error> {
        self.url.get_or_try_init(|| Box::pin(self.account.url(&self.name))).await
    }

    fn visibility_seconds(&self) -> i32 {
        self.account.config.visibility_timeout.as_secs_f64().ceil() as i32
    }

    pub async fn counts(&self) -> Result<Counts, Error> {
        Ok(self.account.state(self.url().await?).await?.counts)
    }

    pub async fn receive(
        &self,
        most: usize,
        wait: Duration,
    ) -> Result<Vec<Delivery<Received>>, Error> {
        let room = Room::new(&self.shared);
        let request = (self.account.client().await.receive_message().queue_url(self.url().await?))
            .max_number_of_messages(most as i32)
            .wait_time_seconds(wait.as_secs() as i32)
            .visibility_timeout(self.visibility_seconds())
            .message_attribute_names("All")
            .message_system_attribute_names(MessageSystemAttributeName::All);
        let request = request.customize().interceptor(room.clone());
        let reply = self.account.send("ReceiveMessage", request.send()).await?;

        let read =
            reply.messages.into_iter().flatten().map(|message| self.read(message)).collect_vec();
        let mut messages = match sqs::is_fifo(&self.name) {
            // What follows a damaged message must not be archived before it.
            true => read.into_iter().map_while(|message| message).collect_vec(),
            false => read.into_iter().flatten().collect_vec(),
        };
        for (_, fields, _) in messages.iter_mut().filter(|it| it.1.source_arn().is_none()) {
            fields.only_source = Box::pin(self.only_source()).await;
        }
        let mut deliveries = Vec::with_capacity(messages.len());
        for (handle, fields, body) in messages {
            let bytes = (fields.attribute_bytes() * 2 + body.len()) as u64 + OVERHEAD_BYTES;
            let message = Received {
                session: Arc::default(),
                sequence: fields.sequence(),
                redelivered: fields.receive_count() != Some(1),
                message: Message {
                    envelope: Envelope::Sqs(sqs::Envelope::new(fields)),
                    body: Body::Inline(body),
                },
                files: Vec::new(),
                _memory: self.shared.take_memory(bytes, Duration::ZERO),
            };
            deliveries.push(Delivery { handle, bytes, message });
        }
        drop(room);
        Ok(deliveries)
    }

    /// The handle, the fields and the body. `None` if it is damaged, and so is left to come again.
    fn read(&self, message: types::Message) -> Option<(Arc<str>, Fields, Vec<u8>)> {
        let attributes = message.message_attributes.into_iter().flatten().map(|(name, it)| {
            let value = it.binary_value.map(Vec::from).or(it.string_value.map(Vec::from));
            (name, Attribute { data_type: it.data_type, value: value.unwrap_or_default() })
        });
        let system = message.attributes.into_iter().flatten();
        let fields = Fields {
            message_id: message.message_id?,
            attributes: attributes.collect(),
            system_attributes: system
                .map(|(name, value)| (name.as_str().to_owned(), value))
                .collect(),
            only_source: None,
        };
        let body = message.body.unwrap_or_default().into_bytes();
        let sums = Checksums::of(&fields, &body);
        let is_intact =
            sums.are(message.md5_of_body.as_deref(), message.md5_of_message_attributes.as_deref());
        (is_intact || self.came_alike_before(&fields.message_id, sums)).then_some((
            message.receipt_handle?.into(),
            fields,
            body,
        ))
    }

    /// Damage on the way does not repeat itself. So the same bytes twice are what SQS holds, and
    /// refusing them would leave them to expire.
    fn came_alike_before(&self, message_id: &str, sums: Checksums) -> bool {
        let mut suspects = self.suspects.lock().unwrap_or_else(PoisonError::into_inner);
        if suspects.len() >= MAX_SUSPECTS {
            suspects.clear();
        }
        let is_known = !suspects.insert((message_id.to_owned(), sums));
        let fate = if is_known {
            "it came alike twice, so it is archived"
        } else {
            "it is left to come again"
        };
        let (vhost, dlq) = (&self.account.name, &self.name);
        tracing::warn!(vhost, dlq, message_id, "a message does not match its MD5 sums; {fate}");
        is_known
    }

    async fn only_source(&self) -> Option<String> {
        let mut known = self.only_source.lock().await;
        if known.as_ref().is_none_or(|(at, _)| at.elapsed() >= SOURCES_LIFETIME) {
            let sources = match self.account.sources(self.url().await.ok()?).await {
                Ok(sources) => sources,
                Err(error) => {
                    let (vhost, dlq) = (&self.account.name, &self.name);
                    tracing::warn!(vhost, dlq, %error, "messages that name no source queue are archived without an origin");
                    // Only a refusal is remembered.
                    (error.kind == ErrorKind::Forbidden).then(Vec::new)?
                }
            };
            let only = sources.iter().exactly_one().ok().map(|url| name_in_url(url).to_owned());
            *known = Some((Instant::now(), only));
        }
        known.as_ref()?.1.clone()
    }

    pub async fn delete(&self, entries: &[Entry]) -> Outcomes {
        let action = "DeleteMessage";
        let batch = entries.iter().flat_map(|(number, handle)| {
            DeleteMessageBatchRequestEntry::builder()
                .id(number.to_string())
                .receipt_handle(&**handle)
                .build()
        });
        let batch = batch.collect();
        let reply = async {
            let request =
                self.account.client().await.delete_message_batch().queue_url(self.url().await?);
            let reply = self.account.send(action, request.set_entries(Some(batch)).send()).await?;
            Ok((reply.successful.into_iter().map(|entry| entry.id).collect(), reply.failed))
        };
        outcomes(entries, reply.await, action)
    }

    pub async fn extend(&self, entries: &[Entry]) -> Outcomes {
        let action = "ChangeMessageVisibility";
        let batch = entries.iter().flat_map(|(number, handle)| {
            let entry = ChangeMessageVisibilityBatchRequestEntry::builder().id(number.to_string());
            entry.receipt_handle(&**handle).visibility_timeout(self.visibility_seconds()).build()
        });
        let batch = batch.collect();
        let reply = async {
            let request = self
                .account
                .client()
                .await
                .change_message_visibility_batch()
                .queue_url(self.url().await?);
            let reply = self.account.send(action, request.set_entries(Some(batch)).send()).await?;
            Ok((reply.successful.into_iter().map(|entry| entry.id).collect(), reply.failed))
        };
        outcomes(entries, reply.await, action)
    }
}

/// `reply` has the ids of the entries that succeeded, and those that failed.
fn outcomes(
    entries: &[Entry],
    reply: Result<(Vec<String>, Vec<BatchResultErrorEntry>), Error>,
    action: &str,
) -> Outcomes {
    let (done, failed) = match reply {
        Ok(reply) => reply,
        Err(error) => {
            return (entries.iter().map(|it| (it.0, Outcome::TryAgain)).collect(), Some(error));
        }
    };
    let mut trouble = None;
    let outcomes = entries.iter().map(|(number, _)| {
        let id = number.to_string();
        let error =
            failed.iter().find(|entry| entry.id == id).map(|it| Error::of_entry(it, action));
        let outcome = match error {
            None if done.contains(&id) => Outcome::Done,
            Some(error) if error.kind == ErrorKind::Invalid => Outcome::Expired,
            error => {
                trouble =
                    error.or_else(|| Some(Error::unanswered("the reply leaves out an entry")));
                Outcome::TryAgain
            }
        };
        (*number, outcome)
    });
    (outcomes.collect(), trouble)
}
