//! What the broker says now: the depth of each DLQ, and the findings of `check`.

use std::collections::BTreeMap;

use serde_json::json;

use super::gate::Call;
use super::http::{Answer, Reply};
use crate::config::Config;
use crate::message::SourceKind;
use crate::replay::DepthError;
use crate::source;

const MAX_QUEUES_ASKED: usize = 200;

/// By vhost and name.
type Depths = BTreeMap<(String, String), Option<u64>>;

/// The query names the DLQs in the archive. The survey adds those that have sent it nothing yet.
pub fn describe(call: &Call) -> Answer {
    let (config, mut query, survey) = (call.config, call.query(), call.survey());
    let dlqs = query.take_all("vhost").into_iter().zip(query.take_all("dlq"));
    let dlqs = dlqs.filter(|(vhost, dlq)| call.access().sees(vhost, dlq));
    let surveyed = survey.iter().flat_map(|survey| &survey.queues);
    let drained = surveyed.filter(|queue| queue.passed_over.is_none());
    let mut depths: Depths = dlqs.map(|queue| (queue, None)).collect();
    depths.extend(drained.map(|queue| ((queue.vhost.clone(), queue.name.clone()), queue.messages)));
    let broker = config.broker().ok();
    let has_sections = config.has_sections();
    let has_source = broker.is_some() || has_sections;
    let trouble = has_source.then(|| ask_each_queue(config, &mut depths).err()).flatten();
    Reply::json(&json!({
        "has_broker": has_source,
        "has_management": has_sections || broker.is_some_and(|broker| !broker.management_urls.is_empty()),
        "queues": Vec::from_iter(depths.iter().map(|((vhost, dlq), depth)| {
            json!({"vhost": vhost, "dlq": dlq, "depth": depth})
        })),
        "trouble": trouble,
        "survey": survey.as_ref().ok(),
        "no_survey": survey.as_ref().err(),
    }))
}

/// Asking the queue itself is fresher than the management API, and works without it.
fn ask_each_queue(config: &Config, depths: &mut Depths) -> Result<(), String> {
    let sources = source::publishing(config).map_err(|error| error.to_string())?;
    // The survey has already asked Kafka and SQS.
    let Some(broker) = sources.iter().find(|it| it.site().0 == SourceKind::RabbitMq) else {
        return Ok(());
    };
    let mut queues = broker.depths();
    let ours = depths.iter_mut().filter(|((vhost, _), _)| vhost == broker.site().1);
    for ((_, name), messages) in ours.take(MAX_QUEUES_ASKED) {
        match queues.depth(name, None) {
            Ok(depth) => *messages = Some(depth.messages.into()),
            // It is gone, or is not ours to ask about.
            Err(DepthError::Missing(_) | DepthError::Refused(_)) => {}
            Err(error) => return Err(format!("cannot ask the broker: {error}")),
        }
    }
    Ok(())
}
