//! `dlq-sink show`

use std::io::{self, Write};

use super::Outcome;
use super::terminal::{complain, printable, write_json};
use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {
    /// An id from `search`
    id: RecordId,
    /// Write the exact bytes of the body, and nothing else
    #[arg(long, conflicts_with = "json")]
    body: bool,
    /// Print the record as JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let archive = Archive::open(&config.archive)?;
    let Some(record) = archive.find(arguments.id)? else {
        complain(format!("no message {} in {}", arguments.id, archive.store.locate("")));
        return Ok(Outcome::Negative);
    };
    let mut out = io::BufWriter::with_capacity(128 << 10, io::stdout().lock());
    let diagnosis = record.diagnosis();
    if arguments.body {
        io::copy(&mut archive.open_body(&record.message.body)?, &mut out)?;
    } else if arguments.json {
        write_json(&mut out, &record.line(Some(&diagnosis)))?;
    } else {
        for line in serde_json::to_string_pretty(&record.line(Some(&diagnosis)))?.lines() {
            writeln!(out, "{}", printable(line))?;
        }
    }
    out.flush()?;
    Ok(Outcome::Done)
}
