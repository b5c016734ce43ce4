//! Whether a canary's silence proves anything: the consumer must have taken it, and a daemon must
//! have been there to archive its death.

use std::time::Duration;

use anyhow::{Context, ensure};

use super::outgoing::Consumed;
use super::{Depth, Depths};

/// A daemon lets go of its queue for a moment now and then, and new dead letters pass through.
const DEPTH_TRIES: u32 = 12;
const DEPTH_INTERVAL: Duration = Duration::from_millis(250);

/// How many messages waited in a queue just after the sample was sent, and the fewest since.
#[derive(Clone, Copy, Default)]
pub struct Backlog {
    pub first: u32,
    pub least: u32,
}

pub fn require_consumer(
    queue: &Consumed,
    sent: usize,
    backlog: Backlog,
    depths: &mut [Box<dyn Depths>],
) -> anyhow::Result<()> {
    // In a busy queue nobody can tell whose messages wait, so a consumer that gains on them is taken
    // as enough. One that hangs on a dependency does not.
    let has_taken = |depth: Depth| {
        let least = backlog.least.min(depth.messages);
        let is_gaining = depth.consumers > Some(0) && (least < backlog.first || least == 0);
        depth.has_taken_ours.unwrap_or(is_gaining || (depth.messages as usize) < sent)
    };
    ensure!(
        holds_soon(depths, queue, has_taken)?,
        "nothing has consumed the canary from {}, so it proves nothing; start its consumer, or wait longer",
        queue.queue
    );
    Ok(())
}

pub fn require_daemon(dlq: &Consumed, depths: &mut [Box<dyn Depths>]) -> anyhow::Result<()> {
    // Where consumers are not counted, a DLQ without a daemon shows by its backlog.
    ensure!(
        holds_soon(depths, dlq, |depth| depth.consumers != Some(0))?,
        "no daemon is draining {}, so a canary that dies would go unseen; start `dlq-sink run`",
        dlq.queue
    );
    Ok(())
}

pub fn require_drained(dlq: &Consumed, depths: &mut [Box<dyn Depths>]) -> anyhow::Result<()> {
    require_daemon(dlq, depths)?;
    ensure!(
        holds_soon(depths, dlq, |depth| depth.messages == 0)?,
        "{} has a backlog, which may hide the canary; wait until it is drained",
        dlq.queue
    );
    Ok(())
}

/// Whether `holds` is true of the queue at some moment in the next few seconds.
fn holds_soon(
    depths: &mut [Box<dyn Depths>],
    queue: &Consumed,
    holds: impl Fn(Depth) -> bool,
) -> anyhow::Result<bool> {
    for _ in 0..DEPTH_TRIES {
        let blind = || format!("the canary cannot inspect {}", queue.queue);
        if holds(queue.depth(depths).with_context(blind)?) {
            return Ok(true);
        }
        std::thread::sleep(DEPTH_INTERVAL);
    }
    Ok(false)
}
