//! Requests and replies, and the headers that every reply carries.

use std::fmt::Display;
use std::io::{BufReader, Cursor, Read};
use std::str::FromStr;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tiny_http::{Header, Request, Response};

use crate::search::{BadFilter, Filter};

pub const MAX_HEAD_BYTES: usize = 64 << 10;
pub const MAX_BODY_BYTES: usize = 512 << 10;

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

pub struct Asked<'a>(&'a mut Request);

pub struct Reply {
    pub content_type: &'static str,
    /// Makes it a download. It must not come from a message.
    pub file_name: Option<String>,
    pub length: u64,
    pub body: Box<dyn Read + Send>,
}

pub struct Refusal {
    pub status: u16,
    pub message: String,
}

pub type Answer = Result<Reply, Refusal>;

pub fn serve(mut request: Request, answer: impl FnOnce(&mut Asked) -> Answer) {
    let mut asked = Asked(&mut request);
    let (status, reply) = match asked.check_size().and_then(|()| answer(&mut asked)) {
        Ok(reply) => (200, reply),
        Err(Refusal { status, message }) => {
            let json = serde_json::json!({"error": message}).to_string();
            (status, Reply::of("application/json", json.into_bytes()))
        }
    };
    let disposition = reply.file_name.map(|name| format!("attachment; filename=\"{name}\""));
    let headers = ALWAYS.into_iter().chain([("Content-Type", reply.content_type)]);
    let headers = headers.chain(disposition.as_deref().map(|it| ("Content-Disposition", it)));
    let headers = headers.filter_map(|(name, value)| Header::from_bytes(name, value).ok());
    let length = Some(reply.length as usize);
    let response = Response::new(status.into(), headers.collect(), reply.body, length, None);
    // With a stated length, a download that breaks off cannot pass for a whole one.
    let _ = request.respond(response.with_chunked_threshold(usize::MAX));
}

impl Asked<'_> {
    pub fn method(&self) -> &str {
        self.0.method().as_str()
    }

    pub fn path(&self) -> &str {
        self.0.url().split('?').next().unwrap_or_default()
    }

    pub fn query(&self) -> Query {
        Query::parse(self.0.url().split_once('?').unwrap_or_default().1)
    }

    pub fn header(&self, name: &'static str) -> Option<&str> {
        let mut headers = self.0.headers().iter();
        headers.find(|header| header.field.equiv(name)).map(|header| header.value.as_str())
    }

    pub fn json<T: DeserializeOwned>(&mut self) -> Result<T, Refusal> {
        let body = self.0.as_reader().take(MAX_BODY_BYTES as u64);
        serde_json::from_reader(BufReader::new(body))
            .map_err(|error| Refusal::new(400, format!("the request is not understood: {error}")))
    }

    fn check_size(&self) -> Result<(), Refusal> {
        let lines = self.0.headers().iter().map(|it| it.field.as_str().len() + it.value.len());
        if self.0.url().len() + lines.sum::<usize>() > MAX_HEAD_BYTES {
            let limit = MAX_HEAD_BYTES >> 10;
            return Err(Refusal::new(431, format!("the URL and headers exceed {limit} KiB")));
        }
        if self.0.body_length().is_some_and(|length| length > MAX_BODY_BYTES) {
            let limit = MAX_BODY_BYTES >> 10;
            return Err(Refusal::new(413, format!("the request exceeds {limit} KiB")));
        }
        Ok(())
    }
}

/// The pairs of a URL's query. What is left after the console's own are taken is the filter.
#[derive(Clone, PartialEq)]
pub struct Query(pub Vec<(String, String)>);

impl Query {
    pub fn parse(text: &str) -> Self {
        Query(url::form_urlencoded::parse(text.as_bytes()).into_owned().collect())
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

impl Reply {
    pub fn of(content_type: &'static str, bytes: impl AsRef<[u8]> + Send + 'static) -> Self {
        let length = bytes.as_ref().len() as u64;
        Reply { content_type, file_name: None, length, body: Box::new(Cursor::new(bytes)) }
    }

    pub fn json(value: &impl Serialize) -> Answer {
        Ok(Reply::of("application/json", serde_json::to_vec(value)?))
    }
}

impl Refusal {
    pub fn new(status: u16, message: impl Display) -> Self {
        Refusal { status, message: message.to_string() }
    }
}

impl<E: Into<anyhow::Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        let error = error.into();
        Refusal::new(if error.is::<BadFilter>() { 400 } else { 500 }, format!("{error:#}"))
    }
}
