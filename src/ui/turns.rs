//! Shares a few places among people, in the order of asking, so that nobody takes them all.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use itertools::Itertools;

/// How often a wait looks up to see whether it should go on.
const TICK: Duration = Duration::from_millis(200);

pub struct Turns {
    places: usize,
    places_of_one: usize,
    line: Mutex<Line>,
    moved: Condvar,
}

#[derive(Default)]
struct Line {
    /// Oldest first.
    tickets: Vec<Ticket>,
    issued: u64,
}

struct Ticket {
    number: u64,
    person: String,
    has_place: bool,
}

/// Its place, or its wait for one, ends when it is dropped.
pub struct Turn<'a>(&'a Turns, u64);

impl Turns {
    pub fn new(places: usize, places_of_one: usize) -> Self {
        Turns { places, places_of_one, line: Mutex::default(), moved: Condvar::new() }
    }

    /// `None` if `patience` runs out, or it is no longer wanted.
    pub fn wait(
        &self,
        person: &str,
        patience: Duration,
        is_wanted: impl Fn() -> bool,
    ) -> Option<Turn<'_>> {
        let start = Instant::now();
        let mut line = self.line();
        line.issued += 1;
        let number = line.issued;
        line.tickets.push(Ticket { number, person: person.to_owned(), has_place: false });
        self.give_places(&mut line);
        let has_place =
            |line: &Line| line.tickets.iter().any(|it| it.number == number && it.has_place);
        while !has_place(&line) && start.elapsed() < patience && is_wanted() {
            line = self.moved.wait_timeout(line, TICK).unwrap_or_else(PoisonError::into_inner).0;
        }
        let has_place = has_place(&line);
        drop(line);
        Some(Turn(self, number)).filter(|_| has_place)
    }

    fn give_places(&self, Line { tickets, .. }: &mut Line) {
        for at in Vec::from_iter(tickets.iter().positions(|it| !it.has_place)) {
            let placed = || tickets.iter().filter(|it| it.has_place);
            let theirs = placed().filter(|it| it.person == tickets[at].person).count();
            tickets[at].has_place = placed().count() < self.places && theirs < self.places_of_one;
        }
        self.moved.notify_all();
    }

    fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut line = self.0.line();
        line.tickets.retain(|ticket| ticket.number != self.1);
        self.0.give_places(&mut line);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_person_leaves_places_for_the_others_and_a_place_is_free_once_dropped() {
        let turns = Turns::new(3, 2);
        let ask = |person| turns.wait(person, Duration::ZERO, || true);
        let first = [ask("a"), ask("a"), ask("a"), ask("b"), ask("c")];
        assert_eq!(first.each_ref().map(Option::is_some), [true, true, false, true, false]);
        drop(first);
        assert!(ask("c").is_some());
    }
}
