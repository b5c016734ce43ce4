//! Who is let in.

use base64_simd::URL_SAFE_NO_PAD;
use jsonwebtoken::{EncodingKey, Header};
use rig::Sink;
use serde_json::{Value, json};

use super::issuer::{Issuer, Key, trusting, with_team};
use super::{ALL, Console, PAGE, Person};
use crate::support::sink;

fn shared(issuer: &Issuer) -> Sink {
    let sink = sink();
    std::fs::create_dir(sink.home.join("archive")).unwrap();
    with_team(trusting(sink, &issuer.url), "payments", "payments.*", ALL)
}

/// The claims of a member of payments, with `changes`. A null takes a claim away.
fn claims(issuer: &Issuer, changes: Value) -> Value {
    let mut claims = issuer.claims("oncall", &["payments"]);
    let all = claims.as_object_mut().unwrap();
    all.extend(changes.as_object().unwrap().clone());
    all.retain(|_, value| !value.is_null());
    claims
}

fn session(console: &Console, token: &str) -> (u16, String) {
    Person::with(console, token).call("session", "")
}

#[test]
fn only_a_current_token_of_the_issuer_for_this_audience_is_taken() {
    let issuer = Issuer::start();
    let sink = shared(&issuer);
    let console = Console::start(&sink, &[]);
    let now = jiff::Timestamp::now().as_second();
    for (changes, status, words) in [
        (json!({}), 200, "oncall@example.com"),
        (json!({"aud": ["wiki", "dlq-sink"], "groups": "payments"}), 200, "payments.*"),
        (json!({"email_verified": false}), 200, r#""name":"id-of-oncall""#),
        (json!({"exp": now - 30}), 401, "has expired"),
        (json!({"nbf": now + 600}), 401, "not valid yet"),
        (json!({"iss": "https://login.example.com"}), 401, "console.sign_in.issuer"),
        (json!({"aud": "wiki"}), 401, "console.sign_in.audience"),
        (json!({"exp": null}), 401, "no claim"),
        (json!({"iss": null}), 401, "no claim"),
        (json!({"aud": null}), 401, "no claim"),
        (json!({"email": null, "sub": null}), 403, "name_claim"),
        (json!({"groups": ["Payments", "sales"]}), 403, "lists Payments, sales"),
        (json!({"groups": null}), 403, "lists no group"),
    ] {
        let answer = session(&console, &issuer.sign(&claims(&issuer, changes.clone())));
        assert!(answer.0 == status && answer.1.contains(words), "{changes}: {answer:?}");
    }
    assert!(!console.daemon.log().contains("token="));
}

#[test]
fn nothing_that_the_provider_has_not_signed_is_believed() {
    let issuer = Issuer::start();
    let sink = shared(&issuer);
    let console = Console::start(&sink, &["--allow-replay"]);
    let good = claims(&issuer, json!({}));
    let part = |json: &Value| URL_SAFE_NO_PAD.encode_to_string(json.to_string());
    let outsider = issuer.sign(&claims(&issuer, json!({"groups": []})));
    let [head, _, signature] = outsider.split('.').collect::<Vec<_>>()[..] else { panic!() };
    let (known, mut stranger) = (issuer.keys.lock().unwrap()[0].clone(), Key::new());
    stranger.id = known.id.clone();
    let with_secret = |id: &str, secret: &[u8]| {
        let header = Header { kid: Some(id.to_owned()), ..Header::default() };
        jsonwebtoken::encode(&header, &good, &EncodingKey::from_secret(secret).unwrap()).unwrap()
    };
    for token in [
        String::new(),
        "oncall@example.com".to_owned(),
        format!("{}.{}.", part(&json!({"alg": "none"})), part(&good)),
        format!("{head}.{}.{signature}", part(&good)),
        stranger.sign(&good),
        with_secret(&known.id, known.public().to_string().as_bytes()),
        with_secret("shared", b"secret"),
    ] {
        assert_eq!(session(&console, &token).0, 401, "{token}");
    }
    let unsigned =
        [PAGE, ("X-Forwarded-Email", "oncall@example.com"), ("X-Forwarded-Groups", "payments")];
    assert_eq!(console.send("/api/session", &unsigned, "").status(), 401);
    let bearer = format!("Bearer {outsider}");
    let added = [&unsigned[..], &[("Authorization", &bearer)]].concat();
    assert_eq!(console.send("/api/session", &added, "").status(), 403);
}

#[test]
fn it_follows_the_providers_keys_and_outlasts_its_outage() {
    let issuer = Issuer::start();
    let old = issuer.keys.lock().unwrap().remove(0);
    let sink = shared(&issuer);
    let console = Console::start(&sink, &[]);
    let (good, new) = (claims(&issuer, json!({})), Key::new());
    console.daemon.wait_for_log("cannot get the sign-in provider's keys");
    assert_eq!(session(&console, &old.sign(&good)).0, 503);

    let publish =
        |keys: &[&Key]| *issuer.keys.lock().unwrap() = keys.iter().copied().cloned().collect();
    let statuses = || [&new, &old].map(|key| session(&console, &key.sign(&good)).0);
    publish(&[&old]);
    assert_eq!(statuses(), [401, 200]);
    publish(&[]);
    assert_eq!(statuses(), [503, 200]);
    publish(&[&new]);
    assert_eq!(statuses(), [200, 401]);
}

#[test]
fn the_header_the_keys_and_the_claims_can_be_others() {
    let issuer = Issuer::start();
    let sink = (shared(&issuer).with("console.sign_in.issuer", "gateway"))
        .with("console.sign_in.jwks_url", format!("{}/keys", issuer.url))
        .with("console.sign_in.header", "Cf-Access-Jwt-Assertion")
        .with("console.sign_in.name_claim", "https://example.com/login")
        .with("console.sign_in.groups_claim", "realm_access.roles");
    let console = Console::start(&sink, &[]);
    let changes = json!({
        "iss": "gateway", "groups": null,
        "https://example.com/login": "oncall", "realm_access": {"roles": ["payments"]},
    });
    let token = issuer.sign(&claims(&issuer, changes));
    let mut answer = console.send("/api/session", &[PAGE, ("cf-access-jwt-assertion", &token)], "");
    assert_eq!(answer.body_mut().read_json::<Value>().unwrap()["name"], "oncall");
    assert!(session(&console, &token).1.contains("no cf-access-jwt-assertion header"));
}

#[test]
fn an_issuer_that_is_spelt_otherwise_than_the_provider_spells_it_is_named() {
    let issuer = Issuer::start();
    let sink = shared(&issuer).with("console.sign_in.issuer", format!("{}/", issuer.url));
    Console::start(&sink, &[]).daemon.wait_for_log(&format!("it calls itself {:?}", issuer.url));
}

#[test]
fn another_site_is_refused_although_the_proxy_adds_the_token() {
    let issuer = Issuer::start();
    let sink = shared(&issuer).with("console.url", "http://dlq.example.com");
    let console = Console::start(&sink, &[]);
    let bearer = format!("Bearer {}", issuer.sign(&claims(&issuer, json!({}))));
    let site = |value| ("Sec-Fetch-Site", value);
    for (headers, is_ours) in [
        (&[PAGE][..], true),
        (&[PAGE, site("same-origin"), ("Origin", "https://name-of-the-proxy.example.com")], true),
        (&[PAGE, ("Origin", "http://dlq.example.com")], true),
        (&[], false),
        (&[site("none")], false),
        (&[PAGE, site("same-site")], false),
        (&[PAGE, site("cross-site")], false),
        (&[PAGE, ("Origin", "http://wiki.example.com")], false),
        (&[PAGE, ("Origin", "null")], false),
    ] {
        let headers = [headers, &[("Authorization", &bearer)]].concat();
        let dismissal = r#"{"action": "dismiss", "filter": "", "note": "no"}"#;
        for (path, body) in [("/api/report", ""), ("/api/plan", dismissal)] {
            let status = console.send(path, &headers, body).status();
            assert_eq!(status, if is_ours { 200 } else { 403 }, "{path} {headers:?}");
        }
    }
    // A link in a chat leads to the page, which holds no data.
    assert_eq!(console.send("/messages", &[site("cross-site")], "").status(), 200);
}

#[test]
fn settings_that_would_protect_nothing_are_refused() {
    let team = |sink| with_team(sink, "payments", "payments.*", ALL);
    let good = || team(trusting(sink(), "https://login.example.com"));
    for (sink, words) in [
        (team(sink()), "limits nobody without [console.sign_in]"),
        (trusting(sink(), "https://login.example.com"), "admits nobody without a team"),
        (team(sink().with("console.sign_in.issuer", "https://a")), "`audience` is missing"),
        (good().with("console.sign_in.audience", " "), "cannot be empty"),
        (good().with("console.sign_in.issuer", "http://login.example.com"), "https://"),
        (
            good().with("console.sign_in.jwks_url", "http://login.example.com/keys"),
            "only for loopback",
        ),
        (good().with("console.sign_in.header", "a b"), "name of the header"),
        (good().with("console.teams.payments.may", ["erase"]), "\"erase\" is no right"),
        (good().with("console.teams.payments.groups", ["*"]), "takes no `*`"),
        (good().with("console.teams.payments.queues", json!([])), "at least one"),
        (good().with("console.teams.payments.vhosts", json!([])), "at least one"),
        (good().with("console.teams.payments.queue", "a"), "unknown key `queue`"),
    ] {
        let ran = sink.run(&["ui"]).exits(78);
        assert!(ran.stderr.contains(words), "{words}: {}", ran.stderr);
    }
}
