//! `check` tries what `run` needs; secrets, permissions and the configuration's whereabouts.

use std::fs;
use std::process::Command;

use rig::{Broker, ObjectStore, Proxy, Sink, Verdict, free_port};
use serde_json::Value;

use super::fixture::*;
use crate::support::{numbered, sink};

fn as_user(vhost: &Vhost, login: &str, queues: &[&str]) -> Sink {
    vhost.sink(queues).with("broker.url", vhost.url(login, Broker::shared().port))
}

#[test]
fn check_lists_the_queues_and_touches_no_message() {
    let mut vhost = Vhost::new().with_queues(&["classic.dlq"]);
    // The first return would delete this one's message.
    vhost.client.declare("quorum.dlq", "quorum", &[("x-delivery-limit", 0.into())]);
    let queues = ["classic.dlq", "quorum.dlq"];
    queues.iter().for_each(|queue| vhost.client.fill(queue, numbered(0..2)));
    let sink = vhost.plain_sink(&queues).in_s3(ObjectStore::shared().port);

    let ran = sink.run(&["check"]).ok();
    for line in ["classic.dlq in", ": 2 messages", "takes writes, lists and reads", "0 problems"] {
        assert!(ran.text().contains(line), "{}", ran.text());
    }
    assert!(!sink.home.join("spool").exists());
    assert_eq!(queues.map(|queue| vhost.client.ready(queue)), [2, 2]);
}

#[test]
fn check_names_each_thing_that_would_stop_run() {
    let mut vhost = Vhost::new().with_queues(&["ours.dlq", "theirs.dlq"]);
    vhost.client.declare("ours.log", "stream", &[]);
    let user = vhost.reader("monitoring", "^ours");
    let store = Proxy::http(ObjectStore::shared().port);
    store.rule(|request| match request.path.contains("list-type") {
        true => Verdict::Answer(403, "AccessDenied"),
        false => Verdict::Forward,
    });
    let queues = ["ours.dlq", "ours.log", "ours.typo", "theirs.dlq"];
    let sink = as_user(&vhost, &format!("{user}:hunter2"), &queues).in_s3(store.port);
    fs::write(sink.home.join("spool"), "a file").unwrap();

    let report = check(&sink);
    let problems: Vec<_> =
        items(&report, "queues").map(|queue| queue["problem"].to_string()).collect();
    for (problem, expected) in
        problems.iter().zip(["null", "stream", "declare it", "read permission"])
    {
        assert!(problem.contains(expected), "{report}");
    }
    let failed = |report: &Value| -> Vec<_> {
        items(report, "probes")
            .filter(|probe| probe["ok"] == false)
            .map(|p| p["subject"].clone())
            .collect()
    };
    assert_eq!((problems.len(), failed(&report)), (4, vec!["archive".into(), "spool".into()]));

    let locked_out = as_user(&vhost, &format!("{user}:hunter3"), &["ours.dlq"]);
    assert_eq!(failed(&check(&locked_out)), ["management", "broker"]);
    assert!(!locked_out.run(&["check"]).exits(1).text().contains("hunter"));
}

#[test]
fn the_password_comes_from_a_file_a_credential_or_a_variable_and_readers_need_none() {
    let vhost = Vhost::new().with_queues(&["a.dlq"]);
    let user = vhost.reader("monitoring", "dlq");
    let sink = as_user(&vhost, &user, &["*.dlq"]).with("broker.password_file", "password");
    assert!(sink.run(&["run"]).exits(78).stderr.contains("broker.password_file"));
    fs::create_dir(sink.home.join("archive")).unwrap();
    sink.run(&["search"]).exits(1);

    fs::write(sink.home.join("password"), "\u{feff}hunter2\r\n").unwrap();
    // This is what the unit supplies for a credential that has no file.
    fs::write(sink.home.join("broker-password"), "\n").unwrap();
    let home = sink.home.to_str().unwrap().to_owned();
    let sink = sink.with_variable("CREDENTIALS_DIRECTORY", &home);
    sink.run(&["check"]).ok();

    fs::rename(sink.home.join("password"), sink.home.join("broker-password")).unwrap();
    sink.run(&["check"]).ok();
    fs::write(sink.home.join("broker-password"), "stale").unwrap();
    sink.run(&["check"]).exits(1);
    assert!(!sink.with_variable("DLQ_SINK_BROKER_PASSWORD", "hunter2").drain().contains("hunter2"));
}

#[test]
fn root_leaves_nothing_in_the_spool_of_the_service() {
    let vhost = Vhost::new().with_queues(&["a.dlq"]);
    let sink = vhost.plain_sink(&["a.dlq"]).with("drain.spool_dir", "theirs");
    let slot = sink.home.join("theirs/slot-0");
    fs::create_dir_all(&slot).unwrap();
    // Only root can give a folder away, and only root can do this harm.
    if std::os::unix::fs::chown(&slot, Some(64_999), None).is_ok() {
        assert!(sink.run(&["run", "--until-empty"]).exits(2).stderr.contains("sudo -u '#64999'"));
        assert_eq!(fs::read_dir(&slot).unwrap().count(), 0);
    }
}

#[test]
fn the_configuration_is_found_in_the_usual_places() {
    let (sink, places) =
        (sink(), ["dlq-sink.toml", ".config/dlq-sink/dlq-sink.toml", "named.toml"]);
    let complaint = |variable: Option<&str>| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_dlq-sink"));
        command.env_clear().env("HOME", &*sink.home).current_dir(&*sink.home).arg("verify");
        let output = command.envs(variable.map(|file| ("DLQ_SINK_CONFIG", file))).output().unwrap();
        assert_eq!(output.status.code(), Some(78));
        String::from_utf8(output.stderr).unwrap()
    };
    fs::create_dir_all(sink.home.join(".config/dlq-sink")).unwrap();
    for (number, place) in places.iter().enumerate() {
        fs::write(sink.home.join(place), format!("marker{number} = 1")).unwrap();
    }
    assert!(complaint(Some("named.toml")).contains("marker2"));
    assert!(complaint(None).contains("marker0"));
    fs::remove_file(sink.home.join(places[0])).unwrap();
    assert!(complaint(None).contains("marker1"));
}

#[test]
fn a_bad_setting_of_the_service_exits_78_and_shows_no_secret() {
    let base = || sink().draining(&Broker::url_at(free_port()), &["a.dlq"]);
    let cases: [(&str, Value, &str); 8] = [
        ("drain.queues", "*.dlq".into(), "needs broker.management_url"),
        ("drain.queues", "*.*".into(), "would empty any queue"),
        ("drain.vhosts.\"/\".queues", "b.dlq".into(), "keep one"),
        ("broker.management_url", "http://user:12/hunter2@127.0.0.1".into(), "percent-encode"),
        ("metrics.listen", 9419.into(), "metrics.listen: write an IP address"),
        ("alerts.webhook_url", "127.0.0.1/hunter2".into(), "alerts.webhook_url: write it as"),
        ("alerts.routes", "http://127.0.0.1/hunter2".into(), "alerts.routes"),
        ("alerts.routes.team.queues", "a.*".into(), "alerts.routes.team: add webhook_url"),
    ];
    for (key, value, mend) in cases {
        let complaint = base().with(key, value).run(&["check"]).exits(78).stderr;
        assert!(complaint.contains(mend) && !complaint.contains("hunter2"), "{complaint}");
    }
}

#[test]
fn the_shipped_permissions_are_enough_to_drain_and_to_replay() {
    let mut vhost = Vhost::new().with_queues(&["orders", "orders.dlq"]);
    vhost.client.fill("orders.dlq", [failed("m-1", "orders", "TimeoutError")]);
    let url_for = |job: &str, queues: &str| {
        let (user, mut shell) = (vhost.reader("", "^$"), Broker::shared().command("sh"));
        succeed(shell.arg(project("config/rabbitmq-permissions.sh")).args([
            job,
            &user,
            &vhost.name,
            queues,
        ]));
        vhost.url(&format!("{user}:hunter2"), Broker::shared().port)
    };
    let sink = vhost.sink(&["*.dlq"]).with("broker.url", url_for("daemon", r"\.dlq$"));
    sink.drain();
    sink.with("broker.url", url_for("replayer", "^orders$")).run(&["replay", "--yes"]).ok();
    assert_eq!(["orders", "orders.dlq"].map(|queue| vhost.client.ready(queue)), [1, 0]);
}
