//! Search, show and report on an archive that holds the messages `kinds` of `cases.mjs`.

use std::io::BufRead;

use dlq_sink::archive::record::Record;
use dlq_sink::message::amqp::properties::Properties;

use super::*;
use crate::service::fixture::project;
use crate::support::{archive_of, hit, sink};

/// With a copy of the fixture for its archive.
fn fixture() -> Sink {
    let sink = sink();
    let from = project("tests/fixtures/archive-v1-amqp10");
    succeed(Command::new("cp").arg("-r").arg(from).arg(sink.home.join("archive")));
    sink
}

pub fn lines(sink: &Sink) -> impl Iterator<Item = String> {
    sink.files("archive/v1/messages").into_iter().flat_map(|file| {
        let text = flate2::read::GzDecoder::new(std::fs::File::open(file).unwrap());
        std::io::BufReader::new(text).lines().map(Result::unwrap)
    })
}

#[test]
fn every_part_of_a_message_is_found_with_and_without_an_index() {
    let sink = fixture();
    for indexed in [false, true] {
        if indexed {
            sink.run(&["index"]).ok();
        }
        let cases: [(&[&str], &str); 20] = [
            (&["order.created"], "everything"),
            (&["customer-77"], "everything"),
            (&["/exchanges/elsewhere"], "everything"),
            (&["annotated-eu"], "everything"),
            (&["signed-by-shop"], "everything"),
            (&["18446744073709551615"], "everything"),
            (&["2026-02-03T04:05:06.789Z"], "everything"),
            (&["--header", "tenant=acme", "--header", "short=-2"], "everything"),
            (&["--header", "amqp10.group-sequence=12"], "everything"),
            (&[r#"{"order":2}"#], "parts"),
            (&["--where", ".order == 3"], "string"),
            (&["--where", r#".key == "00112233-4455-6677-8899-aabbccddeeff""#], "map"),
            (&["of-map"], "map"),
            (&["--where", r#". == [1, "first-row", true]"#], "sequences"),
            (&["end-of-large"], "large"),
            (&["end-of-list"], "large-list"),
            (&["end-of-property"], "large-sections"),
            (&["--header", "after=bulk", "--origin-queue", "orders"], "large-sections"),
            (&[&"i".repeat(300)], &"i".repeat(255)),
            (&["--where", ". == [true, false]"], "described"),
        ];
        for (filter, id) in cases {
            let found = sink.search(filter).into_iter().map(|hit| hit["message_id"].clone());
            assert_eq!(Vec::from_iter(found), [id], "{filter:?}");
        }
    }
    sink.run(&["verify"]).ok();
}

#[test]
fn show_and_report_read_the_sections() {
    let sink = fixture();
    let id = &hit(&sink, "everything")["id"];
    let record = sink.show(id);
    let fields = ["type", "correlation_id", "user_id", "published_at", "priority", "body"];
    let uuid = "00112233-4455-6677-8899-aabbccddeeff";
    let expected =
        json!(["order.created", uuid, "guest", "2026-01-01T00:00:00Z", 7, r#"{"order":1}"#]);
    assert_eq!(json!(fields.map(|field| &record[field])), expected);
    let death = ["queue", "reason", "count", "exchange", "routing_keys", "original_expiration"];
    let expected = json!(["orders", "rejected", 1, "shop", ["eu/orders é"], "600000"]);
    assert_eq!(json!(death.map(|field| &record["x_death"][0][field])), expected);
    assert_eq!(record["died_at"], record["x_death"][0]["time"]);

    let page = sink.run(&["show", id.as_str().unwrap()]).ok();
    let section = |title| page.text().split("\n\n").find(|it| it.starts_with(title)).unwrap();
    for (title, text) in [
        ("Properties", "reply-to-group-id"),
        ("Properties", "AMQP 1.0"),
        ("Annotations", "annotated-eu"),
        ("Application properties", "acme"),
        ("Footer", "signed-by-shop"),
    ] {
        assert!(section(title).contains(text), "{}", page.text());
    }
    let map = sink.run(&["show", hit(&sink, "map")["id"].as_str().unwrap()]).ok();
    assert!(map.text().contains(r#""order": 4"#), "{}", map.text());
    let report = sink.run(&["report", "--since", "2027-01-01"]).ok();
    assert!(report.text().contains("order.created"), "{}", report.text());
}

#[test]
fn records_keep_their_fingerprints_name_their_blobs_and_never_pass_for_0_9_1() {
    let sink = fixture();
    let (archive, mut blobs) = (archive_of(&sink), 0);
    for line in lines(&sink) {
        let record = Record::parse(&mut line.clone().into_bytes(), None).unwrap();
        assert_eq!(record.place.fingerprint(&record.message), record.delivery.fingerprint);
        blobs += record.message.blobs().count();
        let written = serde_json::to_value(record.line(Some(&record.diagnosis()))).unwrap();
        let stored: Value = serde_json::from_str(&line).unwrap();
        assert_eq!(written["raw"], stored["raw"]);

        // This is what a release sees that does not know the field.

        let old =
            Record::parse(&mut line.replace(r#""amqp10":"#, r#""unknown":"#).into_bytes(), None);
        let envelope = old.unwrap().message.envelope;
        assert!(envelope.amqp10().is_none() && envelope.properties().is_none());
        let whole = envelope.blob().map(|blob| archive.read_blob(blob).unwrap());
        assert!(whole.is_none_or(|bytes| Properties::parse(&bytes).is_none()));
    }
    assert_eq!((blobs, sink.files("archive/v1/blobs").len()), (3, 3));
}
