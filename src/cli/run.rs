//! `dlq-sink run`

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use indicatif::ProgressBar;
use itertools::Itertools;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use signal_hook::iterator::Signals;

use super::terminal::{complain, count, progress_bar};
use super::{Outcome, logging};
use crate::archive::record::Place;
use crate::config::{Config, ConfigError};
use crate::drain::{Control, Daemon, Notice, Summary, spool};
use crate::message::SourceKind;
use crate::message::amqp::wire::MAX_SHORT_BYTES;
use crate::service::{Reloader, Service, systemd};
use crate::source;

/// With the close that follows, this stays within the 30 s that container runtimes allow.
const STOP_GRACE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct Arguments {
    /// Stop once the queues are empty, and print a summary
    #[arg(long)]
    until_empty: bool,
    /// Drain this queue, and none of those in the configuration
    #[arg(long, requires = "until_empty", value_parser = short_name)]
    queue: Vec<String>,
    /// The vhost of --queue, or its section, as NAME, kafka.NAME or sqs.NAME [default: the one in broker.url]
    #[arg(long, requires = "queue", value_parser = short_name)]
    vhost: Option<String>,
    #[command(flatten)]
    logging: logging::Arguments,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let started = Instant::now();
    let signals = Signals::new([SIGTERM, SIGINT, SIGUSR1, SIGHUP])?;
    let bar = if arguments.until_empty { progress_bar("messages") } else { ProgressBar::hidden() };
    logging::start(&arguments.logging, &bar);

    let mut progress = Progress { bar: bar.clone(), queues: HashMap::new() };
    // What is missing is reported in the order of the file.
    if config.drains_rabbitmq() {
        config.broker()?;
    }
    if arguments.until_empty {
        spool::refuse_root_in_anothers(&config.spool_dir()?)?;
    }
    let service = Service::new(config)?;
    let mut daemon =
        Daemon::new(config, source::Consumers::new(config)?, arguments.until_empty, |notice| {
            progress.observe(notice);
            service.observe(notice);
        })?;
    service.watch_causes(config, daemon.archive())?;
    let environment = &config.environment;
    let version = env!("CARGO_PKG_VERSION");
    tracing::info!(environment, version, "started");
    let (reloader, found_all) = if arguments.until_empty {
        let (places, found_all) = queues_to_empty(config, arguments)?;
        daemon.set_queues(places)?;
        (None, found_all)
    } else {
        (Some(service.attend(config, &mut daemon)?), true)
    };

    let control = daemon.control();
    let handle = signals.handle();
    let listener = std::thread::spawn(move || obey(signals, &control, reloader));
    let summary = daemon.run();
    service.close(arguments.until_empty && summary.spooled == 0 && summary.unfinished.is_empty());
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
    if interrupted || spooled == 0 && summary.unfinished.is_empty() && found_all {
        return Ok(Outcome::Done);
    }
    if !found_all {
        complain("the patterns could not be matched; the log says why");
    }
    if spooled > 0 {
        complain(format!("the store refused {}", count(spooled, "message", "messages")));
    }
    if !summary.unfinished.is_empty() {
        complain(format!("not drained: {}; the log says why", summary.unfinished.join(", ")));
    }
    Ok(Outcome::Incomplete)
}

fn short_name(name: &str) -> Result<String, &'static str> {
    let fits = (1..=MAX_SHORT_BYTES).contains(&name.len());
    fits.then(|| name.to_owned()).ok_or("a name has 1 to 255 bytes")
}

/// Also returns whether every pattern could be matched.
fn queues_to_empty(
    config: &Config,
    arguments: &Arguments,
) -> Result<(BTreeSet<Place>, bool), ConfigError> {
    if arguments.queue.is_empty() {
        return source::queues_to_empty(config);
    }
    let given = arguments.vhost.as_deref();
    let is_meant = |&(source, name): &(SourceKind, &str)| match given {
        Some(given) => given == name || given == source.locate(name),
        None => !config.uses_rabbitmq(),
    };
    let (source, vhost) = match config.sections().filter(is_meant).at_most_one() {
        Ok(Some(section)) => section,
        Ok(None) => (SourceKind::RabbitMq, given.unwrap_or(config.broker()?.vhost())),
        Err(sections) => {
            let names = sections.map(|(source, name)| source.locate(name)).join(" or ");
            return Err(config.error(format!("--queue needs one section; give --vhost {names}")));
        }
    };
    let place = |dlq: &String| Place::named(source, [&config.environment, vhost, dlq]);
    Ok((arguments.queue.iter().map(place).collect(), true))
}

/// Returns whether it was told to stop. Without a `reloader`, SIGHUP means that the terminal is gone.
fn obey(mut signals: Signals, control: &Control, reloader: Option<Reloader>) -> bool {
    let mut stopping = false;
    for signal in &mut signals {
        if signal == SIGUSR1 {
            tracing::info!("resuming paused queues");
            control.resume();
        } else if let (SIGHUP, Some(reloader)) = (signal, &reloader) {
            reloader.reload();
        } else if std::mem::replace(&mut stopping, true) {
            control.stop(Duration::ZERO);
        } else {
            tracing::info!("stopping: storing what has been received; signal again to spool it");
            control.stop(STOP_GRACE);
            systemd::stopping();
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
