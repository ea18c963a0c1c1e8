//! Coverage-guided fuzzing with libFuzzer, on the stable compiler.

use anyhow::Result;
use clap::{Args, ValueEnum};

use crate::setup;
use crate::shell::{Run, cargo, command, target_dir};

const RUSTFLAGS: &str = "-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
    -Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table \
    -Cllvm-args=-sanitizer-coverage-trace-compares -Cdebug-assertions -Coverflow-checks";

#[derive(Args)]
pub struct Fuzz {
    /// All, if none is given.
    targets: Vec<Target>,
    /// For each target.
    #[arg(long, default_value = "600")]
    seconds: u32,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Target {
    /// Kafka's frames, logins and the TLS hello.
    Frames,
    /// Ethernet, IP and TCP headers.
    Packets,
    /// The YAML file.
    Config,
    /// What a group's leader assigns.
    Assignments,
    /// What the agent reports.
    Reports,
    /// The usage topic's batches and records.
    Bulletins,
    /// JAAS options and `partition.metadata`.
    Texts,
}

impl Fuzz {
    pub fn run(self) -> Result<()> {
        // Naming the target keeps the flags from build scripts.
        let host = setup::compiler("host")?;
        cargo([
            "build",
            "--locked",
            "--profile=fuzz",
            "--package=enforcer-lab",
            "--bin=fuzz",
            "--features=libfuzzer",
        ])
        .args(["--target", &host])
        .env("RUSTFLAGS", RUSTFLAGS)
        .run()?;
        for target in if self.targets.is_empty() { Target::value_variants() } else { &self.targets }
        {
            let name = format!("{target:?}").to_lowercase();
            let corpus = target_dir()?.join("corpus").join(&name);
            std::fs::create_dir_all(&corpus)?;
            println!("fuzzing {name}");
            command(target_dir()?.join(&host).join("fuzz/fuzz"), ["-timeout=10", "-max_len=4096"])
                .arg(format!("-max_total_time={}", self.seconds))
                .arg(format!("-artifact_prefix={}-", corpus.display()))
                .arg(corpus)
                .env("FUZZ_TARGET", name)
                .run()?;
        }
        Ok(())
    }
}
