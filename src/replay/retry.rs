//! Decides which messages the `[retry.NAME]` rules send now (docs/retry.md). Sending them is a replay.
//!
//! All that it knows comes from the archive: a dead letter's links say how many tries it has had.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use jiff::Timestamp;
use serde::Serialize;

use super::not_sent::{NotSent, Reason};
use super::returns::Linker;
use super::{Addressed, Change, Options, Replayer, Scope, claim};
use crate::archive::journal::{IdSet, Journal, State};
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
use crate::config::{Failure, RetryRule, RetryRules};
use crate::message::SourceKind;
use crate::search::{Cause, Filter, Hit, Moment};

/// Where a message stands with the rule that covers it.
#[derive(Clone, Copy, PartialEq)]
pub enum Standing {
    /// Replayed or dismissed.
    Settled,
    /// It is due from this time on.
    DueAt(Timestamp),
    GaveUp,
    TooOld,
}

/// A look at the recent messages that the rules cover.
pub struct Survey<'a> {
    pub archive: &'a Archive,
    pub journal: &'a Journal,
    pub rules: &'a RetryRules,
    pub scope: &'a Scope,
    pub now: Timestamp,
    /// How far beyond `max_age` it looks, to see what has become too old.
    pub margin: Duration,
    /// See [`crate::search::Search::in_daemon`].
    pub is_in_daemon: bool,
}

/// The open messages of one rule.
#[derive(Debug, Default, Serialize)]
pub struct Backlog {
    pub due: u64,
    pub waiting: u64,
    pub next_due_at: Option<Timestamp>,
    pub gave_up: u64,
    #[serde(skip)]
    retry: Retry,
}

/// What makes a replay a retry.
#[derive(Clone, Debug, Default)]
pub struct Retry {
    pub rule: String,
    pub due: IdSet,
    /// When each [`identity`] was first replayed.
    replayed: HashMap<u64, Timestamp>,
    /// Those that are due as first deaths.
    unlinked: IdSet,
}

impl<'a> From<&'a Cause> for Failure<'a> {
    fn from(cause: &'a Cause) -> Self {
        Failure {
            origin_queue: cause.origin_queue.as_deref(),
            reason: cause.reason.as_deref(),
            exception: cause.exception.as_deref(),
            signature: cause.signature,
        }
    }
}

impl<'a> Survey<'a> {
    /// It searches only as far back as the longest `max_age`. Returns what could not be read.
    pub fn for_each(
        &self,
        mut take: impl FnMut(&'a str, &'a RetryRule, &Hit, u32, Standing),
    ) -> anyhow::Result<Vec<ReadError>> {
        let rules = || self.rules.0.values();
        let Some(max_age) = rules().map(|rule| rule.max_age).max() else { return Ok(Vec::new()) };
        // No try comes later than this after the one before it, so this far back lies every chain.
        let chain = rules().map(|rule| rule.max_age * (rule.after.len() as u32 + 1)).max();
        let linker = Linker::new(self.archive, self.journal, self.now - chain.unwrap_or_default());
        linker.in_daemon(self.is_in_daemon).for_each_since(
            self.now - max_age - self.margin,
            |hit, link| {
                let covering = self.rules.covering(&(&*hit.cause).into());
                let Some((name, rule)) = covering.filter(|_| self.scope.contains(&hit.cause.place))
                else {
                    return;
                };
                let tries = link.map_or(0, |link| link.replays);
                let standing = match rule.after.get(tries as usize) {
                    _ if hit.state != State::Open => Standing::Settled,
                    None => Standing::GaveUp,
                    Some(_) if hit.died_at + rule.max_age < self.now => Standing::TooOld,
                    Some(&delay) => Standing::DueAt(hit.archived_at() + delay),
                };
                take(name, rule, &hit, tries, standing);
            },
        )
    }
}

impl Replayer {
    /// By the name of the rule, and the objects that may hold further messages.
    pub fn backlogs<'r>(
        &self,
        rules: &'r RetryRules,
    ) -> anyhow::Result<(BTreeMap<&'r str, Backlog>, Vec<ReadError>)> {
        let mut journal = Journal::default();
        claim::refresh(&self.archive, &mut journal)?;
        let (archive, scope, now) = (&self.archive, &self.scope, Timestamp::now());
        let mut all = BTreeMap::from_iter(rules.0.keys().map(|name| (&**name, Backlog::default())));
        let survey = Survey {
            archive,
            journal: &journal,
            rules,
            scope,
            now,
            margin: Duration::ZERO,
            is_in_daemon: false,
        };
        let unreadable = survey.for_each(|name, _, hit, tries, standing| {
            let Some(backlog) = all.get_mut(name) else { return };
            match standing {
                Standing::DueAt(time) if time <= now => {
                    backlog.due += 1;
                    backlog.retry.due.insert(hit.id);
                    if tries == 0 {
                        backlog.retry.unlinked.insert(hit.id);
                    }
                }
                Standing::DueAt(time) => {
                    backlog.waiting += 1;
                    backlog.next_due_at = Some(backlog.next_due_at.map_or(time, |it| it.min(time)));
                }
                Standing::GaveUp => backlog.gave_up += 1,
                Standing::Settled => backlog.retry.note_replays(&journal, hit),
                Standing::TooOld => {}
            }
        })?;
        Ok((all, unreadable))
    }
}

impl Backlog {
    /// The replay that sends what is due.
    pub fn replay(&self, name: &str, rule: &RetryRule) -> (Filter, Options) {
        let oldest = self.retry.due.batches().next().map(|batch| Moment(batch.time()));
        let options = Options {
            retry: Some(Arc::new(Retry { rule: name.to_owned(), ..self.retry.clone() })),
            canary: Some(NonZeroU64::MIN),
            canary_wait: rule.canary_wait,
            rate: Some(rule.rate),
            ..Options::default()
        };
        (Filter { archived_since: oldest, ..Filter::default() }, options)
    }
}

impl Retry {
    fn note_replays(&mut self, journal: &Journal, hit: &Hit) {
        let Some(identity) = identity(hit) else { return };
        let events = journal.history(&Vec::from_iter(hit.ids()));
        if let Some(replay) = events.iter().find(|event| event.to.is_some()) {
            let first = self.replayed.entry(identity).or_insert(replay.at);
            *first = replay.at.min(*first);
        }
    }

    /// A consumer that parks a new message in place of the failed one drops the replay's headers.
    /// Each of its deaths would look like the first, and be retried for ever.
    pub(super) fn lost_link(&self, hit: &Hit) -> Option<NotSent> {
        let replayed_at = self.replayed.get(&identity(hit)?)?;
        (self.unlinked.contains(hit.id) && *replayed_at <= hit.archived_at()).then(|| {
            Reason::Unlinked
                .because("it has the message id of an earlier replay, but not its headers")
        })
    }
}

/// Only RabbitMQ's message ids say which message it is: Kafka's keys repeat, and SQS gives new ones.
fn identity(hit: &Hit) -> Option<u64> {
    let id =
        hit.message_id.as_deref().filter(|_| hit.cause.place.source == SourceKind::RabbitMq)?;
    Some(FixedState::default().hash_one((&hit.cause.place, &hit.cause.origin_queue, id)))
}

/// Holds back a message whose next death would look like a first one.
pub(super) fn check_linkable(record: &Record, addressed: &Addressed) -> Result<(), NotSent> {
    let is_unwrapped = addressed.changes.iter().any(|it| matches!(it, Change::Unwrapped(_)));
    let is_linked_by_body = addressed.unique_id.is_some()
        || is_unwrapped && record.place.source == SourceKind::RabbitMq;
    if is_linked_by_body && record.message.body.inline().is_none() {
        let cause = "only its body would link a second death to it, and that is too large to index";
        return Err(Reason::Unlinked.because(cause));
    }
    Ok(())
}
