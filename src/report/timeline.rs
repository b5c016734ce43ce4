//! A span of time cut into buckets of a width that people think in.

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use crate::search::Filter;

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const UNITS: [(i64, &str, &[i64]); 4] = [
    (1, "s", &[1, 2, 5, 10, 15, 30]),
    (MINUTE, "min", &[1, 2, 5, 10, 15, 30]),
    (HOUR, "h", &[1, 2, 3, 6, 12]),
    (DAY, "d", &[1, 2, 4, 7, 14]),
];

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Timeline {
    /// A multiple of the width, so that buckets begin on the hour or at midnight UTC.
    pub start: Timestamp,
    pub bucket_seconds: i64,
    pub buckets: usize,
}

impl Timeline {
    /// Spans the time that was asked about, so that a quiet start or end shows, and otherwise the
    /// `deaths` from the first to the last, or `up_to_now`. Only a death can take it into the future.
    pub fn for_filter(
        filter: &Filter,
        deaths: Option<(Timestamp, Timestamp)>,
        up_to_now: bool,
        max_buckets: usize,
    ) -> Self {
        let now = Timestamp::now();
        let (first, last) = deaths.unwrap_or((now, now));
        let before =
            |time: Timestamp| time.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(time);
        let end = match filter.until {
            Some(until) => before(until.0).min(now.max(last)),
            None if up_to_now => now.max(last),
            None => last,
        };
        Timeline::covering(filter.since.map_or(first.min(end), |since| since.0), end, max_buckets)
    }

    /// The finest one that holds `first` and `last` in at most `max_buckets`, which is 2 or more.
    fn covering(first: Timestamp, last: Timestamp, max_buckets: usize) -> Self {
        let first = first.as_second().max(0);
        let last = last.as_second().max(0);
        let usual = UNITS.iter().flat_map(|(unit, _, steps)| steps.iter().map(move |n| n * unit));
        let mut widths = usual.chain((0..).map(|doublings| (30 * DAY) << doublings));
        let needed = |width: i64| (last.max(first) / width - first / width + 1) as usize;
        let width = widths.find(|&width| needed(width) <= max_buckets).expect("they never end");
        let start = Timestamp::from_second(first / width * width).unwrap_or_default();
        Timeline { start, bucket_seconds: width, buckets: needed(width) }
    }

    /// A time outside it counts towards the nearer end.
    pub fn bucket_of(&self, second: i64) -> usize {
        let index = (second - self.start.as_second()) / self.bucket_seconds;
        (index.max(0) as usize).min(self.buckets - 1)
    }

    /// Adds each of `seconds` to the count of its bucket.
    pub fn count(&self, seconds: &[u32], counts: &mut [u64]) {
        let mut rest = seconds;
        // Neighbours mostly share a bucket.
        while let Some(&first) = rest.first() {
            let bucket = self.bucket_of(first.into());
            let start = self.start.as_second() + bucket as i64 * self.bucket_seconds;
            let is_in =
                |&&second: &&u32| (start..start + self.bucket_seconds).contains(&second.into());
            let length = 1 + rest[1..].iter().take_while(is_in).count();
            counts[bucket] += length as u64;
            rest = &rest[length..];
        }
    }

    /// Such as `15 min`.
    pub fn bucket_width(&self) -> String {
        let larger = UNITS.iter().rfind(|(unit, ..)| self.bucket_seconds >= *unit);
        let (unit, name, _) = larger.unwrap_or(&UNITS[0]);
        format!("{} {name}", self.bucket_seconds / unit)
    }
}

/// One character for each count. A single message always shows.
pub fn sparkline(counts: &[u64]) -> String {
    const BARS: [char; 9] = ['·', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let peak = counts.iter().copied().max().unwrap_or(0).max(1);
    counts.iter().map(|count| BARS[(count * 8).div_ceil(peak) as usize]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_round_and_hold_both_ends() {
        for (first, last, start, width) in [
            ("2026-12-31T14:05:07Z", "2026-12-31T14:05:07Z", "2026-12-31T14:05:07Z", "1 s"),
            ("2026-12-31T14:05:07Z", "2026-12-31T18:00:00Z", "2026-12-31T14:00:00Z", "15 min"),
            ("2026-12-11T14:05:07Z", "2026-12-31T18:00:00Z", "2026-12-11T00:00:00Z", "1 d"),
            ("1970-01-01T00:00:00Z", "9999-12-30T00:00:00Z", "1970-01-01T00:00:00Z", "122880 d"),
        ] {
            let (first, last) = (first.parse().unwrap(), last.parse().unwrap());
            let timeline = Timeline::covering(first, last, 24);
            assert_eq!((&*timeline.start.to_string(), &*timeline.bucket_width()), (start, width));
            assert_eq!(timeline.bucket_of(first.as_second()), 0);
            assert_eq!(timeline.bucket_of(last.as_second()), timeline.buckets - 1);
            assert!(timeline.buckets <= 24);
        }
    }

    #[test]
    fn one_message_shows_beside_a_burst() {
        assert_eq!(sparkline(&[0, 1, 25_000, 50_000]), "·▁▄█");
    }
}
