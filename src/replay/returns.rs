//! Finds the dead letters that are replays which died again, from the summaries in the indexes.
//!
//! Most carry the replay's headers. Some frameworks drop those when they retry, and then the link
//! is the framework's own id of the job. A `message_id` may be reused, so it proves no link, unless
//! SQS gave it and the journal recorded it.

use foldhash::HashMap;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use crate::archive::id::RecordId;
use crate::archive::journal::{Destination, Event, IdSet, Journal, Kind, State};
use crate::archive::{Archive, ReadError};
use crate::message::SourceKind;
use crate::message::lineage::Links;
use crate::search::{Filter, Hit, Moment, Search};

/// How far the daemon's clock may be behind the clock of whoever replays.
pub const CLOCK_SLACK: SignedDuration = SignedDuration::from_hours(1);
/// The same for the broker's clock, which dates a death.
const BROKER_CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(5);

/// How a dead letter came to die again.
#[derive(Clone, Copy)]
pub struct Return {
    /// The message whose replay it is.
    pub previous: RecordId,
    /// How many replays its chain has had.
    pub replays: u32,
}

/// The replay of a job that has a unique id.
pub struct JobReplay {
    pub id: RecordId,
    pub vhost: String,
    pub died_at: Timestamp,
    pub sent_at: Timestamp,
    pub to: Destination,
}

/// Links dead letters to the replays that led to them.
pub struct Linker<'a> {
    archive: &'a Archive,
    journal: &'a Journal,
    by_sent_id: HashMap<&'a str, (RecordId, u32)>,
    replayed_since: Timestamp,
    queues: Filter,
    is_in_daemon: bool,
    with_message_ids: bool,
    /// By job key. It takes a search, so it is filled only once a job turns up.
    jobs: Option<HashMap<u64, Vec<JobReplay>>>,
    /// Some links may be missing unless this is empty.
    pub unreadable: Vec<ReadError>,
}

impl JobReplay {
    pub fn led_to(&self, vhost: &str, queue: Option<&str>, died_at: Timestamp) -> bool {
        let is_there = match &self.to {
            Destination::Queue(to) => queue == Some(to),
            Destination::Exchange(_) => true,
        };
        is_there
            && vhost == self.vhost
            && died_at >= self.died_at.max(self.sent_at - BROKER_CLOCK_SLACK)
    }
}

impl<'a> Linker<'a> {
    /// A job is linked only to the replays that began at `replayed_since` or later.
    pub fn new(archive: &'a Archive, journal: &'a Journal, replayed_since: Timestamp) -> Self {
        Linker {
            archive,
            journal,
            by_sent_id: journal.by_sent_id(),
            replayed_since,
            queues: Filter::default(),
            is_in_daemon: false,
            with_message_ids: true,
            jobs: None,
            unreadable: Vec::new(),
        }
    }

    /// Looks for the earlier deaths of jobs only in these queues.
    pub fn within(self, queues: Filter) -> Self {
        Linker { queues, ..self }
    }

    /// See [`Search::with_message_ids`].
    pub fn with_message_ids(self, with_message_ids: bool) -> Self {
        Linker { with_message_ids, ..self }
    }

    /// See [`Search::in_daemon`].
    pub fn in_daemon(self, is_in_daemon: bool) -> Self {
        Linker { is_in_daemon, ..self }
    }

    /// Streams what was archived at `since` or later. Returns what could not be read.
    pub fn for_each_since(
        mut self,
        since: Timestamp,
        mut take: impl FnMut(&Hit, Option<Return>),
    ) -> anyhow::Result<Vec<ReadError>> {
        let filter = Filter { archived_since: Some(Moment(since)), ..self.queues.clone() };
        let message_ids = self.with_message_ids || self.needs_message_ids();
        let coverage = self.search(&filter)?.with_message_ids(message_ids).visit(|hit| {
            let link = self.link(hit);
            take(hit, link)
        })?;
        Ok(coverage
            .unreadable
            .into_iter()
            .chain(self.unreadable)
            .unique_by(ToString::to_string)
            .collect())
    }

    /// `None` for a first death. The hit must have its message id, if [`Linker::needs_message_ids`].
    pub fn link(&mut self, hit: &Hit) -> Option<Return> {
        match hit.links.as_deref() {
            Some(&Links { previous: Some(previous), replays, .. }) => {
                Some(Return { previous, replays: replays.max(1) })
            }
            _ if hit.cause.place.source == SourceKind::Sqs => {
                let &(previous, replays) = self.by_sent_id.get(hit.message_id.as_deref()?)?;
                Some(Return { previous, replays })
            }
            links => self.link_job(links?.job?, hit),
        }
    }

    pub fn needs_message_ids(&self) -> bool {
        !self.by_sent_id.is_empty()
    }

    fn link_job(&mut self, job: u64, hit: &Hit) -> Option<Return> {
        if self.jobs.is_none() {
            let jobs = self.replayed_jobs();
            let stop = |error: anyhow::Error| {
                self.unreadable.push(ReadError::Stopped(format!("{error:#}")))
            };
            self.jobs = Some(jobs.map_err(stop).unwrap_or_default());
        }
        let (vhost, queue) = (&hit.cause.place.vhost, hit.cause.origin_queue.as_deref());
        let earlier = self.jobs.as_ref()?.get(&job)?.iter().filter(|replay| {
            replay.id.batch < hit.id.batch && replay.led_to(vhost, queue, hit.died_at)
        });
        let earlier = earlier.map(|replay| replay.id).sorted().dedup().collect_vec();
        Some(Return { previous: *earlier.last()?, replays: earlier.len() as u32 })
    }

    fn replayed_jobs(&mut self) -> anyhow::Result<HashMap<u64, Vec<JobReplay>>> {
        let mut jobs = HashMap::<_, Vec<_>>::default();
        let unreadable = self.for_each_replayed(false, |hit, events| {
            let Some(job) = hit.links.as_ref().and_then(|links| links.job) else { return };
            jobs.entry(job).or_default().extend(events.iter().filter_map(|event| {
                let (vhost, to) = (hit.cause.place.vhost.clone(), event.to?.clone());
                Some(JobReplay { id: hit.id, vhost, died_at: hit.died_at, sent_at: event.at, to })
            }));
        })?;
        self.unreadable.extend(unreadable);
        Ok(jobs)
    }

    /// Streams at least the messages of the recent replays, each with its history. Returns what
    /// could not be read.
    pub(super) fn for_each_replayed(
        &self,
        with_message_ids: bool,
        mut take: impl FnMut(Hit, &[Event]),
    ) -> anyhow::Result<Vec<ReadError>> {
        let acts = self.journal.acts();
        let acts = acts.filter(|act| act.kind == Kind::Replay && act.at >= self.replayed_since);
        let oldest = acts.flat_map(|act| &act.parts).filter_map(|part| part.ids.batches().next());
        let Some(oldest) = oldest.min() else { return Ok(Vec::new()) };
        let filter = Filter {
            archived_since: Some(Moment(oldest.time())),
            state: vec![State::Replayed, State::Dismissed],
            ..self.queues.clone()
        };
        let coverage =
            self.search(&filter)?.with_message_ids(with_message_ids).for_each(|hit| {
                let events = self.journal.history(&Vec::from_iter(hit.ids()));
                take(hit, &events)
            })?;
        Ok(coverage.unreadable)
    }

    fn search(&self, filter: &Filter) -> anyhow::Result<Search<'a>> {
        let search = Search::new(self.archive, filter)?;
        Ok(search.with_journal(self.journal).in_daemon(self.is_in_daemon))
    }
}

/// The messages that were replayed and came back at `since` or later, and what could not be read.
pub fn superseded(
    archive: &Archive,
    journal: &Journal,
    since: Timestamp,
) -> anyhow::Result<(IdSet, Vec<ReadError>)> {
    let (since, mut replayed) = (since - CLOCK_SLACK, IdSet::default());
    let unreadable = Linker::new(archive, journal, since).for_each_since(since, |_, link| {
        link.into_iter().for_each(|link| replayed.insert(link.previous));
    })?;
    Ok((replayed, unreadable))
}
