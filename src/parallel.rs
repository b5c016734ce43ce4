//! Runs blocking work, such as requests to the store, on several threads.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_channel::{RecvTimeoutError, Sender};

const LATE: Duration = Duration::from_millis(100);

/// Calls `work` on each item, and hands the results to `take` as they finish, on this thread.
/// An error from `take` ends it early.
pub fn for_each<'a, T: Sync, R: Send, E>(
    items: &'a [T],
    threads: usize,
    work: impl Fn(&'a T) -> R + Sync,
    mut take: impl FnMut(&'a T, R) -> Result<(), E>,
) -> Result<(), E> {
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let (sender, results) = crossbeam_channel::bounded(0);
        for _ in 0..threads.min(items.len()) {
            let sender = sender.clone();
            let next = &next;
            let work = &work;
            scope.spawn(move || {
                while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed))
                    && sender.send((item, work(item))).is_ok()
                {}
            });
        }
        drop(sender);
        results.into_iter().try_for_each(|(item, result)| take(item, result))
    })
}

/// Like [`for_each`], where nothing ends it early.
pub fn each<'a, T: Sync, R: Send>(
    items: &'a [T],
    threads: usize,
    work: impl Fn(&'a T) -> R + Sync,
    mut take: impl FnMut(&'a T, R),
) {
    let Ok(()) = for_each(items, threads, work, |item, result| {
        take(item, result);
        Ok::<_, Infallible>(())
    });
}

/// What `work` makes of each item, in their order.
pub fn map<'a, T: Sync, R: Send>(
    items: &'a [T],
    threads: usize,
    work: impl Fn(&'a T) -> R + Sync,
) -> Vec<R> {
    let mut results = BTreeMap::new();
    let numbered = Vec::from_iter(items.iter().enumerate());
    each(&numbered, threads, |it| work(it.1), |it, result| drop(results.insert(it.0, result)));
    results.into_values().collect()
}

/// Like [`for_each`], with the results in the order of `items`. At most `threads` results wait.
pub fn in_order<'a, T: Sync, R: Send, E>(
    items: &'a [T],
    threads: usize,
    work: impl Fn(&'a T) -> R + Sync,
    mut take: impl FnMut(&'a T, R) -> Result<(), E>,
) -> Result<(), E> {
    let take = |item, result: Option<R>| result.map_or(Ok(()), |result| take(item, result));
    in_order_within(items, threads, (u64::MAX, |_| 0), work, take)
}

/// Like [`in_order`], and it runs ahead only while the items in hand weigh no more than `budget`.
/// One is always being worked on while another is taken, whatever they weigh. While a result is
/// late, `take` gets `None` now and then.
pub fn in_order_within<'a, T: Sync, R: Send, E>(
    items: &'a [T],
    threads: usize,
    (budget, weigh): (u64, impl Fn(&T) -> u64),
    work: impl Fn(&'a T) -> R + Sync,
    mut take: impl FnMut(&'a T, Option<R>) -> Result<(), E>,
) -> Result<(), E> {
    std::thread::scope(|scope| {
        let (jobs, waiting) = crossbeam_channel::unbounded::<(&T, Sender<R>)>();
        let mut rest = items.iter().peekable();
        let mut in_hand = VecDeque::new();
        let mut weight = 0;
        let mut workers = 0;
        loop {
            let fits = |item: &&T| in_hand.len() < 2 || weight + weigh(item) <= budget;
            if let Some(item) = rest.next_if(|item| in_hand.len() <= threads && fits(item)) {
                let (done, result) = crossbeam_channel::bounded(1);
                let _ = jobs.send((item, done));
                in_hand.push_back((item, result));
                weight += weigh(item);
                if workers < threads.min(in_hand.len()) {
                    let waiting = waiting.clone();
                    let work = &work;
                    scope.spawn(move || {
                        waiting.iter().for_each(|(item, done)| drop(done.send(work(item))))
                    });
                    workers += 1;
                }
                continue;
            }
            let Some((item, result)) = in_hand.pop_front() else { return Ok(()) };
            loop {
                match result.recv_timeout(LATE) {
                    Ok(result) => break take(item, Some(result))?,
                    Err(RecvTimeoutError::Timeout) => take(item, None)?,
                    // Only after a panic, which the scope passes on.
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
            weight -= weigh(item);
        }
    })
}

/// Runs the two side by side.
pub fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_in_order_and_work_runs_no_further_ahead_than_the_budget() {
        let items: Vec<_> = (0..200).collect();
        for (weight, ahead) in [(0, 9), (25, 4), (1000, 2)] {
            let (started, mut taken) = (AtomicUsize::new(0), 0);
            let work = |&item: &usize| (item, started.fetch_max(item + 1, Ordering::SeqCst)).0;
            let ended = in_order_within(&items, 8, (100, |_| weight), work, |&item, result| {
                let Some(result) = result else { return Ok(()) };
                std::thread::yield_now();
                assert_eq!((item, result), (taken, taken));
                assert!(started.load(Ordering::SeqCst) <= taken + ahead);
                taken += 1;
                if taken == 150 { Err("enough") } else { Ok(()) }
            });
            assert_eq!((ended, taken), (Err("enough"), 150));
        }
    }
}
