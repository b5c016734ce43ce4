//! `--where`: a jq expression about a message.

use std::borrow::Cow;
use std::io;
use std::sync::LazyLock;

use jaq_core::ValT;
use jaq_json::Val;
use regex::bytes::{Captures, Regex};
use serde::Serialize;

use super::filter::BadFilter;
use super::projection::Projection;
use crate::archive::record::Record;
use crate::jq::{MAX_DEPTH, Program, is_too_deep};
use crate::message::table::Value;

const VARIABLES: [&str; 2] = ["$headers", "$record"];
const MAX_EXPRESSION_BYTES: usize = 4096;

pub struct Condition {
    program: Program,
    projection: Option<Projection>,
    uses_headers: bool,
    uses_record: bool,
}

impl Condition {
    pub fn new(code: &str) -> Result<Self, BadFilter> {
        let program = match code.len() {
            0..=MAX_EXPRESSION_BYTES => Program::compile(code, &VARIABLES),
            _ => Err(format!("the limit is {MAX_EXPRESSION_BYTES} bytes")),
        };
        let program = program
            .map_err(|cause| BadFilter(format!("--where is not a jq expression: {cause}")))?;
        let [uses_headers, uses_record] = VARIABLES.map(|name| code.contains(name));
        Ok(Condition { program, projection: Projection::of(code), uses_headers, uses_record })
    }

    /// A body that is not JSON is given as a string. An error in jq, such as `.total` of that
    /// string, counts as false.
    pub fn holds(&self, body: &[u8], record: &Record) -> io::Result<bool> {
        let part = self.projection.as_ref().and_then(|projection| projection.apply(body));
        let json = part.as_deref().unwrap_or(body);
        let input = match serde_json::from_slice::<serde::de::IgnoredAny>(json) {
            Ok(_) if is_too_deep(json) => {
                let cause = format!("its body is nested more than {MAX_DEPTH} levels deep");
                return Err(io::Error::other(cause));
            }
            Ok(_) => jaq_json::read::parse_single(json)
                .or_else(|_| jaq_json::read::parse_single(&without_lone_surrogates(json)))
                .ok(),
            Err(_) => None,
        };
        let input = input.unwrap_or_else(|| Val::utf8_str(body.to_vec()));
        let mut variables = [Val::Null, Val::Null];
        if self.uses_headers || self.uses_record {
            let diagnosis = record.diagnosis();
            variables[0] = to_val(Value::Table(diagnosis.properties.headers()));
            if self.uses_record {
                variables[1] = to_val(record.line(Some(&diagnosis)));
            }
        }
        let outputs = self.program.run(input, variables);
        Ok(outputs.map_while(Result::ok).any(|output| output.as_bool()))
    }
}

/// JavaScript writes one when it cuts a string inside an emoji. JSON allows that, and jaq does not.
fn without_lone_surrogates(json: &[u8]) -> Cow<'_, [u8]> {
    static ESCAPE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?i-u)\\(?:ud[89ab]..\\ud[c-f]..|(ud[89a-f]..)|.)").expect("it is valid")
    });
    ESCAPE.replace_all(json, |escape: &Captures| match escape.get(1) {
        Some(_) => br"\ufffd".to_vec(),
        None => escape[0].to_vec(),
    })
}

fn to_val(value: impl Serialize) -> Val {
    let json = serde_json::to_vec(&value).unwrap_or_default();
    jaq_json::read::parse_single(&json).unwrap_or_default()
}
