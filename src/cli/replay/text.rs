//! Plans and summaries as lines for people.

use bytesize::ByteSize;
use indicatif::HumanCount;
use itertools::Itertools;

use crate::archive::journal::Delivered;
use crate::cli::terminal::count;
use crate::message::SourceKind;
use crate::message::signature::Signature;
use crate::replay::{Name, NotSentGroups, Plan, Progress, Reason, Route, Summary, WINDOW};

const MAX_NAMED: usize = 10;
const NO_MATCH: &str = "No message matches.";

pub const STOPPING: &str = "stopping once what was sent is confirmed and recorded; \
                            signal again to stop now, at the risk of duplicates";

pub const INSISTING: &str = "no longer waiting for confirms; a third signal ends it unrecorded";

pub fn abandoned() -> String {
    format!("ended without a final record; a rerun may repeat up to {}", messages(WINDOW as u64))
}

pub fn messages(number: u64) -> String {
    count(number, "message", "messages")
}

pub fn plan(plan: &Plan) -> Vec<String> {
    if plan.matched == 0 {
        return vec![NO_MATCH.to_owned()];
    }
    let mut lines = vec![match plan.messages {
        0 => "Nothing to send.".to_owned(),
        number => format!("Would send {} ({}):", messages(number), ByteSize(plan.bytes)),
    }];
    lines.extend(plan.routes.iter().flat_map(route));
    if !plan.changes.is_empty() {
        lines.push("So that they run afresh, it makes these changes (see --verbatim):".to_owned());
        let line = |(change, &number)| format!("{:>11}  {change}", HumanCount(number).to_string());
        lines.extend(plan.changes.iter().map(line));
    }
    if let Some(sample) = &plan.sample {
        let changed = count(plan.transformed, "body", "bodies");
        lines.push(format!("The transform changes {changed}, such as {}:", sample.id));
        lines.push(format!("  before  {}", sample.before));
        lines.push(format!("  after   {}", sample.after));
    }
    let repeated = &plan.repeated_ids;
    if repeated.count > 0 {
        let ids = count(repeated.count, "message id occurs", "message ids occur");
        lines.push(format!("{ids} more than once, and each occurrence is sent:"));
        let listed =
            repeated.listed.iter().map(|it| format!("  {} ×{}", it.message_id, it.messages));
        lines.extend(abridged(listed, repeated.count, "  "));
    }
    lines.extend(not_sent_lines("Would skip", &plan.skipped));
    lines.extend(plan.warning.iter().map(|warning| format!("warning: {warning}")));
    lines.extend((plan.messages > 0).then(|| "Nothing was sent. Add --yes to send.".to_owned()));
    lines
}

fn route(route: &Route) -> impl Iterator<Item = String> {
    let now = route.depth.map_or_else(String::new, |depth| {
        let deep = format!("{} deep", HumanCount(depth.messages.into()));
        let consumers = depth.consumers.map(|it| count(it.into(), "consumer", "consumers"));
        format!(" (now {})", [deep].into_iter().chain(consumers).join(", "))
    });
    let number = HumanCount(route.messages).to_string();
    let size = ByteSize(route.bytes).to_string();
    let warning = route.warning.iter().map(|warning| format!("{:24}warning: {warning}", ""));
    let subscribers = route.subscribers.iter().filter(|queues| !queues.is_empty()).map(|queues| {
        let named = abridged(queues.iter().cloned(), queues.len() as u64, "").join(", ");
        match route.source {
            SourceKind::RabbitMq => {
                format!("{:24}each of these gets a copy if its binding matches: {named}", "")
            }
            _ => format!("{:24}read by: {named}", ""),
        }
    });
    let mut to = route.to.describe(route.source == SourceKind::Kafka);
    if route.source != SourceKind::RabbitMq {
        to = format!("{to} in {}", route.source.locate(&route.vhost));
    }
    let line = format!("{number:>11} {size:>10}  to {to}{now}");
    std::iter::once(line).chain(subscribers).chain(warning)
}

pub fn not_sent_lines(verb: &str, groups: &NotSentGroups) -> Vec<String> {
    let mut lines = Vec::new();
    for group in groups.groups() {
        lines.push(format!("{verb} {}: {}", messages(group.messages), group.cause));
        if group.owed {
            let name = |Name { id, message_id }: &Name| {
                format!("    {id}  {}", message_id.as_deref().unwrap_or("-"))
            };
            lines.extend(abridged(group.named.iter().map(name), group.messages, "    "));
        }
        lines.push(format!("  → {}", group.advice));
    }
    lines
}

fn abridged(lines: impl Iterator<Item = String>, total: u64, indent: &str) -> Vec<String> {
    let mut lines: Vec<_> = lines.take(MAX_NAMED).collect();
    let more = total - lines.len() as u64;
    lines.extend((more > 0).then(|| format!("{indent}and {} more", HumanCount(more))));
    lines
}

pub fn status(progress: &Progress) -> String {
    let failed = (progress.failed > 0).then(|| format!("{} failed", HumanCount(progress.failed)));
    let waiting = progress.waiting.as_ref().map(|_| "waiting".to_owned());
    failed.iter().chain(&waiting).map(|part| format!("· {part}")).join(" ")
}

/// `repeating` is the option, if any, with which a rerun sends the same messages again.
pub fn summary(summary: &Summary, repeating: Option<&str>) -> Vec<String> {
    if summary.planned + summary.skipped.messages() == 0 {
        return vec![NO_MATCH.to_owned()];
    }
    let mut lines = not_sent_lines("Skipped", &summary.skipped);
    lines.extend(not_sent_lines("Failed to send", &summary.failed));
    if let Some(canary) = &summary.canary {
        lines.push(format!("Canary: {}.", canary.verdict));
        let causes = canary.causes.iter().map(|it| {
            let [sent, came_back] = [it.sent, it.came_back].map(HumanCount);
            let stopped = if it.stopped.is_some() { ", stopped" } else { "" };
            format!(
                "    {}: {sent} sent, {came_back} came back{stopped}",
                cause(it.signature, &it.cause)
            )
        });
        lines.extend(abridged(causes, canary.causes.len() as u64, "    "));
        lines.extend(canary.caveat.map(|caveat| format!("warning: {caveat}")));
        lines.extend((!canary.came_back.is_empty()).then(|| "Came back as:".to_owned()));
        let ids = canary.came_back.iter().map(|id| format!("    {id}"));
        lines.extend(abridged(ids, canary.came_back.len() as u64, "    "));
    }
    let sent = messages(summary.sent);
    let size = ByteSize(summary.bytes);
    let seconds = summary.seconds;
    lines.push(match summary.act {
        Some(act) if summary.sent > 0 => {
            let kind = if repeating == Some("--copy") { "copy" } else { "replay" };
            format!("Sent {sent} ({size}) in {seconds:.1} s, as {kind} {act}:")
        }
        _ if has(&summary.failed, Reason::Unconfirmed) => "Nothing was confirmed.".to_owned(),
        _ => "Nothing was sent.".to_owned(),
    });
    lines.extend(summary.destinations.iter().map(went));
    if summary.remaining > 0 {
        let how = if summary.cancelled { "Cancelled" } else { "Stopped" };
        let left = summary.remaining;
        let rerun =
            if repeating.is_some() { "" } else { " A rerun sends those that are still open." };
        lines.push(format!("{how} with {} to go.{rerun}", messages(left)));
    }
    let is_partial = summary.remaining + summary.failed.messages() > 0
        || has(&summary.skipped, Reason::OverLimit);
    if let Some(option) = repeating.filter(|_| is_partial && summary.sent > 0) {
        lines.push(format!("With {option}, a rerun starts over and repeats what was just sent."));
    }
    lines
}

pub fn cause(signature: Option<Signature>, description: &str) -> String {
    signature.map_or(description.to_owned(), |signature| format!("{signature} ({description})"))
}

fn has(groups: &NotSentGroups, reason: Reason) -> bool {
    groups.groups().iter().any(|group| group.reason == reason)
}

pub fn went(Delivered(to, number, is_topic): &Delivered) -> String {
    format!("    {} to {}", HumanCount(*number), to.describe(*is_topic))
}
