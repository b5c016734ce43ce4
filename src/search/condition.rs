//! `--where`: a jq expression about a message.

use std::io;

use jaq_core::data::JustLut;
use jaq_core::load::{self, Arena, File, Loader};
use jaq_core::{Compiler, Ctx, ValT, Vars};
use jaq_json::Val;
use serde::Serialize;

use super::filter::BadFilter;
use crate::archive::record::Record;
use crate::message::table::Value;

/// jq's parser and evaluator recurse, and a message must not overflow the stack.
const MAX_JSON_DEPTH: usize = 128;
const MAX_EXPRESSION_BYTES: usize = 4096;

pub struct Condition {
    program: jaq_core::Filter<JustLut<Val>>,
    uses_headers: bool,
    uses_record: bool,
}

impl Condition {
    pub fn new(code: &str) -> Result<Self, BadFilter> {
        let bad = |cause: String| BadFilter(format!("--where is not a jq expression: {cause}"));
        if code.len() > MAX_EXPRESSION_BYTES || is_too_deep(code.as_bytes()) {
            return Err(bad(format!(
                "the limits are {MAX_EXPRESSION_BYTES} bytes and {MAX_JSON_DEPTH} levels"
            )));
        }
        let definitions = jaq_core::defs().chain(jaq_std::defs()).chain(jaq_json::defs());
        // The environment holds credentials, and the console takes filters from a URL.
        let functions = jaq_core::funs().chain(jaq_std::funs()).chain(jaq_json::funs());
        let functions = functions.filter(|(name, ..)| *name != "env");
        let arena = Arena::default();
        let modules = (Loader::new(definitions).load(&arena, File { code, path: () }))
            .map_err(|errors| bad(errors.iter().map(|(_, error)| syntax(error)).collect()))?;
        let compiler = Compiler::default().with_funs(functions);
        let program = compiler.with_global_vars(["$headers", "$record"]).compile(modules);
        let program = program.map_err(|errors| {
            let first = errors.iter().flat_map(|(_, undefined)| undefined).take(1);
            bad(first
                .map(|(name, kind)| format!("no {} is called {name}", kind.as_str()))
                .collect())
        })?;
        let [uses_headers, uses_record] = ["$headers", "$record"].map(|name| code.contains(name));
        Ok(Condition { program, uses_headers, uses_record })
    }

    /// A body that is not JSON is given as a string. An error in jq, such as `.total` of that
    /// string, counts as false.
    pub fn holds(&self, body: &[u8], record: &Record) -> io::Result<bool> {
        let input = match serde_json::from_slice::<serde::de::IgnoredAny>(body) {
            Ok(_) if is_too_deep(body) => {
                let cause = format!("its body is nested more than {MAX_JSON_DEPTH} levels deep");
                return Err(io::Error::other(cause));
            }
            Ok(_) => jaq_json::read::parse_single(body).ok(),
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
        let context = Ctx::<JustLut<Val>>::new(&self.program.lut, Vars::new(variables));
        let outputs = self.program.id.run((context, input));
        Ok(outputs.map_while(Result::ok).any(|output| output.as_bool()))
    }
}

fn to_val(value: impl Serialize) -> Val {
    let json = serde_json::to_vec(&value).unwrap_or_default();
    jaq_json::read::parse_single(&json).unwrap_or_default()
}

fn syntax(error: &load::Error<&str>) -> String {
    let expected = match error {
        load::Error::Io(_) => None,
        load::Error::Lex(errors) => errors.first().map(|(what, at)| (what.as_str(), *at)),
        load::Error::Parse(errors) => errors.first().map(|(what, at)| (what.as_str(), *at)),
    };
    match expected {
        None => "it cannot load modules".to_owned(),
        Some((what, "")) => format!("expected {what} at the end"),
        Some((what, at)) => format!("expected {what} at `{at}`"),
    }
}

fn is_too_deep(json: &[u8]) -> bool {
    if memchr::memchr3_iter(b'[', b'{', b'(', json).nth(MAX_JSON_DEPTH).is_none() {
        return false;
    }
    let (mut depth, mut in_string, mut bytes) = (0, false, json.iter());
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'[' | b'{' | b'(' if depth == MAX_JSON_DEPTH => return true,
            b'[' | b'{' | b'(' => depth += 1,
            b']' | b'}' | b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    false
}
