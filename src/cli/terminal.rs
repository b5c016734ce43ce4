//! Output for people and pipes. Text from a message never reaches a terminal as control codes.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

/// Characters that move the cursor, start an escape sequence or reorder a line.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// `text` on one line, with escapes such as `\n` and `\u{1b}` for what is unsafe.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let escape =
        |c: char| if is_unsafe(c) { c.escape_default().to_string() } else { c.to_string() };
    text.chars().map(escape).collect()
}

/// One line of JSON. It also escapes the unsafe characters that JSON would allow raw.
pub fn write_json(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let json = serde_json::to_string(value)?;
    let mut rest = json.as_str();
    if !json.bytes().all(|byte| byte < 0x7f) {
        while let Some((at, c)) = rest.char_indices().find(|&(_, c)| is_unsafe(c)) {
            write!(out, "{}\\u{:04x}", &rest[..at], u32::from(c))?;
            rest = &rest[at + c.len_utf8()..];
        }
    }
    writeln!(out, "{rest}")
}

/// A line on standard error. If that is closed, there is nobody left to tell.
pub fn complain(problem: impl Display) {
    let _ = writeln!(io::stderr(), "dlq-sink: {}", printable(&problem.to_string()));
}

/// Drawn on standard error, and only if that is a terminal.
pub fn progress_bar(unit: &str) -> ProgressBar {
    let template = format!("{{bar:30}} {{human_pos}}/{{human_len}} {unit}, {{eta}} left {{msg}}");
    let style = ProgressStyle::with_template(&template).expect("the template is valid");
    ProgressBar::new(0).with_style(style)
}

/// `1 message`, `2,000 messages`.
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{} {}", indicatif::HumanCount(number), if number == 1 { one } else { many })
}
