//! Takes dead letters from the queues of one account.
//!
//! Each queue's [`flow`] decides, and each of its commands becomes one of the requests in [`queue`].

mod flow;
mod queue;
mod reply_budget;

use std::collections::HashMap;
use std::io;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Select, Sender};
use tokio::task::JoinSet;

use super::account::{Account, RUNTIME};
use super::error::{Error, ErrorKind};
use crate::archive::record::Place;
use crate::config::Config;
use crate::drain::machine::QueueId;
use crate::drain::{self, Notice, Received, Source};
use crate::message::SourceKind;
use crate::message::sqs::is_fifo;
use crate::source::reachability::Reachability;
use crate::source::{self, AnyFlow};
pub use flow::QueueFlow;
use flow::protocol::{Answer, Settings, Trouble};
pub use flow::protocol::{Command, Event};
use queue::{Outcomes, Queue};

type Core<'a> = drain::Core<'a, AnyFlow>;
/// An event, and the error behind its trouble.
type Reply = (Event<Received>, Option<Error>);

pub struct Consumer {
    account: Arc<Account>,
    /// Dropping a queue's tasks ends its requests.
    queues: HashMap<QueueId, (Arc<Queue>, JoinSet<()>)>,
    reachability: Reachability,
    inputs: (Sender<Input>, Receiver<Input>),
}

struct Input {
    id: QueueId,
    /// A queue that was let go and taken on again has another.
    from: Arc<Queue>,
    reply: Reply,
}

impl Consumer {
    /// Makes no connection yet.
    pub fn new(account: Arc<Account>) -> Self {
        Consumer {
            reachability: Reachability::new(SourceKind::Sqs, &account.name, account.address()),
            account,
            queues: HashMap::new(),
            inputs: crossbeam_channel::unbounded(),
        }
    }

    fn start<F>(&mut self, id: QueueId, request: impl FnOnce(Arc<Queue>) -> F)
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let Some((queue, tasks)) = self.queues.get_mut(&id) else { return };
        // A request that never answers would leave its queue stuck. A crash is safe.
        while let Some(ended) = tasks.try_join_next() {
            ended.expect("a request does not panic");
        }
        let (from, inputs, reply) =
            (queue.clone(), self.inputs.0.clone(), Box::pin(request(queue.clone())));
        let answer = async move { drop(inputs.send(Input { id, from, reply: reply.await })) };
        tasks.spawn_on(answer, RUNTIME.handle());
    }

    fn take(&mut self, Input { id, from, reply: (event, error) }: Input, core: &mut Core) {
        if !self.queues.get(&id).is_some_and(|(queue, _)| Arc::ptr_eq(queue, &from)) {
            return;
        }
        let unanswered = error.as_ref().filter(|error| error.kind == ErrorKind::Unanswered);
        if self.reachability.note(unanswered.map(|error| &*error.text), core) {
            tracing::info!(
                vhost = self.account.name,
                address = self.account.address(),
                "connected to SQS"
            );
        }
        if let Some(error) = error.filter(|error| error.kind != ErrorKind::Unanswered) {
            let meaning = match error.kind {
                ErrorKind::Missing => "the queue does not exist; waiting for it",
                ErrorKind::Busy => "SQS puts requests off; retrying",
                _ => "SQS refuses a request; retrying",
            };
            core.notify(Notice::Refused { place: &core.place(id), error: &error.text, meaning });
        }
        core.tell(id, event);
    }
}

fn trouble(error: &Error) -> Trouble {
    if error.is_transient() { Trouble::Unreachable } else { Trouble::Unavailable }
}

fn reply<T>(event: fn(Result<T, Trouble>) -> Event<Received>, result: Result<T, Error>) -> Reply {
    let error = result.as_ref().err().cloned();
    (event(result.map_err(|error| trouble(&error))), error)
}

fn batch_reply(event: fn(Answer) -> Event<Received>, (outcomes, error): Outcomes) -> Reply {
    (event(Answer { outcomes, trouble: error.as_ref().map(trouble) }), error)
}

impl Source for Consumer {
    type Flow = AnyFlow;

    fn select<'a>(&'a self, select: &mut Select<'a>) {
        select.recv(&self.inputs.1);
    }

    fn take_inputs(&mut self, most: usize, core: &mut Core) {
        self.inputs.1.clone().try_iter().take(most).for_each(|input| self.take(input, core));
    }

    fn new_flow(&self, place: &Place, core: &Core) -> AnyFlow {
        let settings = Settings {
            is_fifo: is_fifo(&place.dlq),
            visibility_timeout: self.account.config.visibility_timeout,
            empty_after: self.account.config.empty_after,
        };
        AnyFlow::Sqs(QueueFlow::new(settings, core.shared.spool.load_state(&place.path())).into())
    }

    fn connect(&mut self, id: QueueId, core: &mut Core) -> io::Result<()> {
        self.queues.entry(id).or_insert_with(|| {
            core.tell(id, Event::Connected);
            let queue =
                Queue::new(self.account.clone(), core.place(id).dlq.clone(), core.shared.clone());
            (Arc::new(queue), JoinSet::new())
        });
        Ok(())
    }

    fn disconnect(&mut self, id: QueueId, core: &mut Core) {
        if self.queues.remove(&id).is_some() {
            core.tell(id, Event::Disconnected);
        }
    }

    fn tick(&mut self, _: &mut Core) {}

    fn carry_out(&mut self, id: QueueId, command: source::Command, core: &mut Core) {
        let source::Command::Sqs(command) = command else { return };
        match command {
            Command::Survey => {
                self.start(id, |queue| async move { reply(Event::Surveyed, queue.counts().await) })
            }
            Command::Receive { most, wait } => self.start(id, |queue| async move {
                reply(Event::Received, queue.receive(most, wait).await)
            }),
            Command::Delete(entries) => self.start(id, |queue| async move {
                batch_reply(Event::Deleted, queue.delete(&entries).await)
            }),
            Command::Extend(entries) => self.start(id, |queue| async move {
                batch_reply(Event::Extended, queue.extend(&entries).await)
            }),
            // Losing it only delays isolating a message that crashes the daemon.
            Command::Save(saved) => drop(core.shared.spool.save_state(core.path(id), &saved)),
            Command::ReportDepth(depth) => {
                let messages = depth.try_into().unwrap_or(u32::MAX);
                core.notify(Notice::Depth { place: &core.place(id), messages })
            }
        }
    }

    fn flush(&mut self) {}

    fn reconfigure(&mut self, _: &Config) {}

    fn close(&mut self) {
        self.queues.clear();
    }

    fn hang_up(&mut self) {}

    fn is_connected(&self) -> bool {
        false
    }
}
