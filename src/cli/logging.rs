//! The daemon's log, on standard error.

use std::io::{self, Write};

use indicatif::ProgressBar;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// How log lines are written
    #[arg(long, value_enum, default_value_t = Format::Text, ignore_case = true)]
    #[arg(env = "DLQ_SINK_LOG_FORMAT")]
    log_format: Format,
    /// The least important lines to log: error, warn, info or debug
    #[arg(long, default_value = "info", env = "DLQ_SINK_LOG_LEVEL", value_name = "LEVEL")]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

/// Lines are written above `progress`.
pub fn start(arguments: &Arguments, progress: &ProgressBar) {
    let progress = progress.clone();
    let lines = tracing_subscriber::fmt::layer()
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(move || AboveProgress(progress.clone()));
    let lines = match arguments.log_format {
        Format::Text => lines.boxed(),
        Format::Json => lines.json().flatten_event(true).with_span_list(false).boxed(),
    };
    // Only our own lines: at their finer levels, libraries log requests and what is in them.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), arguments.log_level);
    tracing_subscriber::registry().with(lines).with(ours).init();
}

/// A panic's message can quote the text that it tripped over.
pub fn keep_payloads_out_of_panics() {
    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        super::terminal::complain(format!("internal error at {place}; please report it"));
    }));
}

struct AboveProgress(ProgressBar);

impl Write for AboveProgress {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        self.0.suspend(|| io::stderr().write_all(line)).map(|()| line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
