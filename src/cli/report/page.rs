//! A report, laid out for a terminal.

use std::io::{self, Write};

use console::style;
use indicatif::HumanCount;
use itertools::Itertools;

use crate::cli::terminal::printable;
use crate::report::timeline::sparkline;
use crate::report::wording::clock;
use crate::report::{Group, Report};

const MAX_DLQS: usize = 3;

pub fn write(out: &mut impl Write, report: &Report) -> io::Result<()> {
    writeln!(out, "{}", report.summary().join("\n"))?;
    if report.count == 0 {
        return Ok(());
    }
    let count_columns = HumanCount(report.count).to_string().len();
    for group in &report.groups {
        let count = format!("{:>count_columns$}", HumanCount(group.count).to_string());
        let mark = if group.new == Some(true) { "NEW " } else { "" };
        let title = report.title(group, |text| printable(text).into());
        let count = style(count).bold();
        let mark = style(mark).red().bold();
        writeln!(out, "\n{count} {:>4}  {mark}{}", report.share(group), style(title).bold())?;
        for line in particulars(group) {
            writeln!(out, "{:count_columns$}       {line}", "")?;
        }
    }
    if let Some(common) = &report.common {
        writeln!(out, "\n{}", style(common.heading(report.count)).bold())?;
        for finding in &common.findings {
            writeln!(out, "  {}", finding.sentence(|text| format!("`{}`", printable(text))))?;
        }
    }
    let remainder = report.remainder().map(|text| text + " --limit lists more.");
    let hint = "`report --signature S` says what the messages of one cause have in common.";
    let hint = (report.common.is_none() && report.group_by.is_empty()).then(|| hint.to_owned());
    let footer = [remainder, Some(report.legend()), hint].into_iter().flatten().join("\n");
    writeln!(out, "\n{}", style(footer).dim())
}

fn particulars(group: &Group) -> [String; 3] {
    let more = group.dlqs.len().checked_sub(MAX_DLQS).filter(|&more| more > 0);
    let place = [
        group.reason.clone(),
        group.origin_queue.as_ref().map(|queue| format!("in {queue}")),
        Some(format!("→ {}", group.dlqs.iter().take(MAX_DLQS).join(", "))),
        more.map(|more| format!("and {more} more")),
    ];
    let handles = [
        group.signature.map(|signature| format!("signature {}", style(signature).cyan())),
        Some(format!("sample {}", group.sample_id)),
        (group.open < group.count).then(|| format!("{} open", HumanCount(group.open))),
        (group.repeat_deaths > 0)
            .then(|| format!("{} died after a replay", HumanCount(group.repeat_deaths))),
    ];
    let bars = style(sparkline(&group.counts)).yellow();
    [
        printable(&place.into_iter().flatten().join(" ")).into_owned(),
        format!("{bars}  {} to {}", clock(group.first), clock(group.last)),
        handles.into_iter().flatten().join("  "),
    ]
}
