//! Who read which messages in a shared console (docs/journal.md). Each read is one object.

use std::collections::BTreeSet;

use itertools::Itertools;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::objects::{self, SUFFIX};
use super::withholding::withhold;
use super::{ActId, Actor, Verified};
use crate::archive::access::Dlq;
use crate::archive::id::{BatchName, RecordId};
use crate::archive::{Archive, ReadError, keys};
use crate::parallel;
use crate::store::{Listing, Object, StoreError};

const READS: &str = "v1/audit/";

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReadKind {
    Open,
    Download,
    /// By text, header, message id or jq.
    Search,
    /// What the messages of one cause have in common.
    Sample,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Read {
    pub id: ActId,
    pub kind: ReadKind,
    pub by: String,
    pub verified: Option<Verified>,
    pub at: Timestamp,
    pub dlqs: BTreeSet<Dlq>,
    /// The one that was opened or downloaded.
    pub message: Option<RecordId>,
    /// As that of an act.
    pub selection: Option<String>,
}

impl Read {
    pub fn new(kind: ReadKind, Actor { name, verified }: Actor, dlqs: BTreeSet<Dlq>) -> Self {
        let at = Timestamp::now();
        let id = ActId(BatchName::new(at, ""));
        Read { id, kind, by: name, verified, at, dlqs, message: None, selection: None }
    }

    pub fn record(mut self, archive: &Archive) -> Result<(), StoreError> {
        self.selection = self.selection.as_deref().map(withhold);
        objects::put(archive, &format!("{}{SUFFIX}", stem(self.id.0)), &self)
    }
}

fn stem(name: BatchName) -> String {
    format!("{READS}{}/{name}", keys::day(name))
}

/// Fails if the store would refuse to record a read. Nothing is written.
pub fn test_permission(archive: &Archive) -> Result<(), StoreError> {
    archive.store.test_write(&format!("{READS}permission-test"))
}

/// Streams the reads of about that time, oldest first. An error from `take` ends it.
pub fn for_each<E: From<StoreError>>(
    archive: &Archive,
    (since, until): (Option<Timestamp>, Option<Timestamp>),
    mut take: impl FnMut(Result<Read, ReadError>) -> Result<(), E>,
) -> Result<(), E> {
    let bound = |millis| stem(BatchName::lowest_at(millis));
    let after = since.map(|time| bound(time.as_millisecond()));
    let before =
        until.filter(|&time| time < Timestamp::now()).map(|it| bound(it.as_millisecond() + 1));
    let mut next = Some(None::<String>);
    while let Some(resume) = next {
        let page = archive.store.list_page(Listing {
            after: after.as_deref(),
            before: before.as_deref(),
            resume: resume.as_deref(),
            ..Listing::all(READS)
        })?;
        // Some tools show a folder by storing an empty object.
        let objects = page.objects.into_iter().filter(|it| !it.key.ends_with('/')).collect_vec();
        let get = |object: &Object| objects::get(archive, &object.key);
        parallel::in_order(&objects, archive.readers, get, |_, read| match read {
            Err(error) if error.is_not_found() => Ok(()),
            read => take(read),
        })?;
        next = page.resume.map(Some);
    }
    Ok(())
}
