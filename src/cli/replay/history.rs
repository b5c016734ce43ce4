//! `dlq-sink replay --history`

use indicatif::HumanCount;

use super::text::{messages, went};
use super::{judge, show};
use crate::archive::Archive;
use crate::archive::journal::{ActFilter, Ending, Journal, Kind, Overview, Status, Unsent};
use crate::cli::Outcome;
use crate::cli::terminal::{complain, count};

pub fn list(archive: &Archive, filter: &ActFilter, json: bool) -> anyhow::Result<Outcome> {
    let journal = Journal::load(archive)?;
    let mut listed = 0;
    for act in journal.acts().filter(|act| filter.admits(act)).map(|act| act.overview()) {
        show(json, &act, describe(&act));
        listed += 1;
    }
    journal.unreadable.iter().for_each(complain);
    Ok(judge(listed, journal.unreadable.is_empty()))
}

fn describe(act: &Overview) -> Vec<String> {
    let done = match act.kind {
        Kind::Replay if act.done == act.planned => format!("replayed {}", messages(act.done)),
        Kind::Replay => format!("replayed {} of {}", HumanCount(act.done), messages(act.planned)),
        Kind::Dismiss => format!("dismissed {}", messages(act.done)),
        Kind::Erase => format!("erased {}", count(act.done, "record", "records")),
        Kind::Reopen => format!("reopened {}", messages(act.done)),
    };
    let status = match act.status {
        Status::Running => " (running)",
        Status::Abandoned => " (it died)",
        Status::Ended(Ending::Cancelled) => " (cancelled)",
        Status::Ended(Ending::Stopped) => " (stopped)",
        Status::Ended(_) => "",
    };
    let mut lines = vec![
        format!("{:.0}  {}  {} {done}{status}", act.at, act.id, act.by),
        format!("    selection: {}", act.selection),
    ];
    lines.extend(act.destinations.iter().map(went));
    // An act of 0.1.0 has only the number.
    lines.extend(
        (act.failed > 0 && act.not_sent.is_empty())
            .then(|| format!("    {} failed", HumanCount(act.failed))),
    );
    let left = |it: &Unsent| format!("    {} not sent: {}", HumanCount(it.messages), it.why);
    lines.extend(act.not_sent.iter().map(left));
    lines.extend(act.stopped.map(|cause| format!("    stopped: {cause}")));
    lines.extend(act.note.map(|note| format!("    note: {note}")));
    lines
}
