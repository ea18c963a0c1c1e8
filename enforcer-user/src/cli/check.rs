use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use super::Format;
use crate::kernel::probes;
use crate::{config, engine, report};

#[derive(Args)]
pub struct Check {
    /// The YAML file.
    file: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let config = config::load(&self.file, probes::speed)?;
        let forecast = engine::forecast(&config.policy, config.warnings);
        self.format.print(&forecast, report::forecast)?;
        self.format.warn(&forecast.warnings);
        Ok(())
    }
}
