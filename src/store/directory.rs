//! An archive in a directory. A write is on the disk, name and all, before it returns.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Backend, Content, Download, ErrorKind, Fault, Listing, Object, Page, VersionPage};

/// Unfinished writes wait here, where no reader's glob finds them.
const STAGING: &str = ".staging";
/// Far longer than any write takes, so such a file was left by a crash.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// Payloads hold personal data: the owner's group may read them, and nobody else.
const FILE_MODE: u32 = 0o640;
const FOLDER_MODE: u32 = 0o750;

pub struct Directory {
    root: PathBuf,
    swept: std::sync::Once,
}

impl Directory {
    pub fn new(root: &Path) -> Self {
        Directory { root: root.to_owned(), swept: std::sync::Once::new() }
    }

    /// Keys also come from records, which must not lead a reader out of the archive.
    fn path(&self, key: &str) -> io::Result<PathBuf> {
        if key.starts_with('/') || key.split('/').any(|part| part == "..") {
            return Err(io::Error::other("the key leads out of the archive"));
        }
        Ok(self.root.join(key))
    }

    fn write(&self, key: &str, content: Content) -> io::Result<()> {
        let path = self.path(key)?;
        let staging = self.root.join(STAGING);
        let folder = path.parent().unwrap_or(&self.root);
        create_durably(&staging)?;
        self.swept.call_once(|| sweep(&staging));
        let mut file = tempfile::Builder::new()
            .permissions(fs::Permissions::from_mode(FILE_MODE))
            .tempfile_in(&staging)?;
        match content {
            Content::Bytes(bytes) => file.write_all(bytes)?,
            Content::File(source) => drop(io::copy(&mut File::open(source)?, file.as_file_mut())?),
        }
        file.as_file().sync_all()?;
        create_durably(folder)?;
        file.persist(&path)?;
        // Another writer may have created one of these folders and not yet synced its name.
        let mut folders = folder.ancestors().take_while(|folder| folder.starts_with(&self.root));
        folders.try_for_each(sync_folder)
    }

    /// In key order. It stops once `page` is full or past the listing's end.
    fn walk(&self, folder: &str, listing: Listing, page: &mut Page) -> io::Result<()> {
        let after = listing.resume.or(listing.after).unwrap_or_default();
        for key in self.entries(folder, listing.prefix)? {
            if page.resume.is_some() || listing.before.is_some_and(|end| *key >= *end) {
                break;
            }
            if key.ends_with('/') && listing.shallow {
                page.folders.push(key);
            } else if key.ends_with('/') {
                if *key > *after || after.starts_with(&key) {
                    self.walk(&key, listing, page)?;
                }
            } else if listing.limit.is_some_and(|limit| page.objects.len() == usize::from(limit)) {
                page.resume = page.objects.last().map(|last| last.key.clone());
            } else if *key > *after {
                let metadata = match fs::metadata(self.root.join(&key)) {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    metadata => metadata?,
                };
                let modified = metadata.modified()?.try_into().map_err(io::Error::other)?;
                page.objects.push(Object { key, size: metadata.len(), modified });
            }
        }
        Ok(())
    }

    /// The sorted keys in `folder` that start with `prefix`. Those of folders end in `/`.
    fn entries(&self, folder: &str, prefix: &str) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(self.path(folder)?) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.root.is_dir() => {
                return Ok(Vec::new());
            }
            entries => entries?,
        };
        let mut keys = Vec::new();
        for entry in entries {
            let entry = entry?;
            let key = format!("{folder}{}", entry.file_name().to_string_lossy());
            if key.starts_with(prefix) && key != STAGING {
                let is_file = entry.file_type().is_ok_and(|kind| kind.is_file());
                keys.push(if is_file || !entry.path().is_dir() { key } else { key + "/" });
            }
        }
        keys.sort_unstable();
        Ok(keys)
    }
}

impl Backend for Directory {
    fn put(&self, key: &str, content: Content) -> Result<(), Fault> {
        Ok(self.write(key, content)?)
    }

    fn test_write(&self, key: &str) -> Result<(), Fault> {
        for path in [self.path(key)?, self.root.join(STAGING)] {
            let folder = path.ancestors().find(|folder| folder.is_dir()).unwrap_or(&self.root);
            rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).map_err(io::Error::from)?;
        }
        Ok(())
    }

    fn get(
        &self,
        key: &str,
        _: Option<&str>,
        range: Option<Range<u64>>,
    ) -> Result<Download, Fault> {
        let mut file = File::open(self.path(key)?)?;
        let Some(range) = range else { return Ok(Box::new(file)) };
        file.seek(SeekFrom::Start(range.start))?;
        Ok(Box::new(file.take(range.end - range.start)))
    }

    fn list(&self, listing: Listing) -> Result<Page, Fault> {
        let folder = &listing.prefix[..listing.prefix.rfind('/').map_or(0, |slash| slash + 1)];
        let mut page = Page::default();
        self.walk(folder, listing, &mut page)?;

        Ok(page)
    }

    fn list_versions(&self, listing: Listing, _: Option<&str>) -> Result<VersionPage, Fault> {
        self.list(listing).map(VersionPage::unversioned)
    }

    fn delete(&self, key: &str, _: Option<&str>) -> Result<(), Fault> {
        match fs::remove_file(self.path(key)?) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }

    fn locate(&self, key: &str) -> String {
        self.root.join(key).display().to_string()
    }

    fn now(&self) -> jiff::Timestamp {
        jiff::Timestamp::now()
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            io::ErrorKind::NotFound => ErrorKind::NotFound,
            io::ErrorKind::FileTooLarge => ErrorKind::TooLarge,
            _ => ErrorKind::Refused,
        };
        Fault { kind, cause: error.to_string() }
    }
}

fn create_durably(folder: &Path) -> io::Result<()> {
    if folder.is_dir() {
        return Ok(());
    }
    let parent = folder.parent().ok_or(io::ErrorKind::NotFound)?;
    create_durably(parent)?;
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(folder)?;
    sync_folder(parent)
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn sweep(staging: &Path) {
    for entry in fs::read_dir(staging).into_iter().flatten().flatten() {
        let age = entry.metadata().and_then(|file| file.modified()).map(|time| time.elapsed());
        if matches!(age, Ok(Ok(age)) if age > ABANDONED_AFTER) {
            let _ = fs::remove_file(entry.path());
        }
    }
}
