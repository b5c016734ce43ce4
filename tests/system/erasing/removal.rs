//! What goes, and what stays.

use std::fs;
use std::io::Write;

use dlq_sink::archive::index::Indexer;
use dlq_sink::archive::journal::{Ending, Journal, Kind};
use dlq_sink::service::Counter;
use dlq_sink::store::Content;
use rig::wire::Letter;
use serde_json::{Value, json};

use super::*;
use crate::replaying::scene::{Scene, assert_says};
use crate::support::{MIB, archive_at, archive_of, hit, sink};

fn gzipped(text: &str) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    packed.write_all(text.as_bytes()).and_then(|()| packed.finish()).unwrap()
}

#[test]
fn no_object_holds_her_afterwards_and_every_other_message_is_as_it_was() {
    let mut scene = Scene::new();
    let large = |number, to: &str| {
        Letter::new(format!("m-{number}"), format!("{}{to}", " ".repeat(2 * MIB)))
    };
    let packed = Letter::new("m-5", gzipped(HER)).property("content_encoding", "gzip");
    let in_header = order(6, "-").header("customer", HER);
    scene.kill([
        order(0, "max"),
        order(1, HER),
        order(2, "max"),
        large(3, HER),
        large(4, "max"),
        packed,
        in_header,
    ]);
    // Her replay dies again without her address, and so does its replay.
    let anonymous = ["--transform", r#".to = "someone""#];
    scene.replay(&[&["--message-id", "m-1"], &anonymous[..]].concat()).ok();
    scene.reject_all();
    scene.replay(&["--message-id", "m-1", "--state", "open"]).ok();
    scene.reject_all();
    scene.replay(&["--message-id", "m-2"]).ok();
    let (sink, archive) = (&scene.sink, archive_of(&scene.sink));
    let first = archive.inventory().unwrap().batches.remove(0);
    dismissal_of_old(&archive, &first);
    for _ in 0..20 {
        Journal::load(&archive)
            .unwrap()
            .new_act(Kind::Dismiss, "oncall", "", None)
            .end(&archive, Ending::Finished)
            .unwrap();
    }
    let orphan = first.queue.blob_key(days_ago(1));
    archive.store.put(&orphan, Content::Bytes(&gzipped(HER))).unwrap();
    fs::File::open(sink.home.join("archive").join(&orphan))
        .unwrap()
        .set_modified(days_ago(1).into())
        .unwrap();
    sink.run(&["index"]).ok();
    assert_says(sink.run(&["verify"]).ok().text(), &["no record points to", &orphan]);
    assert_eq!(folders_holding(&archive, HER), ["blobs", "index", "journal", "messages"]);

    let others = || {
        ["m-0", "m-2", "m-4"].map(|name| {
            let id = &hit(sink, name)["id"];
            let mut shown = sink.show(id);
            shown["history"]
                .as_array_mut()
                .unwrap()
                .iter_mut()
                .for_each(|it| it["note"] = Value::Null);
            (shown, sink.body(id))
        })
    };
    let (before, her_id) = (others(), hit(sink, "m-3")["id"].clone());
    let files = sink.files("archive");
    let plan = sink.run(&["erase", HER, "--note", "request 17"]).ok();
    assert_says(
        plan.text(),
        &[
            "Would erase 6 messages",
            "2 replays that died again",
            "1 object that no message needs",
            "1 act in the journal",
            "spool",
            "backups",
            &scene.work,
            "--yes",
        ],
    );
    assert_eq!(sink.files("archive"), files);

    sink.run(&["erase", HER, "--yes", "--note", &format!("{HER} asked")]).ok();
    for text in [HER, &HER.to_uppercase(), "someone", "no. 1"] {
        assert_eq!(folders_holding(&archive, text), [""; 0], "{text}");
    }
    assert!(others() == before);
    assert_eq!(message_ids(sink), "m-0 m-2 m-4");
    assert_says(sink.run(&["verify"]).ok().text(), &["3 records", "1 blob", "0 problems"]);
    assert_says(
        &sink.run(&["show", her_id.as_str().unwrap(), "--body"]).exits(1).stderr,
        &["was erased by", "[erased] asked"],
    );
    assert_says(
        sink.run(&["replay", "--history"]).ok().text(),
        &["erased 6 records", "asked for by [erased]", r#"(withheld) --dlq "orders.dlq""#],
    );
    let open = Counter::default().count(&archive, [].into()).unwrap();
    assert_eq!(open.values().map(|it| it.messages).sum::<u64>(), 1);
    // The indexes were mended, and not just deleted.
    assert!(sink.run(&["index"]).ok().text().starts_with("Indexed 0 new records"));
    erase(sink, &[HER]).exits(1);
}

#[test]
fn it_needs_a_selection_and_a_note() {
    let sink = sink();
    three_batches(&archive_of(&sink));
    assert_says(&erase(&sink, &[]).exits(2).stderr, &["TEXT or a filter"]);
    for everything in [&[""][..], &["--regex", "a|"]] {
        assert_says(&erase(&sink, everything).exits(2).stderr, &["would erase every message"]);
    }
    sink.run(&["erase", HER, "--yes"]).exits(2);
    assert_eq!(sink.search(&[]).len(), 9);
}

#[test]
fn the_plan_shows_the_words_that_text_is_part_of() {
    let sink = sink();
    let letters =
        [order(0, HER), order(1, "frederika@example.org"), order(2, "-").header("to", HER)];
    fixture::store(&archive_of(&sink), SESSION.batch(days_ago(0), 1, letters));
    assert_says(
        sink.run(&["erase", HER, "--note", "x"]).ok().text(),
        &["2  erika@example.org", "1  frederika@example.org"],
    );
}

#[test]
fn the_copy_in_an_index_goes_even_if_its_batch_has_expired() {
    let sink = sink();
    let archive = archive_of(&sink);
    let batches = three_batches(&archive);
    sink.run(&["index"]).ok();
    batches[..2].iter().for_each(|(key, _)| archive.store.delete(&key.to_string()).unwrap());
    erase(&sink, &[HER]).exits(1);
    assert_eq!(
        (folders_holding(&archive, HER), message_ids(&sink)),
        (vec![], "m-6 m-7 m-8".into())
    );
}

#[test]
fn a_blob_is_no_orphan_while_a_batch_is_unreadable_and_is_named_if_it_cannot_be_searched() {
    let sink = sink();
    let archive = archive_of(&sink);
    let (key, bytes) = three_batches(&archive).remove(2);
    let blob = key.queue.blob_key(days_ago(1));
    archive.store.put(&blob, Content::Bytes(&gzipped(HER))).unwrap();
    fs::File::open(sink.home.join("archive").join(&blob))
        .unwrap()
        .set_modified(days_ago(1).into())
        .unwrap();
    let by_field = format!(r#".to == "{HER}""#);
    assert_says(&erase(&sink, &["--where", &by_field]).exits(2).stderr, &[&blob, "only for TEXT"]);
    archive.store.put(&key.to_string(), Content::Bytes(b"damaged")).unwrap();
    erase(&sink, &[HER]).exits(2);
    assert_eq!(folders_holding(&archive, HER), ["blobs"]);
    fixture::store(&archive, (key, bytes));
    erase(&sink, &[HER]).ok();
    assert_eq!(folders_holding(&archive, HER), [""; 0]);
}

#[test]
fn later_copies_go_too_and_other_batches_are_not_touched() {
    let sink = sink();
    let archive = archive_of(&sink);
    let batches = three_batches(&archive);
    let again = Session { name: "second", redelivered: true, ..SESSION };
    fixture::store(&archive, again.batch(days_ago(0), 1, [order(1, HER), order(9, "max")]));
    let id = hit(&sink, "m-1")["id"].clone();
    let erased =
        erase(&sink, &["--id", id.as_str().unwrap(), "--json"]).ok().json_lines().remove(0);
    assert_eq!((&erased["messages"], &erased["batches"]), (&json!(1), &json!(2)));
    assert_eq!(folders_holding(&archive, "no. 1"), [""; 0]);
    assert_eq!(message_ids(&sink), "m-0 m-2 m-3 m-4 m-5 m-6 m-7 m-8 m-9");
    let now = archive.inventory().unwrap().batches;
    assert!(now[0] != batches[0].0 && now[1..3] == [batches[1].0.clone(), batches[2].0.clone()]);
    // A batch can be erased from twice.
    erase(&sink, &["--message-id", "m-2"]).ok();
    assert_eq!(message_ids(&sink), "m-0 m-3 m-4 m-5 m-6 m-7 m-8 m-9");
    sink.run(&["verify"]).ok();
}

#[test]
fn what_cannot_be_searched_is_named_and_the_rest_is_erased() {
    let sink = sink();
    let archive = archive_of(&sink);
    let batches = three_batches(&archive);
    let broken = Letter::new("m-9", &gzipped(HER)[..12]).property("content_encoding", "gzip");
    let undecodable = fixture::store(&archive, SESSION.batch(days_ago(0), 99, [broken]));
    archive.store.put(&batches[2].0.to_string(), Content::Bytes(b"damaged")).unwrap();
    let young = undecodable.queue.blob_key(days_ago(0));
    archive.store.put(&young, Content::Bytes(&gzipped(HER))).unwrap();
    assert_says(
        &sink.run(&["search", HER, "--json", "--full"]).exits(2).stderr,
        &["-1 was not searched"],
    );
    let ran = erase(&sink, &[HER]).exits(2);
    assert_says(
        &ran.stderr,
        &[
            &format!("{}-1 was not searched", undecodable.name),
            &batches[2].0.file_name(),
            &young,
            "incomplete",
        ],
    );
    assert_eq!(folders_holding(&archive, HER), ["blobs"]);
}

#[test]
fn what_a_spool_or_an_indexer_brings_back_is_hidden_reported_and_removed() {
    let sink = sink();
    let archive = archive_of(&sink);
    let batches = three_batches(&archive);
    sink.run(&["index"]).ok();
    let [index] = &sink.files("archive/v1/index")[..] else { panic!() };
    let old_index = fs::read(index).unwrap();
    // It knows the journal from before the erasure.
    let indexer = Indexer::new(&archive, None);
    indexer
        .update(&fixture::store(&archive, SESSION.batch(days_ago(0), 99, [order(9, "max")])).queue)
        .unwrap();
    erase(&sink, &[HER]).ok();
    let rest = "m-0 m-2 m-3 m-5 m-6 m-7 m-8 m-9";

    fs::write(index, old_index).unwrap();
    assert_eq!(message_ids(&sink), rest);
    assert_says(sink.run(&["verify"]).exits(1).text(), &[".seg still holds an erased message"]);
    erase(&sink, &[HER]);
    assert_eq!(folders_holding(&archive, HER), [""; 0]);

    let rewritten = archive.inventory().unwrap().batches.remove(0);
    let aside = archive.store.read(&rewritten.to_string(), None).unwrap();
    archive.store.delete(&rewritten.to_string()).unwrap();
    fixture::store(&archive, batches[0].clone());
    indexer.update(&rewritten.queue).unwrap();
    fixture::store(&archive, (rewritten, aside));
    assert_eq!(
        (message_ids(&sink), folders_holding(&archive, HER)),
        (rest.into(), vec!["messages".into()])
    );
    assert_says(
        sink.run(&["verify"]).exits(1).text(),
        &[".jsonl.gz still holds an erased message"],
    );
    assert_says(erase(&sink, &[HER]).ok().text(), &["earlier erasures in 1 batch"]);
    assert_eq!((message_ids(&sink), folders_holding(&archive, HER)), (rest.into(), vec![]));
    sink.run(&["verify"]).ok();
}

#[test]
fn a_rewritten_batch_keeps_its_states_past_their_acts_and_expires_by_its_name() {
    let sink = sink();
    three_batches(&archive_of(&sink));
    sink.run(&["dismiss", "--message-id", "m-0", "--note", "known", "--yes"]).ok();
    erase(&sink, &[HER]).ok();
    fs::remove_file(&sink.files("archive/v1/journal/acts")[0]).unwrap();
    assert_eq!(hit(&sink, "m-0")["state"], "dismissed");
    assert_eq!(hit(&sink, "m-2")["state"], "open");

    let id = hit(&sink, "m-0")["id"].clone();
    let sink = sink.with("archive.retention_days", 2);
    assert_eq!(message_ids(&sink), "m-6 m-7 m-8");
    sink.run(&["show", id.as_str().unwrap()]).exits(1);
    // The object is still there, so a further erasure must look into it.
    erase(&sink, &["--message-id", "m-2"]).ok();
    assert_eq!(folders_holding(&archive_of(&sink), "no. 2"), [""; 0]);
}

#[test]
fn an_archive_with_an_erasure_opens_whole() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join(FIXTURE);
    let sink = sink().with("archive.url", folder.to_str().unwrap());
    assert_says(sink.run(&["verify"]).ok().text(), &["3 records in 2 batches"]);
    let states =
        sink.search(&[]).into_iter().map(|hit| format!("{} {}", hit["message_id"], hit["state"]));
    assert_eq!(
        Vec::from_iter(states),
        [r#""m-0" "dismissed""#, r#""m-2" "open""#, r#""m-3" "open""#]
    );
    let erased = format!("{}-2", archive_at(&folder).inventory().unwrap().batches[0].name);
    assert_says(
        &sink.run(&["show", &erased]).exits(1).stderr,
        &["erased by privacy@", "request 17"],
    );
}

#[test]
fn one_command_exports_whole_records_with_their_bodies() {
    let mut scene = Scene::new();
    let large = [&rig::noise(1, 2 * MIB)[..], HER.as_bytes()].concat();
    let bulky_header = order(3, HER).header("dump", &*"x".repeat(100_000));
    scene.bury([order(0, "max"), order(1, HER), Letter::new("m-2", large.clone()), bulky_header]);
    for _ in ["without an index", "with one"] {
        let records = scene.sink.search(&[HER, "--full"]);
        assert_eq!(
            Vec::from_iter(records.iter().map(|it| &it["message_id"])),
            ["m-1", "m-2", "m-3"]
        );
        assert_eq!(records[0]["body"], format!(r#"{{"order":"no. 1","to":"{HER}"}}"#));
        assert_eq!(
            (&records[0]["state"], &records[0]["origin_queue"]),
            (&json!("open"), &json!(scene.work))
        );
        assert!(
            base64_simd::STANDARD
                .decode_to_vec(records[1]["body_base64"].as_str().unwrap())
                .unwrap()
                == large
        );
        assert!(records[2]["raw"]["properties"].as_str().unwrap().contains(&"x".repeat(100_000)));
        scene.sink.run(&["index"]).ok();
    }
    fs::write(&scene.sink.files("archive/v1/blobs")[0], "damaged").unwrap();
    assert_eq!(scene.sink.run(&["search", "--json", "--full"]).exits(2).json_lines().len(), 4);
    scene.sink.run(&["search", "--full"]).exits(2);
}
