//! Finds the exception that matters in what a framework has recorded, under any that wrap it.

use std::borrow::Cow;

use bstr::ByteSlice;
use memchr::memmem;

use crate::message::lossy_prefix;

const MAX_TYPE_BYTES: usize = 255;
const MAX_MESSAGE_BYTES: usize = 1024;
/// Enough for `Neo4j`, `S3` and `Base64`, and too few for an id.
const MAX_DIGITS_IN_CLASS: usize = 3;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exception<'a> {
    /// Only ever shaped like the name of an exception class, so it is fit for logs and alerts.
    pub class: Option<String>,
    /// Whatever the framework calls the type, which could be any text.
    pub stated_type: Option<String>,
    pub message: Option<String>,
    pub stack_trace: Option<Cow<'a, [u8]>>,
}

type Text<'a> = Option<Cow<'a, [u8]>>;

impl<'a> Exception<'a> {
    pub(super) fn of(stated_type: Text, message: Text, stack_trace: Text<'a>) -> Self {
        let trace = stack_trace.as_deref().unwrap_or_default();
        let stated_type = stated_type.as_deref();
        let message = message.as_deref();
        let root = stack_trace.as_deref().and_then(root_cause);
        let (stated_type, message) = match root.and_then(split_type) {
            Some((name, message)) => (Some(name), Some(message)),
            None if stated_type.is_some() => (stated_type, message),
            None => match split_type(first_line(trace)).filter(|it| class_name(it.0).is_some()) {
                Some((name, rest)) => (Some(name), message.or(Some(rest))),
                None => (None, message),
            },
        };
        let text = |bytes: &[u8], most| lossy_prefix(bytes, most).into_owned();
        Exception {
            class: stated_type.or(message).and_then(class_name).map(str::to_owned),
            stated_type: stated_type.map(|name| text(name, MAX_TYPE_BYTES)),
            message: message.filter(|it| !it.is_empty()).map(|it| text(it, MAX_MESSAGE_BYTES)),
            stack_trace,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.stated_type.is_none() && self.message.is_none() && self.stack_trace.is_none()
    }
}

/// The line that names the innermost exception of the JVM or .NET, or the last one of Python.
fn root_cause(trace: &[u8]) -> Option<&[u8]> {
    let after = |text: &[u8], mark: &str| text.rfind(mark).map(|at| at + mark.len());
    let start = if trace.trim_ascii_start().starts_with(b"+ Exception Group ") {
        // Each line of a group is in a frame, and its members come after the group itself.
        let mut lines =
            trace.lines().rev().map(|line| line.trim_start_with(|c| c == ' ' || c == '|'));
        return lines.find(|line| class_name(line).is_some());
    } else if trace.starts_with(b"Traceback ") {
        // The frames are indented, and a message may go on for several lines.
        let frames = after(trace, "\n  File \"")?;
        let mut line_starts = trace[frames..].find_iter("\n").map(|at| frames + at + 1);
        line_starts.find(|&at| trace.get(at).is_some_and(|byte| !byte.is_ascii_whitespace()))
    } else {
        // .NET lists the chain before the first frame.
        let before_frames =
            &trace[..trace.find("\n   at ").or(trace.find("\n   ")).unwrap_or(trace.len())];
        after(trace, "\nCaused by: ").or_else(|| after(before_frames, " ---> "))
    };
    Some(first_line(&trace[start?..]))
}

fn first_line(text: &[u8]) -> &[u8] {
    let start = &text[..text.len().min(MAX_TYPE_BYTES + MAX_MESSAGE_BYTES)];
    start.lines().next().unwrap_or_default().trim_ascii_end()
}

/// The type and the message of a line such as `java.io.IOException: broken pipe`.
fn split_type(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let colon = memmem::find(line, b": ");
    let (head, message) = colon.map_or((line, &[][..]), |at| (&line[..at], &line[at + 2..]));
    // .NET writes a generic type's arity after a backtick, and some error codes in brackets.
    let name = &head[..memmem::find(head, b" (").unwrap_or(head.len())];
    let name = &name[..name.find_byte(b'`').unwrap_or(name.len())];
    let name = name.strip_suffix(b":").unwrap_or(name);
    (!name.is_empty() && name.iter().all(is_in_name)).then_some((name, message))
}

fn is_in_name(byte: &u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._$+:\\".contains(byte)
}

/// The class name that starts a report such as `java.io.IOException: broken pipe`.
///
/// It is strict, because the result is logged: no id, address, number or prose passes for one.
pub(super) fn class_name(report: &[u8]) -> Option<&str> {
    let name = str::from_utf8(split_type(first_line(report))?.0).ok()?;
    // An inner class, such as `FeignException$NotFound`, goes by its outer one.
    let mut classes = name.rsplit(['.', ':', '\\']).next()?.split(['$', '+']);
    let is_class = |class: &str| {
        class.starts_with(|c: char| c.is_ascii_uppercase())
            && ["Exception", "Error"].iter().any(|suffix| class.ends_with(suffix))
    };
    let digits = name.bytes().filter(u8::is_ascii_digit).count();
    let has_lone_colon = name.contains(':') && name.replace("::", "").contains(':');
    let is_one_name = !has_lone_colon && name.len() <= MAX_TYPE_BYTES;
    (classes.any(is_class) && digits <= MAX_DIGITS_IN_CLASS && is_one_name).then_some(name)
}
