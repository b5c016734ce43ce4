//! Sends archived messages back, and accounts for those that need no sending (docs/replay.md).
//!
//! [`Replayer::plan`] says what would happen and [`Replayer::run`] does it, while a [`Monitor`]
//! shows its progress and cancels it. [`Dismissal`] is planned and carried out in the same way.
//! Past replays are in the [journal](crate::archive::journal).
//!
//! A message counts as replayed only after the broker has confirmed it without returning it.
//! Whatever is in doubt stays open: a duplicate can be dealt with, and a loss cannot.

mod arrivals;
mod canary;
pub(crate) mod claim;
mod copy;
mod dismiss;
pub mod history;
mod likeness;
pub mod monitor;
pub mod not_sent;
mod options;
mod order;
mod outgoing;
mod passes;
mod pending;
mod plan;
mod proof;
mod publish;
mod recorder;
mod repair;
mod repeats;
pub mod retry;
mod returns;
mod run;
mod scope;
mod selection;
mod sending;

use std::sync::Arc;
use std::time::Duration;

use crate::archive::Archive;
use crate::archive::record::Place;
use crate::config::Config;
pub use canary::{CanaryReport, FRESH_RETRIES};
pub use dismiss::{Dismissal, check_note};
pub use monitor::{Monitor, Progress};
use not_sent::NotSent;
pub use not_sent::{Group, Name, NotSentGroups, Reason};
pub use options::Options;
pub use order::behind_another;
pub use pending::{Conflict, Pending, Work};
pub use plan::{Plan, Route, Sample};
pub use publish::{
    Addressed, Change, Depth, DepthError, Depths, Past, Publish, Publisher, Sent, Verdict,
    wait_until,
};
pub(crate) use recorder::Recorder;
pub use recorder::WINDOW;
pub use repeats::{RepeatedId, RepeatedIds};
pub(crate) use returns::CLOCK_SLACK;
pub use returns::Linker;
pub use run::Summary;
pub use scope::Scope;
pub(crate) use selection::describe;

#[derive(Clone)]
pub struct Replayer {
    archive: Archive,
    sources: Vec<Arc<dyn Publish>>,
    scope: Scope,
    /// `None` unless the configuration states it.
    environment: Option<String>,
    max_rounds: u32,
    /// How long the daemon may hold a dead letter; zero if this configuration does not say.
    batch_age: Duration,
}

impl Replayer {
    /// Makes no connection yet.
    pub fn new(config: &Config, archive: Archive) -> anyhow::Result<Self> {
        let sources = crate::source::publishing(config)?;
        let scope = Scope::of(config);
        let max_rounds = config.replay.max_rounds;
        let batch_age = config.drain().map_or(Duration::ZERO, |drain| drain.max_batch_age);
        let environment = config.states_environment().then(|| config.environment.clone());
        Ok(Replayer { archive, sources, scope, environment, max_rounds, batch_age })
    }

    /// Which of the sources can send back what was drained from there.
    fn source_of(&self, place: &Place, options: &Options) -> Result<usize, NotSent> {
        let found = self.sources.iter().position(|it| it.site() == (place.source, &place.vhost));
        if options.copy {
            return found.map_or_else(|| self.source_for_copy(place), Ok);
        }
        found.filter(|_| self.scope.contains(place)).ok_or_else(|| {
            let within = place.source.locate(&place.vhost);
            Reason::Foreign
                .because(format_args!("archived in environment {}, {within}", place.environment))
        })
    }
}
