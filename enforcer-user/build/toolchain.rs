//! Where the eBPF toolchain lives and how it is called. `xtask` shares this file, since it must
//! run before this crate can be built.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

pub const BPF_LINKER_VERSION: &str = "0.13.0";
/// The variable that says where the programs are built. A checkout sets it.
pub const TARGET_DIR: &str = "ENFORCER_BPF_TARGET_DIR";

const RUSTFLAGS: [&str; 4] = [
    "-Cdebuginfo=2",
    "-Clink-arg=--btf",
    "-Ctarget-cpu=v3",
    // Otherwise every zeroed variable is a call to a loop over its bytes.
    "-Clink-arg=--disable-expand-memcpy-in-order",
];

/// Holds all that `cargo xtask setup` fetches, for every checkout of this user's.
pub fn cache() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let base = base.or_else(|| Some(env::home_dir()?.join(".cache")));
    Ok(base.context("cannot tell where the cache is: set HOME")?.join("kafka-enforcer"))
}

pub fn rustc(args: &[&str]) -> Result<String> {
    let rustc = env::var_os("RUSTC").unwrap_or_else(|| "rustc".into());
    let output = Command::new(rustc).args(args).output().context("cannot run rustc")?;
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}

/// bpf-linker uses the compiler's own LLVM, so each compiler has its own.
pub fn linker_root() -> Result<PathBuf> {
    let version = rustc(&["--version"])?;
    let release = version.split(' ').nth(1).context("rustc gave no version")?;
    Ok(cache()?.join(format!("bpf-linker-{BPF_LINKER_VERSION}-rust-{release}")))
}

/// Where the standard library's source is, if it is installed.
pub fn rust_src() -> Result<PathBuf> {
    Ok(PathBuf::from(rustc(&["--print", "sysroot"])?).join("lib/rustlib/src"))
}

/// `cargo SUBCOMMAND` for the tc programs.
pub fn cargo_for_bpf(subcommand: &str, target_dir: &Path) -> Result<Command> {
    let path = env::var_os("PATH").unwrap_or_default();
    let path = std::iter::once(linker_root()?.join("bin")).chain(env::split_paths(&path));
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo
        .args([subcommand, "--package=enforcer-ebpf", "--bin=tc", "--features=programs"])
        .args(["--profile=bpf", "--target=bpfel-unknown-none", "-Zbuild-std=core"])
        .arg("--target-dir")
        .arg(target_dir)
        // Lets the stable compiler build `core` for a target that rustup does not ship.
        .env("RUSTC_BOOTSTRAP", "1")
        // Version 3 of the instruction set has the atomics that return a value.
        .env("CARGO_ENCODED_RUSTFLAGS", RUSTFLAGS.join("\x1f"))
        .env("PATH", env::join_paths(path)?)
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    Ok(cargo)
}
