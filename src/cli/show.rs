//! `dlq-sink show`

mod page;

use std::io::{self, IsTerminal, Read, Write};

use anyhow::Context;
use serde::Serialize;

use super::Outcome;
use super::terminal::{complain, printable, write_json};
use crate::archive::Archive;
use crate::archive::blob::MAX_INLINE_BODY_BYTES;
use crate::archive::id::RecordId;
use crate::archive::journal::Journal;
use crate::archive::record::Record;
use crate::config::Config;
use crate::show::detail::Detail;
use crate::show::message_state::{Effort, Located, MessageState};
use crate::show::preview::Preview;
use page::Page;

const PREVIEW_BYTES: usize = 32 << 10;

#[derive(clap::Args)]
pub struct Arguments {
    /// An id from `search` or `report`
    id: RecordId,
    /// Write the exact bytes of the body, and nothing else
    #[arg(long, conflicts_with_all = ["json", "full"])]
    body: bool,
    /// Print the record as JSON, with its state, copies and history
    #[arg(long)]
    json: bool,
    /// Show the whole stack trace and up to 1 MiB of the body, and search the queue for every copy
    #[arg(long)]
    full: bool,
}

#[derive(Serialize)]
struct Json<'a, Line> {
    #[serde(flatten)]
    record: Line,
    cause: &'a str,
    #[serde(flatten)]
    message_state: &'a MessageState<'a>,
}

pub fn execute(config: &Config, arguments: &Arguments) -> anyhow::Result<Outcome> {
    let archive = Archive::open(&config.archive)?;
    let mut journal = Journal::default();
    let found = match Located::find(&archive, &mut journal, arguments.id)? {
        Ok(found) => found,
        Err(absent) => {
            complain(absent.explain(&archive, arguments.id));
            return Ok(Outcome::Negative);
        }
    };
    let mut out = io::BufWriter::with_capacity(128 << 10, io::stdout().lock());
    let mut outcome = Outcome::Done;
    if arguments.body && io::stdout().is_terminal() {
        out.write_all(plain_text(archive.open_body(&found.record.message.body)?)?.as_bytes())?;
    } else if arguments.body {
        io::copy(&mut archive.open_body(&found.record.message.body)?, &mut out)?;
    } else {
        let effort = if arguments.full { Effort::Thorough } else { Effort::Quick };
        let message_state = found.message_state(&archive, &journal, effort);
        if !message_state.unreadable.is_empty() {
            message_state.unreadable.iter().for_each(complain);
            outcome = Outcome::Incomplete;
        }
        describe(&mut out, &archive, &found.record, &message_state, arguments)?;
    }
    out.flush()?;
    Ok(outcome)
}

/// The body, if a terminal can be sent all of it as it is.
fn plain_text(body: impl Read) -> anyhow::Result<String> {
    let mut bytes = Vec::new();
    let is_whole = body.take(MAX_INLINE_BODY_BYTES + 1).read_to_end(&mut bytes)? as u64
        <= MAX_INLINE_BODY_BYTES;
    let is_plain = |text: &String| {
        text.lines().flat_map(|line| line.split('\t')).all(|part| printable(part) == part)
    };
    let text = String::from_utf8(bytes).ok().filter(|text| is_whole && is_plain(text));
    text.context("this body is binary, over 1 MiB or holds control characters; redirect it to a file or a pipe")
}

fn describe(
    out: &mut impl Write,
    archive: &Archive,
    record: &Record,
    message_state: &MessageState,
    arguments: &Arguments,
) -> anyhow::Result<()> {
    let diagnosis = record.diagnosis();
    let detail = Detail::of(record, &diagnosis);
    if arguments.json {
        let json =
            Json { record: record.line(Some(&diagnosis)), cause: &detail.cause, message_state };
        return Ok(write_json(out, &json)?);
    }
    let mut page = Page { out, full: arguments.full };
    page.message(&detail, message_state)?;
    let max_bytes = if arguments.full { MAX_INLINE_BODY_BYTES as usize } else { PREVIEW_BYTES };
    let body = archive.open_body(&record.message.body)?;
    let preview = Preview::read(body, &diagnosis.properties, max_bytes)?;
    Ok(page.body(&detail, &preview)?)
}
