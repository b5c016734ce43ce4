//! Configuration files, good and bad.

use std::fs;
use std::path::Path;

use dlq_sink::config::{Config, Location};
use rig::Scratch;

use crate::support::sink;

const GOOD: &str = "[broker]\nurl = \"amqp://user:hunter2@127.0.0.1:1/%2f\"\n\
                    [archive]\nurl = \"s3://bucket/a/b\"\nendpoint = \"http://127.0.0.1:1\"\n\
                    [drain]\nqueues = [\"orders.dlq\"]\n";

fn example(name: &str) -> Config {
    Config::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("config").join(name)).unwrap()
}

fn load(text: &str) -> Config {
    let folder = Scratch::new();
    fs::write(folder.join("config.toml"), text).unwrap();
    Config::load(&folder.join("config.toml")).unwrap()
}

#[test]
fn both_examples_load_and_the_full_one_shows_the_real_defaults() {
    let (minimal, full) = (example("minimal.toml"), example("full.toml"));
    let defaults = |config: &Config| {
        let (broker, drain) = (config.broker().unwrap(), config.drain().unwrap());
        let sizes = (broker.frame_max, drain.max_spool_bytes, drain.max_batch_bytes);
        let times = (broker.heartbeat, drain.max_batch_age);
        (sizes, times, drain.delivery_limit, config.archive.checksums, config.replay.clone())
    };
    assert_eq!(defaults(&minimal), defaults(&full));
    let quiet = |config: &Config| (config.alerts.quiet_after, config.alerts.retry_grace);
    assert_eq!(quiet(&minimal), quiet(&full));
    let least = load(&format!("{GOOD}[retry.gateway]\norigin_queues = 'a'\nafter = '1s'"));
    let limits = |config: &Config| {
        let rule = &config.retry.0["gateway"];
        (rule.max_age, rule.canary_wait, rule.rate)
    };
    assert_eq!(limits(&least), limits(&full));
    assert_eq!(full.broker().unwrap().urls.len(), 2);
    let times =
        |config: &Config| (config.sqs["main"].visibility_timeout, config.sqs["main"].empty_after);
    assert_eq!(times(&load(&format!("{GOOD}[sqs.main]"))), times(&full));
}

#[test]
fn a_file_as_people_save_and_type_it_means_the_same() {
    let clean = load(GOOD);
    assert_eq!(clean.archive.url, Location::S3 { bucket: "bucket".into(), prefix: "a/b/".into() });
    let variants = [
        format!("\u{feff}{}", GOOD.replace('\n', "\r\n")),
        GOOD.replace("s3://bucket/a/b", " S3://bucket//a/b/ ").replace("amqp:", "AMQP:"),
        GOOD.replace("/%2f", "/").replace(":1\"\n[d", ":1/\"\n[d"),
        GOOD.replace("/%2f", "").replace("[\"orders.dlq\"]", "'orders.dlq'"),
        format!(
            "{GOOD}max_batch_age = \"2000 MS\"\nmax_batch_bytes = 2097152\nmax_spool_bytes = \"2gib\""
        ),
    ];
    for text in variants {
        let config = load(&text);
        assert_eq!(config.archive, clean.archive, "{text}");
        assert_eq!(config.broker().unwrap(), clean.broker().unwrap(), "{text}");
        assert_eq!(config.drain().unwrap(), clean.drain().unwrap(), "{text}");
    }
}

#[test]
fn a_bad_configuration_exits_78_and_names_the_key_and_the_mend() {
    const RULE: &str = "[retry.a]\norigin_queues = 'a'\n";
    let cases = [
        (GOOD.replace("queues", "queue"), ["unknown key `queue`", "`queues`"]),
        (format!("{GOOD}[drian]"), ["unknown key `drian`", "`drain`"]),
        (GOOD.replace("[\"orders.dlq\"]", "[]"), ["drain.queues", "at least one"]),
        (GOOD.replace("queues = [\"orders.dlq\"]", ""), ["`queues` is missing", "add it"]),
        (format!("{GOOD}delivery_limit = 0"), ["drain.delivery_limit", "from 1 to 7"]),
        (format!("{GOOD}max_batch_age = 5"), ["drain.max_batch_age", "such as \"2s\""]),
        (
            GOOD.replace("[archive]", "frame_max = 100\n[archive]"),
            ["broker.frame_max", "from 8.0 KiB"],
        ),
        (GOOD.replace("amqp:", "http:"), ["broker.url", "amqp://user:password@"]),
        (GOOD.replace("hunter2", "12/hunter2"), ["broker.url", "percent-encode"]),
        (GOOD.replace("%2f\"", "%2f"), ["line 2", "not valid TOML"]),
        (GOOD.replace("[broker]\nurl", "broker"), ["broker", "[broker] section"]),
        (
            GOOD.replace("[archive]", "ca_file = \"ca.pem\"\n[archive]"),
            ["broker.ca_file", "amqps://"],
        ),
        (
            GOOD.replace("amqp:", "amqps:").replace("[archive]", "ca_file = \"no.pem\"\n[archive]"),
            ["broker.ca_file", "PEM"],
        ),
        (GOOD.replace("s3://", "s3:/"), ["archive.url", "s3://bucket/prefix"]),
        (GOOD.replace("s3://", ""), ["archive.endpoint", "is a directory"]),
        (GOOD.replace("http://", ""), ["archive.endpoint", "https://host:port"]),
        (
            GOOD.replace("[drain]", "storage_class = \"glacier\"\n[drain]"),
            ["archive.storage_class", "STANDARD_IA"],
        ),
        (format!("environment = \"../x\"\n{GOOD}"), ["environment", "letters"]),
        (
            format!("{GOOD}[retry]\norigin_queues = ['a']"),
            ["retry.origin_queues", "[retry.gateway]"],
        ),
        (format!("{GOOD}{RULE}"), ["retry.a", "`after` is missing"]),
        (format!("{GOOD}{RULE}after = ['5']"), ["retry.a.after", "with its unit"]),
        (format!("{GOOD}{RULE}after = ['2d']"), ["retry.a.after", "raise max_age"]),
        (
            format!("{GOOD}{RULE}after = '5m'\nexceptions = []"),
            ["retry.a.exceptions", "at least one"],
        ),
        (format!("{GOOD}{RULE}after = '5m'\nreasons = 'nack'"), ["retry.a.reasons", "rejected"]),
        (format!("{GOOD}{RULE}after = '5m'\nrate = 0"), ["retry.a.rate", "0.001 or more"]),
        (format!("{GOOD}[console]\nurl = 'http://a/#token=hunter2'"), ["console.url", "no token"]),
        ("[archive]\nurl = \"dir\"".to_owned(), ["[broker] is missing", "add it"]),
        (String::new(), ["[archive] is missing", "add it"]),
    ];
    let sink = sink();
    for (text, expected) in cases {
        let mut command = sink.command(&["run", "--until-empty"]);
        fs::write(sink.config_file(), &text).unwrap();
        let mut daemon = sink.spawn_command(&mut command);
        assert_eq!(daemon.wait().code(), Some(78), "{text}");
        let log = daemon.log();
        assert!(
            expected.iter().all(|words| log.contains(words)) && !log.contains("hunter2"),
            "{text}\n{log}"
        );
    }
}
