//! Says which capabilities are missing, before the kernel says "operation not permitted".

use anyhow::{Context, Result, ensure};
use rustix::thread::{CapabilitySet, capabilities};

pub fn to_enforce() -> Result<()> {
    require(&[
        ("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN),
        ("CAP_BPF", CapabilitySet::BPF | CapabilitySet::SYS_ADMIN),
        ("CAP_PERFMON", CapabilitySet::PERFMON | CapabilitySet::SYS_ADMIN),
    ])
}

pub fn to_detach() -> Result<()> {
    require(&[("CAP_NET_ADMIN", CapabilitySet::NET_ADMIN)])
}

/// Each need is met by any of its set.
fn require(needs: &[(&str, CapabilitySet)]) -> Result<()> {
    let held = capabilities(None).context("cannot read this process's capabilities")?.effective;
    let missing: Vec<_> = needs
        .iter()
        .filter(|(_, any_of)| !held.intersects(*any_of))
        .map(|(name, _)| *name)
        .collect();
    ensure!(
        missing.is_empty(),
        "missing privileges ({}): run as root, or grant those capabilities",
        missing.join(", ")
    );
    Ok(())
}
