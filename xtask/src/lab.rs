//! Builds as the user, and runs the namespace lab as root.
//!
//! There is nothing to clean up: the lab's namespaces, files and processes end with its process.
//! Only an interrupted `slow-cpu` or `slow-disk` leaves something: an empty cgroup.

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::shell::{Run, cargo, command, path, sudo, target_dir};
use crate::{agent, clients, setup};

/// Tests that mostly wait for Kafka, and measure no rate or delay.
const UNTIMED: [&str; 3] = ["cluster::", "agent::a_kafka_that", "agent::it_passes_on"];

/// How much of the lab a task uses.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Needs {
    Jdk,
    Java,
    AllClients,
}

/// Does the lab's set-up, and gives the words that run a program in it.
pub fn prepare(needs: Needs) -> Result<Vec<String>> {
    setup::system_packages(needs)?;
    let kafka = clients::jars("kafka-4.4")?;
    let mut paths = vec![
        ("PATH", path().into()),
        ("LAB_JAVA_CLIENT", clients::java(&kafka)?),
        ("LAB_KAFKA_4_4", kafka),
    ];
    if needs >= Needs::AllClients {
        paths.push(("LAB_GO_CLIENT", clients::go()?));
        paths.push(("LAB_PYTHON", clients::python()?.join("python")));
        paths.push(("LAB_NODE_CLIENT", clients::node()?.join("client.js")));
        paths.push(("LAB_PROMETHEUS", setup::prometheus()?));
        paths.push(("LAB_AGENT", agent::build()?));
        paths.push(("LAB_KAFKA_3_9", clients::jars("kafka-3.9")?));
    }
    let settings = paths.into_iter().map(|(name, path)| format!("{name}={}", path.display()));
    Ok(sudo().into_iter().chain(["env"]).map(String::from).chain(settings).collect())
}

/// The same, where the lab tries this `binary`.
fn runner(needs: Needs, binary: &Path) -> Result<Vec<String>> {
    Ok([prepare(needs)?, vec![format!("LAB_ENFORCER={}", binary.display())]].concat())
}

/// Both packages together, so that every task resolves the same features and shares one build.
pub fn in_profile(profile: &str, subcommand: &str) -> Command {
    cargo([
        subcommand,
        "--profile",
        profile,
        "--locked",
        "--package=enforcer-user",
        "--package=enforcer-lab",
    ])
}

pub fn run(program: &str, needs: Needs, arguments: &[String]) -> Result<()> {
    let built = target_dir()?.join("release");
    let runner = runner(needs, &built.join("kafka-enforcer"))?;
    in_profile("release", "build").run()?;
    let program = built.join(program);
    Err(command(&runner[0], &runner[1..]).arg(program).args(arguments).exec().into())
}

/// They share the lab's build of the dependencies. Our own code gets a debug build's checks.
pub fn unit_tests(filter: Option<&str>) -> Result<()> {
    let mut test = in_profile("lab", "test");
    for package in ["enforcer-ebpf", "enforcer-user", "enforcer-lab"] {
        for setting in ["opt-level=0", "debug-assertions=true", "overflow-checks=true"] {
            test.arg(format!("--config=profile.lab.package.{package}.{setting}"));
        }
    }
    test.args(["--package=enforcer-ebpf", "--lib"]).args(filter).run()
}

/// Tries another `binary` than the checkout's, if one is given.
pub fn test(filter: Option<&str>, binary: Option<&Path>) -> Result<()> {
    let own = target_dir()?.join("lab/kafka-enforcer");
    let runner = runner(Needs::AllClients, binary.unwrap_or(&own))?;
    let runner = format!("target.'cfg(all())'.runner={runner:?}");
    // Without a test among the targets, the dependencies would get other features, and be built again.
    in_profile("lab", "build").args(["--bin=kafka-enforcer", "--test=lab"]).run()?;
    let run = |threads: u32, selection: &[String]| {
        in_profile("lab", "test")
            .args(["--config", &runner, "--test=lab", "--", &format!("--test-threads={threads}")])
            .args(selection)
            .run()
    };
    // Otherwise one at a time: a lab that shares its cores measures the other lab.
    match filter {
        Some(filter) => run(1, &[filter.into()]),
        None => {
            let together = run(3, &UNTIMED.map(String::from));
            run(1, &UNTIMED.map(|name| format!("--skip={name}"))).and(together)
        }
    }
}
