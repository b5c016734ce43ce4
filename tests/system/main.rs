//! The real binary against a real broker and a real store. One test binary, to keep linking short.

mod amqp10;
mod broker_faults;
mod configuration;
mod console;
mod crashes;
mod draining;
mod erasing;
mod format;
mod frameworks;
mod kafka;
mod replaying;
mod reporting;
mod searching;
mod security;
mod service;
mod sqs;
mod store_faults;
mod stores;
mod support;
mod verifying;
