//! The daemon as an operator meets it: `check`, patterns, metrics, alerts, systemd and the package.

mod access;
pub mod alerts;
mod discovery;
pub mod fixture;
mod indexing;
mod limits;
mod metrics;
mod recurrences;
pub mod shipped;
mod sign_in_proxy;
mod systemd;
mod topology;
