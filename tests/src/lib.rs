//! Clients, a router and a broker, each in a network namespace with no route out.

pub mod arena;
pub mod bpf;
pub mod broker;
pub mod capping;
pub mod clients;
pub mod clock;
pub mod contest;
pub mod crowd;
pub mod damage;
pub mod delay;
pub mod enforcer;
pub mod filling;
pub mod fleet;
pub mod isolation;
pub mod java;
pub mod lab;
pub mod libraries;
pub mod namespace;
pub mod parsing;
pub mod pictures;
pub mod pki;
pub mod process;
pub mod prometheus;
pub mod quotas;
pub mod receipts;
pub mod replication;
pub mod samples;
pub mod security;
pub mod shaper;
pub mod simulation;
pub mod slow;
pub mod splitting;
pub mod spread;
pub mod squeeze;
mod storage;
pub mod storms;
pub mod streams;
pub mod terminal;
pub mod trees;
pub mod upheaval;
pub mod wire;

pub const MB: f64 = 1e6;

/// A path that `cargo xtask` passes in.
pub fn setting(name: &str) -> anyhow::Result<String> {
    std::env::var(name)
        .map_err(|_| anyhow::anyhow!("{name} is not set: run this through `cargo xtask`"))
}
