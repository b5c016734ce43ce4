//! Tells people of failures and stuck queues: in the log, and through webhooks.
//!
//! The daemon's thread only adds to lists in memory, so no webhook can slow the drain.

mod causes;
mod event;
mod known;
mod outbox;
mod rate;
mod recall;
mod review;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use ureq::tls::RootCerts;
use url::Url;

use super::health::Trouble;
use super::status::{ServiceStatus, SharedStatus};
use crate::archive::Archive;
use crate::archive::record::Place;

use crate::config::{Config, Webhook};
use crate::drain::{Notice, Wait};
use crate::message::SourceKind;
use crate::message::signature::Signature;
use crate::{http, shell};
use causes::{Causes, News};
use event::{Event, Kind};
use known::Known;
use outbox::Outbox;

const LOG_INTERVAL: Duration = Duration::from_secs(1);
const POST_TIMEOUT: Duration = Duration::from_secs(10);
const CLOSE_PATIENCE: Duration = Duration::from_secs(3);
const RECALL_PATIENCE: Duration = Duration::from_secs(60);
/// While the store keeps the causes from being judged, further ones are dropped beyond this many.
const MAX_UNJUDGED: usize = 10_000;

pub struct Alerts {
    config_file: String,
    stuck_after: Duration,
    log: Outbox,
    webhooks: Vec<(Webhook, Outbox)>,
    known: Mutex<Known>,
    console: Option<Url>,
    news: (Sender<News>, Receiver<News>),
    started_at: Instant,
}

/// The stuck queues that have been announced, by source, vhost and DLQ.
pub type Stuck = BTreeMap<(SourceKind, String, String), Event>;

impl Alerts {
    pub fn start(config: &Config, service: &SharedStatus) -> anyhow::Result<Arc<Self>> {
        let alerts = Arc::new(Alerts {
            config_file: config.file.to_string_lossy().into_owned(),
            stuck_after: config.alerts.stuck_after,
            log: Outbox::default(),
            webhooks: config
                .webhooks()?
                .into_iter()
                .map(|hook| (hook, Outbox::default()))
                .collect(),
            known: Known::load(&config.spool_dir()?).into(),
            console: config.console.url.clone(),
            news: crossbeam_channel::unbounded(),
            started_at: Instant::now(),
        });
        let for_log = alerts.clone();
        service.spawn("alerts", move || for_log.write_log())?;
        for index in 0..alerts.webhooks.len() {
            let alerts = alerts.clone();
            let shared = service.clone();
            let config = config.clone();
            let task = format!("webhook {}", alerts.webhooks[index].0.name);
            service.spawn(&task, move || alerts.post(&alerts.webhooks[index], &config, &shared))?;
        }
        Ok(alerts)
    }

    /// Until then, the causes of archived messages only pile up.
    pub fn judge_causes(
        self: &Arc<Self>,
        config: &Config,
        archive: &Archive,
        service: &SharedStatus,
    ) -> anyhow::Result<()> {
        let causes = Causes::new(config, archive, self.clone())?;
        let (news, shared) = (self.news.1.clone(), service.clone());
        Ok(service.spawn("causes", move || causes.run(&news, &shared))?)
    }

    pub fn observe(&self, notice: &Notice) {
        match *notice {
            Notice::Archived { place, key, causes, .. } => {
                let news = &self.news.0;
                for cause in causes.iter().take_while(|_| news.len() < MAX_UNJUDGED) {
                    let _ = news.send(News::Archived(
                        place.clone(),
                        key.name.time(),
                        cause.clone().into(),
                    ));
                }
            }
            Notice::Held { place: Place { source, vhost, dlq, .. }, .. } => {
                self.add_up(&Event {
                    count: Some(1),
                    ..self.event(Kind::MessageHeld, *source, vhost, dlq)
                });
            }
            Notice::Missed { place: Place { source, vhost, dlq, .. }, messages, cause } => {
                let reason = Some(cause.to_owned());
                self.add_up(&Event {
                    count: messages,
                    reason,
                    ..self.event(Kind::MessagesMissed, *source, vhost, dlq)
                });
            }
            _ => {}
        }
    }

    /// Adds its count to a like event that is waiting, or else queues it.
    fn add_up(&self, event: &Event) {
        for outbox in
            self.webhooks_for(event).chain([&self.log]).filter(|outbox| !outbox.top_up(event))
        {
            outbox.add(event);
        }
    }

    /// Adds its count to a like event that is waiting, if there is one.
    fn top_up(&self, event: &Event) {
        for outbox in self.webhooks_for(event).chain([&self.log]) {
            outbox.top_up(event);
        }
    }

    /// Announces the queues that have become stuck, or no longer are.
    pub fn review(&self, state: &ServiceStatus, announced: &mut Stuck) {
        let mut stuck = Stuck::new();
        let mut add = |source, vhost: &str, dlq: &str, reason: &str, count, wait: Option<&Wait>| {
            let mut event = Event { count, ..self.event(Kind::DrainStuck, source, vhost, dlq) };
            event.reason =
                Some(wait.map_or(reason.to_owned(), |wait| format!("{reason}; {}", wait.cause)));
            event.command = wait.and_then(|wait| wait.command.clone()).unwrap_or(event.command);
            stuck.insert((source, vhost.to_owned(), dlq.to_owned()), event);
        };
        for (place, queue) in state.watched() {
            let trouble = state.trouble(place, queue);
            if let Some(why) = trouble.filter(|_| queue.stopped_at.elapsed() >= self.stuck_after) {
                let wait = queue.limit.as_ref().filter(|_| why == Trouble::DeliveryLimit);
                add(
                    place.source,
                    &place.vhost,
                    &place.dlq,
                    why.explanation(),
                    queue.depth.map(u64::from),
                    wait,
                );
            }
        }
        if self.started_at.elapsed() >= self.stuck_after {
            let reason =
                "the management API, the cluster or SQS does not answer, so no pattern is matched";
            state
                .undiscovered
                .keys()
                .for_each(|(source, vhost)| add(*source, vhost, "", reason, None, None));
        }

        let new = stuck.iter().filter(|(place, event)| {
            announced.get(place).is_none_or(|earlier| earlier.command != event.command)
        });
        new.for_each(|(_, event)| self.announce(event));
        for (source, vhost, dlq) in announced.keys().filter(|place| !stuck.contains_key(place)) {
            // One that was taken off the list has not recovered.
            if state.watched().any(|(at, _)| {
                (at.source, &at.vhost) == (*source, vhost) && (at.dlq == *dlq || dlq.is_empty())
            }) {
                self.announce(&self.event(Kind::DrainRecovered, *source, vhost, dlq));
            }
        }
        *announced = stuck;
    }

    /// Sends what waits, if that is quick. A drain that is `finished` has time to read the earlier
    /// causes first, or a short one would never announce any.
    pub fn close(&self, finished: bool) {
        let (done, judged) = crossbeam_channel::bounded(0);
        let _ = self.news.0.send(News::Closing(done));
        let _ = judged.recv_timeout(if finished { RECALL_PATIENCE } else { CLOSE_PATIENCE });
        let deadline = Instant::now() + CLOSE_PATIENCE;
        let outboxes = self.webhooks.iter().map(|(_, outbox)| outbox).chain([&self.log]);
        outboxes.clone().for_each(Outbox::close);
        outboxes.for_each(|outbox| outbox.wait_until_closed(deadline));
    }

    fn announce(&self, event: &Event) {
        let is_logged = self.log.add(event);
        let waits = self.webhooks_for(event).map(|outbox| outbox.add(event)).reduce(|a, b| a || b);
        if !waits.unwrap_or(is_logged) {
            self.mark_announced(event);
        }
    }

    /// The routes that match, else the default webhook.
    fn webhooks_for(&self, event: &Event) -> impl Iterator<Item = &Outbox> {
        let is_match = |webhook: &Webhook| {
            let mut names = [&event.dlq].into_iter().chain(&event.origin_queue);
            webhook.queues.as_ref().map(|queues| names.any(|name| queues.matches(name)))
        };
        let is_routed = self.webhooks.iter().any(|(webhook, _)| is_match(webhook) == Some(true));
        let takers =
            self.webhooks.iter().filter(move |(hook, _)| is_match(hook).unwrap_or(!is_routed));
        takers.map(|(_, outbox)| outbox)
    }

    fn write_log(&self) {
        self.log.run(LOG_INTERVAL, |events, omitted| {
            events.iter().for_each(Event::log);
            if omitted > 0 {
                tracing::warn!(omitted, "too many new failure signatures or stuck queues to list");
            }
            self.delivered(events.iter().filter(|event| self.webhooks_for(event).next().is_none()));
            true
        });
    }

    fn post(&self, (webhook, outbox): &(Webhook, Outbox), config: &Config, service: &SharedStatus) {
        let agent =
            http::client::agent(RootCerts::PlatformVerifier, POST_TIMEOUT).build().new_agent();
        outbox.run(config.alerts.min_interval, |events, omitted| {
            let payload = event::payload(&config.environment, events, omitted);
            let result = match agent.post(webhook.url.as_str()).send_json(payload) {
                Ok(response) if response.status().is_success() => Ok(()),
                Ok(response) => Err(format!("it answered {}", response.status())),
                Err(error) => Err(http::client::describe(&error)),
            };
            let is_delivered = result.is_ok();
            if is_delivered {
                self.delivered(events.iter());
            }
            service.report(&format!("webhook {}", webhook.name), result);
            is_delivered
        });
    }

    fn delivered<'a>(&self, events: impl Iterator<Item = &'a Event>) {
        events.for_each(|event| self.mark_announced(event));
        self.save_known();
    }

    fn save_known(&self) {
        // Two destinations must not save out of order.
        static SAVING: Mutex<()> = Mutex::new(());
        let _saving = SAVING.lock();
        let save = self.known().unsaved();
        save.into_iter().for_each(|save| save());
    }

    fn mark_announced(&self, event: &Event) {
        if let Some(signature) = event.signature.filter(|_| event.event == Kind::NewSignature) {
            self.known().announced(known::key(&event.vhost, &event.dlq, signature));
        }
    }

    fn event(&self, event: Kind, source: SourceKind, vhost: &str, dlq: &str) -> Event {
        Event {
            event,
            source,
            vhost: vhost.to_owned(),
            dlq: dlq.to_owned(),
            origin_queue: None,
            reason: None,
            exception_type: None,
            signature: None,
            count: None,
            command: self.command("check", &[]),
            url: self.link(Some(("dlq", dlq)).filter(|_| !dlq.is_empty())),
            gave_up: None,
        }
    }

    fn event_of_cause(&self, kind: Kind, place: &Place, signature: Signature, count: u64) -> Event {
        Event {
            signature: Some(signature),
            count: Some(count),
            command: self.command("search", &[&format!("--signature={signature}")]),
            url: self.link(Some(("signature", &signature.to_string()))),
            ..self.event(kind, place.source, &place.vhost, &place.dlq)
        }
    }

    /// To the console's overview, with this filter.
    fn link(&self, filter: Option<(&str, &str)>) -> Option<String> {
        let mut url = self.console.clone()?;
        if let Some((name, value)) = filter {
            url.query_pairs_mut().append_pair(name, value);
        }
        Some(url.into())
    }

    fn command(&self, name: &str, options: &[&str]) -> String {
        shell::command([&["dlq-sink", name, "-c", &self.config_file], options].concat())
    }

    fn known(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
