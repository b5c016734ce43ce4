//! Answers for a postmortem: what died, why, since when, and whether it is new.

pub mod common;

mod field;
pub mod markdown;

mod tally;
pub mod timeline;
pub mod wording;

use std::collections::BTreeMap;

use anyhow::ensure;
use foldhash::HashMap;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::journal::Journal;
use crate::archive::record::Record;
use crate::message::signature::Signature;
use crate::replay::Linker;
use crate::search::{CauseMemo, Filter, Hit, Moment, Search};
use common::{Common, Sample};
pub use field::Field;
use tally::{MAX_GROUPS, Tally};
use timeline::Timeline;

/// A job whose retries drop a replay's headers is linked to replays this long before the question.
const REPLAY_LOOK_BACK: SignedDuration = SignedDuration::from_hours(24);

pub struct Options<'a> {
    /// Without any, messages are grouped by signature.
    pub group_by: &'a [Field],
    /// Marks the signatures that the archive does not hold from before this time, and finds when
    /// each began. Such a report is about the present, so its timeline runs up to now.
    pub new_since: Option<Timestamp>,
    /// Lists this many of the largest groups, and as many new ones beyond those.
    pub limit: usize,
    pub max_buckets: usize,
    /// Told how many records are done, and how many there are.
    pub progress: &'a dyn Fn(u64, u64),
}

#[derive(Debug, Serialize)]
pub struct Report {
    /// `false` if something could not be read. Any number here may then be too low.
    pub complete: bool,
    pub unreadable: Vec<String>,
    /// How many bodies that a filter or a field reads are not what their messages declare.
    pub undecodable: u64,
    pub count: u64,
    pub open: u64,
    /// How many are replays that died again.
    pub repeat_deaths: u64,
    pub first: Option<Timestamp>,
    pub last: Option<Timestamp>,
    pub timeline: Timeline,
    /// For each bucket of the timeline.
    pub counts: Vec<u64>,
    /// By name, or by `NAME in VHOST` where two share a name.
    pub dlqs: BTreeMap<String, DlqCount>,
    pub new_since: Option<Timestamp>,
    /// How many messages the archive holds from before `new_since`. Without any, all is new.
    pub earlier_count: Option<u64>,
    pub group_by: Vec<String>,
    /// Those beyond the limit included.
    pub group_count: usize,
    /// How many of those are new.
    pub new_count: Option<usize>,
    /// Largest first.
    pub groups: Vec<Group>,
    /// Only when the filter names one signature.
    pub common: Option<Common>,
}

#[derive(Debug, Serialize)]
pub struct DlqCount {
    pub vhost: String,
    pub dlq: String,
    pub count: u64,
    pub open: u64,
}

impl DlqCount {
    fn new(vhost: &str, dlq: &str) -> Self {
        DlqCount { vhost: vhost.to_owned(), dlq: dlq.to_owned(), count: 0, open: 0 }
    }
}

#[derive(Debug, Serialize)]
pub struct Group {
    pub signature: Option<Signature>,
    pub origin_queue: Option<String>,
    pub reason: Option<String>,
    pub cause: Option<String>,
    pub message_type: Option<String>,
    /// One for each of `group_by`, in place of the five fields above.
    pub values: Vec<Option<String>>,
    pub new: Option<bool>,
    pub count: u64,
    pub open: u64,
    pub dismissed: u64,
    pub repeat_deaths: u64,
    /// The first death of its signature in the whole archive, whatever the filter says.
    pub began: Option<Timestamp>,
    pub first: Timestamp,
    pub last: Timestamp,
    /// Its newest message.
    pub sample_id: RecordId,
    pub dlqs: Vec<String>,
    pub counts: Vec<u64>,
}

/// When each cause began in the chosen dead-letter queues, whatever else the filter says.
struct Beginnings {
    first_deaths: HashMap<Option<Signature>, Timestamp>,
    new_since: Timestamp,
    /// How many messages died before `new_since`.
    earlier_count: u64,
    /// A death that is noted already. A later one of that cause changes nothing.
    noted: CauseMemo<Timestamp>,
}

impl Beginnings {
    fn new(new_since: Timestamp) -> Self {
        let (first_deaths, noted) = Default::default();
        Beginnings { first_deaths, new_since, earlier_count: 0, noted }
    }

    fn add(&mut self, hit: &Hit) {
        if self.noted.get(&hit.cause).is_none_or(|noted| hit.died_at < noted) {
            self.note(hit.cause.signature, hit.died_at);
            self.noted.insert(&hit.cause, hit.died_at);
        }
        self.earlier_count += u64::from(hit.died_at < self.new_since);
    }

    fn note(&mut self, signature: Option<Signature>, died_at: Timestamp) {
        let first = self.first_deaths.entry(signature).or_insert(died_at);
        *first = died_at.min(*first);
    }

    fn of(&self, signature: Option<Signature>) -> Option<Timestamp> {
        self.first_deaths.get(&signature).copied()
    }

    fn is_new(&self, signature: Option<Signature>) -> bool {
        self.of(signature).is_none_or(|first| first >= self.new_since)
    }
}

impl Report {
    pub fn build(archive: &Archive, filter: &Filter, options: &Options) -> anyhow::Result<Self> {
        // A mistake in the filter comes out before the store is asked.
        Search::new(archive, filter)?;
        let journal = Journal::load(archive)?;
        // The other queues may be closed to this user, and are no part of the question.
        let Filter { source, vhost, dlq, .. } = filter.clone();
        let queues = Filter { source, vhost, dlq, ..Filter::default() };
        let since = filter.since.or(filter.archived_since);
        let replayed_since = since.and_then(|since| since.0.checked_sub(REPLAY_LOOK_BACK).ok());
        let mut linker = Linker::new(archive, &journal, replayed_since.unwrap_or(Timestamp::MIN))
            .within(queues.clone());
        let message_ids = !options.group_by.is_empty() || linker.needs_message_ids();
        let search = |filter: &Filter| {
            let search = Search::new(archive, filter)?.with_progress(options.progress);
            anyhow::Ok(search.with_journal(&journal).with_message_ids(message_ids))
        };
        let new_since = options.new_since.filter(|_| options.group_by.is_empty());
        // A filter of nothing but queues and times can see what came earlier in the same scan.
        let from_the_start = Filter { until: filter.until, ..queues.clone() };
        let one_scan =
            new_since.is_some() && from_the_start == Filter { since: None, ..filter.clone() };
        let scan = search(if one_scan { &from_the_start } else { filter })?;

        let mut tally = Tally::new(options.group_by);
        let mut beginnings = new_since.map(Beginnings::new);
        let has_sample = filter.signature.len() == 1 && archive.access().has_contents();
        let mut sample = has_sample.then(Sample::default);
        let mut take = |hit: &Hit, record: Option<&Record>| {
            if one_scan && let Some(beginnings) = &mut beginnings {
                beginnings.add(hit);
            }
            if filter.since.is_none_or(|since| hit.died_at >= since.0) {
                tally.add(hit, record, linker.link(hit).is_some());
                sample.iter_mut().for_each(|sample| sample.offer(hit));
            }
        };
        let coverage = match options.group_by.iter().any(Field::needs_record) {
            true => scan.for_each_record(|hit, record| take(&hit, Some(record)))?,
            false => scan.visit(|hit| take(hit, None))?,
        };
        let mut unreadable = coverage.unreadable;
        unreadable.extend(linker.unreadable);
        ensure!(
            !tally.overflowed,
            "that makes more than {MAX_GROUPS} groups; narrow the filters, or group by another field"
        );
        if !one_scan && let Some(beginnings) = &mut beginnings {
            // No cause began later than its first match, so nothing after those needs reading.
            let mut until = beginnings.new_since;
            for (signature, first) in tally.first_deaths() {
                beginnings.note(signature, first);
                until = until.max(first);
            }
            let before = Filter { until: Some(Moment(until)), ..queues };
            unreadable.extend(search(&before)?.visit(|hit| beginnings.add(hit))?.unreadable);
        }
        let common = sample.map(|sample| sample.examine(archive, &mut unreadable));

        let unreadable = unreadable.iter().map(ToString::to_string).sorted().dedup().collect_vec();
        let (first, last) = tally.span().unzip();
        let up_to_now = options.new_since.is_some();
        let timeline =
            Timeline::for_filter(filter, first.zip(last), up_to_now, options.max_buckets);
        let dlqs = tally.dlqs();
        let count_new =
            |all: &Beginnings| tally.first_deaths().filter(|it| all.is_new(it.0)).count();
        Ok(Report {
            complete: unreadable.is_empty(),
            unreadable,
            undecodable: coverage.undecodable.max(tally.undecodable),
            count: dlqs.values().map(|dlq| dlq.count).sum(),
            open: dlqs.values().map(|dlq| dlq.open).sum(),
            repeat_deaths: tally.repeat_deaths(),
            first,
            last,
            timeline,
            counts: tally.counts(&timeline),
            dlqs,
            new_since,
            earlier_count: beginnings.as_ref().map(|it| it.earlier_count),
            group_by: options.group_by.iter().map(|field| field.name.clone()).collect(),
            group_count: tally.len(),
            new_count: beginnings.as_ref().map(count_new),
            groups: tally.largest_and_new(options.limit, beginnings.as_ref(), &timeline),
            common,
        })
    }
}
