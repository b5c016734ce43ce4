//! Applies a search's filter to what no listing shows.

use std::io::{self, BufRead};

use super::criteria::Criteria;
use crate::archive::journal::Journal;
use crate::archive::keys::QueuePath;
use crate::archive::record::Record;
use crate::archive::{Archive, ReadError};

#[derive(Clone, Copy)]
pub struct Matcher<'a> {
    pub(super) archive: &'a Archive,
    pub(super) criteria: &'a Criteria,
}

impl Matcher<'_> {
    pub fn may_be_in(&self, queue: &QueuePath) -> bool {
        self.criteria.may_be_in(queue)
    }

    /// For a record such as one in an older version of a batch.
    pub fn matches(&self, record: &Record, journal: &Journal) -> Result<bool, ReadError> {
        let content = self.criteria.content.as_ref();
        Ok(!record.is_erased()
            && self.criteria.admits_record(record, journal)
            && content
                .map_or(Ok(true), |test| test.apply(self.archive, record).map(|it| it.passes))?)
    }

    /// Whether TEXT is in bytes that belong to no record. `open` gives them from the start.
    pub fn has_text_in<R: BufRead>(&self, open: impl Fn() -> io::Result<R>) -> io::Result<bool> {
        self.criteria.content.as_ref().map_or(Ok(false), |test| test.has_text_in(open))
    }
}
