//! Writes a batch again with its tombstones, and destroys what held the erased records.

use itertools::Itertools;

use crate::archive::journal::Journal;
use crate::archive::keys::{self, BatchKey};
use crate::archive::tombstone::{self, Erased, Rewritten};
use crate::archive::{Archive, ReadError, batch};
use crate::store::{Content, Version};

/// Does what is left to do for the batch with the name of `key`, and returns what went wrong.
pub fn rewrite(archive: &Archive, journal: &Journal, key: &BatchKey) -> Vec<ReadError> {
    let replaced = replace(archive, journal, key).and_then(|(blobs, mut old)| {
        // Blobs go first: once one object of the batch is left, nothing says that there is more to do.
        for blob in blobs.iter().filter(|blob| blob.starts_with(keys::BLOBS)) {
            let versions: Vec<_> = archive.store.versions(blob).try_collect()?;
            old.splice(..0, versions.into_iter().filter(|it| it.object.key == *blob));
        }
        Ok(old)
    });
    match replaced {
        Ok(old) => old.iter().filter_map(|it| archive.store.destroy(it).err()).map_into().collect(),
        Err(error) => vec![error],
    }
}

/// Returns the blobs of the erased records, and the versions that the new object replaces.
fn replace(
    archive: &Archive,
    journal: &Journal,
    key: &BatchKey,
) -> Result<(Vec<String>, Vec<Version>), ReadError> {
    let prefix = format!("{}{}{}-", keys::MESSAGES, key.partition(), key.name);
    let mut versions: Vec<_> = archive.store.versions(&prefix).try_collect()?;
    // The oldest is the likeliest to be whole, and every source gives the same lines.
    versions.sort_by_key(|version| version.object.modified);
    let current = versions.iter().filter(|version| version.is_current);
    let current = current.filter_map(|version| BatchKey::parse(&version.object.key)).collect_vec();
    let mut attempts = current.iter().map(|key| with_tombstones(archive, journal, key));
    let Some(first) = attempts.next() else {
        return match versions.iter().all(|_| key.name.time() < archive.expired_before()) {
            true => Ok((Vec::new(), versions)),
            false => {
                Err(archive.damaged(&prefix, "it was deleted, and an older version of it is left"))
            }
        };
    };
    let new = first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))?;
    let path = new.key.to_string();
    if !current.contains(&new.key) || archive.store.read(&path, None)? != new.packed {
        archive.store.put(&path, Content::Bytes(&new.packed))?;
    }
    // A stray, such as a copy that somebody made, is for a person to look at.
    versions.retain(|it| it.object.key != path && BatchKey::parse(&it.object.key).is_some());
    Ok((new.blobs, versions))
}

pub fn with_tombstones(
    archive: &Archive,
    journal: &Journal,
    key: &BatchKey,
) -> Result<Rewritten, ReadError> {
    let damaged = |cause: String| archive.damaged(&key.to_string(), cause);
    let packed = archive.store.read(&key.to_string(), None)?;
    batch::check(key, &packed).map_err(damaged)?;
    let erasure = |id| {
        let act = journal.erased().contains(id).then(|| journal.erasure_of(id))??;
        Some(Erased { act: act.id, by: act.by.clone(), at: act.at, blobs: Vec::new() })
    };
    let new =
        tombstone::rewrite(key, packed, erasure).map_err(|error| damaged(error.to_string()))?;
    // It is about to be the last copy of the other records.
    batch::for_each(&new.key, new.packed.clone(), drop).map_err(damaged)?;
    Ok(new)
}
