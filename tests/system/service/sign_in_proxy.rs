//! The shipped recipe for oauth2-proxy, by what reaches the server behind it.

use rig::{ObjectStore, Provider, Proxy, SignInProxy, Verdict};
use serde_json::{Value, json};
use ureq::http::Response;

const ONCALL: &str = "payments-oncall@example.com";

struct Scene {
    provider: Provider,
    proxy: SignInProxy,
    upstream: Proxy,
}

impl Scene {
    fn new() -> Self {
        let provider = Provider::start(&[(ONCALL, &["payments-oncall", "staff"])]);
        let upstream = Proxy::http(ObjectStore::shared().port);
        upstream.rule(|_| Verdict::Answer(200, "Reached"));
        Scene { proxy: SignInProxy::start(&provider, upstream.port), provider, upstream }
    }

    fn get(&self, path: &str, headers: &[(&str, &str)]) -> Response<ureq::Body> {
        let config = ureq::Agent::config_builder().proxy(None).max_redirects(0);
        let agent = config.http_status_as_error(false).build().new_agent();
        let request = agent.get(format!("{}{path}", self.proxy.url));
        headers.iter().fold(request, |it, &(name, value)| it.header(name, value)).call().unwrap()
    }

    /// The header and the claims of the one token that came with the last request.
    fn token(&self) -> [Value; 2] {
        let head = self.upstream.requests().pop().unwrap().head;
        let values = Vec::from_iter(head.lines().filter_map(|l| l.strip_prefix("Authorization: ")));
        assert!(values.len() == 1 && !values[0].contains(','), "{head}");
        let mut parts = values[0].strip_prefix("Bearer ").unwrap().split('.');
        [(); 2].map(|()| {
            let json = base64_simd::URL_SAFE_NO_PAD.decode_to_vec(parts.next().unwrap()).unwrap();
            serde_json::from_slice(&json).unwrap()
        })
    }
}

#[test]
fn the_id_token_replaces_the_clients_own_and_no_search_is_logged() {
    let scene = Scene::new();
    let key_of_a_new_session = || {
        let cookie = scene.proxy.sign_in(ONCALL);
        let headers = [("Cookie", &*cookie), ("Authorization", "Bearer mine")];
        assert_eq!(scene.get("/api/messages?text=card-4242", &headers).status(), 200);
        let [header, claims] = scene.token();
        assert_eq!(
            json!([claims["iss"], claims["aud"], claims["email"], claims["groups"]]),
            json!([
                scene.provider.issuer(),
                Provider::AUDIENCE,
                ONCALL,
                ["payments-oncall", "staff"]
            ])
        );
        header["kid"].clone()
    };
    let first = key_of_a_new_session();
    scene.provider.rotate_keys();
    assert_ne!(key_of_a_new_session(), first);
    let log = scene.proxy.log();
    assert!(log.contains(ONCALL) && !log.contains("card-4242"), "{log}");
}

#[test]
fn without_a_session_the_api_answers_401_and_nothing_is_passed_on() {
    let scene = Scene::new();
    for (path, status) in [("/api/overview", 401), ("/api/download?id=1", 401), ("/", 403)] {
        assert_eq!(scene.get(path, &[("Authorization", "Bearer mine")]).status(), status, "{path}");
    }
    assert!(scene.upstream.requests().is_empty());

    let signed_out = scene.get("/oauth2/sign_out", &[("Cookie", &scene.proxy.sign_in(ONCALL))]);
    let cookie = signed_out.headers()["set-cookie"].to_str().unwrap();
    for part in ["__Host-dlq-sink=;", "HttpOnly", "Secure", "SameSite=Lax"] {
        assert!(cookie.contains(part), "{cookie}");
    }
}
