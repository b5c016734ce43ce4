//! Sets of record ids, held and stored as ranges of lines: `{"<batch>": "1-500,502"}`.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::archive::id::{BatchName, RecordId};

/// The first and last line of each range. Sorted, and no two ranges touch.
type Ranges = Vec<(u32, u32)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdSet(BTreeMap<BatchName, Ranges>);

impl IdSet {
    pub fn insert(&mut self, id: RecordId) {
        add(self.0.entry(id.batch).or_default(), (id.line, id.line));
    }

    /// Every line that `batch` can have.
    pub fn insert_batch(&mut self, batch: BatchName) {
        self.0.insert(batch, vec![(1, u32::MAX)]);
    }

    pub fn merge(&mut self, other: &IdSet) {
        for (&batch, ranges) in &other.0 {
            let ours = self.0.entry(batch).or_default();
            ranges.iter().for_each(|&range| add(ours, range));
        }
    }

    pub fn retain_batches(&mut self, keep: impl Fn(BatchName) -> bool) {
        self.0.retain(|&batch, _| keep(batch));
    }

    pub fn contains(&self, id: RecordId) -> bool {
        self.0.get(&id.batch).is_some_and(|ranges| meets(ranges, (id.line, id.line)))
    }

    pub fn overlaps(&self, other: &IdSet) -> bool {
        let mut shared = self.0.iter().filter_map(|(name, ours)| Some((ours, other.0.get(name)?)));
        shared.any(|(ours, theirs)| ours.iter().any(|&range| meets(theirs, range)))
    }

    pub fn len(&self) -> u64 {
        self.0.values().flatten().map(|(first, last)| u64::from(last - first) + 1).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = RecordId> {
        self.batches().flat_map(|batch| self.of_batch(batch))
    }

    pub fn has_batch(&self, batch: BatchName) -> bool {
        self.0.contains_key(&batch)
    }

    pub fn of_batch(&self, batch: BatchName) -> impl Iterator<Item = RecordId> {
        let lines =
            self.0.get(&batch).into_iter().flatten().flat_map(|&(first, last)| first..=last);
        lines.map(move |line| RecordId { batch, line })
    }

    pub fn batches(&self) -> impl Iterator<Item = BatchName> {
        self.0.keys().copied()
    }
}

fn meets(ranges: &Ranges, (first, last): (u32, u32)) -> bool {
    let next = ranges.get(ranges.partition_point(|range| range.1 < first));
    next.is_some_and(|range| range.0 <= last)
}

fn add(ranges: &mut Ranges, (first, last): (u32, u32)) {
    let start = ranges.partition_point(|range| range.1.saturating_add(1) < first);
    let end = ranges.partition_point(|range| range.0 <= last.saturating_add(1));
    let touched = ranges.drain(start..end);
    let joined = touched.fold((first, last), |all, range| (all.0.min(range.0), all.1.max(range.1)));
    ranges.insert(start, joined);
}

fn parse(text: &str) -> Option<Ranges> {
    let mut ranges = Ranges::new();
    for range in text.split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let range = (first.parse().ok()?, last.parse().ok()?);
        (range.0 <= range.1).then(|| add(&mut ranges, range))?;
    }
    ranges.shrink_to_fit();
    Some(ranges)
}

impl FromIterator<RecordId> for IdSet {
    fn from_iter<I: IntoIterator<Item = RecordId>>(ids: I) -> Self {
        let mut set = IdSet::default();
        ids.into_iter().for_each(|id| set.insert(id));
        set
    }
}

impl Serialize for IdSet {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(batch, ranges)| {
            let text = ranges.iter().format_with(",", |(first, last), put| match first == last {
                true => put(first),
                false => put(&format_args!("{first}-{last}")),
            });
            (batch.to_string(), text.to_string())
        }))
    }
}

impl<'de> Deserialize<'de> for IdSet {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let texts = BTreeMap::<String, String>::deserialize(input)?;
        let batches = texts.iter().map(|(name, lines)| Some((name.parse().ok()?, parse(lines)?)));
        batches.collect::<Option<_>>().map(IdSet).ok_or_else(|| Error::custom("bad ids"))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    fn id(number: u32) -> RecordId {
        format!("{:020}-{}", number % 2, number / 2).parse().unwrap()
    }

    proptest! {
        #[test]
        fn behaves_like_a_plain_set(
            left in prop::collection::vec(0..80u32, 0..60),
            right in prop::collection::vec(0..80u32, 0..20),
        ) {
            let packed = |numbers: &[u32]| numbers.iter().copied().map(id).collect::<IdSet>();
            let mut set = packed(&left);
            prop_assert_eq!(set.overlaps(&packed(&right)), right.iter().any(|n| left.contains(n)));
            set.merge(&packed(&right));
            let plain: BTreeSet<_> = left.iter().chain(&right).collect();
            prop_assert_eq!(set.len(), plain.len() as u64);
            for number in 0..80 {
                prop_assert_eq!(set.contains(id(number)), plain.contains(&number));
            }
            let stored = serde_json::to_string(&set).unwrap();
            prop_assert_eq!(serde_json::from_str::<IdSet>(&stored).unwrap(), set);
        }
    }
}
