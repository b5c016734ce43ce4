//! An OpenID Connect provider, and oauth2-proxy on the shipped `config/oauth2-proxy.cfg`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::install::{node_project, project, tool};
use crate::process::{Process, Scratch, free_port};

const CLIENT_SECRET: &str = "testsecret";
const COOKIE_SECRET: &str = "0123456789abcdef0123456789abcdef";

/// `tests/sign-in/provider.mjs`. Its ID tokens are signed with RS256, and last five minutes.
pub struct Provider {
    port: u16,
    _server: Process,
    _home: Scratch,
}

impl Provider {
    /// The recipe's `client_id`.
    pub const AUDIENCE: &str = "dlq-sink";

    /// `people` are emails, each with its groups.
    pub fn start(people: &[(&str, &[&str])]) -> Self {
        static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| node_project("sign-in"));
        let (home, port) = (Scratch::new(), free_port());
        let people = Value::from_iter(people.iter().map(|&(email, groups)| (email, json!(groups))));
        let mut node = tool("node", "nodejs");
        node.arg(FOLDER.join("provider.mjs"));
        node.args([&port.to_string(), Self::AUDIENCE, CLIENT_SECRET, &people.to_string()]);
        let _server = Process::serve(&mut node, &home.join("output.log"), port);
        Provider { port, _server, _home: home }
    }

    pub fn issuer(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Signs with a new key from now on. The last one stays published until the next rotation.
    pub fn rotate_keys(&self) {
        let url = format!("{}/rotate-keys", self.issuer());
        assert_eq!(agent().post(url).send_empty().unwrap().status(), 200);
    }
}

pub struct SignInProxy {
    /// `http://127.0.0.1:port`
    pub url: String,
    _server: Process,
    home: Scratch,
}

impl SignInProxy {
    /// Only addresses and secrets differ from the recipe: browsers take its secure cookie from loopback.
    pub fn start(provider: &Provider, upstream_port: u16) -> Self {
        let (home, port) = (Scratch::new(), free_port());
        let url = format!("http://127.0.0.1:{port}");
        let mut command = tool("oauth2-proxy", "oauth2-proxy=7.15.1");
        command
            .arg("--config")
            .arg(project().join("config/oauth2-proxy.cfg"))
            .arg(format!("--http-address=127.0.0.1:{port}"))
            .arg(format!("--redirect-url={url}/oauth2/callback"))
            .arg(format!("--upstream=http://127.0.0.1:{upstream_port}/"))
            .arg(format!("--oidc-issuer-url={}", provider.issuer()))
            .env("OAUTH2_PROXY_CLIENT_SECRET", CLIENT_SECRET)
            .env("OAUTH2_PROXY_COOKIE_SECRET", COOKIE_SECRET);
        let _server = Process::serve(&mut command, &home.join("output.log"), port);
        SignInProxy { url, _server, home }
    }

    /// Signs in without a browser. Returns the value of the `Cookie` header for that session.
    pub fn sign_in(&self, email: &str) -> String {
        let mut cookies = BTreeMap::<String, String>::new();
        let mut url = format!("{}/oauth2/start", self.url);
        loop {
            let header = Vec::from_iter(cookies.values().map(String::as_str)).join("; ");
            if url == "/" {
                return header;
            }
            let response = match url.contains("/interaction/") {
                true => agent().post(&url).header("Cookie", header).send_form([("email", email)]),
                false => agent().get(&url).header("Cookie", header).call(),
            };
            let response = response.unwrap();
            for line in response.headers().get_all("set-cookie") {
                let cookie = line.to_str().unwrap().split(';').next().unwrap();
                match cookie.split_once('=').unwrap() {
                    (name, "") => cookies.remove(name),
                    (name, _) => cookies.insert(name.to_owned(), cookie.to_owned()),
                };
            }
            let Some(next) = response.headers().get("location") else {
                panic!("{email} got {} at {url}\n{}", response.status(), self.log());
            };
            url = match next.to_str().unwrap() {
                path if path.starts_with("/interaction/") => {
                    format!("{}{path}", url.split("/auth").next().unwrap())
                }
                other => other.to_owned(),
            };
        }
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.home.join("output.log")).unwrap()
    }
}

fn agent() -> ureq::Agent {
    let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
    config.http_status_as_error(false).build().new_agent()
}
