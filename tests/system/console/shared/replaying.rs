//! Replays belong to their team.

use rig::wait_for;
use serde_json::{Value, json};

use super::{Company, SECRET, letter};

fn slowly(filter: &str) -> Value {
    json!({"action": "replay", "filter": filter, "rate": 0.2})
}

#[test]
fn teams_replay_side_by_side_and_only_its_own_team_cancels_one() {
    let mut company = Company::new();
    let (payments, orders) = (company.payments.clone(), company.orders.clone());
    company.archive(&payments.dlq, (3..100).map(|number| letter(&payments.work, number)));
    let mut console = company.console();
    let [first, other, reader, sre] =
        ["payments", "orders", "payments-readers", "sre"].map(|it| company.person(&console, &[it]));
    let colleague = company.named(&console, "colleague", &["payments"]);

    let plan = json!({"ticket": first.plan(slowly(""))["ticket"]});
    assert_eq!(colleague.call("confirm", &plan.to_string()).0, 409);
    let demoted = company.named(&console, "payments", &["orders"]);
    assert_eq!(demoted.call("confirm", &plan.to_string()).0, 409);
    // Nobody else's plans push it out.
    (0..9).for_each(|_| drop(colleague.plan(slowly(""))));
    first.ask("confirm", &plan.to_string());
    wait_for("the first message", || company.client.ready(&payments.work) > 0);

    let theirs = other.start(json!({"action": "replay", "filter": ""}));
    assert_eq!(
        (&other.summary(&theirs)["sent"], company.client.ready(&orders.work)),
        (&json!(3), 3)
    );
    assert_eq!(colleague.get("activity"), json!({"changes": 0, "replays": [plan["ticket"]]}));
    assert_eq!(other.get("activity"), json!({"changes": 1, "replays": [theirs["ticket"]]}));
    for (person, status) in [(&other, 404), (&sre, 404), (&reader, 403), (&colleague, 200)] {
        assert!(first.progress(&plan).1.contains(r#""cancelled":false"#));
        assert_eq!(person.call("cancel", &plan.to_string()).0, status);
    }
    assert_eq!(first.summary(&plan)["cancelled"], true);

    // One team's replays also run side by side, up to a limit, and a stop records them all.
    let open = company.sink.search(&["--state", "open"]);
    let parts = open.chunks(15).map(|hits| {
        let ids = Vec::from_iter(hits.iter().map(|hit| hit["id"].as_str().unwrap()));
        slowly(&format!("id={}", ids.join(",")))
    });
    let mut parts = parts.map(|part| json!({"ticket": first.plan(part)["ticket"]}).to_string());
    let before = company.client.ready(&payments.work);
    parts.by_ref().take(4).for_each(|ticket| drop(first.ask("confirm", &ticket)));
    assert!(
        first.call("confirm", &parts.next().unwrap()).1.contains("payments is running 4 replays")
    );
    wait_for("one of each", || company.client.ready(&payments.work) >= before + 4);
    console.daemon.signal("TERM");
    assert_eq!(console.daemon.wait().code(), Some(2));
    let replayed = company.sink.search(&["--state", "replayed", "--dlq", &payments.dlq]);
    assert_eq!(replayed.len() as u64, company.client.ready(&payments.work));
}

#[test]
fn a_team_sends_nothing_to_a_queue_that_is_not_its_own() {
    let mut company = Company::new();
    let (payments, orders) = (company.payments.clone(), company.orders.clone());
    company.archive(&payments.dlq, [letter(&orders.work, 3)]);
    let console = company.console();
    // Even somebody in both teams cannot move one's messages into the other's queue.
    for teams in [&["payments"][..], &["payments", "orders"]] {
        let person = company.person(&console, teams);
        for queue in [&*orders.work, &orders.dlq, "orders.missing"] {
            let wish = json!({"action": "replay", "filter": "dlq=payments.*", "to_queue": queue});
            let summary = person.summary(&person.start(wish));
            let [held] = &summary["skipped"].as_array().unwrap()[..] else { panic!("{summary}") };
            assert_eq!((&held["reason"], &held["messages"]), (&json!("not_owned"), &json!(4)));
        }
    }
    let both = company.person(&console, &["payments", "orders"]);
    let (status, answer) = both.call("plan", r#"{"action": "replay", "filter": ""}"#);
    assert!(status == 409 && answer.contains("several teams (orders, payments)"), "{answer}");
    let person = company.person(&console, &["payments"]);
    let summary = person.summary(&person.start(json!({"action": "replay", "filter": ""})));
    assert_eq!(
        (&summary["sent"], &summary["skipped"][0]["reason"]),
        (&json!(3), &json!("not_owned"))
    );
    assert_eq!([&payments.work, &orders.work].map(|it| company.client.ready(it)), [3, 0]);
    assert_eq!(person.get("messages?state=open")["total"], 1);
}

#[test]
fn a_canary_without_read_sees_a_second_death_in_another_teams_queue_and_shows_no_text() {
    let mut company = Company::new();
    let (payments, orders) = (company.payments.clone(), company.orders.clone());
    company.archive(&payments.dlq, (3..10).map(|number| letter(&payments.work, number)));
    let target = format!("{}.second", payments.work);
    let route = [
        ("x-dead-letter-exchange", "".into()),
        ("x-dead-letter-routing-key", (&*orders.dlq).into()),
    ];
    company.client.declare(
        &target,
        "classic",
        &[&route[..], &[("x-message-ttl", 0.into())]].concat(),
    );
    let daemon = company.sink.start();
    wait_for("the daemon", || company.client.consumers(&payments.dlq) > 0);
    let console = company.console();
    let person = company.person(&console, &["payments-support"]);
    let signature = person.get("report")["groups"][0]["signature"].take();

    let filter = format!("signature={}", signature.as_str().unwrap());
    let wish = json!({"action": "replay", "filter": filter, "to_queue": target, "canary": 2, "canary_wait": 60});
    let summary = person.summary(&person.start(wish));
    // One of each true cause, although this person sees them as one.
    assert_eq!(
        (&summary["canary"]["verdict"], &summary["remaining"]),
        (&json!("2 sent, 2 came back"), &json!(8))
    );
    let shown = summary.to_string();
    assert!(shown.contains("IllegalStateException") && !shown.contains(SECRET), "{shown}");
    daemon.stop();
    let history = person.get("history");
    let came_back = &history["acts"][0]["came_back_as"];
    assert_eq!(
        *came_back,
        json!([{"signature": null, "cause": "a dead letter in another team's queue", "messages": 2}])
    );
    let (shown, hits) = (format!("{shown}{history}"), company.hits(&payments));
    let signatures = hits.iter().map(|hit| hit["signature"].as_str().unwrap().to_owned());
    for unseen in signatures.chain(company.ids(&orders)).chain(["orders".to_owned()]) {
        assert!(!shown.contains(&unseen), "{unseen} in {shown}");
    }

    let again = person.plan(json!({"action": "replay", "filter": "state=replayed", "again": true}));
    assert_eq!(again["replay"]["skipped"][0]["reason"], "superseded");
}
