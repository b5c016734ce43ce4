//! The older versions that a versioned bucket keeps of what was overwritten or deleted.

use itertools::Itertools;

use super::{Download, Listing, Object, Store, StoreError};

/// In a store without versions, each object is its own and only version.
#[derive(Clone, Debug)]
pub struct Version {
    pub object: Object,
    pub id: Option<String>,
    /// It is what a plain read of its key gives.
    pub is_current: bool,
}

#[derive(Debug, Default)]
pub struct VersionPage {
    /// In key order, without delete markers.
    pub versions: Vec<Version>,
    pub folders: Vec<String>,
    /// The key and the version after which the next page starts.
    pub resume: Option<(String, Option<String>)>,
}

impl VersionPage {
    pub(super) fn unversioned(page: super::Page) -> Self {
        let resume = page.resume.and(page.objects.last()).map(|last| (last.key.clone(), None));
        let only = |object| Version { object, id: None, is_current: true };
        VersionPage {
            versions: page.objects.into_iter().map(only).collect(),
            folders: page.folders,
            resume,
        }
    }
}

impl Store {
    /// Streams every version under `prefix`.
    pub fn versions<'a>(
        &'a self,
        prefix: &'a str,
    ) -> impl Iterator<Item = Result<Version, StoreError>> + 'a {
        self.version_pages(Listing::all(prefix)).map_ok(|page| page.versions).flatten_ok()
    }

    /// The folders one level below `prefix`, with those that hold only older versions.
    pub fn folders_with_versions(&self, prefix: &str) -> Result<Vec<String>, StoreError> {
        self.version_pages(Listing::shallow(prefix))
            .map_ok(|page| page.folders)
            .flatten_ok()
            .collect()
    }

    pub fn open_version(
        &self,
        Version { object, id, .. }: &Version,
    ) -> Result<Download, StoreError> {
        self.retry("read", &object.key, || self.0.get(&object.key, id.as_deref(), None))
    }

    pub fn read_version(&self, version: &Version) -> Result<Vec<u8>, StoreError> {
        self.download(&version.object.key, version.id.as_deref(), None)
    }

    /// For good. Where that is refused, as by Object Lock, it still hides the object from readers.
    pub fn destroy(&self, Version { object, id, is_current }: &Version) -> Result<(), StoreError> {
        let destroyed =
            self.retry("delete", &object.key, || self.0.delete(&object.key, id.as_deref()));
        destroyed.inspect_err(|_| drop(is_current.then(|| self.delete(&object.key))))
    }

    fn version_pages<'a>(
        &'a self,
        listing: Listing<'a>,
    ) -> impl Iterator<Item = Result<VersionPage, StoreError>> + 'a {
        let mut next: Option<Option<(String, Option<String>)>> = Some(None);
        std::iter::from_fn(move || {
            let (key, version) = next.take()?.unzip();
            let listing = Listing { after: key.as_deref(), ..listing };
            let list =
                || self.0.list_versions(listing, version.as_ref().and_then(Option::as_deref));
            Some(
                self.retry("list", listing.prefix, list)
                    .inspect(|page| next = page.resume.clone().map(Some)),
            )
        })
    }
}
