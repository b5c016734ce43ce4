//! What turns the daemon into a service: finding queues, metrics, alerts, systemd and upkeep.
//!
//! Each runs on a thread of its own, and meets the daemon only at the [`status`] and its controls.

mod alerts;
mod backlog;
mod endpoint;
mod health;
mod indexing;
mod metrics;
mod queue_list;
mod status;
pub mod systemd;
mod upkeep;

use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use crossbeam_channel::Sender;

use crate::archive::Archive;
use crate::config::Config;
use crate::drain::{Daemon, Notice, Source};
use alerts::Alerts;
pub use backlog::Counter;
pub use indexing::Indexing;
use queue_list::QueueList;
use status::SharedStatus;

pub struct Service {
    service: SharedStatus,
    alerts: Arc<Alerts>,
    indexes: OnceLock<Indexing>,
}

/// Makes the service read its configuration again.
pub struct Reloader(Sender<()>);

/// The configuration as it was last loaded.
#[derive(Clone)]
struct SharedConfig(Arc<RwLock<Arc<Config>>>);

impl Service {
    /// Only alerts are on, which is all that a single drain needs.
    pub fn new(config: &Config) -> anyhow::Result<Self> {
        let service = SharedStatus::default();
        Ok(Service { alerts: Alerts::start(config, &service)?, service, indexes: OnceLock::new() })
    }

    /// Starts the alerts that go by what is in the archive.
    pub fn watch_causes(&self, config: &Config, archive: &Archive) -> anyhow::Result<()> {
        self.alerts.judge_causes(config, archive, &self.service)
    }

    /// It runs on the daemon's thread, and does no I/O.
    pub fn observe(&self, notice: &Notice) {
        self.service.lock().observe(notice);
        self.alerts.observe(notice);
        if let (Notice::Archived { key, .. }, Some(indexes)) = (notice, self.indexes.get()) {
            indexes.archived(key);
        }
    }

    /// Gives the daemon its queues and starts everything else, for as long as the process lives.
    pub fn attend(
        &self,
        config: &Config,
        daemon: &mut Daemon<impl Source>,
    ) -> anyhow::Result<Reloader> {
        let latest = SharedConfig(Arc::new(Arc::new(config.clone()).into()));
        let queue_list = QueueList::new(config, &latest, &self.service)?;
        daemon.set_queues(queue_list.places())?;
        if let Some(address) = config.metrics.listen {
            endpoint::serve(address, &config.environment, &self.service)?;
        }
        let _ = self.indexes.set(upkeep::start(config, daemon.archive(), &latest, &self.service)?);

        let (reloader, reloads) = crossbeam_channel::bounded(1);
        let interval = config.drain()?.discovery_interval;
        let control = daemon.control();
        self.service.spawn("discovery", move || queue_list.run(interval, &control, &reloads))?;

        let control = daemon.control();
        let service = self.service.clone();
        let alerts = self.alerts.clone();
        self.service.spawn("supervisor", move || {
            let mut stuck = alerts::Stuck::new();
            systemd::supervise(&control, &service, || alerts.review(&service.lock(), &mut stuck));
        })?;
        systemd::ready();
        Ok(Reloader(reloader))
    }

    /// `finished` if it has emptied its queues, rather than been told to stop.
    pub fn close(&self, finished: bool) {
        self.alerts.close(finished);
    }
}

impl Reloader {
    pub fn reload(&self) {
        // One that is already waiting will read the same file.
        let _ = self.0.try_send(());
    }
}

impl SharedConfig {
    fn get(&self) -> Arc<Config> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn set(&self, config: Config) {
        *self.0.write().unwrap_or_else(PoisonError::into_inner) = Arc::new(config);
    }
}
