//! The released binary, run as an operator would run it.

use std::path::PathBuf;
use std::process::{Command, ExitStatus, Output};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use anyhow::{Context, Result, ensure};
use enforcer_user::model::{ClassStatus, ConnectionStatus, Snapshot};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;

use crate::broker::{LOG_DIR, PORT_SASL, PORT_V4, PORT_V6};
use crate::clock::wait_for;
use crate::lab::Lab;
use crate::process::Process;
use crate::security::Security;
use crate::setting;

pub struct Enforcer<'a> {
    lab: &'a Lab,
    pub process: Process,
}

pub fn binary() -> Result<String> {
    setting("LAB_ENFORCER")
}

/// `kafka-enforcer ARGS` on the broker.
pub fn command(lab: &Lab, args: &[&str]) -> Result<Command> {
    let mut command = lab.broker.command(binary()?);
    command.args(args).arg("--state-dir").arg(lab.path("state"));
    Ok(command)
}

/// A whole file for the lab's link and broker, around a list of classes.
pub fn config(lab: &Lab, classes: &str) -> Result<String> {
    let (megabits, log_dir) = (lab.link.megabits, lab.path(LOG_DIR));
    std::fs::create_dir_all(&log_dir)?;
    Ok(format!(
        "interface: eth0\ncapacity: {megabits} Mbit/s\nlisteners: [{PORT_V4}, {PORT_V6}, {PORT_SASL}]\nlog_dirs: [{}]\nclasses: {classes}\n",
        log_dir.display()
    ))
}

/// Adds the broker's two TLS listeners to a file.
pub fn with_tls(config: &str) -> String {
    let tls = Security::TLS.map(|one| format!("{{ port: {}, tls: true }}, ", one.port()));
    config.replacen("listeners: [", &format!("listeners: [{}", tls.concat()), 1)
}

pub fn save(lab: &Lab, config: &str) -> Result<PathBuf> {
    let file = lab.path("enforcer.yaml");
    std::fs::write(&file, config)?;
    Ok(file)
}

impl<'a> Enforcer<'a> {
    pub fn start(lab: &'a Lab, classes: &str) -> Result<Self> {
        Self::with_config(lab, &config(lab, classes)?)
    }

    pub fn with_config(lab: &'a Lab, config: &str) -> Result<Self> {
        Self::spawn(lab, config)?.ready()
    }

    /// Does not wait for it.
    pub fn spawn(lab: &'a Lab, config: &str) -> Result<Self> {
        Self::unready(lab, command(lab, &["run"])?.arg("--config").arg(save(lab, config)?))
    }

    /// Starts `run`, and waits until it enforces.
    pub fn watch(lab: &'a Lab, run: &mut Command) -> Result<Self> {
        Self::unready(lab, run)?.ready()
    }

    fn unready(lab: &'a Lab, run: &mut Command) -> Result<Self> {
        static STARTS: AtomicU32 = AtomicU32::new(0);
        let log = lab.path(&format!("enforcer-{}.log", STARTS.fetch_add(1, Relaxed)));
        Ok(Self { lab, process: Process::spawn(run, log)? })
    }

    pub fn ready(mut self) -> Result<Self> {
        wait_for("the enforcer to start", 120.0, || {
            self.process.ensure_running()?;
            Ok(self.process.log().contains(" classes on "))
        })?;
        Ok(self)
    }

    pub fn await_agent(self) -> Result<Self> {
        wait_for("the agent", 10.0, || Ok(!self.status()?.agents.is_empty())).map(|()| self)
    }

    pub fn reload(&self, classes: &str) -> Result<()> {
        save(self.lab, &config(self.lab, classes)?)?;
        self.ask(&["reload"]).map(drop)
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process.child), signal)?)
    }

    pub fn wait_for_log(&self, text: &str) -> Result<()> {
        wait_for(text, 10.0, || Ok(self.process.log().contains(text)))
            .with_context(|| self.process.log())
    }

    /// The output of a command that must succeed.
    pub fn ask(&self, args: &[&str]) -> Result<String> {
        let Output { status, stdout, stderr } = command(self.lab, args)?.output()?;
        ensure!(
            status.success(),
            "{args:?}: {}",
            String::from_utf8_lossy(&[stdout.clone(), stderr].concat())
        );
        Ok(String::from_utf8(stdout)?)
    }

    pub fn json<T: DeserializeOwned>(&self, args: &[&str]) -> Result<T> {
        Ok(serde_json::from_str(&self.ask(&[args, &["--json"]].concat())?)?)
    }

    pub fn status(&self) -> Result<Snapshot> {
        self.json(&["status"])
    }

    /// The busiest first.
    pub fn connections(&self) -> Result<Vec<ConnectionStatus>> {
        self.json(&["connections"])
    }

    pub fn class(&self, path: &str) -> Result<ClassStatus> {
        self.status()?.classes.into_iter().find(|class| class.path == path).context("no such class")
    }

    /// Sends `signal`, and waits for the end.
    pub fn end(mut self, signal: Signal) -> Result<ExitStatus> {
        self.process.ensure_running()?;
        self.signal(signal)?;
        Ok(self.process.child.wait()?)
    }

    pub fn stop(self) -> Result<()> {
        let status = self.end(Signal::TERM)?;
        ensure!(status.success(), "the enforcer ended with {status}");
        Ok(())
    }
}

/// A killed daemon would leave the lab shaped.
impl Drop for Enforcer<'_> {
    fn drop(&mut self) {
        if self.process.ensure_running().is_ok() && self.signal(Signal::TERM).is_ok() {
            let _ = wait_for("its end", 5.0, || Ok(self.process.ensure_running().is_err()));
        }
    }
}

/// The one line that a failing command prints.
#[track_caller]
pub fn refusal(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert!(
        status.code() == Some(1) && stdout.is_empty() && message.lines().count() == 1,
        "{status}: {message}"
    );
    message
}
