use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;

use super::Format;
use crate::agent::Jvm;
use crate::daemon::control::{self, Request};
use crate::model::{ProcessId, Snapshot};

const JAR: &str = "kafka-enforcer-agent.jar";
const PACKAGED: &str = "/usr/share/kafka-enforcer";
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct AttachAgent {
    /// The broker's process. By default, the only one in this network namespace.
    #[arg(long, value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
    /// The agent, as the broker sees it. By default, the one beside this program or the package's.
    #[arg(long, value_name = "FILE")]
    jar: Option<PathBuf>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Outcome {
    pid: i32,
    /// False if no daemon could be asked.
    connected: bool,
}

impl AttachAgent {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        let jvm = self.pid.map_or_else(Jvm::of_broker, |pid| Ok(Jvm { pid }))?;
        jvm.check()?;
        jvm.load_agent(&self.jar(&jvm)?, &std::path::absolute(state_dir)?)?;
        let outcome = Outcome { pid: jvm.pid, connected: await_agent(state_dir, jvm.pid)? };
        self.format.print(&outcome, |Outcome { pid, connected }| {
            let link = if *connected { "reports to the daemon" } else { "will report to a daemon" };
            format!(
                "the agent is in process {pid} until that ends, and {link} in {}\n",
                state_dir.display()
            )
        })
    }

    fn jar(&self, jvm: &Jvm) -> Result<PathBuf> {
        let candidates = match &self.jar {
            Some(jar) => vec![std::path::absolute(jar)?],
            None => {
                vec![std::env::current_exe()?.with_file_name(JAR), Path::new(PACKAGED).join(JAR)]
            }
        };
        let found = candidates.iter().find(|jar| jvm.path(jar).is_file()).cloned();
        found.with_context(|| {
            format!(
                "the broker sees no {}: put the agent where it can, and give `--jar`",
                candidates[0].display()
            )
        })
    }
}

/// False if no daemon can be asked.
fn await_agent(state_dir: &Path, pid: i32) -> Result<bool> {
    let start = Instant::now();
    while let Ok(Some(status)) = control::call::<Snapshot>(state_dir, &Request::Status) {
        if status.agents.iter().any(|one| [ProcessId(pid), ProcessId::HIDDEN].contains(one)) {
            return Ok(true);
        }
        ensure!(
            start.elapsed() < PATIENCE,
            "the agent is loaded, but has not reached the daemon: see the broker's standard error, and `status`"
        );
        std::thread::sleep(Duration::from_millis(100));
    }
    Ok(false)
}
