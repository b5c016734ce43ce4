//! Decides whether a request comes from the person who started the console.
//!
//! The token travels in a header that only our own page can set. A cookie would not do: browsers
//! send it to every other port of the same host.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use sha2::{Digest, Sha256};
use url::{Host, Url};

use super::http::{Asked, Refusal};

pub struct Guard {
    token: String,
    hosts: Vec<String>,
}

impl Guard {
    pub fn new(mut hosts: Vec<String>) -> anyhow::Result<Self> {
        let mut secret = [0; 24];
        getrandom::fill(&mut secret).map_err(|it| anyhow::anyhow!("cannot make a token: {it}"))?;
        hosts.push("localhost".to_owned());
        Ok(Guard { token: hex::encode(secret), hosts })
    }

    /// The token is in the fragment, which reaches no proxy and no log.
    pub fn link(&self, mut address: SocketAddr) -> String {
        if address.ip().is_unspecified() {
            address.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
        }
        format!("http://{address}/#token={}", self.token)
    }

    /// Another site can point its own name at this machine, but cannot be known by our address.
    /// The port is free, because a tunnel may change it.
    pub fn check_sender(&self, asked: &Asked) -> Result<(), Refusal> {
        let host = asked.header("Host").unwrap_or_default();
        let is_ours = Url::parse(&format!("http://{host}")).is_ok_and(|url| match url.host() {
            Some(Host::Domain(name)) => self.hosts.iter().any(|it| it.eq_ignore_ascii_case(name)),
            address => address.is_some(),
        });
        if !is_ours {
            let advice = "the console does not go by that host name; --allow-host adds one";
            return Err(Refusal::new(403, advice));
        }
        if asked.has_other_origin() { Err(Refusal::of_other_site()) } else { Ok(()) }
    }

    /// It compares hashes, so that its time says nothing about the token.
    pub fn check_token(&self, asked: &Asked) -> Result<(), Refusal> {
        let given = asked.header("Authorization").and_then(|value| value.strip_prefix("Bearer "));
        match Sha256::digest(given.unwrap_or_default()) == Sha256::digest(&self.token) {
            true => Ok(()),
            false => {
                let why = "this needs the token in the link that `dlq-sink ui` printed";
                Err(Refusal { status: 401, ..Refusal::of_field("token", "", why) })
            }
        }
    }
}
