//! The loop around the state machine: it waits for input, asks the machine, and does as told.

mod actions;
mod events;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant, SystemTime};

use anyhow::Context;
use crossbeam_channel::Receiver;

use super::budget::keep_freed_memory_small;
use super::intake::MEMORY_BYTES;
use super::link::{Channels, Link, LinkId};
use super::log::Log;
use super::machine::{Event, Machine, ParcelId, QueueId, Settings, Status, Time};
use super::outlet::Outlet;
use super::parcel::{Parcel, Taken};
use super::receipts::Receipts;
use super::recovery::recover;
use super::spool::{Owner, Spool};
use super::workers::{Shared, Workers};
use super::{Control, Input, Notice, Summary, spawn};
use crate::amqp::Connector;
use crate::amqp::method::Method;
use crate::archive::Archive;
use crate::archive::keys::{BatchKey, QueuePath};
use crate::archive::record::Place;
use crate::config::Config;
use crate::store::StoreError;

/// After the grace for storing, the broker gets this long to answer before we hang up on it.
const CLOSE_PATIENCE: Duration = Duration::from_secs(3);
const MAX_INPUTS_A_TURN: usize = 256;

type Observer<'a> = Box<dyn FnMut(&Notice) + 'a>;

pub struct Daemon<'a> {
    environment: String,
    connector: Connector,
    until_empty: bool,
    machine: Machine<Taken>,
    queues: HashMap<QueueId, Queue>,
    outlets: Vec<Outlet>,
    shared: Arc<Shared>,
    workers: Workers,
    inputs: Receiver<Input>,
    receipts: Receipts,
    log: Log,
    observer: Observer<'a>,
    summary: Summary,
    /// The machine's time at an instant.
    epoch: (Instant, Time),
    hang_up_at: Option<Time>,
}

struct Queue {
    place: Arc<Place>,
    path: QueuePath,
    /// `None` for a queue that is known only from parcels left in the spool.
    channel: Option<(LinkId, u16)>,
    consumers: u64,
    last_batch_at: jiff::Timestamp,
    status: Status,
    parcels: HashMap<ParcelId, Arc<Parcel>>,
    unsettled: HashMap<ParcelId, BatchKey>,
    last_write_error: Option<StoreError>,
}

impl<'a> Daemon<'a> {
    /// Opens the spool and starts connecting; nothing is consumed before [`Daemon::run`].
    pub fn new(
        config: &Config,
        until_empty: bool,
        observer: impl FnMut(&Notice) + 'a,
    ) -> anyhow::Result<Self> {
        keep_freed_memory_small();
        let (broker, drain) = (config.broker()?, config.drain()?);
        let name = format!("dlq-sink {}", config.environment);
        let connector = Connector::new(broker, &name).map_err(|problem| config.error(problem))?;
        let archive = Archive::open(&config.archive)?;

        let spool_dir = drain.spool_dir(&config.environment).map_err(|why| config.error(why))?;
        let endpoint = config.archive.endpoint.as_deref().unwrap_or_default();
        let owner = Owner {
            archive: format!("{endpoint} {}", archive.store.locate("")),
            config_file: config.file.display().to_string(),
        };
        let unusable = || {
            format!("cannot use the spool {}; mend it or set drain.spool_dir", spool_dir.display())
        };
        let spool =
            Spool::open(&spool_dir, &owner, drain.max_spool_bytes).with_context(unusable)?;
        let recovered = recover(&spool).with_context(unusable)?;

        let (sender, inputs) = crossbeam_channel::unbounded();
        let shared = Arc::new(Shared {
            archive,
            spool,
            memory: Arc::default(),
            inputs: sender,
            store_down: false.into(),
            stopping: false.into(),
        });
        let settings = Settings {
            max_batch_bytes: drain.max_batch_bytes,
            max_batch_age: drain.max_batch_age,
            max_open_bytes: MEMORY_BYTES / 2,
            max_spool_bytes: drain.max_spool_bytes,
            delivery_limit: drain.delivery_limit,
            forget_after: broker.heartbeat * 4,
            until_empty,
        };
        let mut daemon = Daemon {
            environment: config.environment.clone(),
            connector,
            until_empty,
            machine: Machine::new(settings, fastrand::u64(..)),
            queues: HashMap::new(),
            outlets: Vec::new(),
            workers: Workers::start(&shared)?,
            shared,
            inputs,
            receipts: Receipts::default(),
            log: Log::default(),
            observer: Box::new(observer),
            summary: Summary::default(),
            epoch: (Instant::now(), SystemTime::UNIX_EPOCH.elapsed()?),
            hang_up_at: None,
        };
        for dlq in &drain.queues {
            daemon.watch(broker.vhost(), dlq)?;
        }
        daemon.adopt(recovered);
        Ok(daemon)
    }

    pub fn control(&self) -> Control {
        Control(self.shared.inputs.clone())
    }

    pub fn run(mut self) -> Summary {
        loop {
            let now = self.now();
            if self.hang_up_at.take_if(|at| now >= *at).is_some() {
                self.outlets.iter_mut().for_each(Outlet::hang_up);
            }
            self.carry_out_plan();
            if self.machine.is_finished() {
                return self.finish();
            }
            self.write_receipts(false);
            self.take_inputs(self.machine.next_tick().saturating_sub(self.now()));
        }
    }

    fn take_inputs(&mut self, patience: Duration) {
        let inputs = self.inputs.clone();
        let first = inputs.recv_timeout(patience).into_iter();
        first.chain(inputs.try_iter()).take(MAX_INPUTS_A_TURN).for_each(|input| self.take(input));
    }

    fn stop(&mut self, grace: Duration) {
        let deadline = self.now() + grace;
        self.machine.stop(deadline);
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.hang_up_at = Some(deadline + CLOSE_PATIENCE);
    }

    fn finish(mut self) -> Summary {
        self.shared.stopping.store(true, Ordering::Relaxed);
        self.write_receipts(true);
        for outlet in &mut self.outlets {
            outlet.send(0, &Method::connection_close());
            outlet.flush();
        }
        let deadline = Instant::now() + CLOSE_PATIENCE;
        while (self.receipts.is_writing() || self.outlets.iter().any(Outlet::is_up))
            && let Some(patience) = deadline.checked_duration_since(Instant::now())
        {
            self.take_inputs(patience);
        }
        for queue in self.queues.values() {
            let parcels = queue.parcels.values();
            self.summary.spooled += parcels.map(|p| u64::from(p.label.key.records)).sum::<u64>();
            if queue.channel.is_some() && queue.status != (Status::Finished { emptied: true }) {
                self.summary.unfinished.push(queue.place.dlq.clone());
            }
        }
        self.summary.unfinished.sort();
        self.summary
    }

    /// Starts draining a queue.
    fn watch(&mut self, vhost: &str, dlq: &str) -> std::io::Result<()> {
        let link = match self.outlets.iter().position(|outlet| outlet.vhost == vhost) {
            Some(link) => link,
            None => self.add_link(vhost)?,
        };
        let (environment, vhost, dlq) =
            (self.environment.clone(), vhost.to_owned(), dlq.to_owned());
        let id = self.add_queue(Arc::new(Place { environment, vhost, dlq }));
        let queue = self.queues.get_mut(&id).expect("it was just added");
        queue.channel = Some((link, self.outlets[link].add(id, queue.path.clone())));
        Ok(())
    }

    fn add_link(&mut self, vhost: &str) -> std::io::Result<LinkId> {
        let (id, channels) = (self.outlets.len(), Channels::default());
        self.outlets.push(Outlet::new(vhost, channels.clone(), self.connector.config.heartbeat));
        let (connector, shared) = (self.connector.clone(), self.shared.clone());
        let link = Link { id, vhost: vhost.to_owned(), connector, channels, shared };
        spawn("link", move || link.run())?;
        Ok(id)
    }

    fn add_queue(&mut self, place: Arc<Place>) -> QueueId {
        let path = QueuePath::new(&place.vhost, &place.dlq);
        let id = self.machine.add_queue(self.shared.spool.load_ledger(&path), self.now());
        let queue = Queue {
            place,
            path,
            channel: None,
            consumers: 0,
            last_batch_at: jiff::Timestamp::UNIX_EPOCH,
            status: Status::Starting,
            parcels: HashMap::new(),
            unsettled: HashMap::new(),
            last_write_error: None,
        };
        self.queues.insert(id, queue);
        id
    }

    fn adopt(&mut self, parcels: Vec<Parcel>) {
        if !parcels.is_empty() {
            let messages: u32 = parcels.iter().map(|parcel| parcel.label.key.records).sum();
            tracing::info!(messages, "uploading what an earlier run left in the spool");
        }
        for parcel in parcels {
            let known = self.queues.iter().find(|(_, queue)| queue.path == parcel.label.key.queue);
            let id = known.map(|(&id, _)| id).unwrap_or_else(|| {
                let id = self.add_queue(parcel.label.place.clone());
                self.machine.retire_queue(id);
                id
            });
            let adopted = self.machine.adopt(id, parcel.label.contents, self.now());
            self.queue(id).parcels.extend(adopted.map(|adopted| (adopted, Arc::new(parcel))));
        }
    }

    fn write_receipts(&mut self, hurry: bool) {
        if !self.machine.store_is_down() {
            self.receipts
                .take_due(hurry)
                .into_iter()
                .for_each(|due| self.workers.write_receipt(due));
        }
    }

    fn queue(&mut self, id: QueueId) -> &mut Queue {
        self.queues.get_mut(&id).expect("the machine speaks only of queues that were added")
    }

    fn tell(&mut self, id: QueueId, event: Event<Taken>) {
        self.machine.handle(id, event, self.now());
    }

    fn notify(&mut self, notice: Notice) {
        self.log.write(&notice);
        (self.observer)(&notice);
    }

    fn now(&self) -> Time {
        self.epoch.1 + self.epoch.0.elapsed()
    }
}
