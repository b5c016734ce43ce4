//! Turns a record into the message to publish, or says why not. The plan and the replay both ask
//! here, so they cannot disagree.

use std::borrow::Cow;

use bytesize::ByteSize;
use foldhash::HashMap;
use jiff::Timestamp;

use super::not_sent::{Name, NotSent, Reason};
use super::repair::{Repair, Repaired};
use super::{Addressed, Depth, DepthError, Depths, Options, Past, Replayer, copy, retry};
use crate::archive::id::RecordId;
use crate::archive::journal::{Destination, Journal};
use crate::archive::record::Record;
use crate::message::Body;
use crate::message::framework::{Evidence, HoldBack};
use crate::message::lineage::job_key;
use crate::source::Target;

pub struct Outgoing<'a> {
    pub name: Name,
    /// A position among the replayer's sources.
    pub source: usize,
    pub addressed: Addressed,
    pub body: Repaired<'a>,
    /// The key of its framework's unique id, and when it died.
    pub job: Option<(u64, Timestamp)>,
}

/// A queue, as one set of consumers sees it.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Consumed {
    pub source: usize,
    pub queue: String,
    pub group: Option<String>,
}

impl Outgoing<'_> {
    /// `None` unless it goes to one queue.
    pub fn consumed(&self) -> Option<Consumed> {
        let Destination::Queue(queue) = &self.addressed.to else { return None };
        Some(Consumed {
            source: self.source,
            queue: queue.clone(),
            group: self.addressed.group.clone(),
        })
    }
}

impl Consumed {
    /// `depths` has one for each source.
    pub fn depth(&self, depths: &mut [Box<dyn Depths>]) -> Result<Depth, DepthError> {
        depths[self.source].depth(&self.queue, self.group.as_deref())
    }
}

pub struct Preparer<'a> {
    replayer: &'a Replayer,
    options: &'a Options,
    repair: Repair,
    /// See [`Journal::by_sent_id`].
    by_sent_id: HashMap<&'a str, (RecordId, u32)>,
}

impl Name {
    pub fn of(record: &Record) -> Self {
        let message_id = record.message.envelope.properties().and_then(|it| it.message_id);
        Name { id: record.id, message_id: message_id.map(|id| String::from_utf8_lossy(id).into()) }
    }
}

impl<'a> Preparer<'a> {
    pub fn new(
        replayer: &'a Replayer,
        options: &'a Options,
        journal: &'a Journal,
    ) -> anyhow::Result<Self> {
        options.check()?;
        Ok(Preparer {
            replayer,
            options,
            repair: Repair::new(options)?,
            by_sent_id: journal.by_sent_id(),
        })
    }

    /// Why `--transform` had to be stopped, if it had.
    pub fn failure(&self) -> Option<&str> {
        self.repair.failure()
    }

    /// `sends`: how many replays of it the journal has.
    pub fn prepare<'r>(&'r self, record: &'r Record, sends: u32) -> Result<Outgoing<'r>, NotSent> {
        if record.is_erased() {
            return Err(Reason::Erased.because("erased"));
        }
        let Preparer { replayer, options, .. } = self;
        let source = replayer.source_of(&record.place, options)?;
        let replay_of =
            record.message.envelope.sqs().and_then(|it| self.by_sent_id.get(&*it.message_id));
        let past = Past { sends, replay_of: replay_of.copied() };
        let addressed = replayer.sources[source].address(&replayer.archive, record, past, options);
        self.check_owner(record, addressed.as_ref().ok())?;
        let mut addressed = addressed?;
        if options.copy {
            replayer.refuse_origin(source, record, past, &addressed.to, options)?;
            copy::check_no_lineage(&addressed.envelope)?;
        } else if options.retry.is_some() {
            retry::check_linkable(record, &addressed)?;
        } else if addressed.replays >= replayer.max_rounds && !options.force {
            let cause =
                format!("died again after replay number {} (replay.max_rounds)", addressed.replays);
            return Err(Reason::TooManyRounds.because(cause));
        }
        let body = match (&options.body, addressed.body.take()) {
            (None, Some(body)) => Cow::Owned(body),
            (given, _) => Cow::Borrowed(given.as_ref().unwrap_or(&record.message.body)),
        };
        let body = self.repair.apply(&replayer.archive, record.id, &addressed.envelope, body)?;
        if let Some(HoldBack { cause, advice }) = refusal(&addressed, &body.now) {
            return Err(Reason::WouldBeDiscarded.because(cause).advising(advice));
        }
        if body.now.size() > options.max_size {
            let cause = format!("the body is over {}", ByteSize(options.max_size));
            return Err(Reason::TooLarge.because(cause));
        }
        let job = addressed
            .unique_id
            .take()
            .map(|id| (job_key(&id), record.diagnosis().died_at(record.archived_at())));
        Ok(Outgoing { name: Name::of(record), source, addressed, body, job })
    }

    /// It comes before the source's own objection, which could describe another team's queue.
    fn check_owner(&self, record: &Record, addressed: Option<&Addressed>) -> Result<(), NotSent> {
        let access = self.replayer.archive.access();
        let to = match (addressed, &self.options.target) {
            _ if !access.is_limited() => None,
            (Some(addressed), _) => Some(addressed.to.clone()),
            (None, Target::Queue(queue)) => Some(Destination::Queue(queue.clone())),
            (None, _) => record.diagnosis().origin_queue.map(|it| Destination::Queue(it.into())),
        };
        match to.filter(|to| !access.may_send(&record.place, to)) {
            Some(to) => Err(Reason::NotOwned.because(format!("{to} is not one of the team's"))),
            None => Ok(()),
        }
    }
}

/// Of the message as it would be sent, so that `--drop-header` and `--transform` can lift it.
fn refusal(addressed: &Addressed, body: &Body) -> Option<HoldBack> {
    let frameworks = Some(addressed.frameworks).filter(|it| !it.is_empty())?;
    let evidence =
        Evidence::new(addressed.envelope.properties()?, body.inline().unwrap_or_default());
    frameworks.refusal(&evidence, Timestamp::now())
}
