//! Lists a queue's batches by the time of their archiving.

use std::ops::Range;

use itertools::Itertools;
use jiff::Timestamp;

use super::Archive;
use super::keys::{self, BatchKey, QueuePath};
use crate::parallel;
use crate::store::{Listing, Object, Page, StoreError};

/// Times of archiving, in Unix milliseconds. `i64::MAX` stands for no end.
pub type Span = Range<i64>;

pub const DAY_MILLIS: i64 = 86_400_000;
/// Enough to see past a batch that was stored late, and so expires after its neighbours.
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

impl Archive {
    /// Each queue that has a folder, and the keys of the objects that lie outside them all.
    pub fn queues(&self) -> Result<(Vec<QueuePath>, Vec<String>), StoreError> {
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
        pages.flatten_ok()
    }

    /// The first objects of `span`, and the time before which they are all there are. That covers
    /// the whole of their first day, because a lifecycle rule deletes a day's objects in any order.
    pub fn oldest_in(
        &self,
        queue: &QueuePath,
        span: Span,
    ) -> Result<(Vec<Object>, i64), StoreError> {
        let Page { mut objects, resume, .. } =
            self.page_of(queue, &span, Some(OLDEST_KEYS), None)?;
        if resume.is_none() {
            return Ok((objects, span.end));
        }
        let times = objects.iter().filter_map(|object| BatchKey::parse(&object.key));
        let times = times.map(|key| key.name.millis()).minmax().into_option();
        let (first, last) = times.unwrap_or((span.start, span.start));
        let seen = keys::boundary(queue, last);
        objects.retain(|object| object.key < seen);
        let end = (midnight(first) + DAY_MILLIS).min(span.end).max(last);
        self.objects_in(queue, last..end).try_for_each(|it| it.map(|it| objects.push(it)))?;
        Ok((objects, end))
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
