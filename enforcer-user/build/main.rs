//! Builds the tc programs, which the daemon then carries inside its binary.

mod toolchain;

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=../enforcer-ebpf");
    ensure!(
        toolchain::rust_src()?.join("rust/library").exists(),
        "the eBPF programs need Rust's source: run `rustup component add rust-src`"
    );
    ensure!(
        toolchain::linker_root()?.join("bin/bpf-linker").exists()
            || Command::new("bpf-linker").arg("--version").output().is_ok(),
        "the eBPF programs need bpf-linker: run `cargo xtask setup` in a checkout"
    );

    // A folder of its own, because the outer cargo holds the lock on the usual one.
    let out = PathBuf::from(env::var_os("OUT_DIR").context("cargo gave no OUT_DIR")?);
    let target = env::var_os(toolchain::TARGET_DIR).map_or(out.join("bpf"), PathBuf::from);
    let status = toolchain::cargo_for_bpf("build", &target)?.status()?;
    ensure!(status.success(), "the eBPF programs did not build");
    std::fs::copy(target.join("bpfel-unknown-none/bpf/tc"), out.join("tc"))?;
    println!("cargo::rustc-env=TC_OBJECT={}", out.join("tc").display());
    Ok(())
}
