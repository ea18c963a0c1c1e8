//! Kafka's jars, and the lab's real clients. Each is made again only when its sources change.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::shell::{Run, command, once, target_dir};
use crate::toolchain::cache;

const POM: &str = "tests/clients/java/pom.xml";
pub const JAVA: &str = "tests/clients/java/lab";
pub const GO: &str = "tests/clients/go";
pub const PYTHON: &str = "tests/clients/python";
pub const NODE: &str = "tests/clients/node";

/// The files in `dir`, and all their text.
pub fn sources(dir: &str) -> Result<(Vec<PathBuf>, String)> {
    let mut files =
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    files.retain(|file| file.is_file());
    files.sort();
    let text = files.iter().map(fs::read_to_string).collect::<Result<_, _>>()?;
    Ok((files, text))
}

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

/// The folder of the Java client's classes.
pub fn java(kafka: &Path) -> Result<PathBuf> {
    let (classes, (files, text)) = (target_dir()?.join("clients/java"), sources(JAVA)?);
    once(&classes, &text, "compiling the Java client", || {
        command(
            "javac",
            [
                "--release",
                "25",
                "-proc:none",
                "-Xlint:all,-path,-classfile,-options",
                "-Werror",
                "-cp",
            ],
        )
        .arg(kafka)
        .arg("-d")
        .arg(&classes)
        .args(&files)
        .run()
    })?;
    Ok(classes)
}

/// The program that runs franz-go and sarama.
pub fn go() -> Result<PathBuf> {
    let dir = target_dir()?.join("clients/go");
    once(&dir, &sources(GO)?.1, "compiling the Go client", || {
        command("go", ["build", "-buildvcs=false", "-o"])
            .arg(dir.join("client"))
            .current_dir(GO)
            .run()
    })?;
    Ok(dir.join("client"))
}

/// The `bin` folder of an environment with librdkafka and the linters.
pub fn python() -> Result<PathBuf> {
    let (dir, requirements) = (cache()?.join("python"), format!("{PYTHON}/requirements.txt"));
    once(&dir, &fs::read_to_string(&requirements)?, "fetching the Python client", || {
        command("python3", ["-m", "venv"]).arg(&dir).run()?;
        command(dir.join("bin/pip"), ["install", "--quiet", "--requirement", &requirements]).run()
    })?;
    Ok(dir.join("bin"))
}

/// A folder with the kafkajs client beside its packages.
pub fn node() -> Result<PathBuf> {
    let (dir, (files, text)) = (cache()?.join("node"), sources(NODE)?);
    once(&dir, &text, "fetching the Node.js client", || {
        for file in &files {
            fs::copy(file, dir.join(file.strip_prefix(NODE)?))?;
        }
        command("npm", ["install", "--silent", "--ignore-scripts"]).current_dir(&dir).run()
    })?;
    Ok(dir)
}
