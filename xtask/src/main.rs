//! `cargo xtask`: every command does the set-up that it needs.

mod agent;
mod clients;
mod fuzz;
mod kernels;
mod lab;
mod lint;
mod package;
mod setup;
mod shell;
#[path = "../../enforcer-user/build/toolchain.rs"]
mod toolchain;

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::lab::Needs;
use crate::shell::{Run, cargo};

#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Fetch and install all that the other tasks need.
    Setup,
    /// Build target/release/kafka-enforcer, and the agent beside it.
    Build,
    /// Flood a real broker, turn the enforcer on, and watch a reserved tenant recover.
    Demo {
        /// Also draw the README's pictures, in this folder. It needs tmux.
        #[arg(long, value_name = "DIR")]
        pictures: Option<String>,
    },
    /// Run the unit tests, then the tests in network namespaces.
    Test {
        /// Run only the tests whose names contain this.
        filter: Option<String>,
        /// Run a smoke test on Debian's kernels instead, under qemu.
        #[arg(long, conflicts_with_all = ["filter", "installed"])]
        kernel: bool,
        /// Try what the .deb and `cargo install` put in place instead.
        #[arg(long, conflicts_with = "filter")]
        installed: bool,
    },
    /// Fuzz the frame parser and the other decoders.
    Fuzz(fuzz::Fuzz),
    /// Build a static binary, a .deb and an .rpm in target/packages.
    Package,
    /// Measure the enforcer beside no guard and Kafka's quotas.
    #[command(disable_help_flag = true)]
    Bench {
        /// See `cargo xtask bench --help`.
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check the format of all code and lint it, with warnings denied.
    Lint,
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> Result<()> {
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    setup::toolchain()?;
    match task {
        Task::Setup => lab::prepare(Needs::AllClients).map(drop),
        Task::Build => {
            cargo(["build", "--release", "--locked", "--package=enforcer-user"]).run()?;
            agent::build().map(drop)
        }
        Task::Demo { pictures } => lab::run("demo", Needs::Java, pictures.as_slice()),
        Task::Bench { arguments } => lab::run("bench", Needs::AllClients, &arguments),
        Task::Lint => lint::all(),
        Task::Fuzz(fuzz) => fuzz.run(),
        Task::Package => package::all().map(drop),
        Task::Test { kernel: true, .. } => kernels::test(),
        Task::Test { installed: true, .. } => package::test(),
        Task::Test { filter, .. } => {
            lab::unit_tests(filter.as_deref())?;
            lab::test(filter.as_deref(), None)
        }
    }
}
