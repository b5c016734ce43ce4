//! The one place that decides who asks, and what they may see and do.
//!
//! A route gets a [`Call`] and nothing else. Its archive shows only the caller's queues, and refuses
//! to open or search messages. The methods here that allow those record the read first. So a route
//! that forgets a check shows too little, and never too much.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::guard::Guard;
use super::http::{Answer, Asked, Query, Refusal};
use super::sign_in::SignIn;
use super::turns::Turns;
use crate::archive::Archive;
use crate::archive::access::{Access, Dlq};
use crate::archive::id::RecordId;
use crate::archive::journal::reads::{self, Read, ReadKind};
use crate::archive::journal::{Actor, Journal, local_user};
use crate::check::Survey;
use crate::config::{Config, Right};
use crate::recent::{Freshness, Recent};
use crate::replay::{Pending, describe};
use crate::search::{Filter, Pager, Search, Snapshots};
use crate::show::message_state::{Absent, Located};
use crate::source;

const PATIENCE: Duration = Duration::from_secs(60);
/// A page makes a handful at once.
const MAX_CALLS_OF_ONE: usize = 16;
/// Each request in flight holds a block of messages.
const READERS_OF_A_SEARCH: usize = 8;
/// For queues so new that they have not reported their policies.
const SURVEY_PATIENCE: Duration = Duration::from_secs(1);
const SURVEY_LIFE: Duration = Duration::from_secs(5);

/// What a route needs of its caller, beyond being in a team.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Nothing,
    Read,
    /// To replay or to dismiss.
    Act,
}

pub enum Mode {
    /// One person's.
    Token {
        guard: Guard,
        allow_replay: bool,
    },
    Shared(Box<SignIn>),
}

pub struct Gate {
    mode: Mode,
    config: Config,
    archive: Archive,
    calls: Turns,
    /// Each scan takes memory, and a browser abandons them faster than they end.
    scans: Turns,
    /// In a shared console, these two read whole messages, and wait apart from the other scans.
    searches: Turns,
    plans: Turns,
    snapshots: Arc<Snapshots>,
    survey: Recent<Result<Survey, String>>,
    pager: Pager,
    pub pending: Pending,
    complain: fn(&str),
}

/// One request of somebody who was let in.
pub struct Call<'a> {
    pub asked: &'a Asked,
    pub actor: Actor,
    pub archive: Archive,
    pub config: &'a Config,
    pub pager: &'a Pager,
    pub pending: &'a Pending,
    gate: &'a Gate,
}

impl Gate {
    pub fn new(config: &Config, mode: Mode, complain: fn(&str)) -> anyhow::Result<Self> {
        let archive = Archive::open(&config.archive)?;
        let is_shared = matches!(mode, Mode::Shared(_));
        if is_shared && config.console.teams.iter().any(|team| team.may.contains(&Right::Read)) {
            reads::test_permission(&archive).context("a shared console must record each read")?;
        }
        Ok(Gate {
            mode,
            config: config.clone(),
            archive,
            calls: Turns::new(usize::MAX, if is_shared { MAX_CALLS_OF_ONE } else { usize::MAX }),
            scans: if is_shared { Turns::new(6, 2) } else { Turns::new(3, 3) },
            searches: Turns::new(4, 1),
            plans: Turns::new(4, 1),
            snapshots: Arc::default(),
            survey: Recent::default(),
            pager: Pager::default(),
            pending: Pending::default(),
            complain,
        })
    }

    /// For the page and its files, which hold no data.
    pub fn check_visitor(&self, asked: &Asked) -> Result<(), Refusal> {
        match &self.mode {
            Mode::Token { guard, .. } => guard.check_sender(asked),
            Mode::Shared(_) => Ok(()),
        }
    }

    pub fn admit(&self, asked: &Asked, need: Need, answer: impl FnOnce(&Call) -> Answer) -> Answer {
        let (actor, access) = match &self.mode {
            Mode::Token { guard, .. } => {
                guard.check_sender(asked).and_then(|()| guard.check_token(asked))?;
                let name = format!("{} (console)", local_user());
                (Actor { name, verified: None }, Access::default())
            }
            Mode::Shared(sign_in) => sign_in.identify(asked)?,
        };
        let too_many =
            || Refusal::new(429, "your earlier requests are still running; try again shortly");
        let _turn = self.calls.wait(actor.key(), Duration::ZERO, || true).ok_or_else(too_many)?;
        let archive = self.archive.with_access(access).until(asked.abandoned());
        let Gate { config, pager, pending, .. } = self;
        let call = Call { asked, actor, archive, config, pager, pending, gate: self };
        match need {
            Need::Nothing => {}
            Need::Read => call.require(Right::Read)?,
            Need::Act => call.require(Right::Dismiss).or_else(|_| call.require(Right::Replay))?,
        }
        answer(&call)
    }
}

impl Call<'_> {
    pub fn access(&self) -> &Access {
        self.archive.access()
    }

    pub fn query(&self) -> Query {
        self.asked.query()
    }

    /// On any queue.
    pub fn require(&self, right: Right) -> Result<(), Refusal> {
        let why = match self.gate.mode {
            Mode::Token { allow_replay: false, .. } if right != Right::Read => {
                "the console is read-only; start it with --allow-replay".to_owned()
            }
            _ if !self.access().has(right) => {
                format!("none of your teams may {} messages", right.name())
            }
            _ => return Ok(()),
        };
        Err(Refusal::new(403, why))
    }

    /// For a list or a count. With `fresh`, nothing is answered from memory.
    pub fn scan(
        &self,
        filter: &Filter,
        fresh: bool,
        work: impl FnOnce(&Archive) -> Answer + Send,
    ) -> Answer {
        if filter.tests_contents() {
            return self.long_scan(self.access().clone(), Some((ReadKind::Search, filter)), work);
        }
        let archive = self.with_snapshots(fresh);
        self.in_turn(&self.gate.scans, || work(&archive))
    }

    /// For what the matches have in common.
    pub fn sample(&self, filter: &Filter, work: impl FnOnce(&Archive) -> Answer + Send) -> Answer {
        self.long_scan(self.access().clone(), Some((ReadKind::Sample, filter)), work)
    }

    /// `work` sees only the queues on which the caller has `right`.
    pub fn plan(
        &self,
        right: Right,
        filter: &Filter,
        work: impl FnOnce(&Archive) -> Answer + Send,
    ) -> Answer {
        self.require(right)?;
        let read = filter.tests_contents().then_some((ReadKind::Search, filter));
        self.long_scan(self.access().to(right), read, work)
    }

    /// A message that the caller may not read is [`Absent::Unknown`].
    pub fn open(
        &self,
        kind: ReadKind,
        id: RecordId,
        journal: &mut Journal,
    ) -> Result<Result<Located, Absent>, Refusal> {
        let archive = self.archive.with_access(self.access().with_contents());
        let found = Located::find(&archive, journal, id)?;
        if let Ok(Located { record, .. }) = &found {
            let dlqs = [Dlq::of(&record.place)].into();
            self.record(Read { message: Some(id), ..self.read(kind, dlqs) })?;
        }
        Ok(found)
    }

    /// What `check` says about the caller's queues.
    pub fn survey(&self) -> Result<Survey, String> {
        let access = self.access();
        let life = if access.is_limited() { SURVEY_LIFE } else { Duration::ZERO };
        let ask = || source::survey(self.config, SURVEY_PATIENCE).map_err(|error| error.problem);
        let mut survey = self.gate.survey.get(Freshness::within(life), ask)?;
        survey.queues.retain(|it| access.sees(&it.vhost, &it.name));
        survey.findings.retain(|it| access.sees(&it.vhost, &it.queue));
        survey.notes.retain(|it| access.sees(&it.vhost, &it.queue));
        if !access.sees_everything() {
            survey.probes.retain(|probe| !probe.ok);
            let detail = "it cannot be asked about some queues; `dlq-sink check` says why";
            survey.probes.iter_mut().for_each(|probe| probe.detail = detail.to_owned());
        }
        Ok(survey)
    }

    /// In a shared console, its searches may answer from memory.
    pub fn with_snapshots(&self, fresh: bool) -> Archive {
        let mut archive = self.archive.clone();
        archive.snapshots = self.access().is_limited().then(|| self.gate.snapshots.recent(fresh));
        archive
    }

    fn long_scan(
        &self,
        access: Access,
        read: Option<(ReadKind, &Filter)>,
        work: impl FnOnce(&Archive) -> Answer + Send,
    ) -> Answer {
        if !access.is_limited() {
            return self.in_turn(&self.gate.scans, || work(&self.archive));
        }
        read.map_or(Ok(()), |_| self.require(Right::Read))?;
        let access = if read.is_some() { access.with_contents() } else { access };
        let mut archive = self.archive.with_access(access);
        archive.readers = archive.readers.min(READERS_OF_A_SEARCH);
        self.in_turn(if read.is_some() { &self.gate.searches } else { &self.gate.plans }, || {
            if let Some((kind, filter)) = read {
                let selection = Some(describe(filter, Vec::new()));
                self.record(Read { selection, ..self.read(kind, dlqs(&archive, filter)?) })?;
            }
            in_background(|| work(&archive))
        })
    }

    fn in_turn(&self, turns: &Turns, work: impl FnOnce() -> Answer) -> Answer {
        let busy = || Refusal::new(503, "earlier searches are still running; try again shortly");
        let is_wanted = || self.archive.check_wanted().is_ok();
        let _turn = turns.wait(self.actor.key(), PATIENCE, is_wanted).ok_or_else(busy)?;
        work()
    }

    fn read(&self, kind: ReadKind, dlqs: BTreeSet<Dlq>) -> Read {
        Read::new(
            kind,
            self.actor.for_teams(self.access().to(Right::Read).owners(&dlqs), false),
            dlqs,
        )
    }

    fn record(&self, read: Read) -> Result<(), Refusal> {
        if !self.access().is_limited() {
            return Ok(());
        }
        read.record(&self.archive).map_err(|error| {
            let why = format!("nothing is shown, because the read cannot be recorded: {error}");
            (self.gate.complain)(&why);
            Refusal::new(503, why)
        })
    }
}

/// Those that a search for `filter` looks into.
fn dlqs(archive: &Archive, filter: &Filter) -> Result<BTreeSet<Dlq>, Refusal> {
    let search = Search::new(archive, filter)?;
    let mut dlqs = BTreeSet::new();
    for queue in archive.queues()?.0.iter().filter(|it| search.matcher().may_be_in(it)) {
        dlqs.extend(archive.dlq_of(queue)?);
    }
    Ok(dlqs)
}

/// At a low priority, which its threads and its jq inherit, so that pages stay quick meanwhile. It
/// takes a new thread, since one cannot raise its priority again.
fn in_background(work: impl FnOnce() -> Answer + Send) -> Answer {
    let lowered = || {
        // Where that is forbidden, it only competes as an equal.
        let _ = rustix::process::setpriority_process(None, 19);
        work()
    };
    crate::parallel::both(lowered, || ()).0
}
