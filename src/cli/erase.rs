//! `dlq-sink erase`

use std::time::Duration;

use indicatif::HumanCount;
use itertools::Itertools;

use super::Outcome;
use super::filter::Filter;
use super::replay::{judge, show, while_reading};
use super::terminal::{complain, count};
use crate::archive::Archive;
use crate::archive::journal::local_user;
use crate::config::Config;
use crate::erase::Erasure;
use crate::replay::{Monitor, check_note};

const POLL: Duration = Duration::from_millis(50);

#[derive(clap::Args)]
pub struct Arguments {
    /// Why, for whoever looks later, such as the number of the request
    #[arg(long, value_name = "TEXT")]
    note: String,
    /// Carry it out, which cannot be undone; without this, nothing changes
    #[arg(long, short)]
    yes: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let Arguments { note, filter, .. } = arguments;
    check_note(note)?;
    let archive = Archive::open(&config.archive)?;
    let mut erasure = while_reading(|bar| Erasure::plan(&archive, &filter.selection(), bar))?;
    if arguments.yes {
        let monitor = Monitor::default();
        std::thread::scope(|scope| {
            let work = scope.spawn(|| erasure.carry_out(&archive, &local_user(), note, &monitor));
            let mut told = None;
            while !work.is_finished() {
                if let Some(waiting) =
                    monitor.progress().waiting.filter(|it| Some(it) != told.as_ref())
                {
                    complain(told.insert(waiting));
                }
                std::thread::sleep(POLL);
            }
            work.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })?;
    }
    show(arguments.json, &erasure, lines(&erasure));
    erasure.problems.iter().for_each(complain);
    if !erasure.problems.is_empty() {
        complain("the erasure is incomplete: what is named above may still hold the data");
    }
    Ok(judge((!erasure.is_empty()).into(), erasure.problems.is_empty()))
}

fn lines(erasure: &Erasure) -> Vec<String> {
    let is_done = erasure.act.is_some();
    let verb = |would, did| if is_done { did } else { would };
    let messages = count(erasure.messages, "message", "messages");
    let batches = count(erasure.batches.len() as u64, "batch", "batches");
    let mut lines = vec![match erasure.messages {
        0 if erasure.is_empty() => "No message matches.".to_owned(),
        0 => "No message matches, but something else is left of this or an earlier erasure."
            .to_owned(),
        _ => format!("{} {messages} from {batches}:", verb("Would erase", "Erased")),
    }];
    let row = |number: u64, text: String| format!("{:>11}  {text}", HumanCount(number).to_string());
    lines.extend(erasure.by_dlq.iter().map(|(dlq, &number)| row(number, format!("from {dlq}"))));
    if !is_done && !erasure.found_in.is_empty() {
        lines.push("TEXT is found in these words; check that each is this person's:".to_owned());
        lines.extend(erasure.found_in.iter().map(|(word, &number)| row(number, word.clone())));
    }
    let others = [
        (
            erasure.resumed,
            verb("Would finish earlier erasures in", "Went on with earlier erasures in"),
            ["batch", "batches"],
        ),
        (erasure.died_again, "Among them:", ["replay that died again", "replays that died again"]),
        (
            erasure.leftovers.len() as u64,
            verb("Would also delete", "Also deleted"),
            ["object that no message needs", "objects that no message needs"],
        ),
        (
            erasure.acts,
            verb("Would take text out of", "Took text out of"),
            ["act in the journal", "acts in the journal"],
        ),
    ];
    let others = others.iter().filter(|it| it.0 > 0);
    lines.extend(
        others.map(|(number, verb, [one, many])| format!("{verb} {}.", count(*number, one, many))),
    );
    lines.extend([
        "Out of its reach:".to_owned(),
        "  the broker, and the daemon's spool: what waits there is archived later, so repeat this"
            .to_owned(),
        "  backups and replicas of the archive, exports, and copies that were sent elsewhere"
            .to_owned(),
    ]);
    if !erasure.replayed_to.is_empty() {
        lines.push(format!("  what was replayed to {}", erasure.replayed_to.iter().join(", ")));
    }
    lines.extend(erasure.warning.iter().map(|warning| format!("warning: {warning}")));
    lines.extend(erasure.act.map(|act| format!("Recorded as erasure {act}.")));
    if !is_done && !erasure.is_empty() {
        lines.push("Nothing was erased. Add --yes to erase for good.".to_owned());
    }
    lines
}
