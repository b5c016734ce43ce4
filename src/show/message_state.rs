//! What became of one message: its copies, its state, and who replayed or dismissed it.

use serde::Serialize;

use crate::archive::id::RecordId;
use crate::archive::journal::{Act, Event, Journal, State};
use crate::archive::keys::BatchKey;
use crate::archive::receipt::Doubts;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
use crate::parallel;
use crate::search::{Filter, Moment, Search};

#[derive(Clone, Copy, PartialEq)]
pub enum Effort {
    /// A handful of requests, unless there is reason to expect another copy.
    Quick,
    /// Always searches the message's queue.
    Thorough,
}

#[derive(Serialize)]
pub struct MessageState<'a> {
    /// `None` if the journal could not be read.
    pub state: Option<State>,
    pub copies: usize,
    pub copy_ids: Vec<RecordId>,
    /// `false` if this record could itself be a later copy. No id that a search lists is one.
    pub earlier_copies_checked: bool,
    /// Oldest first.
    pub history: Vec<Event<'a>>,
    /// The rest may be wrong unless this is empty.
    #[serde(skip)]
    pub unreadable: Vec<ReadError>,
}

/// A record, with the key of the object that holds it.
pub struct Located {
    pub record: Record,
    batch: BatchKey,
}

/// Why there is no message to show.
pub enum Absent {
    Unknown,
    /// With the erasure, unless the journal has lost it.
    Erased(Option<Box<Act>>),
}

impl Absent {
    pub fn explain(&self, archive: &Archive, id: RecordId) -> String {
        match self {
            Absent::Unknown => {
                format!("no message {id} in {}; it may have expired", archive.store.locate(""))
            }
            Absent::Erased(None) => format!("message {id} was erased"),
            Absent::Erased(Some(act)) => {
                let note = act.note.as_deref().unwrap_or_default();
                format!(
                    "message {id} was erased by {} at {:.0}, in erasure {}: {note}",
                    act.by, act.at, act.id
                )
            }
        }
    }
}

impl Located {
    /// It loads `journal`, because an object can still hold a message that is erased.
    pub fn find(
        archive: &Archive,
        journal: &mut Journal,
        id: RecordId,
    ) -> Result<Result<Self, Absent>, ReadError> {
        let (found, loaded) = parallel::both(|| archive.find(id), || journal.refresh(archive));
        journal.unreadable.extend(loaded.err().map(ReadError::from));
        let found = found?;
        // An id that was not found may be another team's.
        let is_ours = found.is_some() || !archive.access().is_limited();
        let erasure = journal.erasure_of(id).filter(|_| is_ours).cloned().map(Box::new);
        Ok(match found {
            Some((_, record)) if record.is_erased() => Err(Absent::Erased(erasure)),
            _ if erasure.is_some() => Err(Absent::Erased(erasure)),
            Some(_) if journal.outlived(archive).any(|name| name == id.batch) => {
                Err(Absent::Unknown)
            }
            Some((batch, record)) => Ok(Located { record, batch }),
            None => Err(Absent::Unknown),
        })
    }

    /// It cannot fail, because the message is worth showing whatever else is unreadable.
    pub fn message_state<'a>(
        &self,
        archive: &Archive,
        journal: &'a Journal,
        effort: Effort,
    ) -> MessageState<'a> {
        let mut unreadable = Vec::new();
        let (found, searched_all) =
            self.copies(archive, effort, &mut unreadable).unwrap_or_else(|error| {
                unreadable.push(error);
                (None, false)
            });
        let earlier_copies_checked =
            searched_all && found.is_some() || !self.record.delivery.redelivered;
        let copy_ids = found.unwrap_or_else(|| vec![self.record.id]);
        let is_known = journal.unreadable.is_empty();
        unreadable.extend(journal.unreadable.iter().cloned());
        unreadable.sort_by_cached_key(ToString::to_string);
        unreadable.dedup_by_key(|error| error.to_string());
        MessageState {
            state: is_known.then(|| journal.state(&copy_ids)),
            copies: copy_ids.len(),
            history: journal.history(&copy_ids),
            copy_ids,
            earlier_copies_checked,
            unreadable,
        }
    }

    /// `None` if it did not search. Also says whether it searched the whole queue.
    fn copies(
        &self,
        archive: &Archive,
        effort: Effort,
        unreadable: &mut Vec<ReadError>,
    ) -> Result<(Option<Vec<RecordId>>, bool), ReadError> {
        // Between quorum queues even a first delivery is marked as redelivered, and carries a count.
        let counted =
            self.record.diagnosis().properties.headers().get("x-delivery-count").is_some();
        // On SQS the count of receives always carries on from the source queue.
        let is_sqs = self.record.message.envelope.sqs().is_some();
        let came_back = self.record.delivery.redelivered && !counted && !is_sqs;
        let mut search = |archived_since| {
            let filter = Filter { id: vec![self.record.id], archived_since, ..Filter::default() };
            let search = Search::new(archive, &filter).expect("an id is a valid filter");
            let mut ids: Option<Vec<_>> = None;
            unreadable.extend(search.for_each(|hit| ids = Some(hit.ids().collect()))?.unreadable);
            Ok::<_, ReadError>(ids)
        };
        if effort == Effort::Quick && !came_back {
            if !Doubts::new(archive).in_doubt(&self.batch.queue, self.batch.name)? {
                return Ok((None, false));
            }
            // A lost acknowledgement can only cause later copies, so the search starts here. If it
            // finds nothing, this record is itself a later copy.
            if let Some(ids) = search(Some(Moment(self.record.archived_at())))? {
                return Ok((Some(ids), false));
            }
        }
        Ok((search(None)?, true))
    }
}
