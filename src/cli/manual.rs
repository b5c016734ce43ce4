//! `dlq-sink completions` and `dlq-sink man`, from the same definition as `--help`.

use std::io::{self, Write};
use std::path::Path;

use anyhow::Context;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, Outcome};

pub fn completions(shell: Shell) -> anyhow::Result<Outcome> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "dlq-sink", &mut script);
    io::stdout().write_all(&script)?;
    Ok(Outcome::Done)
}

pub fn man_pages(directory: &Path) -> anyhow::Result<Outcome> {
    std::fs::create_dir_all(directory)
        .and_then(|()| clap_mangen::generate_to(Cli::command(), directory))
        .with_context(|| format!("cannot write the man pages to {}", directory.display()))?;
    Ok(Outcome::Done)
}
