//! What the tests share.

use std::collections::BTreeMap;
use std::ops::Range;

use dlq_sink::archive::Archive;

use rig::wire::{Client, Field, Letter};
use rig::{Broker, Daemon, ObjectStore, Proxy, Ran, Sink, noise, unique, wait_for};

pub const MIB: usize = 1 << 20;
pub const MEMORY_LIMIT: u64 = 64_000_000;

pub fn sink() -> Sink {
    Sink::new(env!("CARGO_BIN_EXE_dlq-sink"))
}

/// A sink whose archive is a copy of that folder of `tests/fixtures`.
pub fn copy_of(fixture: &str) -> Sink {
    let (sink, fixtures) = (sink(), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures"));
    let mut copy = std::process::Command::new("cp");
    copy.arg("-R").arg(format!("{fixtures}/{fixture}")).arg(sink.home.join("archive"));
    assert!(copy.status().unwrap().success());
    sink
}

/// The library's view of a sink that archives to its default directory.
pub fn archive_of(sink: &Sink) -> Archive {
    archive_at(&sink.home.join("archive"))
}

pub fn archive_at(folder: &std::path::Path) -> Archive {
    Archive::open(&serde_json::from_value(serde_json::json!({"url": folder})).unwrap()).unwrap()
}

/// For a test's fixture that has a sink.
pub trait Replaying {
    fn sink(&self) -> &Sink;

    fn replay(&self, arguments: &[&str]) -> Ran {
        self.sink().run(&[&["replay", "--yes"], arguments].concat())
    }

    /// The reason and the text of the one group that a replay holds back.
    #[track_caller]
    fn held_back(&self, arguments: &[&str]) -> (String, String) {
        let summary =
            self.replay(&[arguments, &["--json"]].concat()).exits(2).json_lines().remove(0);
        let [group] = &summary["skipped"].as_array().unwrap()[..] else { panic!("{summary}") };
        (group["reason"].as_str().unwrap().into(), format!("{} {}", group["cause"], group["mend"]))
    }
}

/// A new dead-letter queue.
pub struct Dlq {
    pub name: String,
    pub client: Client,
    url: String,
}

impl Dlq {
    pub fn classic() -> Self {
        Dlq::on(Broker::shared(), "classic", &[])
    }

    /// With the broker's default delivery limit.
    pub fn quorum() -> Self {
        Dlq::on(Broker::shared(), "quorum", &[])
    }

    pub fn on(broker: &Broker, kind: &str, arguments: &[(&str, Field)]) -> Self {
        let (name, mut client) = (unique("orders") + ".dlq", broker.client());
        client.declare(&name, kind, arguments);
        Dlq { name, client, url: broker.url() }
    }

    pub fn fill(&mut self, letters: impl IntoIterator<Item = Letter>) {
        self.client.fill(&self.name, letters);
    }

    /// Sends letters through a new work queue, whose consumer rejects them. Returns its name.
    pub fn reject(&mut self, kind: &str, letters: &[Letter]) -> String {
        let [work, exchange, dlx] = ["work", "orders", "dlx"].map(unique);
        let (client, before) = (&mut self.client, self.name.as_str());
        client.declare(&work, kind, &[("x-dead-letter-exchange", dlx.as_str().into())]);
        for (exchange, queue) in [(&exchange, work.as_str()), (&dlx, before)] {
            client.declare_exchange(exchange, "fanout");
            client.bind(queue, exchange, "");
        }
        for letter in letters {
            client.publish(
                &exchange,
                &letter.routing_key,
                &letter.properties.encode(),
                &letter.body,
            );
            client.confirm();
            let tag = client.get(&work).unwrap().tag;
            client.reject(tag);
        }
        work
    }

    pub fn ready(&mut self) -> u64 {
        self.client.ready(&self.name)
    }

    #[track_caller]
    pub fn wait_until_ready(&mut self, count: u64) {
        self.client.wait_until_ready(&self.name, count);
    }

    #[track_caller]
    pub fn wait_for_consumers(&mut self, count: u64) {
        wait_for("the number of consumers", || self.client.consumers(&self.name) == count);
    }

    /// Drains this queue into a directory.
    pub fn sink(&self) -> Sink {
        sink().draining(&self.url, &[&self.name])
    }

    pub fn s3_sink(&self) -> Sink {
        self.sink().in_s3(ObjectStore::shared().port)
    }

    /// Drains this queue into S3, over a link that the test controls.
    pub fn faulty_s3_sink(&self) -> (Sink, Proxy) {
        let link = Proxy::http(ObjectStore::shared().port);
        (self.sink().in_s3(link.port), link)
    }
}

/// Small messages whose ids are `m-<number>`.
pub fn numbered(numbers: Range<u32>) -> impl Iterator<Item = Letter> {
    numbers.map(|number| Letter::new(format!("m-{number}"), format!(r#"{{"order":{number}}}"#)))
}

/// A message `m-<number>` that does not compress.
pub fn bulky(number: u32, size: usize) -> Letter {
    Letter::new(format!("m-{number}"), noise(number.into(), size))
}

/// How many times `search` lists each message id.
pub fn listed(sink: &Sink) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for hit in sink.search(&[]) {
        *counts.entry(hit["message_id"].as_str().unwrap().to_owned()).or_default() += 1;
    }
    counts
}

pub fn hit(sink: &Sink, message_id: &str) -> serde_json::Value {
    sink.search(&[]).into_iter().find(|hit| hit["message_id"] == message_id).unwrap()
}

/// `search` lists `m-0` to `m-<count - 1>` once each and nothing else, and `verify` is content.
#[track_caller]
pub fn assert_each_once(sink: &Sink, count: u32) {
    let mut listed = listed(sink);
    let ids = (0..count).map(|number| format!("m-{number}"));
    let wrong: Vec<_> =
        ids.map(|id| (listed.remove(&id), id)).filter(|(n, _)| *n != Some(1)).collect();
    assert!(
        wrong.is_empty(),
        "{} not listed once: {:?}",
        wrong.len(),
        &wrong[..wrong.len().min(9)]
    );
    assert!(listed.is_empty(), "unexpected: {listed:?}");
    sink.run(&["verify"]).ok();
}

/// Also that none was stored twice.
#[track_caller]
pub fn assert_single_copies(sink: &Sink, count: u32) {
    assert_each_once(sink, count);
    assert!(sink.search(&[]).iter().all(|hit| hit["copies"] == 1), "a message was stored twice");
}

#[track_caller]
pub fn wait_until_archived(daemon: &Daemon, count: u64) {
    wait_for(&format!("{count} archived messages"), || daemon.archived() >= count);
}

#[track_caller]
pub fn wait_until_listed(sink: &Sink, count: usize) {
    let lines = || sink.run(&["search", "--json"]).stdout.split(|&byte| byte == b'\n').count() - 1;
    wait_for(&format!("{count} listed messages"), || lines() >= count);
}

/// The size of each object in the spool.
pub fn spooled(sink: &Sink) -> Vec<u64> {
    let files =
        sink.files("spool").into_iter().filter(|file| file.parent().unwrap().ends_with("objects"));
    files.filter_map(|file| Some(file.metadata().ok()?.len())).collect()
}

/// The connection stayed up, and no channel was closed on us.
#[track_caller]
pub fn assert_undisturbed(log: &str) {
    assert_eq!(log.matches("connected to the broker").count(), 1, "{log}");
    let mut trouble = log.lines().filter(|line| line.contains("WARN") || line.contains("ERROR"));
    assert!(trouble.all(|line| line.contains("new failure signature")), "{log}");
}

/// Runs `test` with the shared store's port, in a child process that has the store's credentials:
/// the SDK takes them from the environment, which threads cannot safely change.
pub fn with_s3_credentials(test: impl FnOnce(u16)) {
    const PORT: &str = "DLQ_SINK_TEST_S3_PORT";
    if let Ok(port) = std::env::var(PORT) {
        return test(port.parse().unwrap());
    }
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env_clear()
        .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
        .envs(ObjectStore::ENVIRONMENT)
        .env(PORT, ObjectStore::shared().port.to_string())
        .output();
    let report = String::from_utf8(child.unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}
