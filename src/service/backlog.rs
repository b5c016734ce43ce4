//! Counts the open messages from the listing and the journal, without reading a message.
//!
//! That keeps it cheap and small enough for the daemon. The price is that a message stored twice
//! after a crash counts twice while it is open.

use std::collections::BTreeMap;

use jiff::Timestamp;
use percent_encoding::percent_decode_str;

use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::journal::{Journal, State};
use crate::archive::keys::{BatchKey, MESSAGES, QueuePath};
use crate::store::Listing;

/// By vhost and DLQ.
pub type Backlog = BTreeMap<(String, String), Open>;

#[derive(Clone, Copy, Default)]
pub struct Open {
    pub messages: u64,
    /// By time of archiving.
    pub oldest: Option<Timestamp>,
}

pub fn count(archive: &Archive, journal: &mut Journal) -> anyhow::Result<Backlog> {
    journal.refresh(archive)?;
    if let Some(error) = journal.unreadable.first() {
        return Err(error.clone().into());
    }
    let (mut queues, mut resume) = (BTreeMap::<QueuePath, Open>::new(), None);
    loop {
        let listing = Listing { resume: resume.as_deref(), ..Listing::all(MESSAGES) };
        let page = archive.store.list_page(listing)?;
        for batch in page.objects.iter().filter_map(|object| BatchKey::parse(&object.key)) {
            let messages = open_in(&batch, journal);
            let open = queues.entry(batch.queue).or_default();
            open.messages += messages;
            if messages > 0 {
                open.oldest = open.oldest.into_iter().chain([batch.name.time()]).min();
            }
        }
        resume = page.resume;
        if resume.is_none() {
            let named = queues.into_iter().filter_map(|(path, open)| Some((names(&path)?, open)));
            return Ok(named.collect());
        }
    }
}

fn open_in(batch: &BatchKey, journal: &Journal) -> u64 {
    if !journal.mentions_batch(batch.name) {
        return batch.records.into();
    }
    let is_open =
        |&line: &u32| journal.state(&[RecordId { batch: batch.name, line }]) == State::Open;
    (1..=batch.records).filter(is_open).count() as u64
}

fn names(path: &QueuePath) -> Option<(String, String)> {
    let mut values = path.as_str().split('/').filter_map(|part| part.split_once('='));
    let mut next = || Some(percent_decode_str(values.next()?.1).decode_utf8_lossy().into_owned());
    Some((next()?, next()?))
}
