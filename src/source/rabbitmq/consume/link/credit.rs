//! Turns a flow's commands into credit and dispositions. It does no I/O.
//!
//! Detaching a link would return its messages. So the link stays, and a consumer is only credit:
//! its prefetch at first, and one more for each of its messages that is acknowledged.

use std::collections::BTreeSet;

use fe2o3_amqp_types::definitions::Role;
use fe2o3_amqp_types::messaging::{Accepted, DeliveryState};
use fe2o3_amqp_types::performatives::{Detach, Disposition, Flow};

use super::super::flow::Command;
use crate::source::rabbitmq::amqp10::receivers_flow;

#[derive(Default)]
pub struct Credit {
    handle: u32,
    /// The broker's count of deliveries before the first.
    initial_count: u32,
    next_incoming_id: u32,
    last_tag: u64,
    unsettled: BTreeSet<u64>,
    /// The first tag of the present consumer.
    first_tag: Option<u64>,
    /// The last tag that may be delivered, and what the broker was last told of that.
    limit: u64,
    told_limit: Option<u64>,
    poll: Request,
    cancel: Request,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Request {
    #[default]
    None,
    Wanted,
    Sent,
}

/// What a flow from the broker settles.
#[derive(Debug, Default, PartialEq)]
pub struct Answer {
    pub cancelled: bool,
    /// Set if it answers a poll.
    pub depth: Option<u32>,
}

/// The broker numbers a session's deliveries from 0, and tags count from 1.
pub fn delivery_id(tag: u64) -> u32 {
    (tag - 1) as u32
}

impl Credit {
    pub fn new(handle: u32, initial_count: u32, next_incoming_id: u32) -> Self {
        Credit { handle, initial_count, next_incoming_id, told_limit: Some(0), ..Credit::default() }
    }

    pub fn detach(&self) -> Detach {
        Detach { handle: self.handle.into(), closed: true, error: None }
    }

    pub fn note_delivery(&mut self) {
        self.last_tag += 1;
        self.unsettled.insert(self.last_tag);
    }

    /// Anything but an acknowledgement waits for [`Credit::next_flow`].
    pub fn carry_out(&mut self, command: &Command) -> Option<Disposition> {
        match *command {
            Command::Ack { tag, multiple } => return self.accept(tag, multiple),
            Command::Poll { .. } => self.poll = Request::Wanted,
            Command::Subscribe { prefetch } => {
                self.first_tag = Some(self.last_tag + 1);
                self.limit = self.last_tag + u64::from(prefetch);
                self.told_limit = None;
            }
            Command::Cancel => {
                self.first_tag = None;
                self.limit = 0;
                self.cancel = Request::Wanted;
            }
            Command::SaveReturnCounts(_) | Command::Open | Command::Close => {}
        }
        None
    }

    fn accept(&mut self, tag: u64, multiple: bool) -> Option<Disposition> {
        let tags = if multiple { 0 } else { tag }..=tag;
        let tags = Vec::from_iter(self.unsettled.extract_if(tags, |_| true));
        let is_consumers = |tag: &&u64| self.first_tag.is_some_and(|first| **tag >= first);
        self.limit += tags.iter().filter(is_consumers).count() as u64;
        Some(Disposition {
            role: Role::Receiver,
            first: delivery_id(*tags.first()?),
            last: Some(delivery_id(tag)),
            settled: true,
            state: Some(DeliveryState::Accepted(Accepted {})),
            batchable: false,
        })
    }

    /// The broker answers only the latest flow. So none follows one that awaits its answer, except a
    /// cancel, whose answer then serves for both.
    pub fn next_flow(&mut self) -> Option<Flow> {
        let (drain, echo) = (self.cancel == Request::Wanted, self.poll == Request::Wanted);
        let is_due = echo || self.told_limit != Some(self.limit);
        let must_wait = [self.poll, self.cancel].contains(&Request::Sent);
        if !drain && (must_wait || !is_due) {
            return None;
        }
        for request in [&mut self.poll, &mut self.cancel] {
            if *request == Request::Wanted {
                *request = Request::Sent;
            }
        }
        self.told_limit = Some(self.limit);
        Some(Flow {
            handle: Some(self.handle.into()),
            delivery_count: Some(self.initial_count.wrapping_add(self.last_tag as u32)),
            link_credit: Some(self.limit.saturating_sub(self.last_tag) as u32),
            drain,
            echo: echo && !drain,
            ..receivers_flow(self.next_incoming_id)
        })
    }

    pub fn take_flow(&mut self, flow: &Flow) -> Answer {
        self.next_incoming_id = flow.next_outgoing_id;
        let mut answer = Answer::default();
        // An answer from before the cancel may be to an earlier poll than the one that awaits it.
        if flow.handle.is_none() || self.cancel == Request::Sent && !flow.drain {
            return answer;
        }
        if self.cancel == Request::Sent {
            self.cancel = Request::None;
            answer.cancelled = true;
        }
        if self.poll == Request::Sent {
            self.poll = Request::None;
            answer.depth = Some(flow.available.unwrap_or(0));
            // Until the next flow, the broker would answer again whenever its queue does.
            self.told_limit = self.told_limit.filter(|_| self.first_tag.is_none());
        }
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const POLL: Command = Command::Poll { inspect: true };

    /// The tag up to which it lets the broker deliver, and whether it asks for an answer.
    fn granted(credit: &mut Credit) -> Option<(u32, bool)> {
        let flow = credit.next_flow()?;
        let limit = flow.delivery_count?.wrapping_add(flow.link_credit?);
        Some((limit.wrapping_sub(credit.initial_count), flow.echo || flow.drain))
    }

    fn answer(credit: &mut Credit, drain: bool) -> Answer {
        let handle = Some(1.into());
        credit.take_flow(&Flow { handle, available: Some(7), drain, ..receivers_flow(0) })
    }

    fn accepted(credit: &mut Credit, tag: u64, multiple: bool) -> (u32, Option<u32>) {
        credit.carry_out(&Command::Ack { tag, multiple }).map(|it| (it.first, it.last)).unwrap()
    }

    #[test]
    fn credit_is_a_prefetch_that_only_the_present_consumers_messages_renew() {
        let credit = &mut Credit::new(1, u32::MAX - 1, 0);
        assert_eq!(granted(credit), None);
        credit.carry_out(&Command::Subscribe { prefetch: 4 });
        assert_eq!(granted(credit), Some((4, false)));
        (0..4).for_each(|_| credit.note_delivery());
        assert_eq!(accepted(credit, 2, false), (1, Some(1)));
        assert_eq!(granted(credit), Some((5, false)));

        credit.carry_out(&Command::Cancel);
        assert_eq!(granted(credit), Some((4, true)));
        assert_eq!(accepted(credit, 1, true), (0, Some(0)));
        assert!(answer(credit, true).cancelled);
        assert_eq!(granted(credit), None);

        credit.carry_out(&Command::Subscribe { prefetch: 2 });
        credit.note_delivery();
        assert_eq!(accepted(credit, 5, true), (2, Some(4)));
        assert_eq!(granted(credit), Some((7, false)));
    }

    #[test]
    fn no_later_flow_costs_a_poll_its_answer() {
        let credit = &mut Credit::new(1, 0, 0);
        credit.carry_out(&POLL);
        assert_eq!(granted(credit), Some((0, true)));
        credit.carry_out(&Command::Subscribe { prefetch: 4 });
        assert_eq!(granted(credit), None);
        assert_eq!(answer(credit, false), Answer { cancelled: false, depth: Some(7) });
        assert_eq!(granted(credit), Some((4, false)));
        assert_eq!(answer(credit, false), Answer::default());

        credit.carry_out(&POLL);
        assert_eq!(granted(credit), Some((4, true)));
        credit.carry_out(&Command::Cancel);
        assert_eq!(granted(credit), Some((0, true)));
        assert_eq!(answer(credit, false), Answer::default());
        assert_eq!(answer(credit, true), Answer { cancelled: true, depth: Some(7) });
    }
}
