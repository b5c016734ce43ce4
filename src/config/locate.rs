//! Where the configuration is when nobody says.

use std::path::PathBuf;

use itertools::Itertools;

use super::ConfigError;

const FILE_NAME: &str = "dlq-sink.toml";

/// The first of the usual places that has a file.
pub fn default_file() -> Result<PathBuf, ConfigError> {
    let user = user_directory("XDG_CONFIG_HOME", ".config");
    let directories = [Some(".".into()), user, Some("/etc/dlq-sink".into())];
    let files = directories.into_iter().flatten().map(|dir| dir.join(FILE_NAME)).collect_vec();
    files.iter().find(|file| file.exists()).cloned().ok_or_else(|| ConfigError {
        file: FILE_NAME.into(),
        problem: format!(
            "there is none at {}; name one with --config or DLQ_SINK_CONFIG",
            files.iter().map(|file| file.display()).join(", ")
        ),
    })
}

/// Our folder in one of the XDG base directories.
pub fn user_directory(variable: &str, below_home: &str) -> Option<PathBuf> {
    let base = std::env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(base.or_else(|| Some(std::env::home_dir()?.join(below_home)))?.join("dlq-sink"))
}
