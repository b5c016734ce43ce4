//! The one rule for how long to wait before trying again.

use std::time::Duration;

/// Doubles from `first` up to `most` with each failure, less up to half as jitter.
pub fn backoff(
    first: Duration,
    most: Duration,
    failures: u32,
    rng: &mut fastrand::Rng,
) -> Duration {
    let full = first.saturating_mul(2u32.saturating_pow(failures.saturating_sub(1))).min(most);
    full.mul_f64(1.0 - rng.f64() / 2.0)
}
