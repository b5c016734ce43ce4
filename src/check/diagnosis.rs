//! Examines each queue of a vhost as its role demands.

use std::collections::BTreeSet;

use super::case::Case;
use super::queue::Queue;
use super::roles::{Role, Roles};
use super::topology::Topology;
use super::{Finding, Kind, Note, Survey};
use crate::config::Config;
use crate::shell;

/// Adds the findings and notes of one vhost to `survey`. `drained`: the queues that `run` takes.
pub fn diagnose(
    config: &Config,
    topology: &Topology,
    drained: &BTreeSet<&str>,
    survey: &mut Survey,
) {
    let (roles, vhost) = (Roles::new(topology), &topology.vhost);
    for queue in topology.queues.values().filter(|queue| !config.check.ignore.matches(&queue.name))
    {
        let mut note = |text: &str| {
            let (vhost, queue, text) = (vhost.clone(), queue.name.clone(), text.to_owned());
            survey.notes.push(Note { vhost, queue, text });
        };
        if queue.policy_in_doubt {
            note("not examined: the broker reports no statistics, so its policy is unknown");
            continue;
        }
        let mut case = Case::new(topology, &roles, drained, queue);
        let role = roles.of(queue, drained);
        match role {
            Role::Work => case.examine_work(&mut note),
            Role::Retry => case.examine_route(&mut note),
            Role::DeadLetters if drained.contains(&*queue.name) || !queue.has_other_consumers() => {
                case.examine_limits();
            }
            Role::DeadLetters | Role::Other => {}
        }
        survey.findings.extend(case.findings());
        if role == Role::DeadLetters && !drained.contains(&*queue.name) {
            survey.findings.extend(undrained(config, topology, queue));
        }
    }
}

fn undrained(config: &Config, topology: &Topology, queue: &Queue) -> Option<Finding> {
    let is_unattended = queue.consumers == Some(0) && queue.listed_sinks + queue.listed_others == 0;
    let messages = queue.messages.filter(|&messages| messages > 0 && is_unattended)?;
    let file = config.file.to_string_lossy();
    let (vhost, name) = (format!("--vhost={}", topology.vhost), format!("--queue={}", queue.name));
    Some(Finding {
        kind: Kind::UndrainedDlq,
        vhost: topology.vhost.clone(),
        queue: queue.name.clone(),
        cause: format!(
            "nobody drains this dead-letter queue, whose depth is {messages}; name it in the \
             configuration, or archive what it holds now with the command"
        ),
        command: Some(shell::command([
            "dlq-sink",
            "run",
            "-c",
            &file,
            "--until-empty",
            &vhost,
            &name,
        ])),
    })
}
