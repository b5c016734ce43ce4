//! The real binary against a real broker and a real store. One test binary, to keep linking short.

mod broker_faults;
mod configuration;
mod crashes;
mod draining;
mod format;
mod security;
mod store_faults;
mod stores;
mod support;
mod verifying;
