//! Takes the text of a message off its hit, for somebody who may not read it.

use foldhash::HashMap;

use super::{Cause, Hit};
use crate::archive::access::Access;
use crate::archive::id::RecordId;
use crate::archive::journal::Journal;
use crate::message::SourceKind;
use crate::message::lineage::Links;

pub struct Withholder<'a> {
    access: &'a Access,
    /// See [`Journal::by_sent_id`].
    by_sent_id: HashMap<&'a str, (RecordId, u32)>,
}

impl<'a> Withholder<'a> {
    pub fn new(access: &'a Access, journal: &'a Journal) -> Self {
        let by_sent_id =
            if access.is_limited() { journal.by_sent_id() } else { HashMap::default() };
        Withholder { access, by_sent_id }
    }

    /// If so, the hit gets [`Cause::withheld`] before any filter sees it, and no message id.
    pub fn applies_to(&self, Cause { place, .. }: &Cause) -> bool {
        !self.access.reads(&place.vhost, &place.dlq)
    }

    /// On SQS the message id may be all that shows a second death, so the hit keeps that link.
    pub fn link<'m>(&self, hit: &mut Hit, message_id: impl FnOnce() -> Option<&'m str>) {
        let sent_id = (hit.cause.place.source == SourceKind::Sqs).then(message_id).flatten();
        if let Some(&(previous, replays)) = sent_id.and_then(|id| self.by_sent_id.get(id)) {
            hit.links = Some(Box::new(Links { previous: Some(previous), replays, job: None }));
        }
    }
}
