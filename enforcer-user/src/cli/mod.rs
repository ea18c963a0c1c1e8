//! The command line, with a file for each command.

mod check;
mod connections;
mod detach;
mod explain;
mod run;
mod status;
mod topics;

use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::daemon::control::{self, Request};
use crate::model::Globs;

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
    /// Show each class's traffic against its contract.
    Status(Format),
    /// List the open connections, with who they are and their class.
    Connections(Box<connections::Connections>),
    /// Show each topic's rates and lag.
    Topics(topics::Topics),
    /// Say why a connection, or a set of facts, is in its class, and what holds it back.
    Explain(Box<explain::Explain>),
    /// Stop the daemon, or clean up after a killed one, and restore the interface.
    Detach(Format),
}

#[derive(Args)]
struct Format {
    /// Print JSON, with rates in bytes a second.
    #[arg(long)]
    json: bool,
}

impl Format {
    fn print<T: Serialize>(&self, value: &T, as_text: impl FnOnce(&T) -> String) -> Result<()> {
        let text =
            if self.json { serde_json::to_string_pretty(value)? + "\n" } else { as_text(value) };
        match std::io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
            written => Ok(written?),
        }
    }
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

pub fn main() -> ExitCode {
    let Cli { command, state_dir } = Cli::parse();
    let result = match command {
        Command::Run(run) => run.run(&state_dir),
        Command::Check(check) => check.run(),
        Command::Status(format) => status::run(&state_dir, &format),
        Command::Connections(connections) => connections.run(&state_dir),
        Command::Topics(topics) => topics.run(&state_dir),
        Command::Explain(explain) => explain.run(&state_dir),
        Command::Detach(format) => detach::run(&state_dir, &format),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
