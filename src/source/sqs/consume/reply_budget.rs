//! Bounds the memory of the replies that are being read, across all queues.
//!
//! A reply can hold ten messages of 1 MiB, and the SDK reads all of it before it returns. So the
//! body of each reply stays in its socket until there is room for it, here and among the messages that
//! wait to be packed.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use aws_sdk_sqs::config::interceptors::BeforeDeserializationInterceptorContextMut;
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::BoxError;
use aws_smithy_types::body::SdkBody;
use hyper::body::{Body, Bytes, Frame};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::drain::{MEMORY_BYTES, Shared};

/// A larger reply is read alone.
const BUDGET_BYTES: u32 = 4 << 20;
static BUDGET: Semaphore = Semaphore::const_new(BUDGET_BYTES as usize);

/// After this long, a reply is read even if the daemon's memory is full.
const MEMORY_PATIENCE: Duration = Duration::from_secs(10);
const MEMORY_POLL: Duration = Duration::from_millis(2);

/// For one request. The room is given back when the last clone is dropped.
#[derive(Clone)]
pub struct Room {
    shared: Arc<Shared>,
    permit: Arc<OnceLock<SemaphorePermit<'static>>>,
}

struct WaitingBody {
    admission: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    body: SdkBody,
}

impl Room {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Room { shared: shared.clone(), permit: Arc::default() }
    }

    async fn wait_for(self, bytes: u32) {
        let _ = BUDGET
            .acquire_many(bytes.min(BUDGET_BYTES))
            .await
            .map(|permit| self.permit.set(permit));
        let start = Instant::now();
        // Blocking on the daemon's budget would hold up every other request.
        while !self.shared.memory.admits(bytes.into(), MEMORY_BYTES)
            && start.elapsed() < MEMORY_PATIENCE
        {
            tokio::time::sleep(MEMORY_POLL).await;
        }
    }
}

impl std::fmt::Debug for Room {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("Room")
    }
}

impl Intercept for Room {
    fn name(&self) -> &'static str {
        "ReplyBudget"
    }

    fn modify_before_deserialization(
        &self,
        context: &mut BeforeDeserializationInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let response = context.response_mut();
        let length = response.headers().get("content-length").and_then(|text| text.parse().ok());
        let admission = Box::pin(self.clone().wait_for(length.unwrap_or(BUDGET_BYTES)));
        let waiting = WaitingBody { admission: Some(admission), body: response.take_body() };
        *response.body_mut() = SdkBody::from_body_1_x(waiting);
        Ok(())
    }
}

impl Body for WaitingBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(admission) = &mut self.admission {
            ready!(admission.as_mut().poll(context));
            self.admission = None;
        }
        Pin::new(&mut self.body).poll_frame(context)
    }
}
