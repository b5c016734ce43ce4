//! Takes dead letters from one Kafka cluster, as one member of one consumer group.
//!
//! Each topic's [`flow`] decides. The [`fetcher`] thread polls for records, and the [`offsets`]
//! thread makes the requests that wait for an answer.

mod fetcher;
mod flow;
mod offsets;
mod record;

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::sync::Arc;

use crossbeam_channel::{Receiver, Select, Sender};

use super::Cluster;
use super::admin::{Admin, TopicState};
use super::ffi::Error;
use crate::archive::record::Place;
use crate::config::Config;
use crate::drain::machine::QueueId;
use crate::drain::{self, Notice, Received, Source};
use crate::message::SourceKind;
use crate::source::reachability::Reachability;
use crate::source::{self, AnyFlow};
use fetcher::{Fetcher, Member, Order};
pub use flow::TopicFlow;
pub use flow::protocol::{Command, Event};
use flow::protocol::{Fetched, Saved, Trouble};
use offsets::Request;

type Core<'a> = drain::Core<'a, AnyFlow>;

pub struct Consumer {
    cluster: Cluster,
    topics: HashMap<String, QueueId>,
    is_subscribed: bool,
    /// From the first topic until `close`.
    threads: Option<(Sender<Order>, Sender<Request>)>,
    has_member: bool,
    reachability: Reachability,
    inputs: (Sender<Input>, Receiver<Input>),
}

/// A queue's id is never used twice, so an answer about a topic that was let go reaches no flow.
pub enum Input {
    /// By topic. `None` when the group takes its partitions back.
    Assigned(Option<BTreeMap<String, Vec<i32>>>),
    Fetched(QueueId, u64, Fetched<Received>),
    SpoolFailed(QueueId, io::Error),
    Surveyed(QueueId, Result<TopicState, Error>),
    Committed(QueueId, Result<(), Error>),
    /// Something that keeps records from arriving, and that librdkafka retries.
    FetchFailed(Error),
    Left,
}

impl Consumer {
    /// Makes no connection yet.
    pub fn new(cluster: Cluster) -> Self {
        Consumer {
            reachability: Reachability::new(SourceKind::Kafka, &cluster.name, cluster.address()),
            cluster,
            topics: HashMap::new(),
            is_subscribed: true,
            threads: None,
            has_member: false,
            inputs: crossbeam_channel::unbounded(),
        }
    }

    fn start(&mut self, core: &Core) -> io::Result<()> {
        // librdkafka allocates a new buffer for each fetch.
        crate::allocator::reuse_large_buffers();
        let group = self.cluster.config.group.clone();
        let failed = |problem| io::Error::other(format!("kafka.{}: {problem}", self.cluster.name));
        let member: Member =
            self.cluster.connect(Default::default(), &[("group.id", &group)]).map_err(failed)?;
        let member = Arc::new(member);
        let admin = Admin::connect(&self.cluster).map_err(|error| failed(error.text))?;

        let (orders, ordered) = crossbeam_channel::unbounded();
        let (requests, requested) = crossbeam_channel::unbounded();
        let (committer, inputs) = (Arc::downgrade(&member), self.inputs.0.clone());
        drain::spawn("kafka offsets", move || {
            offsets::serve(&requested, &admin, &committer, &group, &inputs)
        })?;
        let fetcher = Fetcher::new(core.shared.clone(), self.inputs.0.clone());
        drain::spawn("kafka fetch", move || fetcher.run(member, &ordered))?;
        self.threads = Some((orders, requests));
        self.has_member = true;
        Ok(())
    }

    fn take(&mut self, input: Input, core: &mut Core) {
        match input {
            Input::Assigned(assignment) => {
                for (topic, &id) in &self.topics {
                    let partitions =
                        assignment.as_ref().map(|all| all.get(topic).cloned().unwrap_or_default());
                    core.tell(id, partitions.map_or(Event::Revoked, Event::Assigned));
                }
            }
            Input::Fetched(id, number, fetched) => core.tell(id, Event::Fetched(number, fetched)),
            Input::SpoolFailed(id, error) if self.drains(id) => {
                core.notify_spool_failed(id, &error)
            }
            Input::Surveyed(id, result) if self.drains(id) => {
                let result = result.map_err(|error| (self.judge(id, &error, core), error));
                self.note_connection(
                    result.as_ref().err().filter(|it| it.0 == Trouble::Unreachable).map(|it| &it.1),
                    core,
                );
                core.tell(id, Event::Surveyed(result.map_err(|it| it.0)));
            }
            Input::Committed(id, result) if self.drains(id) => {
                let result = result.map_err(|error| self.judge(id, &error, core));
                core.tell(id, Event::Committed(result));
            }
            Input::FetchFailed(error) => {
                tracing::warn!(
                    vhost = self.cluster.name,
                    error = error.text,
                    "cannot fetch from Kafka; retrying"
                );
            }
            Input::Left => self.has_member = false,
            Input::SpoolFailed(..) | Input::Surveyed(..) | Input::Committed(..) => {}
        }
    }

    fn drains(&self, id: QueueId) -> bool {
        self.topics.values().any(|&known| known == id)
    }

    fn judge(&self, id: QueueId, error: &Error, core: &mut Core) -> Trouble {
        let meaning = match error {
            _ if error.is_missing() => "the topic does not exist; waiting for it",
            _ if error.is_forbidden() => {
                "this user needs Read on the topic and on the group; retrying"
            }
            _ => return Trouble::Unreachable,
        };
        core.notify(Notice::Refused { place: &core.place(id), error: &error.text, meaning });
        Trouble::Unavailable
    }

    fn note_connection(&mut self, error: Option<&Error>, core: &mut Core) {
        if self.reachability.note(error.map(|error| &*error.text), core) {
            let Cluster { name: vhost, config, .. } = &self.cluster;
            let address = self.cluster.address();
            tracing::info!(vhost, address, group = config.group, "connected to Kafka");
        }
    }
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
        let group = self.cluster.config.group.clone();
        let saved: Saved = core.shared.spool.load_state(&place.path());
        let saved = if saved.group == group { saved } else { Saved { group, ..Saved::default() } };
        AnyFlow::Kafka(TopicFlow::new(saved).into())
    }

    fn connect(&mut self, id: QueueId, core: &mut Core) -> io::Result<()> {
        if self.threads.is_none() {
            self.start(core)?;
        }
        if self.topics.insert(core.place(id).dlq.clone(), id).is_none() {
            self.is_subscribed = false;
            core.tell(id, Event::Connected);
        }
        Ok(())
    }

    fn disconnect(&mut self, id: QueueId, core: &mut Core) {
        if self.topics.remove(&core.place(id).dlq).is_some() {
            self.is_subscribed = false;
            core.tell(id, Event::Disconnected);
        }
    }

    fn tick(&mut self, _: &mut Core) {}

    fn carry_out(&mut self, id: QueueId, command: source::Command, core: &mut Core) {
        let (source::Command::Kafka(command), Some((orders, requests))) = (command, &self.threads)
        else {
            return;
        };
        let place = &core.place(id);
        let topic = place.dlq.clone();
        match command {
            Command::Survey => drop(requests.send(Request::Survey(id, topic))),
            Command::Commit { offsets, topic_id } => {
                drop(requests.send(Request::Commit { id, topic, offsets, topic_id }))
            }
            Command::Fetch(fetch) => {
                drop(orders.send(Order::Fetch { id, topic, path: core.path(id).clone(), fetch }))
            }
            // Losing it costs only copies, which a search folds.
            Command::Save(saved) => drop(core.shared.spool.save_state(core.path(id), &saved)),
            Command::ReportDepth(lag) => {
                core.notify(Notice::Depth { place, messages: lag.try_into().unwrap_or(u32::MAX) })
            }
            Command::ReportMissed { messages, cause } => {
                core.notify(Notice::Missed { place, messages, cause: &cause })
            }
        }
    }

    /// Each new subscription costs the group a rebalance, so the changes of one turn make one.
    fn flush(&mut self) {
        if let (false, Some((orders, _))) =
            (std::mem::replace(&mut self.is_subscribed, true), &self.threads)
        {
            let _ = orders.send(Order::Subscribe(self.topics.keys().cloned().collect()));
        }
    }

    fn reconfigure(&mut self, _: &Config) {}

    /// Leaves the group, so that another daemon gets the partitions at once.
    fn close(&mut self) {
        self.threads = None;
    }

    fn hang_up(&mut self) {
        self.has_member = false;
    }

    fn is_connected(&self) -> bool {
        self.has_member
    }
}
