//! Indexes: derived data that makes searches quick (docs/indexes.md).
//!
//! An index object, a *segment*, covers the batches of one queue in a span of time. It is never
//! changed, and it is made of *blocks*, each a run of whole batches that is read on its own. A
//! *closed* segment stands in for a listing of its span. Any other is checked against a listing.

mod block;
mod building;
mod catalog;
mod cause;
mod closing;
mod contents;
mod erasing;
mod grouping;
mod indexer;
mod name;
mod queue_indexes;
mod section;
mod segment;
mod summary;

pub use block::{Block, BlockBuilder, Member};
pub use catalog::{Catalog, Checked, Window};
pub use cause::Cause;
pub use closing::{closed_before, mark_if_late};
pub use erasing::holding_erased;
pub use indexer::{Indexer, Tally};
pub use name::INDEX;
pub use queue_indexes::QueueIndexes;
pub use summary::Summary;
