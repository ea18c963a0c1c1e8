//! A child that logs to a file and does not outlive its owner.

use std::fs::File;
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result, bail};

pub struct Process {
    pub child: Child,
    log: PathBuf,
}

impl Process {
    pub fn spawn(command: &mut Command, log: PathBuf) -> Result<Self> {
        let child = command.stderr(File::create(&log)?).spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot run {:?}", command.get_program()))?,
            log,
        })
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(&self.log).unwrap_or_default()
    }

    pub fn ensure_running(&mut self) -> Result<()> {
        match self.child.try_wait()? {
            None => Ok(()),
            Some(status) => bail!("{} ended ({status}):\n{}", self.log.display(), self.log()),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let has_failed = self.child.try_wait().is_ok_and(|ended| {
            ended.is_some_and(|status| status.code().is_some_and(|code| code != 0))
        });
        let _ = self.child.kill();
        let _ = self.child.wait();
        if has_failed || std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {}\n{}",
                self.log.display(),
                lines[lines.len().saturating_sub(15)..].join("\n")
            );
        }
    }
}
