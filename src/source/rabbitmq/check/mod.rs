//! Tests the broker's side of a configuration, and the dead-letter topology.
//!
//! Nothing here consumes a message, and only [`fix`] changes the broker.

mod access;
mod commands;
mod delivery_limit;
mod fix;
mod queue_findings;
mod vhost_findings;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::discover::patterns::PatternMatcher;
use super::management::queue::Queue;
use super::management::roles::Roles;
use super::management::topology::Topology;
use super::management::{Management, ManagementError};
use super::protocol_choice::{self, Choices};
use crate::check::{Fix, FixMode, PassedOver, Probe, QueueReport, Survey};
use crate::config::{Config, ConfigError, Selection};
pub(super) use delivery_limit::Limit;

/// A new queue reports which policy it has within the broker's statistics interval of 5 s.
pub const STATISTICS_PATIENCE: Duration = Duration::from_secs(8);

/// What the management API shows.
#[derive(Default)]
struct Examination {
    survey: Survey,
    /// By vhost and queue.
    limits: HashMap<(String, String), Limit>,
    /// Some node is known to run RabbitMQ 4.3 or later.
    inherits_counts: bool,
    /// By vhost and queue: why the protocol that it would be read over may lose something.
    protocol_doubts: HashMap<(String, String), String>,
}

/// A [`survey`], after the fixes if they are asked for, and a test of the login and of each queue.
pub fn examine(config: &Config, mode: FixMode) -> Result<Survey, ConfigError> {
    let drain = config.drain()?;
    let connector = super::connector(config, &format!("dlq-sink check {}", config.environment))?;
    let api = Management::new(config.broker()?);
    if mode != FixMode::None && api.is_none() {
        return Err(config.error("--fix needs broker.management_url; set it"));
    }
    let mut found = Examination::of(config, STATISTICS_PATIENCE)?;
    let planned = |policy| Fix { policy, applied: false, error: None };
    let mut fixes: Vec<_> = found.survey.lifts().cloned().map(planned).collect();
    if let (FixMode::Apply, Some(api), [_, ..]) = (mode, &api, &fixes[..]) {
        fix::apply(config, api, &mut fixes)?;
        found = Examination::of(config, STATISTICS_PATIENCE)?;
    }
    for (vhost, selection) in drain.vhosts() {
        found.try_vhost(&connector, vhost, selection);
    }
    Ok(Survey { fixes: (mode != FixMode::None).then_some(fixes), ..found.survey })
}

/// See [`crate::source::survey`]. Depths and findings need the management API.
pub fn survey(config: &Config, patience: Duration) -> Result<Survey, ConfigError> {
    Ok(Examination::of(config, patience)?.survey)
}

impl Examination {
    fn of(config: &Config, patience: Duration) -> Result<Self, ConfigError> {
        let api = Management::new(config.broker()?);
        let mut matcher = PatternMatcher::new(config)?;
        let mut choices = Choices::load(config)?;
        let mut found = Examination::default();
        for (vhost, selection) in config.drain()?.vhosts() {
            let topology = api.as_ref().and_then(|api| {
                let topology = read_settled(api, vhost, patience);
                let size =
                    |it: &Topology| format!("vhost {vhost:?} has {} queues", it.queues.len());
                let result = topology.as_ref().map(size).map_err(ToString::to_string);
                found.survey.probes.push(Probe::new("management", result));
                topology.ok()
            });
            let mut queues = list(vhost, selection, topology.as_ref(), &mut matcher);
            found.choose_protocols(&mut queues, selection, topology.as_ref(), &mut choices);
            if let Some(topology) = &topology {
                found.inherits_counts |= topology.inherits_counts;
                for QueueReport { name, .. } in &queues {
                    found.limits.insert((vhost.clone(), name.clone()), Limit::of(topology, name));
                }
                vhost_findings::diagnose(config, topology, &queues, &mut found.survey);
            }
            found.survey.queues.extend(queues);
        }
        Ok(found)
    }

    /// As `run` would, from what it remembers and what the topology shows now.
    fn choose_protocols(
        &mut self,
        queues: &mut [QueueReport],
        selection: &Selection,
        topology: Option<&Topology>,
        choices: &mut Choices,
    ) {
        let roles = topology.map(Roles::new);
        for queue in queues.iter_mut().filter(|queue| queue.passed_over.is_none()) {
            let QueueReport { vhost, name, .. } = &*queue;
            if let Some((topology, roles)) = topology.zip(roles.as_ref()) {
                choices.learn(vhost, name, protocol_choice::feeders(topology, roles, name));
            }
            let (set, choice) = (selection.protocol(name), choices.of(vhost, name));
            if let Some(doubt) = choice.doubt().filter(|_| set.is_none()) {
                self.protocol_doubts.insert((vhost.clone(), name.clone()), doubt);
            }
            queue.protocol = Some(set.unwrap_or(choice.protocol()));
        }
    }
}

fn read_settled(
    api: &Management,
    vhost: &str,
    patience: Duration,
) -> Result<Topology, ManagementError> {
    let started = Instant::now();
    loop {
        let topology = Topology::read(api, vhost, None)?;
        let in_doubt = topology.queues.values().any(|queue| queue.policy_in_doubt);
        if !in_doubt || !topology.has_statistics || started.elapsed() >= patience {
            return Ok(topology);
        }
        std::thread::sleep(Duration::from_secs(1));
    }
}

fn list(
    vhost: &str,
    selection: &Selection,
    topology: Option<&Topology>,
    matcher: &mut PatternMatcher,
) -> Vec<QueueReport> {
    let mut verdicts = topology.map_or_else(BTreeMap::new, |found| matcher.judge(found, selection));
    verdicts.extend(selection.queues.names().map(|name| (name.to_owned(), None)));
    let report = |(name, passed_over): (String, Option<_>)| {
        let queue = topology.and_then(|topology| topology.queues.get(&name));
        let is_stream = passed_over.is_none() && queue.is_some_and(Queue::is_stream);
        QueueReport {
            source: crate::message::SourceKind::RabbitMq,
            vhost: vhost.to_owned(),
            kind: queue.map(|queue| queue.kind.clone()),
            protocol: None,
            messages: queue.and_then(|queue| queue.messages),
            consumers: queue.and_then(|queue| queue.consumers),
            problem: is_stream.then(|| PassedOver::Stream.to_string()),

            passed_over,
            name,
        }
    };
    verdicts.into_iter().map(report).collect()
}
