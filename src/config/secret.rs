//! Secrets that stay out of the configuration file. They are read only by the commands that use them.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// Looks in the variable `DLQ_SINK_<NAME>`, then in systemd's credential `name`, then in `file`,
/// which the setting `key` gave.
///
/// A credential comes before the file so that one file, which only root can read, serves both the
/// service and an operator's shell.
pub fn find(name: &str, key: &str, file: Option<&Path>) -> Result<Option<String>, String> {
    let variable = format!("DLQ_SINK_{}", name.to_ascii_uppercase().replace(['-', '.'], "_"));
    if let Some(secret) = std::env::var(&variable).ok().filter(|secret| !secret.is_empty()) {
        return Ok(Some(secret));
    }
    if let Some(directory) = std::env::var_os("CREDENTIALS_DIRECTORY") {
        match read(&PathBuf::from(directory).join(name)) {
            Ok(secret) if !secret.is_empty() => return Ok(Some(secret)),
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(format!("cannot read systemd's credential {name}: {error}"));
            }
            _ => {}
        }
    }
    let Some(file) = file else { return Ok(None) };
    let cause = match read(file) {
        Ok(secret) if !secret.is_empty() => return Ok(Some(secret)),
        Ok(_) => "it is empty".to_owned(),
        Err(error) => error.to_string(),
    };
    Err(format!("{key}: cannot read {}: {cause}; fix the file, or set {variable}", file.display()))
}

/// Another user than the configuration names, so that the daemon and `retry` can share one file.
pub fn user(login: &str) -> Result<Option<String>, String> {
    find(&format!("{login}-user"), "", None)
}

/// Editors and `echo` end a file with a newline, and some start it with a byte order mark.
fn read(file: &Path) -> std::io::Result<String> {
    let text = std::fs::read_to_string(file)?;
    Ok(text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
}
