//! The slow chores: examining the topology, counting open messages, and indexing.

use std::time::Duration;

use super::status::SharedStatus;
use super::{Indexing, SharedConfig, backlog};
use crate::archive::Archive;

use crate::check::Finding;
use crate::config::Config;
use crate::source;

/// After a failure, the wait is no longer than this.
const RETRY: Duration = Duration::from_secs(60);

/// Returns the indexer, which needs to be told of each batch.
pub fn start(
    config: &Config,
    archive: &Archive,
    latest: &SharedConfig,
    service: &SharedStatus,
) -> anyhow::Result<Indexing> {
    if config.has_sections() || !config.broker()?.management_urls.is_empty() {
        let latest = latest.clone();
        repeat("check", config.check.interval, service, move |service| {
            examine(&latest.get(), service)
        })?;
    }
    if config.metrics.listen.is_some() {
        let archive = archive.clone();
        let mut counter = backlog::Counter::default();
        repeat("count", config.metrics.count_interval, service, move |service| {
            let written = std::mem::take(&mut service.lock().written);
            let backlog = counter.count(&archive, written)?;
            service.lock().backlog = backlog.into();
            Ok(())
        })?;
    }
    let (indexing, work) =
        Indexing::new(archive.clone(), config.archive.retention_days, Indexing::INTERVAL);
    service.spawn("index", work)?;
    Ok(indexing)
}

fn examine(config: &Config, service: &SharedStatus) -> anyhow::Result<()> {
    let survey = source::survey(config, source::STATISTICS_PATIENCE)?;
    let failed = survey.probes.into_iter().find(|probe| !probe.ok);
    // A vhost that could not be read must not look fixed.
    if failed.is_none() || service.lock().findings.is_empty() {
        let before =
            std::mem::replace(&mut service.lock().findings, survey.findings.clone().into());
        let is_like =
            |a: &Finding, b: &Finding| (a.kind, &a.vhost, &a.queue) == (b.kind, &b.vhost, &b.queue);
        let new = survey.findings.iter().filter(|new| !before.iter().any(|old| is_like(old, new)));
        new.for_each(Finding::log);
    }
    failed.map_or(Ok(()), |probe| Err(anyhow::anyhow!(probe.detail)))
}

fn repeat(
    task: &'static str,
    interval: Duration,
    service: &SharedStatus,
    mut work: impl FnMut(&SharedStatus) -> anyhow::Result<()> + Send + 'static,
) -> std::io::Result<()> {
    let service = service.clone();
    service.clone().spawn(task, move || {
        loop {
            let result = work(&service).map_err(|error| format!("{error:#}"));
            let wait = if result.is_ok() { interval } else { interval.min(RETRY) };
            service.report(task, result);
            std::thread::sleep(wait);
        }
    })
}
