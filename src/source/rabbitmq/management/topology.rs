//! One vhost as the management API shows it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::queue::{Policy, Queue, Settings};
use super::routes::{Binding, Exchange, Routes};
use super::{Management, ManagementError};
use crate::config::Patterns;
use crate::source::rabbitmq::{inherits_counts, speaks_amqp10};

pub struct Topology {
    pub vhost: String,
    pub queues: BTreeMap<String, Queue>,
    pub routes: Routes,
    /// From RabbitMQ 4.0 on, a quorum queue has a delivery limit unless it is set to -1.
    pub limits_by_default: bool,
    /// Some node is known to run RabbitMQ 4.3 or later.
    pub inherits_counts: bool,
    pub speaks_amqp10: bool,
    pub has_statistics: bool,
    /// A user without the `monitoring` tag is shown only its own.
    pub lists_all_consumers: bool,
}

#[derive(Deserialize)]
struct Overview {
    rabbitmq_version: String,
    #[serde(default)]
    disable_stats: bool,
}

#[derive(Deserialize)]
struct Node {
    rabbitmq_version: Option<String>,
}

#[derive(Deserialize)]
struct ListedExchange {
    name: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    arguments: Settings,
    policy: Option<String>,
}

impl Overview {
    fn read(api: &Management) -> Result<Self, ManagementError> {
        api.get("overview", None, &[("columns", "rabbitmq_version,disable_stats")])
    }

    fn any_node_inherits_counts(&self, api: &Management) -> bool {
        // Only a user with the `monitoring` tag is told of the other nodes.
        let nodes = || api.get::<Vec<Node>>("nodes", None, &[("columns", "name,rabbitmq_version")]);
        let is_new = |node: &Node| node.rabbitmq_version.as_deref().is_some_and(inherits_counts);
        inherits_counts(&self.rabbitmq_version) || nodes().is_ok_and(|all| all.iter().any(is_new))
    }
}

/// Whether some node is known to run RabbitMQ 4.3 or later, as during a rolling upgrade.
pub fn any_node_inherits_counts(api: &Management) -> Result<bool, ManagementError> {
    Ok(Overview::read(api)?.any_node_inherits_counts(api))
}

impl Topology {
    /// With `only`, it reads just those queues and no routes, which costs the broker far less.
    pub fn read(
        api: &Management,
        vhost: &str,
        only: Option<&Patterns>,
    ) -> Result<Self, ManagementError> {
        let overview = Overview::read(api)?;
        let policies: Vec<Policy> = api.get("policies", Some(vhost), &[])?;
        let mut topology = Topology {
            vhost: vhost.to_owned(),
            queues: read_queues(api, vhost, only)?,
            routes: Routes::default(),
            limits_by_default: !overview.rabbitmq_version.starts_with("3."),
            inherits_counts: overview.any_node_inherits_counts(api),
            speaks_amqp10: speaks_amqp10(&overview.rabbitmq_version),
            has_statistics: !overview.disable_stats,
            lists_all_consumers: false,
        };
        let operator_policies: Vec<Policy> = api.get("operator-policies", Some(vhost), &[])?;
        for queue in topology.queues.values_mut() {
            queue.attach(&policies, &operator_policies);
        }
        if topology.has_statistics {
            topology.read_consumers(api)?;
        }
        if only.is_none() {
            topology.routes = read_routes(api, vhost, &policies)?;
        }
        Ok(topology)
    }

    /// The queues that may get what is published there. Without a key, it may be any.
    pub fn queues_reached(&self, exchange: &str, key: Option<&str>) -> Vec<&str> {
        match exchange {
            "" => Vec::from_iter(key.and_then(|key| self.queues.get(key)).map(|it| &*it.name)),
            _ => self.routes.queues_behind(exchange, key),
        }
    }
}

fn read_queues(
    api: &Management,
    vhost: &str,
    only: Option<&Patterns>,
) -> Result<BTreeMap<String, Queue>, ManagementError> {
    /// From RabbitMQ 4.2.6 on, a longer filter is refused.
    const MAX_FILTER_BYTES: usize = 1024;
    let filter = only.map(Patterns::to_regex);
    let filter = filter.filter(|regex| regex.len() <= MAX_FILTER_BYTES && regex.is_ascii());
    let mut query = vec![("columns", Queue::COLUMNS)];
    query.extend(filter.iter().flat_map(|regex| [("name", &**regex), ("use_regex", "true")]));
    let queues: Vec<Queue> = api.get_paged("queues", vhost, &query)?;
    Ok(queues.into_iter().map(|queue| (queue.name.clone(), queue)).collect())
}

fn read_routes(
    api: &Management,
    vhost: &str,
    policies: &[Policy],
) -> Result<Routes, ManagementError> {
    const ALTERNATE: &str = "alternate-exchange";
    let exchanges: Vec<ListedExchange> =
        api.get_paged("exchanges", vhost, &[("disable_stats", "true")])?;
    let exchanges = exchanges.into_iter().map(|listed| {
        let policy = Policy::named(policies, listed.policy.as_deref());
        let alternate = listed.arguments.text(ALTERNATE);
        let alternate = alternate.or_else(|| policy?.definition.text(ALTERNATE)).map(str::to_owned);
        (listed.name, Exchange { kind: listed.kind, alternate, bindings: Vec::new() })
    });
    let columns = [("columns", "source,destination,destination_type,routing_key")];
    let bindings: Vec<Binding> = api.get("bindings", Some(vhost), &columns)?;
    Ok(Routes::new(exchanges.collect(), bindings))
}
