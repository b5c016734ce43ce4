//! The provider's public keys, which it may replace at any time.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{AlgorithmFamily, DecodingKey, Header};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::tls::RootCerts;
use url::Url;

use crate::config::{SignInConfig, key_url};
use crate::http::client;
use crate::recent::{Freshness, Recent};

/// A key that the provider withdraws works for at most this long.
const REFRESH_INTERVAL: Duration = Duration::from_secs(60);
/// However many tokens name an unknown key.
const LEAST_INTERVAL: Duration = Duration::from_secs(1);
/// While the provider does not answer, its last keys serve for this long.
const MAX_AGE: Duration = Duration::from_secs(60 * 60);
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REPLY_BYTES: u64 = 1 << 20;

pub struct Keys {
    issuer: String,
    jwks_url: Option<Url>,
    agent: ureq::Agent,
    known: Mutex<Option<(Instant, Arc<[Key]>)>>,
    /// When the last fetch ended.
    last_fetch: Mutex<Option<Instant>>,
    fetched: Recent<Result<(), String>>,
}

pub struct Key {
    jwk: Jwk,
    pub public: DecodingKey,
}

impl Key {
    /// `None` for one that verifies no signature, or is a shared secret.
    fn parse(json: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json).ok()?;
        let public = DecodingKey::from_jwk(&jwk).ok()?;
        let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
        (signs && public.family() != AlgorithmFamily::Hmac).then_some(Key { jwk, public })
    }

    pub fn may_have_signed(&self, header: &Header) -> bool {
        let common = &self.jwk.common;
        self.public.family() == header.alg.family()
            && (header.kid.is_none() || common.key_id.is_none() || header.kid == common.key_id)
            && common.key_algorithm.is_none_or(|it| it.to_string().parse() == Ok(header.alg))
    }
}

impl Keys {
    pub fn new(SignInConfig { issuer, jwks_url, .. }: &SignInConfig) -> Self {
        Keys {
            issuer: issuer.clone(),
            jwks_url: jwks_url.clone(),
            agent: client::agent(RootCerts::PlatformVerifier, TIMEOUT).build().new_agent(),
            known: Mutex::default(),
            last_fetch: Mutex::default(),
            fetched: Recent::default(),
        }
    }

    /// Never ends. `complain` hears when the provider's trouble begins or changes.
    pub fn keep_current(&self, complain: impl Fn(&str)) {
        let mut last = Ok(());
        loop {
            let fetched = self.refresh();
            if let Err(trouble) = &fetched
                && fetched != last
            {
                complain(trouble);
            }
            last = fetched;
            std::thread::sleep(REFRESH_INTERVAL);
        }
    }

    /// It never waits for the provider.
    pub fn known(&self) -> Arc<[Key]> {
        let known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let recent = known.as_ref().filter(|(fetched_at, _)| fetched_at.elapsed() < MAX_AGE);
        recent.map(|(_, keys)| keys.clone()).unwrap_or_default()
    }

    /// Those who ask at about the same time share one fetch.
    pub fn refresh(&self) -> Result<(), String> {
        self.fetched.get(Freshness::within(Duration::ZERO), || {
            let mut last = self.last_fetch.lock().unwrap_or_else(PoisonError::into_inner);
            std::thread::sleep(
                last.map_or(Duration::ZERO, |it| LEAST_INTERVAL.saturating_sub(it.elapsed())),
            );
            let keys = self.fetch();
            *last = Some(Instant::now());
            let keys =
                keys.map_err(|it| format!("cannot get the sign-in provider's keys: {it:#}"))?;
            *self.known.lock().unwrap_or_else(PoisonError::into_inner) =
                Some((Instant::now(), keys));
            Ok(())
        })
    }

    fn fetch(&self) -> anyhow::Result<Arc<[Key]>> {
        #[derive(Deserialize)]
        struct KeySet {
            keys: Vec<serde_json::Value>,
        }
        let url = self.jwks_url.clone().map_or_else(|| self.discover(), Ok)?;
        let KeySet { keys } = self.get(url.as_str(), "a set of keys (JWKS)")?;
        Ok(keys.into_iter().filter_map(Key::parse).collect())
    }

    fn discover(&self) -> anyhow::Result<Url> {
        #[derive(Deserialize)]
        struct Discovery {
            issuer: String,
            jwks_uri: String,
        }
        let url = format!("{}/.well-known/openid-configuration", self.issuer.trim_end_matches('/'));
        let Discovery { issuer, jwks_uri } = self.get(&url, "an OpenID Connect configuration")?;
        ensure!(
            issuer == self.issuer,
            "it calls itself {issuer:?}; make that console.sign_in.issuer"
        );
        key_url(&jwks_uri)
            .with_context(|| format!("it keeps them at {jwks_uri:?}, which is not https"))
    }

    fn get<T: DeserializeOwned>(&self, url: &str, expected: &str) -> anyhow::Result<T> {
        let place = url.split('?').next().unwrap_or_default();
        let reply = self.agent.get(url).call();
        let mut reply = reply.map_err(|error| anyhow!("{place}: {}", client::describe(&error)))?;
        ensure!(reply.status() == 200, "{place} answers {}", reply.status());
        let body = reply.body_mut().with_config().limit(MAX_REPLY_BYTES);
        body.read_json().map_err(|_| anyhow!("{place} does not answer with {expected}"))
    }
}
