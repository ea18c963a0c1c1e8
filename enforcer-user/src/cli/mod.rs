//! The command line, with a file for each command.

mod attach_agent;
mod check;
mod connections;
mod detach;
mod doctor;
mod explain;
mod generate;
mod import_quotas;
mod reload;
mod run;
mod set;
mod status;
mod suggest;
mod top;
mod topics;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::daemon::control::{self, Request};
use crate::model::Globs;

const DEFAULT_CONFIG: &str = "/etc/kafka-enforcer/config.yaml";

/// Reservations, weights and limits for Kafka traffic, enforced in the Linux kernel.
#[derive(Parser)]
#[command(name = "kafka-enforcer", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Where the daemon's socket is. Give each daemon on a machine its own.
    #[arg(long, global = true, value_name = "DIR", default_value = "/run/kafka-enforcer")]
    state_dir: PathBuf,
}

#[derive(Subcommand)]
enum Command {
    /// Enforce a configuration until stopped, then restore the interface.
    Run(run::Run),
    /// Check a configuration, and show what each class gets when all are busy.
    Check(check::Check),
    /// Check this machine against a configuration, and say how to fix what is amiss.
    Doctor(doctor::Doctor),
    /// Make the daemon read its file again. A bad file changes nothing.
    Reload(Format),
    /// Show each class's traffic against its contract.
    Status(status::Status),
    /// Watch the classes live, and look into their connections and topics.
    Top(top::Top),
    /// List the open connections, with who they are and their class.
    Connections(Box<connections::Connections>),
    /// Show each topic's rates and lag.
    Topics(topics::Topics),
    /// Say why a connection, or a set of facts, is in its class, and what holds it back.
    Explain(Box<explain::Explain>),
    /// Override a class's numbers, or the mode, for a while.
    Set(Box<set::Set>),
    /// Watch the traffic, and write a file with classes for it.
    Suggest(suggest::Suggest),
    /// Print classes that take the place of Kafka's quotas. It changes nothing.
    ImportQuotas(import_quotas::ImportQuotas),
    /// Load the agent into a running broker, so that its TLS listeners are classed too.
    AttachAgent(attach_agent::AttachAgent),
    /// Stop the daemon, or clean up after a killed one, and restore the interface.
    Detach(detach::Detach),
    /// Write the man pages, completions for bash, fish and zsh, and the file's JSON Schema.
    Generate(generate::Generate),
}

#[derive(Args)]
struct Format {
    /// Print JSON, with rates in bytes a second.
    #[arg(long)]
    json: bool,
}

impl Format {
    fn print<T: Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
        print(&if self.json { serde_json::to_string_pretty(value)? + "\n" } else { as_text(value) })
    }

    /// With `--json` they are in the output.
    fn warn(&self, warnings: &[String]) {
        if !self.json {
            warn(warnings);
        }
    }
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
}

fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => Ok(written?),
    }
}

/// For `--for`.
fn duration(text: &str) -> Result<Duration> {
    let duration = humantime::parse_duration(text)?;
    ensure!(
        (1..=30 * 24 * 3600).contains(&duration.as_secs()),
        "give from 1s to 30d, such as 90s, 10m or 2h"
    );
    Ok(duration)
}

fn ask<T: DeserializeOwned>(state_dir: &Path, request: &Request) -> Result<T> {
    control::call(state_dir, request)?.with_context(|| {
        format!("no daemon answers in {}: start one with `kafka-enforcer run`, or give its `--state-dir`", state_dir.display())
    })
}

fn glob(pattern: &str) -> Result<Globs> {
    Ok(Globs::new(vec![pattern.to_owned()])?)
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A read from a hung disk must not keep the process alive.
    runtime.shutdown_background();
    result
}

/// A static glibc would load the machine's own name service modules, which may not fit it.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
fn use_built_in_name_services() {
    unsafe extern "C" {
        fn __nss_configure_lookup(
            database: *const libc::c_char,
            services: *const libc::c_char,
        ) -> i32;
    }
    for (database, services) in [
        (c"hosts", c"files dns"),
        (c"group", c"files"),
        (c"passwd", c"files"),
        (c"services", c"files"),
    ] {
        // SAFETY: both are C strings, and no other thread runs yet.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

pub fn main() -> ExitCode {
    #[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
    use_built_in_name_services();
    let Cli { command, state_dir } = Cli::parse();
    let result = match command {
        Command::Run(run) => run.run(&state_dir),
        Command::Check(check) => check.run(),
        Command::Doctor(doctor) => doctor.run(&state_dir),
        Command::Reload(format) => reload::run(&state_dir, &format),
        Command::Generate(generate) => generate.run(),
        Command::Status(status) => status.run(&state_dir),
        Command::Connections(connections) => connections.run(&state_dir),
        Command::Top(top) => top.run(&state_dir),
        Command::Set(set) => set.run(&state_dir),
        Command::Suggest(suggest) => suggest.run(&state_dir),
        Command::ImportQuotas(import) => import.run(),
        Command::Topics(topics) => topics.run(&state_dir),
        Command::Explain(explain) => explain.run(&state_dir),
        Command::AttachAgent(attach) => attach.run(&state_dir),
        Command::Detach(detach) => detach.run(&state_dir),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

#[cfg(test)]
mod examples;
