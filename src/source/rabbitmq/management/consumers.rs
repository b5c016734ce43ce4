//! Who consumes from each queue, and over which protocol.

use serde::Deserialize;

use super::queue::{DEAD_LETTER_EXCHANGE, Queue, Settings};
use super::topology::Topology;
use super::{Management, ManagementError};
use crate::message::Protocol;
use crate::source::rabbitmq::{CONSUMER_HANDLE, CONSUMER_TAG_PREFIX};

#[derive(Deserialize)]
struct Consumer {
    consumer_tag: String,
    queue: Named,
    #[serde(default)]
    channel_details: Settings,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

#[derive(Deserialize)]
struct Details {
    #[serde(default)]
    consumer_details: Vec<Consumer>,
}

impl Consumer {
    /// An AMQP 1.0 consumer has no channel, and the handle of its link for a tag.
    fn handle(&self) -> Option<u32> {
        self.consumer_tag.parse().ok().filter(|_| self.channel_details.text("name").is_none())
    }

    fn is_ours(&self) -> bool {
        self.consumer_tag.starts_with(CONSUMER_TAG_PREFIX) || self.handle() == Some(CONSUMER_HANDLE)
    }

    fn count_in(&self, queue: &mut Queue) {
        if self.is_ours() {
            return queue.listed_sinks += 1;
        }
        queue.listed_others += 1;
        queue.protocols.insert(self.handle().map_or(Protocol::Amqp091, |_| Protocol::Amqp10));
    }
}

impl Topology {
    pub(super) fn read_consumers(&mut self, api: &Management) -> Result<(), ManagementError> {
        let tags = api.get::<serde_json::Value>("whoami", None, &[])?["tags"].to_string();
        self.lists_all_consumers = tags.contains("monitoring") || tags.contains("administrator");
        let columns = [("columns", "consumer_tag,queue.name,channel_details.name")];
        for consumer in api.get::<Vec<Consumer>>("consumers", Some(&self.vhost), &columns)? {
            let Some(queue) = self.queues.get_mut(&consumer.queue.name) else { continue };
            consumer.count_in(queue);
        }
        if !self.speaks_amqp10 {
            return Ok(());
        }
        // The list can leave some out, as it does those of other users. A queue names them all.
        let may_hide_some = |queue: &&mut Queue| {
            queue.consumers.is_none_or(|all| all > queue.listed_sinks + queue.listed_others)
                && (!queue.is_temporary() || queue.text(DEAD_LETTER_EXCHANGE).is_some())
        };
        for queue in self.queues.values_mut().filter(may_hide_some) {
            let path = ["queues", &self.vhost, &queue.name];
            let details: Details = match api.get_at(&path, &[("columns", "consumer_details")]) {
                Err(error) if error.is_not_found() => continue,
                details => details?,
            };
            (queue.listed_sinks, queue.listed_others) = (0, 0);
            for consumer in details.consumer_details {
                consumer.count_in(queue);
            }
        }
        Ok(())
    }
}
