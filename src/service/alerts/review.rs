//! What only the archive can tell: which messages a retry rule leaves open, and which dead letters
//! without a replay's headers are replays all the same.
//!
//! A review is due only while such messages are about, so an idle daemon asks the store nothing.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use super::event::{GaveUp, Why};
use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::journal::{ActId, Journal, Kind};
use crate::archive::record::Place;
use crate::config::{Config, RetryRule, RetryRules};
use crate::message::signature::Signature;
use crate::replay::retry::{Standing, Survey};
use crate::replay::{Linker, Scope};
use crate::search::{Cause, Hit};

/// Replays that began longer ago are not looked for among the dead letters.
const REPLAYS_WATCHED_FOR: SignedDuration = SignedDuration::from_hours(24);
/// A batch can be stored this long after the time in its name.
const UPLOAD_SLACK: SignedDuration = SignedDuration::from_mins(5);

type CauseKey = (Place, Option<Signature>);

/// Messages that came back or, with `gave_up`, that need a person.
pub struct Finding {
    pub cause: Arc<Cause>,
    pub messages: u64,
    pub gave_up: Option<GaveUp>,
}

pub struct Review {
    rules: RetryRules,
    scope: Scope,
    grace: Duration,
    quiet_after: Duration,
    journal: Journal,
    pub due_at: Option<Timestamp>,
    /// When the first batch was archived that may hide a return and has not been looked at.
    unlinked_since: Option<Timestamp>,
    /// The returns that were announced lately, since looks overlap.
    returned: HashMap<RecordId, Timestamp>,
    /// The newest message that each announcement covered, and when that was made.
    announced: HashMap<(CauseKey, Why), (Timestamp, Timestamp)>,
}

/// The messages of one cause that a rule covers.
struct Covered<'a> {
    cause: Arc<Cause>,
    rule: &'a str,
    /// When a replay last worked on any of them.
    tried_at: Timestamp,
    /// How many there are, and when the newest was archived.
    left: HashMap<Why, (u64, Timestamp)>,
}

impl Review {
    pub fn new(config: &Config) -> Self {
        Review {
            rules: config.retry.clone(),
            scope: Scope::of(config),
            grace: config.alerts.retry_grace,
            quiet_after: config.alerts.quiet_after,
            journal: Journal::default(),
            // An earlier daemon may have kept quiet about messages that are still open.
            due_at: (!config.retry.0.is_empty()).then(Timestamp::now),
            unlinked_since: None,
            returned: HashMap::default(),
            announced: HashMap::default(),
        }
    }

    pub fn schedule(&mut self) {
        self.schedule_at(Timestamp::MIN);
    }

    /// For a batch that may hold replays without their headers.
    pub fn look_for_returns(&mut self, archived_at: Timestamp) {
        self.unlinked_since =
            Some(self.unlinked_since.map_or(archived_at, |it| it.min(archived_at)));
        self.schedule();
    }

    fn schedule_at(&mut self, time: Timestamp) {
        let time = time.max(Timestamp::now() + self.grace / 3);
        self.due_at = Some(self.due_at.map_or(time, |due| due.min(time)));
    }

    /// After an error it is due again.
    pub fn run(&mut self, archive: &Archive, mut take: impl FnMut(Finding)) -> anyhow::Result<()> {
        self.due_at = None;
        let mut review = || {
            self.journal.refresh(archive)?;
            self.find_returns(archive, &mut take)?;
            self.find_left_open(archive, &mut take)
        };
        review().inspect_err(|_| self.schedule())
    }

    fn find_returns(
        &mut self,
        archive: &Archive,
        take: &mut impl FnMut(Finding),
    ) -> anyhow::Result<()> {
        let Some(since) = self.unlinked_since else { return Ok(()) };
        let replayed_since = since - REPLAYS_WATCHED_FOR;
        if self.journal.acts().any(|act| act.kind == Kind::Replay && act.at >= replayed_since) {
            self.returned.retain(|_, archived_at| *archived_at >= since - UPLOAD_SLACK);
            let mut found = HashMap::default();
            let linker = Linker::new(archive, &self.journal, replayed_since).in_daemon(true);
            linker.for_each_since(since, |hit, link| {
                let has_headers = hit.links.as_ref().is_some_and(|links| links.previous.is_some());
                if link.is_some()
                    && !has_headers
                    && self.scope.contains(&hit.cause.place)
                    && self.rules.covering(&(&*hit.cause).into()).is_none()
                    && self.returned.insert(hit.id, hit.archived_at()).is_none()
                {
                    let new = Finding { cause: hit.cause.clone(), messages: 0, gave_up: None };
                    found.entry(key(hit)).or_insert(new).messages += 1;
                }
            })?;
            found.into_values().for_each(take);
        }
        self.unlinked_since = None;
        Ok(())
    }

    fn find_left_open(
        &mut self,
        archive: &Archive,
        take: &mut impl FnMut(Finding),
    ) -> anyhow::Result<()> {
        let (now, grace) = (Timestamp::now(), self.grace);
        let Review { rules, scope, journal, .. } = &*self;
        let active_until: HashMap<ActId, _> = (journal.acts())
            .map(|act| (act.id, act.ended_at.or(act.last_seen).unwrap_or(act.at)))
            .collect();
        let (mut causes, mut first_deadline) = (HashMap::default(), None);
        // A message can pass `max_age` within its grace, and must not slip out of sight meanwhile.
        let margin = 2 * grace;
        let survey = Survey { archive, journal, rules, scope, now, margin, is_in_daemon: true };
        let unreadable = survey.for_each(|name, rule, hit, _, standing| {
            let covered = causes.entry(key(hit)).or_insert_with(|| Covered {
                cause: hit.cause.clone(),
                rule: name,
                tried_at: Timestamp::MIN,
                left: HashMap::default(),
            });
            if standing == Standing::Settled {
                let events = journal.history(&Vec::from_iter(hit.ids()));
                let replays = events.iter().filter(|event| event.kind == Kind::Replay);
                let times = replays.filter_map(|event| active_until.get(&event.act).copied());
                covered.tried_at = times.fold(covered.tried_at, Timestamp::max);
            }
            match judge(rule, hit, standing, grace, now) {
                Ok(why) => {
                    let (messages, newest) = covered.left.entry(why).or_insert((0, Timestamp::MIN));
                    (*messages, *newest) = (*messages + 1, hit.archived_at().max(*newest));
                }
                Err(again_at) => first_deadline = first_deadline.into_iter().chain(again_at).min(),
            }
        })?;
        let (mut next, mut told) = (Vec::from_iter(first_deadline), Vec::new());
        for (key, Covered { cause, rule, tried_at, left }) in causes {
            for (why, (messages, newest)) in left.into_iter().sorted_by_key(|it| it.0) {
                let (key, gave_up) = ((key.clone(), why), GaveUp { rule: rule.to_owned(), why });
                match self.announced.get(&key) {
                    // In an outage the rule sends only a canary, and the others wait their turn.
                    _ if why == Why::NotSent && tried_at + grace > now => {
                        next.push(tried_at + grace)
                    }
                    Some(&(covered, _)) if newest <= covered => {}
                    Some(&(_, at)) if at + self.quiet_after > now => {
                        next.push(at + self.quiet_after)
                    }
                    _ => {
                        take(Finding { cause: cause.clone(), messages, gave_up: Some(gave_up) });
                        told.push((key, (newest, now)));
                    }
                }
            }
        }
        let max_age = rules.0.values().map(|rule| rule.max_age).max().unwrap_or_default();
        self.announced.retain(|_, (_, at)| *at + max_age + margin > now);
        self.announced.extend(told);
        next.into_iter().for_each(|time| self.schedule_at(time));
        unreadable.into_iter().next().map_or(Ok(()), |error| Err(error.into()))
    }
}

/// Why the message needs a person, or else when it may come to.
fn judge(
    rule: &RetryRule,
    hit: &Hit,
    standing: Standing,
    grace: Duration,
    now: Timestamp,
) -> Result<Why, Option<Timestamp>> {
    // By then even a message that was tried at once would have used all its tries.
    let overdue_at = hit.archived_at() + rule.after.iter().sum::<Duration>() + grace;
    match standing {
        Standing::GaveUp => Ok(Why::TriesUsed),
        Standing::DueAt(due_at) if now < due_at + grace => Err(Some(due_at + grace)),
        Standing::DueAt(_) if now < overdue_at => Ok(Why::NotSent),
        Standing::DueAt(_) => Ok(Why::Overdue),
        // One that was too old when it was archived was never kept quiet.
        Standing::TooOld if hit.died_at + rule.max_age >= hit.archived_at() => Ok(Why::Overdue),
        Standing::TooOld | Standing::Settled => Err(None),
    }
}

fn key(hit: &Hit) -> CauseKey {
    (hit.cause.place.clone(), hit.cause.signature)
}
