//! The daemon keeps the search indexes current.

use rig::wait_for;

use crate::support::*;

#[test]
fn the_daemon_indexes_a_large_backlog_without_being_asked() {
    let mut dlq = Dlq::classic();
    dlq.fill(numbered(0..10_000));
    let sink = dlq.sink();
    let daemon = sink.start();
    wait_until_archived(&daemon, 10_000);
    wait_for("an index", || !sink.files("archive/v1/index").is_empty());
    assert!(daemon.peak_memory() < MEMORY_LIMIT, "{}", daemon.peak_memory());
    assert_undisturbed(&daemon.stop());
}
