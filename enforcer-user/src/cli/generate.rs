use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::Cli;

#[derive(Args)]
pub struct Generate {
    /// Where to put them.
    dir: PathBuf,
}

impl Generate {
    pub fn run(self) -> Result<()> {
        let write = || {
            std::fs::create_dir_all(&self.dir)?;
            for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
                clap_complete::generate_to(
                    shell,
                    &mut Cli::command(),
                    "kafka-enforcer",
                    &self.dir,
                )?;
            }
            std::fs::write(self.dir.join("schema.json"), crate::config::schema())?;
            clap_mangen::generate_to(Cli::command(), &self.dir)
        };
        write().with_context(|| format!("cannot write to {}", self.dir.display()))
    }
}
