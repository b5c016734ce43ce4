//! Runs blocking work, such as requests to the store, on several threads.

use std::sync::atomic::{AtomicUsize, Ordering};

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
            let (sender, next, work) = (sender.clone(), &next, &work);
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

/// Like [`for_each`], with the results in the order of `items`. At most `threads` results wait.
pub fn in_order<'a, T: Sync, R: Send, E>(
    items: &'a [T],
    threads: usize,
    work: impl Fn(&'a T) -> R + Sync,
    mut take: impl FnMut(&'a T, R) -> Result<(), E>,
) -> Result<(), E> {
    let threads = threads.min(items.len());
    std::thread::scope(|scope| {
        let start_lane = |first| {
            let ((sender, results), work) = (crossbeam_channel::bounded(0), &work);
            let mut lane = items.iter().skip(first).step_by(threads);
            scope.spawn(move || lane.all(|item| sender.send(work(item)).is_ok()));
            results
        };
        let lanes: Vec<_> = (0..threads).map(start_lane).collect();
        // A lane ends early only by a panic, which the scope passes on.
        let results = lanes.iter().cycle().map_while(|lane| lane.recv().ok());
        items.iter().zip(results).try_for_each(|(item, result)| take(item, result))
    })
}

/// Runs the two side by side.
pub fn both<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    std::thread::scope(|scope| {
        let (first, second) = (scope.spawn(first), second());
        (first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)), second)
    })
}

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
