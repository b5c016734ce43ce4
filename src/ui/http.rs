//! Requests and replies, and the headers that every reply carries.

use std::fmt::{self, Display};
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::archive::ReadError;
use crate::http::server::{Body, Limits, Request, Response};
use crate::replay::Conflict;
use crate::search::{BadFilter, Filter};

pub const LIMITS: Limits = Limits { connections: 64, threads: 64, body_bytes: 512 << 10 };
/// A proxy can ask for all the files of a page at once, for many people.
pub const SHARED_LIMITS: Limits = Limits { connections: 768, threads: 256, ..LIMITS };

/// With Trusted Types, the browser itself refuses to turn any string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; \
                      frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const ALWAYS: [(&str, &str); 6] = [
    ("Content-Security-Policy", POLICY),
    ("X-Content-Type-Options", "nosniff"),
    ("Referrer-Policy", "same-origin"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Cross-Origin-Opener-Policy", "same-origin"),
    ("Cache-Control", "no-store"),
];

pub struct Asked(Request);

pub struct Reply {
    pub content_type: &'static str,
    /// Makes it a download. It must not come from a message.
    pub file_name: Option<String>,
    pub body: Body,
}

pub struct Refusal {
    pub status: u16,
    pub message: String,
    /// The name and the value of the box that is at fault.
    pub field: Option<(String, String)>,
}

pub type Answer = Result<Reply, Refusal>;

pub fn serve(request: Request, answer: impl FnOnce(&Asked) -> Answer) -> Response {
    let too_large = || format!("the request exceeds {} KiB", LIMITS.body_bytes >> 10);
    let answer = match request.body {
        Some(_) => answer(&Asked(request)),
        None => Err(Refusal::new(413, too_large())),
    };
    let (status, reply) = match answer {
        Ok(reply) => (200, reply),
        Err(Refusal { status, message, field }) => {
            let json = serde_json::json!({"error": message, "field": field}).to_string();
            (status, Reply::of("application/json", json.into_bytes()))
        }
    };
    let disposition = reply.file_name.map(|name| format!("attachment; filename=\"{name}\""));
    let headers = ALWAYS.into_iter().chain([("Content-Type", reply.content_type)]);
    let headers = headers.chain(disposition.as_deref().map(|it| ("Content-Disposition", it)));
    let response = hyper::Response::builder().status(status);
    let response = headers.fold(response, |response, (name, value)| response.header(name, value));
    response.body(reply.body).expect("no header holds text from outside")
}

impl Asked {
    pub fn method(&self) -> &str {
        self.0.head.method.as_str()
    }

    pub fn path(&self) -> &str {
        self.0.head.uri.path()
    }

    pub fn query(&self) -> Query {
        Query::parse(self.0.head.uri.query().unwrap_or_default())
    }

    /// One that is not ASCII, or is given twice, reads as empty.
    pub fn header(&self, name: &str) -> Option<&str> {
        let mut values = self.0.head.headers.get_all(name).iter();
        let first = values.next()?.to_str().ok();
        Some(first.filter(|_| values.next().is_none()).unwrap_or_default())
    }

    pub fn has_other_origin(&self) -> bool {
        let host = self.header("Host").unwrap_or_default();
        self.header("Origin").is_some_and(|it| it.split_once("://").is_none_or(|it| it.1 != host))
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Refusal> {
        serde_json::from_slice(self.0.body.as_deref().unwrap_or_default())
            .map_err(|error| Refusal::new(400, format!("the request is not understood: {error}")))
    }

    pub fn abandoned(&self) -> Arc<AtomicBool> {
        self.0.abandoned.clone()
    }
}

/// The pairs of a URL's query. What is left after the console's own are taken is the filter.
pub struct Query(pub Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Query(url::form_urlencoded::parse(text.as_bytes()).into_owned().collect())
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.iter().any(|pair| pair.0 == name)
    }

    pub fn take_all(&mut self, name: &str) -> Vec<String> {
        self.0.extract_if(.., |pair| pair.0 == name).map(|pair| pair.1).collect()
    }

    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>, Refusal> {
        let parsed = self.take_all(name).pop().map(|value| value.parse()).transpose();
        parsed.map_err(|error| Refusal::new(400, format!("{name}: {error}")))
    }

    pub fn require<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<T, Refusal> {
        self.take(name)?.ok_or_else(|| Refusal::new(400, format!("{name} is missing")))
    }

    pub fn filter(&self) -> Result<Filter, Refusal> {
        Ok(Filter::from_pairs(self.0.iter().map(|(name, value)| (name, value)))?)
    }
}

impl Display for Query {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut text = url::form_urlencoded::Serializer::new(String::new());
        out.write_str(&text.extend_pairs(&self.0).finish())
    }
}

impl Reply {
    pub fn of(content_type: &'static str, bytes: impl Into<Vec<u8>>) -> Self {
        Reply { content_type, file_name: None, body: Body::Bytes(bytes.into()) }
    }

    pub fn json(value: &impl Serialize) -> Answer {
        Ok(Reply::of("application/json", serde_json::to_vec(value)?))
    }
}

impl Refusal {
    pub fn new(status: u16, message: impl Display) -> Self {
        Refusal { status, message: message.to_string(), field: None }
    }

    pub fn of_other_site() -> Self {
        Refusal::new(403, "another site asked for this")
    }

    /// The page shows it beside the box `name` that holds `value`.
    pub fn of_field(name: &str, value: &str, message: impl Display) -> Self {
        Refusal { field: Some((name.to_owned(), value.to_owned())), ..Refusal::new(400, message) }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match error.downcast_ref() {
            Some(ReadError::Stopped(_)) => 400,
            _ if error.is::<BadFilter>() => 400,
            _ if error.is::<Conflict>() => 409,
            _ => 500,
        };
        Refusal::new(status, format!("{error:#}"))
    }
}
