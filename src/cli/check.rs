//! `dlq-sink check`

use std::io::{self, Write};

use console::{StyledObject, style};
use itertools::Itertools;

use super::Outcome;
use super::terminal::{count, printable, write_json};
use crate::check::{Finding, Fix, FixMode, QueueReport, Survey, examine};
use crate::config::Config;
use crate::message::SourceKind;

const MAX_NAMES_IN_A_NOTE: usize = 8;

#[derive(clap::Args)]
pub struct Arguments {
    /// Also show the policies that would lift the limits of dead-letter queues
    #[arg(long)]
    fix: bool,
    /// Set those policies, through the management API
    #[arg(long, short, requires = "fix")]
    yes: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let mode = match arguments {
        Arguments { yes: true, .. } => FixMode::Apply,
        Arguments { fix: true, .. } => FixMode::Show,
        _ => FixMode::None,
    };
    let survey = examine(config, mode)?;
    let out = &mut io::stdout().lock();
    // The exit code is the verdict, even if nobody reads the rest.
    let _ = match arguments.json {
        true => write_json(out, &survey),
        false => write_text(out, config, &survey),
    };
    Ok(match survey.problems() {
        _ if survey.fixes.iter().flatten().any(|fix| fix.error.is_some()) => Outcome::Incomplete,
        0 => Outcome::Done,
        _ => Outcome::Negative,
    })
}

fn write_text(out: &mut impl Write, config: &Config, survey: &Survey) -> io::Result<()> {
    let file = config.file.to_string_lossy();
    writeln!(out, "{} configuration: {}", mark(true), printable(&file))?;
    for probe in &survey.probes {
        writeln!(out, "{} {}: {}", mark(probe.ok), probe.subject, printable(&probe.detail))?;
    }

    let (taken, passed_over): (Vec<_>, Vec<_>) =
        survey.queues.iter().partition(|queue| queue.passed_over.is_none());
    for section in &survey.unreached {
        writeln!(out, "\nWhat `run` would drain in {section} is not known.")?;
    }
    if !taken.is_empty() || survey.unreached.is_empty() {
        writeln!(out, "\n`run` would drain {}", count_by_kind(config, &taken))?;
    }
    taken.into_iter().try_for_each(|queue| write_queue(out, queue))?;
    if !passed_over.is_empty() {
        writeln!(out, "\nIt would pass over these, unless the configuration names them")?;
        passed_over.into_iter().try_for_each(|queue| write_queue(out, queue))?;
    }

    write_findings(out, &survey.findings)?;
    let notes = survey.notes.iter().map(|note| (&note.text, place(&note.vhost, &note.queue)));
    for (text, places) in notes.into_group_map().into_iter().sorted() {
        let shown = places.iter().take(MAX_NAMES_IN_A_NOTE).join(", ");
        let rest = places.len().checked_sub(MAX_NAMES_IN_A_NOTE).filter(|rest| *rest > 0);
        let rest = rest.map(|rest| format!(" and {rest} more")).unwrap_or_default();
        writeln!(out, "\n{} {shown}{rest}\n     {text}", style("note").yellow())?;
    }
    if config.drains_rabbitmq() && !survey.probes.iter().any(|probe| probe.subject == "management")
    {
        writeln!(out, "\nSet broker.management_url to have the topology examined too.")?;
    }
    match &survey.fixes {
        Some(fixes) => write_fixes(out, fixes)?,
        None if survey.lifts().next().is_none() => {}
        None => writeln!(out, "\n`check --fix` can lift the limits of dead-letter queues.")?,
    }
    writeln!(out, "\n{}.", count(survey.problems() as u64, "problem", "problems"))
}

/// Such as "2 queues and 1 topic".
fn count_by_kind(config: &Config, taken: &[&QueueReport]) -> String {
    let topics = taken.iter().filter(|it| it.source == SourceKind::Kafka).count() as u64;
    let queues = taken.len() as u64 - topics;
    let has_queues = config.drains_rabbitmq() || !config.sqs.is_empty();
    let shows_queues = queues > 0 || topics == 0 && has_queues;
    let of_topics = (topics > 0 || !shows_queues).then(|| count(topics, "topic", "topics"));
    shows_queues
        .then(|| count(queues, "queue", "queues"))
        .into_iter()
        .chain(of_topics)
        .join(" and ")
}

fn write_queue(out: &mut impl Write, queue: &QueueReport) -> io::Result<()> {
    let depth = queue.messages.map(|messages| count(messages, "message", "messages"));
    let protocol = queue.protocol.map(|protocol| protocol.to_string());
    let (mark, detail) = match (&queue.problem, queue.passed_over) {
        (Some(problem), _) => (mark(false), problem.clone()),
        (None, Some(reason)) => (style("skip").yellow(), reason.to_string()),
        (None, None) if depth.is_none() => {
            (style("    "), ["depth unknown".to_owned()].iter().chain(&protocol).join(", "))
        }
        (None, None) => (mark(true), queue.kind.iter().chain(&depth).chain(&protocol).join(", ")),
    };
    writeln!(out, "{mark} {}: {}", place(&queue.vhost, &queue.name), printable(&detail))
}

fn write_findings(out: &mut impl Write, findings: &[Finding]) -> io::Result<()> {
    for same_queue in findings.chunk_by(|a, b| (&a.vhost, &a.queue) == (&b.vhost, &b.queue)) {
        writeln!(out, "\n{} {}", mark(false), place(&same_queue[0].vhost, &same_queue[0].queue))?;
        for finding in same_queue {
            writeln!(out, "     {}: {}", finding.kind.name(), printable(&finding.cause))?;
        }
        for command in same_queue.iter().flat_map(|finding| &finding.command).unique() {
            writeln!(out, "       {}", style(command).cyan())?;
        }
    }
    Ok(())
}

fn write_fixes(out: &mut impl Write, fixes: &[Fix]) -> io::Result<()> {
    writeln!(out)?;
    for Fix { policy, applied, error } in fixes {
        let queue = place(&policy.vhost, &policy.queue);
        let change = format!("policy {} to {}", policy.name, policy.definition);
        let (mark, text) = match error {
            Some(error) => (mark(false), error.clone()),
            None if *applied => (mark(true), format!("set {change}")),
            None => (style("fix ").cyan(), format!("would set {change}")),
        };
        writeln!(out, "{mark} {queue}: {}", printable(&text))?;
    }
    match fixes.first() {
        None => writeln!(out, "No dead-letter queue has a limit that a policy can lift."),
        Some(Fix { applied: false, error: None, .. }) => {
            writeln!(out, "Nothing was changed. Add --yes to set these policies.")
        }
        Some(_) => Ok(()),
    }
}

fn mark(ok: bool) -> StyledObject<&'static str> {
    if ok { style("ok  ").green() } else { style("FAIL").red().bold() }
}

fn place(vhost: &str, queue: &str) -> String {
    match vhost {
        "/" => printable(queue).into_owned(),
        _ => format!("{} in {}", printable(queue), printable(vhost)),
    }
}
