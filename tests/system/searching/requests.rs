//! What searching and indexing ask of S3.

use dlq_sink::parallel;
use jiff::SignedDuration;
use rig::{Proxy, Verdict};

use super::{FIRST, fixture, found, time};
use crate::support::{Dlq, numbered, sink, with_s3_credentials};

#[test]
fn reading_needs_no_broker_and_no_permission_to_write() {
    let mut dlq = Dlq::classic();
    dlq.fill(numbered(0..2));
    let (sink, link) = dlq.faulty_s3_sink();
    sink.drain();
    let url = dlq_sink::config::Config::load(&sink.config_file()).unwrap().archive.url;
    let dlq_sink::config::Location::S3 { bucket, prefix } = url else { unreachable!() };
    let reader = crate::support::sink().with("archive.url", format!("s3://{bucket}/{prefix}"));
    let reader = reader.via(link.port);
    let refuse = |method: &'static [&str]| {
        link.rule(move |request| match method.contains(&&*request.method) {
            true => Verdict::Answer(403, "AccessDenied"),
            false => Verdict::Forward,
        });
    };
    refuse(&["PUT", "DELETE"]);
    assert_eq!(found(&reader, &["order"]), "m-0 m-1");

    // Copies that could never be removed must not be made.
    refuse(&["DELETE"]);
    assert!(reader.run(&["index"]).exits(2).stderr.contains("s3:DeleteObject"));
    link.restore();
    assert!(reader.run(&["index"]).ok().text().contains("Indexed 2 new records"));
    link.rule(|request| match request.path.contains("index") {
        true => Verdict::Answer(403, "AccessDenied"),
        false => Verdict::Forward,
    });
    assert_eq!(found(&reader, &["order"]), "m-0 m-1");
}

#[test]
fn thousands_of_indexed_objects_take_few_requests_and_late_ones_are_still_seen() {
    with_s3_credentials(few_requests_and_late_objects);
}

fn few_requests_and_late_objects(port: u16) {
    let link = Proxy::http(port);
    let sink = sink().in_s3(link.port);
    let archive = fixture::open(&sink);
    let write = |numbers: Vec<u32>| {
        let one = |&number: &u32| {
            let at = time("2026-10-01T00:00:00Z") + SignedDuration::from_mins(number.into());
            fixture::store(&archive, FIRST.batch(at, number.into(), numbered(number..number + 1)))
        };
        parallel::map(&numbers, 8, one);
    };
    let (late, early) = (0..2100).partition(|number| number % 30 == 0);
    write(early);
    sink.run(&["index"]).ok();

    let before = link.requests().len();
    assert_eq!(found(&sink, &[r#"{"order":2099}"#]), "m-2099");
    let requests = link.requests().split_off(before);
    assert!(requests.len() <= 16, "{:#?}", Vec::from_iter(requests.iter().map(|it| &it.path)));
    write(late);
    assert_eq!(found(&sink, &[]), itertools::join((0..2100).map(|n| format!("m-{n}")), " "));
    // The listing starts in the middle of the queue.
    let (key, bytes) = FIRST.batch(time("2026-10-03T06:00:00Z"), 9999, numbered(9999..10_000));
    fixture::store(&archive, (key, bytes));
    assert_eq!(found(&sink, &["--archived-since", "2026-10-03"]), "m-9999");
}
