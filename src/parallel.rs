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
