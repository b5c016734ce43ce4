//! `erase`, the export, and what must not leak without either.

mod buckets;
mod interruptions;
mod leaks;
mod removal;

use std::io::Read;

use dlq_sink::archive::Archive;
use dlq_sink::archive::keys::BatchKey;
use jiff::{SignedDuration, Timestamp};
use rig::wire::Letter;
use rig::{Ran, Sink};

use crate::searching::fixture::{self, Session};

pub const FIXTURE: &str = "tests/fixtures/archive-v1-erased";
const HER: &str = "erika@example.org";
const SESSION: Session = Session { dlq: "orders.dlq", name: "first", redelivered: false };

fn order(number: u32, customer: &str) -> Letter {
    Letter::new(format!("m-{number}"), format!(r#"{{"order":"no. {number}","to":"{customer}"}}"#))
}

fn days_ago(days: u32) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(24 * i64::from(days))
}

/// Batches of three messages, a day apart and oldest first. The second of each of the first two is hers.
fn three_batches(archive: &Archive) -> Vec<(BatchKey, Vec<u8>)> {
    let batch = |at: u32| {
        let customer = |number| if [1, 4].contains(&number) { HER } else { "max@example.org" };
        let letters = (at * 3..at * 3 + 3).map(|number| order(number, customer(number)));
        let batch = SESSION.batch(days_ago(5 - at), u64::from(at) * 3, letters);
        fixture::store_unmarked(archive, batch.clone());
        batch
    };
    (0..3).map(batch).collect()
}

fn erase(sink: &Sink, filter: &[&str]) -> Ran {
    sink.run(&[&["erase", "--note", "request 17", "--yes"], filter].concat())
}

fn message_ids(sink: &Sink) -> String {
    itertools::join(sink.search(&[]).iter().map(|hit| hit["message_id"].as_str().unwrap()), " ")
}

/// Whether `text` is in `bytes`, or in any gzip member or zstd frame that starts anywhere in them.
fn holds(bytes: &[u8], text: &str) -> bool {
    let unpacked = |at: usize| {
        let mut plain = Vec::new();
        let _ = match &bytes[at..] {
            rest @ [0x1f, 0x8b, 8, ..] => {
                flate2::read::GzDecoder::new(rest).read_to_end(&mut plain)
            }
            rest @ [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                zstd::Decoder::new(rest).unwrap().single_frame().read_to_end(&mut plain)
            }
            _ => return false,
        };
        holds(&plain, text)
    };
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
        || memchr::memchr2_iter(0x1f, 0x28, bytes).any(unpacked)
}

/// The kinds of object, such as `blobs`, of which some version holds `text` in any packing.
fn folders_holding(archive: &Archive, text: &str) -> Vec<String> {
    let versions = archive.store.versions("v1/").map(Result::unwrap);
    let holding = versions.filter(|it| holds(&archive.store.read_version(it).unwrap(), text));
    let mut folders =
        Vec::from_iter(holding.map(|it| it.object.key.split('/').nth(1).unwrap().to_owned()));
    folders.dedup();
    folders
}

/// Records a dismissal of message `m-0` as 0.1.0 did, with all of its selection.
fn dismissal_of_old(archive: &Archive, batch: &BatchKey) {
    use dlq_sink::archive::journal::{Ending, Journal, Kind, Part};
    let note = format!("asked for by {}", HER.to_uppercase());
    let mut act = Journal::load(archive).unwrap().new_act(Kind::Dismiss, "oncall", "", Some(&note));
    act.selection = format!(r#""{HER}" --dlq "orders.dlq""#);
    act.parts.push(Part { ids: batch.ids().take(1).collect(), ..Part::default() });
    act.end(archive, Ending::Finished).unwrap();
    let end = archive.store.read(&format!("v1/journal/acts/{}.end.json.gz", act.id), None).unwrap();
    archive.store.put("v1/journal/packs/1.json.gz", dlq_sink::store::Content::Bytes(&end)).unwrap();
}
