//! The eBPF toolchain and system packages. Each step is skipped if its result is there.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use crate::lab::Needs;
use crate::shell::{Run, cargo, command, is_installed, once, path, sudo, which};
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
pub fn compiler(field: &str) -> Result<String> {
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
            // LLVM does its work.
            "--debug",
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

/// A command that shows a tool to be there, who needs it, and its package for apt and for dnf.
const TOOLS: &[(&str, Needs, [&str; 2])] = &[
    ("ip -V", Needs::Java, ["iproute2", "iproute"]),
    ("tc -V", Needs::Java, ["iproute2", "iproute-tc"]),
    (
        "javac --release 25 -version",
        Needs::Jdk,
        ["openjdk-25-jdk-headless", "java-25-openjdk-devel"],
    ),
    ("mvn -version", Needs::Jdk, ["maven", "maven"]),
    ("nft --version", Needs::AllClients, ["nftables", "nftables"]),
    ("ethtool --version", Needs::AllClients, ["ethtool", "ethtool"]),
    ("setpriv --version", Needs::AllClients, ["util-linux", "util-linux"]),
    ("openssl version", Needs::AllClients, ["openssl", "openssl"]),
    ("faketime now true", Needs::AllClients, ["faketime", "libfaketime"]),
    ("tmux -V", Needs::AllClients, ["tmux", "tmux"]),
    ("go version", Needs::AllClients, ["golang-go", "golang"]),
    ("npm --version", Needs::AllClients, ["npm", "npm"]),
    ("python3 -m ensurepip --version", Needs::AllClients, ["python3-venv", "python3"]),
];

pub fn system_packages(needs: Needs) -> Result<()> {
    let works = |check: &str| {
        let mut words = check.split(' ');
        let output = command(words.next().unwrap_or_default(), words).env("PATH", path()).output();
        output.is_ok_and(|output| output.status.success())
    };
    let missing = TOOLS.iter().filter(|(check, needed_by, _)| *needed_by <= needs && !works(check));
    install_packages(&missing.map(|(.., packages)| *packages).collect::<Vec<_>>())
}

/// For programs that only one task needs, each with its package for apt. dnf finds it by its path.
pub fn install(programs: &[(&str, &str)]) -> Result<()> {
    let missing = programs.iter().filter(|(program, _)| !is_installed(program));
    let missing: Vec<_> =
        missing.map(|(program, package)| (*package, format!("/usr/bin/{program}"))).collect();
    install_packages(&missing.iter().map(|(apt, dnf)| [*apt, dnf]).collect::<Vec<_>>())
}

/// The folder of `prometheus` and `promtool`.
pub fn prometheus() -> Result<PathBuf> {
    if is_installed("promtool") && is_installed("prometheus") || !is_installed("apt-get") {
        install(&[("prometheus", "prometheus"), ("promtool", "prometheus")])?;
        return Ok(which("prometheus")?.with_file_name(""));
    }
    // Installing Debian's package would start a server on this machine.
    let dir = toolchain::cache()?.join("prometheus");
    once(&dir, "unpacked", "fetching Prometheus", || {
        as_root(&["apt-get", "update"]).run()?;
        // Later releases have a package for each.
        command("apt-get", ["download", "?or(?exact-name(prometheus),?exact-name(promtool))"])
            .current_dir(&dir)
            .run()?;
        let packages = fs::read_dir(&dir)?.collect::<Result<Vec<_>, _>>()?;
        packages
            .iter()
            .try_for_each(|deb| command("dpkg-deb", ["--extract"]).args([&deb.path(), &dir]).run())
    })?;
    Ok(dir.join("usr/bin"))
}

fn as_root(words: &[&str]) -> Command {
    let mut words = sudo()
        .into_iter()
        .chain(["env", "DEBIAN_FRONTEND=noninteractive"])
        .chain(words.iter().copied());
    command(words.next().unwrap_or_default(), words)
}

fn install_packages(missing: &[[&str; 2]]) -> Result<()> {
    if missing.is_empty() {
        return Ok(());
    }
    let packages = |column: usize| missing.iter().map(move |packages| packages[column]);
    if is_installed("apt-get") {
        as_root(&["apt-get", "update"]).run()?;
        as_root(&["apt-get", "install", "-y", "--no-install-recommends"]).args(packages(0)).run()
    } else if is_installed("dnf") {
        as_root(&["dnf", "install", "-y"]).args(packages(1)).run()
    } else {
        let names: Vec<_> = packages(0).collect();
        bail!("install what Debian calls {}, and run this again", names.join(", "))
    }
}
