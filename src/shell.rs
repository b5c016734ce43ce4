//! Commands that are printed for people to paste. A name in one is only ever a name.

use itertools::Itertools;

/// The words of a command, each quoted if it needs it. The result is printable ASCII.
pub fn command<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(quote).join(" ")
}

fn quote(word: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_./:=@+,".contains(&byte);
    if !word.is_empty() && word.bytes().all(is_plain) {
        return word.to_owned();
    }
    // A backtick would end the code span that chat programs show a command in.
    let is_visible = |byte: u8| matches!(byte, b' '..=b'~') && byte != b'`';
    if word.bytes().all(is_visible) {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    let escape = |byte| match is_plain(byte) {
        true => char::from(byte).to_string(),
        false => format!("\\{byte:03o}"),
    };
    format!("$'{}'", word.bytes().map(escape).join(""))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shell_reads_back_exactly_the_words() {
        let words =
            ["a.dlq", "", "it's", "$(echo x) `y` \"z\" \\ * !", "a\n\u{1b}[2Jb", "ü\u{202e}1"];
        let command = super::command(["printf", "%s|"].into_iter().chain(words));
        assert!(command.bytes().all(|byte| matches!(byte, b' '..=b'~')), "{command}");
        let output = std::process::Command::new("bash").args(["-c", &command]).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), words.join("|") + "|");
    }
}
