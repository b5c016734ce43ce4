//! One message, and its body as a download.

use serde_json::json;

use super::gate::Call;
use super::http::{Answer, Refusal, Reply};
use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::journal::Journal;
use crate::archive::journal::reads::ReadKind;
use crate::http::server;
use crate::message::Body;
use crate::message::amqp::properties::Properties;
use crate::search::{Filter, Search};
use crate::show::detail::Detail;
use crate::show::message_state::{Absent, Effort};
use crate::show::preview::{Format, Preview};

const PREVIEW_BYTES: usize = 64 << 10;

pub fn describe(call: &Call) -> Answer {
    let (id, archive) = (call.query().require("id")?, &call.archive);
    let mut journal = Journal::default();
    let found = match call.open(ReadKind::Open, id, &mut journal)? {
        Ok(found) => found,
        Err(Absent::Unknown) if call.access().is_limited() => return outline(call, id, &journal),
        Err(absent) => return Err(not_found(call, id, absent)),
    };
    let message_state = found.message_state(&call.with_snapshots(false), &journal, Effort::Quick);
    let mut unreadable = Vec::from_iter(message_state.unreadable.iter().map(ToString::to_string));
    let diagnosis = found.record.diagnosis();
    let detail = Detail::of(&found.record, &diagnosis);
    // The rest is worth showing even if a large body's own object is lost.
    let body = body(archive, &found.record.message.body, &diagnosis.properties)
        .map_err(|error| unreadable.push(format!("{error:#}")))
        .ok();
    Reply::json(&json!({
        "properties": detail.properties(),
        "detail": detail,
        "message_state": message_state,
    "may": call.access().rights(&found.record.place.vhost, &found.record.place.dlq),
        "body": body,
                "unreadable": unreadable,
    }))
}

/// What a list shows of it, for somebody who may not read it.
fn outline(call: &Call, id: RecordId, journal: &Journal) -> Answer {
    let filter = Filter { id: vec![id], ..Filter::default() };
    call.scan(&filter, false, |archive| {
        let mut found = None;
        let coverage = Search::new(archive, &filter)?.for_each(|hit| found = Some(hit))?;
        let unreadable = Vec::from_iter(coverage.unreadable.iter().map(ToString::to_string));
        let hit = found.ok_or_else(|| match unreadable.first() {
            Some(error) => Refusal::new(500, error),
            None => not_found(call, id, Absent::Unknown),
        })?;
        let history = journal.history(&Vec::from_iter(hit.ids()));
        let may = call.access().rights(&hit.cause.place.vhost, &hit.cause.place.dlq);
        Reply::json(&json!({"hit": hit, "may": may, "history": history, "unreadable": unreadable}))
    })
}

/// Another team's message gets the same answer as one that never was.
fn not_found(call: &Call, id: RecordId, absent: Absent) -> Refusal {
    match absent {
        Absent::Unknown if !call.access().sees_everything() => {
            Refusal::new(404, format!("no message {id} in the queues of your teams"))
        }
        absent => Refusal::new(404, absent.explain(&call.archive, id)),
    }
}

fn body(
    archive: &Archive,
    body: &Body,
    properties: &Properties,
) -> anyhow::Result<serde_json::Value> {
    let preview = Preview::read(archive.open_body(body)?, properties, PREVIEW_BYTES)?;
    let format = preview.format();
    Ok(json!({
        "format": format,
        "json": (format == Format::Json).then(|| preview.render(Format::Json)),
        "text": preview.render(Format::Text),
        "hex": preview.render(Format::Hex),
        "json_error": preview.json_error(),
        "shown_bytes": preview.bytes.len(),
        "whole": preview.whole,
        "decoding": preview.decoding,
    }))
}

/// Neither its type nor its name comes from the message, so nothing will open it as a page.
pub fn download(call: &Call) -> Answer {
    let (id, archive) = (call.query().require("id")?, &call.archive);
    let found = call.open(ReadKind::Download, id, &mut Journal::default())?;
    let body = found.map_err(|absent| not_found(call, id, absent))?.record.message.body;
    Ok(Reply {
        content_type: "application/octet-stream",
        file_name: Some(format!("{id}.bin")),
        body: match body {
            Body::Inline(bytes) => server::Body::Bytes(bytes),
            Body::Object(blob) => server::Body::Stream {
                length: blob.size,
                reader: Box::new(archive.open_blob(&blob)?),
            },
        },
    })
}
