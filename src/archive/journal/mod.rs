//! The record of replays and dismissals.
