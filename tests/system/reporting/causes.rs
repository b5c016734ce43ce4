//! `report`

use rig::wire::Letter;
use rig::workloads::workload;
use serde_json::{Value, json};

use super::{HOUR, START, archived, assert_mentions, failed, printed, rejected, report};
use crate::support::Dlq;

fn groups(report: &Value, fields: &[&str]) -> Value {
    let groups = report["groups"].as_array().unwrap().iter();
    groups.map(|group| fields.iter().map(|&name| group[name].clone()).collect::<Value>()).collect()
}

#[test]
fn thousands_of_failures_read_as_three_causes() {
    let sink = archived(workload("json-1k", 1).take(3000));
    let report = report(&sink, &[]);
    assert_eq!([&report["count"], &report["group_count"]], [3000, 3]);
    let text = printed(&sink, &["report"]);
    assert_mentions(
        &text,
        &[
            "3,000 messages in 3 causes, 3,000 open",
            "java.lang.NullPointerException: order <*> has no customer to bill",
            "java.net.SocketTimeoutException: no reply from the card processor in <*> ms",
            "JsonParseException: input ends early, at byte <*>",
            "rejected in orders.created.queue",
            "█",
        ],
    );
    for group in report["groups"].as_array().unwrap() {
        let [signature, sample] =
            ["signature", "sample_id"].map(|name| group[name].as_str().unwrap());
        assert_mentions(&text, &[signature, sample]);
        let hits = sink.search(&["--signature", signature]);
        assert_eq!(group["count"], hits.len());
        assert_eq!(
            [&group["first"], &group["last"]],
            [&hits[0]["died_at"], &hits[hits.len() - 1]["died_at"]]
        );
        assert_eq!(sink.show(&group["sample_id"])["signature"], signature);
    }
}

#[test]
fn the_sparkline_shows_when_each_cause_struck() {
    let burst = (0..8).map(|_| failed("burst", START + 2 * HOUR));
    let sink = archived(burst.chain([failed("burst", START), failed("late", START + 23 * HOUR)]));
    assert_mentions(
        &printed(&sink, &["report"]),
        &[
            "▁·█····················· 2026-09-21 14:00:00 to 2026-09-21 16:00:00",
            "·······················█ 2026-09-22 13:00:00",
            "Each bar is 1 h, from 2026-09-21 14:00:00",
        ],
    );
}

#[test]
fn framework_error_queues_are_grouped_by_their_exceptions() {
    let letters = (0..4).flat_map(|n| {
        let letter = || Letter::new("m", "{}");
        [
            letter()
                .header("MT-Fault-InputAddress", "rabbitmq://host/submit-order")
                .header("MT-Fault-ExceptionType", "System.TimeoutException")
                .header(
                    "MT-Fault-Message",
                    &*format!("No reply for '{}' by 14:0{n}", "x".repeat(n)),
                ),
            letter()
                .header("NServiceBus.FailedQ", "Sales")
                .header("NServiceBus.ExceptionInfo.ExceptionType", "System.FormatException")
                .header("NServiceBus.ExceptionInfo.Message", &*format!(r#"Bad {{"a":[{n}]}}"#)),
            letter().header("x-exception-message", &*format!("user{n}@example.com is locked")),
        ]
    });
    assert_eq!(
        groups(&report(&archived(letters), &[]), &["count", "origin_queue", "cause"]),
        json!([
            [4, "submit-order", "System.TimeoutException: No reply for <*> by <*>"],
            [4, "Sales", "System.FormatException: Bad <*>"],
            [4, null, "<*> is locked"],
        ])
    );
}

#[test]
fn plain_rejects_are_told_apart_by_type_and_body_but_not_by_optional_fields() {
    let orders = [r#"{"id":1}"#, r#"{"id":2,"gift":true}"#, r#"{"coupon":"X"}"#, "[]"];
    let bodies = orders.into_iter().chain([r#"{"id":"#; 3]).chain([""; 2]);
    let mut letters: Vec<_> =
        bodies.map(|body| Letter::new("m", body).property("type", "order.created")).collect();
    letters.push(Letter::new("m", "{}").property("type", "order.shipped"));
    let mut dlq = Dlq::classic();
    let origin = dlq.reject("classic", &letters);
    dlq.wait_until_ready(10);
    let sink = dlq.s3_sink();
    sink.drain();
    assert_eq!(
        groups(&report(&sink, &[]), &["count", "origin_queue", "reason", "cause"]),
        json!([
            [4, origin, "rejected", "order.created: JSON body"],
            [3, origin, "rejected", "order.created: malformed JSON body"],
            [2, origin, "rejected", "order.created: empty body"],
            [1, origin, "rejected", "order.shipped: JSON body"],
        ])
    );
}

#[test]
fn a_signature_report_says_what_its_messages_have_in_common() {
    let order = |n: usize| {
        let customer = if n % 100 < 98 { json!(null) } else { json!({"id": n}) };
        let total = if n % 10 < 4 { json!(format!("{n}.50")) } else { json!(n) };
        let mut body = json!({"id": n, "customer": customer, "total": total});
        if n.is_multiple_of(2) {
            body["gift"] = json!(n);
        }
        rejected(Letter::new(format!("m-{n}"), body.to_string()), START)
            .property("app_id", "checkout")
    };
    let findings = |count| {
        let sink = archived((0..count).map(order));
        let signature = report(&sink, &[])["groups"][0]["signature"].take();
        let text = printed(&sink, &["report", "--signature", signature.as_str().unwrap()]);
        (text, report(&sink, &["--signature", signature.as_str().unwrap()])["common"].take())
    };
    let (text, common) = findings(100);
    let expected = [
        "from all 100 messages:",
        "98% have `customer: null`",
        "`total` is a string in 40%",
        "all come from app `checkout`",
        "all have routing key `order.created`",
    ];
    assert_mentions(&text, &expected);
    assert_eq!(common["findings"].as_array().unwrap().len(), 4, "{text}");

    // The sample is spread over the group, whose first 98 messages are all alike.
    let (text, common) = findings(2000);
    assert_mentions(&text, &["from a sample of 200:", "have `customer: null`"]);
    assert!((180..=200).contains(&common["findings"][0]["messages"].as_u64().unwrap()), "{text}");
}

#[test]
fn since_marks_the_causes_that_never_occurred_before() {
    let sink = archived([
        failed("stock 1 is low", START).header("tenant", "other"),
        failed("stock 2 is low", START + 5 * HOUR).header("tenant", "acme"),
        failed("stock 3 is low", START + 6 * HOUR).header("tenant", "acme"),
        failed("card 4 expired", START + 6 * HOUR).header("tenant", "acme"),
    ]);
    let since = ["--since", "2026-09-21 15:00"];
    let expected = json!([["stock <*> is low", 2, false], ["card <*> expired", 1, true]]);
    // What came earlier counts even if the other filters would leave it out.
    for filter in [&[][..], &["--header", "tenant=acme"], &["--limit", "1"]] {
        let report = report(&sink, &[&since, filter].concat());
        assert_eq!(groups(&report, &["cause", "count", "new"]), expected);
        let began = json!([["2026-09-21T14:00:00Z"], ["2026-09-21T20:00:00Z"]]);
        assert_eq!((groups(&report, &["began"]), &report["new_count"]), (began, &json!(1)));
    }
    let text = printed(&sink, &[&["report"], &since[..]].concat());
    assert!(text.contains("NEW card") && !text.contains("NEW stock"), "{text}");
    assert_eq!(groups(&report(&sink, &[]), &["new"]), json!([[null], [null]]));
    let everything = printed(&sink, &["report", "--since", "2026-09-01"]);
    assert_mentions(&everything, &["The archive holds nothing from before 2026-09-01"]);
}

#[test]
fn group_by_takes_fields_headers_and_paths_in_the_body() {
    let order = |tenant: &str, app, time| {
        let body = json!({"lines": [{"sku": app}]}).to_string();
        rejected(Letter::new("m", body), time).header("tenant", tenant).property("app_id", app)
    };
    let later = START + HOUR;
    let [first, second] = [order("acme", "web", START), order("acme", "web", START)];
    let sink = archived([first, second, order("acme", "ios", later), failed("x", later + 1)]);
    let grouped = |fields| groups(&report(&sink, &["--group-by", fields]), &["values", "count"]);
    assert_eq!(grouped("origin-queue"), json!([[["orders"], 4]]));
    assert_eq!(grouped("hour"), json!([[["2026-09-21 14:00"], 2], [["2026-09-21 15:00"], 2]]));
    assert_eq!(grouped("header:tenant"), json!([[["acme"], 3], [[null], 1]]));
    assert_eq!(grouped(".lines[0].sku"), json!([[["web"], 2], [["ios"], 1], [[null], 1]]));
    assert_eq!(grouped("tenant,app_id")[0], json!([["acme", "web"], 2]));

    let text = printed(&sink, &["report", "--group-by", "tenant,app_id", "--limit", "1"]);
    assert_mentions(&text, &["tenant: acme, app_id: web", "2 smaller groups, with 2 messages"]);
    let misspelt = sink.run(&["report", "--group-by", "orign_queue"]).ok();
    assert_mentions(&misspelt.stderr, &["has a header orign_queue", "origin_queue"]);
    assert_mentions(&sink.run(&["report", "--group-by", "."]).exits(2).stderr, &["name a header"]);
}

#[test]
fn text_from_messages_stays_text_in_markdown_and_in_a_terminal() {
    let hostile = "a|b ``` <img src=x> [x](y) @all\n# \x1b[2J\u{202e}";
    let letter = || rejected(Letter::new("m", "{}"), START).property("type", hostile);
    let sink = archived([letter(), letter()]);
    let signature = report(&sink, &[])["groups"][0]["signature"].take();
    let arguments = ["report", "--signature", signature.as_str().unwrap()];
    assert_mentions(&printed(&sink, &arguments), &[r"@all\n# \u{1b}[2J"]);

    let markdown = printed(&sink, &[&arguments[..], &["--markdown"]].concat());
    let table: Vec<_> = markdown.lines().filter(|line| line.starts_with('|')).collect();
    let columns = table.iter().map(|row| row.replace(r"\|", "").matches('|').count() - 1);
    assert_eq!(columns.collect::<Vec<_>>(), [10, 10, 10], "{markdown}");
    let quoted = r"```` a|b ``` <img src=x> [x](y) @all\n# \u{1b}[2J\u{202e}";
    assert!(table[2].contains(&quoted.replace('|', r"\|")), "{markdown}");
    assert_mentions(&markdown, &["| 2 (100%) | 2 |", &format!("- all have type {quoted} ````")]);
}

#[test]
fn a_report_that_could_not_read_everything_says_so_and_fails() {
    let mut dlq = Dlq::classic();
    let sink = dlq.sink();
    for exception in ["first", "second"] {
        dlq.fill([failed(exception, START)]);
        sink.drain();
    }
    assert_mentions(sink.run(&["report", "absent"]).exits(1).text(), &["No messages match."]);
    let _ = std::fs::remove_dir_all(sink.home.join("archive/v1/index"));
    let damaged = &sink.files("archive/v1/messages")[0];
    std::fs::write(damaged, "rubbish").unwrap();

    let name = damaged.file_name().unwrap().to_str().unwrap();
    for (format, mark) in [
        ("--limit=9", "INCOMPLETE"),
        ("--markdown", "**INCOMPLETE"),
        ("--json", r#""complete":false"#),
    ] {
        let ran = sink.run(&["report", format]).exits(2);
        assert_mentions(ran.text(), &[mark, "second"]);
        assert_mentions(&ran.stderr, &[name]);
    }
}

#[test]
fn the_largest_causes_are_shown_however_many_there_are() {
    use crate::searching::fixture::{Session, store};
    use crate::support::{archive_of, sink};
    let sink = sink();
    let session = Session { dlq: "a.dlq", name: "a", redelivered: false };
    // A queue of its own makes each message a cause, but for the three that share the last.
    let letters = (0..100_004u32).map(|number| {
        Letter::new("m", "").header("NServiceBus.FailedQ", &*format!("q-{}", number.min(100_001)))
    });
    store(&archive_of(&sink), session.batch(jiff::Timestamp::now(), 1, letters));
    let report = sink.run(&["report", "--json", "--limit", "1"]).ok().json_lines().remove(0);
    assert_eq!([&report["group_count"], &report["groups"][0]["count"]], [100_002, 3]);
}
