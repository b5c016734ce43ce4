//! Removes messages from the archive for good (docs/privacy.md).
//!
//! What needs the filter comes first: the journal's texts, and objects that no search shows. Then the
//! ids go into the journal, from where any later erasure can finish the rest.

mod batches;
mod leftovers;
mod plan;
mod words;

use std::time::Duration;

use anyhow::Context;

use crate::archive::id::BatchName;
use crate::archive::index::Indexer;
use crate::archive::journal::{Act, Ending, IdSet, Journal, Kind, Part, Status};
use crate::archive::{Archive, ReadError};
use crate::parallel;
use crate::replay::{Monitor, Recorder, check_note, claim};
pub use plan::Erasure;

/// Each holds a batch twice over.
const REWRITERS: usize = 3;
const POLL: Duration = Duration::from_millis(5);

impl Erasure {
    /// An error means that it has erased nothing, or that the same command must finish the job.
    pub fn carry_out(
        &mut self,
        archive: &Archive,
        by: &str,
        note: &str,
        monitor: &Monitor,
    ) -> anyhow::Result<()> {
        check_note(note)?;
        if let Some(refusal) = &self.warning {
            anyhow::bail!("nothing was erased: {refusal}");
        }
        let mut claimed = IdSet::default();
        self.batches.keys().for_each(|&batch| claimed.insert_batch(batch));
        // Every erasure claims this name, which no batch has, so that they take turns.
        claimed.insert_batch(BatchName::lowest_at(0));
        let note = self.scrubber(|scrubber| scrubber.scrub_text(note));
        let draft = |journal: &Journal| Act {
            planned: self.ids.len(),
            states: journal.states_in(self.batches.values()),
            ..journal.new_act(Kind::Erase, by, &self.selection, Some(&note))
        };
        let mut journal = self.journal.clone();
        let act = claim::claim(archive, &mut journal, &claimed, draft, monitor);
        let mut act = act.context("nothing was erased")?.context("cancelled")?;

        let recorder = Recorder::new(&act);
        let result = std::thread::scope(|scope| {
            let _stop = recorder.stop_on_drop();
            scope.spawn(|| recorder.write_steps(archive, &act, monitor));
            self.erase(archive, &act, &mut journal, &recorder)
        });
        act.parts = recorder.into_parts();
        let is_finished = matches!(result, Ok(true));
        act.end(archive, if is_finished { Ending::Finished } else { Ending::Stopped })?;
        self.act = Some(act.id);
        // Without it, commands are only slower until the daemon writes one.
        let _ = journal.refresh(archive).and_then(|()| journal.store_index(archive));
        result.map(drop).context("the erasure is not finished; run the same command again")
    }

    /// Returns whether no object holds an erased record any more.
    fn erase(
        &mut self,
        archive: &Archive,
        act: &Act,
        journal: &mut Journal,
        recorder: &Recorder,
    ) -> anyhow::Result<bool> {
        let is_running =
            |it: &&Act| it.id != act.id && it.status(archive.store.now()) == Status::Running;
        for running in journal.acts().filter(is_running) {
            if self.scrubber(|scrubber| scrubber.scrub(&mut running.clone())) {
                let id = running.id;
                self.problems.push(format!("replay {id} is running, and will record the text again; repeat this when it has ended"));
            }
        }
        let known = self.problems.len();
        let (acts, errors) = self.scrubber(|scrubber| scrubber.scrub_store(archive, journal));
        self.acts = acts;
        self.problems.extend(errors.iter().map(ReadError::to_string));
        let destroyed = self.leftovers.iter().map(|version| archive.store.destroy(version));
        self.problems.extend(destroyed.filter_map(Result::err).map(|error| error.to_string()));

        recorder.add(Part { ids: self.ids.clone(), ..Part::default() });
        while recorder.unrecorded() > 0 {
            recorder.check()?;
            std::thread::sleep(POLL);
        }
        claim::refresh(archive, journal)?;

        let batches = Vec::from_iter(self.batches.values());
        let rewrite = |key| recorder.check().map(|()| batches::rewrite(archive, journal, key));
        parallel::for_each(
            &batches,
            REWRITERS,
            |&key| rewrite(key),
            |_, errors| {
                errors.map(|errors| self.problems.extend(errors.iter().map(ReadError::to_string)))
            },
        )?;
        let indexer = Indexer::new(archive, None);
        for queue in &self.queues {
            recorder.check()?;
            let errors = indexer.remove_erased(queue, journal.erased());
            self.problems.extend(errors.iter().map(ReadError::to_string));
        }
        // One that was cut off while this one waited has batches that this plan does not know.
        let knows_all = journal
            .unfinished_erasures()
            .batches()
            .all(|it| self.batches.contains_key(&it) || self.journal.erased().has_batch(it));
        Ok(self.problems.len() == known && knows_all)
    }
}
