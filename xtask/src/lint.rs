//! Each language's formatter and linter.

use anyhow::Result;

use crate::shell::{Run, cargo, command};
use crate::{clients, setup, toolchain};

pub fn all() -> Result<()> {
    const DENY_WARNINGS: [&str; 2] = ["--", "-Dwarnings"];
    cargo(["fmt", "--all", "--check"]).run()?;
    cargo(["clippy", "--locked", "--workspace", "--all-targets"]).args(DENY_WARNINGS).run()?;
    toolchain::cargo_for_bpf("clippy")?.args(DENY_WARNINGS).run()?;

    setup::system_packages()?;
    command("java", ["-Dorg.checkstyle.google.severity=error", "-cp"])
        .arg(clients::jars("checkstyle")?)
        .args([
            "com.puppycrawl.tools.checkstyle.Main",
            "-c",
            "/google_checks.xml",
            clients::JAVA_SOURCES,
        ])
        .run()
}
