//! `dlq-sink retry`

use anyhow::bail;
use indicatif::HumanCount;
use itertools::Itertools;
use serde::Serialize;
use signal_hook::iterator::Signals;

use super::Outcome;
use super::replay::{run_watched, show, stop_signals, text, while_reading};
use super::terminal::complain;
use crate::archive::Archive;
use crate::config::{Config, RetryRule};
use crate::replay::retry::Backlog;
use crate::replay::{Plan, Replayer, Summary};

#[derive(clap::Args)]
pub struct Arguments {
    /// Send what is due; without this, nothing is sent
    #[arg(long, short)]
    yes: bool,
    /// Print a line of JSON for each rule
    #[arg(long)]
    json: bool,
    /// Only this rule; may be repeated
    #[arg(long, value_name = "NAME")]
    rule: Vec<String>,
}

/// If anything is due it has a plan or, with `--yes`, a summary.
#[derive(Serialize)]
struct Report<'a> {
    rule: &'a str,
    #[serde(flatten)]
    backlog: &'a Backlog,
    plan: Option<Plan>,
    summary: Option<Summary>,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let rules = &config.retry.0;
    if let Some(unknown) = arguments.rule.iter().find(|name| !rules.contains_key(*name)) {
        bail!("--rule {unknown}: {} has no [retry.{unknown}]", config.file.display());
    } else if rules.is_empty() {
        complain("nothing is retried, since the configuration has no [retry.NAME] rule");
        return Ok(Outcome::Done);
    }
    let replayer = Replayer::new(config, Archive::open(&config.archive)?)?;
    let (mut backlogs, unreadable) = replayer.backlogs(&config.retry)?;
    unreadable.iter().for_each(complain);
    backlogs
        .retain(|name, _| arguments.rule.is_empty() || arguments.rule.iter().any(|it| it == name));

    let mut signals = arguments.yes.then(stop_signals).transpose()?;
    let mut outcome = if unreadable.is_empty() { Outcome::Done } else { Outcome::Incomplete };
    for (&rule, backlog) in &backlogs {
        let mut report = Report { rule, backlog, plan: None, summary: None };
        // The trouble of one rule must not keep the others from running.
        let is_complete =
            report.work(&replayer, &rules[rule], signals.as_mut()).unwrap_or_else(|error| {
                complain(format!("rule {rule}: {error:#}"));
                false
            });
        show(arguments.json, &report, report.lines());
        if !is_complete {
            outcome = Outcome::Incomplete;
        }
        let is_told_to_stop = signals.as_mut().is_some_and(|it| it.pending().next().is_some());
        if is_told_to_stop || report.summary.is_some_and(|summary| summary.cancelled) {
            return Ok(Outcome::Incomplete);
        }
    }
    Ok(outcome)
}

impl Report<'_> {
    /// It sends only if it is given the `signals` that stop that. Returns whether it is complete.
    fn work(
        &mut self,
        replayer: &Replayer,
        rule: &RetryRule,
        signals: Option<&mut Signals>,
    ) -> anyhow::Result<bool> {
        if self.backlog.due == 0 {
            return Ok(true);
        }
        let (filter, options) = self.backlog.replay(self.rule, rule);
        let Some(signals) = signals else {
            let plan = self.plan.insert(while_reading(|bar| replayer.plan(&filter, options, bar))?);
            plan.unreadable.iter().for_each(complain);
            return Ok(plan.unreadable.is_empty());
        };
        let plan = while_reading(|bar| replayer.plan_to_run(&filter, options, bar))?;
        let summary = self.summary.insert(run_watched(replayer, &plan, signals)?);
        summary.unreadable.iter().chain(&summary.stopped).for_each(complain);
        Ok(summary.complete)
    }

    fn lines(&self) -> Vec<String> {
        let &Backlog { due, waiting, next_due_at, gave_up, too_old, .. } = self.backlog;
        let counts = [
            Some(if due == 0 {
                "nothing is due".to_owned()
            } else {
                format!("{} due", HumanCount(due))
            }),
            next_due_at
                .map(|at| format!("{} waiting, the first until {at:.0}", HumanCount(waiting))),
            (gave_up > 0).then(|| format!("{} given up", HumanCount(gave_up))),
            (too_old > 0).then(|| format!("{} older than max_age", HumanCount(too_old))),
        ];
        let mut lines =
            vec![format!("Rule {}: {}.", self.rule, counts.into_iter().flatten().join("; "))];
        lines.extend(self.plan.iter().flat_map(text::plan));
        lines.extend(self.summary.iter().flat_map(|summary| text::summary(summary, None)));
        lines
    }
}
