//! Applies the criteria to one block, reading no more of it than they need.

use std::cell::LazyCell;
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;

use super::content::Tested;
use super::criteria::Criteria;
use super::folding::Folded;
use super::uncertainty::Uncertain;
use super::withholding::Withholder;
use super::{Hit, Search};
use crate::archive::id::{BatchName, RecordId};
use crate::archive::index::{Block, BlockBuilder, Member, Summary};
use crate::archive::journal::{Journal, State};
use crate::archive::listing::Listed;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError, tombstone};

pub struct Part {
    pub block: Arc<Block>,
    /// For a batch that was read whole: which records pass the content filters, where that could
    /// be told at no further cost. It saves reading the batch again.
    passed: Vec<Option<bool>>,
}

#[derive(Default)]
pub struct Findings {
    pub hits: Vec<Hit>,
    /// One for each hit, if they were asked for.
    pub records: Vec<Record>,
    pub unreadable: Vec<ReadError>,
    pub undecodable: u64,
    /// The undecodable ones that did not match.
    pub undecided: Vec<RecordId>,
}

pub struct Examiner<'a> {
    archive: &'a Archive,
    criteria: &'a Criteria,
    journal: &'a Journal,
    folded: &'a Folded,
    uncertain: &'a Uncertain,
    withholder: Withholder<'a>,
    with_records: bool,
    message_ids: bool,
    /// The originals that `--id` stands for, and their batches.
    ids: HashSet<RecordId>,
    batches: HashSet<BatchName>,
}

#[derive(Clone, Copy, PartialEq)]
enum Verdict {
    Out,
    In,
    NeedsRecord,
}

impl Part {
    pub fn indexed(block: Block) -> Self {
        Part { block: block.into(), passed: Vec::new() }
    }

    pub fn read(archive: &Archive, criteria: &Criteria, batch: &Listed) -> Result<Self, ReadError> {
        let mut builder = BlockBuilder::new(false);
        let mut passed = Vec::new();
        archive.for_each_record(&batch.key, |record| {
            if let Some(test) = &criteria.content {
                let is_whole = record.message.blobs().next().is_none();
                let tested = is_whole.then(|| test.apply(archive, record).ok()).flatten();
                // What is undecodable is tested again, and counted, if the other filters admit it.
                passed.push(tested.filter(|it| !it.is_undecodable).map(|it| it.passes));
            }
            match passed.last() {
                Some(Some(false)) => builder.pass_over(batch, record),
                _ if record.uninterpreted && criteria.is_in_daemon => {
                    builder.pass_over(batch, record)
                }
                _ => builder.push(batch, record),
            }
        })?;
        Ok(Part { block: builder.finish().into(), passed })
    }
}

impl<'a> Examiner<'a> {
    pub fn new(
        search: &'a Search,
        journal: &'a Journal,
        (folded, uncertain): &'a (Folded, Uncertain),
        with_records: bool,
    ) -> Self {
        let Search { archive, criteria, message_ids, .. } = search;
        let ids: HashSet<_> = criteria.ids.iter().map(|&id| folded.original(id)).collect();
        let batches = ids.iter().map(|id| id.batch).collect();
        let message_ids = *message_ids;
        Examiner {
            archive,
            criteria,
            journal,
            folded,
            uncertain,
            withholder: Withholder::new(archive.access(), journal),
            with_records,
            message_ids,
            ids,
            batches,
        }
    }

    /// An error means that the block itself could not be read.
    pub fn examine(&self, part: &Part) -> Result<Findings, ReadError> {
        let block = &part.block;
        if !self.criteria.admits_deaths(block.deaths.0, block.deaths.1)
            || !block.members.iter().any(|member| self.admits_batch(member))
        {
            return Ok(Findings::default());
        }
        block.with_summary(self.archive, |mut summary| {
            // A block is of one queue.
            let is_withheld = summary.causes.iter().any(|it| self.withholder.applies_to(it));
            if is_withheld {
                summary.causes.iter_mut().for_each(|cause| *cause = cause.withheld().into());
            }
            let mut verdicts = self.judge(part, &summary);
            let mut findings = Findings::default();
            if verdicts.contains(&Verdict::NeedsRecord) {
                self.read_records(block, &mut verdicts, &mut findings)?;
            }
            findings.hits = self.hits(block, &summary, &verdicts);
            for hit in findings.hits.iter_mut().filter(|_| is_withheld) {
                let message_id = hit.message_id.take();
                self.withholder.link(hit, || message_id.as_deref());
            }
            Ok(findings)
        })?
    }

    fn admits_batch(&self, member: &Member) -> bool {
        let name = member.batch.key.name;
        member.is_present
            && name.time() >= self.criteria.archived_since
            && (self.ids.is_empty() || self.batches.contains(&name))
    }

    /// As far as the summary can tell.
    fn judge(&self, part: &Part, summary: &Summary) -> Vec<Verdict> {
        let criteria = self.criteria;
        let causes: Vec<_> = summary.causes.iter().map(|it| criteria.admits_cause(it)).collect();
        let mut verdicts = Vec::with_capacity(summary.rows.len());
        for member in &part.block.members {
            let batch_is_admitted = self.admits_batch(member);
            for (id, row) in member.ids().zip(&summary.rows[verdicts.len()..]) {
                let is_admitted = batch_is_admitted
                    && part.block.marks[verdicts.len()] != tombstone::MARK
                    && !self.journal.erased().contains(id)
                    && causes[row.cause]
                    && criteria.admits_deaths(row.died_at, row.died_at)
                    && criteria.admits_message_id(row.message_id)
                    && (self.ids.is_empty() || self.ids.contains(&id))
                    && self.folded.original(id) == id
                    && criteria.admits_state(|| self.state(id))
                    && (criteria.acts.is_empty() || self.is_in_acts(id));
                let passed = match criteria.content {
                    _ if !is_admitted => Some(false),
                    None => Some(true),
                    Some(_) => part.passed.get(verdicts.len()).copied().flatten(),
                };
                verdicts.push(match passed {
                    Some(false) => Verdict::Out,
                    Some(true) if !self.with_records => Verdict::In,
                    _ => Verdict::NeedsRecord,
                });
            }
        }
        verdicts
    }

    fn read_records(
        &self,
        block: &Block,
        verdicts: &mut [Verdict],
        findings: &mut Findings,
    ) -> Result<(), ReadError> {
        if block.has_contents() {
            return block.for_each_record(self.archive, |at, record| {
                self.settle(&mut verdicts[at], record, findings);
            });
        }
        // Such a block is one batch, which is all that can be read in place of its copy.
        let read = self.archive.for_each_record(&block.members[0].batch.key, |record| {
            self.settle(&mut verdicts[record.id.line as usize - 1], record, findings);
        });
        if let Err(error) = read {
            verdicts.fill(Verdict::Out);
            *findings = Findings { unreadable: vec![error], ..Findings::default() };
        }
        Ok(())
    }

    fn settle(&self, verdict: &mut Verdict, record: &Record, findings: &mut Findings) {
        if *verdict != Verdict::NeedsRecord {
            return;
        }
        let tested = self.criteria.content.as_ref().map(|test| test.apply(self.archive, record));
        if let Some(Ok(Tested { is_undecodable: true, passes })) = tested {
            findings.undecodable += 1;
            findings.undecided.extend((!passes).then_some(record.id));
        }
        match tested.map_or(Ok(true), |tested| tested.map(|it| it.passes)) {
            Ok(true) => {
                *verdict = Verdict::In;
                findings.records.extend(self.with_records.then(|| record.clone()));
            }
            Ok(false) => {}
            Err(error) => findings.unreadable.push(error),
        }
    }

    fn hits(&self, block: &Arc<Block>, summary: &Summary, verdicts: &[Verdict]) -> Vec<Hit> {
        let is_in = |verdict: &Verdict| *verdict == Verdict::In;
        let mut hits = Vec::with_capacity(verdicts.iter().filter(|it| is_in(it)).count());
        let mut rows = summary.rows.iter().zip(verdicts);
        for member in &block.members {
            let batch = LazyCell::new(|| Arc::new(member.batch.key.clone()));
            let matches = member.ids().zip(rows.by_ref()).filter(|(_, (_, it))| is_in(it));
            hits.extend(matches.map(|(id, (row, _))| Hit {
                id,
                batch: Arc::clone(&batch),
                cause: summary.causes[row.cause].clone(),
                died_at: Timestamp::from_second(row.died_at).unwrap_or_default(),
                message_id: row.message_id.filter(|_| self.message_ids).map(Box::from),
                size: row.size,
                uninterpreted: row.uninterpreted,
                state: self.state(id),
                links: row.links.clone(),
                uncertainty: self.uncertain.of(id),
                later_copies: self.folded.later_copies(id).into(),
                batch_sequence: member.first_sequence,
                indexed_in: block.has_contents().then(|| block.clone()),
            }));
        }
        hits
    }

    fn is_in_acts(&self, id: RecordId) -> bool {
        let copies = [&[id], self.folded.later_copies(id)].concat();
        self.journal.is_in_any(&self.criteria.acts, &copies)
    }

    fn state(&self, id: RecordId) -> State {
        self.folded.state(self.journal, id)
    }
}
