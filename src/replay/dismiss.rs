//! Marks messages as needing no replay, or takes that back. They stay archived either way.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{bail, ensure};
use serde::Serialize;

use super::not_sent::{Name, NotSentGroups};
use super::selection::{Selection, describe};
use super::{Scope, claim};
use crate::archive::Archive;
use crate::archive::access::Dlq;
use crate::archive::journal::{self, ActId, Actor, Ending, Journal, Kind, Part, State};
use crate::archive::record::QueueLabels;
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
    /// Matches that it leaves alone because they are of another environment or vhost.
    pub foreign: u64,
    /// Matches that it leaves alone because their state is uncertain.
    pub held_back: NotSentGroups,
    /// Why it could not be recorded.
    pub warning: Option<String>,
    /// Objects that may hold further matches. It is incomplete unless this is empty.
    pub unreadable: Vec<String>,
    /// How many bodies that the filter reads are not what their messages declare.
    pub undecodable: u64,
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
        scope: &Scope,
        filter: &Filter,
        undo: bool,
        progress: impl Fn(u64, u64),
    ) -> anyhow::Result<Self> {
        let selection = describe(filter, Vec::new());
        let mut plan = Dismissal { undo, selection, ..Dismissal::default() };
        claim::refresh(archive, &mut plan.journal)?;
        let from = Dismissal::state_to_change(undo);
        let search = Search::new(archive, filter)?.with_progress(progress);
        let mut by_dlq = BTreeMap::<_, u64>::new();
        let coverage = search.to_act_on(&plan.journal).for_each(|hit| {
            plan.matched += 1;
            plan.chosen.note_match(&hit);
            if hit.state != from {
                return *plan.unchanged.entry(hit.state).or_default() += 1;
            }
            let place = &hit.cause.place;
            if !scope.contains(place) {
                return plan.foreign += 1;
            }
            if let Some(uncertainty) = hit.uncertainty {
                return plan.held_back.add(uncertainty.into(), Name::from(&hit));
            }
            plan.messages += 1;
            *by_dlq.entry((place.vhost.clone(), place.dlq.clone())).or_default() += 1;
            plan.chosen.add(hit);
        })?;
        plan.undecodable = coverage.undecodable;
        plan.unreadable.extend(coverage.unreadable.iter().map(ToString::to_string));
        let labels = QueueLabels::among(by_dlq.keys().map(|(vhost, dlq)| (&**vhost, &**dlq)));
        plan.by_dlq = by_dlq.iter().map(|((vhost, dlq), &n)| (labels.of(vhost, dlq), n)).collect();
        if !archive.access().reads_all(plan.dlqs()) {
            plan.held_back.withhold();
        }
        Ok(plan)
    }

    /// Of all its matches.
    pub fn dlqs(&self) -> &BTreeSet<Dlq> {
        &self.chosen.dlqs
    }

    /// For a plan that is only shown.
    pub fn test_permission(&mut self, archive: &Archive) {
        if self.messages > 0 {
            self.warning = journal::test_permission(archive);
        }
    }

    fn state_to_change(undo: bool) -> State {
        if undo { State::Dismissed } else { State::Open }
    }

    /// One write, so it takes effect for all of the messages or for none.
    pub fn carry_out(&mut self, archive: &Archive, by: &Actor, note: &str) -> anyhow::Result<()> {
        check_note(note)?;
        if self.messages == 0 || self.act.is_some() {
            return Ok(());
        }
        claim::refresh(archive, &mut self.journal)?;
        // A replay does not read the journal again once it has begun.
        if !self.undo
            && let Some(replay) =
                claim::holder(archive, &self.journal, &self.chosen.with_copies(), &by.name)?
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

        ensure!(
            chosen.ids.iter().all(|id| self.journal.state(chosen.copies(&id)) == planned_on),
            "nothing was changed: some of these messages are no longer {planned_on}; try again"
        );
        let kind = if self.undo { Kind::Reopen } else { Kind::Dismiss };
        let mut act = self.journal.new_act(kind, &by.name, &self.selection, Some(note));
        act.verified.clone_from(&by.verified);
        act.dlqs.clone_from(self.dlqs());
        act.planned = self.messages;
        act.copies = self.chosen.stored_twice();
        act.parts.push(Part { to: None, ids: self.chosen.ids.clone(), ..Part::default() });
        act.end(archive, Ending::Finished)?;
        self.act = Some(act.id);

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
