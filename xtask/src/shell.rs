//! Running other programs.

use std::env;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

pub trait Run {
    /// Runs to the end, and fails unless the program succeeds.
    fn run(&mut self) -> Result<()>;
    /// The same, and gives its output.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let program = self.get_program().display().to_string();
        let status = self.status().with_context(|| format!("cannot run {program}"))?;
        ensure!(status.success(), "{program} failed ({status})");
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let program = self.get_program().display().to_string();
        let output = self.output().with_context(|| format!("cannot run {program}"))?;
        ensure!(
            output.status.success(),
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }
}

pub fn command(program: impl AsRef<OsStr>, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Command {
    let mut command = Command::new(program);
    command.args(args);
    command
}

pub fn cargo<const N: usize>(args: [&str; N]) -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()), args);
    // These describe xtask itself. Build scripts that watch them would run again for a plain cargo.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_"]
            .iter()
            .any(|prefix| name.to_string_lossy().starts_with(prefix))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// What to put before a command that needs root.
pub fn sudo() -> Option<&'static str> {
    (!rustix::process::geteuid().is_root()).then_some("sudo")
}

/// A user's own PATH often lacks `tc` and its like.
pub fn path() -> String {
    env::var("PATH").unwrap_or_default() + ":/usr/sbin:/sbin"
}

pub fn which(program: &str) -> Result<PathBuf> {
    let found = env::split_paths(&path()).map(|dir| dir.join(program)).find(|file| file.is_file());
    found.with_context(|| format!("{program} is not installed"))
}

pub fn is_installed(program: &str) -> bool {
    which(program).is_ok()
}

pub fn empty_dir(dir: PathBuf) -> Result<PathBuf> {
    if dir.exists() {
        std::fs::remove_dir_all(&dir)?;
    }
    std::fs::create_dir_all(&dir)?;
    Ok(dir)
}

/// Makes the folders on the way.
pub fn copy(from: impl AsRef<Path>, to: PathBuf) -> Result<()> {
    std::fs::create_dir_all(to.parent().unwrap_or(&to))?;
    std::fs::copy(&from, to)
        .map(drop)
        .with_context(|| format!("cannot copy {}", from.as_ref().display()))
}

pub fn target_dir() -> Result<PathBuf> {
    Ok(std::path::absolute(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))?)
}

/// Fills `dir` with `make`, unless that has already succeeded for the same `recipe`.
pub fn once(dir: &Path, recipe: &str, what: &str, make: impl FnOnce() -> Result<()>) -> Result<()> {
    let stamp = dir.join(".made-from");
    if std::fs::read_to_string(&stamp).is_ok_and(|made_from| made_from == recipe) {
        return Ok(());
    }
    eprintln!("xtask: {what}");
    empty_dir(dir.into())?;
    make().with_context(|| format!("while {what}"))?;
    Ok(std::fs::write(stamp, recipe)?)
}
