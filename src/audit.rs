//! The audit trail: the reads of a shared console and the acts of the journal, as one list.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::Serialize;

use crate::archive::access::Dlq;
use crate::archive::id::RecordId;
use crate::archive::journal::reads::{self, Read, ReadKind};
use crate::archive::journal::{
    Act, ActFilter, ActId, Journal, Kind, QueuesOfBatches, Status, Verified, withhold,
};
use crate::archive::{Archive, ReadError};
use crate::search::Names;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Copy,
    #[serde(untagged)]
    Read(ReadKind),
    #[serde(untagged)]
    Act(Kind),
}

/// A line of `audit --json`.
#[derive(Serialize)]
pub struct Entry {
    pub id: ActId,
    pub at: Timestamp,
    pub action: Action,
    pub by: String,
    /// Whether a provider vouched for `by`. The next three are empty if not.
    pub verified: bool,
    pub issuer: Option<String>,
    pub subject: Option<String>,
    pub teams: Vec<String>,
    pub dlqs: BTreeSet<Dlq>,
    /// The archive id of the message that was opened or downloaded.
    pub message: Option<RecordId>,
    /// How many an act treated.
    pub messages: Option<u64>,
    pub status: Option<Status>,
    pub selection: Option<String>,
    pub note: Option<String>,
}

impl Entry {
    fn new(
        id: ActId,
        at: Timestamp,
        action: Action,
        by: String,
        verified: Option<Verified>,
    ) -> Self {
        Entry {
            id,
            at,
            action,
            by,
            verified: verified.is_some(),
            issuer: verified.as_ref().map(|it| it.issuer.clone()),
            subject: verified.as_ref().and_then(|it| it.subject.clone()),
            teams: verified.map(|it| it.teams).unwrap_or_default(),
            dlqs: BTreeSet::new(),
            message: None,
            messages: None,
            status: None,
            selection: None,
            note: None,
        }
    }

    fn of_read(Read { id, kind, by, verified, at, dlqs, message, selection }: Read) -> Self {
        Entry { dlqs, message, selection, ..Entry::new(id, at, Action::Read(kind), by, verified) }
    }

    fn of_act(act: &Act, queues: &QueuesOfBatches) -> Self {
        let overview = act.overview();
        let action = if overview.copy { Action::Copy } else { Action::Act(act.kind) };
        Entry {
            dlqs: queues.treated_by(act),
            messages: Some(overview.done),
            status: Some(overview.status),
            // An act of 0.1.0 still holds what was searched for.
            selection: Some(withhold(&act.selection)),
            note: act.note.clone(),
            ..Entry::new(act.id, act.at, action, act.by.clone(), act.verified.clone())
        }
    }
}

/// Streams the entries, oldest first. Returns what could not be read.
pub fn for_each(
    archive: &Archive,
    filter: &ActFilter,
    dlqs: &[String],
    mut take: impl FnMut(Entry) -> anyhow::Result<()>,
) -> anyhow::Result<Vec<ReadError>> {
    let names = Names::new("--dlq", dlqs)?;
    let mut offer = |entry: Entry| {
        let is_there = dlqs.is_empty() || entry.dlqs.iter().any(|it| names.admit(Some(&it.dlq)));
        if is_there && filter.admits_deed(&entry.by, entry.at) { take(entry) } else { Ok(()) }
    };
    let journal = Journal::load(archive)?;
    let mut acts = Vec::from_iter(journal.acts().filter(|act| filter.admits(act)));
    acts.sort_by_key(|act| act.at);
    let queues = QueuesOfBatches::load(archive, acts.iter().copied())?;
    let mut acts = acts.into_iter().map(|act| Entry::of_act(act, &queues)).peekable();
    let mut unreadable = journal.unreadable.clone();
    reads::for_each(archive, (filter.since, filter.until), |read| {
        let Ok(read) = read.map_err(|error| unreadable.push(error)) else { return Ok(()) };
        while let Some(act) = acts.next_if(|act| act.at <= read.at) {
            offer(act)?;
        }
        offer(Entry::of_read(read))
    })?;
    acts.try_for_each(offer)?;
    Ok(unreadable)
}
