//! The kafka-enforcer daemon and its commands. `docs/architecture.md` maps the modules.

pub mod agent;
pub mod cli;
pub mod config;
pub mod daemon;
pub mod engine;
pub mod kafka;
pub mod kernel;
pub mod model;
pub mod report;

/// Property tests run the same cases every time.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
