//! The `[metrics]` and `[check]` sections.

use std::net::SocketAddr;
use std::time::Duration;

use serde::Deserialize;

use super::{Patterns, values};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [metrics] section")]
pub struct MetricsConfig {
    #[serde(deserialize_with = "values::address")]
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::duration::<_, 100, 86_400_000>")]
    pub count_interval: Duration,
}

impl Default for MetricsConfig {
    fn default() -> Self {
        MetricsConfig { listen: None, count_interval: Duration::from_secs(300) }
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [check] section")]
pub struct CheckConfig {
    pub ignore: Patterns,
    #[serde(deserialize_with = "values::duration::<_, 100, 86_400_000>")]
    pub interval: Duration,
}

impl Default for CheckConfig {
    fn default() -> Self {
        CheckConfig { ignore: Patterns::default(), interval: Duration::from_secs(300) }
    }
}
