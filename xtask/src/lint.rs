//! Each language's formatter and linter.

use anyhow::{Result, ensure};

use crate::lab::Needs;
use crate::shell::{Run, cargo, command};
use crate::{agent, clients, setup, toolchain};

pub fn all() -> Result<()> {
    const DENY_WARNINGS: [&str; 2] = ["--", "-Dwarnings"];
    cargo(["fmt", "--all", "--check"]).run()?;
    // With the tests' profile, macros and build scripts are compiled once for both.
    cargo([
        "clippy",
        "--profile=lab",
        "--locked",
        "--workspace",
        "--all-targets",
        "--features=enforcer-lab/fuzz",
    ])
    .args(DENY_WARNINGS)
    .run()?;
    toolchain::cargo_for_bpf("clippy", std::env::var(toolchain::TARGET_DIR)?.as_ref())?
        .args(DENY_WARNINGS)
        .run()?;

    setup::system_packages(Needs::AllClients)?;
    command("java", ["-Dorg.checkstyle.google.severity=error", "-cp"])
        .arg(clients::jars("checkstyle")?)
        .args(["com.puppycrawl.tools.checkstyle.Main", "-c", "/google_checks.xml", clients::JAVA])
        .arg(agent::SOURCES)
        .run()?;

    clients::go()?;
    let unformatted = command("gofmt", ["-d", clients::GO]).output()?.stdout;
    ensure!(
        unformatted.is_empty(),
        "gofmt would change:\n{}",
        String::from_utf8_lossy(&unformatted)
    );
    command("go", ["vet", "-buildvcs=false"]).current_dir(clients::GO).run()?;

    let python = clients::python()?;
    command(python.join("ruff"), ["check", "--no-cache", clients::PYTHON]).run()?;
    command(python.join("ruff"), ["format", "--check", "--no-cache", clients::PYTHON]).run()?;
    command(python.join("mypy"), ["--strict", "--cache-dir=/dev/null", clients::PYTHON]).run()?;

    let node = clients::node()?;
    command(node.join("node_modules/.bin/eslint"), ["--max-warnings=0"]).current_dir(node).run()
}
