//! Runs a topic's flow against a model of a cluster and a store, under seeded faults.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use super::TopicFlow;
use super::protocol::{
    Command, Event, Fetch, Fetched, PartitionState, Record, Saved, TopicState, Trouble,
};
use crate::drain::machine::{Action, Machine, Time};
use crate::source;
use crate::source::simulated::{self, Storage};

const SCHEDULES: u64 = 1500;
const PARTITIONS: i32 = 3;
const STEP: Duration = Duration::from_millis(20);

/// A record's number, which is never used again.
type Id = usize;

#[derive(Default)]
struct Partition {
    start: usize,
    /// By offset. `None` is the marker of a transaction.
    log: Vec<Option<Id>>,
    committed: Option<(i64, Option<String>)>,
}

struct World {
    seed: u64,
    rng: fastrand::Rng,
    now: Time,
    machine: Machine<TopicFlow<Id>>,
    has_ids: bool,
    generation: u32,
    partitions: BTreeMap<i32, Partition>,
    published: usize,
    /// Retention or a new topic took them.
    deleted: BTreeSet<Id>,
    reports_of_loss: u32,
    saved: Saved,
    fetch: Fetch,
    requests: VecDeque<Command>,
    answers: VecDeque<Event<Id>>,
    work: Vec<Action<Id, source::Command>>,
    storage: Storage,
    cluster_is_up: bool,
}

fn machine(seed: u64) -> Machine<TopicFlow<Id>> {
    Machine::new(simulated::settings(), seed)
}

impl World {
    fn new(seed: u64) -> Self {
        let mut world = World {
            seed,
            rng: fastrand::Rng::with_seed(seed),
            now: Duration::from_secs(1_000_000),
            machine: machine(seed),
            has_ids: !seed.is_multiple_of(3),
            generation: 0,
            partitions: (0..PARTITIONS).map(|number| (number, Partition::default())).collect(),
            published: 0,
            deleted: BTreeSet::new(),
            reports_of_loss: 0,
            saved: Saved::default(),
            fetch: Fetch::default(),
            requests: VecDeque::new(),
            answers: VecDeque::new(),
            work: Vec::new(),
            storage: Storage::default(),
            cluster_is_up: true,
        };
        world.restart();
        world
    }

    /// The spool is lost too, so only the cluster can bring back what was not stored.
    fn restart(&mut self) {
        self.machine = machine(self.rng.u64(..));
        self.machine.add_queue(TopicFlow::new(self.saved.clone()));
        self.requests.clear();
        self.answers.clear();
        self.work.clear();
        self.tell(Event::Connected);
        self.assign(Vec::from_iter(0..PARTITIONS));
    }

    fn assign(&mut self, partitions: Vec<i32>) {
        self.fetch = Fetch::default();
        self.tell(Event::Revoked);
        self.tell(Event::Assigned(partitions));
    }

    fn tell(&mut self, event: Event<Id>) {
        self.machine.handle(0, event, self.now);
    }

    fn topic_id(&self) -> Option<String> {
        self.has_ids.then(|| self.generation.to_string())
    }

    fn inflict(&mut self) {
        let partition = self.partitions.get_mut(&self.rng.i32(0..PARTITIONS)).unwrap();
        match self.rng.u8(..16) {
            0 => self.restart(),
            1 => {
                let some = (0..PARTITIONS).filter(|_| self.rng.bool()).collect();
                self.assign(some);
            }
            2 => self.storage.is_down = true,
            3 => self.cluster_is_up = false,
            4 => self.storage.spool_is_full = true,
            5 => {
                let start = self.rng.usize(partition.start..=partition.log.len());
                self.deleted.extend(partition.log[partition.start..start].iter().flatten());
                partition.start = start;
            }
            // Without ids, lost offsets are taken for a new topic, which costs only copies.
            6 => self.partitions.values_mut().for_each(|partition| partition.committed = None),
            7 if self.has_ids
                || self.fetch.from.is_empty()
                    && self.requests.is_empty()
                    && self.answers.is_empty() =>
            {
                self.make_again()
            }
            8..=10 => {
                (self.storage.is_down, self.cluster_is_up, self.storage.spool_is_full) =
                    (false, true, false)
            }
            _ => self.publish(),
        }
    }

    fn make_again(&mut self) {
        for partition in self.partitions.values_mut() {
            self.deleted.extend(std::mem::take(partition).log.into_iter().flatten());
        }
        self.generation += 1;
        // Without ids, only a topic that takes longer to make than a survey is trusted can be noticed.
        self.now += if self.has_ids { Duration::ZERO } else { super::FRESH_SURVEY };
        self.publish();
    }

    fn publish(&mut self) {
        for _ in 0..self.rng.usize(1..60) {
            let is_record = self.rng.u8(..8) > 0;
            let partition = self.partitions.get_mut(&self.rng.i32(0..PARTITIONS)).unwrap();
            partition.log.push(is_record.then_some(self.published));
            self.published += usize::from(is_record);
        }
    }

    fn step(&mut self) {
        self.now += STEP;
        let plan = self.machine.advance(self.now);
        if plan.probe {
            self.machine.probed(!self.storage.is_down, self.now);
        }
        for (_, action) in plan.actions {
            match action {
                Action::Source(source::Command::Kafka(Command::Fetch(fetch))) => self.fetch = fetch,
                Action::Source(source::Command::Kafka(Command::Save(saved))) => self.saved = saved,
                Action::Source(source::Command::Kafka(Command::ReportMissed { .. })) => {
                    self.reports_of_loss += 1
                }
                Action::Source(source::Command::Kafka(Command::ReportDepth(_))) => {}
                Action::Source(source::Command::Kafka(request)) => self.requests.push_back(request),
                work => self.work.push(work),
            }
        }
        while self.rng.u8(..4) > 0 && !self.work.is_empty() {
            let work = self.work.swap_remove(self.rng.usize(..self.work.len()));
            if let Some(event) = self.storage.carry_out(work) {
                self.machine.handle_storage(0, event, self.now);
            }
        }
        if let Some(request) = self.requests.pop_front_if(|_| self.rng.bool()) {
            let answer = self.answer(request);
            self.answers.push_back(answer);
        }
        if let Some(answer) = self.answers.pop_front_if(|_| self.rng.bool()) {
            self.tell(answer);
        }
        self.deliver();
    }

    fn answer(&mut self, request: Command) -> Event<Id> {
        match request {
            Command::Survey if self.cluster_is_up => {
                let state = |(&number, it): (&i32, &Partition)| {
                    let (committed, committed_for) = it.committed.clone().unzip();
                    let (start, end) = (it.start as i64, it.log.len() as i64);
                    (
                        number,
                        Some(PartitionState {
                            start,
                            end,
                            committed,
                            committed_for: committed_for.flatten(),
                        }),
                    )
                };
                Event::Surveyed(Ok(TopicState {
                    id: self.topic_id(),
                    partitions: self.partitions.iter().map(state).collect(),
                }))
            }
            Command::Survey => Event::Surveyed(Err(Trouble::Unreachable)),
            Command::Commit { offsets, topic_id } if self.cluster_is_up => {
                let is_for_this_topic = topic_id == self.topic_id();
                for (number, offset) in offsets {
                    let partition = self.partitions.get_mut(&number).unwrap();
                    let mut before =
                        partition.log.iter().take(offset as usize).skip(partition.start).flatten();
                    assert!(
                        !is_for_this_topic || before.all(|id| self.storage.archived.contains(id)),
                        "seed {}: committed before it was stored",
                        self.seed
                    );
                    partition.committed = Some((offset, topic_id.clone()));
                }
                Event::Committed(Ok(()))
            }
            _ => Event::Committed(Err(Trouble::Unreachable)),
        }
    }

    /// Like librdkafka, it goes on at the old offset in a topic that was made again.
    fn deliver(&mut self) {
        let partition = self.rng.i32(0..PARTITIONS);
        let Some(next) = self.fetch.from.get_mut(&partition).filter(|_| self.cluster_is_up) else {
            return;
        };
        let Partition { start, log, .. } = &self.partitions[&partition];
        let from = *next as usize;
        let fetched = if !(*start..=log.len()).contains(&from) {
            self.fetch.from.remove(&partition);
            vec![Fetched::OutOfRange]
        } else {
            let to = log.len().min(from + self.rng.usize(..12));
            *next = to as i64;
            let record = |offset: usize| {
                Some(Record {
                    partition,
                    offset: offset as i64,
                    bytes: 1000,
                    is_large: false,
                    message: log[offset]?,
                })
            };
            vec![
                Fetched::Records((from..to).filter_map(record).collect()),
                Fetched::Passed([(partition, to as i64)].into()),
            ]
        };
        fetched
            .into_iter()
            .for_each(|fetched| self.tell(Event::Fetched(self.fetch.number, fetched)));
    }
}

/// The world also checks each commit, which may only pass what is stored.
#[test]
fn no_schedule_of_faults_loses_a_record_that_the_cluster_still_has() {
    let (mut remade, mut reported) = (0, 0);
    for seed in 0..SCHEDULES {
        let mut world = World::new(seed);
        let pace = [3, 30, 300][seed as usize / 3 % 3];
        for _ in 0..world.rng.usize(1..30) {
            world.inflict();
            (0..world.rng.usize(..pace)).for_each(|_| world.step());
        }
        (world.storage.is_down, world.cluster_is_up, world.storage.spool_is_full) =
            (false, true, false);
        world.assign(Vec::from_iter(0..PARTITIONS));
        let is_done = |world: &World| {
            let is_committed =
                |it: &Partition| it.committed == Some((it.log.len() as i64, world.topic_id()));
            world.partitions.values().all(is_committed)
        };
        let done = (0..10_000).find(|_| {
            world.step();
            is_done(&world)
        });
        assert!(done.is_some(), "seed {seed} never caught up");
        let lost = (0..world.published)
            .find(|id| !world.storage.archived.contains(id) && !world.deleted.contains(id));
        assert_eq!(lost, None, "seed {seed}");
        remade += u32::from(world.generation > 0);
        reported += u32::from(world.reports_of_loss > 0);
    }
    assert!(remade > 200 && reported > 200, "too tame: {remade} {reported}");
}
