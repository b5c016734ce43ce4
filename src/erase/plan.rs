//! What an erasure would do. Making a plan changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use itertools::Itertools;
use regex::Regex;
use serde::Serialize;

use super::leftovers::{self, Inspector};
use super::words::{around_text, values_in};
use crate::archive::id::{BatchName, RecordId};
use crate::archive::index::INDEX;
use crate::archive::journal::{self, Act, ActId, Ending, IdSet, Journal, Kind, Scrubber};
use crate::archive::keys::{BLOBS, BatchKey, MESSAGES, QueuePath};
use crate::archive::record::QueueLabels;
use crate::archive::{Archive, ReadError};
use crate::parallel;
use crate::replay::{CLOCK_SLACK, Linker, claim, describe};
use crate::search::{Filter, Hit, Search};
use crate::store::{Object, Version};

const MAX_NAMED: usize = 100;
const QUEUES_AT_ONCE: usize = 4;
const SAMPLE_MESSAGES: usize = 1000;

#[derive(Default, Serialize)]
pub struct Erasure {
    pub selection: String,
    /// The matches, and the replays of them that died again.
    pub messages: u64,
    pub died_again: u64,
    pub by_dlq: BTreeMap<String, u64>,
    /// The words that hold TEXT, each with its number among the first 1,000 messages.
    pub found_in: BTreeMap<String, u64>,
    /// With every copy.
    pub ids: IdSet,
    #[serde(serialize_with = "count")]
    pub batches: BTreeMap<BatchName, BatchKey>,
    /// How many of them an earlier erasure left undone, or a spool has stored again.
    pub resumed: u64,
    /// Blobs without a record, and older versions of expired batches.
    #[serde(serialize_with = "count")]
    pub leftovers: Vec<Version>,
    /// How many acts lose text from their selection or note.
    pub acts: u64,
    /// Where replays have sent some of them.
    pub replayed_to: BTreeSet<String>,
    /// What it could not search or delete. It is incomplete unless this is empty.
    pub problems: Vec<String>,
    /// Why it could not be carried out.
    pub warning: Option<String>,
    /// Its name in the journal, once it is carried out.
    pub act: Option<ActId>,
    /// Those whose indexes may hold a match or an erased message.
    #[serde(skip)]
    pub(super) queues: Vec<QueuePath>,
    #[serde(skip)]
    pub(super) journal: Journal,
    #[serde(skip)]
    values: Option<Regex>,
}

fn count<T, S: serde::Serializer>(items: &T, out: S) -> Result<S::Ok, S::Error>
where
    for<'a> &'a T: IntoIterator,
{
    items.into_iter().count().serialize(out)
}

impl Erasure {
    /// `progress` is told how many records are done, out of how many.
    pub fn plan(
        archive: &Archive,
        filter: &Filter,
        progress: impl Fn(u64, u64),
    ) -> anyhow::Result<Self> {
        ensure!(*filter != Filter::default(), "say what to erase, with TEXT or a filter");
        let values = values_in(filter);
        ensure!(
            !values.as_ref().is_some_and(|it| it.is_match("")),
            "TEXT is empty or matches the empty text, and so would erase every message"
        );
        let search = Search::new(archive, filter)?.with_progress(progress);
        let mut journal = Journal::default();
        claim::refresh(archive, &mut journal)?;
        let search = search.to_erase(&journal);
        let selection = describe(filter, Vec::new());
        let mut plan = Erasure { selection, values, ..Erasure::default() };
        let mut by_dlq = BTreeMap::new();
        let sample = plan.add(archive, &search, &mut by_dlq)?;
        plan.found_in = around_text(archive, filter, sample);
        let matched = plan.messages;
        let again = plan.second_deaths(archive, &journal)?;
        if !again.is_empty() {
            let search = Search::new(archive, &Filter { id: again, ..Filter::default() })?;
            plan.add(archive, &search.to_erase(&journal), &mut by_dlq)?;
        }
        plan.died_again = plan.messages - matched;
        let labels = QueueLabels::among(by_dlq.keys().map(|(vhost, dlq)| (&**vhost, &**dlq)));
        plan.by_dlq = by_dlq.iter().map(|((vhost, dlq), &n)| (labels.of(vhost, dlq), n)).collect();
        plan.add_leftovers(archive, &search, filter, &journal)?;
        drop(search);
        plan.journal = journal;
        let journal = &plan.journal;

        let parts = journal
            .acts()
            .flat_map(|act| act.copied.as_ref().unwrap_or(&act.parts))
            .filter(|it| it.ids.overlaps(&plan.ids));
        plan.replayed_to =
            parts.filter_map(|it| Some(it.to.as_ref()?.describe(it.topic))).collect();
        plan.acts = plan
            .scrubber(|it| journal.acts().filter(|&act| it.scrub(&mut act.clone())).count() as u64);
        plan.problems = plan.problems.into_iter().unique().collect();
        plan.warning = test_permissions(archive);
        Ok(plan)
    }

    /// Whether it finds nothing of the person, and no earlier erasure to finish.
    pub fn is_empty(&self) -> bool {
        let last = self.journal.erasures().next_back();
        self.batches.is_empty()
            && self.leftovers.is_empty()
            && self.acts == 0
            && last.is_none_or(|act| act.ending == Some(Ending::Finished))
    }

    pub(super) fn scrubber<T>(&self, work: impl FnOnce(&Scrubber) -> T) -> T {
        let is_erased =
            |ids: &IdSet| ids.overlaps(&self.ids) || ids.overlaps(self.journal.erased());
        let has_handled =
            |act: &Act| is_erased(&act.claim) || act.parts.iter().any(|part| is_erased(&part.ids));
        work(&Scrubber { values: self.values.clone(), has_handled: &has_handled })
    }

    /// Returns some of the messages.
    fn add(
        &mut self,
        archive: &Archive,
        search: &Search,
        by_dlq: &mut BTreeMap<(String, String), u64>,
    ) -> Result<Vec<Hit>, ReadError> {
        let (mut later_copies, mut sample) = (BTreeSet::new(), Vec::new());
        let coverage = search.for_each(|hit| {
            self.messages += 1;
            let place = &hit.cause.place;
            *by_dlq.entry((place.vhost.clone(), place.dlq.clone())).or_default() += 1;
            hit.ids().for_each(|id| self.ids.insert(id));
            self.batches.entry(hit.id.batch).or_insert_with(|| (*hit.batch).clone());
            later_copies.extend(hit.ids().skip(1).map(|id| (hit.batch.queue.clone(), id.batch)));
            sample.extend((sample.len() < SAMPLE_MESSAGES).then_some(hit));
        })?;
        for (queue, name) in later_copies {
            self.batches.extend(archive.locate_in(&queue, name)?.map(|key| (name, key)));
        }
        self.problems.extend(coverage.unreadable.iter().map(ReadError::to_string));
        let undecided = &coverage.undecided;
        self.problems.extend(undecided.iter().take(MAX_NAMED).map(|id| {
            format!("message {id} was not searched: its body does not decode; look at it with `show`, and erase it by --id")
        }));
        let more = undecided.len().saturating_sub(MAX_NAMED as u64);
        self.problems
            .extend((more > 0).then(|| format!("nor were {more} more bodies that do not decode")));
        Ok(sample)
    }

    /// The replays of the chosen or of erased messages that died again, and the replays of those.
    fn second_deaths(
        &mut self,
        archive: &Archive,
        journal: &Journal,
    ) -> anyhow::Result<Vec<RecordId>> {
        let mut gone = self.ids.clone();
        gone.merge(journal.erased());
        let replays = journal.acts().filter(|act| act.kind == Kind::Replay);
        let mut replays = replays.filter(|act| {
            act.claim.overlaps(&gone) || act.parts.iter().any(|part| part.ids.overlaps(&gone))
        });
        let Some(first) = replays.next() else { return Ok(Vec::new()) };
        let (since, mut links) = (first.at - CLOCK_SLACK, Vec::new());
        let unreadable =
            Linker::new(archive, journal, since).for_each_since(since, |hit, link| {
                links.extend(link.map(|link| (Vec::from_iter(hit.ids()), link.previous)));
            })?;
        self.problems.extend(unreadable.iter().map(ReadError::to_string));
        let mut again = Vec::new();
        // Oldest first, so that a chain is followed to its end.
        links.sort();
        for (copies, previous) in links {
            if gone.contains(previous) && !gone.contains(copies[0]) {
                copies.iter().for_each(|&id| gone.insert(id));
                again.push(copies[0]);
            }
        }
        Ok(again)
    }

    fn add_leftovers(
        &mut self,
        archive: &Archive,
        search: &Search,
        filter: &Filter,
        journal: &Journal,
    ) -> Result<(), ReadError> {
        let mut queues = leftovers::queues(archive, &[MESSAGES, BLOBS, INDEX])?;
        let has_erased = |queue: &QueuePath| {
            self.ids
                .batches()
                .chain(journal.erased().batches())
                .any(|it| it.may_be_in(queue.as_str()))
        };
        queues.retain(|queue| search.matcher().may_be_in(queue) || has_erased(queue));
        let unfinished = journal.unfinished_erasures();
        let asks_of_content = filter.condition.is_some()
            || !filter.header.is_empty()
            || !filter.message_id.is_empty();
        let can_search_blobs = filter.text.is_some() || !asks_of_content;
        let inspector = Inspector {
            archive,
            can_search_blobs,
            search: search.matcher(),
            journal,
            ids: &self.ids,
            unfinished,
        };
        let found = parallel::map(&queues, QUEUES_AT_ONCE, |queue| inspector.inspect(queue));
        self.queues = queues;
        for found in found {
            let found = found?;
            self.resumed += found.batches.len() as u64;
            self.batches.extend(found.batches.into_iter().map(|key| (key.name, key)));
            self.leftovers.extend(found.versions);
            self.problems.extend(found.problems);
        }
        Ok(())
    }
}

/// Why the store would refuse an erasure. Nothing is written or deleted.
fn test_permissions(archive: &Archive) -> Option<String> {
    let store = &archive.store;
    let test = |folder: &str| {
        let key = format!("{folder}permission-test");
        let object = Object { key, size: 0, modified: store.now() };
        store.destroy(&Version { object, id: Some("null".to_owned()), is_current: false })
    };
    let written = store.test_write(&format!("{MESSAGES}permission-test"));
    let refusal =
        written.and_then(|()| [MESSAGES, BLOBS, INDEX].into_iter().try_for_each(test)).err();
    refusal
        .map(|it| format!("{it}; see config/iam/eraser.json"))
        .or_else(|| journal::test_permission(archive))
}
