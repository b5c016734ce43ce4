//! The frameworks that are not run, from the headers and reports that their source writes.

use base64_simd::STANDARD;
use rig::wire::{Field, Letter};
use serde_json::{Value, json};

use super::*;
use crate::service::fixture::{check, items};

const DOTNET_TRACE: &str = "System.AggregateException: One or more errors occurred. (no price)\r\n \
    ---> System.TimeoutException: no price for order 7\r\n   at Shop.Pricing.Handle()\r\n   --- End";
const DOTNET_CAUSE: &str = "System.TimeoutException: no price for order <*>";
const STAMP: &str = r"X-Message-Stamp-Symfony\Component\Messenger\Stamp\";

/// Of the headers, only `kept` may reach the handler, unless the replay is verbatim.
#[track_caller]
fn assert_runs_afresh(dlq: &'static str, letter: Letter, cause: &str, kept: &[&str]) {
    let mut shop = Shop::new(dlq);
    let all = header_names(&letter.properties);
    let hits = shop.park([letter]);
    assert_eq!(origin_and_cause(&hits[0]), json!(["orders", cause]));
    let plan = shop.sink.run(&["replay"]).ok();
    assert!(plan.text().contains("removes header"), "{}", plan.text());
    shop.replay(&[]).ok();
    assert_eq!(header_names(&shop.take("orders").0), kept);
    shop.replay(&["--again", "--verbatim"]).ok();
    assert_eq!(
        header_names(&shop.take("orders").0),
        Vec::from_iter(all.into_iter().filter(|it| it != "x-death"))
    );
}

#[test]
fn masstransit_faults_and_skipped_messages() {
    let fault = letter(&[
        ("MT-Reason", "fault"),
        ("MT-Fault-ExceptionType", "System.TimeoutException"),
        ("MT-Fault-Message", "no price for order 7"),
        ("MT-Fault-InputAddress", "rabbitmq://broker/orders?bind=true"),
        ("MT-Fault-Address", "rabbitmq://broker/faults"),
    ]);
    let fault = fault.header("MT-Redelivery-Count", 3);
    assert_runs_afresh("orders_error", fault, DOTNET_CAUSE, &["MT-Fault-Address"]);
    assert_runs_afresh("orders_skipped", letter(&[("MT-Reason", "dead-letter")]), "JSON body", &[]);
}

#[test]
fn nservicebus_after_a_delay_level() {
    let fault = letter(&[
        ("NServiceBus.FailedQ", "orders"),
        ("NServiceBus.MessageId", "m"),
        ("NServiceBus.Retries.Timestamp", "2026-12-20 08:00:00:000000 Z"),
        ("NServiceBus.ExceptionInfo.ExceptionType", "System.AggregateException"),
        ("NServiceBus.ExceptionInfo.StackTrace", DOTNET_TRACE),
    ]);
    let fault = died(fault, &[("nsb.v2.delay-level-03", "expired")]);
    assert_runs_afresh("error", fault, DOTNET_CAUSE, &["NServiceBus.MessageId"]);
}

#[test]
fn rebus() {
    let details = format!("5 unhandled exceptions: 1/2/2027 8:57:57 AM +00:00: {DOTNET_TRACE}");
    let fault = letter(&[
        ("rbs2-msg-id", "m"),
        ("rbs2-source-queue", "orders"),
        ("rbs2-delivery-count", "6"),
        ("rbs2-error-details", &details),
    ]);
    assert_runs_afresh("error", fault, DOTNET_CAUSE, &["rbs2-msg-id"]);
}

#[test]
fn wolverine() {
    let fault = letter(&[
        ("exception-type", "System.TimeoutException"),
        ("exception-message", "no price for order 7"),
        ("failed-at", "1797753600000"),
        ("original-destination", "rabbitmq://queue/orders"),
        ("attempts", "3"),
        ("source", "shop"),
    ]);
    assert_runs_afresh("wolverine-dead-letter-queue", fault, DOTNET_CAUSE, &["source"]);
}

#[test]
fn a_counter_stays_unless_its_framework_is_recognized() {
    let mut shop = Shop::new("orders.dlq");
    let own = letter(&[("attempts", "3"), ("retries", "3"), ("retry-count", "3")]);
    shop.park([died(own, &[("orders", "rejected")])]);
    shop.replay(&[]).ok();
    assert_eq!(header_names(&shop.take("orders").0), ["attempts", "retries", "retry-count"]);
}

#[test]
fn symfony_names_no_queue_and_loses_its_stamps() {
    let mut shop = Shop::new("failed");
    let error = json!([{"exceptionClass": r"App\Exception\PriceException", "exceptionMessage": "no price"}]);
    let fault = letter(&[
        ("type", r"App\Message\Order"),
        (&format!("{STAMP}ErrorDetailsStamp"), &error.to_string()),
        (&format!("{STAMP}RedeliveryStamp"), r#"[{"retryCount":3}]"#),
        (&format!("{STAMP}SentToFailureTransportStamp"), r#"[{"originalReceiverName":"async"}]"#),
    ]);
    let hits = shop.park([died(fault, &[("hold_orders_1000", "expired")])]);
    assert_eq!(
        origin_and_cause(&hits[0]),
        json!([null, r"App\Exception\PriceException: no price"])
    );
    assert_eq!(shop.held_back(&[]).0, "no_destination");
    shop.replay(&["--to-queue", "orders"]).ok();
    assert_eq!(header_names(&shop.take("orders").0), ["type"]);
}

#[test]
fn laravel_loses_one_key_of_its_table() {
    let mut shop = Shop::new("orders.failed");
    let job = Letter::new(
        "m",
        r#"{"uuid":"u","displayName":"App\\Jobs\\Price","retryUntil":1700000000}"#,
    );
    let job = job.header("laravel", Field::table(&[("attempts", 2.into()), ("other", 1.into())]));
    let hits = shop.park([died(job, &[("orders", "rejected"), ("orders.delay.1000", "expired")])]);
    assert_eq!(origin_and_cause(&hits[0]), json!(["orders", r"App\Jobs\Price: JSON body"]));
    assert_eq!(shop.held_back(&[]).0, "would_be_discarded");
    shop.replay(&["--transform", ".retryUntil = null"]).ok();
    assert_eq!(
        shop.take("orders").0.get_header("laravel"),
        Some(&Field::table(&[("other", 1.into())]))
    );
}

#[test]
fn what_the_worker_would_discard_is_held_back_until_the_advice_is_followed() {
    let celery = |expires| letter(&[("task", "price"), ("id", "1"), ("expires", expires)]);
    let past = "2026-01-01 00:00:00:000000 Z";
    let dramatiq =
        r#"{"queue_name":"orders","actor_name":"a","options":{"max_age":5},"message_timestamp":1}"#;
    for (task, advice) in [
        (celery("2026-01-01T00:00:00+02:00"), ["--drop-header", "expires"]),
        (celery("2026-01-01T00:00:00"), ["--drop-header", "expires"]),
        (letter(&[("sent-at", past), ("deliver-by", past)]), ["--drop-header", "deliver-by"]),
        (
            Letter::new(
                "m",
                r#"{"task":"a","kwargs":{},"retries":3,"expires":"2026-01-01T00:00:00Z"}"#,
            ),
            ["--transform", ".expires = null"],
        ),
        (Letter::new("m", dramatiq), ["--transform", "del(.options.max_age)"]),
    ] {
        let mut shop = Shop::new("orders.dlq");
        shop.park(
            [task, celery("2999-01-01T00:00:00Z")].map(|it| died(it, &[("orders", "rejected")])),
        );
        let (reason, text) = shop.held_back(&[]);
        assert!(
            reason == "would_be_discarded" && advice.iter().all(|it| text.contains(it)),
            "{text}"
        );
        assert_eq!(shop.vhost.client.ready("orders"), 1);
        shop.replay(&advice).ok();
        assert_eq!(shop.vhost.client.ready("orders"), 2);
    }
}

#[test]
fn dramatiq_keeps_every_other_byte_even_of_a_large_body() {
    let mut shop = Shop::new("orders.XQ");
    let body = |options: &str| {
        let (text, number) = ("x".repeat(2 << 20), "1.10, 123456789012345678901234567890");
        format!(
            r#"{{"queue_name": "orders", "actor_name": "a", "args": [{number}, "{text}"], "options": {options}}}"#
        )
    };
    shop.park([died(
        Letter::new("m", body(r#"{"retries": 3, "eta": 1.50}"#)),
        &[("orders", "rejected")],
    )]);
    shop.replay(&[]).ok();
    assert!(shop.take("orders").1.body == body(r#"{"eta":1.50}"#).as_bytes());
}

fn easynetq(message: &str, properties: Value) -> Letter {
    let report = json!({
        "RoutingKey": "order.created", "Exchange": "shop", "Queue": "orders", "Exception": DOTNET_TRACE,
        "Message": message, "DateTime": "2026-12-20T08:00:00.12Z", "BasicProperties": properties,
    });
    Letter::new("report", report.to_string())
        .property("type", "EasyNetQ.SystemMessages.Error, EasyNetQ")
}

#[test]
fn easynetq_is_unwrapped_with_its_properties() {
    let typed = json!({"tenant": {"Type": 14, "Value": "YWNtZQ=="}, "n": {"Type": 6, "Value": 3}});
    let version_8 = json!({"Type": "Shop.Order, Shop", "CorrelationId": "c", "Headers": typed});
    let version_7 = json!({
        "Type": "Shop.Order, Shop", "TypePresent": true, "CorrelationId": "c", "Priority": 0,
        "PriorityPresent": false, "ContentType": null, "Headers": {"tenant": "acme", "n": 3},
    });
    let small = r#"{"order":"Zoë"}"#.to_owned();
    let large = json!({"text": "x".repeat(2 << 20)}).to_string();
    for (message, body, properties) in [
        (&small, &small, &version_7),
        (&STANDARD.encode_to_string(&small), &small, &version_8),
        (&large, &large, &version_8),
    ] {
        let mut shop = Shop::new("EasyNetQ_Default_Error_Queue");
        shop.park([easynetq(message, properties.clone())]);
        shop.replay(&[]).ok();
        let (properties, received) = shop.take("orders");
        assert!(received.body == body.as_bytes() && received.routing_key == b"order.created");
        let texts =
            ["type", "correlation_id", "message_id", "priority"].map(|it| properties.get(it));
        assert_eq!(texts, [Some(&b"Shop.Order, Shop"[..]), Some(b"c"), None, None]);
        assert_eq!(properties.get_header("tenant"), Some(&"acme".into()));
        assert_eq!(properties.get_header("n"), Some(&Field::tagged(b'I', &[0, 0, 0, 3])));
    }
}

#[test]
fn a_report_that_may_not_hold_the_exact_body_is_held_back() {
    for message in ["caf\u{fffd}", "AAEC/w=="] {
        let mut shop = Shop::new("errors");
        shop.park([easynetq(message, json!({"Type": "Shop.Order"}))]);
        let (reason, text) = shop.held_back(&[]);
        assert!(reason == "enveloped" && text.contains("--body FILE"), "{text}");
        let file = shop.sink.home.join("body");
        std::fs::write(&file, b"\0\x01").unwrap();
        shop.replay(&["--body", file.to_str().unwrap()]).ok();
        let (properties, received) = shop.take("orders");
        assert_eq!(
            (properties.get("type"), &*received.body),
            (Some(&b"Shop.Order"[..]), &b"\0\x01"[..])
        );
    }
}

#[test]
fn a_replay_that_dies_again_is_linked_from_inside_its_report() {
    let mut shop = Shop::new("errors");
    let first = shop.park([easynetq("{}", json!({}))]).remove(0);
    shop.replay(&[]).ok();
    shop.park([easynetq(
        "{}",
        json!({"Headers": {"x-dlq-sink-id": first["id"], "x-dlq-sink-replays": 3}}),
    )]);
    let summary = shop.replay(&["--again", "--json"]).exits(2).json_lines().remove(0);
    let reasons = items(&summary, "skipped").map(|group| &group["reason"]);
    assert_eq!(Vec::from_iter(reasons), ["superseded", "too_many_rounds"]);
}

#[test]
fn sneakers_is_unwrapped_from_the_body_or_from_its_header() {
    let deaths = json!([{"reason": "expired", "queue": "orders-retry"}, {"reason": "rejected", "queue": "orders"}]);
    let properties = json!({
        "content_type": "application/json", "timestamp": "2026-12-20 08:00:00 UTC",
        "headers": {"x-death": deaths, "tenant": "acme"},
    });
    let report = |more: String| {
        format!(
            r#"{{"error":"no price","num_attempts":6,"failed_at":"2026-12-20T08:00:00+00:00","error_class":"Shop::PriceError",{more}}}"#
        )
    };
    let encoded = STANDARD.encode_to_string(properties.to_string());
    let in_body = report(format!(r#""payload":"eyJvcmRl\nciI6N30=\n","properties":"{encoded}\n""#));
    let in_header = report(format!(r#""properties":{properties}"#));
    for fault in [Letter::new("m", in_body), letter(&[("retry_info", &in_header)])] {
        let mut shop = Shop::new("orders-error");
        let hits = shop.park([fault]);
        assert_eq!(origin_and_cause(&hits[0]), json!(["orders", "Shop::PriceError: no price"]));
        shop.replay(&[]).ok();
        let (properties, received) = shop.take("orders");
        assert_eq!(
            (header_names(&properties), &*received.body),
            (vec!["tenant".into()], &br#"{"order":7}"#[..])
        );
        assert_eq!(properties.get("content_type"), Some(&b"application/json"[..]));
        assert!(properties.get("timestamp").is_some());
    }
}

#[test]
fn a_frameworks_own_fields_are_not_what_a_group_has_in_common() {
    let mut shop = Shop::new("orders.dlq");
    let body = r#"[[], {"customer": null}, {"callbacks": null, "chord": null}]"#;
    let task =
        || Letter::new("m", body).header("task", "price").header("lang", "py").header("retries", 3);
    let hits = shop.park([task(), task()]);
    let report =
        shop.sink.run(&["report", "--json", "--signature", hits[0]["signature"].as_str().unwrap()]);
    let report = report.ok().json_lines().remove(0);
    let findings = items(&report["common"], "findings").map(|it| it["code"].as_str().unwrap());
    assert_eq!(Vec::from_iter(findings.filter(|code| code.contains(':'))), ["[1].customer: null"]);
}

#[test]
fn one_exception_in_two_types_of_message_is_two_causes() {
    let mut shop = Shop::new("error");
    let fault = |kind| letter(&[("x-exception-message", "no price")]).property("type", kind);
    shop.park([
        fault("Shop.Place, Shop, Version=1.0"),
        fault("Shop.Place, Shop, Version=1.1"),
        fault("Shop.Cancel"),
    ]);
    let report = shop.sink.run(&["report"]).ok();
    for text in ["in 2 causes", "Shop.Place: no price", "Shop.Cancel: no price"] {
        assert!(report.text().contains(text), "{}", report.text());
    }
}

#[test]
fn check_knows_a_shared_error_queue_and_dramatiqs_ttl() {
    let mut vhost = Vhost::new().with_queues(&["error", "plain"]);
    let client = &mut vhost.client;
    client.declare("sales", "quorum", &[("x-delivery-limit", (-1).into())]);
    client.declare_exchange("sales", "fanout");
    client.bind("sales", "sales", "");
    for (queue, millis) in
        [("week.XQ", 604_800_000), ("minute.XQ", 60_000), ("undrained.XQ", 604_800_000)]
    {
        client.declare(queue, "classic", &[("x-message-ttl", millis.into())]);
    }
    let report =
        check(&vhost.sink(&["error", "week.XQ", "minute.XQ"]).with("drain.amqp_0_9_1", ["*"]));
    let findings = items(&report, "findings").map(|it| json!([it["queue"], it["kind"]]));
    assert_eq!(
        json!(Vec::from_iter(findings)),
        json!([["minute.XQ", "lossy_dlq"], ["undrained.XQ", "lossy_dlq"]])
    );
    assert_eq!(Vec::from_iter(items(&report, "notes").map(|note| &note["queue"])), ["plain"]);
}
