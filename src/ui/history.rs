//! Past replays and dismissals.

use std::collections::BTreeMap;

use serde_json::json;

use super::http::{Answer, Query, Refusal, Reply};
use crate::archive::Archive;
use crate::archive::journal::{ActFilter, Journal};
use crate::replay::history::History;
use crate::search::{Filter, Moment, Search};

const MAX_ACTS: usize = 500;

pub fn list(archive: &Archive, mut query: Query) -> Answer {
    let mut time = |name| {
        let Some(text) = query.take_all(name).pop() else { return Ok(None) };
        let parsed = text.parse().map_err(|error| Refusal::of_field(name, &text, error));
        parsed.map(|Moment(time)| Some(time))
    };
    let (since, until) = (time("acted_since")?, time("acted_until")?);
    let ids = Vec::from_iter(query.take("act")?);
    let filter = ActFilter { since, until, ids, by: query.take_all("by") };
    let journal = Journal::load(archive)?;
    let acts = Vec::from_iter(journal.acts().rev().filter(|act| filter.admits(act)));
    let History { entries, unreadable } =
        History::of(archive, &journal, &acts[..acts.len().min(MAX_ACTS)]);
    Reply::json(&json!({"total": acts.len(), "acts": entries, "unreadable": unreadable}))
}

/// The words for each signature of `filter`. The journal has none, since a cause can be private.
pub fn causes(archive: &Archive, filter: &Filter) -> Answer {
    let mut causes = BTreeMap::new();
    // A signature that cannot be read is shown as it is.
    let _ = Search::new(archive, filter)?.with_message_ids(false).for_each(|hit| {
        if let Some(signature) = hit.cause.signature {
            causes.entry(signature.0).or_insert(hit.cause);
        }
    })?;
    let named = causes.values().map(|cause| (cause.signature, &cause.description));
    Reply::json(&Vec::from_iter(named))
}
