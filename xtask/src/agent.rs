//! The Java agent, which is made again only when its sources change.

use std::fs;
use std::path::PathBuf;

use anyhow::Result;

use crate::setup;
use crate::shell::{Run, command, copy, once, target_dir};

const POM: &str = "enforcer-user/agent/pom.xml";
pub const SOURCES: &str = "enforcer-user/agent/src/main/java/kafkaenforcer/agent";
pub const JAR: &str = "kafka-enforcer-agent.jar";

/// Gives the jar, which is beside the release binary.
pub fn build() -> Result<PathBuf> {
    let (dir, jar) = (target_dir()?.join("agent"), target_dir()?.join("release").join(JAR));
    let recipe = fs::read_to_string(POM)? + &crate::clients::sources(SOURCES)?.1;
    once(&dir, &recipe, "building the agent", || {
        setup::system_packages(crate::lab::Needs::Jdk)?;
        command("mvn", ["--batch-mode", "--quiet", "--file", POM, "package"])
            .arg(format!("-Dout={}", dir.display()))
            .run()
    })?;
    // A broker that has the old one open must keep it.
    let _ = fs::remove_file(&jar);
    copy(dir.join(JAR), jar.clone())?;
    Ok(jar)
}
