//! Small things that the daemon remembers across restarts. Losing one loses no message.

use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn load<T: DeserializeOwned + Default>(file: &Path) -> T {
    serde_json::from_slice(&std::fs::read(file).unwrap_or_default()).unwrap_or_default()
}

pub fn save(file: &Path, value: &impl Serialize) {
    let write = || {
        let draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(file))?;
        std::fs::write(&draft, serde_json::to_vec(value)?)?;
        draft.persist(file).map(drop).map_err(std::io::Error::from)
    };
    if let Err(error) = write() {
        tracing::warn!(?file, error = error.to_string(), "cannot save this; a restart forgets it");
    }
}
