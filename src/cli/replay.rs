//! `dlq-sink replay`

use super::Outcome;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn execute(_: &Config, _: &Arguments) -> anyhow::Result<Outcome> {
    anyhow::bail!("`replay` is not available yet")
}
