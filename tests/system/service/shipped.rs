//! The files beside the binary: the unit, the package, the alert rules and the IAM policies.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use rig::{Broker, ObjectStore, Proxy, Scratch, Sink, Verdict, on_path};
use serde_json::{Value, json};

use super::fixture::*;
use crate::support::*;

const BINARY: &str = env!("CARGO_BIN_EXE_dlq-sink");

/// From the PATH, or unpacked from Debian's `package` under `target/`, which installs nothing.
fn tool(program: &str, package: &str) -> Command {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(package);
    let unpacked = folder.join("usr/bin").join(program);
    let unpack = || {
        let (scratch, script) = (
            Scratch::new(),
            r#"apt-get update -qq; apt-get download "$0" && dpkg-deb -x ./*.deb "$1""#,
        );
        let mut shell = Command::new("sh");
        shell.current_dir(&*scratch).args(["-c", script, package]).arg(&folder).output().is_ok()
    };
    let found = on_path(program)
        .or_else(|| (unpacked.exists() || unpack() && unpacked.exists()).then(|| unpacked.clone()));
    Command::new(found.unwrap_or_else(|| panic!("Install {program} (Debian's package {package}).")))
}

fn text(path: &str) -> String {
    fs::read_to_string(project(path)).unwrap()
}

pub fn json_file(path: &str) -> Value {
    serde_json::from_str(&text(path)).unwrap()
}

#[test]
fn the_units_are_valid_and_hardened_alike() {
    let scratch = Scratch::new();
    let analyze = |arguments: &[&str], unit: &str| {
        let program = on_path("systemd-analyze").expect("Install systemd, for systemd-analyze.");
        succeed(Command::new(program).args(arguments).arg(scratch.join(unit.replace('@', "@prod"))))
    };
    let units = [
        "dlq-sink@.service",
        "dlq-sink-retry@.service",
        "dlq-sink-ui@.service",
        "dlq-sink-retry@.timer",
    ];
    let sources = units.map(|unit| text(&format!("systemd/{unit}")));
    for (unit, source) in units.iter().zip(&sources) {
        let file = scratch.join(unit.replace('@', "@prod"));
        fs::write(file, source.replace("/usr/bin/dlq-sink", BINARY)).unwrap();
        assert_eq!(analyze(&["verify", "--recursive-errors=no"], unit), "");
    }
    let exposure = |unit: &str| -> f32 {
        let report = analyze(&["security", "--offline=true", "--threshold=15"], unit);
        let (_, overall) = report.split_once("Overall exposure level").unwrap();
        overall.split_whitespace().find_map(|word| word.parse().ok()).unwrap()
    };
    let [daemon, _, console] = [0, 1, 2].map(|index| exposure(units[index]));
    assert!(console <= daemon, "{console} against {daemon}");
    let hardening = |source: &str| {
        let lines = source.lines().skip_while(|line| *line != "LimitCORE=0");
        Vec::from_iter(
            lines.take_while(|line| !line.is_empty() && !line.starts_with('#')).map(str::to_owned),
        )
    };
    assert!(hardening(&sources[0]).len() > 20);
    assert!(sources[1..3].iter().all(|source| hardening(source) == hardening(&sources[0])));
}

#[test]
fn no_two_services_share_a_user_or_a_credential() {
    let mut taken = HashSet::new();
    for service in ["dlq-sink", "dlq-sink-retry", "dlq-sink-ui"] {
        let unit = text(&format!("systemd/{service}@.service"));
        assert!(unit.contains(&format!("\nUser={service}\n")), "{service}");
        assert!(text("systemd/dlq-sink.sysusers").contains(&format!("u {service} ")), "{service}");
        for line in unit.lines().filter(|line| !line.starts_with('#') && !line.contains(".toml")) {
            let file = line.split_once("/etc/dlq-sink/").map(|(_, file)| file.to_owned());
            assert!(file.is_none_or(|file| taken.insert(file)), "{service}: {line}");
        }
    }
    assert_eq!(taken.len(), 12);
}

#[test]
fn an_upgrade_restarts_the_running_services_and_removal_stops_every_unit() {
    // The script runs with functions in place of the programs that would change this machine.
    let calls = |script: &str, arguments: &[&str]| {
        let source = text(&format!("packaging/debian/{script}"))
            .replace("/run/systemd/system", "/")
            .replace("systemd-sysusers", ":");
        let source = format!("systemctl() {{ echo \"$@\"; }}\n{source}");
        succeed(Command::new("sh").args(["-c", &source, script]).args(arguments))
    };
    assert_eq!(calls("postinst", &["configure"]), "daemon-reload\n");
    assert_eq!(
        calls("postinst", &["configure", "0.1.0"]),
        "daemon-reload\ntry-restart dlq-sink@*.service dlq-sink-ui@*.service\n"
    );
    assert_eq!(calls("prerm", &["upgrade"]), "");
    let stopped = calls("prerm", &["remove"]);
    for file in fs::read_dir(project("systemd")).unwrap() {
        let name = file.unwrap().file_name().into_string().unwrap();
        assert_eq!(stopped.contains(&name.replace('@', "@*")), name.contains('@'), "{name}");
    }
}

#[test]
fn the_package_holds_what_a_server_needs_and_its_binary_drains_a_queue() {
    let (scratch, mut script) = (Scratch::new(), Command::new(project("scripts/package")));
    script.env("DPKG_DEB_COMPRESSOR_TYPE", "none").arg(BINARY).arg(&*scratch);
    let package = PathBuf::from(succeed(&mut script).lines().next().unwrap());
    succeed(Command::new("dpkg-deb").arg("--extract").arg(package).arg(&*scratch));
    for file in [
        "lib/systemd/system/dlq-sink@.service",
        "lib/systemd/system/dlq-sink-retry@.service",
        "lib/systemd/system/dlq-sink-retry@.timer",
        "lib/systemd/system/dlq-sink-ui@.service",
        "lib/sysusers.d/dlq-sink.conf",
        "share/doc/dlq-sink/config/oauth2-proxy.cfg",
        "share/doc/dlq-sink/config/iam/console.json",
        "share/doc/dlq-sink/config/minimal.toml",
        "share/man/man1/dlq-sink.1.gz",
        "share/man/man1/dlq-sink-replay.1.gz",
        "share/bash-completion/completions/dlq-sink",
        "share/zsh/vendor-completions/_dlq-sink",
        "share/fish/vendor_completions.d/dlq-sink.fish",
    ] {
        assert!(scratch.join("usr").join(file).metadata().is_ok_and(|f| f.len() > 0), "{file}");
    }

    let mut dlq = Dlq::classic();
    dlq.fill(numbered(0..3));
    let sink =
        Sink::new(scratch.join("usr/bin/dlq-sink")).draining(&Broker::shared().url(), &[&dlq.name]);
    sink.drain();
    assert_single_copies(&sink, 3);
}

#[test]
fn each_alert_fires_when_it_should_and_has_a_runbook_and_the_dashboard_parses() {
    let promtool = |arguments: [&str; 2], file: &Path| {
        succeed(tool("promtool", "prometheus").args(arguments).arg(file))
    };
    promtool(["test", "rules"], &project("config/prometheus/alerts.test.yml"));
    let (tests, runbook) = (text("config/prometheus/alerts.test.yml"), text("docs/operations.md"));
    for (_, alert) in
        text("config/prometheus/alerts.yml").lines().filter_map(|l| l.split_once("- alert: "))
    {
        assert!(tests.contains(&format!("- alertname: {alert}\n")), "{alert} has no test");
        assert!(runbook.contains(&format!("### {alert}\n")), "{alert} has no runbook entry");
    }

    let dashboard = json_file("config/grafana/dashboard.json");
    let rules = items(&dashboard, "panels").flat_map(|panel| items(panel, "targets")).map(|target| {
        json!({"record": "panel", "expr": target["expr"].as_str().unwrap().replace("$__rate_interval", "5m")})
    });
    let (scratch, groups) =
        (Scratch::new(), json!([{"name": "panels", "rules": Vec::from_iter(rules)}]));
    fs::write(scratch.join("panels.yml"), json!({"groups": groups}).to_string()).unwrap();
    promtool(["check", "rules"], &scratch.join("panels.yml"));
}

fn allows(policy: &Value, action: &str, key: &str) -> bool {
    allows_on(policy, action, &format!("arn:aws:s3:::example-dead-letters{key}"))
}

/// Whether the policy allows `action` on `resource`, with nothing that denies it.
pub fn allows_on(policy: &Value, action: &str, resource: &str) -> bool {
    let covers = |patterns: &Value, name: &str| {
        serde_json::from_value::<dlq_sink::config::Patterns>(patterns.clone())
            .unwrap()
            .matches(name)
    };
    let applies = |s: &&Value| covers(&s["Action"], action) && covers(&s["Resource"], resource);
    let mut effects = items(policy, "Statement").filter(applies).map(|s| &s["Effect"]).peekable();
    effects.peek().is_some() && effects.all(|effect| effect == "Allow")
}

#[test]
fn each_iam_policy_covers_the_requests_of_its_job_and_only_the_eraser_may_delete_a_message() {
    let mut vhost = Vhost::new().with_queues(&["orders", "a.dlq"]);
    vhost.client.fill("a.dlq", [failed("m-0", "orders", "TimeoutError"), bulky(1, 5 * MIB)]);
    vhost.client.fill("a.dlq", ["m-2", "m-3"].map(|id| failed(id, "orders", "TimeoutError")));
    let store = Proxy::http(ObjectStore::shared().port);
    let sink = vhost.plain_sink(&["a.dlq"]).in_s3(store.port);
    let jobs: [(&str, &[&[&str]]); 5] = [
        ("daemon", &[&["check"], &["run", "--until-empty"], &["index"]]),
        ("console", &[]),
        (
            "replayer",
            &[
                &["replay", "--message-id=m-0", "--yes"],
                &["dismiss", "--dlq=a.dlq", "--note=x", "--yes"],
            ],
        ),
        ("reader", &[&["search", "card"], &["report"], &["verify"], &["audit"]]),
        ("eraser", &[&["erase", "--message-id=m-1", "--note=x", "--yes"]]),
    ];
    for (job, commands) in jobs {
        let policy = json_file(&format!("config/iam/{job}.json"));
        for kept in ["messages", "blobs", "receipts", "journal", "audit"] {
            let may_delete = job == "eraser" && ["messages", "blobs"].contains(&kept);
            for action in ["s3:DeleteObject", "s3:DeleteObjectVersion"] {
                assert_eq!(allows(&policy, action, &format!("/prod/v1/{kept}/x")), may_delete);
            }
        }
        let may_write = ["daemon", "eraser"].contains(&job);
        assert_eq!(allows(&policy, "s3:PutObject", "/prod/v1/messages/x"), may_write);
        assert_eq!(allows(&policy, "s3:PutObject", "/prod/v1/audit/x"), job == "console");
        assert!(allows(&policy, "s3:GetObject", "/prod/v1/audit/x"));

        let (denials, denied) = std::sync::mpsc::channel();
        store.rule(move |request| {
            let key = request.path.split('?').next().unwrap().split_once("/v1/");
            let resource = key.map(|(_, key)| format!("/prod/v1/{key}")).unwrap_or_default();
            let action = match &*request.method {
                "PUT" => "s3:PutObject",
                "DELETE" if request.path.contains("versionId=") => "s3:DeleteObjectVersion",
                "DELETE" => "s3:DeleteObject",
                _ if request.path.contains("versionId=") => "s3:GetObjectVersion",
                _ if request.path.contains("?versions") => "s3:ListBucketVersions",
                _ if key.is_some() => "s3:GetObject",
                _ => "s3:ListBucket",
            };
            if !allows(&policy, action, &resource) {
                denials.send(format!("{action} {resource}")).unwrap();
            }
            Verdict::Forward
        });
        let before = store.requests().len();
        commands.iter().for_each(|command| drop(sink.run(command).ok()));
        if job == "console" {
            crate::console::shared::use_every_right(&sink, "m-2", "m-3");
        }
        assert!(store.requests().len() > before);
        assert_eq!(denied.try_iter().collect::<Vec<_>>(), [""; 0], "{job}");
    }
}

#[test]
fn the_lifecycle_rule_expires_nothing_before_the_messages_that_need_it() {
    let lifecycle = json_file("config/lifecycle.json");
    let days = |folder: &str| {
        let mut rules = items(&lifecycle, "Rules");
        let rule = rules.find(|rule| rule["Filter"]["Prefix"] == format!("prod/{folder}")).unwrap();
        rule["Expiration"]["Days"].as_u64().unwrap()
    };
    use dlq_sink::archive::keys::{BLOBS, MESSAGES, RECEIPTS};
    assert!([BLOBS, RECEIPTS, "v1/journal/"].iter().all(|folder| days(folder) > days(MESSAGES)));
    assert!(days("v1/index/") <= days(MESSAGES));
    assert_eq!(days("v1/audit/"), days("v1/journal/"));
    // Replaced indexes and probes leave versions and delete markers in a versioned bucket.
    let rule = |prefix: &str| {
        items(&lifecycle, "Rules").find(|it| it["Filter"]["Prefix"] == prefix).unwrap()
    };
    assert_eq!(rule("prod/v1/")["Expiration"]["ExpiredObjectDeleteMarker"], true);
    for prefix in ["prod/v1/index/", "prod/v1/probes/"] {
        assert_eq!(rule(prefix)["NoncurrentVersionExpiration"]["NoncurrentDays"], 1);
    }
}
