//! The indexes of past days stand in for listings, and still nothing is missed or made up.

use std::fs;

use dlq_sink::archive::Archive;
use dlq_sink::archive::id::RecordId;
use dlq_sink::archive::index::{Indexer, closed_before};
use dlq_sink::archive::journal::{Destination, Ending, Journal, Kind, Part, State};
use dlq_sink::archive::keys::{self, BatchKey};
use dlq_sink::parallel;
use dlq_sink::service::Counter;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};

use rig::{Proxy, Sink, Verdict, noise, wait_for};

use super::fixture::{self, Session, died, dismissed_at_once, store_unmarked};
use super::{FIRST, found};
use crate::support::{Dlq, archive_of, numbered, sink, with_s3_credentials};

fn hours_ago(hours: u32) -> Timestamp {
    Timestamp::now() - SignedDuration::from_hours(hours.into()) - SignedDuration::from_mins(1)
}

/// One message of `dlq` for each of `ages`, in hours, which is also its number. Oldest first.
fn trickle(archive: &Archive, dlq: &str, ages: impl Iterator<Item = u32>) -> Vec<BatchKey> {
    let one = |&age: &u32| {
        let (at, session) = (hours_ago(age), Session { dlq, ..FIRST });
        let letter = died(age, "orders", at, format!("order {age}"));
        store_unmarked(archive, session.batch(at, age.into(), [letter]))
    };
    parallel::map(&ages.sorted().rev().collect_vec(), 8, one)
}

fn count(sink: &Sink, filter: &[&str]) -> usize {
    sink.search(filter).len()
}

fn delete(archive: &Archive, keys: &[BatchKey]) {
    keys.iter().for_each(|key| archive.store.delete(&key.to_string()).unwrap());
}

fn first_id(key: &BatchKey) -> RecordId {
    RecordId { batch: key.name, line: 1 }
}

#[test]
fn through_late_batches_expiry_and_lost_indexes_the_answers_are_those_without_an_index() {
    let (sink, mut rng) = (sink(), fastrand::Rng::with_seed(3));
    let archive = archive_of(&sink);
    let (index, hidden) = (sink.home.join("archive/v1/index"), sink.home.join("hidden"));
    // Large enough for three segments.
    let large = |age: u32| {
        let letter = died(age, "orders", hours_ago(age), noise(age.into(), 20_000));
        store_unmarked(&archive, FIRST.batch(hours_ago(age), age.into(), [letter]))
    };
    let mut stored = Vec::from_iter((0..330).rev().map(|step| large(step * 3)));
    sink.run(&["index"]).ok();
    assert!(sink.files("archive/v1/index").len() >= 3);
    let indexer = Indexer::new(&archive, None);
    for step in 0..12 {
        match step % 6 {
            // With no time of death, a copy and its first lie in different windows.
            0 | 3 => {
                let ages = [rng.u32(200..700), rng.u32(..200)];
                for (age, redelivered) in ages.into_iter().zip([false, true]) {
                    let name = format!("session-{step}-{age}");
                    let session = Session { name: &name, redelivered, ..FIRST };
                    let batch =
                        session.batch(hours_ago(age), 1, numbered(5000 + step..5001 + step));
                    stored.push(fixture::store(&archive, batch));
                }
                stored.sort_by_key(|key| key.name);
            }
            // A lifecycle rule takes the oldest days, each in any order.
            1 => {
                let mut oldest = stored.drain(..20).collect_vec();
                stored.insert(0, oldest.remove(rng.usize(15..20)));
                delete(&archive, &oldest);
            }
            2 => drop(indexer.expire().unwrap()),
            4 => fs::remove_file(
                rng.choice(
                    sink.files("archive/v1/index")
                        .into_iter()
                        .filter(|it| it.extension().is_some())
                        .collect_vec(),
                )
                .unwrap(),
            )
            .unwrap(),
            _ => drop(indexer.update(&stored[0].queue).unwrap()),
        }
        let (since, until) = (rng.u32(150..600), rng.u32(..150));
        let [since, until] = [since, until].map(|age| hours_ago(age).to_string());
        let questions: [&[&str]; 4] =
            [&[], &["--since", &until], &["--until", &since], &["--archived-since", &since]];
        let with_index = questions.map(|filter| sink.search(filter));
        fs::rename(&index, &hidden).unwrap();
        let (everything, unindexed) = (sink.search(&[]), sink.search(questions[3]));
        fs::rename(&hidden, &index).unwrap();
        let died = |keep: &dyn Fn(Timestamp) -> bool| {
            let time = |hit: &serde_json::Value| hit["died_at"].as_str().unwrap().parse().unwrap();
            everything.iter().filter(|hit| keep(time(hit))).cloned().collect_vec()
        };
        let [since, until] = [since, until].map(|time| time.parse::<Timestamp>().unwrap());
        let expected =
            [died(&|_| true), died(&|at| at >= until), died(&|at| at < since), unindexed];
        assert!(with_index == expected, "step {step}");
    }
}

#[test]
fn a_batch_that_waited_days_in_the_spool_is_found_at_once() {
    let dlq = Dlq::classic();
    let sink = dlq.sink();
    trickle(&archive_of(&sink), &dlq.name, 100..300);
    sink.run(&["index"]).ok();
    sink.drain();
    let (key, bytes) = Session { dlq: &dlq.name, name: "before", redelivered: false }.batch(
        hours_ago(120),
        1,
        numbered(0..1),
    );
    let folders = fs::read_dir(sink.home.join("spool")).unwrap().flatten().map(|it| it.path());
    let mut folders = folders.chain([sink.home.join("spool")]).map(|it| it.join("objects"));
    fs::write(folders.find(|it| it.is_dir()).unwrap().join(key.file_name()), bytes).unwrap();
    sink.drain();
    assert_eq!(found(&sink, &["--message-id", "m-0"]), "m-0");

    // The mark stays for two days, for an indexer that had listed the day before.
    let marks = || sink.files("archive/v1/index").into_iter().filter(|it| it.extension().is_none());
    sink.run(&["index"]).ok();
    let mark = fs::File::open(marks().exactly_one().ok().unwrap()).unwrap();
    mark.set_modified(hours_ago(49).into()).unwrap();
    sink.run(&["index"]).ok();
    assert_eq!((marks().count(), count(&sink, &[])), (0, 201));
}

#[test]
fn a_sweep_finds_what_was_changed_by_hand_and_acting_does_not_wait_for_it() {
    let sink = sink();
    let archive = archive_of(&sink);
    let keys = trickle(&archive, "orders.dlq", 100..300);
    sink.run(&["index"]).ok();
    delete(&archive, &keys[150..151]);
    store_unmarked(&archive, FIRST.batch(hours_ago(120), 0, numbered(0..1)));
    let gone = first_id(&keys[150]).to_string();
    sink.run(&["dismiss", "--id", &gone, "--note", "gone"]).exits(1);
    sink.run(&["dismiss", "--message-id", "m-149", "--note", "gone"]).exits(1);
    sink.run(&["dismiss", "--message-id", "m-0", "--note", "there"]).ok();

    let stray = sink.home.join("archive").join(format!("{}.bak", keys[160]));
    fs::write(&stray, "a copy").unwrap();
    assert!(sink.run(&["index"]).ok().text().starts_with("Indexed 1 new record "));
    assert!(sink.run(&["search"]).exits(2).stderr.contains(".bak"));
    fs::remove_file(stray).unwrap();
    assert_eq!(found(&sink, &["--message-id", "m-149", "--message-id", "m-0"]), "m-0");
}

#[test]
fn no_index_holds_what_has_expired_or_is_about_to() {
    let sink = sink();
    let archive = archive_of(&sink);
    let keys = trickle(&archive, "orders.dlq", (0..300).map(|step| step * 2));
    sink.run(&["index"]).ok();
    delete(&archive, &keys[..120]);
    assert_eq!(count(&sink, &[]), 180);
    let tally = Indexer::new(&archive, None).expire().unwrap();
    assert_eq!((tally.added, tally.covered), (0, 180));

    // Five days hold 60 messages, and the index loses a whole day three hours ahead.
    let tally = Indexer::new(&archive, 5.try_into().ok()).expire().unwrap();
    assert!(tally.added == 0 && (46..=59).contains(&tally.covered), "{tally:?}");
    assert_eq!(count(&sink, &[]), 180);
}

#[test]
fn batches_that_were_written_late_hide_no_expiry_behind_them() {
    let sink = sink();
    let archive = archive_of(&sink);
    let keys = trickle(&archive, "orders.dlq", 0..500);
    for key in &keys[130..] {
        let file = fs::File::open(sink.home.join("archive").join(key.to_string())).unwrap();
        file.set_modified(key.name.time().into()).unwrap();
    }
    sink.run(&["index"]).ok();
    delete(&archive, &keys[130..200]);
    assert_eq!(count(&sink, &[]), 430);
    assert_eq!(Indexer::new(&archive, None).expire().unwrap().covered, 430);
}

#[test]
fn a_write_that_fails_for_a_moment_costs_no_index() {
    with_s3_credentials(|port| {
        let link = Proxy::http(port);
        let sink = sink().in_s3(link.port);
        let archive = fixture::open(&sink);
        let keys = ["a.dlq", "b.dlq"].map(|dlq| trickle(&archive, dlq, 100..120));
        sink.run(&["index"]).ok();
        keys.iter().for_each(|keys| delete(&archive, &keys[..2]));
        link.rule(|request| match request.method == "PUT" && request.path.contains("a.dlq") {
            true => Verdict::Answer(503, "SlowDown"),
            false => Verdict::Forward,
        });
        sink.run(&["index"]).exits(2);
        link.restore();
        assert!(
            sink.run(&["index"]).ok().text().starts_with("Indexed 0 new records and removed 1 ")
        );
    });
}

#[test]
fn the_count_sees_a_copy_from_after_midnight_and_the_expiry_of_what_has_no_index() {
    let sink = sink();
    let archive = archive_of(&sink);
    let unindexed = trickle(&archive, "orders.dlq", 800..803);
    let first = fixture::store(&archive, FIRST.batch(hours_ago(60), 1, numbered(0..1)));
    dismissed_at_once(&archive, first_id(&first));
    Indexer::new(&archive, 30.try_into().ok()).sweep(|_| ()).unwrap();
    let mut counter = Counter::default();
    let mut open = |written| {
        counter.count(&archive, written).unwrap().values().map(|it| it.messages).sum::<u64>()
    };
    assert_eq!(open([].into()), 3);
    let again = Session { name: "second", redelivered: true, ..FIRST };
    let copy = fixture::store(&archive, again.batch(Timestamp::now(), 1, numbered(0..1)));
    assert_eq!(open([copy.queue].into()), 3);
    delete(&archive, &unindexed);
    assert_eq!((0..36).map(|_| open([].into())).last(), Some(0));
}

#[test]
fn old_acts_come_from_the_index_until_they_expire_and_a_late_end_still_counts() {
    let sink = sink();
    let archive = archive_of(&sink);
    let ids = trickle(&archive, "orders.dlq", 10..310).iter().map(first_id).collect_vec();
    ids[..290].iter().for_each(|&id| dismissed_at_once(&archive, id));
    let mut asleep = Journal::default().new_act(Kind::Replay, "laptop", "", None);
    asleep.id = ids[280].batch.to_string().parse().unwrap();
    asleep.begin(&archive).unwrap();
    let acts = sink.files("archive/v1/journal/acts");
    let begun = acts.iter().find(|it| it.to_str().unwrap().contains(".begin.")).unwrap();
    fs::File::open(begun).unwrap().set_modified(hours_ago(20).into()).unwrap();
    sink.run(&["index"]).ok();

    asleep.parts.push(Part {
        to: Some(Destination::Queue("orders".into())),
        ids: [ids[295]].into_iter().collect(),
        ..Part::default()
    });
    asleep.end(&archive, Ending::Stopped).unwrap();
    acts[..30].iter().for_each(|act| fs::remove_file(act).unwrap());
    fs::write(&acts[250], "not needed").unwrap();
    sink.run(&["dismiss", "--id", &ids[299].to_string(), "--note", "new", "--yes"]).ok();
    let journal = Journal::load(&archive).unwrap();
    let states = [29, 30, 250, 289, 290, 295, 299].map(|at| journal.state(&[ids[at]]));
    use State::{Dismissed, Open, Replayed};
    assert_eq!(states, [Open, Dismissed, Dismissed, Dismissed, Open, Replayed, Dismissed]);
    assert!(sink.run(&["verify"]).exits(1).text().contains("not a journal entry"));
    sink.run(&["index"]).ok();
    assert_eq!(sink.files("archive/v1/index/journal").len(), 1);
}

#[test]
fn requests_follow_the_question_and_not_the_age_of_the_archive() {
    with_s3_credentials(|port| {
        let link = Proxy::http(port);
        let sink = sink().in_s3(link.port);
        let archive = fixture::open(&sink);
        let old = trickle(&archive, "orders.dlq", (0..1100).map(|step| step * 8));
        trickle(&archive, "mail.dlq", (0..120).map(|step| step * 72));
        old.iter().step_by(5).for_each(|key| dismissed_at_once(&archive, first_id(key)));
        sink.run(&["index"]).ok();
        let requests = |work: &mut dyn FnMut()| {
            let before = link.requests().len();
            work();
            link.requests().len() - before
        };
        // 3 to find the queues and their indexes, 4 for the journal, and the rest for each queue.
        let asks = |most: usize, filter: &[&str], matches: usize| {
            let taken = requests(&mut || assert_eq!(count(&sink, filter), matches));
            assert!(taken <= most, "{filter:?} took {taken} requests");
        };
        asks(7 + 2 * 2, &["--since", "1h", "--until", "30s"], 2);
        asks(7 + 2 * 4, &["--message-id", "m-4000"], 1);
        asks(7 + 2 * 5, &["order 4000"], 1);

        let mut counter = Counter::default();
        let mut open = |written| {
            counter.count(&archive, written).unwrap().values().map(|it| it.messages).sum::<u64>()
        };
        assert_eq!(open([].into()), 1000);
        assert_eq!(requests(&mut || assert_eq!(open([].into()), 1000)), 2);
        let key = fixture::store(&archive, FIRST.batch(Timestamp::now(), 1 << 40, numbered(0..3)));
        assert_eq!(open([key.queue].into()), 1003);
        sink.run(&[
            "dismiss",
            "--message-id",
            "m-8",
            "--message-id",
            "m-4008",
            "--note",
            "-",
            "--yes",
        ])
        .ok();
        assert_eq!(open([].into()), 1001);
        let indexer = Indexer::new(&archive, None);
        indexer.expire().unwrap();
        assert!(requests(&mut || drop(indexer.expire().unwrap())) <= 5 + 2);

        // A reader who may see one queue's folders, with or without its indexes.
        for allowed in ["/v1/messages/", "/v1/"] {
            link.rule(move |request| {
                let path = request.path.replace("%2F", "/");
                let is_own = path.contains(allowed) && path.contains("mail.dlq");
                match is_own || path.contains("/v1/journal/") || path.contains("delimiter=") {
                    true => Verdict::Forward,
                    false => Verdict::Answer(403, "AccessDenied"),
                }
            });
            assert_eq!(count(&sink, &["--dlq", "mail.dlq"]), 120);
            let report =
                sink.run(&["report", "--dlq", "mail.dlq", "--since", "30d", "--json"]).ok();
            assert_eq!(report.json_lines()[0]["count"], 10);
            sink.run(&["search"]).exits(2);
        }
    });
}

#[test]
fn a_day_closes_by_the_clock_of_the_store() {
    with_s3_credentials(|port| {
        let link = Proxy::http(port);
        let archive = fixture::open(&sink().in_s3(link.port));
        // The weekdays repeat after 28 years.
        let year = keys::day_of(Timestamp::now()).year();
        link.rewrite(&format!(" {year} "), &format!(" {} ", year - 28));
        archive.queues().unwrap();
        let closed_before = Timestamp::from_millisecond(closed_before(&archive)).unwrap();
        assert!(keys::day_of(closed_before).year() <= year - 28, "{closed_before}");
    });
}

#[test]
fn two_daemons_index_an_archive_that_had_none_and_settle_on_one_index() {
    let sink = sink();
    trickle(&archive_of(&sink), "orders.dlq", 100..300);
    let upkeep = [(); 2].map(|()| {
        let (upkeep, work) =
            dlq_sink::service::Indexing::new(archive_of(&sink), None, rig::millis(20));
        std::thread::spawn(work);
        upkeep
    });
    wait_for("an index", || !sink.files("archive/v1/index").is_empty());
    let late = fixture::store(&archive_of(&sink), FIRST.batch(hours_ago(120), 0, numbered(0..1)));
    upkeep[1].archived(&late);
    wait_for("one index of everything", || {
        assert_eq!(count(&sink, &[]), 201);
        let files = sink.files("archive/v1/index");
        files.iter().filter(|it| it.extension().is_some()).count() == 1
    });
}
