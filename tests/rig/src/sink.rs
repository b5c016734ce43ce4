//! The dlq-sink binary with a configuration and a spool of its own, run as a user would run it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::process::{Process, Scratch};
use crate::store::{BUCKET, ObjectStore};
use crate::{unique, wait_for};

pub struct Sink {
    binary: PathBuf,
    /// Section, key, value; the top level is the section `""`.
    settings: BTreeMap<String, BTreeMap<String, Value>>,
    pub environment: BTreeMap<String, String>,
    pub home: Scratch,
}

/// A finished command.
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

/// A running `dlq-sink`. Its log is printed if the test fails.
pub struct Daemon {
    process: Process,
    log: PathBuf,
}

impl Sink {
    /// Archives to the directory `archive` in its home, until told otherwise.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let environment = ObjectStore::ENVIRONMENT.map(|(name, value)| (name.into(), value.into()));
        let (binary, home) = (binary.into(), Scratch::new());
        let sink =
            Sink { binary, settings: BTreeMap::new(), environment: environment.into(), home };
        sink.with("environment", "test").with("archive.url", "archive")
    }

    /// The same settings with another home, as on a second machine.
    pub fn twin(&self) -> Self {
        let (settings, environment) = (self.settings.clone(), self.environment.clone());
        Sink { binary: self.binary.clone(), settings, environment, home: Scratch::new() }
    }

    pub fn draining(self, broker_url: &str, queues: &[&str]) -> Self {
        self.with("broker.url", broker_url)
            .with("drain.queues", queues)
            .with("drain.spool_dir", "spool")
    }

    /// In the section `[kafka.main]`.
    pub fn draining_kafka(self, bootstrap: &str, topics: &[&str], group: &str) -> Self {
        self.with("kafka.main.bootstrap", Vec::from_iter(bootstrap.split(',')))
            .with("kafka.main.topics", topics)
            .with("kafka.main.group", group)
            .with("drain.spool_dir", "spool")
    }

    /// In the section `[sqs.main]`. The test server's counts are exact, so it need not wait to trust them.
    pub fn draining_sqs(self, endpoint: &str, queues: &[&str]) -> Self {
        self.with("sqs.main.endpoint", endpoint)
            .with("sqs.main.queues", queues)
            .with("sqs.main.empty_after", "0s")
            .with("drain.spool_dir", "spool")
    }

    /// One of librdkafka's, in the section `[kafka.main]`.
    pub fn with_kafka_option(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.settings
            .entry("kafka.main.options".to_owned())
            .or_default()
            .insert(format!("{name:?}"), value.into());
        self
    }

    /// Archives under a new prefix in the S3 server at `port`.
    pub fn in_s3(self, port: u16) -> Self {
        self.with("archive.url", format!("s3://{BUCKET}/{}", unique("test"))).via(port)
    }

    pub fn via(self, port: u16) -> Self {
        self.with("archive.endpoint", format!("http://127.0.0.1:{port}"))
    }

    /// `key` is `section.name`. JSON's strings, numbers and arrays are valid TOML.
    pub fn with(mut self, key: &str, value: impl Into<Value>) -> Self {
        let (section, name) = key.rsplit_once('.').unwrap_or(("", key));
        self.settings.entry(section.to_owned()).or_default().insert(name.to_owned(), value.into());
        self
    }

    pub fn with_variable(mut self, name: &str, value: &str) -> Self {
        self.environment.insert(name.to_owned(), value.to_owned());
        self
    }

    /// Writes the configuration file as it now stands.
    pub fn config_file(&self) -> PathBuf {
        let mut text = String::new();
        for (section, settings) in &self.settings {
            if !section.is_empty() {
                text += &format!("[{section}]\n");
            }
            text.extend(settings.iter().map(|(name, value)| format!("{name} = {value}\n")));
        }
        let (draft, file) = (self.home.join(unique("draft")), self.home.join("dlq-sink.toml"));
        fs::write(&draft, text).and_then(|()| fs::rename(&draft, &file)).unwrap();
        file
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        command.env_clear().env("HOME", &*self.home).envs(&self.environment).stdin(Stdio::null());
        command.current_dir(&*self.home).args(arguments).arg("--config").arg(self.config_file());
        command
    }

    pub fn run(&self, arguments: &[&str]) -> Ran {
        let output = self.command(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        Ran { code: output.status.code(), stdout: output.stdout, stderr }
    }

    pub fn spawn(&self, arguments: &[&str]) -> Daemon {
        self.spawn_command(&mut self.command(arguments))
    }

    pub fn spawn_command(&self, command: &mut Command) -> Daemon {
        let log = self.home.join(unique("log"));
        Daemon { process: Process::spawn(command, &log), log }
    }

    pub fn start(&self) -> Daemon {
        self.spawn(&["run", "--log-format", "json"])
    }

    /// `run --until-empty`, which must succeed. Returns the log.
    #[track_caller]
    pub fn drain(&self) -> String {
        let mut daemon = self.spawn(&["run", "--until-empty"]);
        assert_eq!(daemon.wait().code(), Some(0));
        daemon.log()
    }

    /// `search --json`, which must be complete.
    #[track_caller]
    pub fn search(&self, arguments: &[&str]) -> Vec<Value> {
        let ran = self.run(&[&["search", "--json"], arguments].concat());
        assert_eq!(ran.code, Some(i32::from(ran.stdout.is_empty())), "{}", ran.stderr);
        ran.json_lines()
    }

    #[track_caller]
    pub fn body(&self, id: &Value) -> Vec<u8> {
        self.run(&["show", id.as_str().unwrap(), "--body"]).ok().stdout
    }

    #[track_caller]
    pub fn show(&self, id: &Value) -> Value {
        self.run(&["show", id.as_str().unwrap(), "--json"]).ok().json_lines().remove(0)
    }

    /// Every file below `folder` in its home, sorted.
    pub fn files(&self, folder: &str) -> Vec<PathBuf> {
        fn walk(path: &Path) -> Vec<PathBuf> {
            match fs::read_dir(path) {
                Ok(entries) => entries.flatten().flat_map(|entry| walk(&entry.path())).collect(),
                Err(_) => Vec::from_iter(path.is_file().then(|| path.to_owned())),
            }
        }
        let mut files = walk(&self.home.join(folder));
        files.sort();
        files
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        let shown = String::from_utf8_lossy(&self.stdout[..self.stdout.len().min(2000)]);
        assert_eq!(self.code, Some(code), "{shown}\n{}", self.stderr);
        self
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

impl Daemon {
    pub fn pid(&self) -> u32 {
        self.process.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn wait_for_log(&self, text: &str) {
        wait_for(&format!("{text:?} in the log"), || self.log().contains(text));
    }

    /// Messages that its JSON log says it archived, copies included.
    pub fn archived(&self) -> u64 {
        let log = self.log();
        let lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        let archived = lines.filter(|line| line["message"] == "archived");
        archived.map(|line| line["messages"].as_u64().unwrap()).sum()
    }

    /// `name` is `TERM`, `INT`, `HUP`, `USR1` or `KILL`.
    pub fn signal(&self, name: &str) {
        let signal = match name {
            "TERM" => Signal::TERM,
            "INT" => Signal::INT,
            "HUP" => Signal::HUP,
            "USR1" => Signal::USR1,
            "KILL" => Signal::KILL,
            other => panic!("unknown signal {other}"),
        };
        kill_process(Pid::from_child(&self.process.child), signal).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.child.try_wait().unwrap().is_some()
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("dlq-sink to end", || self.has_ended());
        self.process.child.wait().unwrap()
    }

    /// SIGTERM, after which it must exit 0. Returns the log.
    #[track_caller]
    pub fn stop(mut self) -> String {
        self.signal("TERM");
        assert_eq!(self.wait().code(), Some(0));
        self.log()
    }

    /// `kill -9`
    pub fn kill(mut self) {
        self.process.child.kill().unwrap();
    }

    /// The most memory that it has had resident, in bytes. The code of a debug build is several
    /// times that of a release, so it counts for no more than a release's would.
    pub fn peak_memory(&self) -> u64 {
        self.peak_memory_if_running().unwrap()
    }

    pub fn peak_memory_if_running(&self) -> Option<u64> {
        const RELEASE_CODE_BYTES: u64 = 16_000_000;
        let debug_code = self.status("RssFile")?.saturating_sub(RELEASE_CODE_BYTES);
        Some(self.status("VmHWM")? - if cfg!(debug_assertions) { debug_code } else { 0 })
    }

    /// A field of `/proc/PID/status`, in bytes.
    pub fn memory(&self, field: &str) -> u64 {
        self.status(field).unwrap()
    }

    /// A process that has ended has no memory.
    fn status(&self, field: &str) -> Option<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field))?;
        Some(line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap() * 1024)
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let tail = log.lines().skip(log.lines().count().saturating_sub(40));
            eprintln!("The end of dlq-sink's log:\n{}", tail.collect::<Vec<_>>().join("\n"));
        }
    }
}
