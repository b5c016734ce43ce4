//! A quorum queue with the default delivery limit, and one channel to it.

use std::collections::{BTreeMap, VecDeque};

use crate::drain::machine::{self, Action, Event};
use crate::message::fingerprint::Fingerprint;

const DELIVERY_LIMIT: u32 = 20;

#[derive(Clone, Copy, Debug, Default)]
pub struct Letter {
    pub id: usize,
    pub bytes: u64,
    /// Interpreting it ends the process.
    pub crashes: bool,
    /// The store takes no object that holds it.
    pub refused: bool,
    /// The connection is cut whenever it is sent.
    pub never_arrives: bool,
    /// The count on its first delivery, from the quorum queue that it died in.
    pub inherited: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Delivery {
    pub letter: Letter,
    pub returns: u32,
}

impl machine::Letter for Delivery {
    fn returns(&self) -> u32 {
        self.returns
    }

    fn fingerprint(&self) -> Fingerprint {
        Fingerprint((self.letter.id as u128).to_be_bytes())
    }
}

#[derive(Default)]
pub struct Broker {
    /// Whether a returned message gets its old place back, or waits behind earlier returns.
    keeps_order: bool,
    /// With each, how often it was returned.
    ready: VecDeque<(Letter, u32)>,
    unacked: BTreeMap<u64, (Letter, u32)>,
    last_tag: u64,
    /// Its first tag and its prefetch.
    consumer: Option<(u64, usize)>,
    open: bool,
    /// What is on its way to the daemon; a cut loses it.
    pub outbox: VecDeque<Event<Delivery>>,
    pub acked: Vec<usize>,
    pub dropped: Vec<usize>,
    pub most_returns: u32,
}

impl Broker {
    pub fn new(keeps_order: bool) -> Self {
        Broker { keeps_order, ..Broker::default() }
    }

    pub fn publish(&mut self, letters: Vec<Letter>) {
        self.ready.extend(letters.into_iter().map(|letter| (letter, 0)));
        self.deliver();
    }

    pub fn is_empty(&self) -> bool {
        self.ready.is_empty() && self.unacked.is_empty()
    }

    pub fn is_open(&self) -> bool {
        self.open
    }

    pub fn handle(&mut self, action: &Action<Delivery>) {
        match *action {
            Action::Open => {
                assert!(!self.open, "the channel was opened twice");
                (self.open, self.last_tag) = (true, 0);
                self.outbox.push_back(Event::Opened);
            }
            // Frames that cross the broker's close are ignored.
            _ if !self.open => {}
            Action::Poll { .. } => {
                self.outbox.push_back(Event::Polled { depth: Some(self.ready.len() as u32) });
            }
            Action::Subscribe { prefetch } => {
                assert!(prefetch > 0 && self.consumer.is_none());
                self.consumer = Some((self.last_tag + 1, prefetch.into()));
            }
            Action::Cancel => {
                self.consumer = None;
                self.outbox.push_back(Event::Cancelled);
            }
            Action::Ack { tag, multiple } => {
                assert!(self.unacked.contains_key(&tag), "unknown delivery tag {tag}");
                let tags = if multiple { 0..=tag } else { tag..=tag };
                let acked = self.unacked.extract_if(tags, |_, _| true);
                self.acked.extend(acked.map(|(_, (letter, _))| letter.id));
            }
            Action::Close => {
                self.end_channel();
                self.outbox.push_back(Event::Closed);
            }
            _ => unreachable!("{action:?} is not for the broker"),
        }
        self.deliver();
    }

    pub fn end_channel(&mut self) {
        (self.open, self.consumer) = (false, None);
        for (letter, returns) in std::mem::take(&mut self.unacked).into_values() {
            self.most_returns = self.most_returns.max(returns + 1);
            if returns == DELIVERY_LIMIT {
                self.dropped.push(letter.id);
            } else {
                let ahead = |(other, returns): &(Letter, u32)| match self.keeps_order {
                    true => other.id < letter.id,
                    false => *returns > 0,
                };
                self.ready.insert(self.ready.partition_point(ahead), (letter, returns + 1));
            }
        }
    }

    fn deliver(&mut self) {
        let Some((first_tag, prefetch)) = self.consumer else { return };
        for _ in self.unacked.range(first_tag..).count()..prefetch {
            let Some((letter, returns)) = self.ready.pop_front() else { return };
            self.last_tag += 1;
            self.unacked.insert(self.last_tag, (letter, returns));
            let large = letter.bytes > 1 << 20;
            if large {
                self.outbox.push_back(Event::Arriving);
            }
            let message =
                Delivery { letter, returns: if returns == 0 { letter.inherited } else { returns } };
            let (tag, bytes) = (self.last_tag, letter.bytes);
            self.outbox.push_back(Event::Delivered { tag, bytes, large, message });
        }
    }
}
