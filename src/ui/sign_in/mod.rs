//! Finds who asks in a shared console, from the JWT that the proxy in front passes on.

mod keys;

use std::sync::Arc;

use jsonwebtoken::errors::{Error, ErrorKind};
use jsonwebtoken::{Header, Validation};
use serde_json::Value;

use super::http::{Asked, Refusal};
use crate::archive::access::Access;
use crate::archive::journal::{Actor, Verified};
use crate::config::{ConsoleConfig, SignInConfig, Team};
use crate::replay::not_sent::list;
use keys::Keys;

/// For clocks that differ.
const LEEWAY_SECONDS: u64 = 10;
const MAX_NAME_BYTES: usize = 256;

pub struct SignIn {
    config: SignInConfig,
    teams: Vec<Arc<Team>>,
    /// That of `console.url`, for a proxy that changes `Host`.
    origin: Option<String>,
    keys: Arc<Keys>,
}

impl SignIn {
    /// A provider that is down keeps people out only until it is back.
    pub fn start(console: &ConsoleConfig, config: &SignInConfig, complain: fn(&str)) -> Self {
        let keys = Arc::new(Keys::new(config));
        let watched = keys.clone();
        std::thread::spawn(move || watched.keep_current(complain));
        let origin = console.url.as_ref().map(|url| url.origin().ascii_serialization());
        SignIn { config: config.clone(), teams: console.teams.clone(), origin, keys }
    }

    pub fn identify(&self, asked: &Asked) -> Result<(Actor, Access), Refusal> {
        self.check_site(asked)?;
        let claims = self.verify(self.token(asked)?)?;
        let name = self.name(&claims)?;
        let groups = strings(claim(&claims, &self.config.groups_claim));
        let is_member = |team: &&Arc<Team>| team.groups.iter().any(|it| groups.contains(&&**it));
        let teams = Vec::from_iter(self.teams.iter().filter(is_member).cloned());
        if teams.is_empty() {
            let claim = &self.config.groups_claim;
            let groups = if groups.is_empty() { "no group".to_owned() } else { list(&groups) };
            let why = format!("you are signed in as {name}, and are in no team of this console");
            return Err(Refusal::new(403, format!("{why}. The claim {claim:?} lists {groups}")));
        }
        let verified = Verified {
            issuer: self.config.issuer.clone(),
            subject: text(&claims["sub"]).map(str::to_owned),
            teams: teams.iter().map(|team| team.name.clone()).collect(),
            without_read: false,
        };
        Ok((Actor { name: name.to_owned(), verified: Some(verified) }, Access::of(teams)))
    }

    /// A browser sends the proxy's cookie whichever site asks. But it lets no other site add a
    /// header, and says who asks.
    fn check_site(&self, asked: &Asked) -> Result<(), Refusal> {
        let is_our_origin = match asked.header("Sec-Fetch-Site") {
            Some(site) => site == "same-origin",
            // Browsers leave it out over plain HTTP.
            None => !asked.has_other_origin() || asked.header("Origin") == self.origin.as_deref(),
        };
        match (is_our_origin, asked.header("X-Requested-With")) {
            (true, Some("dlq-sink")) => Ok(()),
            (true, _) => Err(Refusal::new(
                403,
                "only the console's own page may ask this, with X-Requested-With: dlq-sink",
            )),
            (false, _) => Err(Refusal::of_other_site()),
        }
    }

    fn token<'a>(&self, asked: &'a Asked) -> Result<&'a str, Refusal> {
        let header = &self.config.header;
        let missing =
            || refusal(format!("there is no {header} header; reach the console through its proxy"));
        let value = asked.header(header.as_str()).ok_or_else(missing)?;
        let bearer = value.split_once(' ').filter(|it| it.0.eq_ignore_ascii_case("Bearer"));
        Ok(bearer.map_or(value, |it| it.1).trim())
    }

    fn verify(&self, token: &str) -> Result<Value, Refusal> {
        let not_a_jwt =
            |_| refusal(format!("the {} header holds no signed JWT", self.config.header));
        let header = jsonwebtoken::decode_header(token).map_err(not_a_jwt)?;
        let decoded = match self.decode(token, &header) {
            Some(decoded) => decoded,
            None => {
                self.keys.refresh().map_err(|trouble| Refusal::new(503, trouble))?;
                let unknown = || refusal("the token is not signed with a key of the provider");
                self.decode(token, &header).ok_or_else(unknown)?
            }
        };
        decoded.map_err(|error| {
            refusal(match error.kind() {
                ErrorKind::ExpiredSignature => "the token has expired".to_owned(),
                ErrorKind::ImmatureSignature => {
                    "the token is not valid yet; check the clocks".to_owned()
                }
                ErrorKind::InvalidIssuer => {
                    "the token's issuer is not console.sign_in.issuer".to_owned()
                }
                ErrorKind::InvalidAudience => {
                    "the token's audience is not console.sign_in.audience".to_owned()
                }
                ErrorKind::MissingRequiredClaim(name) => format!("the token has no claim {name:?}"),
                _ => "the token's claims make no sense".to_owned(),
            })
        })
    }

    /// `None` if no known key has signed it.
    fn decode(&self, token: &str, header: &Header) -> Option<Result<Value, Error>> {
        let mut rules = Validation::new(header.alg);
        rules.set_issuer(&[&self.config.issuer]);
        rules.set_audience(&self.config.audience);
        rules.set_required_spec_claims(&["exp", "iss", "aud"]);
        (rules.validate_nbf, rules.leeway) = (true, LEEWAY_SECONDS);
        let keys = self.keys.known();
        let candidates = keys.iter().filter(|key| key.may_have_signed(header));
        let mut results = candidates.map(|key| jsonwebtoken::decode(token, &key.public, &rules));
        let is_unsigned = |error: &Error| *error.kind() == ErrorKind::InvalidSignature;
        results.find(|it| !it.as_ref().is_err_and(is_unsigned)).map(|it| it.map(|it| it.claims))
    }

    fn name<'a>(&self, claims: &'a Value) -> Result<&'a str, Refusal> {
        let wanted = self.config.name_claim.as_deref();
        // Where people type their own address, an unverified one could be a colleague's.
        let is_doubtful = [Value::from(false), "false".into()].contains(&claims["email_verified"]);
        let name = match wanted {
            Some(wanted) => text(claim(claims, wanted)),
            None => text(&claims["email"]).filter(|_| !is_doubtful).or(text(&claims["sub"])),
        };
        name.ok_or_else(|| {
            let wanted = wanted.unwrap_or("email");
            let advice = "set console.sign_in.name_claim";
            Refusal::new(403, format!("the token's claim {wanted:?} holds no name; {advice}"))
        })
    }
}

fn refusal(why: impl std::fmt::Display) -> Refusal {
    Refusal::new(401, format!("you are not signed in: {why}"))
}

/// A name with dots is that of a claim, such as a URL, or else a path into one.
fn claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    claims.get(name).unwrap_or_else(|| name.split('.').fold(claims, |inner, part| &inner[part]))
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|it| !it.trim().is_empty() && it.len() <= MAX_NAME_BYTES)
}

/// Some providers write a list of one as a string.
fn strings(value: &Value) -> Vec<&str> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().filter_map(Value::as_str).collect()
}
