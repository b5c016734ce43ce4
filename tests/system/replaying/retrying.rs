//! `retry`: what is due, and what it leaves alone.

use jiff::{SignedDuration, Timestamp};
use rig::wire::Letter;
use rig::{Proxy, Sink, wait_for};
use serde_json::{Value, json};

use super::scene::{Scene, assert_says, died_in, not_sent};
use crate::searching::fixture::{self, Session, died};
use crate::service::fixture::Vhost;
use crate::support::{numbered, sink, wait_until_archived, with_s3_credentials};

const ORDERS: Session = Session { dlq: "orders.dlq", name: "first", redelivered: false };

fn ago(minutes: i64) -> Timestamp {
    Timestamp::now() - SignedDuration::from_mins(minutes)
}

fn with_rule(sink: Sink, queue: &str, after: &[&str]) -> Sink {
    (sink.with("retry.gateway.origin_queues", queue).with("retry.gateway.after", after))
        .with("retry.gateway.canary_wait", "100ms")
}

fn retry(sink: &Sink, arguments: &[&str]) -> Value {
    sink.run(&[&["retry", "--json"], arguments].concat()).ok().json_lines().remove(0)
}

#[test]
fn a_message_is_due_by_its_number_of_tries_if_the_rule_covers_it() {
    let scene = Scene::new();
    assert_says(&scene.sink.run(&["retry", "--yes"]).ok().stderr, &["no [retry.NAME] rule"]);
    let sink = with_rule(scene.sink, &scene.work, &["5m", "30m", "1h", "2h"])
        .with("retry.gateway.exceptions", "*TimeoutException")
        .with("retry.gateway.reasons", "Rejected");
    let timeout = "java.net.SocketTimeoutException";
    // Minutes since its death and since its archiving, its tries, its queue and its exception.
    let cases = [
        (6, 6, 0, &*scene.work, timeout),
        (31, 31, 1, &scene.work, timeout),
        // Past `replay.max_rounds`.
        (121, 121, 3, &scene.work, timeout),
        (60, 4, 0, &scene.work, timeout),
        (29, 29, 1, &scene.work, timeout),
        (600, 600, 4, &scene.work, timeout),
        (1441, 6, 0, &scene.work, timeout),
        (6, 6, 0, "another", timeout),
        (6, 6, 0, &scene.work, "java.lang.NullPointerException"),
        (6, 6, 0, &scene.work, timeout),
    ];
    for (number, (death, archiving, tries, queue, exception)) in (0..).zip(cases) {
        let mut letter =
            died(number, queue, ago(death), "{}").header("x-exception-type", exception);
        if tries > 0 {
            letter = letter
                .header("x-dlq-sink-id", "1m4c8x0kq7hd3vz9p2ra-1")
                .header("x-dlq-sink-replays", tries);
        }
        fixture::store(
            &fixture::open(&sink),
            ORDERS.batch(ago(archiving), number.into(), [letter]),
        );
    }
    sink.run(&["dismiss", "--message-id", "m-9", "--note", "a test", "--yes"]).ok();
    for _ in 0..2 {
        let rule = retry(&sink, &[]);
        let counts = [&rule["due"], &rule["plan"]["messages"], &rule["waiting"], &rule["gave_up"]];
        assert_eq!(counts, [3, 3, 2, 1], "{rule}");
        assert_eq!(rule["too_old"], 1);
        sink.run(&["index"]).ok();
    }
    assert_eq!(sink.search(&["--state", "replayed"]).len(), 0);
    assert_says(&sink.run(&["retry", "--rule", "gate"]).exits(2).stderr, &["no [retry.gate]"]);
    assert_eq!(retry(&sink.with("retry.gateway.signatures", "0123456789"), &[])["due"], 0);
}

#[test]
fn a_message_whose_next_death_would_look_like_a_first_is_left_alone() {
    let mut scene = Scene::new();
    let work = scene.work.clone();
    scene = scene.configured(|sink| with_rule(sink, &work, &["0s"]));
    scene.kill(numbered(0..1));
    scene.replay(&[]).ok();
    // Its consumer parks a new message, without the replay's headers.
    scene.take();
    scene.kill(numbered(0..1));
    let summary = &retry(&scene.sink, &["--yes"])["summary"];
    assert_eq!(not_sent(&summary["skipped"]), [("unlinked", vec!["m-0"])]);
    assert_eq!((scene.depth(), scene.sink.files("archive/v1/journal/acts").len()), (0, 2));
}

fn without_id(body: &str) -> Letter {
    let letter = Letter::new("", body.to_owned());
    Letter { properties: letter.properties.without("message_id"), ..letter }
}

#[test]
fn without_an_id_the_body_shows_a_second_death_even_if_the_first_is_past_max_age() {
    let scene = Scene::new();
    let mut scene = Scene { sink: with_rule(scene.sink, &scene.work, &["0s"]), ..scene };
    let (work, long_ago) = (scene.work.clone(), ago(25 * 60));
    let death = rig::wire::Field::death(&work, "rejected", long_ago.as_second() as u64);
    let first = without_id("order 1").header("x-death", rig::wire::Field::array(&[death]));
    let session = Session { dlq: &scene.dlq, ..ORDERS };
    fixture::store(&fixture::open(&scene.sink), session.batch(long_ago, 1, [first]));
    scene.replay(&[]).ok();
    scene.take();
    scene.kill([without_id("order 1"), without_id("order 2")]);
    let plan = &retry(&scene.sink, &[])["plan"];
    assert_eq!(not_sent(&plan["skipped"]), [("unlinked", vec!["-"])]);
    assert_eq!(plan["messages"], 1);
}

#[test]
fn a_canary_that_is_parked_as_a_new_message_has_come_back_and_its_text_is_not_logged() {
    let scene = Scene::new();
    let sink = with_rule(scene.sink, &scene.work, &["0s"]).with("retry.gateway.canary_wait", "20s");
    let mut scene = Scene { sink, ..scene };
    let failed = |body| {
        (without_id(body).header("x-exception-type", "java.io.IOException"))
            .header("x-exception-message", "private words")
    };
    scene.kill([failed("order 1"), failed("order 2")]);
    let _daemon = scene.sink.start();
    let ran = std::thread::scope(|scope| {
        let retry = scope.spawn(|| scene.sink.run(&["retry", "--yes"]));
        scene.client.wait_until_ready(&scene.work, 1);
        let taken = scene.client.get(&scene.work).unwrap();
        scene.client.ack(taken.tag, false);
        scene.client.fill(&scene.dlq, [died_in(&scene.work, failed("order 1"))]);
        retry.join().unwrap().exits(2)
    });
    assert_says(ran.text(), &["IOException): 1 sent, 1 came back"]);
    assert!(!format!("{}{}", ran.text(), ran.stderr).contains("private"));
    assert_says(scene.history()[0]["selection"].as_str().unwrap(), &["gateway"]);
}

#[test]
fn a_canary_behind_a_consumer_that_hangs_proves_nothing() {
    let scene = Scene::new();
    let mut scene = Scene { sink: with_rule(scene.sink, &scene.work, &["0s"]), ..scene };
    scene.kill(numbered(0..3));
    scene.client.fill(&scene.work, numbered(3..6));
    let mut hanging = rig::Broker::shared().client();
    hanging.consume(&scene.work, 1);
    scene.client.wait_until_ready(&scene.work, 2);
    let _daemon = scene.sink.start();
    assert_says(&scene.sink.run(&["retry", "--yes"]).exits(2).stderr, &["proves nothing"]);
    assert_eq!(scene.in_state("replayed"), ["m-0"]);
}

#[test]
fn the_tries_of_a_job_are_counted_though_its_retries_drop_the_headers() {
    let mut scene = Scene::new();
    let work = scene.work.clone();
    scene = scene.configured(|sink| with_rule(sink, &work, &["0s", "0s"]));
    let job = |name: &str, padding: usize| {
        let body = json!({"uuid": name, "displayName": "Charge", "data": "x".repeat(padding)});
        Letter::new(rig::unique("m"), body.to_string()).header("laravel", "")
    };
    for tries in 0..3 {
        scene.kill([job("small", 0)]);
        let rule = retry(&scene.sink, &[]);
        assert_eq!([&rule["due"], &rule["gave_up"]], [u8::from(tries < 2), u8::from(tries == 2)]);
        scene.replay(&[]).ok();
        scene.take();
    }
    scene.kill([job("large", 2 << 20)]);
    assert_eq!(retry(&scene.sink, &[])["plan"]["skipped"][0]["reason"], "unlinked");
}

#[test]
fn neither_a_run_with_nothing_due_nor_an_idle_daemon_pays_for_old_days() {
    with_s3_credentials(|port| {
        let link = Proxy::http(port);
        let sink = with_rule(sink().in_s3(link.port), "orders", &["5m"]);
        // It needs no broker, so this link leads nowhere.
        let broker = Proxy::tcp(port);
        broker.set(rig::Mode::Down);
        let sink = sink.draining(&rig::Broker::url_at(broker.port), &["orders.dlq"]);
        let archive = fixture::open(&sink);
        for day in 4..100 {
            let at = ago(i64::from(day) * 24 * 60);
            fixture::store_unmarked(
                &archive,
                ORDERS.batch(at, day.into(), [died(day, "orders", at, "{}")]),
            );
        }
        let before = link.requests().len();
        assert_eq!(retry(&sink, &["--yes"])["due"], 0);
        let requests =
            Vec::from_iter(link.requests().split_off(before).into_iter().map(|it| it.path));
        assert!(requests.len() <= 6, "{requests:#?}");

        let before = link.requests().len();
        let sink = sink.with("alerts.retry_grace", "1s");
        let _daemon = sink.start();
        let reviews =
            || link.requests()[before..].iter().filter(|it| it.path.contains("acts")).count();
        wait_for("the review at the start", || reviews() > 0);
        std::thread::sleep(rig::millis(1500));
        assert_eq!(reviews(), 1);
    });
}

#[test]
fn the_replayer_of_the_shipped_permissions_retries_with_the_daemons_file() {
    let mut vhost = Vhost::new().with_queues(&["orders", "orders.dlq"]);
    let (broker, reader) = (rig::Broker::shared(), vhost.reader("", "dlq$"));
    let sink = with_rule(vhost.plain_sink(&["orders.dlq"]), "orders", &["0s"])
        .with("broker.url", vhost.url(&format!("{reader}:hunter2"), broker.port));
    let replayer = vhost.reader("", "^$");
    let own = r"^dlq-sink\.replay\.";
    let rights = json!({"configure": own, "write": format!("{own}|^orders$"), "read": own});
    broker.send("PUT", &format!("permissions/{}/{replayer}", vhost.name), rights);
    let daemon = sink.start();
    vhost.client.fill("orders.dlq", [died(0, "orders", ago(0), "{}")]);
    wait_until_archived(&daemon, 1);
    sink.run(&["retry", "--yes"]).exits(2);

    std::fs::write(sink.home.join("broker-user"), format!("{replayer}\n")).unwrap();
    let credentials = sink.home.to_str().unwrap().to_owned();
    let sink = sink.with_variable("CREDENTIALS_DIRECTORY", &credentials);
    vhost.client.consume("orders", 10);
    assert_eq!(retry(&sink, &["--yes"])["summary"]["sent"], 1);
}
