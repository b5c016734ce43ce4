//! The options of `replay`, and the files that they name.

use std::fs::File;
use std::io::Read;
use std::num::{NonZeroU32, NonZeroU64};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;

use crate::archive::journal::ActFilter;
use crate::cli::filter::Filter;
use crate::message::Body;
use crate::replay::Options;
use crate::source::Target;

const MAX_SCHEMA_BYTES: u64 = 16 << 20;
const WHERE: &str = "Where to (default: the queue that failed each message)";
const WHICH: &str = "Which of the matches";
const PACE: &str = "Pace";
const CHANGES: &str = "Changes (the archive keeps the original)";

#[derive(clap::Args)]
pub struct Arguments {
    /// Carry out the plan; without this, nothing is sent
    #[arg(long, short)]
    pub yes: bool,
    /// Print the plan, or with --yes the summary, as JSON
    #[arg(long)]
    pub json: bool,
    /// Why, for the record of this replay
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// List past replays and dismissals, and do nothing else. It takes --since, --until, --act
    /// and --by
    #[arg(long, conflicts_with = "yes")]
    pub history: bool,
    /// With --history: done by this person, as USER or USER@HOST
    #[arg(long, value_name = "WHO", requires = "history")]
    by: Vec<String>,
    #[command(flatten)]
    pub filter: Box<Filter>,

    /// Send to this queue alone, or to this topic
    #[arg(long, value_name = "QUEUE", group = "target", help_heading = WHERE)]
    to_queue: Option<String>,
    /// Publish to this exchange, and so to all of its subscribers
    #[arg(long, value_name = "EXCHANGE", group = "target", help_heading = WHERE)]
    to_exchange: Option<String>,
    /// Publish each to its original exchange, and so to all of its subscribers
    #[arg(long, group = "target", help_heading = WHERE)]
    to_original_exchange: bool,

    /// Send copies to --to-queue, also on another environment's broker, and change no message's state
    #[arg(long, requires = "to_queue", conflicts_with_all = ["again", "canary", "to_exchange", "to_original_exchange"], help_heading = WHERE)]
    copy: bool,
    /// Send to the original topic even if other groups than the one that failed read it
    #[arg(long, help_heading = WHERE)]
    all_consumers: bool,

    /// Also send messages that were replayed before
    #[arg(long, help_heading = WHICH)]
    again: bool,
    /// Also send messages that have used up replay.max_rounds, or that would go to a DLQ or a compacted topic
    #[arg(long, help_heading = WHICH)]
    force: bool,
    /// Send only the first N, in the order of archiving
    #[arg(long, value_name = "N", help_heading = WHICH)]
    limit: Option<NonZeroU64>,
    /// Hold back larger bodies [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = WHICH)]
    max_size: Option<u64>,
    /// Hold back bodies that fail this JSON Schema, after any change
    #[arg(long, value_name = "FILE", help_heading = WHICH)]
    schema: Option<PathBuf>,

    /// Send N first, some of each cause, and stop each cause whose messages die again
    #[arg(long, value_name = "N", help_heading = PACE)]
    canary: Option<NonZeroU64>,
    /// How long to watch the canary [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "canary")]
    #[arg(help_heading = PACE)]
    canary_wait: Option<Duration>,
    /// Send at most N messages a second
    #[arg(long, value_name = "N", help_heading = PACE)]
    rate: Option<f64>,
    /// Wait while the queue holds N messages
    #[arg(long, value_name = "N", help_heading = PACE)]
    max_depth: Option<NonZeroU32>,

    /// Rewrite JSON bodies with a jq filter: '.currency //= "EUR"'
    #[arg(long, value_name = "JQ", help_heading = CHANGES)]
    transform: Option<String>,
    /// Send these bytes as the body of the one message that matches
    #[arg(long, value_name = "FILE", conflicts_with = "transform", help_heading = CHANGES)]
    body: Option<PathBuf>,
    /// Keep a framework's failure headers and its spent retry counters
    #[arg(long, help_heading = CHANGES)]
    verbatim: bool,
    /// Leave this header out; may be repeated
    #[arg(long, value_name = "NAME", help_heading = CHANGES)]
    drop_header: Vec<String>,
    /// Keep another user's user_id, which needs the impersonator tag
    #[arg(long, help_heading = CHANGES)]
    keep_user_id: bool,
}

impl Arguments {
    pub fn history_filter(&self) -> anyhow::Result<ActFilter> {
        let mut rest = self.filter.selection();
        let (since, until) = (rest.since.take(), rest.until.take());
        let ids = std::mem::take(&mut rest.act);
        ensure!(
            rest == Default::default(),
            "--history takes only --since, --until, --act and --by"
        );
        let (since, until) = (since.map(|it| it.0), until.map(|it| it.0));
        Ok(ActFilter { since, until, ids, by: self.by.clone() })
    }

    pub fn options(&self) -> anyhow::Result<Options> {
        let defaults = Options::default();
        let max_size = self.max_size.unwrap_or(defaults.max_size);
        let body = self.body.as_ref().map(|file| read("--body", file, max_size));
        Ok(Options {
            target: match (&self.to_queue, &self.to_exchange) {
                (Some(queue), _) => Target::Queue(queue.clone()),
                (_, Some(exchange)) => Target::Exchange(exchange.clone()),
                _ if self.to_original_exchange => Target::OriginalExchange,
                _ => Target::Origin,
            },
            copy: self.copy,
            retry: None,
            archived_before: None,
            again: self.again,
            force: self.force,
            all_consumers: self.all_consumers,
            limit: self.limit,
            max_size,
            drop_headers: self.drop_header.clone(),
            verbatim: self.verbatim,
            keep_user_id: self.keep_user_id,
            transform: self.transform.clone(),
            schema: self.schema.as_deref().map(read_schema).transpose()?,
            body: body.transpose()?.map(Body::Inline),
            rate: self.rate,
            max_depth: self.max_depth,
            canary: self.canary,
            canary_wait: self.canary_wait.unwrap_or(defaults.canary_wait),
            note: self.note.clone(),
        })
    }
}

fn read(option: &str, file: &Path, max_bytes: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let name = file.display();
    (File::open(file).and_then(|it| it.take(max_bytes.saturating_add(1)).read_to_end(&mut bytes)))
        .with_context(|| format!("{option}: cannot read {name}"))?;
    ensure!(bytes.len() as u64 <= max_bytes, "{option}: {name} is over {}", ByteSize(max_bytes));
    Ok(bytes)
}

fn read_schema(file: &Path) -> anyhow::Result<serde_json::Value> {
    let bytes = read("--schema", file, MAX_SCHEMA_BYTES)?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .with_context(|| format!("--schema: {} must be JSON, saved as UTF-8", file.display()))
}

fn size(text: &str) -> Result<u64, &'static str> {
    text.parse::<ByteSize>().map(|size| size.0).map_err(|_| "write a size such as 200MiB")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse::<jiff::SignedDuration>().ok().filter(|it| it.is_positive());
    duration.map(|it| it.unsigned_abs()).ok_or("write a duration with its unit, such as 90s or 5m")
}
