//! What can be asked of a replay, beyond which messages.

use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;

use super::retry::Retry;
use crate::message::Body;
use crate::source::Target;

/// The Java client and pika end their connection on a larger body.
const DEFAULT_MAX_SIZE: u64 = 64 << 20;
const DEFAULT_CANARY_WAIT: Duration = Duration::from_secs(60);
const MIN_RATE: f64 = 0.001;

/// The fields mean what the options of `replay` with the same names do.
#[derive(Clone, Debug)]
pub struct Options {
    pub target: Target,
    pub copy: bool,
    /// Narrows the matches to what a rule finds due. The rule counts the tries, not `max_rounds`.
    pub retry: Option<Arc<Retry>>,
    pub again: bool,
    pub force: bool,
    pub all_consumers: bool,
    pub limit: Option<NonZeroU64>,
    pub max_size: u64,
    pub drop_headers: Vec<String>,
    pub verbatim: bool,
    pub keep_user_id: bool,
    pub transform: Option<String>,
    pub schema: Option<serde_json::Value>,

    pub body: Option<Body>,
    /// Messages a second.
    pub rate: Option<f64>,
    pub max_depth: Option<NonZeroU32>,
    pub canary: Option<NonZeroU64>,
    pub canary_wait: Duration,
    pub note: Option<String>,
    /// For the rest of an earlier replay: when that was planned.
    pub archived_before: Option<jiff::Timestamp>,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            target: Target::Origin,
            copy: false,
            retry: None,
            again: false,
            force: false,
            all_consumers: false,
            limit: None,
            max_size: DEFAULT_MAX_SIZE,
            drop_headers: Vec::new(),
            verbatim: false,
            keep_user_id: false,
            transform: None,
            schema: None,
            body: None,
            rate: None,
            max_depth: None,
            canary: None,
            canary_wait: DEFAULT_CANARY_WAIT,
            note: None,
            archived_before: None,
        }
    }
}

impl Options {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        self.target.check(self.max_depth.is_some())?;
        ensure!(
            self.rate.is_none_or(|rate| rate >= MIN_RATE),
            "--rate takes a number of messages a second, {MIN_RATE} or more"
        );
        self.note.as_deref().map_or(Ok(()), super::check_note)
    }

    /// For the journal: the options that decide what is sent and how fast, as they would be typed.
    pub(super) fn words(&self) -> Vec<String> {
        let flag = |set: bool, name: &str| set.then(|| name.to_owned());
        let words = [
            self.retry.as_ref().map(|retry| format!("--rule {:?}", retry.rule)),
            flag(self.copy, "--copy"),
            self.target.option(),
            flag(self.again, "--again"),
            flag(self.force, "--force"),
            flag(self.all_consumers, "--all-consumers"),
            self.limit.map(|limit| format!("--limit {limit}")),
            self.canary.map(|count| format!("--canary {count}")),
            self.rate.map(|rate| format!("--rate {rate}")),
            self.max_depth.map(|depth| format!("--max-depth {depth}")),
            (self.max_size != DEFAULT_MAX_SIZE).then(|| format!("--max-size {}", self.max_size)),
            flag(self.verbatim, "--verbatim"),
            flag(self.keep_user_id, "--keep-user-id"),
            self.transform.as_ref().map(|code| format!("--transform {code:?}")),
            flag(self.schema.is_some(), "--schema (a file)"),
            self.body.as_ref().map(|body| format!("--body (a file of {})", ByteSize(body.size()))),
        ];
        let dropped = self.drop_headers.iter().map(|name| format!("--drop-header {name:?}"));
        words.into_iter().flatten().chain(dropped).collect()
    }
}
