use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Args;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::daemon;

#[derive(Args)]
pub struct Run {
    /// The YAML file. SIGHUP and `reload` read it again.
    #[arg(long, short, value_name = "FILE", default_value = super::DEFAULT_CONFIG)]
    config: PathBuf,
    /// On SIGTERM, leave all in place for the next daemon, as SIGUSR2 does.
    #[arg(long)]
    keep_on_exit: bool,
    /// One of error, warn, info, debug and trace.
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

impl Run {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        // The netlink crates warn of every attribute that is newer than they are.
        let filter =
            Targets::new().with_default(self.log_level).with_target("netlink", LevelFilter::ERROR);
        let lines = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_ansi(std::io::stderr().is_terminal());
        tracing_subscriber::registry()
            .with(lines.with_target(false).log_internal_errors(false))
            .with(filter)
            .init();

        super::block_on(daemon::run(&self.config, state_dir, self.keep_on_exit))
    }
}
