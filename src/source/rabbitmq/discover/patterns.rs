//! Which queues a pattern may take. In doubt it takes none: the queue might be live traffic.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::Timestamp;

use crate::check::PassedOver;
use crate::config::{Config, ConfigError, Selection};
use crate::source::rabbitmq::amqp::Connector;
use crate::source::rabbitmq::amqp::inspector::Inspector;
use crate::source::rabbitmq::management::queue::{DEAD_LETTER_EXCHANGE, Queue};
use crate::source::rabbitmq::management::roles::{Roles, expires_onward};
use crate::source::rabbitmq::management::topology::Topology;
use crate::source::rabbitmq::management::{Management, ManagementError};
use crate::state_file;

const MEMORY_FILE: &str = "live-queues.json";
/// The list of consumers takes some seconds to show a new one, be it ours or another daemon's.
const LIST_LAG: Duration = Duration::from_secs(20);
/// Routes cost the broker more, so those of a queue that is taken are read at one look in so many.
const LOOKS_BETWEEN_ROUTES: u32 = 4;

/// For each queue that a pattern matches, `None` if it is taken.
pub type Verdicts = BTreeMap<String, Option<PassedOver>>;

pub struct PatternMatcher {
    connector: Connector,
    grace: Duration,
    /// By vhost and queue: when somebody else last consumed from it.
    consumed_at: BTreeMap<String, BTreeMap<String, Timestamp>>,
    /// By vhost and queue: what the previous look found.
    before: HashMap<String, HashMap<String, Look>>,
    /// By vhost: how often it was looked at.
    rounds: HashMap<String, u32>,
}

#[derive(Clone, Copy)]
struct Look {
    taken: bool,
    /// Since when the queue has counted more consumers than the list of consumers explains.
    unexplained_since: Option<Instant>,
}

impl PatternMatcher {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let name = format!("dlq-sink check {}", config.environment);
        Ok(PatternMatcher {
            connector: crate::source::rabbitmq::connector(config, &name)?,
            grace: config.drain()?.consumer_grace,
            consumed_at: state_file::load(&config.spool_dir()?.join(MEMORY_FILE)),
            before: HashMap::new(),
            rounds: HashMap::new(),
        })
    }

    /// Lets a restart know which queues are live even while their consumers are away.
    pub fn remember(&self, spool_dir: &Path) {
        if self.consumed_at.values().any(|queues| !queues.is_empty()) {
            state_file::save(&spool_dir.join(MEMORY_FILE), &self.consumed_at);
        }
    }

    /// Reads as little of the vhost as [`PatternMatcher::judge`] needs.
    pub fn read(
        &self,
        api: &Management,
        vhost: &str,
        selection: &Selection,
    ) -> Result<Topology, ManagementError> {
        let topology = Topology::read(api, vhost, Some(&selection.queues))?;
        let is_due =
            self.rounds.get(vhost).is_none_or(|round| round.is_multiple_of(LOOKS_BETWEEN_ROUTES));
        let needs_routes = |queue: &Queue| {
            selection.queues.matches(&queue.name)
                && !selection.queues.has_name(&queue.name)
                && queue.text(DEAD_LETTER_EXCHANGE).is_some()
                && !expires_onward(queue)
                && (is_due || !self.look_before(vhost, queue).is_some_and(|look| look.taken))
        };
        match topology.queues.values().any(needs_routes) {
            true => Topology::read(api, vhost, None),
            false => Ok(topology),
        }
    }

    pub fn judge(&mut self, topology: &Topology, selection: &Selection) -> Verdicts {
        let vhost = &topology.vhost;
        let roles = Roles::new(topology);
        let now = Timestamp::now();
        let mut consumed_at = self.consumed_at.remove(vhost).unwrap_or_default();
        consumed_at.retain(|_, at| now.duration_since(*at).unsigned_abs() < self.grace);
        let mut inspector = LazyCell::new(|| Inspector::connect(&self.connector, vhost).ok());

        let mut verdicts = Verdicts::new();
        let mut looks = HashMap::new();
        for (name, queue) in &topology.queues {
            if !selection.queues.matches(name) || selection.queues.has_name(name) {
                continue;
            }
            let before = self.look_before(vhost, queue);
            let was_taken = before.is_some_and(|look| look.taken);
            let mut unexplained_since = None;
            let verdict = by_design(queue, selection, &roles).or_else(|| {
                // The statistics are seconds old, so the queue is asked whenever they would matter.
                let ours = queue.listed_sinks.max(was_taken.into());
                let is_quiet = was_taken && queue.consumers.is_some_and(|all| all <= ours);
                let ask = !is_quiet && queue.listed_others == 0;
                let counts = ask.then(|| inspector.as_mut()?.depth(name).ok()?.ok()).flatten();
                let consumers = counts.and_then(|counts| counts.consumers).or(queue.consumers);
                let unexplained = consumers > Some(ours);
                let since = before.and_then(|look| look.unexplained_since);
                unexplained_since = unexplained.then(|| since.unwrap_or_else(Instant::now));

                let is_hidden = !topology.lists_all_consumers
                    && unexplained_since.is_some_and(|since| since.elapsed() >= LIST_LAG);
                if queue.listed_others > 0 || is_hidden {
                    consumed_at.insert(name.clone(), now);
                    return Some(PassedOver::OtherConsumers);
                }
                match consumers {
                    _ if was_taken => None,
                    _ if unexplained => Some(PassedOver::OtherConsumers),
                    _ if consumed_at.contains_key(name) => Some(PassedOver::RecentConsumers),
                    None => Some(PassedOver::UnknownConsumers),
                    _ if before.is_none() && self.before.contains_key(vhost) => {
                        Some(PassedOver::New)
                    }
                    _ => None,
                }
            });
            looks.insert(name.clone(), Look { taken: verdict.is_none(), unexplained_since });
            verdicts.insert(name.clone(), verdict);
        }
        self.consumed_at.insert(vhost.clone(), consumed_at);
        self.before.insert(vhost.clone(), looks);
        *self.rounds.entry(vhost.clone()).or_default() += 1;
        verdicts
    }

    fn look_before(&self, vhost: &str, queue: &Queue) -> Option<Look> {
        self.before.get(vhost)?.get(&queue.name).copied()
    }
}

fn by_design(queue: &Queue, selection: &Selection, roles: &Roles) -> Option<PassedOver> {
    let reasons = [
        (selection.exclude.matches(&queue.name), PassedOver::Excluded),
        (queue.is_stream(), PassedOver::Stream),
        (queue.is_temporary(), PassedOver::Temporary),
        (expires_onward(queue), PassedOver::RetryQueue),
        (roles.is_in_loop(queue), PassedOver::RetryLoop),
        (roles.feeds_work(queue), PassedOver::DelayQueue),
    ];
    reasons.into_iter().find_map(|(applies, reason)| applies.then_some(reason))
}
