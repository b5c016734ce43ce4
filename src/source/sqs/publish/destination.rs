//! Decides to which queue a message goes, and says how deep that queue is.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::config::is_queue_name;
use crate::message::sqs::Fields;
use crate::replay::not_sent::{NotSent, Reason};
use crate::replay::{Depth, DepthError, Depths, Options};
use crate::source::Target;
use crate::source::sqs::account::{Account, RUNTIME};
use crate::source::sqs::error::{Error, ErrorKind};
use crate::source::sqs::queue_state::QueueState;

/// How far SQS's counts can lag.
const COUNT_LAG: Duration = Duration::from_secs(60);

/// It asks about a queue only when a message needs it, and then once.
pub struct Destinations {
    pub account: Arc<Account>,
    queues: Mutex<HashMap<String, Result<Arc<Queue>, Error>>>,
}

pub struct Queue {
    pub name: String,
    pub state: QueueState,
    sends: Mutex<Sends>,
}

#[derive(Clone, Copy, Default)]
struct Sends {
    /// When this replay last sent to the queue.
    last_at: Option<Instant>,
    /// When nothing was first seen to wait there since, so that a consumer has had all of them.
    cleared_at: Option<Instant>,
}

pub struct QueueDepths(pub Arc<Destinations>);

impl Queue {
    pub fn note_sent(&self) {
        *self.sends() = Sends { last_at: Some(Instant::now()), cleared_at: None };
    }

    fn sends(&self) -> MutexGuard<'_, Sends> {
        self.sends.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Destinations {
    pub fn new(account: Arc<Account>) -> Self {
        Destinations { account, queues: Mutex::default() }
    }

    pub fn queue(&self, name: &str) -> Result<Arc<Queue>, Error> {
        let mut queues = self.queues.lock().unwrap_or_else(PoisonError::into_inner);
        if !queues.contains_key(name) {
            let state = RUNTIME.block_on(self.account.state_by_name(name));
            let queue =
                |state| Arc::new(Queue { name: name.to_owned(), state, sends: Mutex::default() });
            queues.insert(name.to_owned(), state.map(queue));
        }
        queues[name].clone()
    }

    pub fn choose(
        &self,
        options: &Options,
        fields: &Fields,
        origin: Option<&str>,
        dlq: &str,
    ) -> Result<Arc<Queue>, NotSent> {
        let name = match &options.target {
            Target::Queue(name) => name,
            Target::Origin => origin.ok_or_else(|| {
                Reason::NoDestination.because(
                    "it has no source queue, as when Lambda, SNS or EventBridge sent it to the DLQ",
                )
            })?,
            Target::Exchange(_) | Target::OriginalExchange => {
                return Err(Reason::NoDestination.because("SQS has no exchanges"));
            }
        };
        if !is_queue_name(name) {
            return Err((Reason::NoSuchDestination
                .because(format!("{name} is not the name of a queue")))
            .advising("write the name alone, and not a URL or an ARN"));
        } else if !options.force && (name == dlq || self.account.config.selects(name)) {
            return Err(Reason::ToDlq
                .because(format!("it would go to {name}, which is a dead-letter queue")));
        }
        let queue = self.queue(name).map_err(|error| not_sent(name, &error))?;
        // Other credentials, or another region, can have a queue of the same name.
        match fields.source_arn().filter(|_| options.target == Target::Origin) {
            Some(arn) if arn != queue.state.arn => Err(Reason::Foreign
                .because(format!("it failed in {arn}, and this configuration reaches {}", queue.state.arn))
                .advising("replay it with the credentials and the region of that queue, or use --to-queue")),
            _ => Ok(queue),
        }
    }
}

fn missing(queue: &str) -> NotSent {
    (Reason::NoSuchDestination.because(format!("there is no queue {queue}")))
        .advising("create it, or choose another with --to-queue")
}

/// For a message that is certainly not in the queue.
pub fn not_sent(queue: &str, error: &Error) -> NotSent {
    match error.kind {
        ErrorKind::Missing => missing(queue),
        ErrorKind::Forbidden => Reason::Forbidden.because(format!("{queue}: {error}")),
        ErrorKind::Invalid => Reason::Refused.because(format!("SQS refused it: {error}")),
        ErrorKind::Busy | ErrorKind::Unanswered => {
            Reason::Unreachable.because(format!("{queue}: {error}"))
        }
    }
}

impl Depths for QueueDepths {
    fn depth(&mut self, name: &str, _: Option<&str>) -> Result<Depth, DepthError> {
        let (account, queue) = (&self.0.account, self.0.queue(name)?);
        let QueueState { counts, visibility_timeout, redrive, .. } =
            RUNTIME.block_on(account.state(&queue.state.url))?;
        let mut sends = queue.sends();
        let has_passed =
            |time, since: Option<Instant>| since.is_some_and(|at| at.elapsed() >= time);
        let counts_ours = has_passed(COUNT_LAG.min(account.config.empty_after), sends.last_at);
        if counts_ours && counts.waiting == 0 {
            sends.cleared_at.get_or_insert_with(Instant::now);
        }
        let is_empty = counts_ours && counts.total() == 0;
        // A busy queue is never empty. There, a message that fails has died once its receives are used up.
        let would_have_died = redrive.is_some_and(|it| {
            has_passed(visibility_timeout * (it.max_receives + 1), sends.cleared_at)
        });
        // What the daemon holds is not archived yet.
        let messages = if account.config.selects(name) { counts.total() } else { counts.waiting };
        Ok(Depth {
            messages: messages.try_into().unwrap_or(u32::MAX),
            consumers: None,
            has_taken_ours: Some(is_empty || would_have_died),
        })
    }
}

impl From<Error> for DepthError {
    fn from(Error { kind, text }: Error) -> Self {
        match kind {
            ErrorKind::Missing => DepthError::Missing(text),
            ErrorKind::Forbidden | ErrorKind::Invalid => DepthError::Refused(text),
            ErrorKind::Busy | ErrorKind::Unanswered => DepthError::Unreachable(text),
        }
    }
}
