//! Tells the daemon whether a source can be reached, where only its replies show that.

use super::AnyFlow;
use crate::drain::{Core, Notice, Status};
use crate::message::SourceKind;

/// Why a request about a queue failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    Unreachable,
    /// The queue or topic is missing, or a permission is.
    Unavailable,
}

pub struct Reachability {
    source: SourceKind,
    section: String,
    address: String,
    /// The requests in a row that did not reach it; `None` before the first.
    failures: Option<u32>,
}

impl Trouble {
    pub fn status(self) -> Status {
        match self {
            Trouble::Unreachable => Status::WaitingForBroker,
            Trouble::Unavailable => Status::Unavailable,
        }
    }
}

impl Reachability {
    pub fn new(source: SourceKind, section: &str, address: String) -> Self {
        Reachability { source, section: section.to_owned(), address, failures: None }
    }

    /// Takes in how a request went. Returns whether it is the first of a run that reach the source.
    pub fn note(&mut self, error: Option<&str>, core: &mut Core<AnyFlow>) -> bool {
        let (source, vhost, address) = (self.source, &self.section, &self.address);
        let failures = error.map_or(0, |_| self.failures.unwrap_or(0) + 1);
        let is_back = self.failures.replace(failures) != Some(0) && failures == 0;
        if let Some(error) = error {
            core.notify(Notice::Disconnected { source, vhost, address, error, failures });
        } else if is_back {
            core.notify(Notice::Connected { source, vhost });
        }
        is_back
    }
}
