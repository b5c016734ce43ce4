//! `dlq-sink ui`

use super::Outcome;
use crate::config::Config;

#[derive(clap::Args)]
pub struct Arguments {}

pub fn execute(_: &Config, _: &Arguments) -> anyhow::Result<Outcome> {
    anyhow::bail!("`ui` is not available yet")
}
