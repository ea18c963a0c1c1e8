use std::path::Path;

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde::Serialize;

use super::Format;
use crate::daemon::control::{self, Request};
use crate::daemon::state_dir;
use crate::kernel;

#[derive(Args)]
pub struct Detach {
    /// Clean up on this interface, where the daemon and its state directory are both gone.
    #[arg(long, value_name = "NAME")]
    interface: Option<String>,
    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Outcome {
    detached: Vec<String>,
}

impl Detach {
    pub fn run(self, state_dir: &Path) -> Result<()> {
        let stopped = if self.interface.is_none() {
            control::call(state_dir, &Request::Detach)?
        } else {
            None
        };
        let detached = match stopped {
            Some(interface) => vec![interface],
            None => self.clean_up(state_dir)?,
        };
        self.format.print(&Outcome { detached }, |outcome| {
            format!("detached from {}\n", outcome.detached.join(", "))
        })
    }

    fn clean_up(&self, state_dir: &Path) -> Result<Vec<String>> {
        let noted = state_dir::interface(state_dir);
        let found = kernel::remove_leftovers(self.interface.as_deref().or(noted.as_deref()))?;
        if noted.is_some_and(|name| found.removed.contains(&name)) {
            state_dir::forget_interface(state_dir);
        }
        let dir = state_dir.display();
        if let ([], [other, ..]) = (&found.removed[..], &found.spared[..]) {
            bail!(
                "nothing to detach for {dir}, but another daemon has left {other} shaped: add `--interface {other}`"
            );
        }
        ensure!(
            !found.removed.is_empty(),
            "nothing to detach: no daemon answers in {dir}, and none has left anything on an interface here"
        );
        Ok(found.removed)
    }
}
