//! The `[console]` section, with `[console.sign_in]` and `[console.teams.NAME]`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;

use http::HeaderName;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use url::{Host, Url};

use super::{Patterns, values};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a [console] section")]
pub struct ConsoleConfig {
    #[serde(deserialize_with = "console_url")]
    pub url: Option<Url>,
    #[serde(deserialize_with = "values::address")]
    pub listen: Option<SocketAddr>,
    /// With it, the console is shared.
    pub sign_in: Option<SignInConfig>,
    #[serde(deserialize_with = "teams")]
    pub teams: Vec<Arc<Team>>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [console.sign_in] section")]
pub struct SignInConfig {
    #[serde(default = "authorization", deserialize_with = "header_name")]
    pub header: HeaderName,
    #[serde(deserialize_with = "word")]
    pub issuer: String,
    #[serde(deserialize_with = "words")]
    pub audience: Vec<String>,
    #[serde(default, deserialize_with = "jwks_url")]
    pub jwks_url: Option<Url>,
    pub name_claim: Option<String>,
    #[serde(default = "groups", deserialize_with = "word")]
    pub groups_claim: String,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [console.teams.NAME] section")]
pub struct Team {
    #[serde(skip)]
    pub name: String,
    #[serde(deserialize_with = "group_names")]
    pub groups: Vec<String>,
    #[serde(deserialize_with = "patterns")]
    pub queues: Patterns,
    /// Also the names of Kafka and SQS sections.
    #[serde(default = "any", deserialize_with = "patterns")]
    pub vhosts: Patterns,
    #[serde(default, deserialize_with = "rights")]
    pub may: BTreeSet<Right>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Right {
    Read,
    Replay,
    /// And reopen.
    Dismiss,
}

impl Right {
    pub const ALL: [Right; 3] = [Right::Read, Right::Replay, Right::Dismiss];

    pub fn name(self) -> &'static str {
        match self {
            Right::Read => "read",
            Right::Replay => "replay",
            Right::Dismiss => "dismiss",
        }
    }
}

impl Team {
    pub fn owns(&self, vhost: &str, queue: &str) -> bool {
        self.vhosts.matches(vhost) && self.queues.matches(queue)
    }

    pub fn owns_everything(&self) -> bool {
        [&self.vhosts, &self.queues].iter().all(|it| it.wildcards().any(|pattern| pattern == "*"))
    }
}

impl ConsoleConfig {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        match &self.sign_in {
            None if self.teams.is_empty() => Ok(()),
            None => {
                Err("[console.teams] limits nobody without [console.sign_in]; add that section")
            }
            Some(_) if self.teams.is_empty() => Err(
                "[console.sign_in] admits nobody without a team; add [console.teams.NAME] with groups and queues",
            ),
            Some(SignInConfig { jwks_url: None, issuer, .. }) if key_url(issuer).is_none() => Err(
                "console.sign_in.issuer: write the provider's \"https://…\" URL, or add jwks_url if the issuer is not one",
            ),
            Some(_) => Ok(()),
        }
    }
}

/// Whoever can change what it serves can sign in as anybody, so plain HTTP stays on this machine.
pub fn key_url(text: &str) -> Option<Url> {
    let is_local = |url: &Url| match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    };
    values::http_url(text)
        .filter(|url| (url.scheme() == "https" || is_local(url)) && !url.authority().contains('@'))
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

fn jwks_url<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Url>, D::Error> {
    let advice =
        "write it as \"https://host/path\", with no password in it; http is only for loopback";
    key_url(&word(input)?).map(Some).ok_or_else(|| Error::custom(advice))
}

fn authorization() -> HeaderName {
    http::header::AUTHORIZATION
}

fn groups() -> String {
    "groups".to_owned()
}

fn any() -> Patterns {
    Patterns::new(vec!["*".to_owned()]).expect("it is valid")
}

fn header_name<'de, D: Deserializer<'de>>(input: D) -> Result<HeaderName, D::Error> {
    let advice = "write the name of the header that holds the JWT, such as \"Authorization\"";
    word(input)?.parse().map_err(|_| Error::custom(advice))
}

fn trimmed<E: Error>(text: String) -> Result<String, E> {
    Some(text.trim().to_owned()).filter(|it| !it.is_empty()).ok_or(E::custom("it cannot be empty"))
}

fn word<'de, D: Deserializer<'de>>(input: D) -> Result<String, D::Error> {
    trimmed(String::deserialize(input)?)
}

fn words<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    values::strings(input)?.into_iter().map(trimmed).collect()
}

fn group_names<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<String>, D::Error> {
    let names = Some(words(input)?).filter(|names| !names.iter().any(|name| name.contains('*')));
    names.ok_or_else(|| Error::custom("a group takes no `*`; write out each name"))
}

fn patterns<'de, D: Deserializer<'de>>(input: D) -> Result<Patterns, D::Error> {
    Patterns::new(values::strings(input)?).map_err(Error::custom)
}

fn rights<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeSet<Right>, D::Error> {
    let right = |text: String| {
        let known = Right::ALL.into_iter().find(|it| it.name().eq_ignore_ascii_case(text.trim()));
        let advice = "is no right; list any of \"read\", \"replay\" and \"dismiss\"";
        known.ok_or_else(|| Error::custom(format!("{text:?} {advice}")))
    };
    values::any_strings(input)?.into_iter().map(right).collect()
}

fn teams<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Arc<Team>>, D::Error> {
    let named = |(name, team): (String, Team)| match values::is_label(&name) {
        true => Ok(Arc::new(Team { name, ..team })),
        false => Err(Error::custom(format!("for the name {name:?}, {}", values::LABEL_RULE))),
    };
    BTreeMap::deserialize(input)?.into_iter().map(named).collect()
}
