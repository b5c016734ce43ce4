//! Many people share the store and the processor.

use std::io::Write;
use std::net::TcpStream;

use rig::wire::Field;
use rig::{Verdict, millis, wait_for};
use serde_json::{Value, json};

use super::{Company, Console, letter};
use crate::support::copy_of;

fn is_batch(request: &rig::Request) -> bool {
    request.method == "GET" && request.path.contains(".jsonl.gz")
}

#[test]
fn one_persons_searches_leave_room_for_the_others() {
    let company = Company::new();
    let console = company.console();
    let [busy, other] = ["orders", "payments"].map(|it| company.person(&console, &[it]));
    company.store_link.rule(|request| match is_batch(request) && request.path.contains("orders") {
        true => Verdict::Delay(millis(600_000)),
        false => Verdict::Forward,
    });
    let host = &console.origin["http://".len()..];
    let hanging = (0..100).map(|number| {
        let mut client = TcpStream::connect(host).unwrap();
        let head =
            format!("Host: {host}\r\nAuthorization: {}\r\nX-Requested-With: dlq-sink", busy.bearer);
        let filter = ["text=a", "state=open"][number % 2];
        write!(client, "GET /api/messages?{filter} HTTP/1.1\r\n{head}\r\n\r\n").unwrap();
        client
    });
    let _hanging = Vec::from_iter(hanging);
    wait_for("that person's limit", || busy.call("session", "").0 == 429);
    for call in ["report", "report?text=iban", "common"] {
        assert_eq!(other.get(call)["count"], 3, "{call}");
    }
}

#[test]
fn people_share_what_was_read_until_it_changes_or_one_refreshes() {
    let mut company = Company::new();
    let payments = company.payments.clone();
    let console = company.console();
    let people = ["payments", "payments-managers", "sre"].map(|it| company.person(&console, &[it]));
    let reads = |company: &Company| {
        company
            .store_link
            .requests()
            .iter()
            .filter(|it| is_batch(it) && it.path.contains("payments"))
            .count()
    };
    // On a slow machine, the ten seconds of one round can run out.
    wait_for("a round that reads the queue once", || {
        let before = reads(&company);
        people[0].get("report?fresh=true");
        people
            .iter()
            .for_each(|person| drop([person.get("report?state=open"), person.get("messages")]));
        reads(&company) == before + 1
    });

    let ids = company.ids(&payments);
    let open = || {
        let listed = people[0].get("messages?state=open&page=2")["total"].take();
        assert_eq!(people[0].get("report")["open"], listed);
        listed
    };
    assert_eq!(open(), 3);
    company.sink.run(&["dismiss", "--id", &ids[0], "--note", "known", "--yes"]).ok();
    assert_eq!(open(), 2);
    company.sink.run(&["erase", "--id", &ids[1], "--note", "asked", "--yes"]).ok();
    assert_eq!(open(), 1);
    company.archive(&payments.dlq, [letter(&payments.work, 3)]);
    assert_eq!(people[0].get("report?fresh=true")["open"], 2);
}

/// For somebody who may see everything, memory and the store give the same answers.
fn assert_same_as_unshared(company: &Company, unshared: &rig::Sink, filters: &[String]) {
    let (console, alone) = (company.console(), Console::start(unshared, &[]));
    let person = company.person(&console, &["sre"]);
    for filter in filters {
        let counts = |mut report: Value| {
            json!(["count", "open", "repeat_deaths", "dlqs"].map(|it| report[it].take()))
        };
        let call = format!("report?{filter}");
        assert_eq!(counts(person.get(&call)), counts(alone.get(&call)), "{call}");
        for place in ["order=newest", "order=oldest", "page=45"] {
            let call = format!("messages?{filter}&{place}");
            assert_eq!(person.get(&call)["hits"], alone.get(&call)["hits"], "{call}");
        }
    }
}

#[test]
fn answers_from_memory_are_those_from_the_store() {
    let mut company = Company::new();
    let payments = company.payments.clone();
    let hour = 3600;
    let now = jiff::Timestamp::now().as_second() as u64;
    let letters = (0..5000u32).map(|number| {
        let death = Field::death(
            &payments.work,
            ["rejected", "expired"][number as usize % 2],
            now - u64::from(number * 7 % 50) * hour,
        );
        let mut letter =
            rig::wire::Letter::new(format!("m-{number}"), "x".repeat(number as usize % 9))
                .header("x-death", Field::array(&[death]));
        if number % 5 == 0 {
            letter.properties = letter.properties.without("message_id");
        }
        letter
    });
    company.archive(&payments.dlq, Vec::from_iter(letters));
    company
        .sink
        .run(&["dismiss", "--reason", "expired", "--since", "9h", "--note", "old", "--yes"])
        .ok();
    company
        .sink
        .run(&["replay", "--message-id", "m-2", "--to-queue", &payments.dlq, "--force", "--yes"])
        .ok();
    company.sink.drain();
    company.sink.run(&["index"]).ok();
    let act =
        company.sink.run(&["replay", "--history", "--json"]).ok().json_lines()[0]["id"].take();

    let archive = dlq_sink::config::Config::load(&company.sink.config_file()).unwrap().archive;
    let dlq_sink::config::Location::S3 { bucket, prefix } = archive.url else { panic!() };
    let unshared = crate::support::sink()
        .with("archive.url", format!("s3://{bucket}/{prefix}"))
        .via(company.store_link.port);
    let middle = jiff::Timestamp::from_second((now - 20 * hour) as i64).unwrap();
    let filters = [
        String::new(),
        format!("since={middle}"),
        format!("until={middle}&reason=expired"),
        format!("archived_since={}", company.hits(&payments)[0]["archived_at"].as_str().unwrap()),
        "state=dismissed,replayed&origin_queue=payments.*".to_owned(),
        format!("act={}", act.as_str().unwrap()),
        format!("id={}", company.ids(&payments)[70..73].join(",")),
    ];
    assert_same_as_unshared(&company, &unshared, &filters);

    // These have a message that is stored twice, the other sources, and tombstones.
    for fixture in ["archive-v1", "archive-v1-kafka", "archive-v1-sqs", "archive-v1-erased"] {
        let unshared = copy_of(fixture);
        let sink = crate::support::sink()
            .with("archive.url", unshared.home.join("archive").to_str().unwrap());
        company.sink =
            super::with_team(super::trusting(sink, &company.issuer.url), "sre", "*", super::ALL);
        assert_same_as_unshared(&company, &unshared, &[String::new()]);
    }
}
