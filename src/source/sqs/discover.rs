//! Finds the queues to drain. Receiving takes a message from everybody else, so a pattern takes only
//! the queues that another queue dead-letters into.

use std::sync::Arc;
use std::time::Instant;

use super::account::{Account, RUNTIME, name_in_url};
use super::error::{Error, ErrorKind};
use crate::archive::record::Place;
use crate::config::{Config, SqsConfig};
use crate::message::{Site, SourceKind};

/// Each request is billed, and a new DLQ keeps its messages for days. So SQS is asked only once in
/// this many of `drain.discovery_interval`.
const INTERVALS_BETWEEN_LISTINGS: u32 = 20;

pub struct Discovery {
    /// As it was at the start, because a reload may not change it.
    environment: String,
    account: Arc<Account>,
    /// The DLQs that matched last; else why none ever has.
    found: Result<Vec<String>, String>,
    /// When the patterns were last matched without an error, and which they were.
    matched: Option<(Instant, SqsConfig)>,
}

impl Discovery {
    pub fn all(config: &Config) -> Vec<Self> {
        let discovery = |account| Discovery {
            environment: config.environment.clone(),
            account,
            found: Err("still looking".to_owned()),
            matched: None,
        };
        Account::all(config).map(discovery).collect()
    }

    pub fn places(&self, config: &Config) -> Vec<Place> {
        let Some(section) = config.sqs.get(&self.account.name) else { return Vec::new() };
        let found =
            self.found.iter().flatten().map(String::as_str).filter(|it| section.selects(it));
        let place =
            |queue| Place::named(SourceKind::Sqs, [&self.environment, &self.account.name, queue]);
        section.queues.names().chain(found).map(place).collect()
    }

    /// The section, and why its patterns have never been matched.
    pub fn undiscovered(&self, config: &Config) -> Option<(Site, String)> {
        self.with_patterns(config)?;
        Some(((SourceKind::Sqs, self.account.name.clone()), self.found.as_ref().err()?.clone()))
    }

    /// `None` if the section has no patterns.
    pub fn refresh(&mut self, config: &Config) -> Option<Result<(), String>> {
        let section = self.with_patterns(config)?;
        let lifetime = config.drain().ok()?.discovery_interval * INTERVALS_BETWEEN_LISTINGS;
        if self.matched.as_ref().is_some_and(|(at, old)| old == section && at.elapsed() < lifetime)
        {
            return Some(Ok(()));
        }
        let result = RUNTIME.block_on(self.match_patterns(section)).map_err(|error| error.text);
        if let (Err(error), Err(shown)) = (&result, &mut self.found) {
            shown.clone_from(error);
        }
        self.matched = result.is_ok().then(|| (Instant::now(), section.clone()));
        Some(result)
    }

    /// A queue that cannot be asked about stays as it was, and holds up no other.
    async fn match_patterns(&mut self, section: &SqsConfig) -> Result<(), Error> {
        let (mut found, mut result) = (Vec::new(), Ok(()));
        for url in self.account.queues().await? {
            let name = name_in_url(&url);
            if !section.selects(name) || section.queues.has_name(name) {
                continue;
            }
            let is_dlq = match self.account.sources(&url).await {
                Ok(sources) => !sources.is_empty(),
                Err(error) if error.kind == ErrorKind::Missing => false,
                Err(error) => {
                    result = Err(Error { text: format!("{name}: {error}"), ..error });
                    self.found.iter().flatten().any(|known| known == name)
                }
            };
            found.extend(is_dlq.then(|| name.to_owned()));
        }
        if result.is_ok() && found.is_empty() && self.found != Ok(Vec::new()) {
            tracing::warn!(
                vhost = self.account.name,
                "the patterns match no queue that another dead-letters into; see `dlq-sink check`"
            );
        }
        if result.is_ok() || !found.is_empty() {
            self.found = Ok(found);
        }
        result
    }

    fn with_patterns<'a>(&self, config: &'a Config) -> Option<&'a SqsConfig> {
        config.sqs.get(&self.account.name).filter(|section| section.queues.has_wildcards())
    }
}
