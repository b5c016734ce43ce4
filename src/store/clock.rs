//! The store's time, from the `Date` of its replies.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use aws_sdk_s3::config::interceptors::BeforeDeserializationInterceptorContextRef as Reply;
use aws_sdk_s3::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_s3::error::BoxError;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

/// Holds how many seconds the store is ahead of this machine.
#[derive(Clone, Debug, Default)]
pub struct Clock(Arc<AtomicI64>);

impl Clock {
    pub fn now(&self) -> Timestamp {
        let lead = SignedDuration::from_secs(self.0.load(Ordering::Relaxed));
        Timestamp::now().checked_add(lead).unwrap_or(Timestamp::MAX)
    }
}

impl Intercept for Clock {
    fn name(&self) -> &'static str {
        "Clock"
    }

    fn read_after_transmit(
        &self,
        reply: &Reply<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let date = reply.response().headers().get("date");
        if let Some(Ok(date)) = date.map(|date| DateTimeParser::new().parse_timestamp(date)) {
            self.0.store(date.duration_since(Timestamp::now()).as_secs(), Ordering::Relaxed);
        }
        Ok(())
    }
}
