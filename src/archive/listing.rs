//! Lists a queue's batches by the time of their archiving.

use std::ops::Range;

use itertools::Itertools;
use jiff::Timestamp;

use super::access::Dlq;
use super::keys::{self, BatchKey, QueuePath};
use super::{Archive, ReadError};
use crate::parallel;
use crate::store::{ErrorKind, Listing, Object, Page, StoreError};

/// Times of archiving, in Unix milliseconds. `i64::MAX` stands for no end.
pub type Span = Range<i64>;

/// See [`Archive::queues`].
pub type Folders = (Vec<QueuePath>, Vec<String>);

pub const DAY_MILLIS: i64 = 86_400_000;
/// In a trickle, that is several days.
const OLDEST_KEYS: u16 = 100;

/// A batch as the store lists it. If anything rewrites the object, it is no longer equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Listed {
    pub key: BatchKey,
    pub size: u64,
    pub modified: Timestamp,
}

impl Listed {
    /// Gives back the key of an object that is no batch.
    pub fn parse(Object { key, size, modified }: Object) -> Result<Self, String> {
        Ok(Listed { key: BatchKey::parse(&key).ok_or(key)?, size, modified })
    }
}

/// The start of the UTC day that holds `millis`.
pub fn midnight(millis: i64) -> i64 {
    millis.max(0) / DAY_MILLIS * DAY_MILLIS
}

/// The start of the day on which the earliest of `objects` was written.
pub fn first_day_written(objects: &[Object]) -> Option<i64> {
    objects.iter().map(|object| midnight(object.modified.as_millisecond())).min()
}

/// While `erase` rewrites a batch, two objects have its name. Either will do, since the journal
/// hides what they differ in.
fn is_same_batch(a: &Object, b: &Object) -> bool {
    let without_checksum = |key| str::rsplit_once(key, '-').map(|it| it.0);
    without_checksum(&a.key) == without_checksum(&b.key)
        && [a, b].iter().all(|it| BatchKey::parse(&it.key).is_some())
}

impl Archive {
    /// Each queue that has a folder and may be seen, and the keys of the objects that lie outside
    /// all folders.
    pub fn queues(&self) -> Result<Folders, StoreError> {
        if !self.access.is_limited() {
            return self.all_queues();
        }
        let root = || self.store.locate("");
        let (all, strays) = self.all_queues().map_err(|error| error.only_naming(root()))?;
        let mut seen = Vec::new();
        for queue in all {
            let dlq = self.dlq_of(&queue).map_err(|error| error.only_naming(root()))?;
            seen.extend(dlq.filter(|it| self.access.sees(&it.vhost, &it.dlq)).map(|_| queue));
        }
        Ok((seen, if self.access.sees_everything() { strays } else { Vec::new() }))
    }

    /// With its whole names, which only the records hold if they were too long for a key.
    pub fn dlq_of(&self, queue: &QueuePath) -> Result<Option<Dlq>, StoreError> {
        let named = Dlq::of_path(queue);
        let is_shortened =
            |it: &Dlq| [&it.vhost, &it.dlq].iter().any(|it| QueuePath::is_shortened(it));
        if !named.as_ref().is_some_and(is_shortened) {
            return Ok(named);
        }
        for object in self.objects_in(queue, 0..i64::MAX) {
            let Some(key) = BatchKey::parse(&object?.key) else { continue };
            match self.read_batch(&key) {
                Ok(records) => {
                    if let Some(record) = records.iter().find(|record| !record.is_erased()) {
                        return Ok(Some(Dlq::of(&record.place)));
                    }
                }
                Err(ReadError::Store(error)) if error.kind != ErrorKind::NotFound => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        Ok(None)
    }

    fn all_queues(&self) -> Result<Folders, StoreError> {
        match &self.snapshots {
            Some(snapshots) => snapshots.queues(|| self.list_queues()),
            None => self.list_queues(),
        }
    }

    fn list_queues(&self) -> Result<Folders, StoreError> {
        let mut found = self.store.list(Listing::shallow(keys::MESSAGES))?;
        let vhosts = std::mem::take(&mut found.folders);
        let list = |vhost: &String| self.store.list(Listing::shallow(vhost));
        parallel::in_order(&vhosts, self.readers, list, |_, page| {
            page.map(|page| {
                found.objects.extend(page.objects);
                found.folders.extend(page.folders);
            })
        })?;
        let queues = found.folders.iter().map(|folder| QueuePath::of_folder(folder));
        Ok((queues.collect(), found.objects.into_iter().map(|object| object.key).collect()))
    }

    /// Streams what lies among the batches of `span`, asking for each page only when it is needed.
    pub fn objects_in<'a>(
        &'a self,
        queue: &'a QueuePath,
        span: Span,
    ) -> impl Iterator<Item = Result<Object, StoreError>> + 'a {
        let mut next = (!span.is_empty()).then_some(None);
        let pages = std::iter::from_fn(move || {
            let page = self.page_of(queue, &span, None, next.take()?);
            Some(page.map(|page| {
                next = page.resume.map(Some);
                page.objects
            }))
        });
        pages.flatten_ok().dedup_by(|a, b| matches!((a, b), (Ok(a), Ok(b)) if is_same_batch(a, b)))
    }

    /// The first objects of `span`, as far as any can have expired, and the time before which they
    /// are all there are. No batch of `span` was written before `first_written`.
    ///
    /// A lifecycle rule deletes by the day of writing, and a day's objects in any order.
    pub fn oldest_in(
        &self,
        queue: &QueuePath,
        span: Span,
        first_written: i64,
    ) -> Result<(Vec<Object>, i64), StoreError> {
        let (mut objects, mut resume) = (Vec::new(), None);
        loop {
            let page =
                self.page_of(queue, &span, objects.is_empty().then_some(OLDEST_KEYS), resume)?;
            objects.extend(page.objects);
            objects.dedup_by(|a, b| is_same_batch(a, b));
            resume = page.resume;
            if resume.is_none() {
                return Ok((objects, span.end));
            }
            let time = |object: &Object| Some(BatchKey::parse(&object.key)?.name.millis());
            let Some((first, last)) =
                objects.iter().find_map(time).zip(objects.iter().rev().find_map(time))
            else {
                continue;
            };
            // Batches that were written late outlive those around them.
            let written = first_day_written(&objects).filter(|&day| day > first_written);
            if last >= written.unwrap_or(midnight(first)) + DAY_MILLIS {
                let seen = keys::boundary(queue, last);
                objects.retain(|object| object.key < seen);
                return Ok((objects, last));
            }
        }
    }

    /// The batches of every queue from `since` on.
    pub fn batches_since(&self, since: Timestamp) -> Result<Vec<BatchKey>, StoreError> {
        let mut batches = Vec::new();
        let list = |queue| self.objects_in(queue, since.as_millisecond()..i64::MAX).try_collect();
        let queues = self.queues()?.0;
        parallel::for_each(&queues, self.readers, list, |_, objects: Result<Vec<_>, _>| {
            objects.map(|it| batches.extend(it.iter().filter_map(|it| BatchKey::parse(&it.key))))
        })?;
        Ok(batches)
    }

    fn page_of(
        &self,
        queue: &QueuePath,
        span: &Span,
        limit: Option<u16>,
        resume: Option<String>,
    ) -> Result<Page, StoreError> {
        let [folder, start, end] = [0, span.start, span.end].map(|at| keys::boundary(queue, at));
        self.store.list_page(Listing {
            after: (span.start > 0).then_some(&start),
            before: Some(&end),
            limit,
            resume: resume.as_deref(),
            ..Listing::all(&folder)
        })
    }
}
