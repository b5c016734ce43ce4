//! Keeps two replays from sending one message.
//!
//! Each writes its claim and then lists the journal, so of two that overlap at least one sees the
//! other. Whoever sees a rival withdraws, and tries again when the rival has ended.

use std::time::Duration;

use anyhow::{Context, bail};
use jiff::{SignedDuration, Timestamp};

use super::monitor::Monitor;
use crate::archive::Archive;
use crate::archive::journal::{Act, Ending, IdSet, Journal, Kind, Owner, Status};
use crate::backoff::backoff;

const NOT_LISTED: &str = "the store does not list what was just written, as it must";
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(2);

/// Returns the act that holds the claim, or `None` if it was cancelled first. `journal` then has
/// everything that others did with these messages.
pub fn claim(
    archive: &Archive,
    journal: &mut Journal,
    ids: &IdSet,
    draft: impl Fn(&Journal) -> Act,
    monitor: &Monitor,
) -> anyhow::Result<Option<Act>> {
    // Leases are judged by the store's clock, which our own claim reveals.
    let mut skew = SignedDuration::ZERO;
    for attempt in 1.. {
        if monitor.is_cancelled() {
            break;
        }
        if rival(journal, ids, None, skew).is_none() {
            let mut act =
                Act { claim: ids.clone(), owner: Owner::this_process(), ..draft(journal) };
            act.begin(archive)?;
            let won = contest(archive, journal, &act, &mut skew);
            if let Ok(true) = won {
                monitor.set_waiting(None);
                return Ok(Some(act));
            }
            let withdrawn = act.end(archive, Ending::Withdrawn);
            won?;
            withdrawn?;
        }
        if let Some(Act { id, by, kind, .. }) =
            rival(journal, ids, None, skew).filter(|_| attempt > 1)
        {
            let waiting = match kind {
                Kind::Erase => format!("waiting for erasure {id} by {by}"),
                _ => format!("waiting for replay {id} by {by}, which has some of these messages"),
            };
            monitor.set_waiting(Some(waiting));
        }
        monitor.sleep(backoff(FIRST_WAIT, LONGEST_WAIT, attempt, &mut fastrand::Rng::new()));
        refresh(archive, journal)?;
    }
    Ok(None)
}

/// Whether the claim that `act` has just written stands.
fn contest(
    archive: &Archive,
    journal: &mut Journal,
    act: &Act,
    skew: &mut SignedDuration,
) -> anyhow::Result<bool> {
    refresh(archive, journal)?;
    let listed = journal.acts().find(|known| known.id == act.id).and_then(|act| act.last_seen);
    let written = listed.context(NOT_LISTED)?;
    *skew = written.duration_since(Timestamp::now());
    if rival(journal, &act.claim, Some(act), *skew).is_some() {
        return Ok(false);
    }
    // One that has just proved gone may have recorded more since the listing.
    if journal.acts().any(|other| other.id != act.id && other.claim.overlaps(&act.claim)) {
        refresh(archive, journal)?;
    }
    Ok(true)
}

/// Acting on part of the journal would send messages twice.
pub fn refresh(archive: &Archive, journal: &mut Journal) -> anyhow::Result<()> {
    journal.refresh(archive)?;
    match journal.unreadable.first() {
        Some(error) => bail!("cannot tell what has been replayed: {error}"),
        None => Ok(()),
    }
}

/// A running replay that has claimed some of `ids`.
pub fn holder<'a>(
    archive: &Archive,
    journal: &'a Journal,
    ids: &IdSet,
    by: &str,
) -> anyhow::Result<Option<&'a Act>> {
    let may_be_running =
        |act: &Act| act.claim.overlaps(ids) && !act.owner.as_ref().is_some_and(Owner::is_gone);
    if !journal.acts().any(may_be_running) {
        return Ok(None);
    }
    // This machine's clock may be wrong by more than a lease.
    let now = journal.store_time(archive, by)?.context(NOT_LISTED)?;
    Ok(rival(journal, ids, None, now.duration_since(Timestamp::now()))
        .filter(|act| act.kind == Kind::Replay))
}

fn rival<'a>(
    journal: &'a Journal,
    ids: &IdSet,
    ours: Option<&Act>,
    skew: SignedDuration,
) -> Option<&'a Act> {
    let mut others = journal.acts().filter(|act| ours.is_none_or(|ours| ours.id != act.id));
    others.find(|act| {
        act.claim.overlaps(ids) && act.status(Timestamp::now() + skew) == Status::Running
    })
}
