//! Finds the message ids that occur more than once, without holding the others.

use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::Serialize;

const MAX_LISTED: usize = 100;

#[derive(Clone, Debug, Default, Serialize)]
pub struct RepeatedIds {
    pub count: u64,
    /// The 100 most frequent.
    pub listed: Vec<RepeatedId>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RepeatedId {
    pub message_id: String,
    pub messages: u64,
}

#[derive(Default)]
pub struct Repeats {
    hashes: HashSet<u64>,
    repeated: HashMap<String, u64>,
}

impl Repeats {
    pub fn add(&mut self, message_id: Option<String>) {
        if let Some(id) = message_id
            && !self.hashes.insert(self.repeated.hasher().hash_one(&id))
        {
            *self.repeated.entry(id).or_insert(1) += 1;
        }
    }

    pub fn finish(self) -> RepeatedIds {
        let count = self.repeated.len() as u64;
        let most_first = |a: &(String, u64), b: &(String, u64)| b.1.cmp(&a.1).then(a.0.cmp(&b.0));
        let listed = self.repeated.into_iter().k_smallest_by(MAX_LISTED, most_first);
        let listed = listed.map(|(message_id, messages)| RepeatedId { message_id, messages });
        RepeatedIds { count, listed: listed.collect() }
    }
}
