//! The real frameworks: a worker fails, its messages are archived, it is fixed, and they are replayed.

use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rig::{Broker, Daemon, Sink, python_with, tool, wait_for};
use serde_json::json;

use super::origin_and_cause;
use crate::service::fixture::{Vhost, project, succeed};
use crate::support::{wait_until_archived, wait_until_listed};

const ORDERS: usize = 3;
const PYTHON_PACKAGES: [&str; 4] =
    ["celery==5.7.0", "kombu==5.7.0", "dramatiq==2.2.1", "pika==1.5.2"];

pub fn python(worker: &str) -> Command {
    let mut command = Command::new(python_with(&PYTHON_PACKAGES));
    command.arg(project("tests/frameworks").join(worker));
    command
}

fn node(worker: &str) -> Command {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| rig::node_project("frameworks/rascal"));
    let mut command = tool("node", "nodejs");
    command.arg(FOLDER.join(worker));
    command
}

fn spring(mode: &str, has_trace: bool) -> Command {
    static JAR: LazyLock<PathBuf> = LazyLock::new(|| {
        let pom = project("tests/frameworks/spring/pom.xml");
        succeed(
            tool("mvn", "maven").args(["--batch-mode", "--quiet", "package", "--file"]).arg(pom),
        );
        project("target/frameworks/spring/worker.jar")
    });
    let mut command = tool("java", "maven");
    command.args([
        "-XX:TieredStopAtLevel=1",
        "-XX:+UseSerialGC",
        &format!("-Dstacktrace={has_trace}"),
    ]);
    command.arg("-jar").arg(&*JAR).arg(mode);
    command
}

struct Trial {
    worker: Box<dyn Fn() -> Command>,
    option: &'static [&'static str],
    queue: &'static str,
    dlq: &'static str,
    /// How often the worker tries a message that has its whole budget.
    attempts: usize,
    cause: &'static str,
}

impl Trial {
    fn new(worker: impl Fn() -> Command + 'static, cause: &'static str) -> Self {
        Trial {
            worker: Box::new(worker),
            option: &[],
            queue: "orders",
            dlq: "orders.dlq",
            attempts: 3,
            cause,
        }
    }

    fn start(&self, vhost: &Vhost, sink: &Sink, state: &str, publish: usize) -> Daemon {
        let mut command = (self.worker)();
        command.arg(vhost.url("guest:guest", Broker::shared().port)).arg(state);
        let worker =
            sink.spawn_command(command.args(["publish", &publish.to_string()]).args(self.option));
        worker.wait_for_log("ready\n");
        worker
    }

    fn run(&self) {
        let mut vhost = Vhost::new();
        let sink = vhost.sink(&[self.dlq]);
        let count =
            |worker: &Daemon, word| worker.log().lines().filter(|it| it.starts_with(word)).count();
        let broken = self.start(&vhost, &sink, "broken", ORDERS);
        let daemon = sink.start();
        wait_until_archived(&daemon, ORDERS as u64);
        let hits = sink.search(&[]);
        assert_eq!(hits.len(), ORDERS);
        assert!(hits.iter().all(|hit| hit["signature"] == hits[0]["signature"]), "{hits:?}");
        // Spring AMQP names no queue, so only the plan can find it.
        let origin = (self.dlq != "orders.error").then_some(self.queue);
        assert_eq!(origin_and_cause(&hits[0]), json!([origin, self.cause]));

        // A replay before the fix gets a whole budget, and its death stops the rest.
        let canary =
            sink.run(&["replay", "--yes", "--canary", "1", "--canary-wait", "60s"]).exits(2);
        assert!(canary.text().contains("1 sent, 1 came back"), "{}", canary.text());
        assert_eq!(count(&broken, "attempt"), (ORDERS + 1) * self.attempts, "{}", broken.log());
        wait_until_listed(&sink, ORDERS + 1);
        let again = sink.search(&["--state", "open"]);
        assert!(again.iter().all(|hit| hit["cause"] == self.cause), "{again:?}");
        let history = sink.run(&["replay", "--history", "--json"]).ok().json_lines();
        let report = sink.run(&["report", "--state", "open", "--json"]).ok().json_lines();
        assert_eq!([&history[0]["came_back"], &report[0]["repeat_deaths"]], [1, 1]);
        broken.kill();

        let audited = vhost.client.ready("audit");
        let fixed = self.start(&vhost, &sink, "fixed", 0);
        // Of the message that died twice, even `--again` sends only the newer dead letter.
        let summary =
            sink.run(&["replay", "--yes", "--again", "--json"]).ok().json_lines().remove(0);
        assert_eq!(
            (&summary["sent"], &summary["skipped"][0]["reason"]),
            (&json!(ORDERS), &json!("superseded"))
        );
        wait_for("the handler to run", || count(&fixed, "handled") == ORDERS);
        for order in 1..=ORDERS {
            assert_eq!(fixed.log().matches(&format!("handled {order}\n")).count(), 1);
        }
        assert_eq!(count(&fixed, "attempt"), ORDERS);
        assert_eq!((vhost.client.ready("audit"), vhost.client.ready(self.queue)), (audited, 0));
        assert_eq!(sink.search(&["--state", "open"]).len(), 0);
    }
}

#[test]
fn celery_with_compression() {
    let trial = Trial::new(|| python("celery_worker.py"), "shop.price_order: JSON body");
    Trial { option: &["gzip"], ..trial }.run();
}

#[test]
fn celery_with_the_recipe() {
    let trial = Trial::new(|| python("celery_worker.py"), "ValueError: no price for order <*>");
    Trial { option: &["recipe"], ..trial }.run();
}

#[test]
fn dramatiq() {
    let trial = Trial::new(|| python("dramatiq_worker.py"), "ValueError: no price for order <*>");
    Trial { dlq: "orders.XQ", ..trial }.run();
}

#[test]
fn rascal_with_immediate_nack() {
    Trial { option: &["immediate"], ..Trial::new(|| node("worker.mjs"), "no price for order <*>") }
        .run();
}

#[test]
fn rascal_with_encryption() {
    let trial = Trial::new(|| node("worker.mjs"), "no price for order <*>");
    Trial { option: &["encrypted"], ..trial }.run();
}

#[test]
fn amqplib_with_the_recipe() {
    Trial {
        attempts: 1,
        ..Trial::new(|| node("amqplib.mjs"), "RangeError: no price for order <*>")
    }
    .run();
}

#[test]
fn spring_amqp() {
    let cause = "java.lang.IllegalStateException: no price for order <*>";
    for (has_trace, cause) in [(false, "no price for order <*>"), (true, cause)] {
        Trial { dlq: "orders.error", ..Trial::new(move || spring("amqp", has_trace), cause) }.run();
    }
}

#[test]
fn spring_cloud_stream() {
    let cause = "java.lang.IllegalStateException: no price for order <*>";
    let trial = Trial::new(|| spring("stream", true), cause);
    Trial { queue: "shop.orders", dlq: "shop.orders.dlq", ..trial }.run();
}
