//! A small blocking AMQP 1.0 client: one session on each connection.
//!
//! `fe2o3-amqp-types` encodes what the two ends say to each other. Its client is not used, because it
//! holds each message in memory twice. Sockets, logins and errors are those of [`super::amqp`].

mod connection;
pub mod frame;

use fe2o3_amqp_types::definitions::{self, AmqpError, ErrorCondition, Role, SenderSettleMode};
use fe2o3_amqp_types::messaging::{Source, Target};
use fe2o3_amqp_types::performatives::{Attach, Flow};
use percent_encoding::{NON_ALPHANUMERIC, percent_encode};

use super::amqp::method::{ACCESS_REFUSED, Closing, NOT_FOUND, PRECONDITION_FAILED};
pub use connection::Connection;

/// In frames. Credit limits what the broker sends, so this never has to.
const WINDOW: u32 = 1 << 30;

pub fn queue_address(queue: &[u8]) -> String {
    format!("/queues/{}", percent_encode(queue, NON_ALPHANUMERIC))
}

/// The default exchange has no address, so its routing key is taken for the queue.
pub fn exchange_address(exchange: &str, routing_key: &[u8]) -> String {
    if exchange.is_empty() {
        return queue_address(routing_key);
    }
    let [exchange, key] =
        [exchange.as_bytes(), routing_key].map(|it| percent_encode(it, NON_ALPHANUMERIC));
    format!("/exchanges/{exchange}/{key}")
}

/// Asks for a link from or to `address`, on which the receiver settles each message.
pub fn attach(handle: u32, role: Role, address: String) -> Attach {
    let is_sender = role == Role::Sender;
    let (from, to) = if is_sender { (None, Some(address)) } else { (Some(address), None) };
    Attach {
        name: format!("{}{handle}", super::CONSUMER_TAG_PREFIX),
        handle: handle.into(),
        role,
        snd_settle_mode: SenderSettleMode::Unsettled,
        rcv_settle_mode: Default::default(),
        source: Some(Box::new(Source { address: from, ..Source::default() })),
        target: Some(Box::new(Target { address: to, ..Target::default() }.into())),
        unsettled: None,
        incomplete_unsettled: false,
        initial_delivery_count: is_sender.then_some(0),
        max_message_size: None,
        offered_capabilities: None,
        desired_capabilities: None,
        properties: None,
    }
}

/// Of a session that only receives. `next_incoming_id` may be out of date.
pub fn receivers_flow(next_incoming_id: u32) -> Flow {
    Flow {
        next_incoming_id: Some(next_incoming_id),
        incoming_window: WINDOW,
        next_outgoing_id: 0,
        outgoing_window: WINDOW,
        handle: None,
        delivery_count: None,
        link_credit: None,
        available: None,
        drain: false,
        echo: false,
        properties: None,
    }
}

/// Why the broker ended a link, a session or a connection, with 0-9-1's code for the same cause.
pub fn closing(error: Option<definitions::Error>) -> Closing {
    let closing = |code, text| Closing { code, text, cause: (0, 0) };
    let Some(definitions::Error { condition, description, .. }) = error else {
        return closing(PRECONDITION_FAILED, "it gave no reason".to_owned());
    };
    let name = match &condition {
        ErrorCondition::AmqpError(error) => format!("{error:?}"),
        other => format!("{other:?}"),
    };
    let is_about_user_id = description.as_ref().is_some_and(|text| text.contains("user_id"));
    let code = match condition {
        ErrorCondition::AmqpError(AmqpError::UnauthorizedAccess) if !is_about_user_id => {
            ACCESS_REFUSED
        }
        ErrorCondition::AmqpError(AmqpError::NotFound | AmqpError::ResourceDeleted) => NOT_FOUND,
        // The description of these can quote a message.
        ErrorCondition::AmqpError(AmqpError::InternalError | AmqpError::DecodeError) => {
            return closing(PRECONDITION_FAILED, format!("{name}; see the broker's log"));
        }
        _ => PRECONDITION_FAILED,
    };
    closing(code, description.unwrap_or(name))
}
