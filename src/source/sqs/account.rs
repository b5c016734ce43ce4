//! The queues of one account in one region, and the questions that every job asks about them.

use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_sqs::Client;
use aws_sdk_sqs::config::StalledStreamProtectionConfig;
use aws_sdk_sqs::config::http::HttpResponse;
use aws_sdk_sqs::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_sqs::types::QueueAttributeName;
use tokio::runtime::Runtime;
use tokio::sync::OnceCell;

use super::error::Error;
use super::queue_state::QueueState;
use crate::backoff::backoff;
use crate::config::{Config, SqsConfig};
use crate::store::aws_settings;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A long poll takes 20 s of it.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(45);
/// Without a page size, SQS lists 1,000 queues and gives no token for the rest.
const PAGE_SIZE: i32 = 1000;
const RETRY: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(2)];
const QUESTION_ATTEMPTS: u32 = 3;

/// The requests mostly wait, so one thread serves all sections.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder
        .worker_threads(1)
        .thread_name("sqs")
        .enable_all()
        .build()
        .expect("a thread can be started")
});

pub struct Account {
    /// Of its section.
    pub name: String,
    pub config: SqsConfig,
    client: OnceCell<Client>,
    first_credentials_error: OnceLock<String>,
}

impl Account {
    /// Makes no connection yet.
    pub fn all(config: &Config) -> impl Iterator<Item = Arc<Self>> {
        config.sqs.iter().map(|(name, config)| {
            Arc::new(Account {
                name: name.clone(),
                config: config.clone(),
                client: OnceCell::new(),
                first_credentials_error: OnceLock::new(),
            })
        })
    }

    /// The endpoint or the region, for people.
    pub fn address(&self) -> String {
        let resolved = || Some(self.client.get()?.config().region()?.to_string());
        let region = self.config.region.clone().or_else(resolved);
        self.config.endpoint.clone().or(region).unwrap_or_else(|| "AWS".to_owned())
    }

    /// It never retries, because only the caller knows whether that is safe.
    pub async fn client(&self) -> &Client {
        let connect = || async {
            let SqsConfig { region, endpoint, .. } = &self.config;
            let shared = aws_settings(region.clone(), endpoint.as_deref()).await;
            let mut builder = aws_sdk_sqs::config::Builder::from(&shared)
                .retry_config(RetryConfig::disabled())
                .timeout_config(TimeoutConfig::builder().connect_timeout(CONNECT_TIMEOUT).build())
                .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
            if let Some(endpoint) = endpoint {
                builder = builder.endpoint_url(endpoint);
            }
            Client::from_conf(builder.build())
        };
        self.client.get_or_init(|| Box::pin(connect())).await
    }

    /// `action` is the permission that the request needs.
    pub async fn send<T, E: std::error::Error + ProvideErrorMetadata + 'static>(
        &self,
        action: &str,
        request: impl Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    ) -> Result<T, Error> {
        let reply = tokio::time::timeout(REQUEST_TIMEOUT, request).await;
        (reply.map_err(|_| Error::unanswered("SQS stopped answering"))?)
            .map_err(|error| Error::of_request(&error, action, &self.first_credentials_error))
    }

    /// Like [`Account::send`], for a request that changes nothing and so may be repeated.
    async fn ask<T, E, F>(&self, action: &str, request: impl Fn() -> F) -> Result<T, Error>
    where
        E: std::error::Error + ProvideErrorMetadata + 'static,
        F: Future<Output = Result<T, SdkError<E, HttpResponse>>>,
    {
        let mut failures = 0;
        loop {
            failures += 1;
            match self.send(action, Box::pin(request())).await {
                Err(error) if error.is_transient() && failures < QUESTION_ATTEMPTS => {}
                result => return result,
            }
            pause_after(failures).await;
        }
    }

    pub async fn url(&self, queue: &str) -> Result<String, Error> {
        let request = self.client().await.get_queue_url().queue_name(queue);
        let reply = self.ask("GetQueueUrl", || request.clone().send()).await?;
        reply.queue_url.ok_or_else(|| Error::unanswered("the reply has no queue's URL"))
    }

    pub async fn state(&self, url: &str) -> Result<QueueState, Error> {
        let request = self.client().await.get_queue_attributes().queue_url(url);
        let request = request.attribute_names(QueueAttributeName::All);
        let reply = self.ask("GetQueueAttributes", || request.clone().send()).await?;
        QueueState::new(url, &reply.attributes.unwrap_or_default())
            .ok_or_else(|| Error::unanswered("the reply lacks the queue's attributes"))
    }

    pub async fn state_by_name(&self, queue: &str) -> Result<QueueState, Error> {
        self.state(&self.url(queue).await?).await
    }

    /// The URL of each queue.
    pub async fn queues(&self) -> Result<Vec<String>, Error> {
        let mut request = self.client().await.list_queues().max_results(PAGE_SIZE);
        let mut urls = Vec::new();
        loop {
            let page = self.ask("ListQueues", || request.clone().send()).await?;
            urls.extend(page.queue_urls.unwrap_or_default());
            let Some(token) = page.next_token else { return Ok(urls) };
            request = request.next_token(token);
        }
    }

    /// The URLs of the first 1,000 queues whose redrive policy names this one.
    pub async fn sources(&self, url: &str) -> Result<Vec<String>, Error> {
        let request = self.client().await.list_dead_letter_source_queues().queue_url(url);
        Ok(self.ask("ListDeadLetterSourceQueues", || request.clone().send()).await?.queue_urls)
    }
}

pub async fn pause_after(failures: u32) {
    let wait = backoff(RETRY[0], RETRY[1], failures, &mut fastrand::Rng::new());
    tokio::time::sleep(wait).await;
}

pub fn name_in_url(url: &str) -> &str {
    url.rsplit('/').next().unwrap_or(url)
}
