//! One console for several teams.

mod auditing;
mod behind_a_proxy;
mod issuer;
mod replaying;
mod roles;
mod searching;
mod signing_in;

use rig::wire::{Client, Field, Letter};
use rig::{Broker, ObjectStore, Proxy, Sink, unique, wait_for};
use serde_json::{Value, json};

use super::Console;
use crate::support::sink;
use issuer::{Issuer, trusting, with_team};

const ALL: &[&str] = &["read", "replay", "dismiss"];
/// In every part of a message that only `read` shows.
const SECRET: &str = "SECRET";
const PAGE: (&str, &str) = ("X-Requested-With", "dlq-sink");

/// A team's work queue and its DLQ.
#[derive(Clone)]
struct Queues {
    work: String,
    dlq: String,
}

/// Payments and orders, with three dead letters each, in one archive.
struct Company {
    payments: Queues,
    orders: Queues,
    client: Client,
    sink: Sink,
    store_link: Proxy,
    issuer: Issuer,
}

struct Person<'a> {
    console: &'a Console,
    bearer: String,
}

impl Queues {
    fn declare(client: &mut Client, team: &str) -> Self {
        let stem = unique(&format!("{team}."));
        let queues = Queues { work: format!("{stem}.work"), dlq: format!("{stem}.dlq") };
        [&queues.work, &queues.dlq].iter().for_each(|name| client.declare(name, "classic", &[]));
        queues
    }
}

/// It failed in `origin` an hour ago. Even and odd numbers have two causes of one exception type.
fn letter(origin: &str, number: u32) -> Letter {
    let time = jiff::Timestamp::now().as_second() as u64 - 3600;
    let trouble = ["card", "limit"][number as usize % 2];
    let trace = format!(
        "java.lang.IllegalStateException: {SECRET} {trouble} refused\n\tat a.B.c(B.java:1)"
    );
    Letter::new(format!("{SECRET}-id-{number}"), format!(r#"{{"iban":"{SECRET}","n":{number}}}"#))
        .property("type", format!("{SECRET}.kind"))
        .header("tenant", SECRET)
        .header("x-exception-stacktrace", &*trace)
        .header("x-death", Field::array(&[Field::death(origin, "rejected", time)]))
}

impl Company {
    fn new() -> Self {
        let (broker, issuer) = (Broker::shared(), Issuer::start());
        let mut client = broker.client();
        let [payments, orders] = ["payments", "orders"].map(|it| Queues::declare(&mut client, it));
        let store_link = Proxy::http(ObjectStore::shared().port);
        let mut sink =
            sink().draining(&broker.url(), &[&payments.dlq, &orders.dlq]).in_s3(store_link.port);
        for (name, queues, may) in [
            ("payments", "payments.*", ALL),
            ("payments-readers", "payments.*", &["read"]),
            ("payments-support", "payments.*", &["replay", "dismiss"]),
            ("payments-managers", "payments.*", &[]),
            ("orders", "orders.*", ALL),
            ("orders-support", "orders.*", &["replay", "dismiss"]),
            ("staging", "*", ALL),
            ("sre", "*", ALL),
        ] {
            sink = with_team(sink, name, queues, may);
        }
        let sink = trusting(sink, &issuer.url).with("console.teams.staging.vhosts", ["staging"]);
        let mut company = Company { payments, orders, client, sink, store_link, issuer };
        for Queues { work, dlq } in [&company.payments, &company.orders] {
            company.client.fill(dlq, (0..3).map(|number| letter(work, number)));
        }
        company.sink.drain();
        company
    }

    fn archive(&mut self, dlq: &str, letters: impl IntoIterator<Item = Letter>) {
        self.client.fill(dlq, letters);
        self.sink.drain();
    }

    fn console(&self) -> Console {
        Console::start(&self.sink, &[])
    }

    /// Their account is named after their teams.
    fn person<'a>(&self, console: &'a Console, teams: &[&str]) -> Person<'a> {
        self.named(console, &teams.join("+"), teams)
    }

    fn named<'a>(&self, console: &'a Console, account: &str, teams: &[&str]) -> Person<'a> {
        Person::with(console, &self.issuer.sign(&self.issuer.claims(account, teams)))
    }

    /// Oldest first.
    fn hits(&self, queues: &Queues) -> Vec<Value> {
        self.sink.search(&["--dlq", &queues.dlq])
    }

    fn ids(&self, queues: &Queues) -> Vec<String> {
        self.hits(queues).iter().map(|hit| hit["id"].as_str().unwrap().to_owned()).collect()
    }
}

/// Opens, searches, replays and dismisses in a shared console with the settings of `sink`.
pub fn use_every_right(sink: &Sink, replayed: &str, dismissed: &str) {
    let issuer = Issuer::start();
    let console =
        Console::start(&with_team(trusting(sink.twin(), &issuer.url), "sre", "*", ALL), &[]);
    let person = Person::with(&console, &issuer.sign(&issuer.claims("oncall", &["sre"])));
    let found = person.get(&format!("messages?message_id={replayed}"));
    person.get(&format!("message?id={}", found["hits"][0]["id"].as_str().unwrap()));
    let replay =
        person.start(json!({"action": "replay", "filter": format!("message_id={replayed}")}));
    assert_eq!(person.summary(&replay)["sent"], 1);
    person.start(
        json!({"action": "dismiss", "filter": format!("message_id={dismissed}"), "note": "x"}),
    );
}

/// The overview of a team that has `queues` in the section `main` and may not read, and then the
/// summary of its replay of everything.
pub fn count_and_replay(sink: &Sink, queues: &str) -> [Value; 2] {
    let issuer = Issuer::start();
    let archive = sink.home.join("archive");
    let sink = trusting(sink.twin().with("archive.url", archive.to_str()), &issuer.url);
    let sink = with_team(sink, "support", queues, &["replay"])
        .with("console.teams.support.vhosts", "main");
    let console = Console::start(&sink, &[]);
    let person = Person::with(&console, &issuer.sign(&issuer.claims("oncall", &["support"])));
    [person.get("report"), person.summary(&person.start(json!({"action": "replay", "filter": ""})))]
}

impl<'a> Person<'a> {
    fn with(console: &'a Console, token: &str) -> Self {
        Person { console, bearer: format!("Bearer {token}") }
    }

    fn call(&self, call: &str, body: &str) -> (u16, String) {
        let headers = [("Authorization", &*self.bearer), PAGE];
        let mut response = self.console.send(&format!("/api/{call}"), &headers, body);
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    #[track_caller]
    fn ask(&self, call: &str, body: &str) -> Value {
        let (status, answer) = self.call(call, body);
        assert_eq!(status, 200, "{call}: {answer}");
        serde_json::from_str(&answer).unwrap()
    }

    #[track_caller]
    fn get(&self, call: &str) -> Value {
        self.ask(call, "")
    }

    #[track_caller]
    fn plan(&self, request: Value) -> Value {
        self.ask("plan", &request.to_string())
    }

    /// Plans and confirms. Returns the ticket, as the body of a request.
    #[track_caller]
    fn start(&self, request: Value) -> Value {
        let ticket = json!({"ticket": self.plan(request)["ticket"]});
        self.ask("confirm", &ticket.to_string());
        ticket
    }

    fn progress(&self, ticket: &Value) -> (u16, String) {
        self.call(&format!("progress?ticket={}", ticket["ticket"].as_str().unwrap()), "")
    }

    #[track_caller]
    fn summary(&self, ticket: &Value) -> Value {
        let job = || serde_json::from_str::<Value>(&self.progress(ticket).1).unwrap();
        wait_for("the replay to end", || {
            !job()["summary"].is_null() || !job()["failure"].is_null()
        });
        assert!(job()["failure"].is_null(), "{}", job());
        job()["summary"].take()
    }
}
