//! Amazon SQS: [`consume`], [`publish`], [`discover`] and [`check`], on top of the AWS SDK.
//!
//! The SDK's async code stays inside this folder.

mod account;
pub mod check;
mod checksum;
pub mod consume;
pub mod discover;
mod error;
pub mod publish;
mod queue_state;

pub use account::Account;

/// The most messages in one request, and the most attributes on one message.
const MAX_BATCH: usize = 10;
const MAX_ATTRIBUTES: usize = 10;
/// For one message with its attributes, and for one batch.
const MAX_BYTES: usize = 1 << 20;
