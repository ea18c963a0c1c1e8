//! The tests that need root: the real programs in the real kernel, and a real broker.
//!
//! They assert behaviour with wide margins. Tight figures are the business of `cargo xtask bench`.

mod agent;
mod cheating;
mod cluster;
mod doctor;
mod faults;
mod fleet;
mod identity;
mod kafka;
mod lifecycle;
mod migration;
mod neighbours;
mod overrides;
mod parser;
mod protection;
mod reload;
mod restart;
mod rewriting;
mod shaping;
mod sharing;
mod slow;
mod socket;
mod watching;

#[track_caller]
fn assert_near(what: &str, measured: f64, expected: f64, tolerance: f64) {
    assert!(
        (measured / expected - 1.0).abs() <= tolerance,
        "{what}: measured {measured:.3}, expected {expected:.3}"
    );
}
