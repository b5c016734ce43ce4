//! `dlq-sink search`

use std::io::{self, BufWriter, Write};

use super::Outcome;
use super::terminal::{complain, printable, write_json};
use crate::archive::Archive;
use crate::config::Config;
use crate::search::search;

#[derive(clap::Args)]
pub struct Arguments {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let results = search(&Archive::open(&config.archive)?)?;
    let mut out = BufWriter::new(io::stdout().lock());
    for hit in &results.hits {
        if arguments.json {
            write_json(&mut out, hit)?;
        } else {
            let [origin, reason] = [&hit.origin_queue, &hit.reason]
                .map(|text| printable(text.as_deref().unwrap_or("-")));
            writeln!(out, "{}  {}  {origin}  {reason}  {}", hit.id, hit.died_at, hit.size)?;
        }
    }
    out.flush()?;
    results.unreadable.iter().for_each(complain);
    Ok(match (&results.unreadable[..], &results.hits[..]) {
        ([], []) => Outcome::Negative,
        ([], _) => Outcome::Done,
        _ => Outcome::Incomplete,
    })
}
