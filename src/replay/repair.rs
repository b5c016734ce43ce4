//! `--transform` and `--schema`: fixing and checking JSON bodies on their way out.

use std::borrow::Cow;

use anyhow::anyhow;
use bytesize::ByteSize;
use jaq_json::Val;

use super::Options;
use super::outgoing::read_whole;
use super::setback::{Reason, Setback};
use crate::archive::Archive;
use crate::jq::Program;
use crate::message::Body;

/// A parsed body takes many times its size in memory.
const MAX_JSON_BYTES: u64 = 16 << 20;

pub struct Repair {
    transform: Option<Program>,
    schema: Option<jsonschema::Validator>,
}

pub struct Repaired<'a> {
    pub now: Cow<'a, Body>,
    /// Only if the transform changed it: the original, spaced like the result.
    pub before: Option<String>,
}

impl Repair {
    pub fn new(options: &Options) -> anyhow::Result<Self> {
        let transform =
            options.transform.as_deref().map(|code| Program::compile(code, &[])).transpose();
        let transform =
            transform.map_err(|cause| anyhow!("--transform is not valid jq: {cause}"))?;
        let schema = options.schema.as_ref().map(jsonschema::validator_for).transpose();
        let schema = schema.map_err(|error| {
            let at = error.instance_path();
            anyhow!("--schema is not a JSON Schema that stands alone: at #{at}: {error}")
        })?;
        Ok(Repair { transform, schema })
    }

    pub fn apply<'a>(&self, archive: &Archive, body: &'a Body) -> Result<Repaired<'a>, Setback> {
        let mut repaired = Repaired { now: Cow::Borrowed(body), before: None };
        if self.transform.is_none() && self.schema.is_none() {
            return Ok(repaired);
        }
        if body.size() > MAX_JSON_BYTES {
            let most = ByteSize(MAX_JSON_BYTES);
            return Err(Reason::NotJson.because(format!("a body over {most} is not read as JSON")));
        }
        let bytes = read_whole(archive.open_body(body), body.size())?;
        // Unlike jq's, this parser is strict and limits the depth.
        let mut json = serde_json::from_slice(&bytes).map_err(|_| {
            Reason::NotJson.because("the body is not JSON, or is nested too deeply")
        })?;
        if let Some(program) = &self.transform
            && let Some((before, after)) = transform(program, &bytes)?
        {
            json = serde_json::from_str(&after)
                .map_err(|_| Reason::TransformFailed.because("--transform did not give JSON"))?;
            repaired =
                Repaired { now: Cow::Owned(Body::Inline(after.into())), before: Some(before) };
        }
        if let Some(Err(error)) = self.schema.as_ref().map(|schema| schema.validate(&json)) {
            let (at, why) = (error.instance_path(), error.masked());
            return Err(Reason::SchemaViolated.because(format!("fails the schema at #{at}: {why}")));
        }
        Ok(repaired)
    }
}

/// Before and after; `None` if it changes nothing, so that such a body keeps its exact bytes.
fn transform(program: &Program, body: &[u8]) -> Result<Option<(String, String)>, Setback> {
    let failed = |what: String| Err(Reason::TransformFailed.because(format!("--transform {what}")));
    let input = jaq_json::read::parse_single(body).map_err(|it| Reason::NotJson.because(it))?;
    let before = input.to_string();
    let mut outputs = program.run(input, []);
    match (outputs.next(), outputs.next()) {
        (Some(Err(exception)), _) | (_, Some(Err(exception))) => match exception.get_err() {
            Ok(error) => failed(format!("failed: {error}")),
            Err(_) => failed("halted".to_owned()),
        },
        // A misspelt path gives null, which would replace the message with nothing.
        (None | Some(Ok(Val::Null)), _) => failed("gave null or no value".to_owned()),
        (Some(Ok(output)), None) => {
            Ok(Some((before, output.to_string())).filter(|it| it.0 != it.1))
        }
        _ => failed("gave more than one value".to_owned()),
    }
}
