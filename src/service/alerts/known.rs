//! The failure signatures that have been announced, kept across restarts.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use crate::archive::keys::checksum;
use crate::message::signature::Signature;
use crate::state_file;

const FILE: &str = "signatures.json";
/// Beyond this, the half that was seen longest ago is forgotten.
pub const MAX_SIGNATURES: usize = 20_000;

/// A signature in one DLQ.
pub type Key = u64;

pub struct Known {
    file: PathBuf,
    seen: HashMap<Key, Seen>,
    clock: u64,
    is_saved: bool,
}

struct Seen {
    last_at: u64,
    announced: bool,
}

pub enum Novelty {
    New,
    Known,
}

pub fn key(vhost: &str, dlq: &str, signature: Signature) -> Key {
    Key::from_be_bytes(checksum(format!("{vhost}\0{dlq}\0{signature}").as_bytes()))
}

impl Known {
    pub fn load(spool_dir: &Path) -> Self {
        let file = spool_dir.join(FILE);
        let keys: Vec<Key> = state_file::load(&file);
        let seen =
            keys.iter().zip(0..).map(|(&key, last_at)| (key, Seen { last_at, announced: true }));
        Known { file, seen: seen.collect(), clock: keys.len() as u64, is_saved: true }
    }

    pub fn see(&mut self, key: Key) -> Novelty {
        self.clock += 1;
        if let Some(seen) = self.seen.get_mut(&key) {
            seen.last_at = self.clock;
            return Novelty::Known;
        }
        if self.seen.len() >= MAX_SIGNATURES {
            let mut times: Vec<_> = self.seen.values().map(|seen| seen.last_at).collect();
            let median = *times.select_nth_unstable(MAX_SIGNATURES / 2).1;
            self.seen.retain(|_, seen| seen.last_at >= median);
        }
        self.seen.insert(key, Seen { last_at: self.clock, announced: false });
        Novelty::New
    }

    /// Only from then on does a restart keep quiet about it.
    pub fn announced(&mut self, key: Key) {
        self.seen.entry(key).and_modify(|seen| seen.announced = true);
        self.is_saved = false;
    }

    /// The work of saving, to be done without the lock that the daemon needs.
    pub fn unsaved(&mut self) -> Option<impl FnOnce() + use<>> {
        if std::mem::replace(&mut self.is_saved, true) {
            return None;
        }
        let announced = self.seen.iter().filter(|(_, seen)| seen.announced);
        let mut keys: Vec<_> = announced.map(|(&key, seen)| (seen.last_at, key)).collect();
        let file = self.file.clone();
        Some(move || {
            keys.sort_unstable();
            state_file::save(&file, &Vec::from_iter(keys.into_iter().map(|(_, key)| key)));
        })
    }
}
