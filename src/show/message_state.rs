//! What became of one message: its copies, its state, and who replayed or dismissed it.

use serde::Serialize;

use crate::archive::id::RecordId;
use crate::archive::journal::{Event, Journal, State};
use crate::archive::keys::BatchKey;
use crate::archive::receipt::Doubts;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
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

impl Located {
    pub fn find(archive: &Archive, id: RecordId) -> Result<Option<Self>, ReadError> {
        Ok(archive.find(id)?.map(|(batch, record)| Located { record, batch }))
    }

    /// It cannot fail, because the message is worth showing whatever else is unreadable.
    /// `journal` is brought up to date.
    pub fn message_state<'a>(
        &self,
        archive: &Archive,
        journal: &'a mut Journal,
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
        let lost = journal.refresh(archive).err().map(ReadError::from);
        let is_known = lost.is_none() && journal.unreadable.is_empty();
        unreadable.extend(lost.into_iter().chain(journal.unreadable.iter().cloned()));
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
