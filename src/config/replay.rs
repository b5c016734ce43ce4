//! The `[replay]` section.

use serde::Deserialize;

use super::values;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [replay] section")]
pub struct ReplayConfig {
    #[serde(deserialize_with = "values::number::<_, 1, 1000>")]
    pub max_rounds: u32,
}

impl Default for ReplayConfig {
    fn default() -> Self {
        ReplayConfig { max_rounds: 3 }
    }
}
