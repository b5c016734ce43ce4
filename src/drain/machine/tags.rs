//! The delivery tags of one session, and the one place that acknowledges them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::Context;
use super::protocol::{Action, ParcelId, Time};

/// Uploads finish out of order. Waiting this long for a gap to close saves thousands of frames.
const GAP_PATIENCE: Duration = Duration::from_secs(2);

const FLOOD: u64 = 16;

#[derive(Debug, Default)]
pub struct Tags {
    /// Every tag that is received and not acknowledged is in here, in `stored`, or after both.
    unstored: BTreeMap<u64, u64>,
    stored: BTreeMap<u64, StoredRun>,
    /// When many acknowledgements last went out at once.
    pub flooded_at: Option<Time>,
}

#[derive(Debug)]
struct StoredRun {
    end: u64,
    parcel: ParcelId,
    since: Time,
}

impl Tags {
    pub fn add(&mut self, tags: Range<u64>) {
        self.unstored.insert(tags.start, tags.end);
    }

    pub fn mark_stored(&mut self, tags: Range<u64>, parcel: ParcelId, now: Time) {
        self.unstored.remove(&tags.start);
        self.stored.insert(tags.start, StoredRun { end: tags.end, parcel, since: now });
    }

    pub fn awaiting_ack(&self) -> impl Iterator<Item = ParcelId> {
        self.stored.values().map(|run| run.parcel)
    }

    /// Acknowledges stored tags only. `multiple` covers every open tag below its own, so it is
    /// used only below the first tag that is not stored; past that gap, tags go singly.
    pub fn acknowledge<M>(
        &mut self,
        hurry: bool,
        cx: &mut Context<M>,
    ) -> Vec<(ParcelId, Range<u64>)> {
        let gap = self.unstored.keys().next().copied().unwrap_or(u64::MAX);
        let due = |&start: &u64, run: &mut StoredRun| {
            start < gap || hurry || run.end - start == 1 || cx.now >= run.since + GAP_PATIENCE
        };
        let runs = self.stored.extract_if(.., due);
        let runs: Vec<_> = runs.map(|(start, run)| (run.parcel, start..run.end)).collect();
        let (unbroken, beyond) = runs.split_at(runs.partition_point(|(_, tags)| tags.start < gap));
        if let Some((_, tags)) = unbroken.last() {
            cx.act(Action::Ack { tag: tags.end - 1, multiple: true });
        }
        for tag in beyond.iter().flat_map(|(_, tags)| tags.clone()) {
            cx.act(Action::Ack { tag, multiple: false });
        }
        if beyond.iter().map(|(_, tags)| tags.end - tags.start).sum::<u64>() > FLOOD {
            self.flooded_at = Some(cx.now);
        }
        runs
    }
}
