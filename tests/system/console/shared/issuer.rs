//! Signs any token that a test asks for, also those that no real provider would, and serves its keys.

use std::sync::{Arc, Mutex};

use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use rig::{Sink, unique};
use serde_json::{Value, json};

pub const AUDIENCE: &str = "dlq-sink";

#[derive(Clone)]
pub struct Key {
    pub id: String,
    secret: EncodingKey,
}

pub struct Issuer {
    pub url: String,
    /// The first signs. Without any, it answers 500.
    pub keys: Arc<Mutex<Vec<Key>>>,
    server: Arc<tiny_http::Server>,
}

impl Key {
    pub fn new() -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        Key { id: unique("key"), secret: EncodingKey::from_ec_der(&pair.serialize_der()) }
    }

    pub fn sign(&self, claims: &Value) -> String {
        let mut header = Header::new(Algorithm::ES256);
        header.kid = Some(self.id.clone());
        jsonwebtoken::encode(&header, claims, &self.secret).unwrap()
    }

    pub fn public(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.secret, Algorithm::ES256).unwrap());
        jwk["kid"] = json!(self.id);
        jwk
    }
}

impl Issuer {
    pub fn start() -> Self {
        let server = Arc::new(tiny_http::Server::http("127.0.0.1:0").unwrap());
        let url = format!("http://{}", server.server_addr());
        let keys = Arc::new(Mutex::new(vec![Key::new()]));
        let issuer = Issuer { url: url.clone(), keys: keys.clone(), server: server.clone() };
        std::thread::spawn(move || {
            for request in server.incoming_requests() {
                let mut keys = Vec::from_iter(keys.lock().unwrap().iter().map(Key::public));
                let status = if keys.is_empty() { 500 } else { 200 };
                // Keys that are of no use must not spoil the set.
                keys.extend([
                    json!({"kty": "new"}),
                    json!({"kty": "oct", "kid": "shared", "k": "c2VjcmV0"}),
                ]);
                let reply = match request.url() {
                    "/.well-known/openid-configuration" => {
                        json!({"issuer": url, "jwks_uri": format!("{url}/keys")})
                    }
                    "/keys" => json!({"keys": keys}),
                    _ => json!({}),
                };
                let reply = tiny_http::Response::from_string(reply.to_string());
                let _ = request.respond(reply.with_status_code(status));
            }
        });
        issuer
    }

    /// Of `<account>@example.com`, for an hour.
    pub fn claims(&self, account: &str, groups: &[&str]) -> Value {
        json!({
            "iss": self.url,
            "aud": AUDIENCE,
            "exp": jiff::Timestamp::now().as_second() + 3600,
            "sub": format!("id-of-{account}"),
            "email": format!("{account}@example.com"),
            "groups": groups,
        })
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.keys.lock().unwrap()[0].sign(claims)
    }
}

impl Drop for Issuer {
    fn drop(&mut self) {
        self.server.unblock();
    }
}

pub fn trusting(sink: Sink, issuer: &str) -> Sink {
    sink.with("console.sign_in.issuer", issuer).with("console.sign_in.audience", AUDIENCE)
}

/// Its one group has the team's name.
pub fn with_team(sink: Sink, name: &str, queues: &str, may: &[&str]) -> Sink {
    let key = |key| format!("console.teams.{name}.{key}");
    sink.with(&key("groups"), [name]).with(&key("queues"), [queues]).with(&key("may"), may)
}
