//! What `--where` and `--transform` make of one body.

use std::borrow::Cow;
use std::sync::{LazyLock, RwLock};

use foldhash::HashMap;
use jaq_core::ValT;
use jaq_json::Val;
use jaq_json::read::parse_single;
use regex::bytes::{Captures, Regex};
use serde::{Deserialize, Serialize};

use super::program::{MAX_DEPTH, Program, is_too_deep};
use super::projection::Projection;

const MAX_REMEMBERED: usize = 4096;
const MAX_REMEMBERED_BYTES: usize = 128;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Purpose {
    Where,
    Transform,
}

#[derive(Serialize, Deserialize)]
pub enum Outcome {
    Holds(bool),
    /// So that such a body keeps its exact bytes.
    Unchanged,
    /// Both are spaced alike.
    Changed {
        before: String,
        after: String,
    },
    Failed(String),
}

pub struct Evaluation {
    purpose: Purpose,
    program: Program,
    projection: Option<Projection>,
    /// The answer for each projected body so far. A status or a quantity has few values.
    answers: RwLock<HashMap<Vec<u8>, bool>>,
}

impl Purpose {
    pub fn option(self) -> &'static str {
        match self {
            Purpose::Where => "--where",
            Purpose::Transform => "--transform",
        }
    }
}

impl Evaluation {
    pub fn new(purpose: Purpose, code: &str) -> Result<Self, String> {
        let (program, projection) = match purpose {
            Purpose::Where => {
                (Program::compile(code, &["$headers", "$record"])?, Projection::of(code))
            }
            Purpose::Transform => (Program::compile(code, &[])?, None),
        };
        Ok(Evaluation { purpose, program, projection, answers: RwLock::default() })
    }

    pub fn run(&self, [body, headers, record]: [&[u8]; 3]) -> Outcome {
        match self.purpose {
            Purpose::Where => self.test(body, [headers, record]),
            Purpose::Transform => self.transform(body).unwrap_or_else(Outcome::Failed),
        }
    }

    /// A body that is not JSON is given as a string. An error in jq, such as `.total` of that
    /// string, counts as false.
    fn test(&self, body: &[u8], variables: [&[u8]; 2]) -> Outcome {
        let part = self.projection.as_ref().and_then(|projection| projection.apply(body));
        let Some(part) = part else { return self.evaluate(body, false, variables) };
        let may_recur =
            part.len() <= MAX_REMEMBERED_BYTES && variables.iter().all(|it| it.is_empty());
        let known = self
            .answers
            .read()
            .ok()
            .filter(|_| may_recur)
            .map(|it| (it.get(&part).copied(), it.len()));
        if let Some((Some(holds), _)) = known {
            return Outcome::Holds(holds);
        }
        let outcome = self.evaluate(&part, true, variables);
        if let (Outcome::Holds(holds), Some((_, ..MAX_REMEMBERED))) = (&outcome, known)
            && let Ok(mut answers) = self.answers.write()
        {
            answers.insert(part, *holds);
        }
        outcome
    }

    fn evaluate(&self, json: &[u8], is_checked: bool, variables: [&[u8]; 2]) -> Outcome {
        let is_json = is_checked || serde_json::from_slice::<serde::de::IgnoredAny>(json).is_ok();
        if is_json && is_too_deep(json) {
            return Outcome::Failed(format!(
                "its body is nested more than {MAX_DEPTH} levels deep"
            ));
        }
        let input =
            is_json.then(|| parse(json)).flatten().unwrap_or_else(|| Val::utf8_str(json.to_vec()));
        let variables =
            variables.map(|json| json.first().and_then(|_| parse(json)).unwrap_or_default());
        let outputs = self.program.run(input, variables);
        Outcome::Holds(outputs.map_while(Result::ok).any(|output| output.as_bool()))
    }

    fn transform(&self, body: &[u8]) -> Result<Outcome, String> {
        let input = parse_single(body).map_err(|error| format!("cannot read the body: {error}"))?;
        let before = input.to_string();
        let mut outputs = self.program.run(input, []);
        match (outputs.next(), outputs.next()) {
            (Some(Err(exception)), _) | (_, Some(Err(exception))) => match exception.get_err() {
                Ok(error) => Err(format!("failed: {error}")),
                Err(_) => Err("halted".to_owned()),
            },
            // A misspelt path gives null, which would replace the message with nothing.
            (None | Some(Ok(Val::Null)), _) => Err("gave null or no value".to_owned()),
            (Some(Ok(output)), None) => Ok(match output.to_string() {
                after if after == before => Outcome::Unchanged,
                after => Outcome::Changed { before, after },
            }),
            _ => Err("gave more than one value".to_owned()),
        }
    }
}

fn parse(json: &[u8]) -> Option<Val> {
    parse_single(json).or_else(|_| parse_single(&without_lone_surrogates(json))).ok()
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
