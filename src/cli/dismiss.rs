//! `dlq-sink dismiss`

use indicatif::HumanCount;

use super::Outcome;
use super::filter::Filter;
use super::replay::{judge, not_sent_lines, show, while_reading};
use super::search::warn_of_undecodable;
use super::terminal::{complain, count};
use crate::archive::Archive;
use crate::archive::journal::Actor;
use crate::config::Config;
use crate::replay::{Dismissal, Scope, check_note};

#[derive(clap::Args)]
pub struct Arguments {
    /// Why, for whoever looks later
    #[arg(long, value_name = "TEXT")]
    note: String,
    /// Make dismissed messages open again
    #[arg(long)]
    undo: bool,
    /// Carry it out; without this, nothing changes
    #[arg(long, short)]
    yes: bool,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    filter: Filter,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let Arguments { note, undo, filter, .. } = arguments;
    check_note(note)?;
    let archive = Archive::open(&config.archive)?;
    let scope = Scope::of(config);
    let mut dismissal =
        while_reading(|bar| Dismissal::plan(&archive, &scope, &filter.selection(), *undo, bar))?;
    if arguments.yes {
        dismissal.carry_out(&archive, &Actor::local(), note)?;
    } else {
        dismissal.test_permission(&archive);
    }
    show(arguments.json, &dismissal, lines(&dismissal));
    warn_of_undecodable(dismissal.undecodable);
    dismissal.unreadable.iter().for_each(complain);
    let left_some = arguments.yes && dismissal.foreign + dismissal.held_back.messages() > 0;
    Ok(judge(dismissal.matched, dismissal.unreadable.is_empty() && !left_some))
}

fn lines(dismissal: &Dismissal) -> Vec<String> {
    let (verb, done) =
        if dismissal.undo { ("reopen", "Reopened") } else { ("dismiss", "Dismissed") };
    let messages = count(dismissal.messages, "message", "messages");
    let mut lines = vec![match (dismissal.matched, dismissal.messages, dismissal.act) {
        (0, ..) => "No message matches.".to_owned(),
        (_, 0, _) => format!("Nothing to {verb}."),
        (.., None) => format!("Would {verb} {messages}:"),
        (.., Some(_)) => format!("{done} {messages}:"),
    }];
    for (dlq, &number) in &dismissal.by_dlq {
        lines.push(format!("{:>11}  from {dlq}", HumanCount(number).to_string()));
    }
    for (state, &number) in &dismissal.unchanged {
        lines
            .push(format!("{} {state}.", count(number, "other match stays", "other matches stay")));
    }
    if dismissal.foreign > 0 {
        let matches = count(dismissal.foreign, "match", "matches");
        lines.push(format!(
            "Left alone: {matches} of another environment or vhost; use its configuration."
        ));
    }
    lines.extend(not_sent_lines("Held back", &dismissal.held_back));
    lines.extend(dismissal.warning.iter().map(|warning| format!("warning: {warning}")));
    if dismissal.messages > 0 && dismissal.act.is_none() {
        lines.push(format!("Nothing was changed. Add --yes to {verb} them."));
    }
    lines
}
