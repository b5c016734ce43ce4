//! Each read and each act leaves a trace.

use rig::Verdict;
use serde_json::{Value, json};

use super::{Company, Console, SECRET};
use crate::support::{copy_of, sink};

fn audit(sink: &rig::Sink, arguments: &[&str]) -> Vec<Value> {
    sink.run(&[&["audit", "--json"], arguments].concat()).json_lines()
}

fn column(entries: &[Value], name: &str) -> Value {
    entries.iter().map(|entry| entry[name].clone()).collect()
}

#[test]
fn it_lists_who_read_and_did_what_and_whose_name_is_verified() {
    let company = Company::new();
    let (payments, orders) = (&company.payments, &company.orders);
    let console = company.console();
    let [person, manager] =
        ["payments", "payments-managers"].map(|it| company.person(&console, &[it]));
    let (ours, theirs) = (company.ids(payments), company.ids(orders));
    let signature = company.hits(payments)[0]["signature"].as_str().unwrap().to_owned();
    // None of these reads a message.
    for call in ["report", "messages", "history", &format!("report?signature={signature}")] {
        person.get(call);
    }
    manager.get(&format!("message?id={}", ours[0]));
    assert_eq!(person.call(&format!("message?id={}", theirs[0]), "").0, 404);
    company.sink.run(&["audit"]).exits(1);

    person.get(&format!("message?id={}", ours[0]));
    assert!(person.call(&format!("download?id={}", ours[1]), "").1.contains(SECRET));
    let search = format!("messages?text={SECRET}&header=tenant={SECRET}&state=open");
    person.get(&search);
    // The page is still in memory.
    company.named(&console, "colleague", &["payments"]).get(&search);
    assert!(person.get(&format!("common?signature={signature}"))["common"].is_object());
    let half = jiff::Timestamp::now().to_string();
    person.summary(
        &person.start(json!({"action": "replay", "filter": format!("message_id={SECRET}-id-0")})),
    );
    person.start(json!({"action": "dismiss", "filter": "", "note": "known"}));
    // Anybody can claim a name on the command line.
    let shell = company.sink.twin().with_variable("USER", "payments");
    shell.run(&["erase", "--id", &theirs[0], "--note", "asked", "--yes"]).ok();

    let all = audit(&company.sink, &[]);
    let actions =
        ["open", "download", "search", "search", "sample", "search", "replay", "dismiss", "erase"];
    assert_eq!(column(&all, "action"), json!(actions));
    assert_eq!(column(&all, "verified"), json!(actions.map(|it| it != "erase")));
    assert_eq!(column(&all[..2], "message"), json!(ours[..2]));
    assert_eq!(column(&all[6..], "messages"), json!([1, 2, 1]));
    assert_eq!(all[2]["selection"], r#"(withheld) --header (withheld) --state "open""#);
    for entry in [&all[0], &all[2], &all[6], &all[7]] {
        let who = ["by", "issuer", "subject", "teams", "dlqs"].map(|name| &entry[name]);
        let dlqs = json!([{"source": "rabbitmq", "vhost": "/", "dlq": payments.dlq}]);
        assert_eq!(
            json!(who),
            json!([
                "payments@example.com",
                company.issuer.url,
                "id-of-payments",
                ["payments"],
                dlqs
            ])
        );
    }
    assert!(!json!(all).to_string().contains(SECRET));

    let listed = |arguments: &[&str]| audit(&company.sink, arguments);
    assert_eq!(listed(&["--until", &half]), all[..5]);
    assert_eq!(listed(&["--since", &half]), all[5..]);
    assert_eq!(listed(&["--by", "Colleague"]), all[3..4]);
    assert_eq!(listed(&["--dlq", "orders.*"]), all[8..]);
    assert_eq!(listed(&["--dlq", &payments.dlq, "--since", "1h"]), all[..8]);
    let text = company.sink.run(&["audit"]).ok().text().to_owned();
    let opened =
        format!("verified    payments@example.com  opened {} of {}\n", ours[0], payments.dlq);
    assert!(text.contains(&opened) && text.contains("unverified  payments@"), "{text}");
    let history = company.sink.run(&["replay", "--history", "--json"]).ok().json_lines();
    assert_eq!(column(&history, "verified"), json!([true, true, false]));
    company.sink.run(&["verify"]).ok();
}

#[test]
fn what_cannot_be_recorded_is_not_shown() {
    let company = Company::new();
    let console = company.console();
    let person = company.person(&console, &["payments"]);
    let id = company.ids(&company.payments).remove(0);
    person.get("messages?text=iban");
    company.store_link.rule(|request| {
        match request.method != "GET" && request.path.contains("/audit/") {
            true => Verdict::Answer(403, "AccessDenied"),
            false => Verdict::Forward,
        }
    });
    for call in
        [&format!("message?id={id}"), &format!("download?id={id}"), "messages?text=iban", "common"]
    {
        let (status, answer) = person.call(call, "");
        assert!(status == 503 && answer.contains("cannot be recorded"), "{call}: {answer}");
    }
    console.daemon.wait_for_log("cannot be recorded");
    assert_eq!(person.get("messages")["total"], 3);
    let refused = company.sink.run(&["ui", "--listen", "127.0.0.1:0"]).exits(2);
    assert!(refused.stderr.contains("must record each read"), "{}", refused.stderr);
}

#[test]
fn the_console_of_one_person_records_no_read() {
    let sink = copy_of("archive-v1");
    let id = sink.search(&[])[0]["id"].take();
    Console::start(&sink, &[]).get(&format!("message?id={}", id.as_str().unwrap()));
    assert!(!sink.home.join("archive/v1/audit").exists());
}

#[test]
fn a_damaged_record_makes_the_list_incomplete_and_a_name_stays_text() {
    let issuer = super::Issuer::start();
    let archive = copy_of("archive-v1");
    let folder = archive.home.join("archive");
    let sink = super::trusting(sink().with("archive.url", folder.to_str().unwrap()), &issuer.url);
    let sink = super::with_team(sink, "sre", "*", &["read"]);
    let console = Console::start(&sink, &[]);
    let person =
        super::Person::with(&console, &issuer.sign(&issuer.claims("a\n\u{1b}[2Jb", &["sre"])));
    (0..2).for_each(|_| drop(person.get("messages?text=a")));
    std::fs::write(&archive.files("archive/v1/audit")[0], "broken").unwrap();
    let ran = sink.run(&["audit"]).exits(2);
    assert!(
        ran.stderr.contains("v1/audit/") && ran.stderr.contains("is damaged"),
        "{}",
        ran.stderr
    );
    assert!(
        ran.text().lines().count() == 1 && ran.text().contains(r"a\n\u{1b}[2Jb@"),
        "{}",
        ran.text()
    );
}

/// The fixture has the reads and the acts of a shared console on `archive-v1`.
#[test]
fn version_1_of_the_trail_opens_whole() {
    let entries = audit(&copy_of("audit-v1"), &[]);
    assert_eq!(
        column(&entries, "action"),
        json!(["search", "sample", "open", "download", "dismiss"])
    );
    for entry in &entries {
        let who = json!(["by", "verified", "issuer", "teams"].map(|name| &entry[name]));
        assert_eq!(who, json!(["oncall@example.com", true, "https://login.example.com", ["sre"]]));
        assert_eq!(entry["dlqs"][0]["source"], "rabbitmq");
    }
}
