//! The broker's management API. Only `check --fix --yes` sends anything but GET.

mod consumers;
pub mod queue;
pub mod roles;
pub mod routes;
pub mod topology;

use std::io::BufReader;
use std::time::Duration;

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::tls::{PemItem, RootCerts, parse_pem};
use url::Url;

use crate::check::PolicyChange;
use crate::config::BrokerConfig;
use crate::http;

/// The most that the broker allows.
const PAGE_SIZE: &str = "500";
const TIMEOUT: Duration = Duration::from_secs(30);

pub struct Management {
    agent: ureq::Agent,
    /// Each URL without its credentials, and the header that holds them.
    nodes: Vec<(Url, String)>,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot {verb} {url}: {cause}")]
pub struct ManagementError {
    verb: &'static str,
    url: String,
    cause: String,
}

impl ManagementError {
    fn is_not_found(&self) -> bool {
        self.cause.starts_with(ureq::http::StatusCode::NOT_FOUND.as_str())
    }
}

#[derive(Deserialize)]
struct Page<T> {
    items: Vec<T>,
    page_count: u32,
}

impl Management {
    /// `None` if the configuration has no `management_url`.
    pub fn new(broker: &BrokerConfig) -> Option<Self> {
        let roots = broker.ca_file.as_ref().map_or(RootCerts::PlatformVerifier, |file| {
            // An unreadable file trusts nobody, and the broker's login reports it.
            let pem = std::fs::read(file).unwrap_or_default();
            RootCerts::from(parse_pem(&pem).filter_map(|item| match item {
                Ok(PemItem::Certificate(certificate)) => Some(certificate),
                _ => None,
            }))
        });
        // Like AMQP, this goes straight to the broker.
        let agent = http::client::agent(roots, TIMEOUT).proxy(None).build().new_agent();
        let nodes: Vec<_> = broker.management_urls.iter().map(|url| node(url, broker)).collect();
        (!nodes.is_empty()).then_some(Management { agent, nodes })
    }

    /// Asks each node in turn for `/api/<kind>/<vhost>`.
    pub fn get<T: DeserializeOwned>(
        &self,
        kind: &str,
        vhost: Option<&str>,
        query: &[(&str, &str)],
    ) -> Result<T, ManagementError> {
        let path = Vec::from_iter([kind].into_iter().chain(vhost));
        self.get_at(&path, query)
    }

    fn get_at<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &[(&str, &str)],
    ) -> Result<T, ManagementError> {
        self.ask_nodes("read", path, |url, login| self.request(url, login, query))
    }

    pub fn put_policy(&self, policy: &PolicyChange) -> Result<(), ManagementError> {
        let PolicyChange { vhost, name, pattern, priority, definition, .. } = policy;
        let body = serde_json::json!({
            "pattern": pattern, "definition": definition, "priority": priority, "apply-to": "queues"
        });
        self.ask_nodes("set", &["policies", vhost, name], |url, login| {
            let response = self.agent.put(url).header("authorization", login).send_json(&body);
            let mut response = response.map_err(|error| http::client::describe(&error))?;
            let status = response.status();
            match status.as_u16() {
                200..300 => Ok(()),
                401 | 403 => Err(format!(
                    "{status}; put a user with the `policymaker` tag in broker.management_url"
                )),
                _ => {
                    let refusal: serde_json::Value =
                        response.body_mut().read_json().unwrap_or_default();
                    Err(format!("{status}: {}", refusal["reason"].as_str().unwrap_or("no reason")))
                }
            }
        })
    }

    /// Gives `ask` the URL of `path` and the login of each node in turn, until one answers.
    fn ask_nodes<T>(
        &self,
        verb: &'static str,
        path: &[&str],
        ask: impl Fn(&str, &str) -> Result<T, String>,
    ) -> Result<T, ManagementError> {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-');
        let path = path.iter().map(|part| utf8_percent_encode(part, ESCAPED)).join("/");
        let ask = |(base, login): &(Url, String)| {
            let base = base.as_str().trim_end_matches('/').trim_end_matches("/api");
            let url = format!("{base}/api/{path}");
            ask(&url, login).map_err(|cause| ManagementError { verb, url, cause })
        };
        let first = ask(&self.nodes[0]);
        self.nodes[1..].iter().fold(first, |answer, node| answer.or_else(|_| ask(node)))
    }

    /// Every page as one.
    pub fn get_paged<T: DeserializeOwned>(
        &self,
        kind: &str,
        vhost: &str,
        query: &[(&str, &str)],
    ) -> Result<Vec<T>, ManagementError> {
        let mut items = Vec::new();
        for number in 1.. {
            let paging =
                [("page", &*number.to_string()), ("page_size", PAGE_SIZE), ("sort", "name")];
            let page: Page<T> = self.get(kind, Some(vhost), &[&paging, query].concat())?;
            items.extend(page.items);
            if number >= page.page_count {
                break;
            }
        }
        Ok(items)
    }

    fn request<T: DeserializeOwned>(
        &self,
        url: &str,
        login: &str,
        query: &[(&str, &str)],
    ) -> Result<T, String> {
        let request = self.agent.get(url).query_pairs(query.iter().copied());
        let response = request.header("authorization", login).call();
        let response = response.map_err(|error| http::client::describe(&error))?;
        let advice = match response.status().as_u16() {
            200 => {
                let body = BufReader::new(response.into_body().into_reader());
                return serde_json::from_reader(body)
                    .map_err(|error| format!("the answer is not the management API's: {error}"));
            }
            401 | 403 => "the user needs its right password, the `monitoring` tag and this vhost",
            404 => "is the vhost there, and is broker.management_url right?",
            _ => "is broker.management_url right?",
        };
        Err(format!("{}; {advice}", response.status()))
    }
}

/// The URL's own user, if it has one, else the broker's.
fn node(url: &Url, broker: &BrokerConfig) -> (Url, String) {
    let amqp = &broker.urls[0].authority.userinfo;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy();
    let user = Some(url.username()).filter(|user| !user.is_empty());
    let user = user.map_or(amqp.username.as_str().into(), decode);
    let password = url.password().map_or(amqp.password.as_str().into(), decode);
    let login = base64_simd::STANDARD.encode_to_string(format!("{user}:{password}"));

    let mut bare = url.clone();
    let _ = (bare.set_username(""), bare.set_password(None));
    bare.set_query(None);
    bare.set_fragment(None);
    (bare, format!("Basic {login}"))
}
