//! Runs the machine against a model of a quorum queue, a store and a spool, under seeded faults.

mod broker;
mod world;

use std::time::Duration;

use super::ReturnCounts;
use crate::drain::machine::{Settings, Status};
use broker::DeadLetter;
use world::{Fault, Machine, World};

const SCHEDULES: u64 = 2000;

fn random_letters(rng: &mut fastrand::Rng, first: usize, count: usize) -> Vec<DeadLetter> {
    let trouble = rng.u32(20..400);
    let letter = |id| DeadLetter {
        id,
        bytes: if rng.u32(..30) == 0 { rng.u64(2 << 20..6 << 20) } else { rng.u64(500..100_000) },
        crashes: rng.u32(..trouble) == 0,
        refused: rng.u32(..trouble) == 0,
        inherited: [0, 1, 11, 21][first % 4],
        never_arrives: rng.u32(..trouble * 5) == 0,
    };
    (first..first + count).map(letter).collect()
}

fn random_fault(rng: &mut fastrand::Rng) -> Fault {
    let faults = [
        Fault::Cut,
        Fault::CutInBody,
        Fault::Kill,
        Fault::Kill,
        Fault::Stop,
        Fault::ConsumerTimeout,
        Fault::ProtocolChange,
        Fault::StoreDown,
        Fault::StoreHangs,
        Fault::StoreLosesReplies,
        Fault::StoreUp,
        Fault::StoreUp,
        Fault::SpoolFull,
        Fault::SpoolFree,
    ];
    faults[rng.usize(..faults.len())]
}

/// The world checks at every step that nothing is acknowledged before it is stored, that no stale
/// tag is used, and that the broker never drops the last copy of a message.
#[test]
fn no_schedule_of_faults_loses_a_message() {
    let (mut crashes, mut pauses, mut held) = (0, 0, 0);
    for seed in 0..SCHEDULES {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut world = if seed % 4 == 3 { World::on_4_3(seed) } else { World::new(seed) };
        // On 4.3 some of the faults come before the limit is lifted.
        let lifted_at = rng.usize(..10);
        let mut published = 0;
        let pace = [20, 200, 2000][rng.usize(..3)];
        for round in 0..rng.usize(1..40) {
            if round == lifted_at && world.broker.inherits_counts {
                world.set_limit_lifted(true);
            }
            if published == 0 || rng.u8(..8) == 0 {
                let count = rng.usize(1..40);
                world.publish(random_letters(&mut rng, published, count));
                published += count;
            }
            world.run_for(Duration::from_millis(rng.u64(..pace)));
            world.inflict(random_fault(&mut rng));
        }
        world.set_limit_lifted(world.broker.inherits_counts);
        world.heal();
        assert_eq!(world.archived.len(), published, "seed {seed}");
        crashes += u32::from(!world.uninterpreted.is_empty());
        pauses += u32::from(world.was_paused);
        held += u32::from(world.has_held);
    }
    assert!(crashes > 100 && pauses > 20 && held > 100, "too tame: {crashes} {pauses} {held}");
}

fn plain_letters(count: usize) -> Vec<DeadLetter> {
    (0..count).map(|id| DeadLetter { id, bytes: 1000, ..DeadLetter::default() }).collect()
}

#[test]
fn an_outage_is_no_attempt_at_any_message() {
    for seed in 0..50 {
        let mut world = World::new(seed);
        world.publish(plain_letters(500));
        world.run_for(Duration::from_millis(seed * 2));
        world.inflict(Fault::StoreDown);
        world.run_for(Duration::from_secs(120));
        world.heal();
        assert_eq!(world.archived.len(), 500);
        assert!(world.uninterpreted.is_empty() && !world.has_held, "seed {seed}");
        assert_eq!(world.broker.most_returns, 0, "seed {seed}");
    }
}

#[test]
fn a_change_of_protocol_returns_nothing() {
    for seed in 0..50 {
        let mut world = World::new(seed);
        world.publish(plain_letters(3000));
        world.run_for(Duration::from_millis(seed * 20));
        world.inflict(Fault::ProtocolChange);
        world.heal();
        assert_eq!((world.archived.len(), world.broker.most_returns), (3000, 0), "seed {seed}");
    }
}

#[test]
fn only_the_message_that_crashes_the_daemon_is_isolated() {
    for seed in 0..50 {
        let (mut world, mut letters) = (World::new(seed), plain_letters(2000));
        let poisoned = [seed as usize, 60, 61, 62, 63, 64, 100, 150, 700, 1999];
        poisoned.iter().for_each(|&id| letters[id].crashes = true);
        world.publish(letters);
        world.run_for(Duration::from_secs(300));
        assert_eq!(world.archived.len(), 2000, "seed {seed}");
        assert_eq!(Vec::from_iter(world.uninterpreted.iter().copied()), poisoned, "seed {seed}");
        assert!(world.broker.most_returns <= 12, "seed {seed}: {}", world.broker.most_returns);
    }
}

#[test]
fn a_message_that_never_arrives_is_not_dropped_in_a_week_of_restarts() {
    for seed in 0..12 {
        let (mut world, mut letters) = (World::new(seed), plain_letters(3000));
        letters[40 + seed as usize].never_arrives = true;
        world.publish(letters);
        for _ in 0..7 * 24 {
            world.run_for(Duration::from_secs(20));
            world.inflict(Fault::Kill);
            world.skip(Duration::from_secs(3600));
        }
        assert!(world.was_paused && world.broker.most_returns <= 19, "seed {seed}");
        world.heal();
        assert_eq!(world.archived.len(), 3000);
    }
}

#[test]
fn a_count_inherited_from_another_queue_neither_pauses_nor_isolates() {
    for inherited in 1..=21 {
        let (mut world, mut letters) = (World::new(1), plain_letters(3000));
        letters.iter_mut().for_each(|letter| letter.inherited = inherited);
        world.publish(letters);
        for _ in 0..4 {
            world.run_for(Duration::from_millis(400));
            world.inflict(Fault::CutInBody);
        }
        world.heal();
        assert!(!world.was_paused && world.uninterpreted.is_empty(), "inherited {inherited}");
    }
}

#[test]
fn restarts_on_a_full_disk_return_nothing() {
    let mut world = World::new(1);
    world.inflict(Fault::SpoolFull);
    world.publish(plain_letters(10));
    for _ in 0..30 {
        world.run_for(Duration::from_secs(2));
        world.inflict(Fault::Kill);
    }
    assert_eq!(world.broker.most_returns, 0);
}

#[test]
fn nothing_is_consumed_while_its_returns_cannot_be_recorded() {
    let mut world = World::new(1);
    world.counts_are_unwritable = true;
    world.publish(plain_letters(10));
    for _ in 0..30 {
        world.run_for(Duration::from_secs(3));
        assert_eq!(world.status, Status::WaitingForSpool);
        world.inflict(Fault::Kill);
    }
    assert_eq!((world.broker.most_returns, world.archived.len()), (0, 0));
    world.run_for(Duration::from_secs(3));
    world.counts_are_unwritable = false;
    world.heal();
    assert_eq!(world.archived.len(), 10);
}

#[test]
fn a_limit_that_comes_back_on_4_3_costs_no_message() {
    let mut interrupted = 0;
    for seed in 0..100 {
        let (mut world, mut letters) = (World::on_4_3(seed), plain_letters(3000));
        letters.iter_mut().for_each(|letter| letter.inherited = 21);
        world.set_limit_lifted(true);
        world.publish(letters.drain(..2900).collect());
        world.run_for(Duration::from_millis(seed * seed / 4));
        world.set_limit_lifted(false);
        // A trickle, in which a short silence proves nothing.
        for letter in letters {
            world.publish(vec![letter]);
            world.run_for(Duration::from_millis(seed * 4));
        }
        world.run_for(Duration::from_secs(20));
        assert_eq!(world.status, Status::WaitingForLimit, "seed {seed}");
        world.inflict(Fault::Kill);
        assert_eq!(world.broker.most_returns, 0, "seed {seed}");
        interrupted += u32::from((1..3000).contains(&world.archived.len()));
        world.set_limit_lifted(true);
        world.heal();
        assert_eq!(world.archived.len(), 3000, "seed {seed}");
    }
    assert!(interrupted > 10, "too tame: {interrupted}");
}

#[test]
fn what_arrives_under_a_limit_is_on_disk_before_a_crash() {
    for seed in 0..20 {
        let (mut world, mut letters) = (World::on_4_3(seed), plain_letters(2010));
        letters.iter_mut().for_each(|letter| letter.inherited = 21);
        world.set_limit_lifted(true);
        world.publish(letters.drain(..2000).collect());
        world.run_for(Duration::from_secs(20));
        for (count, letter) in letters.into_iter().enumerate() {
            world.publish(vec![letter]);
            world.run_for(Duration::from_millis(100));
            if count == 0 {
                world.set_limit_lifted(false);
            }
        }
        world.inflict(Fault::Kill);
        world.set_limit_lifted(true);
        world.heal();
        assert_eq!(world.archived.len(), 2010, "seed {seed}");
    }
}

#[test]
fn until_empty_gives_up_on_a_store_that_stays_down() {
    let mut machine = Machine::new(Settings { until_empty: true, ..world::settings() }, 1);
    machine.add_queue(world::flow(
        ReturnCounts::default(),
        Duration::ZERO,
        &mut fastrand::Rng::with_seed(1),
    ));
    let finished = (0..600).map(Duration::from_secs).find(|&now| {
        if machine.advance(now).probe {
            machine.probed(false, now);
        }
        machine.is_finished()
    });
    assert_eq!(finished, Some(Duration::from_secs(120)));
}
