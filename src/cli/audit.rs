//! `dlq-sink audit`

use std::io::{self, BufWriter, Write};

use anyhow::ensure;
use itertools::Itertools;

use super::Outcome;
use super::replay::judge;
use super::terminal::{complain, count, printable, write_json};
use crate::archive::Archive;
use crate::archive::journal::reads::ReadKind;
use crate::archive::journal::{ActFilter, Ending, Kind, Status};
use crate::archive::record::QueueLabels;
use crate::audit::{self, Action, Entry};
use crate::config::Config;
use crate::search::Moment;

const MAX_NAMED_DLQS: usize = 3;

#[derive(clap::Args)]
pub struct Arguments {
    /// Done at or after TIME: 2h, yesterday, 2026-12-31, "2026-12-31 14:05" or RFC 3339. Times are
    /// UTC unless they carry an offset
    #[arg(long, value_name = "TIME")]
    since: Option<Moment>,
    /// Done before TIME; a date alone means its start
    #[arg(long, value_name = "TIME")]
    until: Option<Moment>,
    /// Done by this person: the whole name, or the part before its @
    #[arg(long, value_name = "WHO")]
    by: Vec<String>,
    /// Done to messages of this dead-letter queue; takes globs such as 'orders.*'
    #[arg(long, value_name = "QUEUE")]
    dlq: Vec<String>,
    /// Print one line of JSON for each entry
    #[arg(long)]
    json: bool,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let [since, until] = [arguments.since, arguments.until].map(|time| time.map(|it| it.0));
    ensure!(since.zip(until).is_none_or(|(a, b)| a < b), "--since is not before --until");
    let filter = ActFilter { since, until, by: arguments.by.clone(), ..ActFilter::default() };
    let archive = Archive::open(&config.archive)?;
    let (mut out, mut listed) = (BufWriter::new(io::stdout().lock()), 0);
    let unreadable = audit::for_each(&archive, &filter, &arguments.dlq, |entry| {
        listed += 1;
        match arguments.json {
            true => write_json(&mut out, &entry)?,
            false => writeln!(out, "{}", printable(&describe(&entry)))?,
        }
        Ok(())
    })?;
    out.flush()?;
    unreadable.iter().for_each(complain);
    if listed == 0 && unreadable.is_empty() {
        complain("no entry matches");
    }
    Ok(judge(listed, unreadable.is_empty()))
}

/// The verdict on the name stands before it, where no name can imitate it.
fn describe(entry: &Entry) -> String {
    let Entry { at, by, message, selection, note, .. } = entry;
    let verdict = if entry.verified { "verified" } else { "unverified" };
    let verb = match entry.action {
        Action::Read(ReadKind::Open) => "opened",
        Action::Read(ReadKind::Download) => "downloaded",
        Action::Read(ReadKind::Search) => "searched",
        Action::Read(ReadKind::Sample) => "sampled",
        Action::Act(Kind::Replay) => "replayed",
        Action::Act(Kind::Dismiss) => "dismissed",
        Action::Act(Kind::Reopen) => "reopened",
        Action::Act(Kind::Erase) => "erased",
        Action::Copy => "copied",
    };
    let what = (message.map(|id| format!("{id} of ")))
        .or(entry.messages.map(|number| format!("{} of ", count(number, "message", "messages"))));
    let mut line = format!(
        "{at:.0}  {verdict:10}  {by}  {verb} {}{}",
        what.unwrap_or_default(),
        queues(entry)
    );
    line.extend(match entry.status {
        Some(Status::Running) => Some(" (running)"),
        Some(Status::Abandoned) => Some(" (it died)"),
        Some(Status::Ended(Ending::Cancelled)) => Some(" (cancelled)"),
        Some(Status::Ended(Ending::Stopped)) => Some(" (stopped)"),
        _ => None,
    });
    line.extend(selection.as_ref().map(|selection| format!("  selection: {selection}")));
    line.extend(note.as_ref().map(|note| format!("  note: {note}")));
    line
}

fn queues(Entry { dlqs, .. }: &Entry) -> String {
    let labels = QueueLabels::among(dlqs.iter().map(|it| (&*it.vhost, &*it.dlq)));
    match dlqs.len() {
        0 => "no known queue".to_owned(),
        1..=MAX_NAMED_DLQS => dlqs.iter().map(|it| labels.of(&it.vhost, &it.dlq)).join(", "),
        many => count(many as u64, "queue", "queues"),
    }
}
