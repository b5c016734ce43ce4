//! The publishes of one channel that await the broker's word. It alone decides what is confirmed.

use std::collections::VecDeque;

use super::channel;
use crate::message::amqp::properties::Properties;
use crate::message::lineage::Lineage;
use crate::replay::{Sent, Verdict};

#[derive(Default)]
pub struct Unconfirmed {
    published: u64,
    /// By the number of the publish, with whether it came back.
    waiting: VecDeque<(u64, Sent, bool)>,
}

impl Unconfirmed {
    pub fn push(&mut self, sent: Sent) {
        self.published += 1;
        self.waiting.push_back((self.published, sent, false));
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// A return has no number, so our header tells which it is. Without that, all are suspect.
    pub fn returned(&mut self, properties: &[u8]) {
        let id = Properties::parse(properties).and_then(|it| Lineage::of(it.headers()).previous);
        match self.waiting.iter_mut().find(|(_, sent, _)| Some(sent.name.id) == id) {
            Some((_, _, returned)) => *returned = true,
            None => self.waiting.iter_mut().for_each(|(_, _, returned)| *returned = true),
        }
    }

    pub fn confirm(
        &mut self,
        tag: u64,
        multiple: bool,
        accepted: bool,
    ) -> impl Iterator<Item = (Sent, Verdict)> {
        let up_to = |tag| self.waiting.partition_point(|(number, ..)| *number <= tag);
        let settled = if multiple { 0 } else { up_to(tag.saturating_sub(1)) }..up_to(tag);
        self.waiting.drain(settled).map(move |(_, sent, returned)| {
            let verdict = match (accepted, returned) {
                (true, false) => Ok(()),
                (_, true) => Err(channel::returned()),
                (false, _) => Err(channel::nacked()),
            };
            (sent, verdict)
        })
    }

    /// No word will come about these.
    pub fn abandon(&mut self) -> impl Iterator<Item = Sent> {
        self.waiting.drain(..).map(|(_, sent, _)| sent)
    }
}

#[cfg(test)]
mod tests {
    use super::super::headers::{Changes, rewrite};
    use super::*;
    use crate::archive::id::RecordId;
    use crate::replay::Name;
    use crate::replay::not_sent::Reason;

    fn id(line: u32) -> RecordId {
        RecordId { line, ..format!("{:020}-1", 0).parse().unwrap() }
    }

    fn published(count: u32) -> Unconfirmed {
        let mut unconfirmed = Unconfirmed::default();
        for line in 1..=count {
            unconfirmed.push(Sent {
                name: Name { id: id(line), message_id: None },
                size: 0,
                is_to_topic: false,
                sent_as: None,
            });
        }
        unconfirmed
    }

    fn outcomes(settled: impl Iterator<Item = (Sent, Verdict)>) -> Vec<(u32, Option<Reason>)> {
        settled.map(|(it, verdict)| (it.name.id.line, verdict.err().map(|it| it.reason))).collect()
    }

    #[test]
    fn each_publish_is_settled_once_whatever_the_order_of_confirms() {
        let mut unconfirmed = published(5);
        let changes = Changes {
            is_copy: false,
            id: id(2),
            exchange: None,
            keep_user_id: true,
            dropped: &[],
            resets: Default::default(),
        };
        unconfirmed.returned(&rewrite(&Properties::default(), &changes, &mut Vec::new()));
        assert_eq!(outcomes(unconfirmed.confirm(3, false, false)), [(3, Some(Reason::Nacked))]);
        assert_eq!(outcomes(unconfirmed.confirm(3, false, true)), []);
        let rest = [(1, None), (2, Some(Reason::Returned)), (4, None)];
        assert_eq!(outcomes(unconfirmed.confirm(4, true, true)), rest);
        assert_eq!(unconfirmed.len(), 1);
    }

    #[test]
    fn a_return_that_cannot_be_placed_confirms_nothing() {
        let mut unconfirmed = published(2);
        unconfirmed.returned(&[0, 0]);
        assert!(unconfirmed.confirm(2, true, true).all(|(_, verdict)| verdict.is_err()));
    }
}
