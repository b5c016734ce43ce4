//! One message, and its body as a download.

use serde_json::json;

use super::http::{Answer, Refusal, Reply};
use crate::archive::Archive;
use crate::archive::id::RecordId;
use crate::archive::journal::Journal;
use crate::http::server;
use crate::message::Body;
use crate::message::amqp::properties::Properties;
use crate::show::detail::Detail;
use crate::show::message_state::{Effort, Located};
use crate::show::preview::{Format, Preview};

const PREVIEW_BYTES: usize = 64 << 10;

fn find(archive: &Archive, journal: &mut Journal, id: RecordId) -> Result<Located, Refusal> {
    Located::find(archive, journal, id)?
        .map_err(|absent| Refusal::new(404, absent.explain(archive, id)))
}

pub fn describe(archive: &Archive, id: RecordId, download_key: &str) -> Answer {
    let mut journal = Journal::default();
    let found = find(archive, &mut journal, id)?;
    let message_state = found.message_state(archive, &journal, Effort::Quick);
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
        "body": body,
        "download": format!("/download?id={id}&key={download_key}"),
        "unreadable": unreadable,
    }))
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
pub fn download(archive: &Archive, id: RecordId) -> Answer {
    let body = find(archive, &mut Journal::default(), id)?.record.message.body;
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
