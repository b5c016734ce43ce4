//! Tests the permissions, and finds the queues whose failed messages get lost.

use std::collections::BTreeMap;

use std::time::Duration;

use super::account::{Account, RUNTIME, name_in_url};
use super::error::{Error, ErrorKind};
use super::queue_state::QueueState;
use crate::check::{Finding, Kind, Note, PassedOver, Probe, QueueReport, Survey};
use crate::config::Patterns;
use crate::message::SourceKind;
use crate::message::origin::queue_names::is_dead_end;
use crate::message::sqs::{is_fifo, name_in_arn};
use crate::{parallel, shell};

const MAX_RETENTION: Duration = Duration::from_secs(14 * 86_400);
const READERS: usize = 8;

struct Examination<'a> {
    account: &'a Account,
    /// By name: those that are listed, and those that the configuration names.
    queues: BTreeMap<String, Result<QueueState, Error>>,
    tries_permissions: bool,
}

/// It only reads, unless it `tries_permissions`. Then it also receives one message from each DLQ,
/// and leaves it visible.
pub fn examine(
    account: &Account,
    ignored: &Patterns,
    tries_permissions: bool,
    survey: &mut Survey,
) {
    let listed = RUNTIME.block_on(account.queues());
    let section = SourceKind::Sqs.locate(&account.name);
    let at = format!("{section} at {}", account.address());
    let can_do_without = |error: &Error| {
        error.kind == ErrorKind::Forbidden && !account.config.queues.has_wildcards()
    };
    let detail = match &listed {
        Ok(urls) => Ok(format!("{at} shows {} queues", urls.len())),
        Err(error) if can_do_without(error) => {
            Ok(format!("{at} lists no queues, so only those that are named are examined: {error}"))
        }
        Err(error) => Err(format!("cannot list the queues of {at}: {error}")),
    };
    let is_reached = detail.is_ok();
    survey.probes.push(Probe::new("sqs", detail));
    if !is_reached {
        return survey.unreached.push(section);
    }
    let queues = read_states(account, &listed.unwrap_or_default());
    let examination = Examination { account, queues, tries_permissions };
    for (name, state) in &examination.queues {
        survey
            .queues
            .extend(account.config.queues.matches(name).then(|| examination.report(name, state)));
        match state {
            _ if ignored.matches(name) => {}
            Ok(state) => survey.findings.extend(examination.findings(name, state)),
            Err(error) if error.kind == ErrorKind::Missing => {}
            Err(_) => survey.notes.push(Note {
                vhost: account.name.clone(),
                queue: name.clone(),
                text: "its settings could not be read; that needs sqs:GetQueueAttributes"
                    .to_owned(),
            }),
        }
    }
}

fn read_states(account: &Account, urls: &[String]) -> BTreeMap<String, Result<QueueState, Error>> {
    let mut wanted = BTreeMap::from_iter(urls.iter().map(|url| (name_in_url(url), Some(url))));
    wanted.extend(account.config.queues.names().map(|name| (name, None)));
    let read = |(name, url): &(&str, Option<&String>)| match url {
        Some(url) => RUNTIME.block_on(account.state(url)),
        None => RUNTIME.block_on(account.state_by_name(name)),
    };
    let mut states = BTreeMap::new();
    parallel::each(&Vec::from_iter(wanted), READERS, read, |(name, _), state| {
        states.insert(name.to_string(), state);
    });
    states
}

impl Examination<'_> {
    fn report(&self, name: &str, state: &Result<QueueState, Error>) -> QueueReport {
        let verdict = match state {
            _ if !self.account.config.selects(name) => Ok(Some(PassedOver::Excluded)),
            Ok(state) => RUNTIME.block_on(self.try_queue(name, state)),
            Err(error) => Err(error.clone()),
        };
        QueueReport {
            protocol: None,
            source: SourceKind::Sqs,
            vhost: self.account.name.clone(),
            name: name.to_owned(),
            kind: Some(if is_fifo(name) { "fifo" } else { "standard" }.to_owned()),
            messages: state.as_ref().ok().map(|state| state.counts.waiting),
            consumers: None,
            passed_over: verdict.as_ref().ok().copied().flatten(),
            problem: verdict.err().map(|error| match error.kind {
                ErrorKind::Missing => "the queue does not exist".to_owned(),
                _ => error.text,
            }),
        }
    }

    /// Makes the requests that `run` would make.
    async fn try_queue(&self, name: &str, state: &QueueState) -> Result<Option<PassedOver>, Error> {
        let (account, url) = (self.account, &state.url);
        let is_named = account.config.queues.has_name(name);
        // For a named queue too, `run` asks which queues dead-letter into it.
        let sources = match self.tries_permissions || !is_named {
            true => account.sources(url).await?,
            false => Vec::new(),
        };
        if !is_named && sources.is_empty() {
            return Ok(Some(PassedOver::NoSource));
        } else if !self.tries_permissions {
            return Ok(None);
        }
        account.url(name).await?;
        let client = account.client().await;
        // With a redrive policy of its own, each receive would bring the message nearer to being moved.
        if state.redrive.is_none() {
            let receive =
                client.receive_message().queue_url(url).visibility_timeout(0).wait_time_seconds(0);
            account.send("ReceiveMessage", receive.send()).await?;
        }
        // No message has this handle, so a request that is allowed is then refused as invalid.
        let handle = "dlq-sink-check";
        let delete = client.delete_message().queue_url(url).receipt_handle(handle);
        let extend = client
            .change_message_visibility()
            .queue_url(url)
            .receipt_handle(handle)
            .visibility_timeout(0);
        let errors = [
            account.send("DeleteMessage", delete.send()).await.err(),
            account.send("ChangeMessageVisibility", extend.send()).await.err(),
        ];
        errors
            .into_iter()
            .flatten()
            .find(|error| error.kind != ErrorKind::Invalid)
            .map_or(Ok(None), Err)
    }

    fn findings(&self, name: &str, state: &QueueState) -> Vec<Finding> {
        let config = &self.account.config;
        let finding = |kind, cause, command| Finding {
            kind,
            vhost: self.account.name.clone(),
            queue: name.to_owned(),
            cause,
            command,
            lift: None,
        };
        let sources = Vec::from_iter(self.readable().filter(|(_, source)| {
            source.redrive.as_ref().is_some_and(|redrive| redrive.dlq_arn == state.arn)
        }));
        let is_named = config.queues.has_name(name);
        // Lambda, SNS and EventBridge leave no mark on the queue that they dead-letter into.
        let is_dlq = !sources.is_empty()
            || is_named
            || is_dead_end(name.as_bytes()) && state.redrive.is_none();
        if !is_dlq {
            let cause = self.why_nothing_is_redriven(state);
            return Vec::from_iter(cause.map(|cause| finding(Kind::NoRedrivePolicy, cause, None)));
        }

        let mut findings = Vec::new();
        let is_drained = is_named || config.selects(name) && !sources.is_empty();
        if !is_drained && !config.exclude.matches(name) {
            let section = SourceKind::Sqs.locate(&self.account.name);
            let cause = format!(
                "it is a dead-letter queue that is not drained here, so retention will delete its messages. \
                 Name it in {section}.queues, or in {section}.exclude if that is intended"
            );
            findings.push(finding(Kind::UndrainedDlq, cause, None));
        }
        // A FIFO queue starts a message's age anew when it is moved.
        let longest = sources.iter().filter_map(|(name, it)| Some((it.retention?, name))).max();
        if let Some((own, (theirs, source))) = state.retention.zip(longest)
            && own <= theirs
            && !is_fifo(name)
        {
            let [own_text, their_text] =
                [own, theirs].map(|it| jiff::SignedDuration::from_secs(it.as_secs() as i64));
            let advice = match theirs < MAX_RETENTION {
                true => "The command sets 14 days".to_owned(),
                false => format!("Shorten the retention of {source}"),
            };
            let cause = format!(
                "it keeps messages for {own_text:#} and {source} for {their_text:#}, both counted from the first send, \
                 so a dead letter can expire as it arrives. {advice}"
            );
            let command = (own < MAX_RETENTION).then(|| self.keep_longest(state));
            findings.push(finding(Kind::ShortRetention, cause, command));
        }
        findings
    }

    fn why_nothing_is_redriven(&self, state: &QueueState) -> Option<String> {
        let what = match &state.redrive {
            None => "it has no redrive policy".to_owned(),
            Some(redrive) => {
                let dlq = name_in_arn(&redrive.dlq_arn);
                let is_there = self.queues.get(dlq).is_some_and(|dlq| {
                    !dlq.as_ref().is_err_and(|error| error.kind == ErrorKind::Missing)
                });
                (!is_there)
                    .then(|| format!("its redrive policy names {dlq}, which does not exist"))?
            }
        };
        Some(format!(
            "{what}, so a message that always fails is retried until it expires, and is then lost. \
             Give it a dead-letter queue, or add it to check.ignore"
        ))
    }

    fn readable(&self) -> impl Iterator<Item = (&String, &QueueState)> {
        self.queues.iter().filter_map(|(name, state)| Some((name, state.as_ref().ok()?)))
    }

    fn keep_longest(&self, state: &QueueState) -> String {
        let setting = format!("MessageRetentionPeriod={}", MAX_RETENTION.as_secs());
        let mut words = vec!["aws", "sqs", "set-queue-attributes", "--queue-url", &state.url];
        words.extend(["--attributes", &setting]);
        words.extend(
            state.arn.split(':').nth(3).into_iter().flat_map(|region| ["--region", region]),
        );
        words.extend(self.account.config.endpoint.iter().flat_map(|url| ["--endpoint-url", url]));
        shell::command(words)
    }
}
