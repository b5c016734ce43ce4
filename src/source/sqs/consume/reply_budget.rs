//! Bounds the memory of the replies that are being read, across all queues.
//!
//! A reply can hold ten messages of 1 MiB, and the SDK reads all of it before it returns. So the
//! body of each reply stays in its socket until there is room for it.

use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use aws_sdk_sqs::config::interceptors::BeforeDeserializationInterceptorContextMut;
use aws_sdk_sqs::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_sqs::error::BoxError;
use aws_smithy_types::body::SdkBody;
use hyper::body::{Body, Bytes, Frame};
use tokio::sync::{Semaphore, SemaphorePermit};

/// A larger reply is read alone.
const BUDGET_BYTES: u32 = 4 << 20;
static BUDGET: Semaphore = Semaphore::const_new(BUDGET_BYTES as usize);

/// For one request. The room is given back when the last clone is dropped.
#[derive(Clone, Debug, Default)]
pub struct Room(Arc<OnceLock<SemaphorePermit<'static>>>);

struct WaitingBody {
    admission: Option<Pin<Box<dyn Future<Output = ()> + Send + Sync>>>,
    body: SdkBody,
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
        let (bytes, room) = (length.unwrap_or(BUDGET_BYTES).min(BUDGET_BYTES), self.clone());
        let admission = Box::pin(async move {
            let _ = BUDGET.acquire_many(bytes).await.map(|permit| room.0.set(permit));
        });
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
