//! Finds the dead letters that are replays which died again.
//!
//! Most carry the replay's headers. Some frameworks drop those when they retry, and then the link
//! is the framework's own id of the job. A `message_id` may be reused, so it proves no link, unless
//! SQS gave it and the journal recorded it.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};

use crate::archive::id::{BatchName, RecordId};
use crate::archive::journal::{Destination, IdSet, Journal, Kind};
use crate::archive::keys::BatchKey;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
use crate::message::amqp::properties::Properties;
use crate::message::diagnosis::Diagnosis;
use crate::message::framework::Evidence;
use crate::message::lineage::Lineage;
use crate::parallel;
use crate::search::{Coverage, Filter, Moment, Search};
use crate::store::StoreError;

/// How far the daemon's clock may be behind the clock of whoever replays.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_hours(1);
/// The same for the broker's clock, which dates a death.
const BROKER_CLOCK_SLACK: SignedDuration = SignedDuration::from_mins(5);
const READERS: usize = 4;

/// The replay of a job that has a unique id.
pub struct JobReplay {
    pub died_at: Timestamp,
    pub sent_at: Timestamp,
    pub to: Destination,
}

/// What a dead letter says about where it comes from.
struct Links<'a> {
    previous: Option<RecordId>,
    sqs_id: Option<&'a str>,
    job: Option<(String, JobDeath)>,
}

struct JobDeath {
    queue: Option<String>,
    died_at: Timestamp,
}

impl<'a> Links<'a> {
    fn of(record: &'a Record) -> Self {
        let message = &record.message;
        let archived_at = record.archived_at();
        let diagnosis =
            Diagnosis::unsigned(message, &record.place.dlq, archived_at).unwrap_or_default();
        let previous = |properties: Properties| Lineage::of(properties.headers()).previous;
        let in_envelope = || {
            let evidence = Evidence::new(diagnosis.properties, message.body.inline()?);
            previous(Properties::parse(&diagnosis.frameworks.unwrap(&evidence)?.ok()?.properties)?)
        };
        let job = diagnosis.failure.unique_id.as_deref().map(|id| {
            let queue = diagnosis.origin_queue.as_deref().map(str::to_owned);
            (id.to_owned(), JobDeath { queue, died_at: diagnosis.died_at(archived_at) })
        });
        let sqs_id = message.envelope.sqs().map(|fields| &*fields.message_id);
        Links { previous: previous(diagnosis.properties).or_else(in_envelope), sqs_id, job }
    }
}

impl JobReplay {
    fn led_to(&self, death: &JobDeath) -> bool {
        let is_there = match &self.to {
            Destination::Queue(queue) => death.queue.as_ref() == Some(queue),
            Destination::Exchange(_) => true,
        };
        is_there && death.died_at >= self.died_at.max(self.sent_at - BROKER_CLOCK_SLACK)
    }
}

/// A dead letter that is the replay of an earlier one.
pub struct SecondDeath {
    pub previous: RecordId,
    /// Its own ids, the first copy first.
    pub copies: Vec<RecordId>,
}

/// The messages that were replayed, and came back at `since` or later.
pub fn superseded(
    archive: &Archive,
    journal: &Journal,
    since: Timestamp,
) -> anyhow::Result<(IdSet, Coverage)> {
    let (deaths, coverage) = second_deaths(archive, journal, since)?;
    Ok((deaths.iter().map(|death| death.previous).collect(), coverage))
}

/// Those that were archived at `since` or later.
pub fn second_deaths(
    archive: &Archive,
    journal: &Journal,
    since: Timestamp,
) -> anyhow::Result<(Vec<SecondDeath>, Coverage)> {
    let archived_since = since.checked_sub(CLOCK_SLACK).ok().map(Moment);
    let filter = Filter { archived_since, ..Filter::default() };
    let (mut found, mut jobs) = (Vec::new(), HashMap::<_, Vec<_>>::new());
    let by_sent_id = journal.by_sent_id();
    let coverage = Search::new(archive, &filter)?.for_each_record(|hit, record| {
        let Links { previous, sqs_id, job } = Links::of(record);
        let previous = previous.or_else(|| Some(by_sent_id.get(sqs_id?)?.0));
        found
            .extend(previous.map(|previous| SecondDeath { previous, copies: hit.ids().collect() }));
        if let Some((id, death)) = job {
            jobs.entry((record.place.vhost.clone(), id))
                .or_default()
                .push((Vec::from_iter(hit.ids()), death));
        }
    })?;
    for deaths in jobs.values().filter(|deaths| deaths.len() > 1) {
        for (copies, first) in deaths {
            let replays = journal.history(copies).into_iter().filter(|it| it.kind == Kind::Replay);
            let replays = Vec::from_iter(replays.filter_map(|event| {
                Some(JobReplay { died_at: first.died_at, sent_at: event.at, to: event.to?.clone() })
            }));
            let later = deaths.iter().filter(|(other, death)| {
                other[0].batch > copies[0].batch
                    && replays.iter().any(|replay| replay.led_to(death))
            });
            found.extend(
                later.map(|(other, _)| SecondDeath { previous: copies[0], copies: other.clone() }),
            );
        }
    }
    Ok((found, coverage))
}

/// Follows what is archived from now on. It reads each batch once, however often it is asked.
pub struct Arrivals<'a> {
    archive: &'a Archive,
    since: Timestamp,
    seen: HashSet<BatchName>,
}

impl<'a> Arrivals<'a> {
    pub fn from_now(archive: &'a Archive) -> Result<Self, StoreError> {
        let since = Timestamp::now() - CLOCK_SLACK;
        let mut arrivals = Arrivals { archive, since, seen: HashSet::new() };
        arrivals.unseen()?;
        Ok(arrivals)
    }

    /// The new dead letters that are replays of `sent`, have a message id in `sent_as`, or are
    /// replays of `jobs`, which are by unique id.
    pub fn returns_of(
        &mut self,
        sent: &IdSet,
        sent_as: &HashSet<Box<str>>,
        jobs: &HashMap<String, JobReplay>,
    ) -> Result<Vec<RecordId>, ReadError> {
        let batches = self.unseen()?;
        let mut returns = Vec::new();
        let read = |key| {
            let mut records = self.archive.read_batch(key)?;
            records.retain(|record| {
                let Links { previous, sqs_id, job } = Links::of(record);
                previous.is_some_and(|id| sent.contains(id))
                    || sqs_id.is_some_and(|id| sent_as.contains(id))
                    || job.is_some_and(|(id, death)| {
                        jobs.get(&id).is_some_and(|it| it.led_to(&death))
                    })
            });
            Ok::<_, ReadError>(records)
        };
        parallel::for_each(&batches, READERS, read, |_, records| {
            records.map(|records| returns.extend(records.iter().map(|record| record.id)))
        })?;
        Ok(returns)
    }

    fn unseen(&mut self) -> Result<Vec<BatchKey>, StoreError> {
        let mut batches = self.archive.batches_since(self.since)?;
        batches.retain(|key| self.seen.insert(key.name));
        Ok(batches)
    }
}
