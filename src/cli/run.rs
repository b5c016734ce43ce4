//! `dlq-sink run`

use std::collections::HashMap;
use std::io::{self, Write};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::ProgressBar;
use signal_hook::consts::{SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

use super::terminal::{complain, count, progress_bar};
use super::{Outcome, logging};
use crate::archive::record::Place;
use crate::config::Config;
use crate::drain::{Control, Daemon, Notice, Summary};

/// With the close that follows, this stays within the 30 s that container runtimes allow.
const STOP_GRACE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Arguments {
    /// Stop once the queues are empty, and print a summary
    #[arg(long)]
    until_empty: bool,
    #[command(flatten)]
    logging: logging::Arguments,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let started = Instant::now();
    let signals = Signals::new([SIGTERM, SIGINT, SIGUSR1])?;
    let bar = if arguments.until_empty { progress_bar("messages") } else { ProgressBar::hidden() };
    logging::start(&arguments.logging, &bar);

    let mut progress = Progress { bar: bar.clone(), queues: HashMap::new() };
    let daemon = Daemon::new(config, arguments.until_empty, |notice| progress.observe(notice))?;
    let (environment, version) = (&config.environment, env!("CARGO_PKG_VERSION"));
    tracing::info!(environment, version, "started");
    let control = daemon.control();
    let (handle, listener) =
        (signals.handle(), std::thread::spawn(move || obey(signals, &control)));
    let summary = daemon.run();
    handle.close();
    let interrupted = listener.join().unwrap_or(false);
    bar.finish_and_clear();

    let Summary { messages, bytes, spooled, .. } = summary;
    if spooled > 0 {
        tracing::warn!(messages = spooled, "messages stay in the spool until the next start");
    }
    tracing::info!(messages, bytes, "stopped");
    if !arguments.until_empty {
        return Ok(Outcome::Done);
    }
    writeln!(
        io::stdout(),
        "Archived {} ({}) in {} in {:.1} s.",
        count(messages, "message", "messages"),
        ByteSize(bytes),
        count(summary.batches, "batch", "batches"),
        started.elapsed().as_secs_f64(),
    )?;
    if interrupted || spooled == 0 && summary.unfinished.is_empty() {
        return Ok(Outcome::Done);
    }
    if spooled > 0 {
        complain(format!("the store refused {}", count(spooled, "message", "messages")));
    }
    if !summary.unfinished.is_empty() {
        complain(format!("not drained: {}; the log says why", summary.unfinished.join(", ")));
    }
    Ok(Outcome::Incomplete)
}

/// Returns whether it was told to stop.
fn obey(mut signals: Signals, control: &Control) -> bool {
    let mut stopping = false;
    for signal in &mut signals {
        if signal == SIGUSR1 {
            tracing::info!("resuming paused queues");
            control.resume();
        } else if std::mem::replace(&mut stopping, true) {
            control.stop(Duration::ZERO);
        } else {
            tracing::info!("stopping: storing what has been received; signal again to spool it");
            control.stop(STOP_GRACE);
        }
    }
    stopping
}

struct Progress {
    bar: ProgressBar,
    /// Messages archived, and expected in all.
    queues: HashMap<Place, (u64, u64)>,
}

impl Progress {
    fn observe(&mut self, notice: &Notice) {
        let (place, archived, waiting) = match *notice {
            _ if self.bar.is_hidden() => return,
            Notice::Archived { place, key, .. } => (place, key.records.into(), 0),
            Notice::Depth { place, messages } => (place, 0, messages.into()),
            _ => return,
        };
        let (done, expected) = self.queues.entry(place.clone()).or_default();
        *done += archived;
        let more = (*done + waiting).saturating_sub(*expected);
        *expected += more;
        self.bar.inc_length(more);
        self.bar.inc(archived);
    }
}
