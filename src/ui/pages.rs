//! Pages of a search. One scan fills a window of many pages, so turning one costs no request, and
//! memory does not grow with the number of matches.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::http::{Answer, Query, Refusal, Reply};
use crate::archive::{Archive, ReadError};
use crate::search::{Filter, Hit, Order, Search};

const PAGE_HITS: usize = 100;
/// Like the stride, a multiple of the page.
const WINDOW_HITS: usize = 10_000;
/// How many hits one scan may hold on its way to a page far ahead.
const STRIDE_HITS: usize = 200_000;
const MAX_WINDOWS: usize = 4;
/// The first page shows what is there now. Later ones keep to it, so that rows do not shift.
const FIRST_PAGE_LIFE: SignedDuration = SignedDuration::from_secs(10);
const LATER_PAGE_LIFE: SignedDuration = SignedDuration::from_mins(10);

#[derive(Default)]
pub struct Pages(Mutex<VecDeque<Arc<Window>>>);

#[derive(Clone, PartialEq)]
struct Key {
    query: Query,
    order: Order,
    /// How many rescues have changed states since the console started.
    changes: u64,
}

struct Window {
    key: Key,
    /// With its relative times fixed.
    filter: Filter,
    read_at: Timestamp,
    total: u64,
    /// The rank of the first hit among all matches.
    start: usize,
    hits: Vec<Hit>,
    unreadable: Vec<String>,
}

impl Pages {
    pub fn page(&self, archive: &Archive, mut query: Query, changes: u64) -> Answer {
        let page = query.take::<u32>("page")?.unwrap_or(1).max(1) as usize;
        let order = match query.take::<String>("order")?.as_deref() {
            None | Some("newest") => Order::NewestFirst,
            Some("oldest") => Order::OldestFirst,
            Some(_) => return Err(Refusal::new(400, "order is newest or oldest")),
        };
        let life = match (query.take("fresh")?, page) {
            (Some(true), _) => SignedDuration::MIN,
            (_, 1) => FIRST_PAGE_LIFE,
            _ => LATER_PAGE_LIFE,
        };
        let (key, rank) = (Key { query, order, changes }, (page - 1) * PAGE_HITS);
        let mut window = match self.known(&key, rank, life) {
            Some(window) => window,
            None => Window::read(archive, key.query.filter()?, key, None, rank)?,
        };
        while rank >= window.end() && window.has_more() && (rank as u64) < window.total {
            let (filter, key) = (window.filter.clone(), window.key.clone());
            window = Window::read(archive, filter, key, Some(&window), rank)?;
        }
        self.keep(&window);
        let hits = window.hits.iter().skip(rank.saturating_sub(window.start)).take(PAGE_HITS);
        Reply::json(&json!({
            "total": window.total,
            "page": page,
            "page_size": PAGE_HITS,
            "read_at": window.read_at,
            "hits": Vec::from_iter(hits),
            "unreadable": window.unreadable,
        }))
    }

    /// The window from which `rank` is nearest.
    fn known(&self, key: &Key, rank: usize, life: SignedDuration) -> Option<Arc<Window>> {
        let windows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let window = windows.iter().find(|window| window.key == *key)?;
        let is_recent = Timestamp::now().duration_since(window.read_at) < life;
        (window.start <= rank && is_recent && window.unreadable.is_empty()).then(|| window.clone())
    }

    fn keep(&self, window: &Arc<Window>) {
        let mut windows = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        windows.retain(|known| known.key != window.key);
        windows.push_front(window.clone());
        windows.truncate(MAX_WINDOWS);
    }
}

impl Window {
    /// Reads on from `previous` towards the window that holds `rank`.
    fn read(
        archive: &Archive,
        filter: Filter,
        key: Key,
        previous: Option<&Window>,
        rank: usize,
    ) -> Result<Arc<Self>, Refusal> {
        let (from, last) = previous.map_or((0, None), |window| (window.end(), window.hits.last()));
        let limit = (((rank - from) / WINDOW_HITS + 1) * WINDOW_HITS).min(STRIDE_HITS);
        let follows = |hit: &Hit| last.is_none_or(|last| key.order.compare(hit, last).is_gt());
        let mut results = Search::new(archive, &filter)?.list_where(key.order, limit, follows)?;
        let passed = (limit - WINDOW_HITS).min(results.hits.len());
        let mut unreadable = previous.map(|window| window.unreadable.clone()).unwrap_or_default();
        unreadable.extend(results.coverage.unreadable.iter().map(ReadError::to_string));
        Ok(Arc::new(Window {
            read_at: Timestamp::now(),
            total: results.total,
            start: from + passed,
            hits: results.hits.drain(passed..).collect(),
            unreadable: unreadable.into_iter().unique().collect(),
            key,
            filter,
        }))
    }

    fn end(&self) -> usize {
        self.start + self.hits.len()
    }

    fn has_more(&self) -> bool {
        self.hits.len() == WINDOW_HITS
    }
}
