//! `dlq-sink verify`

use std::io::{self, Write};

use super::Outcome;
use super::terminal::{complain, count, printable, progress_bar};
use crate::archive::Archive;
use crate::config::Config;
use crate::verify::{Problem, verify};

pub fn execute(config: &Config) -> anyhow::Result<Outcome> {
    let archive = Archive::open(&config.archive)?;

    let bar = progress_bar("objects");
    let verdict = verify(&archive, |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    });
    bar.finish_and_clear();
    let verdict = verdict?;

    if verdict.batches == 0 && verdict.problems.is_empty() {
        complain(format!("{} holds no archive; is archive.url right?", archive.store.locate("")));
        return Ok(Outcome::Negative);
    }

    let any = |kind: fn(&Problem) -> bool| verdict.problems.iter().any(kind);
    let outcome = if any(|problem| !matches!(problem, Problem::Unreadable(_))) {
        Outcome::Negative
    } else if verdict.problems.is_empty() {
        Outcome::Done
    } else {
        Outcome::Incomplete
    };
    let mut lines: Vec<_> = verdict.problems.iter().map(ToString::to_string).collect();
    lines.extend(verdict.orphans.iter().map(|blob| format!("note: no record points to {blob}")));
    let journal = match verdict.journal_objects {
        0 => String::new(),
        objects => format!(", and {} of the journal", count(objects, "object", "objects")),
    };
    lines.push(format!(
        "Checked {} in {} and {}{journal}: {}.",
        count(verdict.records, "record", "records"),
        count(verdict.batches, "batch", "batches"),
        count(verdict.blobs, "blob", "blobs"),
        count(verdict.problems.len() as u64, "problem", "problems"),
    ));
    // The exit code is the verdict, even if nobody reads the rest.
    let _ = lines.iter().try_for_each(|line| writeln!(io::stdout(), "{}", printable(line)));
    if config.archive.retention_days.is_none()
        && any(|problem| matches!(problem, Problem::Missing { .. }))
    {
        complain("if a lifecycle rule deletes old objects, set archive.retention_days to match");
    }
    Ok(outcome)
}
