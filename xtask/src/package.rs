//! A static binary, and a .deb and an .rpm around it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::shell::{Run, cargo, command, copy, empty_dir, path, target_dir};
use crate::{agent, lab, setup, toolchain};

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Gives the path of the .deb.
pub fn all() -> Result<PathBuf> {
    setup::install(&[("dpkg-deb", "dpkg"), ("rpmbuild", "rpm")])?;
    let (host, arch) = (setup::compiler("host")?, std::env::consts::ARCH);
    // Naming the target keeps the flag from build scripts and macros.
    cargo(["build", "--locked", "--profile=dist", "--package=enforcer-user", "--target", &host])
        .env("RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .run()?;
    let binary = target_dir()?.join(&host).join("dist/kafka-enforcer");
    let (out, work) =
        (empty_dir(target_dir()?.join("packages"))?, empty_dir(target_dir()?.join("staging"))?);
    copy(&binary, out.join(format!("kafka-enforcer-{VERSION}-{arch}")))?;
    copy(agent::build()?, out.join(agent::JAR))?;
    let root = work.join("root");
    stage(&binary, &work.join("generated"), &root)?;

    let define = |name: &str, value: &Path| format!("--define={name} {}", value.display());
    command("rpmbuild", ["-bb", "--quiet", "xtask/package/kafka-enforcer.spec"])
        .args([
            define("_topdir", &work),
            define("_rpmdir", &out),
            define("staged", &root),
            define("version", VERSION.as_ref()),
        ])
        .run()?;

    let arch = if arch == "x86_64" { "amd64" } else { "arm64" };
    for script in ["postinst", "prerm"] {
        copy(Path::new("xtask/package").join(script), root.join("DEBIAN").join(script))?;
    }
    let control = fs::read_to_string("xtask/package/control")?;
    fs::write(
        root.join("DEBIAN/control"),
        format!("{control}Version: {VERSION}\nArchitecture: {arch}\n"),
    )?;
    open_to_all(&root)?;
    let deb = out.join(format!("kafka-enforcer_{VERSION}_{arch}.deb"));
    command("dpkg-deb", ["--root-owner-group", "--build"]).args([&root, &deb]).run()?;
    println!("the binary, the agent and both packages are in {}", out.display());
    Ok(deb)
}

/// Lays out the files as they are installed.
fn stage(binary: &Path, generated: &Path, root: &Path) -> Result<()> {
    command(binary, ["generate"]).arg(generated).run()?;
    let (share, doc) = (root.join("usr/share"), root.join("usr/share/doc/kafka-enforcer"));
    for (from, to) in [
        (binary.into(), root.join("usr/bin/kafka-enforcer")),
        (
            "configs/systemd/kafka-enforcer.service".into(),
            root.join("usr/lib/systemd/system/kafka-enforcer.service"),
        ),
        (agent::build()?, share.join("kafka-enforcer").join(agent::JAR)),
        ("configs/example.yaml".into(), share.join("kafka-enforcer/example.yaml")),
        (generated.join("schema.json"), share.join("kafka-enforcer/schema.json")),
        ("configs/prometheus/alerts.yaml".into(), share.join("kafka-enforcer/alerts.yaml")),
        ("configs/grafana/dashboard.json".into(), share.join("kafka-enforcer/dashboard.json")),
        (
            generated.join("kafka-enforcer.bash"),
            share.join("bash-completion/completions/kafka-enforcer"),
        ),
        (
            generated.join("kafka-enforcer.fish"),
            share.join("fish/vendor_completions.d/kafka-enforcer.fish"),
        ),
        (generated.join("_kafka-enforcer"), share.join("zsh/vendor-completions/_kafka-enforcer")),
        ("LICENSE-MIT".into(), doc.join("copyright")),
        ("LICENSE-MIT".into(), doc.join("LICENSE-MIT")),
        ("enforcer-ebpf/LICENSE-GPL2".into(), doc.join("enforcer-ebpf/LICENSE-GPL2")),
        ("LICENSE-APACHE".into(), doc.join("LICENSE-APACHE")),
        ("README.md".into(), doc.join("README.md")),
    ] {
        copy(PathBuf::as_path(&from), to)?;
    }
    for (dir, extension, to) in [
        (generated, "1", share.join("man/man1")),
        ("docs".as_ref(), "md", doc.join("docs")),
        ("docs".as_ref(), "svg", doc.join("docs")),
    ] {
        for file in fs::read_dir(dir)?
            .flatten()
            .filter(|file| file.path().extension() == Some(extension.as_ref()))
        {
            copy(file.path(), to.join(file.file_name()))?;
        }
    }
    // The manual links to them.
    command("cp", ["-r", "configs"]).arg(&doc).run()?;
    fs::create_dir_all(root.join("etc/kafka-enforcer"))?;
    open_to_all(root)
}

/// Whatever the builder's umask is.
fn open_to_all(root: &Path) -> Result<()> {
    command("chmod", ["-R", "u=rwX,go=rX"]).arg(root).run()
}

/// Installs outside the checkout, from the .deb and from its last commit, and tries both in the lab.
pub fn test() -> Result<()> {
    let (deb, dir) = (all()?, empty_dir(toolchain::cache()?.join("installed"))?);
    let (root, admin) = (dir.join("deb"), empty_dir(dir.join("deb/var/lib/dpkg"))?);
    command("dpkg", ["--force-not-root", "--force-script-chrootless", "--log=/dev/null", "--root"])
        .args([&root, Path::new("--admindir"), &admin, "--install".as_ref(), &deb])
        .env("PATH", path())
        .run()?;
    let url = format!("file://{}", std::env::current_dir()?.display());
    cargo(["install", "--locked", "--git", &url, "enforcer-user", "--root"])
        .arg(dir.join("cargo"))
        .current_dir(&dir)
        .run()?;
    for binary in [root.join("usr/bin"), dir.join("cargo/bin")] {
        lab::test(Some("reload::a_good_file"), Some(&binary.join("kafka-enforcer")))?;
    }
    Ok(())
}
