//! Runs the smoke test on Debian's kernels, under emulation.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};

use crate::shell::{Run, command, copy, empty_dir, once, path, target_dir, which};
use crate::{lab, setup, toolchain};

/// Those that this release of Debian lacks are left out.
const KERNELS: [&str; 2] = ["linux-image-amd64", "linux-image-6.12-amd64"];
const MODULES: &[&str] = &[
    "veth",
    "sch_htb",
    "sch_tbf",
    "sch_ingress",
    "cls_bpf",
    "tcp_diag",
    "8021q",
    "bonding",
    "xfrm_user",
    "esp4",
    "authenc",
    "echainiv",
    "cbc",
    "ctr",
    "drbg",
    "jitterentropy_rng",
    "sha512_generic",
];
const PATIENCE: &str = "900";

pub fn test() -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "the emulated machine is an x86-64, and runs this one's programs"
    );
    setup::install(&[
        ("qemu-system-x86_64", "qemu-system-x86"),
        ("cpio", "cpio"),
        ("depmod", "kmod"),
        ("tc", "iproute2"),
    ])?;
    lab::in_profile("release", "build").run()?;
    let package = |meta: &&str| {
        let depends = command("apt-cache", ["depends", meta]).read().ok()?;
        Some(depends.split_whitespace().skip_while(|word| *word != "Depends:").nth(1)?.to_owned())
    };
    let packages: Vec<_> = KERNELS.iter().filter_map(package).collect();
    ensure!(!packages.is_empty(), "apt offers none of Debian's kernels: run this on Debian");
    packages.iter().try_for_each(|package| boot(package).with_context(|| format!("on {package}")))
}

fn boot(package: &str) -> Result<()> {
    let (version, dir) =
        (package.trim_start_matches("linux-image-"), toolchain::cache()?.join(package));
    once(&dir, package, &format!("fetching {package}"), || {
        command("apt-get", ["download", package]).current_dir(&dir).run()?;
        let deb = fs::read_dir(&dir)?.next().context("apt gave no file")??.path();
        command("dpkg-deb", ["--extract".as_ref(), deb.as_path(), &dir]).run()?;
        if !dir.join("lib").exists() {
            std::os::unix::fs::symlink("usr/lib", dir.join("lib"))?;
        }
        command(which("depmod")?, ["-b".as_ref(), dir.as_os_str(), version.as_ref()]).run()?;
        Ok(fs::remove_file(deb)?)
    })?;

    let options = "console=ttyS0 quiet panic=-1 mitigations=off rdinit=/bin/smoke PATH=/bin LAB_ENFORCER=/bin/kafka-enforcer";
    let mut qemu = command(
        "timeout",
        [PATIENCE, "qemu-system-x86_64", "-m", "2G", "-smp", "2", "-cpu", "max"],
    )
    // With a thread for each core, qemu can miss that the kernel has patched its own code.
    .args(["-accel", "tcg,thread=single"])
    .args(["-nographic", "-no-reboot", "-nic", "none", "-append", options, "-kernel"])
    .arg(dir.join(format!("boot/vmlinuz-{version}")))
    .arg("-initrd")
    .arg(initramfs(&dir, version)?)
    .stdin(Stdio::null())
    .stdout(Stdio::piped())
    .spawn()?;
    let lines =
        BufReader::new(qemu.stdout.take().context("no pipe")?).split(b'\n').map_while(Result::ok);
    let lines = lines.map(|line| String::from_utf8_lossy(&line).into_owned());
    // The firmware speaks first, and the kernel panics when the test ends.
    let own = lines
        .skip_while(|line| !line.contains("Linux "))
        .take_while(|line| !line.contains("Kernel panic"));
    let own = own.map(|line| {
        line[line.find("Linux ").filter(|_| line.contains('\x1b')).unwrap_or(0)..]
            .trim_end()
            .to_owned()
    });
    let has_passed = own
        .inspect(|line| println!("{line}"))
        .filter(|line| line == "the smoke test has passed")
        .count()
        > 0;
    qemu.kill()?;
    qemu.wait()?;
    ensure!(has_passed, "the smoke test failed");
    Ok(())
}

/// The test, the tools that it runs, their libraries, and the modules for the kernel to load.
fn initramfs(kernel: &Path, version: &str) -> Result<PathBuf> {
    let (root, release) =
        (empty_dir(target_dir()?.join("initramfs"))?, target_dir()?.join("release"));
    for (program, dir) in [
        (release.join("smoke"), "bin"),
        (release.join("kafka-enforcer"), "bin"),
        (which("ip")?, "bin"),
        (which("tc")?, "bin"),
        (which("modprobe")?, "sbin"),
    ] {
        copy(&program, root.join(dir).join(program.file_name().context("no name")?))?;
        let libraries = command("ldd", [&program]).read()?;
        for library in
            libraries.split_whitespace().filter(|word| word.starts_with('/')).map(Path::new)
        {
            // The loader has no cache there, so it looks only in the usual place.
            let usual =
                if library.starts_with("/lib64") { "lib64" } else { "lib/x86_64-linux-gnu" };
            copy(library, root.join(usual).join(library.file_name().context("no name")?))?;
        }
    }
    let mut modprobe =
        command("modprobe", ["--show-depends", "--all", "--set-version", version, "--dirname"]);
    let needed = modprobe.arg(kernel).args(MODULES).env("PATH", path()).read()?;
    let indexes =
        fs::read_dir(kernel.join("lib/modules").join(version))?.flatten().map(|one| one.path());
    let modules = needed.split_whitespace().filter(|word| word.starts_with('/')).map(PathBuf::from);
    for file in modules.chain(indexes.filter(|file| file.is_file())) {
        copy(&file, root.join(file.strip_prefix(kernel)?))?;
    }

    let (image, files) = (
        root.with_extension("cpio"),
        command("find", ["."]).current_dir(&root).stdout(Stdio::piped()).spawn()?.stdout,
    );
    let mut cpio = command("cpio", ["--create", "--quiet", "--format=newc", "--owner=0:0"]);
    cpio.current_dir(&root)
        .stdin(files.context("no pipe")?)
        .stdout(fs::File::create(&image)?)
        .run()?;
    Ok(image)
}
