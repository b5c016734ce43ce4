//! Decides which messages the `[retry.NAME]` rules send now (docs/retry.md). Sending them is a replay.
//!
//! All that it knows comes from the archive: a dead letter's links say how many tries it has had.

use std::collections::BTreeMap;

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use super::likeness::like_a_replay;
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
    /// Archived within `max_age`, but dead for longer.
    pub too_old: u64,
    #[serde(skip)]
    retry: Retry,
}

/// What makes a replay a retry.
#[derive(Clone, Debug, Default)]
pub struct Retry {
    pub rule: String,
    pub due: IdSet,
    /// Those that are due as first deaths, and are like an earlier replay.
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
        let Some(max_age) = self.rules.0.values().map(|rule| rule.max_age).max() else {
            return Ok(Vec::new());
        };
        self.linker().for_each_since(self.now - max_age - self.margin, |hit, link| {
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
            take(name, rule, hit, tries, standing);
        })
    }

    fn linker(&self) -> Linker<'a> {
        // No try comes later than this after the one before it, so this far back lies every chain.
        let chain = |rule: &RetryRule| rule.max_age * (rule.after.len() as u32 + 1);
        let since = self.now - self.rules.0.values().map(chain).max().unwrap_or_default();
        Linker::new(self.archive, self.journal, since).in_daemon(self.is_in_daemon)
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
        let mut first_deaths = Vec::new();
        let mut unreadable = survey.for_each(|name, _, hit, tries, standing| {
            let Some(backlog) = all.get_mut(name) else { return };
            match standing {
                Standing::DueAt(time) if time <= now => {
                    backlog.due += 1;
                    backlog.retry.due.insert(hit.id);
                    first_deaths.extend((tries == 0).then(|| hit.clone()));
                }
                Standing::DueAt(time) => {
                    backlog.waiting += 1;
                    backlog.next_due_at = Some(backlog.next_due_at.map_or(time, |it| it.min(time)));
                }
                Standing::GaveUp => backlog.gave_up += 1,
                Standing::TooOld => backlog.too_old += 1,
                Standing::Settled => {}
            }
        })?;
        let unlinked = like_a_replay(archive, &survey.linker(), first_deaths, &mut unreadable)?;
        all.values_mut().for_each(|backlog| backlog.retry.unlinked = unlinked.clone());
        Ok((all, unreadable.into_iter().unique_by(ToString::to_string).collect()))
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
    pub(super) fn lost_link(&self, hit: &Hit) -> Option<NotSent> {
        let cause = "it is like a message that was replayed, but lacks the replay's headers";
        self.unlinked.contains(hit.id).then(|| Reason::Unlinked.because(cause))
    }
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
