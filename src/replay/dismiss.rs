//! Marks messages as needing no replay, or takes that back. They stay archived either way.

use std::collections::BTreeMap;

use anyhow::{bail, ensure};
use serde::Serialize;

use super::claim;
use super::selection::{Selection, describe};
use crate::archive::Archive;
use crate::archive::journal::{ActId, Ending, Journal, Kind, Part, State};
use crate::search::{Filter, Search};

const MAX_NOTE_BYTES: usize = 4096;

/// Nothing changes until it is carried out.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Dismissal {
    /// It reopens dismissed messages, instead of dismissing open ones.
    pub undo: bool,
    pub selection: String,
    pub matched: u64,
    /// Those whose state it changes, in all and by dead-letter queue.
    pub messages: u64,
    pub by_dlq: BTreeMap<String, u64>,
    /// The other matches, by their state.
    pub unchanged: BTreeMap<State, u64>,
    /// Matches that it leaves alone because another environment archived them.
    pub foreign: u64,
    /// Objects that may hold further matches. It is incomplete unless this is empty.
    pub unreadable: Vec<String>,
    /// Its name in the journal, once it is carried out.
    pub act: Option<ActId>,
    #[serde(skip)]
    chosen: Selection,
    #[serde(skip)]
    journal: Journal,
}

impl Dismissal {
    /// `progress` is told how many records are done, out of how many.
    pub fn plan(
        archive: &Archive,
        environment: Option<&str>,
        filter: &Filter,
        undo: bool,
        progress: impl Fn(u64, u64),
    ) -> anyhow::Result<Self> {
        let selection = describe(filter, Vec::new());
        let mut plan = Dismissal { undo, selection, ..Dismissal::default() };
        claim::refresh(archive, &mut plan.journal)?;
        let from = Dismissal::state_to_change(undo);
        let search = Search::new(archive, filter)?.with_progress(progress);
        let coverage = search.with_journal(&plan.journal).for_each(|hit| {
            plan.matched += 1;
            if hit.state != from {
                return *plan.unchanged.entry(hit.state).or_default() += 1;
            }
            if environment.is_some_and(|ours| ours != hit.cause.place.environment) {
                return plan.foreign += 1;
            }
            plan.messages += 1;
            *plan.by_dlq.entry(hit.cause.place.dlq.clone()).or_default() += 1;
            plan.chosen.add(hit);
        })?;
        plan.unreadable.extend(coverage.unreadable.iter().map(ToString::to_string));
        Ok(plan)
    }

    fn state_to_change(undo: bool) -> State {
        if undo { State::Dismissed } else { State::Open }
    }

    /// One write, so it takes effect for all of the messages or for none.
    pub fn carry_out(&mut self, archive: &Archive, by: &str, note: &str) -> anyhow::Result<()> {
        check_note(note)?;
        if self.messages == 0 || self.act.is_some() {
            return Ok(());
        }
        claim::refresh(archive, &mut self.journal)?;
        // A replay does not read the journal again once it has begun.
        if !self.undo
            && let Some(replay) = claim::holder(&self.journal, &self.chosen.with_copies())
        {
            bail!(
                "nothing was dismissed: replay {} by {} is running, and would send some of these \
                 all the same; stop it or let it end, then dismiss them",
                replay.id,
                replay.by
            );
        }
        let planned_on = Dismissal::state_to_change(self.undo);
        let chosen = &self.chosen;
        let mut ids = chosen.ids.batches().flat_map(|batch| chosen.ids.of_batch(batch));
        ensure!(
            ids.all(|id| self.journal.state(chosen.copies(&id)) == planned_on),
            "nothing was changed: some of these messages are no longer {planned_on}; try again"
        );
        let kind = if self.undo { Kind::Reopen } else { Kind::Dismiss };
        let mut act = self.journal.new_act(kind, by, &self.selection, Some(note));
        (act.planned, act.copies) = (self.messages, self.chosen.stored_twice());
        act.parts.push(Part { to: None, ids: self.chosen.ids.clone() });
        act.end(archive, Ending::Finished)?;
        self.act = Some(act.id);
        self.journal.pack_if_due(archive);
        Ok(())
    }
}

pub fn check_note(note: &str) -> anyhow::Result<()> {
    ensure!(
        !note.trim().is_empty() && note.len() <= MAX_NOTE_BYTES,
        "--note takes the reason, for whoever looks later, in up to {MAX_NOTE_BYTES} bytes"
    );
    Ok(())
}
