//! `dlq-sink index`

use std::io::{self, Write};
use std::time::Duration;

use indicatif::ProgressBar;

use super::Outcome;
use super::terminal::{complain, count};
use crate::archive::Archive;
use crate::archive::index::Indexer;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn execute(config: &Config, _: &Arguments) -> anyhow::Result<Outcome> {
    let archive = Archive::open(&config.archive)?;
    let records = |number| count(number, "record", "records");
    let spinner = ProgressBar::new_spinner();
    spinner.enable_steady_tick(Duration::from_millis(100));
    let tally = Indexer::new(&archive, config.archive.retention_days)
        .sweep(|tally| spinner.set_message(format!("indexed {}", records(tally.added))));
    spinner.finish_and_clear();
    let tally = tally?;
    tally.unreadable.iter().for_each(complain);
    // The exit code is the verdict, even if nobody reads the rest.
    let _ = writeln!(
        io::stdout(),
        "Indexed {} and removed {}; the indexes cover {}.",
        count(tally.added, "new record", "new records"),
        count(tally.removed, "outdated index", "outdated indexes"),
        records(tally.covered),
    );
    Ok(if tally.unreadable.is_empty() { Outcome::Done } else { Outcome::Incomplete })
}
