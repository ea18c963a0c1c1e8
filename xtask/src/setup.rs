//! The eBPF toolchain and system packages. Each step is skipped if its result is there.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};

use crate::shell::{Run, cargo, command, is_installed, once, sudo};
use crate::toolchain::{self, BPF_LINKER_VERSION, rustc};

pub fn toolchain() -> Result<()> {
    rust_source()?;
    bpf_linker()
}

fn rust_source() -> Result<()> {
    let link = toolchain::rust_src()?;
    if link.join("rust/library").exists()
        || command("rustup", ["component", "add", "rust-src"]).run().is_ok()
    {
        return Ok(());
    }
    ensure!(
        is_installed("micromamba"),
        "cannot get Rust's source: install rustup's `rust-src` component"
    );
    // Where rustup cannot download, conda-forge has the same release.
    let package = format!("rust-src={}", compiler("release")?);
    let dir = toolchain::cache()?.join(package.replace('=', "-"));
    once(&dir, &package, "fetching Rust's source", || {
        command("micromamba", ["create", "-y", "--no-deps", "-c", "conda-forge", &package, "-p"])
            .arg(dir.join("env"))
            .run()
    })?;
    let _ = fs::remove_file(&link);
    symlink(dir.join("env/lib/rustlib/src"), &link)
        .with_context(|| format!("cannot create {}", link.display()))
}

/// A line of `rustc -vV`.
fn compiler(field: &str) -> Result<String> {
    let report = rustc(&["-vV"])?;
    let value = report.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(": "));
    Ok(value.with_context(|| format!("rustc does not tell its {field}"))?.to_owned())
}

/// Builds it against the compiler's own LLVM, so that the system needs none.
fn bpf_linker() -> Result<()> {
    let (root, sysroot) = (toolchain::linker_root()?, rustc(&["--print", "sysroot"])?);
    once(&root, &sysroot, "building bpf-linker", || {
        let is_llvm =
            |entry: &fs::DirEntry| entry.file_name().to_string_lossy().starts_with("libLLVM.so.");
        let llvm = fs::read_dir(Path::new(&sysroot).join("lib"))?.flatten().find(is_llvm);
        let llvm = llvm.context("this Rust has no LLVM library of its own: use one from rustup")?;
        let lib = root.join("llvm/lib");
        fs::create_dir_all(&lib)?;
        symlink(llvm.path(), lib.join(llvm.file_name()))?;
        symlink(llvm.path(), lib.join("libLLVM.so"))?;

        let version = compiler("LLVM version")?;
        let feature = format!("llvm-{}", version.split('.').next().unwrap_or_default());
        cargo([
            "install",
            "--locked",
            "bpf-linker",
            "--version",
            BPF_LINKER_VERSION,
            "--no-default-features",
        ])
        .args(["--features", &feature, "--root"])
        .arg(&root)
        .env("LLVM_PREFIX", root.join("llvm"))
        .run()
        .with_context(|| {
            format!(
                "if bpf-linker has no feature {feature}, use Rust {}",
                env!("CARGO_PKG_RUST_VERSION")
            )
        })
    })
}

/// A program that the lab needs, and its package for apt and for dnf.
const PROGRAMS: &[(&str, [&str; 2])] = &[
    ("ip", ["iproute2", "iproute"]),
    ("tc", ["iproute2", "iproute-tc"]),
    ("nft", ["nftables", "nftables"]),
    ("ethtool", ["ethtool", "ethtool"]),
    ("setpriv", ["util-linux", "util-linux"]),
    ("javac", ["default-jdk-headless", "java-latest-openjdk-devel"]),
    ("mvn", ["maven", "maven"]),
];

pub fn system_packages() -> Result<()> {
    let missing: Vec<_> = PROGRAMS.iter().filter(|(program, _)| !is_installed(program)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    let as_root = |words: &[&str]| {
        let mut words = sudo()
            .into_iter()
            .chain(["env", "DEBIAN_FRONTEND=noninteractive"])
            .chain(words.iter().copied());
        command(words.next().unwrap_or_default(), words)
    };
    let packages = |column: usize| missing.iter().map(move |(_, packages)| packages[column]);
    if is_installed("apt-get") {
        as_root(&["apt-get", "update"]).run()?;
        as_root(&["apt-get", "install", "-y", "--no-install-recommends"]).args(packages(0)).run()
    } else if is_installed("dnf") {
        as_root(&["dnf", "install", "-y"]).args(packages(1)).run()
    } else {
        let programs: Vec<_> = missing.iter().map(|(program, _)| *program).collect();
        bail!("install the packages that provide {}, and run this again", programs.join(", "))
    }
}
