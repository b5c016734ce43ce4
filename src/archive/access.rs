//! What one person of a shared console may see of the archive (docs/teams.md).
//!
//! An [`Archive`] carries its `Access`, and its listings, searches, journal and replays obey it. So
//! code that is handed a limited archive needs no checks of its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::journal::Destination;
use super::keys::QueuePath;
use super::record::Place;
use super::{Archive, ReadError};
use crate::config::{Right, Team};
use crate::message::SourceKind;

/// The default has no limits, as on the command line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access(Option<Arc<Limits>>);

#[derive(Clone, Debug, PartialEq)]
struct Limits {
    /// Those whose queues are seen.
    teams: Vec<Arc<Team>>,
    /// Those of the person's teams that may read.
    readers: Vec<Arc<Team>>,
    /// Bodies and headers can be opened and searched. Only the readers' queues are then seen.
    has_contents: bool,
}

/// A dead-letter queue, as the journal names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Dlq {
    pub source: SourceKind,
    pub vhost: String,
    pub dlq: String,
}

impl Dlq {
    pub fn of(place: &Place) -> Self {
        Dlq { source: place.source, vhost: place.vhost.clone(), dlq: place.dlq.clone() }
    }

    /// See [`QueuePath::names`].
    pub fn of_path(path: &QueuePath) -> Option<Self> {
        path.names().map(|[vhost, dlq]| Dlq { source: path.source(), vhost, dlq })
    }

    pub fn path(&self) -> QueuePath {
        QueuePath::new(self.source, &self.vhost, &self.dlq)
    }
}

impl Access {
    pub fn of(teams: Vec<Arc<Team>>) -> Self {
        let readers = teams.iter().filter(|it| it.may.contains(&Right::Read)).cloned().collect();
        Access(Some(Arc::new(Limits { teams, readers, has_contents: false })))
    }

    /// Only the queues of the teams that have `right`.
    pub fn to(&self, right: Right) -> Self {
        self.changed(|limits| limits.teams.retain(|team| team.may.contains(&right)))
    }

    /// The caller records the read.
    pub(crate) fn with_contents(&self) -> Self {
        self.changed(|limits| limits.has_contents = true)
    }

    fn changed(&self, change: impl FnOnce(&mut Limits)) -> Self {
        let mut limits = self.0.clone();
        limits.as_mut().map(Arc::make_mut).map(change);
        Access(limits)
    }

    pub fn is_limited(&self) -> bool {
        self.0.is_some()
    }

    /// None unless it is limited.
    pub fn teams(&self) -> impl Iterator<Item = &Team> {
        self.0.iter().flat_map(|limits| &limits.teams).map(|team| &**team)
    }

    /// On any queue.
    pub fn has(&self, right: Right) -> bool {
        !self.is_limited() || self.teams().any(|team| team.may.contains(&right))
    }

    /// On that queue.
    pub fn rights(&self, vhost: &str, queue: &str) -> Vec<Right> {
        Right::ALL.into_iter().filter(|&right| self.to(right).sees(vhost, queue)).collect()
    }

    pub fn has_contents(&self) -> bool {
        self.0.as_ref().is_none_or(|limits| limits.has_contents)
    }

    pub fn check_contents(&self) -> Result<(), ReadError> {
        let refusal = || ReadError::Stopped("this page may not read messages".to_owned());
        self.has_contents().then_some(()).ok_or_else(refusal)
    }

    pub fn sees(&self, vhost: &str, queue: &str) -> bool {
        self.0.as_ref().is_none_or(|limits| {
            limits.teams.iter().any(|team| team.owns(vhost, queue))
                && (!limits.has_contents || self.reads(vhost, queue))
        })
    }

    pub fn sees_all<'a>(&self, dlqs: impl IntoIterator<Item = &'a Dlq>) -> bool {
        dlqs.into_iter().all(|it| self.sees(&it.vhost, &it.dlq))
    }

    /// Whatever queue there may be.
    pub fn sees_everything(&self) -> bool {
        !self.is_limited() || self.teams().any(Team::owns_everything)
    }

    /// Whether text from that queue's messages may be shown.
    pub fn reads(&self, vhost: &str, queue: &str) -> bool {
        self.0.as_ref().is_none_or(|it| it.readers.iter().any(|team| team.owns(vhost, queue)))
    }

    pub fn reads_everything(&self) -> bool {
        self.0.as_ref().is_none_or(|it| it.readers.iter().any(|team| team.owns_everything()))
    }

    pub fn reads_all<'a>(&self, dlqs: impl IntoIterator<Item = &'a Dlq>) -> bool {
        dlqs.into_iter().all(|it| self.reads(&it.vhost, &it.dlq))
    }

    pub fn reads_none(&self, dlqs: &BTreeSet<Dlq>) -> bool {
        !dlqs.iter().any(|it| self.reads(&it.vhost, &it.dlq))
    }

    /// One team must own both ends. Nobody owns an exchange, since anybody may subscribe to it.
    pub fn may_send(&self, from: &Place, to: &Destination) -> bool {
        let owns_both = |team: &Team| {
            team.may.contains(&Right::Replay)
                && team.owns(&from.vhost, &from.dlq)
                && matches!(to, Destination::Queue(queue) if team.owns(&from.vhost, queue))
        };
        !self.is_limited() || self.teams().any(owns_both)
    }

    /// The names of its teams that own any of `dlqs`.
    pub fn owners(&self, dlqs: &BTreeSet<Dlq>) -> Vec<String> {
        let owns_any = |team: &&Team| dlqs.iter().any(|it| team.owns(&it.vhost, &it.dlq));
        self.teams().filter(owns_any).map(|team| team.name.clone()).collect()
    }

    /// Like [`Access::owners`], for those that own all of `dlqs`.
    pub fn sole_owners(&self, dlqs: &BTreeSet<Dlq>) -> Vec<String> {
        let owns_all = |team: &&Team| dlqs.iter().all(|it| team.owns(&it.vhost, &it.dlq));
        self.teams().filter(owns_all).map(|team| team.name.clone()).collect()
    }

    pub fn is_in_any(&self, teams: &[String]) -> bool {
        !self.is_limited() || self.teams().any(|team| teams.contains(&team.name))
    }

    /// For an error that may name an object of another team.
    pub fn explain(&self, error: impl ToString) -> String {
        match self.sees_everything() {
            true => error.to_string(),
            false => "a part of the archive cannot be read; `dlq-sink verify` names it".to_owned(),
        }
    }
}

impl Archive {
    pub fn access(&self) -> &Access {
        &self.access
    }

    pub(crate) fn with_access(&self, access: Access) -> Self {
        Archive { access, ..self.clone() }
    }

    /// For what a replay must know to be safe, such as a second death in another team's queue.
    pub(crate) fn unlimited(&self) -> Self {
        self.with_access(Access::default())
    }
}
