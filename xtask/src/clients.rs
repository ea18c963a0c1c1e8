//! Kafka's jars, and the lab's real clients.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::shell::{Run, command, once, target_dir};
use crate::toolchain::cache;

const POM: &str = "tests/clients/java/pom.xml";
pub const JAVA_SOURCES: &str = "tests/clients/java/src";

/// A class path of all that a profile of the pom depends on.
pub fn jars(profile: &str) -> Result<PathBuf> {
    let dir = cache()?.join(format!("jars-{profile}"));
    once(&dir, &fs::read_to_string(POM)?, &format!("fetching the jars of {profile}"), || {
        command("mvn", ["--batch-mode", "--quiet", "--file", POM, "--activate-profiles", profile])
            .args(["dependency:copy-dependencies", &format!("-DoutputDirectory={}", dir.display())])
            .run()
    })?;
    Ok(dir.join("*"))
}

/// Compiles the Java client, and gives its classes' folder.
pub fn java(kafka: &Path) -> Result<PathBuf> {
    let classes = target_dir()?.join("clients/java");
    let mut sources =
        fs::read_dir(JAVA_SOURCES)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    sources.sort();
    let recipe = sources.iter().map(fs::read_to_string).collect::<Result<String, _>>()?;
    once(&classes, &recipe, "compiling the Java client", || {
        command(
            "javac",
            [
                "--release",
                "17",
                "-proc:none",
                "-Xlint:all,-path,-classfile,-options",
                "-Werror",
                "-cp",
            ],
        )
        .arg(kafka)
        .arg("-d")
        .arg(&classes)
        .args(&sources)
        .run()
    })?;
    Ok(classes)
}
