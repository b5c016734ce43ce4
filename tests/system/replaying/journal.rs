//! The journal's stored form: it opens for ever, and stays cheap to load.

use std::path::Path;

use dlq_sink::archive::id::RecordId;
use dlq_sink::archive::journal::{
    Destination, Ending, IdSet, Journal, Kind, LEASE, Overview, Part, State, Status, Steps,
};

use serde_json::json;

use crate::support::{archive_at, archive_of, sink};

fn id(batch: u32, line: u32) -> RecordId {
    format!("{batch:020}-{line}").parse().unwrap()
}

fn sent(ids: impl IntoIterator<Item = RecordId>) -> Part {
    Part {
        to: Some(Destination::Queue("orders".to_owned())),
        ids: IdSet::from_iter(ids),
        ..Part::default()
    }
}

/// Newest first.
fn replays(journal: &Journal) -> impl Iterator<Item = Overview<'_>> {
    journal.acts().rev().filter(|act| act.kind == Kind::Replay).map(|act| act.overview())
}

#[test]
fn version_1_still_opens() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/journal-v1");
    let archive = archive_at(&folder);
    let journal = Journal::load(&archive).unwrap();
    assert!(journal.unreadable.is_empty(), "{:?}", journal.unreadable);
    let id = |line| format!("1m4c8x0kq7hd3vz9p2ra-{line}").parse::<RecordId>().unwrap();
    let states = (1..=10).map(|line| journal.state(&[id(line)]).as_str());
    assert_eq!(
        Vec::from_iter(states).join(" "),
        "replayed replayed open replayed dismissed open replayed replayed replayed open"
    );
    assert_eq!(journal.state(&[id(3), id(4)]), State::Replayed);

    let history = serde_json::to_value(journal.history(&[id(4)])).unwrap();
    let expected = json!([{
        "act": "1m4c9000000000000001", "kind": "replay", "by": "oncall@ops-1",
        "at": "2026-12-31T14:05:00Z", "to": {"exchange": "orders"}, "note": "fixed in 2.4",
    }]);
    assert_eq!(history, expected);
    let kinds = journal.history(&[id(6)]).into_iter().map(|event| event.kind);
    assert_eq!(Vec::from_iter(kinds), [Kind::Dismiss, Kind::Reopen]);
    assert_eq!(Vec::from_iter(replays(&journal).map(|it| (it.done, it.planned))), [(3, 4), (3, 4)]);
}

#[test]
fn a_claim_from_another_machine_lasts_for_its_lease() {
    let sink = sink();
    let archive = archive_of(&sink);
    Journal::default().new_act(Kind::Replay, "elsewhere", "", None).begin(&archive).unwrap();
    let journal = Journal::load(&archive).unwrap();
    let act = journal.acts().next().unwrap();
    let seen = act.last_seen.unwrap();
    assert_eq!(
        [seen + LEASE / 2, seen + LEASE].map(|now| act.status(now)),
        [Status::Running, Status::Abandoned]
    );
}

#[test]
fn a_million_replays_and_many_acts_load_in_a_few_small_requests() {
    let sink = sink();
    let archive = archive_of(&sink);
    std::fs::create_dir(sink.home.join("archive")).unwrap();
    // A replay that died after 100 steps of 10,000 messages.
    let act = Journal::default().new_act(Kind::Replay, "oncall", "", None);
    act.begin(&archive).unwrap();
    let mut steps = Steps::new(act.id);
    for step in 0..100 {
        let batches = step * 5..step * 5 + 5;
        let ids = batches.flat_map(|batch| (1..=2000).map(move |line| id(batch, line)));
        steps.write(&archive, &[sent(ids)]).unwrap();
    }
    for line in 1..=70 {
        let journal = Journal::load(&archive).unwrap();
        let mut act = journal.new_act(Kind::Dismiss, "oncall", "", Some("a test order"));
        act.parts.push(Part {
            to: None,
            ids: IdSet::from_iter([id(1000, line)]),
            ..Part::default()
        });
        act.end(&archive, Ending::Finished).unwrap();
    }
    sink.run(&["index"]).ok();

    // What loading does not need can be damaged without its noticing.
    let needed = ["0000000100", "0000000096", "0000000064"];
    let steps = sink.files("archive/v1/journal/steps");
    let spare = steps.iter().filter(|it| !needed.iter().any(|n| it.to_str().unwrap().contains(n)));
    for file in spare.chain(&sink.files("archive/v1/journal/acts")[1..=64]) {
        std::fs::write(file, "damaged").unwrap();
    }
    let journal = Journal::load(&archive).unwrap();
    assert!(journal.unreadable.is_empty(), "{:?}", journal.unreadable);
    assert_eq!((journal.acts().count(), replays(&journal).next().unwrap().done), (71, 1_000_000));
    let states = [id(0, 1), id(499, 2000), id(500, 1), id(1000, 1)].map(|id| journal.state(&[id]));
    assert_eq!(states, [State::Replayed, State::Replayed, State::Open, State::Dismissed]);
    let files = sink.files("archive/v1/journal");
    assert!(files.iter().map(|file| file.metadata().unwrap().len()).sum::<u64>() < 100_000);

    // The index never brings back what has expired.
    std::fs::remove_file(&sink.files("archive/v1/journal/acts")[1]).unwrap();
    assert_eq!(Journal::load(&archive).unwrap().state(&[id(1000, 1)]), State::Open);
}
