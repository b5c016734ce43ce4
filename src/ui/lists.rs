//! The overview and the list of messages.

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::filter::whole_second;
use super::gate::Call;
use super::http::{Answer, Refusal, Reply};
use crate::archive::Archive;
use crate::archive::journal::Journal;
use crate::report::{DlqCount, Options, Report};
use crate::search::{Filter, Order, PageRequest};

const MAX_GROUPS: usize = 100;
const TIMELINE_BUCKETS: usize = 120;
/// A cause is new if it began within this time, whichever time is being looked at.
const NEW_FOR: SignedDuration = SignedDuration::from_hours(24);

pub fn messages(call: &Call) -> Answer {
    let mut query = call.query();
    let page = query.take::<u32>("page")?.unwrap_or(1).max(1) as usize;
    let order = match query.take::<String>("order")?.as_deref() {
        None | Some("newest") => Order::NewestFirst,
        Some("oldest") => Order::OldestFirst,
        Some(_) => return Err(Refusal::new(400, "order is newest or oldest")),
    };
    let fresh = query.take("fresh")?.unwrap_or(false);
    let filter = query.filter()?;
    call.scan(&filter, fresh, |archive| {
        // A colleague can be given these pages too, so they must not outlast an act from elsewhere.
        let journal = archive.access().is_limited().then(|| Journal::load(archive)).transpose()?;
        let changes = match &journal {
            Some(journal) => journal.digest(|act| !act.is_hidden()),
            None => call.pending.changes(call.access()),
        };
        let request = PageRequest { filter: query.0, order, changes };
        Reply::json(&call.pager.page(archive, journal.as_ref(), request, page, fresh)?)
    })
}

pub fn report(call: &Call) -> Answer {
    let mut query = call.query();
    let fresh = query.take("fresh")?.unwrap_or(false);
    let filter = query.filter()?;
    call.scan(&filter, fresh, |archive| overview(archive, &filter))
}

/// A report that has `common`, which a shared console leaves out of any other.
pub fn common(call: &Call) -> Answer {
    let filter = call.query().filter()?;
    call.sample(&filter, |archive| overview(archive, &filter))
}

fn overview(archive: &Archive, filter: &Filter) -> Answer {
    let now = Timestamp::now();
    let options = Options {
        group_by: &[],
        new_since: Some(now - NEW_FOR),
        limit: MAX_GROUPS,
        max_buckets: TIMELINE_BUCKETS,
        progress: &|_, _| (),
    };
    let report = Report::build(archive, filter, &options)?;
    // The first and last bars can reach beyond what was counted, and a zoom must not.
    let present = report.last.map_or(now, |last| last.max(now)) + SignedDuration::from_nanos(1);
    let from = filter.since.map_or(report.timeline.start, |since| since.0);
    let to = filter.until.map_or(present, |until| until.0.min(present));
    let mut reply = json!(report);
    reply["counted"] = json!([from, to].map(whole_second));
    reply["now"] = json!(now);
    for (label, DlqCount { vhost, dlq, .. }) in &report.dlqs {
        reply["dlqs"][label]["may"] = json!(archive.access().rights(vhost, dlq));
    }
    Reply::json(&reply)
}
