//! Indexes: derived data that makes searches quick (docs/indexes.md).

mod cause;

pub use cause::Cause;
