//! `dlq-sink search`

use std::io::{self, BufWriter, Write};

use super::Outcome;
use super::terminal::{complain, printable, write_json};
use crate::archive::Archive;
use crate::config::Config;
use crate::search::{Filter, Order, Search};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    filter: Box<Filter>,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let archive = Archive::open(&config.archive)?;
    let results = Search::new(&archive, &arguments.filter)?.list(Order::OldestFirst, None)?;
    let mut out = BufWriter::new(io::stdout().lock());
    for hit in &results.hits {
        if arguments.json {
            write_json(&mut out, hit)?;
        } else {
            let [origin, reason] = [&hit.cause.origin_queue, &hit.cause.reason]
                .map(|text| printable(text.as_deref().unwrap_or("-")));
            writeln!(out, "{}  {}  {origin}  {reason}  {}", hit.id, hit.died_at, hit.size)?;
        }
    }
    out.flush()?;
    results.coverage.unreadable.iter().for_each(complain);
    Ok(match (&results.coverage.unreadable[..], &results.hits[..]) {
        ([], []) => Outcome::Negative,
        ([], _) => Outcome::Done,
        _ => Outcome::Incomplete,
    })
}
