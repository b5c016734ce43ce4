//! A report as GitHub-flavoured Markdown, ready to paste into a postmortem.

use indicatif::HumanCount;
use itertools::Itertools;

use super::timeline::sparkline;
use super::wording::clock;
use super::{Group, Report};

/// `printable` replaces control characters, line breaks among them.
pub fn render(report: &Report, printable: impl Fn(&str) -> String) -> String {
    let code = |text: &str| code_span(&printable(text));
    let mut blocks = report.summary();
    if !report.complete {
        blocks[0] = format!("**{}**", blocks[0]);
    }
    if report.count > 0 {
        blocks.push(table(report, |text| code(text).replace('|', "\\|")));
        blocks.push(report.remainder().into_iter().chain([report.legend()]).join(" "));
    }
    if let Some(common) = report.common.as_ref().filter(|_| report.count > 0) {
        blocks.push(common.heading(report.count));
        blocks.push(
            common.findings.iter().map(|it| format!("- {}", it.sentence_to_share(code))).join("\n"),
        );
    }
    blocks.join("\n\n").trim_end().to_owned() + "\n"
}

fn table(report: &Report, code: impl Fn(&str) -> String) -> String {
    let optional = |text: Option<&str>| text.map(&code).unwrap_or_default();
    let by_cause = report.group_by.is_empty();
    let title = |group: &Group| {
        let mark = if group.new == Some(true) { "**NEW** " } else { "" };
        format!("{mark}{}", report.title(group, &code))
    };
    type Column<'a> = (bool, &'a str, &'a dyn Fn(&Group) -> String);
    let columns: [Column; 10] = [
        (true, "Messages", &|group| {
            format!("{} ({})", HumanCount(group.count), report.share(group).replace('<', "&lt;"))
        }),
        (true, "Open", &|group| HumanCount(group.open).to_string()),
        (true, if by_cause { "Cause" } else { "Group" }, &title),
        (by_cause, "Origin queue", &|group| optional(group.origin_queue.as_deref())),
        (by_cause, "Reason", &|group| optional(group.reason.as_deref())),
        (true, "First (UTC)", &|group| clock(group.first)),
        (true, "Last (UTC)", &|group| clock(group.last)),
        (true, "Over time", &|group| code(&sparkline(&group.counts))),
        (by_cause, "Signature", &|group| {
            optional(group.signature.map(|it| it.to_string()).as_deref())
        }),
        (true, "Sample", &|group| code(&group.sample_id.to_string())),
    ];
    let row = |cell: &dyn Fn(&Column) -> String| {
        format!("| {} |", columns.iter().filter(|column| column.0).map(cell).join(" | "))
    };
    let rule =
        |column: &Column| if ["Messages", "Open"].contains(&column.1) { "--:" } else { "---" };
    let head = [row(&|column| column.1.to_owned()), row(&|column| rule(column).to_owned())];
    let body = report.groups.iter().map(|group| row(&|column| column.2(group)));
    head.into_iter().chain(body).join("\n")
}

/// Inside a code span nothing is markup, a link or a mention, given a fence that the text lacks.
fn code_span(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run + 1);
    let pad = if longest_run > 0 || text.is_empty() { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}
