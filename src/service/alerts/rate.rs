//! Tells a change in how often one cause occurs from its usual noise. It does no I/O.
//!
//! It goes by the times of death, so a backlog that is drained after a restart is no spike.

use serde::{Deserialize, Serialize};

/// Deaths are counted in windows of this many seconds.
const WINDOW: i64 = 300;
/// The usual rate is that of about this long, so that it spans a weekend.
const WEEK: i64 = 7 * 86_400;
/// A spike has this many deaths in a window, on top of [`SPIKE_FACTOR`] times the usual number.
const SPIKE_DEATHS: f64 = 20.0;
const SPIKE_FACTOR: f64 = 10.0;
/// A silence is unusual if it is this many times the longest one before it.
const SILENCE_FACTOR: i64 = 5;
/// Fewer deaths than this say little about the usual silences...
const WELL_KNOWN_DEATHS: u64 = 20;
/// ...so such a cause has recurred only with this many in a window.
const SURE_RECURRENCE: u64 = 5;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Change {
    Recurred,
    Spike,
}

/// Some deaths of one cause, with the first and last of their times in Unix seconds.
#[derive(Clone, Copy)]
pub struct Deaths {
    pub count: u64,
    pub first: i64,
    pub last: i64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Rate {
    pub last_at: i64,
    deaths: u64,
    longest_silence: i64,
    window_at: i64,
    pub in_window: u64,
    /// The deaths and the seconds before the window, both fading over a [`WEEK`].
    earlier: (f64, f64),
    /// The present level has been announced, and nothing more is until it has fallen.
    is_raised: bool,
    /// The window began after an unusual silence, and this many deaths in it are a recurrence.
    recurs_at: Option<u64>,
}

impl Rate {
    /// The first deaths of a cause are announced as new, so they are no spike.
    pub fn starting(at: i64) -> Self {
        Rate { last_at: at, window_at: at, is_raised: true, ..Rate::default() }
    }

    pub fn add(
        &mut self,
        Deaths { count, first, last }: Deaths,
        quiet_after: i64,
    ) -> Option<Change> {
        if last < self.window_at - WINDOW {
            return None;
        }
        let silence = first - self.last_at;
        let is_unusual =
            silence >= (self.longest_silence * SILENCE_FACTOR).min(WEEK).max(quiet_after);
        if is_unusual || last >= self.window_at + WINDOW {
            self.close_window(last, is_unusual || silence >= WINDOW);
            let needed = if self.deaths >= WELL_KNOWN_DEATHS { 1 } else { SURE_RECURRENCE };
            self.recurs_at = is_unusual.then_some(needed);
        }
        self.longest_silence = self.longest_silence.max(silence);
        self.last_at = self.last_at.max(last);
        self.deaths += count;
        // Of a backlog that spans hours, only a window's share counts.
        self.in_window += (count * WINDOW as u64).div_ceil((last - first).max(WINDOW) as u64);

        if self.recurs_at.take_if(|needed| self.in_window >= *needed).is_some() {
            self.is_raised = true;
            return Some(Change::Recurred);
        }
        let is_spike = !self.is_raised && self.in_window as f64 >= self.spike_level();
        self.is_raised |= is_spike;
        is_spike.then_some(Change::Spike)
    }

    fn spike_level(&self) -> f64 {
        let (deaths, seconds) = self.earlier;
        SPIKE_DEATHS + SPIKE_FACTOR * deaths * WINDOW as f64 / seconds.max(WINDOW as f64)
    }

    fn close_window(&mut self, now: i64, has_paused: bool) {
        let (count, level) = (self.in_window as f64, self.spike_level());
        // Well below the level, or noise around it would be announced again and again.
        self.is_raised &= !has_paused && count >= level / 2.0;
        let kept = (-(now - self.window_at).max(0) as f64 / WEEK as f64).exp();
        // An incident counts only up to the level, so that it does not hide the next one.
        self.earlier.0 = (self.earlier.0 + count.min(level)) * kept;
        self.earlier.1 = self.earlier.1 * kept + WEEK as f64 * (1.0 - kept);
        (self.window_at, self.in_window) = (now, 0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = 3600;
    const DAY: i64 = 24 * HOUR;

    /// Random deaths at `per_hour(time)`, archived each minute. Returns what is announced, and when.
    fn simulate(seed: u64, days: i64, per_hour: impl Fn(i64) -> f64) -> Vec<(i64, Change)> {
        let (mut rng, mut rate, mut changes) = (fastrand::Rng::with_seed(seed), None, Vec::new());
        for at in (0..days * DAY).step_by(60) {
            let mut left = per_hour(at) / 60.0;
            let arrives = |_: &u64| {
                left += (1.0 - rng.f64()).ln();
                left > 0.0
            };
            let count = (0..).take_while(arrives).count() as u64;
            if count > 0 {
                let deaths = Deaths { count, first: at, last: at };
                let change = rate.get_or_insert(Rate::starting(at)).add(deaths, HOUR);
                changes.extend(change.map(|change| (at, change)));
            }
        }
        changes
    }

    fn by_day_and_night(at: i64) -> f64 {
        1.0 - 0.8 * (at as f64 / DAY as f64 * std::f64::consts::TAU).cos()
    }

    #[test]
    fn a_week_of_steady_failures_announces_nothing() {
        for seed in 0..10 {
            for per_hour in [0.04, 0.2, 1.0, 5.0, 30.0, 200.0, 2000.0] {
                assert_eq!(simulate(seed, 7, |_| per_hour), [], "{per_hour} an hour, seed {seed}");
                let waves = simulate(seed, 7, |at| per_hour * by_day_and_night(at));
                assert_eq!(waves, [], "{per_hour} an hour in waves, seed {seed}");
            }
        }
    }

    #[test]
    fn failures_in_office_hours_recur_only_on_their_first_morning() {
        let is_open = |at: i64| at / DAY % 7 < 5 && (9..17).contains(&(at % DAY / HOUR));
        let changes = simulate(1, 21, |at| if is_open(at) { 120.0 } else { 0.0 });
        let [(at, Change::Recurred)] = changes[..] else { panic!("{changes:?}") };
        assert_eq!(at / HOUR, 24 + 9);
    }

    #[test]
    fn each_incident_of_a_week_is_announced_once() {
        let starts = [DAY, 3 * DAY, 3 * DAY + 2 * HOUR, 6 * DAY];
        let incident = |at: i64| starts.iter().any(|&start| (start..start + 600).contains(&at));
        for (background, first) in [(0.0, Change::Recurred), (30.0, Change::Spike)] {
            let changes = simulate(2, 7, |at| if incident(at) { 3000.0 } else { background });
            // Without a background, the first incident is a new signature.
            let expected = &starts[usize::from(background == 0.0)..];
            let windows = Vec::from_iter(changes.iter().map(|(at, _)| at / 600 * 600));
            assert_eq!((&windows[..], changes[0].1), (expected, first), "{changes:?}");
        }
    }

    #[test]
    fn a_backlog_after_a_night_without_a_daemon_is_no_change() {
        let mut rate = Rate::starting(0);
        let mut add = |count, first, last| rate.add(Deaths { count, first, last }, HOUR);
        assert!((0..DAY).step_by(60).all(|at| add(2, at, at).is_none()));
        assert_eq!(add(1200, DAY, DAY + 10 * HOUR), None);
        assert_eq!(add(1200, DAY + 10 * HOUR, DAY + 10 * HOUR + 5), Some(Change::Spike));
    }
}
