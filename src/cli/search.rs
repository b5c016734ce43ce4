//! `dlq-sink search`

mod export;
mod table;

use std::io::{self, BufWriter, IsTerminal, Write};

use indicatif::HumanCount;

use super::Outcome;
use super::filter::Filter;
use super::terminal::{complain, count, progress_bar, write_json};
use crate::archive::Archive;
use crate::config::Config;
use crate::search::{Coverage, Hit, Order, Search, Sorted};
use table::Widths;

/// When a whole archive is unreadable, this many objects say why well enough.
const MAX_NAMED_PROBLEMS: usize = 100;

#[derive(clap::Args)]
pub struct Arguments {
    /// List at most N messages
    #[arg(long, short = 'n', value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Start with the latest death instead of the earliest
    #[arg(long)]
    newest_first: bool,
    /// Print only how many messages match
    #[arg(long, conflicts_with_all = ["limit", "newest_first"])]
    count: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// With --json: print whole records, bodies included
    #[arg(long, requires = "json", conflicts_with = "count")]
    full: bool,
    #[command(flatten)]
    filter: Box<Filter>,
}

impl Arguments {
    fn most_listed(&self) -> usize {
        self.limit.map_or(usize::MAX, |limit| limit as usize)
    }
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let archive = Archive::open(&config.archive)?;
    let bar = progress_bar("messages");
    let search =
        Search::new(&archive, &arguments.filter.selection())?.with_progress(|done, total| {
            bar.set_length(total);
            bar.set_position(done);
        });
    let order = if arguments.newest_first { Order::NewestFirst } else { Order::OldestFirst };
    let mut widths = Widths::default();
    let found = match arguments.count {
        true => search.count(),
        false => search.sorted(order, arguments.most_listed(), |hit: &Hit| {
            if !arguments.json {
                widths.fit(hit);
            }
        }),
    };
    bar.finish_and_clear();
    let (found, mut coverage) = found?;
    let total = found.total;
    let printed = match arguments.full {
        true => export::print(&archive, found, &mut coverage),
        false => print(found, &widths, arguments),
    };
    // Even when the reader has left: what it did read may have had gaps.
    if !report_gaps(&coverage) {
        return Ok(Outcome::Incomplete);
    }
    printed?;
    Ok(if total == 0 { Outcome::Negative } else { Outcome::Done })
}

fn print(found: Sorted, widths: &Widths, arguments: &Arguments) -> io::Result<()> {
    let total = found.total;
    let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
    if arguments.count {
        writeln!(out, "{total}")?;
        return out.flush();
    }
    let mut hits = found.hits()?;
    let for_people = !arguments.json && io::stdout().is_terminal();
    if arguments.json {
        hits.try_for_each(|hit| write_json(&mut out, &hit?))?;
    } else {
        let width = for_people.then(|| console::Term::stdout().size().1.into());
        table::write(&mut out, hits, widths, width)?;
    }
    out.flush()?;
    let matches = count(total, "message", "messages");
    if let Some(limit) = arguments.limit.map(u64::from).filter(|&limit| limit < total) {
        complain(format!("showing {} of {matches}", HumanCount(limit)));
    } else if for_people {
        writeln!(out, "{}", console::style(matches).dim())?;
    }
    out.flush()
}

pub fn warn_of_undecodable(bodies: u64) {
    if bodies > 0 {
        let bodies = count(bodies, "body", "bodies");
        complain(format!(
            "{bodies} could not be unpacked or decoded as declared, so a match inside may be missed"
        ));
    }
}

/// Names what a search could not read. Returns whether its answer is complete.
pub fn report_gaps(Coverage { unreadable, undecodable, bypassed_indexes, .. }: &Coverage) -> bool {
    warn_of_undecodable(*undecodable);
    // One that is gone was merged into another while this search ran.
    if let Some(error) = bypassed_indexes.iter().find(|error| !error.is_not_found()) {
        complain(format!("searched without an index, which `dlq-sink index` rebuilds: {error}"));
    }
    unreadable.iter().take(MAX_NAMED_PROBLEMS).for_each(complain);
    if !unreadable.is_empty() {
        let gaps = count(unreadable.len() as u64, "object or message", "objects or messages");
        complain(format!("the result is incomplete: {gaps} could not be searched"));
    }
    unreadable.is_empty()
}
