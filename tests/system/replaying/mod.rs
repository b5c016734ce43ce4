//! `replay` and `dismiss`, and the journal that records them.

mod accounting;
mod chains;
mod copies;
mod exactness;
mod indexed;
mod interruptions;
mod journal;
mod pacing;
mod refusals;
mod repairs;
mod retrying;
mod routing;
pub mod scene;
mod uncertainty;
