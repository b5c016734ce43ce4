//! What each role gets from each route.

use dlq_sink::ui::ROUTES;
use rig::{Broker, Verdict};
use serde_json::{Value, json};

use super::{Company, Person, SECRET, letter};

const READ: &str = "read";
const REPLAY: &str = "replay";
const DISMISS: &str = "dismiss";

/// A team, its rights, and whether the payments queues are its own.
const ROLES: [(&str, &[&str], bool); 5] = [
    ("payments", &[READ, REPLAY, DISMISS], true),
    ("payments-readers", &[READ], true),
    ("payments-support", &[REPLAY, DISMISS], true),
    ("payments-managers", &[], true),
    ("staging", &[READ, REPLAY, DISMISS], false),
];

/// A call, its body, the rights that it takes, and its status for somebody who has them.
type Request = (String, String, Rights, u16);
type Rights = &'static [&'static str];

/// Orders has a running replay and a waiting plan, and each team has acts, some of them shared.
struct Facts {
    ours: String,
    theirs: String,
    their_dlq: String,
    their_act: String,
    their_replay: Value,
    their_plan: Value,
    signature: String,
}

fn requests(route: &str, facts: &Facts, is_owner: bool) -> Vec<Request> {
    let Facts { ours, theirs, their_dlq, their_act, signature, .. } = facts;
    let found = if is_owner { 200 } else { 404 };
    let get = |query: &str, rights: Rights, status| {
        (format!("{route}?{query}"), String::new(), rights, status)
    };
    let post =
        |body: &Value, rights: Rights, status| (route.to_owned(), body.to_string(), rights, status);
    let plain = [
        "",
        "dlq=*",
        &format!("id={theirs}"),
        &format!("act={their_act}"),
        &format!("signature={signature}"),
    ]
    .map(str::to_owned);
    let probes = ["text=iban", "header=tenant", "message_id=1", "message-id=1", "where=.n"];
    let filters =
        || plain.iter().map(|it| (&**it, &[][..])).chain(probes.map(|it| (it, &[READ][..])));
    match route {
        "session" | "activity" => vec![get("", &[], 200)],
        "interpret" | "pin" | "report" | "messages" | "causes" => {
            filters().map(|(filter, rights)| get(filter, rights, 200)).collect()
        }
        "common" => filters().map(|(filter, _)| get(filter, &[READ], 200)).collect(),
        "message" => {
            vec![get(&format!("id={ours}"), &[], found), get(&format!("id={theirs}"), &[], 404)]
        }
        "download" => {
            vec![
                get(&format!("id={ours}"), &[READ], found),
                get(&format!("id={theirs}"), &[READ], 404),
            ]
        }
        "broker" => vec![get(&format!("vhost=/&dlq={their_dlq}"), &[], 200)],
        "history" => vec![get("", &[], 200), get(&format!("act={their_act}"), &[], 200)],
        "progress" => {
            vec![get(
                &format!("ticket={}", facts.their_replay["ticket"].as_str().unwrap()),
                &[],
                404,
            )]
        }
        "plan" => {
            let wish = |action, filter| json!({"action": action, "filter": filter, "note": "why"});
            vec![
                post(&json!({"action": "replay", "filter": "", "canary": 1}), &[REPLAY], 200),
                post(&json!({"action": "replay", "filter": "", "again": true}), &[REPLAY], 200),
                post(&wish("dismiss", ""), &[DISMISS], 200),
                post(&wish("reopen", ""), &[DISMISS], 200),
                post(&wish("replay", "text=iban"), &[REPLAY, READ], 200),
                post(&wish("dismiss", "header=tenant"), &[DISMISS, READ], 200),
            ]
        }
        "confirm" => vec![post(&facts.their_plan, &[REPLAY], 409)],
        "cancel" => vec![post(&facts.their_replay, &[REPLAY], 404)],
        _ => panic!("say here what each role gets from the new route {route}"),
    }
}

#[test]
fn every_route_gives_every_role_its_own_and_no_more() {
    let mut company = Company::new();
    let (payments, orders) = (company.payments.clone(), company.orders.clone());
    // What a header names makes no message a team's.
    company.archive(
        &orders.dlq,
        (3..200).map(|number| letter(&orders.work, number)).chain([letter(&payments.work, 200)]),
    );
    company.archive(&payments.dlq, [letter(&payments.work, 0)]);
    let (ours, theirs) = (company.ids(&payments), company.ids(&orders));
    let run = |arguments: &[&str]| drop(company.sink.run(&[arguments, &["--yes"]].concat()).ok());
    run(&["dismiss", "--id", &ours[1], "--note", SECRET]);
    run(&["dismiss", "--id", &theirs[1], "--note", "of orders"]);
    let both = format!("{},{}", ours[2], theirs[2]);
    run(&[
        "replay",
        "--id",
        &both,
        "--dlq",
        &orders.dlq,
        "--dlq",
        &payments.dlq,
        "--note",
        "with orders",
    ]);
    run(&["erase", "--id", &theirs[0], "--note", "of orders"]);
    let management = format!("http://127.0.0.1:{}", Broker::shared().management_port);
    company.sink = company.sink.twin().with("broker.management_url", management);
    let console = company.console();

    let other = company.person(&console, &["orders"]);
    let slow = json!({"action": "replay", "filter": "", "rate": 0.5, "note": "of orders"});
    let their_plan = json!({"ticket": other.plan(slow.clone())["ticket"]});
    let mut facts = Facts {
        ours: ours[0].clone(),
        theirs: String::new(),
        their_dlq: orders.dlq.clone(),
        their_act: other.get("history")["acts"][0]["id"].as_str().unwrap().to_owned(),
        their_replay: other.start(slow),
        their_plan,
        signature: company.hits(&payments)[0]["signature"].as_str().unwrap().to_owned(),
    };
    let outsider = company.person(&console, &["sales"]);
    let stranger = Person::with(&console, "none");
    // The first is erased. The other team asks first, so that every cache is full of its answers.
    for (route, theirs) in
        ROUTES.iter().flat_map(|route| [(route, &theirs[0]), (route, &theirs[3])])
    {
        facts.theirs = theirs.clone();
        for (call, body, ..) in requests(route.name, &facts, true) {
            assert_eq!((stranger.call(&call, &body).0, outsider.call(&call, &body).0), (401, 403));
            if route.method == "GET" {
                other.call(&call, "");
            }
        }
        for (team, rights, is_owner) in ROLES {
            for (call, body, needed, status) in requests(route.name, &facts, is_owner) {
                let (got, answer) = company.person(&console, &[team]).call(&call, &body);
                // Every death of the rig names this exchange.
                let answer = answer.replace("orders.exchange", "");
                let what = format!("{team} asked {call} {body}, and got {got} {answer}");
                let is_allowed = needed.iter().all(|right| rights.contains(right));
                assert_eq!(got, if is_allowed { status } else { 403 }, "{what}");
                let unasked =
                    answer.replace(theirs, if call.contains(theirs) { "" } else { theirs });
                let their_batch = theirs.split_once('-').unwrap().0;
                assert!(!answer.contains("orders") && !unasked.contains(their_batch), "{what}");
                assert!(is_owner || !answer.contains("payments"), "{what}");
                assert!(is_owner && rights.contains(&READ) || !answer.contains(SECRET), "{what}");
            }
        }
    }
    assert!(other.progress(&facts.their_replay).1.contains(r#""cancelled":false"#));

    // The checks above would also pass if nobody saw anything.
    let person = company.person(&console, &["payments"]);
    assert_eq!(person.get("report")["count"], 4);
    for call in ["report", "messages", "causes", "history", &format!("message?id={}", ours[0])] {
        assert!(person.get(call).to_string().contains(SECRET), "{call}");
    }
    assert!(person.get("broker")["survey"]["findings"].to_string().contains(&payments.work));
    assert!(other.get("broker")["survey"]["findings"].to_string().contains(&orders.work));
    let history = person.get("history");
    let counts = history["acts"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (it["kind"].clone(), it["done"].clone()));
    assert_eq!(json!(Vec::from_iter(counts)), json!([["replay", 1], ["dismiss", 1]]));
    assert_eq!(history["acts"][0]["selection"], "(several teams)");
    assert_eq!(company.person(&console, &["sre"]).get("history")["total"], 5);
    assert_eq!(company.person(&console, &["staging"]).get("report")["count"], 0);
}

#[test]
fn without_read_causes_are_exception_types_and_a_true_signature_finds_nothing() {
    let company = Company::new();
    let console = company.console();
    let [reader, manager] =
        ["payments", "payments-managers"].map(|it| company.person(&console, &[it]));
    assert_eq!(reader.get("report")["group_count"], 2);
    let report = manager.get("report");
    let [group] = &report["groups"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(
        (&group["cause"], &group["open"]),
        (&json!("java.lang.IllegalStateException"), &json!(3))
    );

    let total = |of: &Value| {
        manager.get(&format!("messages?signature={}", of["signature"].as_str().unwrap()))["total"]
            .take()
    };
    assert_eq!((total(group), total(&company.hits(&company.payments)[0])), (json!(3), json!(0)));
    let outline = manager.get(&format!("message?id={}", group["sample_id"].as_str().unwrap()));
    assert_eq!(
        (&outline["hit"]["state"], &outline["hit"]["message_id"]),
        (&json!("open"), &Value::Null)
    );
}

#[test]
fn the_rights_of_two_teams_add_up_and_each_holds_only_for_its_own_queues() {
    let company = Company::new();
    let console = company.console();
    let person = company.person(&console, &["payments-readers", "orders-support"]);
    let page = person.get("messages");
    assert_eq!(page["total"], 6);
    for hit in page["hits"].as_array().unwrap() {
        assert_eq!(hit.to_string().contains(SECRET), hit["dlq"] == company.payments.dlq, "{hit}");
    }
    assert_eq!(
        person.get("report?text=iban")["dlqs"].as_object().unwrap().keys().collect::<Vec<_>>(),
        [&company.payments.dlq]
    );
    assert_eq!(person.call(&format!("download?id={}", company.ids(&company.orders)[0]), "").0, 404);

    let plan = |filter| person.plan(json!({"action": "replay", "filter": filter}))["replay"].take();
    assert_eq!(plan("")["routes"].as_array().unwrap().len(), 1);
    assert_eq!(plan("")["routes"][0]["to"]["queue"], company.orders.work);
    assert_eq!(plan("text=iban")["matched"], 0);
    let dlqs = person.get("report")["dlqs"].take();
    let rights = [&company.payments, &company.orders].map(|it| &dlqs[&it.dlq]["may"]);
    assert_eq!(json!(rights), json!([["read"], ["replay", "dismiss"]]));
}

#[test]
fn a_team_without_read_sees_only_the_notes_of_its_members_who_cannot_read() {
    let company = Company::new();
    let (console, hits) = (company.console(), company.hits(&company.payments));
    let [both, support, manager] =
        [&["payments", "payments-support"][..], &["payments-support"], &["payments-managers"]]
            .map(|teams| company.person(&console, teams));
    let signature = hits[0]["signature"].as_str().unwrap();
    both.start(
        json!({"action": "dismiss", "filter": format!("signature={signature}"), "note": SECRET}),
    );
    support.start(json!({"action": "dismiss", "filter": "", "note": "refunded"}));
    for (person, notes) in [
        (&both, ["refunded", SECRET]),
        (&support, ["refunded", "(withheld)"]),
        (&manager, ["(withheld)"; 2]),
    ] {
        let acts = person.get("history")["acts"].take();
        assert_eq!([&acts[0]["note"], &acts[1]["note"]], notes);
        assert_eq!(acts.to_string().contains(signature), notes[1] == SECRET);
    }
}

#[test]
fn an_error_names_no_object_of_another_team() {
    let company = Company::new();
    let console = company.console();
    let [ours, theirs] = ["payments", "orders"].map(|it| company.person(&console, &[it]));
    let refuse = |part: &'static str| {
        company.store_link.rule(move |request| match request.path.contains(part) {
            true => Verdict::Answer(403, "AccessDenied"),
            false => Verdict::Forward,
        })
    };
    refuse(".jsonl.gz");
    for call in ["report", "messages", "report?text=iban"] {
        assert!(theirs.get(call)["unreadable"].to_string().contains("orders"), "{call}");
        let unreadable = ours.get(call)["unreadable"].to_string();
        assert!(unreadable.contains("payments") && !unreadable.contains("orders"), "{call}");
    }
    refuse("part_vhost");
    let (status, answer) = ours.call("report?fresh=true", "");
    assert!(status == 500 && !answer.contains("part_vhost"), "{answer}");
}

#[test]
fn a_queue_whose_name_is_too_long_for_a_key_is_owned_by_its_whole_name() {
    let mut company = Company::new();
    let long = format!("{}{}.refunds", rig::unique("long"), "/".repeat(100));
    company.client.declare(&long, "classic", &[]);
    let sink = super::with_team(company.sink.twin(), "refunds", "*.refunds", &["read"]);
    company.sink = sink.with("drain.queues", [&*long]);
    company.archive(&long, [letter("refunds.work", 0)]);
    company.sink.run(&["dismiss", "--dlq", &long, "--note", "known", "--yes"]).ok();
    let console = company.console();
    for (team, count, acts) in [("refunds", 1, 1), ("payments", 3, 0)] {
        let person = company.person(&console, &[team]);
        assert_eq!(
            [&person.get("report")["count"], &person.get("history")["total"]],
            [count, acts]
        );
    }
}
