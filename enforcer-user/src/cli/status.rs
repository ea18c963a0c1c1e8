use std::path::Path;

use anyhow::Result;
use clap::Args;

use super::{Format, ask};
use crate::daemon::control::Request;
use crate::report;

#[derive(Args)]
pub struct Status {
    /// Show each class summed and for each broker, as the daemons tell each other.
    #[arg(long)]
    cluster: bool,
    #[command(flatten)]
    format: Format,
}

impl Status {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        if self.cluster {
            self.format.print(&ask(state_dir, &Request::ClusterStatus)?, report::cluster)
        } else {
            self.format.print(&ask(state_dir, &Request::Status)?, report::status)
        }
    }
}
