//! Lets one state machine hold the flows of every source.

use std::ops::Range;

use super::{kafka, rabbitmq, sqs};
use crate::drain::Received;
use crate::drain::machine::{BatchId, Flow, FlowContext, Pipeline, Status};

pub enum AnyFlow {
    RabbitMq(Box<rabbitmq::consume::QueueFlow<Received>>),
    Kafka(Box<kafka::consume::TopicFlow<Received>>),
    Sqs(Box<sqs::consume::QueueFlow<Received>>),
}

#[expect(clippy::large_enum_variant, reason = "a box would cost an allocation for each message")]
pub enum Event {
    RabbitMq(rabbitmq::consume::Event<Received>),
    Kafka(kafka::consume::Event<Received>),
    Sqs(sqs::consume::Event<Received>),
}

#[derive(Debug)]
pub enum Command {
    RabbitMq(rabbitmq::consume::Command),
    Kafka(kafka::consume::Command),
    Sqs(sqs::consume::Command),
}

macro_rules! wraps {
    ($outer:ident :: $variant:ident, $inner:ty) => {
        impl From<$inner> for $outer {
            fn from(inner: $inner) -> Self {
                $outer::$variant(inner)
            }
        }
    };
}

wraps!(Event::RabbitMq, rabbitmq::consume::Event<Received>);
wraps!(Event::Kafka, kafka::consume::Event<Received>);
wraps!(Event::Sqs, sqs::consume::Event<Received>);
wraps!(Command::RabbitMq, rabbitmq::consume::Command);
wraps!(Command::Kafka, kafka::consume::Command);
wraps!(Command::Sqs, sqs::consume::Command);

macro_rules! dispatch {
    ($any:ident . $($call:tt)*) => {
        match $any {
            AnyFlow::RabbitMq(flow) => flow.$($call)*,
            AnyFlow::Kafka(flow) => flow.$($call)*,
            AnyFlow::Sqs(flow) => flow.$($call)*,
        }
    };
}

impl Flow for AnyFlow {
    type Message = Received;
    type Event = Event;
    type Command = Command;

    fn handle(
        &mut self,
        event: Event,
        pipeline: &mut Pipeline<Received>,
        cx: &mut FlowContext<Self>,
    ) {
        match (self, event) {
            (AnyFlow::RabbitMq(flow), Event::RabbitMq(event)) => flow.handle(event, pipeline, cx),
            (AnyFlow::Kafka(flow), Event::Kafka(event)) => flow.handle(event, pipeline, cx),
            (AnyFlow::Sqs(flow), Event::Sqs(event)) => flow.handle(event, pipeline, cx),
            _ => unreachable!("a source speaks only of its own queues"),
        }
    }

    fn stored(&mut self, numbers: Range<u64>, batch: BatchId, cx: &mut FlowContext<Self>) {
        dispatch!(self.stored(numbers, batch, cx))
    }

    fn dropped(&mut self, numbers: Range<u64>) {
        dispatch!(self.dropped(numbers))
    }

    fn advance(&mut self, pipeline: &mut Pipeline<Received>, cx: &mut FlowContext<Self>) {
        dispatch!(self.advance(pipeline, cx))
    }

    fn status(
        &self,
        before: Status,
        pipeline: &Pipeline<Received>,
        cx: &FlowContext<Self>,
    ) -> Status {
        dispatch!(self.status(before, pipeline, cx))
    }

    fn is_idle(&self) -> bool {
        dispatch!(self.is_idle())
    }

    fn is_caught_up(&self) -> bool {
        dispatch!(self.is_caught_up())
    }

    fn is_hopeless(&self, cx: &FlowContext<Self>) -> bool {
        dispatch!(self.is_hopeless(cx))
    }

    fn resume(&mut self) {
        dispatch!(self.resume())
    }
}
