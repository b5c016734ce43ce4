//! Finds the records that are copies of others, in about nine bytes for each record.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use itertools::Itertools;

use crate::archive::id::{BatchName, RecordId};
use crate::archive::index::Block;
use crate::archive::journal::{IdSet, Journal, State};
use crate::archive::keys::BatchKey;
use crate::archive::receipt::Doubts;
use crate::archive::record::{Delivery, Record};
use crate::archive::{Archive, ReadError, copies, tombstone};

/// The marks that more than one record has.
pub struct RepeatedMarks(HashSet<u64>);

/// A record that shares its mark with another.
#[derive(Clone)]
pub struct Lookalike {
    line: u32,
    batch: Arc<BatchKey>,
    delivery: Delivery,
}

enum Role {
    /// With the ids of its other copies.
    Original(Box<[RecordId]>),
    CopyOf(RecordId),
}

/// The role of each record, by batch and line, whose message was stored more than once.
#[derive(Default)]
pub struct Folded {
    roles: HashMap<BatchName, HashMap<u32, Role>>,
    /// The records that may have copies or not, because a receipt cannot be read.
    pub undecided: IdSet,
}

impl RepeatedMarks {
    pub fn among<'a>(marks: impl Iterator<Item = &'a u64> + Clone) -> Self {
        let marks = marks.copied().filter(|&mark| mark != tombstone::MARK);
        // Marks are random, so a table of eight bits for each leaves few that need a second look.
        let slots = (marks.clone().count() * 8).next_power_of_two().max(64);
        let mut taken = vec![0u64; slots / 64];
        let mut shared = vec![0u64; slots / 64];
        let place = |mark: u64| (mark as usize % slots / 64, 1u64 << (mark % 64));
        marks.clone().map(place).for_each(|(word, bit)| {
            shared[word] |= taken[word] & bit;
            taken[word] |= bit;
        });
        let mut suspects = Vec::new();
        marks.for_each(|mark| {
            let (word, bit) = place(mark);
            if shared[word] & bit != 0 {
                suspects.push(mark);
            }
        });
        suspects.sort_unstable();
        let repeated = suspects.windows(2).filter(|pair| pair[0] == pair[1]);
        RepeatedMarks(repeated.map(|pair| pair[0]).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn contains(&self, mark: u64) -> bool {
        self.0.contains(&mark)
    }

    pub fn lookalikes_in(
        &self,
        archive: &Archive,
        block: &Block,
    ) -> Result<Vec<Lookalike>, ReadError> {
        let mut lookalikes = Vec::new();
        if !block.marks.iter().any(|mark| self.0.contains(mark)) {
            return Ok(lookalikes);
        }
        let mut records = block.marks.iter().zip(block.deliveries(archive)?);
        for member in &block.members {
            let batch = Arc::new(member.batch.key.clone());
            for (id, (mark, delivery)) in member.ids().zip(records.by_ref()) {
                if member.is_present && self.0.contains(mark) {
                    lookalikes.push(Lookalike { line: id.line, batch: batch.clone(), delivery });
                }
            }
        }
        Ok(lookalikes)
    }
}

impl Lookalike {
    pub fn of(batch: &Arc<BatchKey>, record: &Record) -> Self {
        Lookalike { line: record.id.line, batch: batch.clone(), delivery: record.delivery.clone() }
    }

    fn id(&self) -> RecordId {
        RecordId { batch: self.batch.name, line: self.line }
    }

    fn archive_order(&self) -> impl Ord {
        (self.batch.name.time(), &self.delivery.session, self.delivery.sequence, self.id())
    }
}

impl Folded {
    pub fn new(
        doubts: &mut Doubts,
        mut lookalikes: Vec<Lookalike>,
        unreadable: &mut Vec<ReadError>,
    ) -> Self {
        lookalikes.sort_unstable_by(|a, b| {
            let by_fingerprint = a.delivery.fingerprint.cmp(&b.delivery.fingerprint);
            by_fingerprint.then_with(|| a.archive_order().cmp(&b.archive_order()))
        });
        let mut folded = Folded::default();
        for alike in lookalikes.chunk_by(|a, b| a.delivery.fingerprint == b.delivery.fingerprint) {
            let deliveries: Vec<_> = alike.iter().map(|lookalike| &lookalike.delivery).collect();
            let in_doubt =
                |at: usize| doubts.in_doubt(&alike[at].batch.queue, alike[at].batch.name);
            let messages = match copies::fold(&deliveries, in_doubt) {
                Ok(messages) => messages,
                // Showing a copy twice hides nothing.
                Err(error) => {
                    alike.iter().for_each(|lookalike| folded.undecided.insert(lookalike.id()));
                    unreadable.push(error);
                    continue;
                }
            };
            for copies in messages.iter().filter(|copies| copies.len() > 1) {
                let original = alike[copies[0]].id();
                let later: Box<[_]> = copies[1..].iter().map(|&at| alike[at].id()).collect();
                later.iter().for_each(|&copy| folded.insert(copy, Role::CopyOf(original)));
                folded.insert(original, Role::Original(later));
            }
        }
        folded
    }

    /// Where the journal names a copy that is not `here`, those that are keep its id.
    pub fn recall<'k>(
        &mut self,
        doubts: &mut Doubts,
        journal: &Journal,
        here: impl Iterator<Item = &'k BatchKey>,
        unreadable: &mut Vec<ReadError>,
    ) {
        let stored_twice = || journal.acts().flat_map(|act| &act.copies);
        let named: HashSet<_> = stored_twice().flatten().map(|id| id.batch).collect();
        let here = here.filter(|key| named.contains(&key.name));
        let here: HashMap<_, _> = here.map(|key| (key.name, key)).collect();
        for copies in stored_twice() {
            let [named, others @ ..] = &copies[..] else { continue };
            for &heir in others.iter().filter(|_| !here.contains_key(&named.batch)) {
                let Some(&neighbour) = here.get(&heir.batch) else { continue };
                match doubts.in_doubt(&neighbour.queue, named.batch) {
                    Ok(true) => {}
                    // A receipt that came after the act proves them two messages.
                    Ok(false) => break,
                    Err(error) => {
                        self.undecided.insert(heir);
                        unreadable.push(error);
                        continue;
                    }
                }
                let heir = self.original(heir);
                let ids = match self.role(heir) {
                    Some(Role::Original(known)) => known.iter().chain([named]).copied().collect(),
                    _ => vec![*named],
                };
                self.insert(heir, Role::Original(ids.into_iter().unique().collect()));
            }
        }
    }

    /// The ids of the other copies of an original.
    pub fn later_copies(&self, id: RecordId) -> &[RecordId] {
        match self.role(id) {
            Some(Role::Original(later)) => later,
            _ => &[],
        }
    }

    pub fn state(&self, journal: &Journal, original: RecordId) -> State {
        match self.later_copies(original) {
            [] => journal.state(&[original]),
            later => journal.state(&[&[original], later].concat()),
        }
    }

    fn insert(&mut self, id: RecordId, role: Role) {
        self.roles.entry(id.batch).or_default().insert(id.line, role);
    }

    fn role(&self, id: RecordId) -> Option<&Role> {
        self.roles.get(&id.batch)?.get(&id.line)
    }

    pub fn original(&self, id: RecordId) -> RecordId {
        match self.role(id) {
            Some(Role::CopyOf(original)) => *original,
            _ => id,
        }
    }
}
