//! `--copy`: sends messages for somebody to look at, and leaves the originals as they are.

use itertools::Itertools;

use super::not_sent::{NotSent, Reason};
use super::{Options, Past, Replayer};
use crate::archive::journal::Destination;
use crate::archive::record::{Place, Record};

use crate::message::{Envelope, SourceKind, lineage};
use crate::source::Target;

impl Replayer {
    /// For a message of a vhost or section that this configuration lacks: its only source of that kind.
    pub(super) fn source_for_copy(&self, place: &Place) -> Result<usize, NotSent> {
        let alike = self.sources.iter().positions(|source| source.site().0 == place.source);
        alike.exactly_one().map_err(|_| {
            let within = place.source.locate(&place.vhost);
            (Reason::Foreign.because(format_args!("archived in {within}")))
                .advising("copy them with a configuration that has one broker of that kind")
        })
    }

    /// Its handler would run it, and again when the original is replayed.
    pub(super) fn refuse_origin(
        &self,
        source: usize,
        record: &Record,
        past: Past,
        to: &Destination,
        options: &Options,
    ) -> Result<(), NotSent> {
        let (source, place) = (&self.sources[source], &record.place);
        // Neither the name of an environment nor that of a section proves which cluster it reaches.
        let is_elsewhere = options.force
            && self.environment.as_ref().is_some_and(|ours| *ours != place.environment)
            || place.source == SourceKind::RabbitMq && source.site().1 != place.vhost;
        if is_elsewhere {
            return Ok(());
        }
        let named = record.diagnosis().origin_queue.map(|queue| Destination::Queue(queue.into()));
        // The broker's topology can show an origin that the message does not name.
        let back = Options {
            target: Target::Origin,
            force: true,
            all_consumers: true,
            ..Options::default()
        };
        let found = || source.address(&self.archive, record, past, &back).ok().map(|it| it.to);
        match named.as_ref() == Some(to) || found().as_ref() == Some(to) {
            true => Err(Reason::ToOrigin.because(format!("{to} is where it failed"))),
            false => Ok(()),
        }
    }
}

/// A copy that dies must not count as a replay that came back.
pub fn check_no_lineage(envelope: &Envelope) -> Result<(), NotSent> {
    match envelope.headers().bytes(lineage::ID) {
        Some(_) => Err(Reason::Unsendable.because("it cannot be sent without a replay's headers")),
        None => Ok(()),
    }
}
