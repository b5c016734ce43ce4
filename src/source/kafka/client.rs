//! Makes librdkafka's clients from a `[kafka.NAME]` section.

use std::sync::{Arc, Mutex, PoisonError};

use rdkafka::client::OAuthToken;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, ClientContext};

use super::oauth::TokenSource;
use crate::config::{Config, ConfigError, FIXED_OPTIONS, KafkaConfig};

/// `options` may change these.
const DEFAULTS: [(&str, &str); 15] = [
    ("client.id", "dlq-sink"),
    ("socket.keepalive.enable", "true"),
    // A new client waits half of this between its first connections. After a failure it doubles.
    ("reconnect.backoff.ms", "20"),
    ("reconnect.backoff.max.ms", "2000"),
    // So that a new topic or partition is noticed soon.
    ("topic.metadata.refresh.interval.ms", "10000"),
    // After a crash, the partitions wait this long for a new owner.
    ("session.timeout.ms", "10000"),
    ("heartbeat.interval.ms", "1000"),
    // Fetched records wait in memory that the daemon's budget does not count.
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.max.bytes", "8388608"),
    ("fetch.queue.backoff.ms", "10"),
    ("fetch.wait.max.ms", "250"),
    ("linger.ms", "1"),
    // The broker refuses a batch whole if it is over the topic's limit.
    ("batch.size", "131072"),
    // The limit counts compressed bytes, and the original may have needed that.
    ("compression.type", "lz4"),
    ("message.timeout.ms", "60000"),
];

/// A section, with its secrets read.
#[derive(Clone)]
pub struct Cluster {
    pub name: String,
    pub config: KafkaConfig,
    options: ClientConfig,
    tokens: Option<Arc<TokenSource>>,
}

/// What librdkafka calls back into, with `T` for what is particular to a consumer or a producer.
pub struct Context<T> {
    pub role: T,
    tokens: Option<Arc<TokenSource>>,
    last_error: Mutex<Option<String>>,
}

impl Cluster {
    pub fn all(config: &Config) -> Result<Vec<Self>, ConfigError> {
        let cluster =
            |(name, section)| Cluster::new(name, section).map_err(|problem| config.error(problem));
        config.kafka.iter().map(cluster).collect()
    }

    fn new(name: &String, config: &KafkaConfig) -> Result<Self, String> {
        let mut given = config.options.clone();
        given.extend(config.user(name)?.map(|user| ("sasl.username".to_owned(), user)));
        let password = config.password(name)?;
        let tokens = TokenSource::take(config, &mut given, password.as_deref())
            .map_err(|problem| format!("kafka.{name}: {problem}"))?;
        let mut options = ClientConfig::new();
        options.set_log_level(RDKafkaLogLevel::Info);
        options.extend(DEFAULTS.map(|(key, value)| (key.to_owned(), value.to_owned())));
        if tokens.is_some() {
            options.set("security.protocol", "SASL_SSL").set("sasl.mechanism", "OAUTHBEARER");
        }
        // librdkafka has two names for these, and would take whichever it sees last.
        let aliases = [
            ("sasl.mechanisms", "sasl.mechanism"),
            ("compression.codec", "compression.type"),
            ("queue.buffering.max.ms", "linger.ms"),
            ("delivery.timeout.ms", "message.timeout.ms"),
        ];
        for (key, value) in given {
            options.set(
                aliases.iter().find(|alias| alias.0 == key).map_or(&*key, |alias| alias.1),
                value,
            );
        }
        options.extend(FIXED_OPTIONS.map(|(key, value)| (key.to_owned(), value.to_owned())));
        options.set("bootstrap.servers", config.bootstrap.join(","));
        if let Some(password) = password.filter(|_| tokens.is_none()) {
            options.set("sasl.password", password);
        }
        // The library's own text would quote the value, which may be a secret.
        if let Err(KafkaError::ClientConfig(_, problem, key, _)) = options.create_native_config() {
            return Err(format!("kafka.{name}.options: {key}: {problem}"));
        }
        Ok(Cluster {
            name: name.clone(),
            config: config.clone(),
            options,
            tokens: tokens.map(Arc::new),
        })
    }

    /// `more` are options that the section's own may change.
    pub fn connect<C, T>(&self, role: T, more: &[(&str, &str)]) -> Result<C, String>
    where
        C: rdkafka::config::FromClientConfigAndContext<Context<T>>,
        T: Send + Sync,
    {
        let mut options = self.options.clone();
        for (key, value) in more.iter().filter(|(key, _)| self.options.get(key).is_none()) {
            options.set(*key, *value);
        }
        let context = Context { role, tokens: self.tokens.clone(), last_error: Mutex::default() };
        options.create_with_context(context).map_err(|error| error.to_string())
    }

    /// For asking where a partition ends. Dead letters behind an open transaction are a backlog too.
    pub fn seeing_open_transactions(&self) -> Self {
        let mut cluster = self.clone();
        cluster.options.set("isolation.level", "read_uncommitted");
        cluster
    }

    pub fn address(&self) -> String {
        self.config.bootstrap.join(",")
    }
}

impl<T> Context<T> {
    /// Why the last connection failed. A request that times out does not say.
    pub fn take_error(&self) -> Option<String> {
        self.last_error.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}

impl<T: Send + Sync> ClientContext for Context<T> {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn log(&self, _: RDKafkaLogLevel, facility: &str, text: &str) {
        tracing::debug!(facility, text, "librdkafka");
        // A broker that just hangs up, as after a wrong `security.protocol`, is only logged.
        if facility == "FAIL" {
            let text = text.split_once("]: ").map_or(text, |(_thread, text)| text);
            let mut last = self.last_error.lock().unwrap_or_else(PoisonError::into_inner);
            last.get_or_insert_with(|| text.to_owned());
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() != Some(RDKafkaErrorCode::AllBrokersDown) {
            *self.last_error.lock().unwrap_or_else(PoisonError::into_inner) =
                Some(reason.to_owned());
        }
    }

    fn generate_oauth_token(
        &self,
        _: Option<&str>,
    ) -> Result<OAuthToken, Box<dyn std::error::Error>> {
        Ok(self.tokens.as_ref().ok_or("no source of tokens is set")?.token()?)
    }
}
