//! The messages that a command has chosen, in a few bytes each however many they are.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use itertools::Itertools;
use serde_json::Value;

use super::not_sent::Name;
use crate::archive::access::Dlq;
use crate::archive::id::RecordId;
use crate::archive::journal::IdSet;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};
use crate::search::{Cause, Filter, Hit, HitReader};

#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// The first copy of each message.
    pub ids: IdSet,
    /// Of all the matches, chosen or not.
    pub dlqs: BTreeSet<Dlq>,
    last_cause: Option<Arc<Cause>>,
    batches: HitReader,
    copies: HashMap<RecordId, Vec<RecordId>>,
}

pub enum Reading<'a, R> {
    Read(R),
    Unreadable(Name, &'a ReadError),
    /// The store is slow, and the next one has not come yet.
    Waiting,
}

impl Selection {
    pub fn note_match(&mut self, Hit { cause, .. }: &Hit) {
        if self.last_cause.as_ref().is_none_or(|last| last.place != cause.place) {
            self.dlqs.insert(Dlq::of(&cause.place));
            self.last_cause = Some(cause.clone());
        }
    }

    pub fn add(&mut self, hit: Hit) {
        self.ids.insert(hit.id);
        if hit.copies() > 1 {
            self.copies.insert(hit.id, hit.ids().collect());
        }
        self.batches.add(hit);
    }

    pub fn copies<'a>(&'a self, id: &'a RecordId) -> &'a [RecordId] {
        self.copies.get(id).map_or(std::slice::from_ref(id), Vec::as_slice)
    }

    pub fn with_copies(&self) -> IdSet {
        let mut all = self.ids.clone();
        self.stored_twice().into_iter().flatten().for_each(|id| all.insert(id));
        all
    }

    /// The ids of each message that has several.
    pub fn stored_twice(&self) -> Vec<Vec<RecordId>> {
        let chosen = self.copies.iter().filter(|(id, _)| self.ids.contains(**id));
        chosen.map(|(_, copies)| copies.clone()).sorted().collect()
    }

    /// Hands `take` what `work` makes of each record, in the order of archiving. `work` runs ahead
    /// on other threads. Each message of an unreadable batch gets that batch's error.
    pub fn read<R: Send, E>(
        &self,
        archive: &Archive,
        work: impl Fn(Record) -> R + Sync,
        mut take: impl FnMut(Reading<R>) -> Result<(), E>,
    ) -> Result<(), E> {
        self.batches.read(archive, &self.ids, work, |batch| match batch {
            Some((_, Ok(results))) => {
                results.into_iter().map(Reading::Read).try_for_each(&mut take)
            }
            Some((batch, Err(error))) => (self.ids.of_batch(batch)).try_for_each(|id| {
                take(Reading::Unreadable(Name { id, message_id: None }, &error))
            }),
            None => take(Reading::Waiting),
        })
    }
}

impl From<&Hit> for Name {
    fn from(hit: &Hit) -> Self {
        Name { id: hit.id, message_id: hit.message_id.as_deref().map(str::to_owned) }
    }
}

/// For the journal: `filter` as it would be typed, followed by `options`.
pub fn describe(filter: &Filter, options: Vec<String>) -> String {
    const MAX_VALUES: usize = 20;
    let mut words = Vec::new();
    let fields = serde_json::to_value(filter).unwrap_or_default();
    for (name, value) in fields.as_object().into_iter().flatten() {
        let option = format!("--{}", name.replace('_', "-"));
        match value {
            _ if name == "text" => words.insert(0, value.to_string()),
            Value::Bool(_) => words.push(option),
            Value::Array(values) => {
                words.extend(values.iter().take(MAX_VALUES).map(|it| format!("{option} {it}")));
                let more = values.len().saturating_sub(MAX_VALUES);
                words.extend((more > 0).then(|| format!("(and {more} more)")));
            }
            value => words.push(format!("{option} {value}")),
        }
    }
    if words.is_empty() {
        words.push("(everything)".to_owned());
    }
    words.into_iter().chain(options).join(" ")
}
