//! Throwaway brokers and stores on loopback, links that misbehave, and a client that sees bytes.
//!
//! It shares no code with the product, so that the two cannot agree on a mistake. Everything here
//! panics on failure.

mod broker;
pub mod cases;
mod install;
mod kafka;
mod process;
mod proxy;
mod sign_in;
mod sink;
pub mod sqs;
mod store;
pub mod topics;
pub mod wire;
pub mod workloads;

use std::time::{Duration, Instant};

pub use broker::Broker;
pub use install::{conda_prefix, node_project, on_path, python_with, tool};
pub use kafka::Kafka;
pub use process::{Process, Scratch, free_port};
pub use proxy::{Mode, Proxy, Request, Verdict};
pub use sign_in::{Provider, SignInProxy};
pub use sink::{Daemon, Ran, Sink};
pub use store::{BUCKET, ObjectStore};

/// Generous, because it only matters when something is broken.
const PATIENCE: Duration = Duration::from_secs(180);

#[track_caller]
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep((start.elapsed() / 10).clamp(millis(5), millis(500)));
    }
}

pub fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// A name that no other test uses.
pub fn unique(stem: &str) -> String {
    format!("{stem}-{:08x}", fastrand::u32(..))
}

/// Seeded bytes that do not compress.
pub fn noise(seed: u64, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
