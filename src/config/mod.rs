//! The configuration file. `config/full.toml` documents every setting.

mod archive;
mod broker;
mod drain;
mod replay;
mod values;

use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use archive::{ArchiveConfig, Location};
pub use broker::BrokerConfig;
pub use drain::DrainConfig;
pub use replay::ReplayConfig;

/// Ends the program with exit code 78.
#[derive(Debug, thiserror::Error)]
#[error("bad configuration in {}: {problem}", file.display())]
pub struct ConfigError {
    pub file: PathBuf,
    pub problem: String,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(default = "default_environment", deserialize_with = "values::label")]
    pub environment: String,
    broker: Option<BrokerConfig>,
    pub archive: ArchiveConfig,
    drain: Option<DrainConfig>,
    #[serde(default)]
    pub replay: ReplayConfig,
    #[serde(skip)]
    pub file: PathBuf,
}

fn default_environment() -> String {
    "default".to_owned()
}

impl Config {
    pub fn load(file: &Path) -> Result<Self, ConfigError> {
        let bad = |problem| ConfigError { file: file.to_owned(), problem };
        let text = std::fs::read_to_string(file).map_err(|error| {
            bad(format!("cannot read it: {error}; --config takes a TOML file saved as UTF-8"))
        })?;
        let mut config = parse(&text).map_err(bad)?;
        config.file = std::path::absolute(file).map_err(|error| bad(error.to_string()))?;

        // A service and a shell start in different directories, and must mean the same files.
        let base = config.file.parent().unwrap_or(Path::new("/")).to_owned();
        config.archive.settle(&base).map_err(bad)?;
        config.broker.iter_mut().try_for_each(|broker| broker.settle(&base)).map_err(bad)?;
        config.drain.iter_mut().for_each(|drain| drain.settle(&base));
        Ok(config)
    }

    pub fn broker(&self) -> Result<&BrokerConfig, ConfigError> {
        let mend = "[broker] is missing; add it with url = \"amqp://user:password@host:5672/%2f\"";
        self.broker.as_ref().ok_or_else(|| self.error(mend))
    }

    pub fn drain(&self) -> Result<&DrainConfig, ConfigError> {
        let mend = "[drain] is missing; add it with queues = [\"orders.dlq\"]";
        self.drain.as_ref().ok_or_else(|| self.error(mend))
    }

    pub fn error(&self, problem: impl ToString) -> ConfigError {
        ConfigError { file: self.file.clone(), problem: problem.to_string() }
    }
}

/// The parser's own report quotes the line, which may hold a password, so this one does not.
fn parse(text: &str) -> Result<Config, String> {
    let line = |error: &toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        before.matches('\n').count() + 1
    };
    let document = toml::Deserializer::parse(text)
        .map_err(|error| format!("line {}: not valid TOML: {}", line(&error), error.message()))?;
    serde_path_to_error::deserialize(document).map_err(|error| {
        let message = error.inner().message().replace("unknown field", "unknown key");
        let message = match message.strip_prefix("missing field ") {
            Some("`archive`") => return ArchiveConfig::MISSING.to_owned(),
            Some(key) => format!("{key} is missing; add it to this section"),
            None => values::without_credentials(&message),
        };
        format!("line {}, {}: {message}", line(error.inner()), error.path())
    })
}
