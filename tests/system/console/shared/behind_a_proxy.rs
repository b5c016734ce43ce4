//! In a browser, behind oauth2-proxy with the shipped recipe and a real OpenID Connect provider.

use rig::{Provider, SignInProxy};
use serde_json::{Value, json};

use super::{Company, Console, PAGE, letter};
use crate::console::browser::BROWSERS;

const PEOPLE: [(&str, &[&str]); 5] = [
    ("payments-oncall@example.com", &["staff", "payments"]),
    ("payments-support@example.com", &["payments-support"]),
    ("orders-support@example.com", &["orders-support"]),
    ("both@example.com", &["payments", "orders-support"]),
    ("sales@example.com", &["staff"]),
];

/// The console that it returns is reached through the proxy.
fn behind_a_proxy(company: &mut Company, provider: &Provider) -> (Console, SignInProxy) {
    let port = rig::free_port();
    let sink = company.sink.twin().with("console.sign_in.issuer", provider.issuer());
    company.sink = sink.with("console.listen", format!("127.0.0.1:{port}"));
    let daemon = company.sink.spawn(&["ui"]);
    daemon.wait_for_log(&format!("127.0.0.1:{port}"));
    let proxy = SignInProxy::start(provider, port);
    (
        Console {
            daemon,
            link: proxy.url.clone(),
            origin: proxy.url.clone(),
            token: String::new(),
        },
        proxy,
    )
}

#[test]
fn three_people_sign_in_and_each_gets_what_their_team_may() {
    let provider = Provider::start(&PEOPLE);
    for browser in &BROWSERS {
        let mut company = Company::new();
        let (console, _proxy) = behind_a_proxy(&mut company, &provider);
        let ours = company.hits(&company.payments).remove(0)["id"].take();
        let body = String::from_utf8(company.sink.body(&ours)).unwrap();
        let theirs = company.ids(&company.orders).remove(0);
        let facts =
            json!({"provider": provider.issuer(), "ours": ours, "theirs": theirs, "body": body});
        browser.journey_with_cues("three_people", &console, facts, |_| provider.rotate_keys());

        assert_eq!(company.client.ready(&company.payments.work), 1);
        let mut trail = company.sink.run(&["audit", "--json"]).ok().json_lines();
        assert!(trail.iter().all(|entry| entry["verified"] == true));
        // The page reads its message again once that is replayed.
        trail.retain(|entry| entry["action"] != "open");
        let deeds =
            Value::from_iter(trail.iter().map(|entry| json!([entry["by"], entry["action"]])));
        let [oncall, support] = [PEOPLE[0].0, PEOPLE[1].0];
        assert_eq!(deeds, json!([[oncall, "download"], [oncall, "replay"], [support, "dismiss"]]));
    }
}

#[test]
fn somebody_in_two_teams_watches_a_replay_of_each() {
    let provider = Provider::start(&PEOPLE);
    for browser in &BROWSERS {
        let mut company = Company::new();
        for queues in [company.payments.clone(), company.orders.clone()] {
            company.archive(&queues.dlq, (3..100).map(|number| letter(&queues.work, number)));
        }
        let (console, proxy) = behind_a_proxy(&mut company, &provider);
        let start = |email| {
            let headers = [PAGE, ("Cookie", &*proxy.sign_in(email))];
            let post = |call, body: Value| -> Value {
                console.send(call, &headers, &body.to_string()).body_mut().read_json().unwrap()
            };
            let plan = post("/api/plan", json!({"action": "replay", "filter": "", "rate": 0.2}));
            assert_eq!(post("/api/confirm", json!({"ticket": plan["ticket"]})), json!({}));
        };
        let facts = json!({"provider": provider.issuer()});
        browser.journey_with_cues("two_replays", &console, facts, |_| {
            [PEOPLE[0].0, PEOPLE[2].0].into_iter().for_each(start)
        });
    }
}
