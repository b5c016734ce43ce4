//! The service's status as Prometheus metrics. docs/operations.md describes each.

use std::fmt;

use itertools::Itertools;
use jiff::Timestamp;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use super::status::{QueueStatus, ServiceStatus};
use crate::archive::record::Place;
use crate::message::Site;

const MAX_FINDINGS: usize = 1000;

type Labels<'a> = Vec<(&'static str, &'a str)>;

pub fn render(environment: &str, state: ServiceStatus) -> Result<String, fmt::Error> {
    let environment = [("environment".into(), environment.to_owned().into())];
    let mut registry = Registry::with_prefix_and_labels("dlq_sink", environment.into_iter());
    let help = "Time to store a batch with its large bodies";
    registry.register("write_duration_seconds", help, state.write_seconds.clone());
    registry.register_collector(Box::new(Snapshot(state)));
    let mut page = String::new();
    text::encode(&mut page, &registry).map(|()| page)
}

struct Snapshot(ServiceStatus);

impl fmt::Debug for Snapshot {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Snapshot")
    }
}

impl Collector for Snapshot {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let page = &mut Page(encoder);
        traffic(page, &self.0)?;
        backlog(page, &self.0)?;
        health(page, &self.0)
    }
}

fn traffic(page: &mut Page, state: &ServiceStatus) -> fmt::Result {
    let causes = state.queues.iter().flat_map(|(place, queue)| {
        queue.archived.iter().map(move |((origin, reason), counts)| {
            ([of(place), vec![("origin_queue", origin), ("reason", reason)]].concat(), *counts)
        })
    });
    let messages = causes.clone().map(|(labels, (messages, _))| (labels, messages));
    page.counter("archived_messages", "Messages stored, by cause.", messages)?;
    let bytes = causes.map(|(labels, (_, bytes))| (labels, bytes));
    page.counter("archived_bytes", "Bytes of bodies stored, before compression.", bytes)?;

    let each = |value: fn(&QueueStatus) -> u64| {
        state.queues.iter().map(move |(place, queue)| (of(place), value(queue)))
    };
    // A series that starts at 0 lets `increase` see the first message.
    page.counter("drained_messages", "Messages stored, from 0.", each(QueueStatus::messages))?;
    page.counter("isolated_messages", "Messages stored uninterpreted.", each(|q| q.isolated))?;
    page.counter("gaps", "Times that messages were gone before they were read.", each(|q| q.gaps))?;
    page.counter(
        "missed_messages",
        "Messages in those gaps, where that is known.",
        each(|q| q.missed),
    )?;
    page.gauge("held_messages", "Messages that the store refuses.", each(|q| q.held.len() as u64))?;
    page.counter("write_errors", "Failed writes and probes.", [(vec![], state.write_errors)])?;
    page.counter("spool_errors", "Failed writes to the spool.", [(vec![], state.spool_errors)])
}

fn backlog(page: &mut Page, state: &ServiceStatus) -> fmt::Result {
    let depths =
        state.watched().filter_map(|(place, queue)| Some((of(place), queue.depth?.into())));
    page.gauge("queue_depth", "Messages that wait in the broker.", depths)?;

    let now = Timestamp::now();
    let open = state.backlog.iter().map(|((source, vhost, dlq), open)| {
        let age = open.oldest.map_or(0, |oldest| now.duration_since(oldest).as_secs().max(0));
        (
            vec![("source", source.name()), ("vhost", &**vhost), ("dlq", &**dlq)],
            open.messages,
            age as u64,
        )
    });
    let help = "Archived messages that are neither replayed nor dismissed.";
    page.gauge("open_messages", help, open.clone().map(|(labels, count, _)| (labels, count)))?;
    let help = "Time since the oldest open message was archived.";
    page.gauge("oldest_open_age_seconds", help, open.map(|(labels, _, age)| (labels, age)))
}

fn health(page: &mut Page, state: &ServiceStatus) -> fmt::Result {
    let version = vec![("version", env!("CARGO_PKG_VERSION"))];
    page.gauge("build_info", "Always 1.", [(version, 1)])?;

    let troubles = state.watched().map(|(place, queue)| (of(place), state.trouble(place, queue)));
    let draining = troubles.clone().map(|(labels, trouble)| (labels, trouble.is_none().into()));
    page.gauge("queue_draining", "Whether the queue can drain.", draining)?;
    let reasons = troubles.filter_map(|(labels, trouble)| {
        Some(([labels, vec![("trouble", trouble?.label())]].concat(), 1))
    });
    page.gauge("queue_trouble", "Why the queue cannot drain.", reasons)?;

    let in_use = |(source, vhost): &Site| {
        state.watched().any(|(place, _)| (place.source, &place.vhost) == (*source, vhost))
    };
    let connections = state.connections.iter().filter(|(site, _)| in_use(site));
    let connections = connections.map(|((source, vhost), connection)| {
        (vec![("source", source.name()), ("vhost", &**vhost)], connection)
    });
    let connected =
        connections.clone().map(|(labels, connection)| (labels, connection.connected.into()));
    page.gauge("broker_connected", "Whether the vhost's connection is up.", connected)?;
    let failures = connections.map(|(labels, connection)| (labels, connection.failures));
    page.counter("broker_failures", "Connections that ended or could not be made.", failures)?;
    let store_is_up = state.store_error.is_none().into();
    page.gauge("store_up", "Whether the last write probe passed.", [(vec![], store_is_up)])?;

    let tasks = state.tasks.iter().map(|(task, ok)| (vec![("task", &**task)], (*ok).into()));
    page.gauge("task_ok", "Whether a background task succeeded last time.", tasks)?;
    let findings = state.findings.iter().take(MAX_FINDINGS).map(|found| {
        (vec![("vhost", &*found.vhost), ("queue", &found.queue), ("kind", found.kind.name())], 1)
    });
    // A topic and a queue can have the same name, in sections of the same name.
    page.gauge("check_finding", "A finding of `dlq-sink check`.", findings.unique())
}

fn of(place: &Place) -> Labels<'_> {
    vec![("source", place.source.name()), ("vhost", &place.vhost), ("dlq", &place.dlq)]
}

struct Page<'a>(DescriptorEncoder<'a>);

impl Page<'_> {
    fn counter<'a>(&mut self, name: &str, help: &str, series: impl Series<'a>) -> fmt::Result {
        self.family(name, help, MetricType::Counter, series, ConstCounter::new)
    }

    fn gauge<'a>(&mut self, name: &str, help: &str, series: impl Series<'a>) -> fmt::Result {
        self.family(name, help, MetricType::Gauge, series, |value| ConstGauge::new(value as i64))
    }

    fn family<'a, M: EncodeMetric>(
        &mut self,
        name: &str,
        help: &str,
        kind: MetricType,
        series: impl Series<'a>,
        metric: impl Fn(u64) -> M,
    ) -> fmt::Result {
        let mut family = self.0.encode_descriptor(name, help, None, kind)?;
        let mut series = series.into_iter();
        series.try_for_each(|(labels, value)| metric(value).encode(family.encode_family(&labels)?))
    }
}

trait Series<'a>: IntoIterator<Item = (Labels<'a>, u64)> {}
impl<'a, T: IntoIterator<Item = (Labels<'a>, u64)>> Series<'a> for T {}
