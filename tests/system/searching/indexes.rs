//! An index is derived data: whatever happens to it or to the batches, the answers stay right.

use std::fs;
use std::path::PathBuf;

use dlq_sink::service::Indexing;
use jiff::{SignedDuration, Timestamp};
use rig::workloads::workload;
use rig::{Sink, millis, wait_for};
use serde_json::Value;

use super::{FIRST, Session, fixture, found, holding, put, time};
use crate::support::{bulky, numbered, sink};

fn segments(sink: &Sink) -> Vec<PathBuf> {
    let mut files = sink.files("archive/v1/index");
    files.retain(|file| file.extension().is_some_and(|it| it == "seg"));
    files
}

fn minute(number: u32) -> Timestamp {
    time("2026-10-01T23:00:00Z") + SignedDuration::from_mins(number.into())
}

/// Questions that between them read every part of an index.
fn answers(sink: &Sink) -> [Vec<Value>; 3] {
    let by_header = sink.run(&["report", "--json", "--group-by", "x-first-death-reason"]);
    [sink.search(&[]), sink.search(&["order"]), by_header.ok().json_lines()]
}

#[test]
fn whatever_happens_the_answers_are_those_without_an_index() {
    let (sink, mut rng) = (sink(), fastrand::Rng::with_seed(7));
    let (index, hidden) = (sink.home.join("archive/v1/index"), sink.home.join("hidden"));
    put(&sink, &FIRST, minute(0), workload("json-1k", 1).take(3));
    sink.run(&["index"]).ok();
    for step in 1..40 {
        let (batches, indexes) = (sink.files("archive/v1/messages"), segments(&sink));
        match (rng.u8(..8), rng.choice(indexes)) {
            // Late, on either side of midnight, and often a copy of something.
            (0..=2, _) => {
                let (name, first) = (format!("session-{step}"), rng.u32(..12));
                let session = Session { name: &name, redelivered: rng.bool(), ..FIRST };
                let large = (rng.u8(..4) == 0).then(|| bulky(99, 200_000));
                put(
                    &sink,
                    &session,
                    minute(rng.u32(..120)),
                    numbered(first..first + 3).chain(large),
                );
            }
            (3, _) if batches.len() > 1 => fs::remove_file(rng.choice(batches).unwrap()).unwrap(),
            (4, Some(segment)) => {
                let mut bytes = fs::read(&segment).unwrap();
                let at = rng.usize(..bytes.len());
                bytes[at] ^= 1;
                fs::write(segment, bytes).unwrap();
            }
            _ => drop(sink.run(&["index"]).ok()),
        }
        let with_index = answers(&sink);
        fs::rename(&index, &hidden).unwrap();
        assert_eq!(with_index, answers(&sink), "step {step}");
        fs::rename(&hidden, &index).unwrap();
    }
}

#[test]
fn blocks_and_segments_of_a_burst_lose_nothing_at_their_seams() {
    let sink = sink();
    for batch in 0..12 {
        put(&sink, &FIRST, minute(batch), numbered(batch * 3000..(batch + 1) * 3000));
    }
    assert!(sink.run(&["index"]).ok().text().contains("cover 36,000 records"));
    assert_eq!(segments(&sink).len(), 2);
    assert_eq!(sink.run(&["search", "--count", "order"]).ok().text(), "36000\n");
    assert_eq!(found(&sink, &["--regex", ":(0|5999|6000|35999)}"]), "m-0 m-5999 m-6000 m-35999");
}

#[test]
fn damage_anywhere_in_an_index_is_bypassed_and_then_repaired() {
    let sink = holding(numbered(0..3));
    let again = Session { name: "second", redelivered: true, ..FIRST };
    put(&sink, &again, time("2026-10-01T13:00:00Z"), numbered(2..4));
    for eighth in 0..=8 {
        sink.run(&["index"]).ok();
        assert_eq!(sink.run(&["search", "order"]).ok().stderr, "");
        let [segment] = &segments(&sink)[..] else { panic!("{:?}", segments(&sink)) };
        let mut bytes = fs::read(segment).unwrap();
        let at = (bytes.len() - 1) * eighth / 8;
        bytes[at] ^= 0x10;
        fs::write(segment, bytes).unwrap();
        assert_eq!(found(&sink, &["order"]), "m-0 m-1 m-2 m-3");
        assert!(sink.run(&["search", "order"]).ok().stderr.contains("`dlq-sink index` rebuilds"));
    }
}

#[test]
fn an_index_built_under_other_rules_is_not_read_and_is_replaced() {
    let sink = holding(numbered(0..2));
    sink.run(&["index"]).ok();
    let current = segments(&sink).remove(0);
    let (_, rest) = current.file_name().unwrap().to_str().unwrap().split_once('-').unwrap();
    let [older, newer, foreign] = [format!("1.0-{rest}"), format!("99.1-{rest}"), "notes".into()]
        .map(|name| current.with_file_name(name));
    for file in [&older, &newer, &foreign] {
        // Reading this would be reported as damage.
        fs::write(file, vec![0; current.metadata().unwrap().len() as usize]).unwrap();
    }
    let of_format_1 = current.with_file_name("part_day=2026-10-01/1.4-w-2-0-9-1-0.idx");
    fs::create_dir(of_format_1.parent().unwrap())
        .and_then(|()| fs::write(&of_format_1, ""))
        .unwrap();
    fs::remove_file(current).unwrap();
    assert_eq!(sink.run(&["search"]).ok().stderr, "");
    assert!(sink.run(&["index"]).ok().text().contains("Indexed 2 new records"));
    assert!(!older.exists() && !of_format_1.exists() && newer.exists() && foreign.exists());
}

#[test]
fn a_copy_goes_when_its_original_has_gone() {
    let sink = sink();
    let keys = [0, 1, 90].map(|at| put(&sink, &FIRST, minute(at), numbered(at..at + 1)));
    sink.run(&["index"]).ok();
    let before = segments(&sink);
    for key in &keys[1..] {
        fs::remove_file(sink.home.join("archive").join(key.to_string())).unwrap();
    }
    assert_eq!(found(&sink, &[]), "m-0");
    assert!(sink.run(&["index"]).ok().text().contains("cover 1 record."));
    assert!(before.len() == 1 && before.iter().all(|segment| !segment.exists()));
}

#[test]
fn a_copy_goes_even_when_no_index_can_be_written() {
    let sink = sink();
    let gone = put(&sink, &FIRST, minute(90), numbered(0..1));
    sink.run(&["index"]).ok();
    let copy = segments(&sink).remove(0);
    fs::remove_file(sink.home.join("archive").join(gone.to_string())).unwrap();
    put(&sink, &FIRST, minute(0), numbered(1..2));
    // A file lies where writes are staged.
    let staging = sink.home.join("archive/.staging");
    fs::remove_dir(&staging).and_then(|()| fs::write(&staging, "")).unwrap();
    sink.run(&["index"]).exits(2);
    assert!(!copy.exists());
}

#[test]
fn with_a_retention_a_copy_goes_before_its_original_and_no_original_is_touched() {
    let sink = sink();
    for days in [0, 30] {
        let at = Timestamp::now() - SignedDuration::from_hours(24 * i64::from(days));
        put(&sink, &FIRST, at, numbered(days..days + 1));
    }
    sink.run(&["index"]).ok();
    assert_eq!(segments(&sink).len(), 2);
    let (before, sink) = (segments(&sink), sink.with("archive.retention_days", 30));
    assert!(sink.run(&["index"]).ok().text().contains("cover 1 record."));
    assert!(matches!(&segments(&sink)[..], [newest] if before.contains(newest)));
    assert_eq!(found(&sink, &[]), "m-30 m-0");
}

#[test]
fn several_writers_at_once_leave_right_answers_and_settle_on_one_index() {
    let sink = sink();
    for round in 0..4 {
        for at in round * 10..round * 10 + 10 {
            put(&sink, &FIRST, minute(at), numbered(at..at + 1));
        }
        let mut writers = [(); 3].map(|()| sink.spawn(&["index"]));
        let count = || sink.search(&["order"]).len() as u32;
        assert_eq!(count(), round * 10 + 10);
        writers.iter_mut().for_each(|writer| assert!(writer.wait().success(), "{}", writer.log()));
        assert_eq!(count(), round * 10 + 10);
    }
    assert!(sink.run(&["index"]).ok().text().contains("cover 40 records"));
    let settled = segments(&sink);
    sink.run(&["index"]).ok();
    assert!(settled.len() == 1 && settled == segments(&sink));
}

#[test]
fn upkeep_indexes_what_arrives_merges_it_and_removes_what_expires() {
    let sink = holding(numbered(0..1));
    let (upkeep, work) = Indexing::new(fixture::open(&sink), None, millis(60));
    std::thread::spawn(work);
    wait_for("an index of what was there", || segments(&sink).len() == 1);
    let mut last = segments(&sink);
    for number in 1..4 {
        upkeep.archived(&put(&sink, &FIRST, minute(number + 60), numbered(number..number + 1)));
        wait_for("one new index", || matches!(&segments(&sink)[..], [now] if !last.contains(now)));
        last = segments(&sink);
    }
    fs::remove_file(sink.files("archive/v1/messages").remove(0)).unwrap();
    wait_for("the expired index to go", || !last[0].exists());
    drop(upkeep);
    assert!(sink.run(&["index"]).ok().text().starts_with("Indexed 0 new records"));
    assert_eq!(found(&sink, &["order"]), "m-1 m-2 m-3");
}
