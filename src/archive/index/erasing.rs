//! Takes the copies of erased and of deleted messages out of a queue's indexes, and keeps the rest of them.

use itertools::Itertools;

use super::closing::Mark;
use super::grouping::Job;
use super::name::{Found, INDEX, SegmentKey, State, digest, recognise};
use super::{Indexer, segment};
use crate::archive::journal::IdSet;
use crate::archive::keys::{self, QueuePath};
use crate::archive::listing::Listed;
use crate::archive::{Archive, ReadError};
use crate::store::Object;

/// What an object among a queue's indexes holds of erased messages.
enum Holds {
    /// With its key, if it is a segment.
    Nothing(Option<SegmentKey>),
    Copies(SegmentKey),
    /// It is damaged, or of another release.
    Unknown,
}

impl Indexer<'_> {
    /// Call it once the batches are rewritten. It goes on after an error, and returns them all.
    pub fn remove_erased(&self, queue: &QueuePath, erased: &IdSet) -> Vec<ReadError> {
        let store = &self.archive.store;
        let versions: Vec<_> = match store.versions(&format!("{INDEX}{}", queue.as_str())).collect()
        {
            Ok(versions) => versions,
            Err(error) => return vec![error.into()],
        };
        let errors = versions.iter().filter_map(|version| {
            let holds =
                version.is_current.then(|| holds(self.archive, queue, &version.object, erased));
            let (key, must_go) = match holds {
                Some(Holds::Nothing(key)) => (Some(key?), false),
                Some(Holds::Copies(key)) => (Some(key), true),
                Some(Holds::Unknown) | None => (None, true),
            };
            // Without its successor, searches are only slower until the next sweep.
            if key.is_some_and(|key| matches!(self.rebuild(&key, must_go), Ok(false))) {
                return None;
            }
            store.destroy(version).err()
        });
        errors.map(ReadError::from).collect()
    }

    /// Returns whether the segment is to go. That includes one with a copy of a batch that is gone,
    /// since no search looks at such a copy.
    fn rebuild(&self, key: &SegmentKey, must_go: bool) -> Result<bool, ReadError> {
        let objects = self.archive.objects_in(&key.queue, key.span.clone());
        let (batches, strays): (Vec<_>, Vec<_>) =
            objects.process_results(|objects| objects.map(Listed::parse).partition_result())?;
        if !must_go && digest(&batches) == key.digest {
            return Ok(false);
        }
        let (span, is_closed) = (key.span.clone(), key.state == State::Closed);
        let job =
            Job { span, is_closed, has_strays: !strays.is_empty(), merged: Vec::new(), batches };
        self.build(&key.queue, &job, &[key]).map(|_| true)
    }
}

/// The keys of the indexes that still hold one of the `erased`.
pub fn holding_erased(archive: &Archive, erased: &IdSet) -> Result<Vec<String>, ReadError> {
    let mut keys = Vec::new();
    if !erased.is_empty() {
        for object in archive.store.list(crate::store::Listing::all(INDEX))?.objects {
            if let Some((queue, _)) = QueuePath::split(&object.key[INDEX.len()..])
                && let Holds::Copies(_) = holds(archive, &queue, &object, erased)
            {
                keys.push(object.key);
            }
        }
    }
    Ok(keys)
}

fn holds(archive: &Archive, queue: &QueuePath, object: &Object, erased: &IdSet) -> Holds {
    let Some(Found::Current(key)) = recognise(queue, object) else {
        let is_mark = Mark::parse(keys::file_name(&object.key), object).is_some();
        return if is_mark { Holds::Nothing(None) } else { Holds::Unknown };
    };
    if !erased
        .batches()
        .any(|name| key.span.contains(&name.millis()) && name.may_be_in(queue.as_str()))
    {
        return Holds::Nothing(Some(key));
    }
    match segment::blocks(archive, &key, false) {
        Ok(blocks) if blocks.iter().any(|block| block.holds_any(erased)) => Holds::Copies(key),
        Ok(_) => Holds::Nothing(Some(key)),
        Err(_) => Holds::Unknown,
    }
}
