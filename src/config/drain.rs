//! The `[drain]` section.

use std::env::var_os;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};

use super::values;
use crate::message::wire::MAX_SHORT_BYTES;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [drain] section")]
pub struct DrainConfig {
    #[serde(deserialize_with = "queues")]
    pub queues: Vec<String>,
    spool_dir: Option<PathBuf>,
    #[serde(default = "default_max_spool_bytes")]
    #[serde(deserialize_with = "values::bytes::<_, { 16 << 20 }, { 1 << 50 }>")]
    pub max_spool_bytes: u64,
    #[serde(default = "default_max_batch_bytes")]
    #[serde(deserialize_with = "values::bytes::<_, 1024, { 4 << 20 }>")]
    pub max_batch_bytes: u64,
    #[serde(default = "default_max_batch_age")]
    #[serde(deserialize_with = "values::duration::<_, 1, 60_000>")]
    pub max_batch_age: Duration,
    #[serde(default = "default_delivery_limit", deserialize_with = "values::number::<_, 1, 7>")]
    pub delivery_limit: u32,
}

fn default_max_spool_bytes() -> u64 {
    2 << 30
}

fn default_max_batch_bytes() -> u64 {
    2 << 20
}

fn default_max_batch_age() -> Duration {
    Duration::from_secs(2)
}

fn default_delivery_limit() -> u32 {
    5
}

fn queues<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let mut queues = values::strings(input)?;
    if queues.iter().any(|name| !(1..=MAX_SHORT_BYTES).contains(&name.len())) {
        return Err(Error::custom("a queue's name has 1 to 255 bytes; correct it"));
    }
    queues.sort();
    queues.dedup();
    Ok(queues)
}

impl DrainConfig {
    pub(super) fn settle(&mut self, base: &Path) {
        self.spool_dir = self.spool_dir.take().map(|dir| base.join(dir));
    }

    /// The configured directory, else systemd's state directory, else the user's.
    pub fn spool_dir(&self, environment: &str) -> Result<PathBuf, &'static str> {
        let systemd = || std::env::split_paths(&var_os("STATE_DIRECTORY")?).next();
        let user = || {
            let state = var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
            let state = state.or_else(|| Some(std::env::home_dir()?.join(".local/state")))?;
            Some(state.join("dlq-sink").join(environment))
        };
        (self.spool_dir.clone().or_else(systemd).or_else(user))
            .ok_or("drain.spool_dir has no default without a home directory; set it")
    }
}
