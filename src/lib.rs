//! Drains the dead letters of RabbitMQ, Kafka and SQS into an archive, and searches and replays that archive.
//!
//! The command line is the stable interface; this library serves it, its tests and its benchmarks.
//! docs/development.md is a tour of the modules.

mod allocator;

pub mod archive;
pub mod audit;
mod backoff;
pub mod check;
pub mod cli;
pub mod config;
pub mod drain;
pub mod erase;
mod http;
mod jq;
pub mod message;
pub mod parallel;
mod recent;
pub mod replay;
pub mod report;
pub mod search;
pub mod service;
pub mod shell;
pub mod show;
pub mod source;
mod state_file;
pub mod store;
pub mod ui;
pub mod verify;
