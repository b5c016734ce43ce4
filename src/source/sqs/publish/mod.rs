//! Sends archived messages back to SQS.

mod batch;
mod destination;
mod sender;

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Account, MAX_ATTRIBUTES};
use crate::archive::Archive;
use crate::archive::id::{RecordId, random_name};
use crate::archive::journal::Destination;
use crate::archive::record::Record;
use crate::message::diagnosis::Diagnosis;
use crate::message::framework::{Evidence, Frameworks};
use crate::message::lineage::{self, Lineage};
use crate::message::sqs::{self, Attribute, DEDUPLICATION_ID, Fields, GROUP_ID, TRACE_HEADER};
use crate::message::{Body, Envelope, SourceKind};
use crate::replay::not_sent::{NotSent, Reason};
use crate::replay::{Addressed, Change, Depths, Monitor, Options, Past, Publish, Publisher, Route};
use destination::{Destinations, QueueDepths};

pub struct Queues(Arc<Destinations>);

impl Queues {
    pub fn new(account: Arc<Account>) -> Self {
        Queues(Arc::new(Destinations::new(account)))
    }
}

impl Publish for Queues {
    fn site(&self) -> (SourceKind, &str) {
        (SourceKind::Sqs, &self.0.account.name)
    }

    fn address(
        &self,
        _: &Archive,
        record: &Record,
        past: Past,
        options: &Options,
    ) -> Result<Addressed, NotSent> {
        let (message, dlq) = (&record.message, &record.place.dlq);
        let unreadable = || Reason::Unsendable.because("its attributes make no sense");
        let archived = message.envelope.sqs().ok_or_else(unreadable)?;
        let diagnosis =
            Diagnosis::unsigned(message, dlq, record.archived_at()).ok_or_else(unreadable)?;
        let queue = self.0.choose(options, archived, diagnosis.origin_queue.as_deref(), dlq)?;
        if options.copy && archived.source_arn() == Some(&queue.state.arn) {
            return Err(Reason::ToOrigin.because(format!("it failed in {}", queue.state.arn)));
        }

        let resets = if options.verbatim { Frameworks::default() } else { diagnosis.frameworks };
        let (mut sent, mut changes) = (Fields::default(), Vec::new());
        let is_kept = |name: &String| {
            !lineage::NAMES.contains(&&**name) && !options.drop_headers.contains(name)
        };
        for (name, attribute) in archived.attributes.iter().filter(|(name, _)| is_kept(name)) {
            match resets.spent(name.as_bytes()) {
                Some(name) => changes.push(Change::RemovedHeader(name)),
                None => drop(sent.attributes.insert(name.clone(), attribute.clone())),
            }
        }
        let lineage = match past.replay_of {
            Some((id, replays)) => Lineage { previous: Some(id), first: Some(id), replays },
            None => Lineage::<RecordId>::of(diagnosis.properties.headers()),
        };
        if !options.copy && sent.attributes.len() + lineage::NAMES.len() <= MAX_ATTRIBUTES {
            sent.attributes.extend(lineage.next_headers(record.id).map(|(name, value)| {
                (name.to_owned(), Attribute { data_type: "String".to_owned(), value: value.into() })
            }));
        }
        // A send that was never recorded gets the same id again, so SQS drops the repeat. After a
        // recorded one the id is new, so SQS takes what `--again` sends, as it must every copy.
        let send = if options.copy { random_name() } else { past.sends.to_string() };
        sent.system_attributes =
            system_attributes(archived, format!("{}-{send}", record.id), &queue.name);

        let evidence =
            Evidence::new(diagnosis.properties, message.body.inline().unwrap_or_default());
        let unwrapped = resets.unwrap(&evidence).and_then(Result::ok);
        changes.extend(unwrapped.as_ref().map(|it| Change::Unwrapped(it.framework)));
        Ok(Addressed {
            to: Destination::Queue(queue.name.clone()),
            group: None,
            envelope: Envelope::Sqs(sqs::Envelope::new(sent)),
            body: unwrapped.and_then(|it| it.body.ok()?).map(Body::Inline),
            frameworks: Frameworks::default(),
            changes,
            unique_id: None,
            replays: lineage.replays,
            send_alone: false,
        })
    }

    fn inspect(&self, _: &Options, routes: &mut [Route]) {
        for route in routes {
            if let Destination::Queue(queue) = &route.to {
                route.depth = self.depths().depth(queue, None).ok();
            }
        }
    }

    fn depths(&self) -> Box<dyn Depths> {
        Box::new(QueueDepths(self.0.clone()))
    }

    fn connect<'a>(
        &'a self,
        _: &Options,
        monitor: &'a Monitor,
    ) -> anyhow::Result<Box<dyn Publisher + 'a>> {
        Ok(Box::new(sender::Sender::new(&self.0, monitor)))
    }
}

/// Those that a send can set.
fn system_attributes(
    archived: &Fields,
    deduplication_id: String,
    queue: &str,
) -> BTreeMap<String, String> {
    let kept = [GROUP_ID, TRACE_HEADER].into_iter();
    let mut sent = BTreeMap::from_iter(
        kept.filter_map(|name| Some((name.to_owned(), archived.system(name)?.to_owned()))),
    );
    if sqs::is_fifo(queue) {
        sent.entry(GROUP_ID.to_owned()).or_insert_with(|| archived.message_id.clone());
        sent.insert(DEDUPLICATION_ID.to_owned(), deduplication_id);
    }
    sent
}
