//! Turns notices into log lines. Trouble that lasts is repeated once a minute, not at every try.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tracing::{debug, error, info, warn};

use super::{Notice, Status};

use crate::archive::record::Place;

const REPEAT_AFTER: Duration = Duration::from_secs(60);
const MAX_CAUSES: usize = 5;

#[derive(Default)]
pub struct Log {
    said: HashMap<String, Instant>,
    store_down: bool,
}

impl Log {
    pub fn write(&mut self, notice: &Notice) {
        match *notice {
            Notice::Connected { .. } => self.said.retain(|topic, _| !topic.starts_with("broker ")),
            Notice::Disconnected { vhost, address, error, failures, .. } => {
                if self.is_news(format!("broker {vhost} {address} {error}")) {
                    warn!(vhost, address, error, failures, "no connection to the broker; retrying");
                }
            }
            Notice::Refused { place: Place { vhost, dlq, .. }, error, meaning } => {
                if self.is_news(format!("refused {vhost} {dlq} {meaning}")) {
                    error!(vhost, dlq, error, "{meaning}");
                }
            }
            // In the message, because a field's escapes would make the command wrong to paste.
            Notice::Limited { place: Place { vhost, dlq, .. }, wait } => {
                error!(vhost, dlq, "{wait}");
            }
            Notice::Missed { place: Place { vhost, dlq, .. }, messages, cause } => {
                error!(
                    vhost,
                    dlq, messages, cause, "missed dead letters; going on from what is there"
                );
            }
            Notice::UploadOverdue { place: Place { vhost, dlq, .. }, waited } => {
                if self.is_news(format!("overdue {vhost} {dlq}")) {
                    let seconds = waited.as_secs();
                    warn!(
                        vhost,
                        dlq, seconds, "an upload has not finished; the spool keeps its messages"
                    );
                }
            }
            // A probe that hangs has no error to show yet.
            Notice::Status {
                status: Status::WaitingForStore, before: Status::Starting, ..
            } => {
                if !self.store_down && self.is_news("slow probe".into()) {
                    warn!("the store does not answer; consuming is paused until it takes writes");
                }
            }
            Notice::Status { place, status, before } => status_changed(place, status, before),
            Notice::Watched { place: Place { vhost, dlq, .. }, watched: false, .. } => {
                info!(vhost, dlq, "letting go of the queue, once what it gave is stored");
            }
            Notice::Depth { .. } | Notice::Watched { .. } | Notice::Superseded { .. } => {}
            Notice::Archived { place: Place { vhost, dlq, .. }, key, causes, .. } => {
                let batch = key.name.to_string();
                for cause in causes.iter().take(MAX_CAUSES) {
                    info!(
                        vhost,
                        dlq,
                        messages = cause.messages,
                        bytes = cause.bytes,
                        origin_queue = cause.origin_queue,
                        reason = cause.reason,
                        exception_type = cause.exception_type,
                        signature = cause.signature.map(|signature| signature.to_string()),
                        batch,
                        "archived"
                    );
                }
                if let Some(rest @ [_, ..]) = causes.get(MAX_CAUSES..) {
                    let messages: u64 = rest.iter().map(|cause| cause.messages).sum();
                    let bytes: u64 = rest.iter().map(|cause| cause.bytes).sum();
                    info!(
                        vhost,
                        dlq,
                        messages,
                        bytes,
                        other_causes = rest.len(),
                        batch,
                        "archived"
                    );
                }
            }
            Notice::Isolated { place: Place { vhost, dlq, .. }, id } => {
                let id = id.to_string();
                warn!(vhost, dlq, id, "stored a message uninterpreted after repeated failures");
            }
            Notice::Held { place: Place { vhost, dlq, .. }, id, bytes, error } => error!(
                vhost,
                dlq,
                id = id.to_string(),
                bytes,
                error = error.map(ToString::to_string),
                "the store refuses this message; it stays with the broker and in the spool, \
                 and is retried"
            ),
            Notice::WriteFailed { place: Place { vhost, dlq, .. }, error } => {
                if self.is_news(format!("write {vhost} {dlq} {:?}", error.kind)) {
                    let error = error.to_string();
                    warn!(vhost, dlq, error, "a write failed; its messages are kept in the spool");
                }
            }
            Notice::Probed { result: Err(error) } => {
                if !std::mem::replace(&mut self.store_down, true) | self.is_news("probe".into()) {
                    let error = error.to_string();
                    error!(error, "the store takes no writes; consuming is paused until it does");
                }
            }
            Notice::Probed { result: Ok(()) } => {
                if std::mem::take(&mut self.store_down) {
                    info!("the store takes writes again");
                }
            }
            Notice::SpoolFailed { place: Place { vhost, dlq, .. }, error } => {
                if self.is_news(format!("spool {vhost} {dlq} {}", error.kind())) {
                    let error = error.to_string();
                    error!(
                        vhost,
                        dlq, error, "cannot write to the spool; the broker keeps the rest"
                    );
                }
            }
        }
    }

    fn is_news(&mut self, topic: String) -> bool {
        self.said.retain(|_, at| at.elapsed() < REPEAT_AFTER);
        let news = !self.said.contains_key(&topic);
        self.said.entry(topic).or_insert_with(Instant::now);
        news
    }
}

fn status_changed(Place { vhost, dlq, .. }: &Place, status: Status, before: Status) {
    match status {
        Status::Draining => info!(vhost, dlq, "draining"),
        Status::WaitingForStore if before == Status::Draining => {
            warn!(vhost, dlq, "consuming is paused until the store takes writes");
        }
        Status::WaitingForSpool => {
            warn!(vhost, dlq, "consuming is paused until the spool has room");
        }
        Status::Paused { until } => error!(
            vhost,
            dlq,
            until = until
                .and_then(|time| Timestamp::from_second(time.as_secs() as i64).ok())
                .map_or("resumed by hand".to_owned(), |time| time.to_string()),
            "queue paused: its messages keep going back unfinished, and the broker deletes what \
             returns too often; fix the cause in the errors above, then send SIGUSR1"
        ),
        _ => debug!(vhost, dlq, ?status),
    }
}
