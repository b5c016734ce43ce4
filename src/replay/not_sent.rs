//! Why messages are not sent, and what to do about it.

use itertools::Itertools;
use serde::Serialize;

use crate::archive::id::RecordId;
use crate::archive::journal::Unsent;
use crate::message::lossy_prefix;

const MAX_NAMED: usize = 1000;
/// Past this many, causes of one reason are counted together.
const MAX_GROUPS: usize = 100;
const MAX_CAUSE_BYTES: usize = 500;

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Reason {
    AlreadyReplayed,
    Dismissed,
    Erased,
    Superseded,
    Unlinked,
    OverLimit,
    Foreign,
    NotOwned,
    ToOrigin,
    Uncertain,
    Hidden,
    NoDestination,
    MayBeWaitQueue,
    ToDlq,
    OtherConsumers,
    NoConsumers,
    Compacted,
    NoRecord,
    Enveloped,
    WouldBeDiscarded,
    Unsendable,
    TooManyRounds,
    TooLarge,
    HeadersTooLarge,
    NotJson,
    TransformFailed,
    SchemaViolated,
    Unreadable,
    Unreachable,
    NoSuchDestination,
    Forbidden,
    OverBrokerLimit,
    Refused,
    Returned,
    Nacked,
    Unconfirmed,
    OutOfOrder,
}

/// A reason, and the facts of the case.
#[derive(Clone, Debug, PartialEq)]
pub struct NotSent {
    pub reason: Reason,
    pub cause: String,
    pub advice: &'static str,
}

impl NotSent {
    /// In place of the reason's usual advice.
    pub fn advising(self, advice: &'static str) -> Self {
        NotSent { advice, ..self }
    }
}

/// How a person would look for a message.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Name {
    pub id: RecordId,
    pub message_id: Option<String>,
}

/// The messages that were not sent for one cause.
#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub reason: Reason,
    pub cause: String,
    #[serde(rename = "mend")]
    pub advice: &'static str,
    /// Whether they still need somebody's attention, unlike those that were replayed before.
    pub owed: bool,
    pub messages: u64,
    /// The first 1,000.
    pub named: Vec<Name>,
}

/// In the order of their reasons.
#[derive(Clone, Debug, Default, Serialize)]
pub struct NotSentGroups(Vec<Group>);

impl Reason {
    pub fn because(self, cause: impl ToString) -> NotSent {
        let cause = lossy_prefix(cause.to_string().as_bytes(), MAX_CAUSE_BYTES).into_owned();
        NotSent { reason: self, cause, advice: self.advice() }
    }

    /// Whether such a message still needs somebody's attention.
    pub fn is_owed(self) -> bool {
        self > Reason::OverLimit
    }

    /// Without the facts of the case, which can come from a message.
    fn in_words(self) -> &'static str {
        match self {
            Reason::AlreadyReplayed => "already replayed",
            Reason::Dismissed => "dismissed",
            Reason::Erased => "erased",
            Reason::Superseded => "replayed before, and died again",
            Reason::Unlinked => "a second death could not be linked to them",
            Reason::ToOrigin => "a copy may not go to their origin",
            Reason::OverLimit => "beyond the limit",
            Reason::Foreign => "from another environment, vhost or cluster",
            Reason::NotOwned => "the destination is not one of the team's queues",
            Reason::Uncertain | Reason::Hidden => "their state is not known",
            Reason::NoDestination | Reason::MayBeWaitQueue => "their origin is not known",
            Reason::ToDlq => "the destination is a dead-letter queue",
            Reason::OtherConsumers => "other groups would get them too",
            Reason::NoConsumers => "no group reads the destination",
            Reason::Compacted => "the destination is compacted",
            Reason::NoRecord => "the dead letter carries no record",
            Reason::Enveloped | Reason::Unsendable => "they cannot be published as they are",
            Reason::WouldBeDiscarded => "their framework would discard them",
            Reason::TooManyRounds => "replayed too often",
            Reason::TooLarge | Reason::OverBrokerLimit => "too large",
            Reason::HeadersTooLarge => "their headers are too large",
            Reason::NotJson => "not JSON",
            Reason::TransformFailed => "the transform failed",
            Reason::SchemaViolated => "they violate the schema",
            Reason::Unreadable => "the archive could not be read",
            Reason::Unreachable => "the broker could not be reached",
            Reason::NoSuchDestination => "the destination does not exist",
            Reason::Forbidden => "the user may not write to the destination",
            Reason::Refused => "the broker refused them",
            Reason::Returned => "no queue is bound for their routing key",
            Reason::Nacked => "the destination did not take them; it may be full",
            Reason::Unconfirmed => "sent but never confirmed, so they may have arrived",
            Reason::OutOfOrder => "they wait behind another of their FIFO group",
        }
    }

    fn advice(self) -> &'static str {
        match self {
            Reason::AlreadyReplayed => "`replay --again` sends them once more",
            Reason::Dismissed => "--state dismissed sends them all the same",
            Reason::Erased => "they are gone for good",
            Reason::Superseded => "replay the newer dead letters instead",
            Reason::Unlinked => "no rule retries them; replay or dismiss them yourself",
            Reason::ToOrigin => {
                "name another queue, or leave out --copy; for another environment's broker, add --force"
            }
            Reason::OverLimit => "a rerun takes the next ones that are open",
            Reason::Foreign => "replay them with the configuration of that environment and vhost",
            Reason::NotOwned => "choose a queue of the team, or have that one added to its queues",
            Reason::NoDestination => "name a queue with --to-queue",
            Reason::MayBeWaitQueue => {
                "start that queue's consumer, or name the work queue with --to-queue"
            }
            Reason::ToDlq => "name the work queue with --to-queue, or add --force if this is meant",
            Reason::NoConsumers => {
                "start its consumer, name the right topic with --to-queue, or add --all-consumers"
            }
            Reason::OtherConsumers => {
                "add --all-consumers if all of them can take a repeat, or name another topic with --to-queue"
            }
            Reason::Compacted => "add --force if no newer record has the same key",
            Reason::NoRecord => {
                "read it at its origin offset, and set errors.deadletterqueue.copy.record.enable for the group"
            }
            Reason::Unreachable => "run the same command again",
            Reason::WouldBeDiscarded => "dismiss them",
            Reason::Enveloped | Reason::Unsendable => {
                "take what you need from `show --body`, publish it yourself, and dismiss these"
            }
            Reason::TooManyRounds => "dismiss them, or add --force once the cause is fixed",
            Reason::TooLarge => "if the consumer can take them, raise --max-size",
            Reason::HeadersTooLarge => {
                "leave one out with --drop-header NAME, or raise frame_max here and on the broker"
            }
            Reason::NotJson => "replay them without --transform and --schema, or use --body",
            Reason::TransformFailed => "make the filter give one value for each of these bodies",
            Reason::SchemaViolated => "fix them with --transform or --body, or dismiss them",
            Reason::Hidden => "leave out --archived-since",
            Reason::Uncertain | Reason::Unreadable => {
                "run the same command again; `verify` shows if there is damage"
            }
            Reason::NoSuchDestination => "declare it, or choose another with --to-queue",
            Reason::Forbidden => "give the user permission to write there",
            Reason::OverBrokerLimit => {
                "raise the broker's max_message_size, or send a smaller body with --body"
            }
            Reason::Refused => "fix what the broker names; --drop-header leaves a header out",
            Reason::Returned => "bind a queue for their routing key, or use --to-queue",
            Reason::Nacked => "let the queue empty and run again; --max-depth waits for room",
            Reason::Unconfirmed => "the same command sends them again, so they may arrive twice",
            Reason::OutOfOrder => "send or dismiss that one, and run the same command again",
        }
    }
}

/// Names for a cause, abridged.
pub fn list(names: &[&str]) -> String {
    const MAX_LISTED: usize = 10;
    let more = names.len().checked_sub(MAX_LISTED).filter(|&more| more > 0);
    let named = names.iter().take(MAX_LISTED).map(|name| name.to_string());
    Vec::from_iter(named.chain(more.map(|more| format!("{more} more")))).join(", ")
}

impl NotSentGroups {
    pub fn add(&mut self, not_sent: NotSent, name: Name) {
        let group = self.group(not_sent);
        group.messages += 1;
        if group.named.len() < MAX_NAMED {
            group.named.push(name);
        }
    }

    pub fn add_unnamed(&mut self, not_sent: NotSent, messages: u64) {
        if messages > 0 {
            self.group(not_sent).messages += messages;
        }
    }

    fn group(&mut self, NotSent { reason, mut cause, advice }: NotSent) -> &mut Group {
        let find = |cause: &str| {
            self.0.iter().position(|group| group.reason == reason && group.cause == cause)
        };
        let mut found = find(&cause);
        if found.is_none() && self.0.len() >= MAX_GROUPS {
            cause = "further causes of the same kind".to_owned();
            found = find(&cause);
        }
        let at = found.unwrap_or_else(|| {
            let at = self.0.partition_point(|group| group.reason <= reason);
            let owed = reason.is_owed();
            self.0
                .insert(at, Group { reason, cause, advice, owed, messages: 0, named: Vec::new() });
            at
        });
        &mut self.0[at]
    }

    /// For somebody who may not read the messages.
    pub fn withhold(&mut self) {
        for Group { reason, advice, messages, named, .. } in std::mem::take(&mut self.0) {
            let group = self.group(reason.because(reason.in_words()).advising(advice));
            group.messages += messages;
            let room = MAX_NAMED - group.named.len();
            group
                .named
                .extend(named.iter().take(room).map(|it| Name { id: it.id, message_id: None }));
        }
    }

    pub fn groups(&self) -> &[Group] {
        &self.0
    }

    pub fn messages(&self) -> u64 {
        self.0.iter().map(|group| group.messages).sum()
    }

    /// For the journal: one entry for each reason.
    pub fn unsent(&self, tried: bool) -> impl Iterator<Item = Unsent> {
        let counts = self.0.iter().map(|group| (group.reason, group.messages));
        let add = |a: (Reason, u64), b: (Reason, u64)| match a.0 == b.0 {
            true => Ok((a.0, a.1 + b.1)),
            false => Err((a, b)),
        };
        counts.coalesce(add).map(move |(reason, messages)| {
            let name = serde_json::json!(reason).as_str().unwrap_or_default().to_owned();
            Unsent {
                reason: name,
                why: reason.in_words().to_owned(),
                messages,
                tried,
                owed: reason.is_owed(),
            }
        })
    }

    pub fn any_owed(&self) -> bool {
        self.0.iter().any(|group| group.owed)
    }
}
