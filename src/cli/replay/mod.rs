//! `dlq-sink replay`

mod arguments;
mod history;
pub mod text;

use std::io::{self, Write};
use std::time::{Duration, Instant};

use crossbeam_channel::RecvTimeoutError;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use super::Outcome;
use super::search::warn_of_undecodable;
use super::terminal::{complain, printable, progress_bar, write_json};
use crate::archive::Archive;
use crate::archive::journal::Actor;
use crate::config::Config;
use crate::replay::{Monitor, Plan, Replayer, Summary};
pub use arguments::Arguments;
pub use text::not_sent_lines;

const REDRAW_INTERVAL: Duration = Duration::from_millis(100);
/// A wait that keeps coming back is told no more often than this.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let archive = Archive::open(&config.archive)?;
    if arguments.history {
        return history::list(&archive, &arguments.history_filter()?, arguments.json);
    }
    let replayer = Replayer::new(config, archive)?;
    let filter = &arguments.filter.selection();
    let options = arguments.options()?;
    if !arguments.yes {
        let plan = while_reading(|bar| replayer.plan(filter, options, bar))?;
        show(arguments.json, &plan, text::plan(&plan));
        warn_of_undecodable(plan.undecodable);
        plan.unreadable.iter().for_each(complain);
        return Ok(judge(plan.matched, plan.unreadable.is_empty()));
    }
    let repeating = options.again.then_some("--again").or(options.copy.then_some("--copy"));
    let plan = while_reading(|bar| replayer.plan_to_run(filter, options, bar))?;
    warn_of_undecodable(plan.undecodable);
    let summary = run_watched(&replayer, &plan, &mut stop_signals()?)?;
    show(arguments.json, &summary, text::summary(&summary, repeating));
    summary.unreadable.iter().chain(&summary.stopped).for_each(complain);
    Ok(judge(plan.matched, summary.complete))
}

/// Gives `work` a progress bar to move.
pub fn while_reading<T>(work: impl FnOnce(&dyn Fn(u64, u64)) -> T) -> T {
    let bar = progress_bar("records");
    let result = work(&|done, total| {
        if !bar.is_hidden() {
            bar.set_length(total);
            bar.set_position(done);
        }
    });
    bar.finish_and_clear();
    result
}

pub fn judge(matched: u64, complete: bool) -> Outcome {
    match (matched, complete) {
        (_, false) => Outcome::Incomplete,
        (0, true) => Outcome::Negative,
        _ => Outcome::Done,
    }
}

/// A closed pipe must neither stop a replay nor turn its exit code into success.
pub fn show(json: bool, value: &impl serde::Serialize, lines: Vec<String>) {
    let mut out = io::stdout().lock();
    let _ = match json {
        true => write_json(&mut out, value),
        false => lines.iter().try_for_each(|line| writeln!(out, "{}", printable(line))),
    };
}

/// From now on they no longer end the process.
pub fn stop_signals() -> io::Result<Signals> {
    Signals::new([SIGINT, SIGTERM].into_iter().chain((!ignores_hangup()).then_some(SIGHUP)))
}

pub fn run_watched(
    replayer: &Replayer,
    plan: &Plan,
    signals: &mut Signals,
) -> anyhow::Result<Summary> {
    let monitor = Monitor::default();
    let bar = progress_bar("messages");
    let (finished, result) = crossbeam_channel::bounded(1);
    std::thread::scope(|scope| {
        let monitor = &monitor;
        scope.spawn(move || finished.send(replayer.run(plan, &Actor::local(), monitor)).is_ok());
        let mut told: Option<(String, Instant)> = None;
        let mut asked_to_stop = 0;
        let summary = loop {
            match result.recv_timeout(REDRAW_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => {}
                summary => break summary,
            }
            let progress = monitor.progress();
            // A terminal that closes can send its signal twice, and nobody is there to insist.
            if signals.pending().any(|signal| signal != SIGHUP || !progress.cancelled) {
                monitor.cancel();
                asked_to_stop += 1;
                match asked_to_stop {
                    1 => bar.suspend(|| complain(text::STOPPING)),
                    2 => bar.suspend(|| complain(text::INSISTING)),
                    _ => {
                        bar.suspend(|| complain(text::abandoned()));
                        std::process::exit(Outcome::Incomplete as i32);
                    }
                }
            }
            bar.set_length(progress.planned);
            bar.set_position(progress.sent + progress.failed);
            bar.set_message(text::status(&progress));
            if let Some(waiting) = progress.waiting
                && told
                    .as_ref()
                    .is_none_or(|it| it.0 != waiting || it.1.elapsed() > REMINDER_INTERVAL)
            {
                bar.suspend(|| complain(&waiting));
                told = Some((waiting, Instant::now()));
            }
        };
        bar.finish_and_clear();
        summary?
    })
}

/// As under `nohup`, which a handler would undo. Only Linux tells this without unsafe code.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) != 0)
}
