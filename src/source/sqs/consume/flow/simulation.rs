//! Runs a queue's flow against a model of SQS and a store, under seeded faults.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::time::Duration;

use itertools::Itertools;

use super::QueueFlow;
use super::protocol::{
    Answer, Command, Counts, Delivery, Entry, Event, Outcome, Saved, Settings, Trouble,
};
use crate::drain::machine::{self, Action, BatchId, Machine, Status, StorageEvent, Time};
use crate::source;
use crate::source::simulated::{self, Storage};

const SCHEDULES: u64 = 600;
const GROUPS: usize = 3;
const STEP: Duration = Duration::from_millis(20);
const MAX_HIDDEN: Duration = Duration::from_secs(12 * 3600);
const COUNT_LAG: Duration = Duration::from_secs(60);
const STANDARD: Settings = Settings {
    is_fifo: false,
    visibility_timeout: Duration::from_secs(60),
    empty_after: Duration::from_secs(120),
};

/// A message's number, in the order of sending. Its group is that modulo [`GROUPS`].
type Id = usize;

#[derive(Default)]
struct Message {
    receives: u32,
    received_at: Time,
    hidden_until: Time,
}

struct World {
    seed: u64,
    rng: fastrand::Rng,
    now: Time,
    settings: Settings,
    until_empty: bool,
    machine: Machine<QueueFlow<Id>>,
    status: Status,
    saved: Saved,
    queue: BTreeMap<Id, Message>,
    published: usize,
    /// Until then, counts are zero and replies are empty, whatever the queue holds.
    looks_empty_until: Time,
    sqs_is_up: bool,
    /// One in so many replies and entries fails; 0 for none.
    flakiness: u8,
    /// Each with the time at which a long poll ends.
    requests: Vec<(Command, Time)>,
    requests_made: Vec<&'static str>,
    answers: VecDeque<Event<Id>>,
    work: Vec<Action<Id, source::Command>>,
    storage: Storage,
    /// In the order of sealing, which is that of the archive. Each with whether it was stored.
    sealed: Vec<(Vec<Id>, bool)>,
    places: HashMap<BatchId, usize>,
}

impl World {
    fn new(seed: u64, settings: Settings, until_empty: bool) -> Self {
        let mut world = World {
            seed,
            rng: fastrand::Rng::with_seed(seed),
            now: Duration::from_secs(1_000_000),
            settings,
            until_empty,
            machine: Machine::new(simulated::settings(), seed),
            status: Status::Starting,
            saved: Saved::default(),
            queue: BTreeMap::new(),
            published: 0,
            looks_empty_until: Time::ZERO,
            sqs_is_up: true,
            flakiness: 0,
            requests: Vec::new(),
            requests_made: Vec::new(),
            answers: VecDeque::new(),
            work: Vec::new(),
            storage: Storage::default(),
            sealed: Vec::new(),
            places: HashMap::new(),
        };
        world.restart();
        world
    }

    /// The spool is lost too, so only SQS can bring back what was not stored.
    fn restart(&mut self) {
        let settings = machine::Settings { until_empty: self.until_empty, ..simulated::settings() };
        self.machine = Machine::new(settings, self.rng.u64(..));
        self.machine.add_queue(QueueFlow::new(self.settings, self.saved));
        self.requests.clear();
        self.answers.clear();
        self.work.clear();
        self.machine.handle(0, Event::Connected, self.now);
    }

    fn publish(&mut self, count: usize) {
        self.queue
            .extend((self.published..self.published + count).map(|id| (id, Message::default())));
        self.published += count;
    }

    fn inflict(&mut self) {
        match self.rng.u8(..12) {
            0 => self.restart(),
            1 => self.storage.is_down = true,
            2 => self.storage.spool_is_full = true,
            3 => self.sqs_is_up = false,
            4 => self.flakiness = 4,
            // A standard queue can bring back what was deleted.
            5 if !self.settings.is_fifo && self.published > 0 => {
                self.queue.entry(self.rng.usize(..self.published)).or_default();
            }
            6..=8 => self.mend(),
            _ => {
                let count = self.rng.usize(1..80);
                self.publish(count);
            }
        }
    }

    fn mend(&mut self) {
        (self.storage.is_down, self.storage.spool_is_full) = (false, false);
        (self.sqs_is_up, self.flakiness) = (true, 0);
    }

    fn run(&mut self, time: Duration, step: Duration) {
        (0..time.div_duration_f64(step) as u64).for_each(|_| self.step(step));
    }

    fn step(&mut self, step: Duration) {
        self.now += step;
        let plan = self.machine.advance(self.now);
        if plan.probe {
            self.machine.probed(!self.storage.is_down, self.now);
        }
        plan.actions.into_iter().for_each(|(_, action)| self.take(action));
        while self.rng.u8(..8) > 0 && !self.work.is_empty() {
            let work = self.work.swap_remove(self.rng.usize(..self.work.len()));
            let Some(event) = self.storage.carry_out(work) else { continue };
            if let StorageEvent::Stored(batch) = event {
                self.sealed[self.places[&batch]].1 = true;
            }
            self.machine.handle_storage(0, event, self.now);
        }
        for (request, until) in std::mem::take(&mut self.requests) {
            match self.rng.bool().then(|| self.answer(&request, until)).flatten() {
                Some(answer) => self.answers.push_back(answer),
                None => self.requests.push((request, until)),
            }
        }
        while let Some(answer) = self.answers.pop_front_if(|_| self.rng.u8(..4) > 0) {
            self.machine.handle(0, answer, self.now);
        }
    }

    fn take(&mut self, action: Action<Id, source::Command>) {
        match action {
            Action::Source(source::Command::Sqs(command)) => {
                let (name, wait) = match command {
                    Command::Save(saved) => return self.saved = saved,
                    Command::ReportDepth(_) => return,
                    Command::Receive { wait, .. } => ("receive", wait),
                    _ => ("other", Duration::ZERO),
                };
                self.requests_made.push(name);
                self.requests.push((command, self.now + wait));
            }
            Action::Report(status) => self.status = status,
            work => {
                if let Action::Pack { batch, messages, .. } = &work {
                    self.places.insert(*batch, self.sealed.len());
                    self.sealed.push((messages.clone(), false));
                }
                self.work.push(work);
            }
        }
    }

    fn fails(&mut self) -> bool {
        !self.sqs_is_up || self.flakiness > 0 && self.rng.u8(..self.flakiness) == 0
    }

    /// `None` while a long poll goes on.
    fn answer(&mut self, request: &Command, until: Time) -> Option<Event<Id>> {
        let looks_empty = self.now < self.looks_empty_until;
        Some(match request {
            Command::Survey if self.fails() => Event::Surveyed(Err(Trouble::Unreachable)),
            Command::Survey if looks_empty => Event::Surveyed(Ok(Counts::default())),
            Command::Survey => {
                let in_flight =
                    self.queue.values().filter(|it| it.hidden_until > self.now).count() as u64;
                Event::Surveyed(Ok(Counts {
                    waiting: self.queue.len() as u64 - in_flight,
                    in_flight,
                }))
            }
            Command::Receive { most, .. } => {
                let reply =
                    if self.sqs_is_up && !looks_empty { self.receive(*most) } else { Vec::new() };
                if reply.is_empty() && self.sqs_is_up && self.now < until {
                    return None;
                }
                // A reply can be lost after its messages were hidden.
                Event::Received(if self.fails() { Err(Trouble::Unreachable) } else { Ok(reply) })
            }
            Command::Delete(entries) => Event::Deleted(self.each(entries, Self::delete)),
            Command::Extend(entries) => Event::Extended(self.each(entries, Self::extend)),
            Command::Save(_) | Command::ReportDepth(_) => unreachable!("they are no requests"),
        })
    }

    fn receive(&mut self, most: usize) -> Vec<Delivery<Id>> {
        let (now, Settings { is_fifo, visibility_timeout, .. }) = (self.now, self.settings);
        let hidden = self.queue.iter().filter(|(_, it)| it.hidden_until > now);
        let blocked = BTreeSet::from_iter(hidden.filter(|_| is_fifo).map(|(id, _)| id % GROUPS));
        let visible = (self.queue.iter_mut())
            .filter(|(id, it)| it.hidden_until <= now && !blocked.contains(&(*id % GROUPS)));
        let deliver = |(&id, message): (&Id, &mut Message)| {
            let receives = message.receives + 1;
            *message =
                Message { receives, received_at: now, hidden_until: now + visibility_timeout };
            Delivery { handle: format!("{id} {receives}").into(), bytes: 1000, message: id }
        };
        visible.take(most).map(deliver).collect()
    }

    /// `act` is given the message's id, and whether the handle is its latest.
    fn each(&mut self, entries: &[Entry], act: fn(&mut Self, Id, bool) -> Outcome) -> Answer {
        assert!((1..=10).contains(&entries.len()), "seed {}", self.seed);
        let outcome = |(number, handle): &Entry| {
            let [id, receives] =
                handle.split(' ').flat_map(str::parse::<usize>).collect_array().unwrap();
            let is_latest = self.queue.get(&id).is_some_and(|it| it.receives as usize == receives);
            (*number, if self.fails() { Outcome::TryAgain } else { act(self, id, is_latest) })
        };
        let outcomes = Vec::from_iter(entries.iter().map(outcome));
        let has_failed = outcomes.iter().any(|it| it.1 == Outcome::TryAgain);
        Answer { outcomes, trouble: has_failed.then_some(Trouble::Unreachable) }
    }

    fn delete(&mut self, id: Id, is_latest: bool) -> Outcome {
        assert!(
            self.storage.archived.contains(&id),
            "seed {}: deleted before it was stored",
            self.seed
        );
        if is_latest {
            self.queue.remove(&id);
        }
        if is_latest || !self.settings.is_fifo { Outcome::Done } else { Outcome::Expired }
    }

    fn extend(&mut self, id: Id, is_latest: bool) -> Outcome {
        let until = self.now + self.settings.visibility_timeout;
        let Some(message) =
            self.queue.get_mut(&id).filter(|it| is_latest && it.hidden_until > self.now)
        else {
            return Outcome::Expired;
        };
        assert!(
            until <= message.received_at + MAX_HIDDEN,
            "seed {}: hidden for over 12 hours",
            self.seed
        );
        message.hidden_until = until;
        Outcome::Done
    }

    #[track_caller]
    fn assert_drains(&mut self, step: Duration) {
        self.mend();
        let done = (0..10_000).find(|_| {
            self.step(step);
            self.queue.is_empty()
        });
        assert!(done.is_some(), "seed {} never caught up", self.seed);
        assert_eq!(self.storage.archived.len(), self.published, "seed {}", self.seed);
    }
}

/// The world also checks each delete, which may only name what is stored.
#[test]
fn no_schedule_of_faults_loses_a_message_or_reorders_a_fifo_group() {
    let mut with_copies = 0;
    for seed in 0..SCHEDULES {
        let settings = Settings {
            is_fifo: seed % 2 == 0,
            visibility_timeout: Duration::from_secs(2),
            ..STANDARD
        };
        let mut world = World::new(seed, settings, false);
        let pace = [3, 30, 200][seed as usize / 2 % 3];
        for _ in 0..world.rng.usize(1..30) {
            world.inflict();
            (0..world.rng.usize(..pace)).for_each(|_| world.step(STEP));
        }
        world.assert_drains(STEP);
        let stored = world.sealed.iter().filter(|batch| batch.1).flat_map(|batch| &batch.0);
        with_copies += u32::from(stored.clone().count() > world.published);
        let groups = stored.unique().into_group_map_by(|id| **id % GROUPS);
        assert!(!settings.is_fifo || groups.values().all(|ids| ids.is_sorted()), "seed {seed}");
    }
    assert!(with_copies > 100, "too tame: {with_copies}");
}

#[test]
fn held_messages_stay_hidden_for_twelve_hours_of_an_outage_and_no_longer() {
    let mut world = World::new(1, STANDARD, false);
    world.run(Duration::from_secs(1), STEP);
    world.storage.is_down = true;
    world.publish(7);
    let second = Duration::from_secs(1);
    world.run(second * 10, second);
    let hidden =
        |world: &World| world.queue.values().filter(|it| it.hidden_until > world.now).count();
    for _ in 0..715 * 60 {
        world.step(second);
        assert_eq!(hidden(&world), 7);
    }
    world.run(second * 3600, second);
    assert_eq!(hidden(&world), 0);
    world.assert_drains(second);
}

#[test]
fn an_idle_queue_costs_one_poll_loop() {
    let mut world = World::new(1, STANDARD, false);
    world.publish(500);
    world.assert_drains(STEP);
    world.run(Duration::from_secs(60), STEP);
    world.requests_made.clear();
    world.run(Duration::from_secs(600), STEP);
    assert!((29..=30).contains(&world.requests_made.len()), "{:?}", world.requests_made);
    assert!(world.requests_made.iter().all(|name| *name == "receive"));
}

#[test]
fn until_empty_outlasts_empty_replies_and_counts_that_lag() {
    let mut world = World::new(1, STANDARD, true);
    world.publish(25);
    world.looks_empty_until = world.now + COUNT_LAG;
    world.run(COUNT_LAG + STANDARD.empty_after, STEP);
    assert_eq!((world.status, world.storage.archived.len()), (Status::Draining, 25));
    world.run(Duration::from_secs(10), STEP);
    assert_eq!(world.status, Status::Finished { emptied: true });
}

#[test]
fn until_empty_gives_up_on_a_message_that_somebody_else_holds() {
    let mut world = World::new(1, STANDARD, true);
    world.queue.insert(0, Message { hidden_until: world.now + MAX_HIDDEN, ..Message::default() });
    world.run(Duration::from_secs(180), STEP);
    assert_eq!(world.status, Status::Finished { emptied: false });
}
