//! `dlq-sink search`

mod table;

use std::io::{self, BufWriter, IsTerminal, Write};

use indicatif::HumanCount;

use super::Outcome;
use super::terminal::{complain, count, progress_bar, write_json};
use crate::archive::{Archive, ReadError};
use crate::config::Config;
use crate::search::{Coverage, Filter, Hit, Order, RUN_HITS, Results, Search, Sorter};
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
    let search = Search::new(&archive, &arguments.filter)?.with_progress(|done, total| {
        bar.set_length(total);
        bar.set_position(done);
    });
    let order = if arguments.newest_first { Order::NewestFirst } else { Order::OldestFirst };
    let mut listing = Listing { hits: Sorter::new(order), widths: Widths::default(), total: 0 };
    let coverage = listing.fill(search, order, arguments);
    bar.finish_and_clear();
    let (coverage, total) = (coverage?, listing.total);

    let printed = listing.print(arguments);
    // Even when the reader has left: what it did read may have had gaps.
    if !report_gaps(&coverage) {
        return Ok(Outcome::Incomplete);
    }
    printed?;
    Ok(if total == 0 { Outcome::Negative } else { Outcome::Done })
}

struct Listing {
    hits: Sorter,
    widths: Widths,
    /// Whatever the limit.
    total: u64,
}

impl Listing {
    fn fill(
        &mut self,
        search: Search,
        order: Order,
        arguments: &Arguments,
    ) -> Result<Coverage, ReadError> {
        if arguments.count {
            return search.with_message_ids(false).for_each(|_| self.total += 1);
        }
        let mut add = |hit: Hit| {
            self.total += 1;
            if !arguments.json {
                self.widths.fit(&hit);
            }
            self.hits.push(hit);
        };
        let limit @ ..=RUN_HITS = arguments.most_listed() else { return search.for_each(add) };
        let Results { hits, total, coverage } = search.list(order, limit)?;
        hits.into_iter().for_each(&mut add);
        self.total = total;
        Ok(coverage)
    }

    fn print(self, arguments: &Arguments) -> io::Result<()> {
        let Listing { hits, widths, total } = self;
        let mut out = BufWriter::with_capacity(64 << 10, io::stdout().lock());
        if arguments.count {
            writeln!(out, "{total}")?;
            return out.flush();
        }
        let mut hits = hits.finish()?.take(arguments.most_listed());
        let for_people = !arguments.json && io::stdout().is_terminal();
        if arguments.json {
            hits.try_for_each(|hit| write_json(&mut out, &hit?))?;
        } else {
            let width = for_people.then(|| console::Term::stdout().size().1.into());
            table::write(&mut out, hits, &widths, width)?;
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
}

/// Names what a search could not read. Returns whether its answer is complete.
pub fn report_gaps(Coverage { unreadable, bypassed_indexes }: &Coverage) -> bool {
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
