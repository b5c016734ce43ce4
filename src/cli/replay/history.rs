//! `dlq-sink replay --history`

use indicatif::HumanCount;

use super::text::{cause, messages, went};
use super::{judge, show};
use crate::archive::Archive;
use crate::archive::journal::{ActFilter, Ending, Journal, Kind, Status, Unsent};
use crate::cli::Outcome;
use crate::cli::terminal::{complain, count};
use crate::replay::history::{Entry, History};

pub fn list(archive: &Archive, filter: &ActFilter, json: bool) -> anyhow::Result<Outcome> {
    let journal = Journal::load(archive)?;
    let acts = Vec::from_iter(journal.acts().filter(|act| filter.admits(act)));
    let History { entries, unreadable } = History::of(archive, &journal, &acts);
    entries.iter().for_each(|entry| show(json, entry, describe(entry)));
    unreadable.iter().for_each(complain);
    Ok(judge(entries.len() as u64, unreadable.is_empty()))
}

fn describe(Entry { act, came_back, came_back_as }: &Entry) -> Vec<String> {
    let verb = if act.copy { "copied" } else { "replayed" };
    let done = match act.kind {
        Kind::Replay if act.done == act.planned => format!("{verb} {}", messages(act.done)),
        Kind::Replay => format!("{verb} {} of {}", HumanCount(act.done), messages(act.planned)),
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
    let back = if *came_back > 0 {
        format!(", {} came back", HumanCount(*came_back))
    } else {
        String::new()
    };
    let mut lines = vec![
        format!("{:.0}  {}  {} {done}{status}{back}", act.at, act.id, act.by),
        format!("    selection: {}", act.selection),
    ];
    lines.extend(act.destinations.iter().map(went));
    lines.extend(came_back_as.iter().map(|it| {
        format!("    {} came back as {}", HumanCount(it.messages), cause(it.signature, &it.cause))
    }));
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
