//! Tests the login and the permissions, and finds the dead-letter topics that lose records.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::time::Duration;

use super::Cluster;
use super::admin::{Admin, TopicSettings};
use super::ffi::{self, Error};
use super::groups::Groups;
use crate::check::{Finding, Kind, Note, PassedOver, Probe, QueueReport, Survey};
use crate::message::SourceKind;
use crate::message::origin::queue_names::is_dead_end;
use crate::shell;

/// A daemon that stops on a Friday evening must not lose anything by Monday.
const MIN_RETENTION: Duration = Duration::from_secs(3 * 86_400);
const ADVISED_RETENTION_MS: &str = "604800000";
/// For the failure's headers, with their stack trace.
const HEADROOM_BYTES: u64 = 128 << 10;

struct Examination<'a> {
    cluster: &'a Cluster,
    admin: Admin,
    topics: BTreeSet<String>,
    survey: &'a mut Survey,
}

/// It only reads.
pub fn examine(cluster: &Cluster, survey: &mut Survey) {
    let listed = Admin::connect(cluster).and_then(|admin| Ok((admin.topics()?, admin)));
    let (name, address) = (&cluster.name, cluster.address());
    let detail = match &listed {
        Ok((topics, _)) => Ok(format!("kafka.{name} at {address} shows {} topics", topics.len())),
        Err(error) => Err(format!("cannot reach kafka.{name} at {address}: {error}")),
    };
    survey.probes.push(Probe::new("kafka", detail));
    match listed {
        Ok((topics, admin)) => {
            Examination { cluster, admin, topics: topics.into_iter().collect(), survey }.run()
        }
        Err(_) => survey.unreached.push(SourceKind::Kafka.locate(name)),
    }
}

impl Examination<'_> {
    fn run(mut self) {
        let config = &self.cluster.config;
        if !config.topics.is_empty() {
            self.try_group();
        }
        let matched = self.topics.iter().filter(|topic| config.topics.matches(topic)).cloned();
        for topic in BTreeSet::from_iter(config.topics.names().map(str::to_owned).chain(matched)) {
            let mut report = QueueReport {
                protocol: None,
                source: SourceKind::Kafka,
                vhost: self.cluster.name.clone(),
                name: topic.clone(),
                kind: Some("topic".to_owned()),
                messages: None,
                consumers: None,
                passed_over: (!config.selects(&topic)).then_some(PassedOver::Excluded),
                problem: None,
            };
            if report.passed_over.is_none() {
                match self.try_topic(&topic) {
                    Ok(lag) => report.messages = Some(lag),
                    Err(problem) => report.problem = Some(problem),
                }
            }
            self.survey.queues.push(report);
        }
        self.examine_dead_letter_topics();
    }

    fn try_group(&mut self) {
        let group = &self.cluster.config.group;
        let described =
            self.admin.ask(|client, timeout| ffi::describe_group(client, group, timeout));
        let is_forbidden =
            described.map_or_else(|error| error.is_forbidden(), |it| it.may_read == Some(false));
        if is_forbidden {
            self.survey.probes.push(Probe::new(
                "kafka",
                Err(format!("this user needs Read on the group {group}")),
            ));
        }
    }

    /// Returns the lag.
    fn try_topic(&self, topic: &str) -> Result<u64, String> {
        let forbidden = || "this user needs Read on the topic".to_owned();
        let explain = |error: Error| match error {
            _ if error.is_missing() => "the topic does not exist".to_owned(),
            _ => error.text,
        };
        match self.admin.describe(topic) {
            Ok(described) if described.may_read == Some(false) => Err(forbidden()),
            Err(error) if error.is_forbidden() => Err(forbidden()),
            described => Ok(described
                .and_then(|_| self.admin.state(topic, &self.cluster.config.group))
                .map_err(explain)?
                .lag()),
        }
    }

    fn examine_dead_letter_topics(&mut self) {
        let config = &self.cluster.config;
        let groups = LazyCell::new(|| Groups::read(&self.admin));
        let (mut findings, mut notes) = (Vec::new(), Vec::new());
        for topic in self.topics.iter().filter(|topic| !topic.starts_with("__")) {
            let is_drained = config.selects(topic);
            if !is_drained && (!is_dead_end(topic.as_bytes()) || config.exclude.matches(topic)) {
                continue;
            }
            let mut note = |text: &str| {
                notes.push(Note {
                    vhost: self.cluster.name.clone(),
                    queue: topic.clone(),
                    text: text.to_owned(),
                })
            };
            match (!is_drained).then(|| {
                groups
                    .as_ref()
                    .map(|groups| groups.reading(topic).any(|group| group != config.group))
            }) {
                // It belongs to an application or another sink.
                Some(Ok(true)) => continue,
                Some(Ok(false)) => findings.push(self.undrained(topic)),
                Some(Err(_)) => note(
                    "it is not drained here, and this user cannot list the groups that might read it",
                ),
                None => {}
            }
            match self.admin.settings(topic) {
                Ok(settings) => findings.extend(self.examine_settings(topic, &settings)),
                Err(_) => {
                    note("its settings were not examined; that needs DescribeConfigs on the topic")
                }
            }
        }
        self.survey.findings.extend(findings);
        self.survey.notes.extend(notes);
    }

    fn undrained(&self, topic: &str) -> Finding {
        let name = &self.cluster.name;
        let cause = format!(
            "it is named like a dead-letter topic and no group reads it, so retention will delete its records. \
             Add it to kafka.{name}.topics, or to kafka.{name}.exclude if that is intended"
        );
        self.finding(Kind::UndrainedDlq, topic, cause, None)
    }

    fn examine_settings(&self, topic: &str, settings: &TopicSettings) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut add =
            |kind, cause, setting| findings.push(self.finding(kind, topic, cause, Some(setting)));
        if settings.is_compacted() {
            let cause = "it is compacted, so it keeps only the last dead letter of each key, and refuses one without a key";
            add(Kind::CompactedDlq, cause.to_owned(), "cleanup.policy=delete".to_owned());
        }
        if let Some(retention) = settings.retention().filter(|it| *it < MIN_RETENTION) {
            let kept = jiff::SignedDuration::try_from(retention).unwrap_or_default();
            let cause = format!(
                "it keeps records for only {kept:#}, so they are lost if the daemon is away for longer. The command sets 7 days"
            );
            add(Kind::ShortRetention, cause, format!("retention.ms={ADVISED_RETENTION_MS}"));
        }
        let source_limit =
            |source| Some((source, self.admin.settings(source).ok()?.max_message_bytes()?));
        if let Some(limit) = settings.max_message_bytes()
            && let Some((source, theirs)) =
                self.source_of(topic).and_then(source_limit).filter(|it| it.1 > limit)
        {
            let cause = format!(
                "it takes records of up to {limit} bytes and {source} takes {theirs}, so a large record cannot be dead-lettered"
            );
            add(
                Kind::SmallSizeLimit,
                cause,
                format!("max.message.bytes={}", theirs + HEADROOM_BYTES),
            );
        }
        findings
    }

    /// The topic with the longest name that the dead-letter topic's extends, as in `orders-dlt`,
    /// `dlq.orders` and `error.orders.billing`.
    fn source_of(&self, dlt: &str) -> Option<&str> {
        let separators = ['.', '-', '_'];
        let unprefixed =
            dlt.split_once(separators).filter(|it| is_dead_end(it.0.as_bytes())).map(|it| it.1);
        let name = unprefixed.unwrap_or(dlt);
        let ends = name.rmatch_indices(separators).map(|(at, _)| &name[..at]);
        unprefixed
            .into_iter()
            .chain(ends)
            .find_map(|name| self.topics.get(name))
            .map(String::as_str)
    }

    fn finding(&self, kind: Kind, topic: &str, cause: String, setting: Option<String>) -> Finding {
        let servers = self.cluster.address();
        let command = setting.map(|setting| {
            shell::command([
                "kafka-configs.sh",
                "--bootstrap-server",
                &servers,
                "--alter",
                "--topic",
                topic,
                "--add-config",
                &setting,
            ])
        });
        Finding {
            kind,
            vhost: self.cluster.name.clone(),
            queue: topic.to_owned(),
            cause,
            command,
            lift: None,
        }
    }
}
