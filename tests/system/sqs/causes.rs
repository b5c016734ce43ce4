//! Where, when and why a message died, also where AWS's own services sent it.

use jiff::Timestamp;

use super::*;

#[test]
fn the_origin_is_the_source_that_sqs_names_or_else_the_only_one() {
    let (scene, second) = (Scene::standard(), unique("payments"));
    let by_hand = scene.queues.send(&scene.dlq, [message("only one source")]);
    scene.sink.drain();
    create_pair(&scene.queues, &second, &scene.dlq);
    let moved = scene.queues.send(&second, [message("moved")]);
    scene.queues.fail_all(&second);
    let unknown = scene.queues.send(&scene.dlq, [message("two sources")]);
    scene.sink.drain();
    let origins = [by_hand, moved, unknown].map(|ids| {
        let hit = scene.sink.search(&["--message-id", &ids[0]]).remove(0);
        json!([hit["origin_queue"], hit["reason"]])
    });
    assert_eq!(
        json!(origins),
        json!([[scene.work, null], [second, "delivery_limit"], [null, null]])
    );
}

#[test]
fn the_time_of_sending_is_not_the_time_of_death() {
    let scene = Scene::standard();
    scene.gateway.handle(|call, pass_on| {
        let (status, mut reply) = pass_on(&call.request);
        let sent = reply.pointer_mut("/Messages/0/Attributes/SentTimestamp");
        sent.into_iter().for_each(|sent| *sent = "1700000000000".into());
        Some((status, reply))
    });
    let start = Timestamp::now().as_second();
    let record = scene.sink.show(&scene.archive(numbered(0..1))[0]["id"]);
    assert_eq!(record["published_at"], "2023-11-14T22:13:20Z");
    assert!(record["died_at"].as_str().unwrap().parse::<Timestamp>().unwrap().as_second() >= start);
}

fn notification() -> Value {
    let topic = "arn:aws:sns:us-east-1:000000000000:order-events";
    json!({"Type": "Notification", "TopicArn": topic, "Message": r#"{"order":"ord-4"}"#})
}

#[test]
fn the_dead_letters_of_lambda_sns_and_eventbridge_have_causes_and_no_source_queue() {
    let scene = Scene::standard();
    let invocation = r#"{"version":"1.0","timestamp":"2026-12-31T14:05:00.123Z",
        "requestContext":{"functionArn":"arn:aws:lambda:us-east-1:000000000000:function:pricing:$LATEST","condition":"RetriesExhausted"},
        "requestPayload":{"order": "ord-2"},
        "responsePayload":{"errorType":"KeyError","errorMessage":"no customer","stackTrace":["  File \"app.py\", line 3\n"]}}"#;
    let of_lambda = [
        ("RequestID", "r-1"),
        ("ErrorCode", "200"),
        ("ErrorMessage", "Task timed out after 3.00 seconds"),
    ];
    let of_rule = [
        ("RULE_ARN", "arn:rule"),
        ("TARGET_ARN", "arn:target"),
        ("ERROR_CODE", "NO_PERMISSIONS"),
        ("ERROR_MESSAGE", "Access denied"),
    ];
    scene.queues.send(
        &scene.dlq,
        [
            with_attributes(json!({"order": "ord-1"}), &of_lambda),
            message(invocation),
            with_attributes(
                json!({"detail-type": "Order Placed", "detail": {"order": "ord-3"}}),
                &of_rule,
            ),
            message(notification()),
        ],
    );
    scene.sink.drain();
    let hit = |text| scene.sink.search(&[text]).remove(0);
    for (text, kind, cause) in [
        ("ord-1", None, "Task timed out after "),
        ("ord-2", Some("pricing"), "KeyError: no customer"),
        ("ord-3", Some("Order Placed"), "NO_PERMISSIONS: Access denied"),
        (r#""order":"ord-4""#, Some("order-events"), "order-events: JSON body"),
    ] {
        let hit = hit(text);
        assert!(hit["cause"].as_str().unwrap().starts_with(cause), "{hit}");
        let page = scene.sink.run(&["show", hit["id"].as_str().unwrap()]).ok();
        let shown =
            page.text().lines().find_map(|line| line.strip_prefix("  Type ")).map(str::trim);
        assert_eq!((&hit["origin_queue"], shown), (&Value::Null, kind));
    }
    assert_eq!(hit("ord-2")["died_at"], "2026-12-31T14:05:00Z");
    assert_eq!(
        scene.sink.search(&["--where", r#".Message | fromjson | .order == "ord-4""#]).len(),
        1
    );

    let (reason, cause) = scene.held_back(&[]);
    assert!(reason == "no_destination" && cause.contains("no source queue"), "{cause}");
    scene.replay(&["--to-queue", &scene.work]).ok();
    let arrived = scene.queues.take_all(&scene.work);
    assert!(strings(&arrived, "Body").contains(&r#"{"order": "ord-2"}"#.to_owned()));
    let mut names =
        arrived.iter().flat_map(|it| it["MessageAttributes"].as_object().unwrap().keys());
    assert!(names.all(|name| name.starts_with("x-dlq-sink-")));
}

#[test]
fn an_envelope_that_failed_in_a_queue_goes_back_there_as_it_is() {
    let scene = Scene::standard();
    let of_lambda = with_attributes(
        "{}",
        &[("RequestID", "r-1"), ("ErrorCode", "200"), ("ErrorMessage", "old")],
    );
    let hits = scene.archive([message(notification()), of_lambda]);
    assert!(hits.iter().all(|hit| hit["origin_queue"] == *scene.work
        && hit["cause"].as_str().unwrap().ends_with("JSON body")));
    scene.replay(&[]).ok();
    let arrived = scene.queues.take_all(&scene.work);
    assert!(strings(&arrived, "Body").contains(&notification().to_string()));
    assert!(arrived.iter().any(|it| it["MessageAttributes"]["ErrorMessage"] == text("old")));
}

#[test]
fn show_and_the_plan_say_that_a_payload_lies_elsewhere() {
    let scene = Scene::standard();
    let pointer = json!(["software.amazon.payloadoffloading.PayloadS3Pointer", {"s3BucketName": "large", "s3Key": "a1"}]);
    scene.archive([
        with_attributes(pointer, &[("ExtendedPayloadSize", "2000000")]),
        message("[1, 2]"),
    ]);
    let page =
        scene.sink.run(&["show", scene.sink.search(&["large"])[0]["id"].as_str().unwrap()]).ok();
    assert!(page.text().contains("not archived, and lies at s3://large/a1"), "{}", page.text());
    let plan = scene.sink.run(&["replay"]).ok();
    assert!(plan.text().contains("for 1 of these, the payload lies in S3"), "{}", plan.text());
}
