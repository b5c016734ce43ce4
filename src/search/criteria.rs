//! A [`Filter`], checked and compiled.

use std::ops::Range;

use globset::{GlobBuilder, GlobSet};
use jiff::Timestamp;

use super::content::ContentTest;
use super::filter::{BadFilter, Filter};
use super::hit::Hit;
use crate::archive::id::RecordId;
use crate::archive::index::{Cause, Checked, Window};
use crate::archive::journal::{ActId, Journal, State};
use crate::archive::keys::QueuePath;
use crate::archive::listing::{DAY_MILLIS, midnight};
use crate::archive::record::Record;
use crate::message::SourceKind;
use crate::message::amqp::death::{REASONS, known_reason};
use crate::message::signature::Signature;

/// How far before `--archived-since` to look for the first copy of a message.
const LOOK_BACK_MILLIS: i64 = DAY_MILLIS;

pub struct Criteria {
    /// The times of death that match, in Unix seconds.
    deaths: Range<i64>,
    pub archived_since: Timestamp,
    sources: Vec<SourceKind>,
    vhost: Names,
    dlq: Names,
    origin_queue: Names,
    reasons: Vec<&'static str>,
    signatures: Vec<Signature>,
    states: Vec<State>,
    message_ids: Vec<String>,
    pub ids: Vec<RecordId>,
    pub acts: Vec<ActId>,
    /// The filters that need the message itself.
    pub content: Option<ContentTest>,
    /// See [`super::Search::in_daemon`].
    pub is_in_daemon: bool,
}

impl Criteria {
    pub fn new(filter: &Filter) -> Result<Self, BadFilter> {
        let since = filter.since.map_or(Timestamp::MIN, |time| time.0);
        let until = filter.until.map_or(Timestamp::MAX, |time| time.0);
        if since >= until {
            return Err(BadFilter(format!("--since {since:.0} is not before --until {until:.0}")));
        }
        let mut message_ids = filter.message_id.clone();
        message_ids.sort_unstable();
        Ok(Criteria {
            deaths: filter.since.map_or(i64::MIN, |_| next_second(since))..next_second(until),
            archived_since: filter.archived_since.map_or(Timestamp::MIN, |time| time.0),
            sources: filter.source.clone(),
            vhost: Names::new("--vhost", &filter.vhost)?,
            dlq: Names::new("--dlq", &filter.dlq)?,
            origin_queue: Names::new("--origin-queue", &filter.origin_queue)?,
            reasons: filter.reason.iter().map(|text| reason(text)).collect::<Result<_, _>>()?,
            signatures: filter.signature.clone(),
            states: filter.state.clone(),
            message_ids,
            ids: filter.id.clone(),
            acts: filter.act.clone(),
            content: ContentTest::new(filter)?,
            is_in_daemon: false,
        })
    }

    /// What a search must read. One to act on sees its batches in the store itself.
    pub fn window(&self, is_for_acting: bool) -> Window {
        let checked = match (is_for_acting, &self.ids[..]) {
            (false, _) => Checked::None,
            (true, []) => Checked::All,
            (true, ids) => Checked::These(ids.iter().map(|id| id.batch).collect()),
        };
        let archived_from = midnight(self.archived_since.as_millisecond() - LOOK_BACK_MILLIS);
        Window { archived_from, deaths: self.deaths.clone(), checked, with_summaries: false }
    }

    pub fn may_be_in(&self, queue: &QueuePath) -> bool {
        let has_id = self.ids.iter().any(|id| id.batch.may_be_in(queue.as_str()));
        (has_id || self.ids.is_empty())
            && (self.sources.is_empty() || self.sources.contains(&queue.source()))
            && queue.names().is_none_or(|[vhost, dlq]| {
                let admits = |names: &Names, name: &str| {
                    QueuePath::is_shortened(name) || names.admit(Some(name))
                };
                admits(&self.vhost, &vhost) && admits(&self.dlq, &dlq)
            })
    }

    /// Whether a death between these times, both included, can match.
    pub fn admits_deaths(&self, first: i64, last: i64) -> bool {
        last >= self.deaths.start && first < self.deaths.end
    }

    pub fn admits_cause(&self, cause: &Cause) -> bool {
        let is_reason = |name: &&str| cause.reason.as_deref().and_then(known_reason) == Some(name);
        self.vhost.admit(Some(&cause.place.vhost))
            && self.dlq.admit(Some(&cause.place.dlq))
            && self.origin_queue.admit(cause.origin_queue.as_deref())
            && (self.reasons.is_empty() || self.reasons.iter().any(is_reason))
            && (self.signatures.is_empty()
                || cause.signature.is_some_and(|signature| self.signatures.contains(&signature)))
    }

    /// All but the content, for a record that is in no block.
    pub fn admits_record(&self, record: &Record, journal: &Journal) -> bool {
        let (diagnosis, ids) = (record.diagnosis(), [record.id]);
        let died_at = diagnosis.died_at(record.archived_at()).as_second();
        let message_id = diagnosis.properties.message_id.map(String::from_utf8_lossy);
        self.may_be_in(&record.place.path())
            && record.archived_at() >= self.archived_since
            && self.admits_cause(&Cause::of(record, &diagnosis))
            && self.admits_deaths(died_at, died_at)
            && self.admits_message_id(message_id.as_deref())
            && (self.ids.is_empty() || self.ids.contains(&record.id))
            && self.admits_state(|| journal.state(&ids))
            && (self.acts.is_empty() || journal.is_in_any(&self.acts, &ids))
    }

    /// All but the cause, the message id and the content.
    pub fn admits_hit(&self, hit: &Hit, journal: &Journal) -> bool {
        let died_at = hit.died_at.as_second();
        self.admits_deaths(died_at, died_at)
            && self.admits_state(|| hit.state)
            && (self.archived_since == Timestamp::MIN || hit.archived_at() >= self.archived_since)
            && (self.ids.is_empty() || hit.ids().any(|id| self.ids.contains(&id)))
            && (self.acts.is_empty() || hit.ids().any(|id| journal.is_in_any(&self.acts, &[id])))
    }

    pub fn admits_state(&self, state: impl FnOnce() -> State) -> bool {
        self.states.is_empty() || self.states.contains(&state())
    }

    pub fn admits_message_id(&self, id: Option<&str>) -> bool {
        let is_wanted = |id| self.message_ids.binary_search_by(|one| one.as_str().cmp(id)).is_ok();
        self.message_ids.is_empty() || id.is_some_and(is_wanted)
    }
}

/// Times of death are whole seconds.
fn next_second(time: Timestamp) -> i64 {
    time.as_second() + i64::from(time.subsec_nanosecond() > 0)
}

/// A misspelt reason must not read as "nothing died".
fn reason(text: &str) -> Result<&'static str, BadFilter> {
    known_reason(text).ok_or_else(|| {
        BadFilter(format!("--reason {text}: the reasons are {}", REASONS.join(", ")))
    })
}

/// Queue names or globs. A name such as `jobs[1]` also stands for itself.
pub struct Names {
    literal: Vec<String>,
    globs: GlobSet,
}

impl Names {
    pub fn new(option: &str, patterns: &[String]) -> Result<Self, BadFilter> {
        let bad = |error| {
            BadFilter(format!("{option}: {error}; a backslash makes the next character literal"))
        };
        let mut globs = GlobSet::builder();
        for pattern in patterns {
            globs.add(GlobBuilder::new(pattern).build().map_err(bad)?);
        }
        Ok(Names { literal: patterns.to_vec(), globs: globs.build().map_err(bad)? })
    }

    pub fn admit(&self, name: Option<&str>) -> bool {
        let is_named = |name| self.literal.iter().any(|it| it == name) || self.globs.is_match(name);
        self.literal.is_empty() || name.is_some_and(is_named)
    }
}
