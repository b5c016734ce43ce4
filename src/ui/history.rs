//! Past replays and dismissals.

use std::collections::BTreeMap;

use serde_json::json;

use super::gate::Call;
use super::http::{Answer, Refusal, Reply};
use crate::archive::journal::{ActFilter, Journal};
use crate::replay::history::History;
use crate::search::{Filter, Moment, Search};

const MAX_ACTS: usize = 500;

pub fn list(call: &Call) -> Answer {
    let mut query = call.query();
    let mut time = |name| {
        let Some(text) = query.take_all(name).pop() else { return Ok(None) };
        let parsed = text.parse().map_err(|error| Refusal::of_field(name, &text, error));
        parsed.map(|Moment(time)| Some(time))
    };
    let (since, until) = (time("acted_since")?, time("acted_until")?);
    let ids = Vec::from_iter(query.take("act")?);
    let filter = ActFilter { since, until, ids, by: query.take_all("by") };
    call.scan(&Filter::default(), query.take("fresh")?.unwrap_or(false), |archive| {
        let journal = Journal::load(archive)?;
        let acts = journal.acts().rev().filter(|act| !act.is_hidden() && filter.admits(act));
        let acts = Vec::from_iter(acts);
        let History { entries, unreadable } =
            History::of(archive, &journal, &acts[..acts.len().min(MAX_ACTS)]);
        Reply::json(&json!({"total": acts.len(), "acts": entries, "unreadable": unreadable}))
    })
}

/// The words for each signature of the filter. The journal has none, since a cause can be private.
pub fn causes(call: &Call) -> Answer {
    let filter = call.query().filter()?;
    call.scan(&filter, false, |archive| {
        let mut causes = BTreeMap::new();
        // A signature that cannot be read is shown as it is.
        let _ = Search::new(archive, &filter)?.with_message_ids(false).visit(|hit| {
            causes.entry(hit.cause.signature).or_insert_with(|| hit.cause.description.clone());
        })?;
        Reply::json(&Vec::from_iter(causes.iter().filter(|it| it.0.is_some())))
    })
}
