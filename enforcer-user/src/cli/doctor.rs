use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::Args;

use super::{DEFAULT_CONFIG, Format, block_on};
use crate::daemon::References;
use crate::daemon::control::{self, Request};
use crate::engine::{self, Engine};
use crate::kernel::probes;
use crate::model::{Checkup, Greeting, Listener, Probe, Severity, Snapshot};
use crate::{config, kafka, report};

#[derive(Args)]
pub struct Doctor {
    /// The YAML file.
    #[arg(long, short, value_name = "FILE", default_value = DEFAULT_CONFIG)]
    config: PathBuf,
    #[command(flatten)]
    format: Format,
}

impl Doctor {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        let policy = Arc::new(config::load(&self.config, probes::speed)?.policy);
        let (plan, listening) = (Engine::new(policy.clone()).plan(), probes::listening()?);
        let greet = |listener: &Listener| {
            let address = listening.get(&listener.port).copied();
            (*listener, address.map_or(Greeting::NotListening, kafka::greet))
        };
        let status: Option<Snapshot> = control::call(state_dir, &Request::Status).ok().flatten();
        let checkup = Checkup {
            machine: block_on(async { Ok(probes::machine(&plan)) })?,
            daemon_answers: control::is_served(state_dir).unwrap_or(true),
            // Before the listeners get connections of ours.
            interface: probes::interface(&policy).map_err(|error| format!("{error:#}")),
            references: References::look_up(&policy, &[])
                .map_or_else(|error| Probe::Failed(format!("{error:#}")), |_| Probe::Passed),
            tls: status.map(|status| status.tls).unwrap_or_default(),
            listeners: policy.listeners.iter().map(greet).collect(),
        };
        let findings = engine::diagnose(&policy, &checkup);
        self.format.print(&findings, |all| report::findings(all))?;
        let errors = findings.iter().filter(|one| one.severity == Severity::Error).count();
        ensure!(errors == 0, "findings that must be fixed: {errors}");
        Ok(())
    }
}
