//! The command line: a file for each subcommand, and the one place that maps results to exit codes.

mod audit;
mod check;
mod dismiss;
mod erase;
mod filter;
mod index;
mod logging;
mod manual;
mod replay;
mod report;
mod retry;
mod run;
mod search;
mod show;
mod terminal;
mod ui;
mod verify;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::config::{self, Config, ConfigError};
use crate::{allocator, jq};

/// The last-resort sink for RabbitMQ, Kafka and SQS dead letters.
#[derive(Parser)]
#[command(name = "dlq-sink", version, after_help = EXIT_CODES, max_term_width = 100)]
struct Cli {
    /// The configuration file [default: dlq-sink.toml in ., ~/.config/dlq-sink or /etc/dlq-sink]
    #[arg(long, short, global = true, value_name = "FILE", env = "DLQ_SINK_CONFIG")]
    config: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
}

const EXIT_CODES: &str = "Exit codes: 0 done; 1 no match, or a problem was found; \
                          2 wrong usage, failure or an incomplete result; 78 bad configuration.";

#[derive(Subcommand)]
enum Command {
    /// Drain the dead-letter queues into the archive
    Run(run::Arguments),
    /// List archived messages
    Search(search::Arguments),
    /// Show one archived message
    Show(show::Arguments),
    /// Group failures by cause, over time
    Report(report::Arguments),
    /// Send messages back to the queues that failed them
    Replay(replay::Arguments),
    /// Replay what the [retry.NAME] rules find due
    Retry(retry::Arguments),
    /// Mark messages as needing no replay
    Dismiss(dismiss::Arguments),
    /// Remove messages from the archive for good
    Erase(erase::Arguments),
    /// Bring the search indexes up to date now
    Index(index::Arguments),
    /// Test the configuration, the permissions and the dead-letter topology
    Check(check::Arguments),
    /// Serve the web console
    Ui(ui::Arguments),
    /// List who read, replayed, dismissed or erased messages
    Audit(audit::Arguments),
    /// Read the archive back and check every checksum
    Verify,
    /// Print the completion script for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a directory
    Man { directory: PathBuf },
    #[command(name = jq::worker::SUBCOMMAND, hide = true)]
    JqWorker,
}

/// How a command ended when it did not fail outright.
#[derive(Clone, Copy, PartialEq)]
enum Outcome {
    Done = 0,
    /// Nothing matched, or the command found the problem that it looks for.
    Negative = 1,
    Incomplete = 2,
}

pub fn main(arguments: impl IntoIterator<Item = OsString>) -> ExitCode {
    let cli = Cli::parse_from(arguments);
    logging::keep_payloads_out_of_panics();
    // Before any thread starts, because glibc reads its limit on arenas only once.
    match cli.command {
        Command::Run(_) => allocator::keep_freed_memory_small(),
        _ => allocator::share_arenas(),
    }
    match execute(cli) {
        Ok(outcome) => ExitCode::from(outcome as u8),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            terminal::complain(format!("{error:#}"));
            ExitCode::from(if error.is::<ConfigError>() { 78 } else { 2 })
        }
    }
}

fn execute(cli: Cli) -> anyhow::Result<Outcome> {
    let config = || Config::load(&cli.config.map_or_else(config::default_file, Ok)?);
    match cli.command {
        Command::Run(arguments) => run::execute(&config()?, &arguments),
        Command::Search(arguments) => search::execute(&config()?, &arguments),
        Command::Show(arguments) => show::execute(&config()?, &arguments),
        Command::Report(arguments) => report::execute(&config()?, &arguments),
        Command::Replay(arguments) => replay::execute(&config()?, &arguments),
        Command::Retry(arguments) => retry::execute(&config()?, &arguments),
        Command::Dismiss(arguments) => dismiss::execute(&config()?, &arguments),
        Command::Erase(arguments) => erase::execute(&config()?, &arguments),
        Command::Index(arguments) => index::execute(&config()?, &arguments),
        Command::Check(arguments) => check::execute(&config()?, &arguments),
        Command::Ui(arguments) => ui::execute(&config()?, &arguments),
        Command::Audit(arguments) => audit::execute(&config()?, &arguments),
        Command::Verify => verify::execute(&config()?),
        Command::Completions { shell } => manual::completions(shell),
        Command::Man { directory } => manual::man_pages(&directory),
        Command::JqWorker => jq::worker::serve().map(|()| Outcome::Done),
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
