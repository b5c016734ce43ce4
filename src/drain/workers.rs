//! The threads that do what takes time: packing, the disk and the store.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crossbeam_channel::Sender;
use jiff::Timestamp;
use tempfile::NamedTempFile;

use super::budget::{Budget, Permit};

use super::machine::{BatchId, QueueId};
use super::spool::{Spool, SpoolFile};
use super::spooled_batch::{BatchSummary, Packed, Received, SpooledBatch};
use super::{Input, spawn};

use crate::archive::Archive;
use crate::archive::blob::BlobWriter;
use crate::archive::keys::QueuePath;
use crate::archive::receipt::Settled;
use crate::archive::record::Place;
use crate::message::Blob;

use crate::store::StoreError;

/// For all messages that are received and not yet packed.
pub const MEMORY_BYTES: u64 = 16 << 20;
const MAX_PACKERS: usize = 4;
const UPLOADERS: usize = 24;

pub struct Shared {
    pub archive: Archive,
    pub spool: Spool,

    pub memory: Arc<Budget>,
    pub(super) inputs: Sender<Input>,
    pub store_down: AtomicBool,
    pub stopping: AtomicBool,
}

pub enum Done {
    Batch(QueueId, BatchId, Outcome),
    SpoolChecked(QueueId, bool),
    Probed(Result<(), StoreError>),

    /// Holds the batches of a receipt that could not be written.
    Receipt(Vec<Settled>),
}

pub enum Outcome {
    Packed(SpooledBatch),
    /// The spool failed. The summary is there if the store took the batch straight from memory.
    Unspooled(io::Error, Option<(BatchSummary, Duration)>),
    Synced(io::Result<()>),
    Uploaded(Result<Duration, StoreError>),
    Repacked(io::Result<Vec<SpooledBatch>>, [BatchId; 2]),
}

type Job = Box<dyn FnOnce(&Shared) -> Done + Send>;

/// Separate pools, so that a hanging store holds up neither packing nor syncing nor the probe.
pub struct Workers {
    packers: Sender<Job>,
    disk: Sender<Job>,
    uploaders: Sender<Job>,
    prober: Sender<Job>,
}

impl Shared {
    pub fn is_stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }

    /// Waits a while for room in memory, and then takes it all the same.
    pub fn take_memory(&self, bytes: u64, patience: Duration) -> Permit {
        self.memory
            .acquire(bytes, MEMORY_BYTES, patience)
            .unwrap_or_else(|| self.memory.charge(bytes))
    }

    /// Gives a finished blob its key, and its place in the spool.
    pub fn commit_blob(
        &self,
        writer: BlobWriter<NamedTempFile>,
        queue: &QueuePath,
    ) -> io::Result<(Blob, SpoolFile)> {
        let (blob, draft) = writer.finish(queue.blob_key(Timestamp::now()))?;
        let file = self.spool.commit(draft, &blob.key)?;
        Ok((blob, file))
    }
}

impl Workers {
    pub fn start(shared: &Arc<Shared>) -> io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Workers {
            packers: pool("pack", cores.min(MAX_PACKERS), shared)?,
            disk: pool("disk", 2, shared)?,
            uploaders: pool("upload", UPLOADERS, shared)?,
            prober: pool("probe", 1, shared)?,
        })
    }

    pub fn pack(
        &self,
        (queue, id): (QueueId, BatchId),
        place: Arc<Place>,
        archived_at: Timestamp,
        messages: Vec<Received>,
        interpret: bool,
    ) {
        submit(&self.packers, move |shared| {
            let outcome = match Packed::new(&place, archived_at, messages, interpret) {
                Ok(packed) => spool(packed, shared),
                Err(error) => Outcome::Unspooled(error, None),
            };
            Done::Batch(queue, id, outcome)
        });
    }

    pub fn sync(&self, (queue, id): (QueueId, BatchId), batch: Arc<SpooledBatch>) {
        submit(&self.disk, move |_| Done::Batch(queue, id, Outcome::Synced(batch.sync())));
    }

    pub fn repack(
        &self,
        (queue, id): (QueueId, BatchId),
        batch: Arc<SpooledBatch>,
        into: [BatchId; 2],
    ) {
        submit(&self.disk, move |shared| {
            Done::Batch(queue, id, Outcome::Repacked(batch.repack(&shared.spool), into))
        });
    }

    pub fn upload(&self, (queue, id): (QueueId, BatchId), batch: Arc<SpooledBatch>) {
        submit(&self.uploaders, move |shared| {
            let took = timed(|| batch.upload(&shared.archive)).inspect(|_| batch.remove());
            Done::Batch(queue, id, Outcome::Uploaded(took))
        });
    }

    pub fn check_spool(&self, queue: QueueId, bytes: u64) {
        submit(&self.disk, move |shared| Done::SpoolChecked(queue, shared.spool.has_room(bytes)));
    }

    pub fn probe(&self) {
        submit(&self.prober, |shared| Done::Probed(shared.archive.probe()));
    }

    pub fn write_receipt(&self, batches: Vec<Settled>) {
        submit(&self.uploaders, |shared| match shared.archive.write_receipt(&batches) {
            Ok(()) => Done::Receipt(Vec::new()),
            Err(_) => Done::Receipt(batches),
        });
    }
}

fn spool(packed: Packed, shared: &Shared) -> Outcome {
    match packed.write_to(&shared.spool) {
        Ok(file) => Outcome::Packed(packed.into_batch(file)),
        Err(error) if shared.store_down.load(Ordering::Relaxed) => Outcome::Unspooled(error, None),
        // Dropping the messages would cost each a return, so the store gets one try first.
        Err(error) => {
            let took = timed(|| packed.upload(&shared.archive)).ok();
            Outcome::Unspooled(error, took.map(|took| (packed.summary, took)))
        }
    }
}

fn timed(write: impl FnOnce() -> Result<(), StoreError>) -> Result<Duration, StoreError> {
    let start = Instant::now();
    write().map(|()| start.elapsed())
}

fn submit(pool: &Sender<Job>, job: impl FnOnce(&Shared) -> Done + Send + 'static) {
    pool.send(Box::new(job)).expect("workers outlive the daemon");
}

fn pool(name: &str, threads: usize, shared: &Arc<Shared>) -> io::Result<Sender<Job>> {
    let (sender, jobs) = crossbeam_channel::unbounded::<Job>();
    for _ in 0..threads {
        let jobs = jobs.clone();
        let shared = shared.clone();
        spawn(name, move || {
            for job in jobs {
                let _ = shared.inputs.send(Input::Done(Box::new(job(&shared))));
            }
        })?;
    }
    Ok(sender)
}
