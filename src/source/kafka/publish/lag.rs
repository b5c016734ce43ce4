//! The depth of a topic, which is how far a group lags behind.

use std::sync::Arc;

use super::destination::Destinations;
use crate::replay::{Depth, DepthError, Depths};
use crate::source::kafka::admin::PartitionState;
use crate::source::kafka::ffi::Error;
use crate::source::kafka::groups::members;

pub struct Lags(pub Arc<Destinations>);

impl Depths for Lags {
    /// Without a `group`, it is that of the reader which lags most. For a dead-letter topic, it is ours.
    fn depth(&mut self, topic: &str, group: Option<&str>) -> Result<Depth, DepthError> {
        let config = &self.0.cluster.config;
        let groups = match group {
            Some(group) => vec![group.to_owned()],
            None if config.selects(topic) => vec![config.group.clone()],
            None => self.0.readers(topic)?,
        };
        if groups.is_empty() {
            return Err(DepthError::Refused("no group reads it, so it has no lag".to_owned()));
        }
        let (admin, sent) = (self.0.admin()?, self.0.sent_ends(topic));
        let mut deepest = Depth { messages: 0, consumers: Some(0), has_taken_ours: None };
        let mut has_taken_ours = true;
        for group in &groups {
            let state = admin.state(topic, group)?;
            let mut lag = 0;
            for (partition, found) in &state.partitions {
                let committed = found.as_ref().and_then(|it| it.committed);
                let waits = sent.get(partition).is_some_and(|&end| committed < Some(end));
                has_taken_ours &= !waits;
                // An application's commit stops before the marker that ends a transaction. Ours does not.
                let may_be_marker = !waits && *group != config.group;
                lag += found
                    .as_ref()
                    .map(PartitionState::lag)
                    .filter(|&lag| lag > 1 || !may_be_marker)
                    .unwrap_or(0);
            }
            let messages = lag.try_into().unwrap_or(u32::MAX);
            if messages >= deepest.messages {
                let members = members(admin, group)?;
                let consumers =
                    members.iter().filter(|topics| topics.iter().any(|it| it == topic)).count()
                        as u32;
                deepest = Depth { messages, consumers: Some(consumers), ..deepest };
            }
        }
        Ok(Depth { has_taken_ours: Some(has_taken_ours), ..deepest })
    }
}

impl From<Error> for DepthError {
    fn from(error: Error) -> Self {
        match error {
            _ if error.is_missing() => DepthError::Missing(error.text),
            _ if error.is_forbidden() => DepthError::Refused(error.text),
            _ => DepthError::Unreachable(error.text),
        }
    }
}
