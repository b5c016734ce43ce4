//! The spool and the store of the simulations whose messages are numbers.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::Command;
use crate::drain::machine::{Action, BatchId, Contents, Settings, StorageEvent};
use crate::message::fingerprint::Fingerprint;

#[derive(Default)]
pub struct Storage {
    pub is_down: bool,
    pub spool_is_full: bool,
    pub archived: BTreeSet<usize>,
    batches: HashMap<BatchId, Vec<usize>>,
}

/// Small, so that a few dozen messages reach every limit.
pub fn settings() -> Settings {
    Settings {
        max_batch_bytes: 5000,
        max_batch_age: Duration::from_millis(100),
        max_open_bytes: 1 << 20,
        max_spool_bytes: 60_000,
        delivery_limit: 5,
        until_empty: false,
    }
}

impl Storage {
    pub fn carry_out(&mut self, work: Action<usize, Command>) -> Option<StorageEvent> {
        Some(match work {
            Action::Pack { batch, .. } if self.spool_is_full => StorageEvent::Dropped(batch),
            Action::Pack { batch, messages, .. } => {
                let contents = Contents {
                    messages: messages.len() as u32,
                    can_shrink: false,
                    fingerprint: Fingerprint([0; 16]),
                    redelivered: false,
                };
                self.batches.insert(batch, messages);
                StorageEvent::Packed(batch, contents)
            }
            Action::Upload(batch) if self.is_down => {
                StorageEvent::StoreFailed { batch, too_large: false }
            }
            Action::Upload(batch) => {
                self.archived.extend(&self.batches[&batch]);
                StorageEvent::Stored(batch)
            }
            Action::Sync(batch) => StorageEvent::Synced(batch),
            Action::CheckSpool { .. } => {
                StorageEvent::SpoolChecked { has_room: !self.spool_is_full }
            }
            _ => return None,
        })
    }
}
