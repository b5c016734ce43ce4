//! Stands in for the daemon's loop, its workers and its connection, with delays and faults.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::super::{Clearance, Command, Counted, CutOff, Event, QueueFlow, ReturnCounts};
use super::broker::{Broker, DeadLetter, Delivery};
use crate::drain::machine::{
    self, Action, BatchId, Contents, Settings, Status, StorageEvent, Time,
};

pub type Machine = machine::Machine<QueueFlow<Delivery>>;

const STEP: Duration = Duration::from_millis(2);
use crate::source;

const QUEUE: usize = 0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Cut,
    CutInBody,
    Kill,
    Stop,
    ConsumerTimeout,
    ProtocolChange,
    StoreDown,
    StoreHangs,
    StoreLosesReplies,
    StoreUp,
    SpoolFull,
    SpoolFree,
}

#[derive(Clone)]
struct SpooledBatch {
    deliveries: Vec<Delivery>,
    interpreted: bool,
}

enum Job {
    Connect,
    Probe,
    Work(Action<Delivery, source::Command>),
}

pub struct World {
    seed: u64,
    rng: fastrand::Rng,
    now: Time,
    machine: Machine,
    pub broker: Broker,
    connected: bool,
    /// Frames on their way to the broker; a cut loses them, and a crash does not.
    to_broker: VecDeque<Command>,
    jobs: Vec<(Time, Job)>,
    store: Fault,
    spool_full: bool,
    /// The spool takes batches, and no counts.
    pub counts_are_unwritable: bool,
    /// The messages of each batch that is stored and not in a receipt yet.
    unsettled: BTreeMap<BatchId, Vec<usize>>,
    healed: bool,
    pub status: Status,
    counts: ReturnCounts,
    spool: BTreeMap<BatchId, SpooledBatch>,
    pub archived: BTreeSet<usize>,
    pub uninterpreted: BTreeSet<usize>,
    pub was_paused: bool,
    pub has_held: bool,
}

pub fn settings() -> Settings {
    Settings {
        max_batch_bytes: 400_000,
        max_batch_age: Duration::from_millis(300),
        max_open_bytes: 8 << 20,
        max_spool_bytes: 32 << 20,
        delivery_limit: 5,
        until_empty: false,
    }
}

pub fn flow(counts: ReturnCounts, now: Time, rng: &mut fastrand::Rng) -> QueueFlow<Delivery> {
    QueueFlow::new(counts, settings().delivery_limit, Duration::from_secs(60), now, rng)
}

impl SpooledBatch {
    fn contents(&self) -> Contents {
        let Delivery { letter, returns } = self.deliveries[0];
        Contents {
            messages: self.deliveries.len() as u32,
            can_shrink: self.deliveries.len() > 1 || self.interpreted && letter.bytes <= 1 << 20,
            fingerprint: self.deliveries[0].fingerprint(),
            redelivered: returns > 0,
        }
    }

    fn letters(&self) -> impl Iterator<Item = DeadLetter> {
        self.deliveries.iter().map(|delivery| delivery.letter)
    }
}

impl World {
    pub fn new(seed: u64) -> Self {
        let mut world = World {
            seed,
            rng: fastrand::Rng::with_seed(!seed),
            now: Duration::from_secs(1_800_000_000),
            machine: Machine::new(settings(), seed),
            broker: Broker::new(seed.is_multiple_of(3)),
            connected: false,
            to_broker: VecDeque::new(),
            jobs: Vec::new(),
            store: Fault::StoreUp,
            spool_full: false,
            counts_are_unwritable: false,
            unsettled: BTreeMap::new(),
            healed: false,
            status: Status::Starting,
            counts: ReturnCounts::default(),
            spool: BTreeMap::new(),
            archived: BTreeSet::new(),
            uninterpreted: BTreeSet::new(),
            was_paused: false,
            has_held: false,
        };
        world.restart();
        world
    }

    pub fn on_4_3(seed: u64) -> Self {
        let mut world = World::new(seed);
        world.broker.inherits_counts = true;
        world
    }

    pub fn set_limit_lifted(&mut self, is_lifted: bool) {
        self.broker.limit_is_lifted = is_lifted;
        self.judge();
    }

    fn judge(&mut self) {
        let is_safe = !self.broker.inherits_counts || self.broker.limit_is_lifted;
        self.tell(Event::Judged(if is_safe { Clearance::Granted } else { Clearance::Limited }));
    }

    pub fn publish(&mut self, letters: Vec<DeadLetter>) {
        self.broker.publish(letters);
    }

    pub fn inflict(&mut self, fault: Fault) {
        match fault {
            Fault::Cut => self.cut(CutOff::Unknown),
            Fault::CutInBody => {
                let next = self.broker.outbox.iter().find_map(|event| match event {
                    Event::Delivered { message, .. } => Some(message.returns),
                    _ => None,
                });
                self.cut(next.map_or(CutOff::Unknown, |returns| CutOff::InOurMessage { returns }));
            }
            Fault::Kill => self.restart(),
            Fault::Stop => self.machine.stop(self.now + Duration::from_secs(2)),
            Fault::ConsumerTimeout if self.broker.is_open() => self.broker.time_out(),
            Fault::ConsumerTimeout => {}
            Fault::ProtocolChange => self.tell(Event::Outdated),
            Fault::SpoolFull | Fault::SpoolFree => self.spool_full = fault == Fault::SpoolFull,
            store => self.store = store,
        }
    }

    /// Ends every fault, and runs until all is stored and acknowledged.
    pub fn heal(&mut self) {
        (self.healed, self.store, self.spool_full) = (true, Fault::StoreUp, false);
        let deadline = self.now + Duration::from_secs(600);
        while !(self.broker.is_empty() && self.spool.is_empty() && self.jobs.is_empty()) {
            assert!(self.now < deadline, "seed {}: stuck as {:?}", self.seed, self.status);
            if matches!(self.status, Status::Paused { .. }) {
                self.machine.resume();
            }
            self.step();
        }
    }

    pub fn run_for(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.step();
        }
    }

    pub fn skip(&mut self, duration: Duration) {
        self.now += duration;
    }

    fn step(&mut self) {
        let moving = !self.to_broker.is_empty() || !self.broker.outbox.is_empty();
        let next = self.jobs.iter().map(|(at, _)| *at).fold(self.machine.next_tick(), Time::min);
        self.now = if moving { self.now + STEP } else { next.max(self.now + STEP) };

        for _ in 0..self.rng.usize(..4) {
            self.to_broker.pop_front().inspect(|action| self.broker.handle(action));
        }
        for _ in 0..self.rng.usize(..8) {
            self.receive();
        }
        while let Some(due) = self.jobs.iter().position(|(at, _)| *at <= self.now) {
            let (_, job) = self.jobs.swap_remove(due);
            self.finish(job);
        }
        let plan = self.machine.advance(self.now);
        for (_, action) in plan.actions {
            self.carry_out(action);
        }
        if plan.probe {
            self.schedule(Job::Probe);
        }
        if self.machine.is_finished() {
            self.restart();
        }
        self.check_promises();
    }

    fn check_promises(&mut self) {
        for id in self.broker.acked.drain(..) {
            assert!(
                self.archived.contains(&id),
                "seed {}: {id} acknowledged, not stored",
                self.seed
            );
        }
        for id in self.broker.dropped.iter().filter(|id| !self.archived.contains(id)) {
            let spooled =
                self.spool.values().flat_map(SpooledBatch::letters).any(|it| it.id == *id);
            assert!(spooled, "seed {}: the last copy of {id} is gone", self.seed);
        }
    }

    fn receive(&mut self) {
        match self.broker.outbox.pop_front() {
            Some(Event::Delivered { message, .. })
                if message.letter.never_arrives && !self.healed =>
            {
                // The cut may come before the header that tells the broker's count.
                let seen = message.letter.id.is_multiple_of(2);
                self.cut(if seen {
                    CutOff::InOurMessage { returns: message.returns }
                } else {
                    CutOff::Unknown
                });
            }
            Some(Event::Delivered { tag, bytes, large: true, .. }) if self.spool_full => {
                self.tell(Event::Shed { tag, bytes });
            }
            Some(Event::Opened) => {
                self.tell(Event::Opened);
                self.judge();
            }
            Some(event) => self.tell(event),
            None => {}
        }
    }

    fn carry_out(&mut self, action: Action<Delivery, source::Command>) {
        match action {
            Action::Source(source::Command::RabbitMq(Command::SaveReturnCounts(counts))) => {
                let ok = !self.spool_full && !self.counts_are_unwritable;
                if ok {
                    self.counts = counts;
                }
                self.tell(Event::ReturnCountsSaved { ok });
            }
            Action::Report(status) => {
                self.was_paused |= matches!(status, Status::Paused { .. });
                self.status = status;
            }
            Action::Hold(_) => self.has_held = true,
            Action::Discard(batch) => drop(self.spool.remove(&batch)),
            Action::Settle { batch, acknowledged } => {
                let ids = self.unsettled.remove(&batch).unwrap_or_default();
                let is_wrong = acknowledged && ids.iter().any(|&id| self.broker.holds(id));
                assert!(!is_wrong, "seed {}: a receipt vouches for what will come back", self.seed);
            }
            Action::Overdue { .. } => {}
            Action::Pack { .. }
            | Action::Sync(_)
            | Action::Upload(_)
            | Action::Repack { .. }
            | Action::CheckSpool { .. } => self.schedule(Job::Work(action)),
            Action::Source(source::Command::Kafka(_) | source::Command::Sqs(_)) => {
                panic!("a command for another source")
            }
            Action::Source(source::Command::RabbitMq(command)) => {
                if self.machine.flow_mut(QUEUE).unwrap().confirm(&command) && self.connected {
                    self.to_broker.push_back(command);
                }
            }
        }
    }

    fn schedule(&mut self, job: Job) {
        let to_store = matches!(job, Job::Probe | Job::Work(Action::Upload(_)));
        let millis = match self.store {
            Fault::StoreHangs if to_store => 8000,
            _ if to_store => self.rng.u64(1..60),
            _ => self.rng.u64(1..10),
        };
        self.jobs.push((self.now + Duration::from_millis(millis), job));
    }

    fn finish(&mut self, job: Job) {
        let event = match job {
            Job::Connect => {
                self.connected = true;
                return self.tell(Event::Connected);
            }
            Job::Probe => {
                let ok = matches!(self.store, Fault::StoreUp | Fault::StoreLosesReplies);
                return self.machine.probed(ok, self.now);
            }
            Job::Work(Action::Pack { batch, messages, interpret }) => {
                let packed = SpooledBatch { deliveries: messages, interpreted: interpret };
                if interpret && packed.letters().any(|letter| letter.crashes) {
                    return self.restart();
                } else if self.spool_full {
                    StorageEvent::Dropped(batch)
                } else {
                    StorageEvent::Packed(
                        batch,
                        self.spool.entry(batch).or_insert(packed).contents(),
                    )
                }
            }
            Job::Work(Action::Sync(batch)) => StorageEvent::Synced(batch),
            Job::Work(Action::CheckSpool { .. }) => {
                StorageEvent::SpoolChecked { has_room: !self.spool_full }
            }
            Job::Work(Action::Upload(batch)) => self.upload(batch),
            Job::Work(Action::Repack { batch, into }) => self.repack(batch, into),
            Job::Work(action) => unreachable!("{action:?} is not work"),
        };
        self.machine.handle_storage(QUEUE, event, self.now);
    }

    fn upload(&mut self, id: BatchId) -> StorageEvent {
        let batch = &self.spool[&id];
        let refused = !self.healed && batch.letters().any(|letter| letter.refused);
        let reachable = matches!(self.store, Fault::StoreUp | Fault::StoreLosesReplies);
        if reachable && !refused {
            self.archived.extend(batch.letters().map(|letter| letter.id));
            self.uninterpreted
                .extend(batch.letters().filter(|_| !batch.interpreted).map(|it| it.id));
            if self.store == Fault::StoreUp || self.rng.bool() {
                self.unsettled.insert(id, batch.letters().map(|letter| letter.id).collect());
                self.spool.remove(&id);
                return StorageEvent::Stored(id);
            }
        }
        StorageEvent::StoreFailed {
            batch: id,
            too_large: reachable && refused && self.seed.is_multiple_of(2),
        }
    }

    fn repack(&mut self, id: BatchId, into: [BatchId; 2]) -> StorageEvent {
        let mut parts = Vec::new();
        if !self.spool_full {
            let SpooledBatch { deliveries, interpreted } = self.spool.remove(&id).unwrap();
            for (part, half) in
                into.into_iter().zip(deliveries.chunks(deliveries.len().div_ceil(2)))
            {
                let interpreted = interpreted && deliveries.len() > 1;
                let batch = SpooledBatch { deliveries: half.to_vec(), interpreted };
                parts.push((part, self.spool.entry(part).or_insert(batch).contents()));
            }
        }
        StorageEvent::Repacked(id, parts)
    }

    fn cut(&mut self, cut_off: CutOff) {
        if std::mem::take(&mut self.connected) {
            self.to_broker.clear();
            self.broker.end_channel();
            self.broker.outbox.clear();
            self.tell(Event::Disconnected(cut_off));
            self.schedule(Job::Connect);
        }
    }

    /// Only the spool and the return counts survive.
    fn restart(&mut self) {
        self.to_broker.drain(..).for_each(|action| self.broker.handle(&action));
        self.cut(CutOff::Unknown);
        self.jobs.clear();
        self.unsettled.clear();
        self.machine = Machine::new(settings(), self.rng.u64(..));
        self.machine.add_queue(flow(self.counts.clone(), self.now, &mut self.rng));
        for batch in std::mem::take(&mut self.spool).into_values() {
            let id = self.machine.adopt(QUEUE, batch.contents(), self.now).unwrap();
            self.spool.insert(id, batch);
        }
        self.schedule(Job::Connect);
    }

    fn tell(&mut self, event: Event<Delivery>) {
        self.machine.handle(QUEUE, event, self.now);
    }
}
