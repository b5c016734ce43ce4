//! The `[metrics]`, `[console]` and `[check]` sections.

use std::net::SocketAddr;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer};
use url::Url;

use super::{Patterns, values};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [metrics] section")]
pub struct MetricsConfig {
    #[serde(deserialize_with = "address")]
    pub listen: Option<SocketAddr>,
    #[serde(deserialize_with = "values::duration::<_, 100, 86_400_000>")]
    pub count_interval: Duration,
}

impl Default for MetricsConfig {
    fn default() -> Self {
        MetricsConfig { listen: None, count_interval: Duration::from_secs(300) }
    }
}

fn address<'de, D: Deserializer<'de>>(input: D) -> Result<Option<SocketAddr>, D::Error> {
    let text = String::deserialize(input).unwrap_or_default().replace("localhost:", "127.0.0.1:");
    let advice = "write an IP address and a port, such as \"127.0.0.1:9419\" or \"0.0.0.0:9419\"";
    text.parse().map(Some).map_err(|_| Error::custom(advice))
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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [console] section")]
pub struct ConsoleConfig {
    #[serde(deserialize_with = "console_url")]
    pub url: Option<Url>,
}

/// Every alert repeats it, so it must hold no secret.
fn console_url<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Url>, D::Error> {
    let url = values::http_url(&String::deserialize(input).unwrap_or_default());
    let is_bare = |url: &Url| {
        url.fragment().is_none() && url.query().is_none() && !url.authority().contains('@')
    };
    let advice = "write it as \"https://host:port\", with no token or password in it";
    url.filter(is_bare).map(Some).ok_or_else(|| Error::custom(advice))
}
