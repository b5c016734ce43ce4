//! An act: one replay, dismissal, reopening or erasure, as it is stored.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{IdSet, Owner, State, Verified, Visible};
use crate::archive::access::Dlq;
use crate::archive::id::{BadId, BatchName, RecordId};

/// A replay that has written nothing for this long is dead, and its claim is void.
pub const LEASE: SignedDuration = SignedDuration::from_secs(60);

/// Sorts in the order in which acts take effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ActId(pub(super) BatchName);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Replay,
    Dismiss,
    /// Takes a dismissal back.
    Reopen,
    Erase,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Destination {
    Queue(String),
    Exchange(String),
}

/// The messages that an act treated alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// `None` unless it is a replay.
    pub to: Option<Destination>,
    /// The queue in `to` is a Kafka topic.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub topic: bool,
    pub ids: IdSet,
    /// Only for the messages that had no room for a replay's headers.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sent_as: BTreeMap<RecordId, SentAs>,
}

/// The message id that the source gave a replay, and which replay of its chain that was, from 1.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SentAs(pub Box<str>, pub u32);

/// A destination, how many messages went there, and whether it is a topic.
#[derive(Clone, Debug, Serialize)]
pub struct Delivered(pub Destination, pub u64, #[serde(skip)] pub bool);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ending {
    /// Every message was tried.
    Finished,
    Cancelled,
    /// An error or a canary ended it early.
    Stopped,
    /// It met another replay's claim and sent nothing.
    Withdrawn,
}

/// The messages that a replay left for one reason.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Unsent {
    /// Its name, as in the summary's JSON.
    pub reason: String,
    /// In fixed words: a source's own error can quote a message.
    pub why: String,
    pub messages: u64,
    /// Whether they were tried, and so count as failed.
    pub tried: bool,
    /// Whether they still need somebody's attention.
    #[serde(default)]
    pub owed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Act {
    pub id: ActId,
    pub kind: Kind,
    pub by: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verified: Option<Verified>,
    pub at: Timestamp,
    /// Those of all its matches. An erasure has none, nor has an act of 0.1.0.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub dlqs: BTreeSet<Dlq>,
    /// How the messages were chosen and changed, for people.
    pub selection: String,
    pub note: Option<String>,
    /// How many messages it set out to treat.
    pub planned: u64,
    /// Until a replay ends: the messages that no other replay may send.
    #[serde(default, skip_serializing_if = "IdSet::is_empty")]
    pub claim: IdSet,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
    /// What it did. A replay lists only what the broker confirmed.
    pub parts: Vec<Part>,
    /// Only for `replay --copy`: what it sent. Every release takes what is in `parts` as replayed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copied: Option<Vec<Part>>,
    /// The ids of each message that was stored more than once, so that its state outlives a copy.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub copies: Vec<Vec<RecordId>>,
    /// For an erasure: the records of the batches that it rewrites which were not open.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub states: BTreeMap<State, IdSet>,
    pub failed: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_sent: Vec<Unsent>,
    /// Why it ended early or may have missed some, unless it was cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stopped: Option<String>,
    pub ending: Option<Ending>,
    pub ended_at: Option<Timestamp>,
    /// For an act without an end: when it last wrote, by the store's clock.
    #[serde(skip)]
    pub last_seen: Option<Timestamp>,
    /// Set once it is cut down to what a limited archive may show.
    #[serde(skip)]
    pub(crate) visible: Option<Visible>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Running,
    /// It died without recording an end.
    Abandoned,
    #[serde(untagged)]
    Ended(Ending),
}

/// An act without its ids.
#[derive(Clone, Debug, Serialize)]
pub struct Overview<'a> {
    pub id: ActId,
    pub kind: Kind,
    /// It is a replay that sent copies, and changed no state.
    pub copy: bool,
    pub by: &'a str,
    /// Whether a provider vouched for `by`.
    pub verified: bool,
    pub at: Timestamp,
    pub ended_at: Option<Timestamp>,
    pub status: Status,
    pub selection: &'a str,
    pub note: Option<&'a str>,
    pub planned: u64,
    pub done: u64,
    pub failed: u64,
    pub not_sent: &'a [Unsent],
    pub stopped: Option<&'a str>,
    pub destinations: Vec<Delivered>,
}

impl Act {
    /// `now` is best taken from the store's clock.
    pub fn status(&self, now: Timestamp) -> Status {
        let recent = self.last_seen.is_some_and(|seen| now.duration_since(seen) < LEASE);
        match self.ending {
            Some(ending) => Status::Ended(ending),
            None if recent && !self.owner.as_ref().is_some_and(Owner::is_gone) => Status::Running,
            None => Status::Abandoned,
        }
    }

    /// What it did, or what it copied.
    pub fn treated(&self) -> &[Part] {
        self.copied.as_ref().unwrap_or(&self.parts)
    }

    /// It is none of the reader's business.
    pub fn is_hidden(&self) -> bool {
        self.visible == Some(Visible::Nothing)
    }

    /// What the reader may see of [`Act::treated`].
    pub fn visible_parts(&self) -> &[Part] {
        match &self.visible {
            None | Some(Visible::Whole) => self.treated(),
            Some(Visible::Parts(parts)) => parts,
            Some(Visible::Nothing) => &[],
        }
    }

    pub fn overview(&self) -> Overview<'_> {
        let parts = self.visible_parts();
        let sent = parts
            .iter()
            .filter_map(|part| Some(Delivered(part.to.clone()?, part.ids.len(), part.topic)));
        Overview {
            id: self.id,
            kind: self.kind,
            copy: self.copied.is_some(),
            by: &self.by,
            verified: self.verified.is_some(),
            at: self.at,
            ended_at: self.ended_at,
            status: self.status(Timestamp::now()),
            selection: &self.selection,
            note: self.note.as_deref(),
            planned: self.planned,
            done: parts.iter().map(|part| part.ids.len()).sum(),
            failed: self.failed,
            not_sent: &self.not_sent,
            stopped: self.stopped.as_deref(),
            destinations: sent.collect(),
        }
    }
}

/// Keeps one part for each destination.
pub fn merge_parts(into: &mut Vec<Part>, parts: &[Part]) {
    for part in parts {
        match into.iter_mut().find(|known| (&known.to, known.topic) == (&part.to, part.topic)) {
            Some(known) => {
                known.ids.merge(&part.ids);
                known.sent_as.extend(part.sent_as.clone());
            }
            None => into.push(part.clone()),
        }
    }
}

impl Destination {
    pub fn describe(&self, is_topic: bool) -> String {
        match self {
            Destination::Queue(name) if is_topic => format!("topic {name}"),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Destination::Queue(name) => write!(out, "queue {name}"),
            Destination::Exchange(name) if name.is_empty() => out.write_str("the default exchange"),
            Destination::Exchange(name) => write!(out, "exchange {name}"),
        }
    }
}

impl fmt::Display for ActId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(out)
    }
}

impl std::str::FromStr for ActId {
    type Err = BadId;

    fn from_str(text: &str) -> Result<Self, BadId> {
        text.parse().map(ActId)
    }
}

impl Serialize for ActId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for ActId {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map_err(serde::de::Error::custom)
    }
}
