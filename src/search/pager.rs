//! Pages of a search. One scan fills a window of many pages, so turning one costs no request, and
//! memory does not grow with the number of matches.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Filter, Hit, Order, Search};
use crate::archive::access::Access;
use crate::archive::journal::Journal;
use crate::archive::{Archive, ReadError};

const PAGE_HITS: usize = 100;
const ONE_PERSON: Limits = Limits { window_hits: 10_000, stride_hits: 200_000, windows: 4 };
const SHARED: Limits = Limits { window_hits: 1000, stride_hits: 25_000, windows: 64 };

/// The first page shows what is there now. Later ones keep to it, so that rows do not shift.
const FIRST_PAGE_LIFE: SignedDuration = SignedDuration::from_secs(10);
const LATER_PAGE_LIFE: SignedDuration = SignedDuration::from_mins(10);

struct Limits {
    /// Like the stride, a multiple of the page.
    window_hits: usize,
    /// How many hits one scan may hold on its way to a page far ahead.
    stride_hits: usize,
    windows: usize,
}

#[derive(Default)]
pub struct Pager(Mutex<VecDeque<Arc<Window>>>);

/// Requests that are equal share their windows.
#[derive(Clone, PartialEq)]
pub struct PageRequest {
    /// For [`Filter::from_pairs`]. A relative time such as `2h` stays the same request as time passes.
    pub filter: Vec<(String, String)>,
    pub order: Order,
    /// It differs whenever the caller knows that the state of a message has changed.
    pub changes: u64,
}

#[derive(Serialize)]
pub struct Page {
    total: u64,
    page: usize,
    page_size: usize,
    read_at: Timestamp,
    hits: Vec<Listed>,
    unreadable: Vec<String>,
}

#[derive(Serialize)]
struct Listed {
    #[serde(flatten)]
    hit: Hit,
    /// It may have a message id all the same.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    withheld: bool,
}

struct Window {
    key: PageRequest,
    /// It serves nobody who may see more or less.
    access: Access,
    /// With its relative times fixed.
    filter: Filter,
    read_at: Timestamp,
    total: u64,
    /// The rank of the first hit among all matches.
    start: usize,
    hits: Vec<Hit>,
    unreadable: Vec<String>,
}

impl Pager {
    /// Pages count from 1. With `fresh`, it reads the archive again. `journal` saves loading it.
    pub fn page(
        &self,
        archive: &Archive,
        journal: Option<&Journal>,
        key: PageRequest,
        page: usize,
        fresh: bool,
    ) -> anyhow::Result<Page> {
        let life = match (fresh, page) {
            (true, _) => SignedDuration::MIN,
            (_, 1) => FIRST_PAGE_LIFE,
            _ => LATER_PAGE_LIFE,
        };
        let rank = (page - 1) * PAGE_HITS;
        let mut window = match self.known(archive, &key, rank, life) {
            Some(window) => window,
            None => Window::read(
                archive,
                journal,
                Filter::from_pairs(key.filter.clone())?,
                key,
                None,
                rank,
            )?,
        };
        while rank >= window.end() && window.has_more() && (rank as u64) < window.total {
            let filter = window.filter.clone();
            let key = window.key.clone();
            window = Window::read(archive, journal, filter, key, Some(&window), rank)?;
        }
        self.keep(&window);
        let hits = window.hits.iter().skip(rank.saturating_sub(window.start)).take(PAGE_HITS);
        let listed = |hit: &Hit| {
            let place = &hit.cause.place;
            Listed { hit: hit.clone(), withheld: !archive.access().reads(&place.vhost, &place.dlq) }
        };
        Ok(Page {
            total: window.total,
            page,
            page_size: PAGE_HITS,
            read_at: window.read_at,
            hits: hits.map(listed).collect(),
            unreadable: window.unreadable.clone(),
        })
    }

    /// The window from which `rank` is nearest.
    fn known(
        &self,
        archive: &Archive,
        key: &PageRequest,
        rank: usize,
        life: SignedDuration,
    ) -> Option<Arc<Window>> {
        let windows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let window = windows.iter().find(|window| window.is_for(archive.access(), key))?;
        let is_recent = Timestamp::now().duration_since(window.read_at) < life;
        (window.start <= rank && is_recent && window.unreadable.is_empty()).then(|| window.clone())
    }

    fn keep(&self, window: &Arc<Window>) {
        let mut windows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        windows.retain(|known| !known.is_for(&window.access, &window.key));
        windows.push_front(window.clone());
        windows.truncate(limits(&window.access).windows);
    }
}

impl Window {
    /// Reads on from `previous` towards the window that holds `rank`.
    fn read(
        archive: &Archive,
        journal: Option<&Journal>,
        filter: Filter,
        key: PageRequest,
        previous: Option<&Window>,
        rank: usize,
    ) -> anyhow::Result<Arc<Self>> {
        let (from, last) = previous.map_or((0, None), |window| (window.end(), window.hits.last()));
        let Limits { window_hits, stride_hits, .. } = limits(archive.access());
        let limit = (((rank - from) / window_hits + 1) * window_hits).min(stride_hits);
        let follows = |hit: &Hit| last.is_none_or(|last| key.order.compare(hit, last).is_gt());
        let search = Search { journal, ..Search::new(archive, &filter)? };
        let mut results = search.list(key.order, limit, follows)?;
        let passed = (limit - window_hits).min(results.hits.len());
        let mut unreadable = previous.map(|window| window.unreadable.clone()).unwrap_or_default();
        unreadable.extend(results.coverage.unreadable.iter().map(ReadError::to_string));
        Ok(Arc::new(Window {
            access: archive.access().clone(),
            read_at: results.coverage.as_of.unwrap_or_else(Timestamp::now),
            total: results.total,
            start: from + passed,
            hits: results.hits.drain(passed..).collect(),
            unreadable: unreadable.into_iter().unique().collect(),
            key,
            filter,
        }))
    }

    fn is_for(&self, access: &Access, key: &PageRequest) -> bool {
        self.key == *key && self.access == *access
    }

    fn end(&self) -> usize {
        self.start + self.hits.len()
    }

    fn has_more(&self) -> bool {
        self.hits.len() == limits(&self.access).window_hits
    }
}

fn limits(access: &Access) -> Limits {
    if access.is_limited() { SHARED } else { ONE_PERSON }
}
