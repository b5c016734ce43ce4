//! Carries out the machine's decisions.

use std::sync::atomic::Ordering;

use super::{Daemon, Queue};
use crate::amqp::method::{Closing, Method, NOT_ALLOWED};
use crate::archive::receipt::Settled;
use crate::check::CONSUMER_TAG_PREFIX;
use crate::drain::machine::{Action, Event, QueueId, Refusal};
use crate::drain::outlet::Outlet;
use crate::drain::parcel::Taken;
use crate::drain::{Notice, Status};

impl Queue {
    /// Each consumer has a tag of its own: a quorum queue would take a reused one for the old one.
    pub(super) fn consumer_tag(&self) -> String {
        format!("{CONSUMER_TAG_PREFIX}{}", self.consumers)
    }
}

impl Daemon<'_> {
    pub(super) fn carry_out_plan(&mut self) {
        let plan = self.machine.advance(self.now());
        for (id, action) in plan.actions {
            self.carry_out(id, action);
        }
        if plan.probe {
            self.workers.probe();
        }
        self.shared.store_down.store(self.machine.store_is_down(), Ordering::Relaxed);
        self.outlets.iter_mut().for_each(Outlet::flush);
    }

    fn carry_out(&mut self, id: QueueId, action: Action<Taken>) {
        let Some(queue) = self.queues.get_mut(&id) else { return };
        let (place, channel) = (queue.place.clone(), queue.channel);
        let mut send = |method: Method| {
            channel.inspect(|&(link, number)| self.outlets[link].send(number, &method));
        };
        match action {
            Action::SaveLedger(ledger) => {
                if let Err(error) = self.shared.spool.save_ledger(&queue.path, &ledger) {
                    self.notify(Notice::SpoolFailed { place: &place, error: &error });
                    self.tell(id, Event::SpoolFailed);
                }
            }
            Action::Open => self.open_channel(id),
            Action::Poll { inspect: true } => send(Method::inspect_queue(&place.dlq)),
            Action::Poll { inspect: false } => send(Method::flow()),
            Action::Subscribe { prefetch } => {
                queue.consumers += 1;
                send(Method::qos(prefetch));
                send(Method::consume(&place.dlq, &queue.consumer_tag()));
            }
            Action::Cancel => send(Method::cancel(&queue.consumer_tag())),
            Action::Ack { tag, multiple } => send(Method::ack(tag, multiple)),
            Action::Close => send(Method::channel_close()),

            Action::Pack { parcel, messages, interpret } => {
                // Ids sort in the order of archiving, within a millisecond or if the clock is set back.
                let earliest = queue.last_batch_at + jiff::SignedDuration::from_millis(1);
                queue.last_batch_at = earliest.max(jiff::Timestamp::now());
                self.workers.pack((id, parcel), place, queue.last_batch_at, messages, interpret);
            }
            Action::Sync(parcel) => {
                if let Some(files) = queue.parcels.get(&parcel) {
                    self.workers.sync((id, parcel), files.clone());
                }
            }
            Action::Upload(parcel) => {
                self.workers.upload((id, parcel), queue.parcels[&parcel].clone())
            }
            Action::Repack { parcel, into } => {
                self.workers.repack((id, parcel), queue.parcels[&parcel].clone(), into);
            }
            Action::Hold(parcel) => {
                let Some(held) = queue.parcels.get(&parcel) else { return };
                held.hold();
                let (id, bytes) = (held.label.first_id(), held.label.body_bytes());
                let error = queue.last_write_error.clone();
                self.notify(Notice::Held { place: &place, id, bytes, error: error.as_ref() });
            }
            Action::Discard(parcel) => {
                let Some(old) = queue.parcels.remove(&parcel) else { return };
                old.remove();
                self.notify(Notice::Superseded { place: &place, id: old.label.first_id() });
            }
            Action::Settle { parcel, acknowledged } => {
                let batch = queue.unsettled.remove(&parcel);
                self.receipts.add(batch.map(|batch| Settled { batch, acknowledged }));
            }
            Action::CheckSpool { bytes } => self.workers.check_spool(id, bytes),
            Action::Report(status) => {
                let before = std::mem::replace(&mut queue.status, status);
                let is_done = !queue.watched && matches!(status, Status::Finished { .. });
                self.notify(Notice::Status { place: &place, status, before });
                if is_done {
                    self.release(id);
                }
            }
        }
    }

    fn open_channel(&mut self, id: QueueId) {
        let Some((link, number)) = self.queue(id).channel else { return };
        let channel_max = self.outlets[link].channel_max;
        if number <= channel_max {
            return self.outlets[link].send(number, &Method::channel_open());
        }
        // Asking anyway would end the connection for every other queue.
        let text = format!("it allows {channel_max} channels; raise its channel_max");
        let closing = Closing { code: NOT_ALLOWED, text, cause: (0, 0) };
        let place = self.queue(id).place.clone();
        self.notify(Notice::ChannelClosed { place: &place, closing: &closing });
        self.tell(id, Event::ClosedByBroker(Refusal::Other));
    }
}
