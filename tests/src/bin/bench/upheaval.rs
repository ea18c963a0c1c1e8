//! Reloads, kills and damage under Kafka's load.

use anyhow::Result;
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::upheaval::{Contracts, under_load};

use crate::verdict;

fn judge(what: &str, Contracts { reservation, limit }: Contracts) -> u32 {
    let line = format!(
        "{what}: worst second {:.1}% of a reservation, {:.1}% of a limit",
        reservation * 100.0,
        limit * 100.0
    );
    verdict(reservation >= 0.98 && limit <= 1.03, line)
}

/// Gives the number of targets missed.
pub fn run(link: Link) -> Result<u32> {
    println!(
        "\nUnder Kafka's load (targets: 98% of a reservation; a limit, its burst and 1%; in effect in 100 ms; no stall of 1 s)"
    );
    let (misses, records) = under_load(&Lab::new(link)?, |stage| {
        let reloads = stage.reloads(200)?;
        let mut misses = judge("200 reloads", reloads.contracts);
        let line = format!(
            "the slowest took {:.0} ms, and {} were not in effect after 100 ms",
            reloads.slowest * 1e3,
            reloads.late
        );
        misses += verdict(reloads.slowest <= 0.1 && reloads.late == 0, line);
        misses += judge("100 kills", stage.kills(100)?);
        for (damage, stall) in stage.damage()? {
            misses +=
                verdict(stall < 1.0, format!("{damage:?}: longest stall {:.0} ms", stall * 1e3));
        }
        Ok(misses)
    })?;
    println!("  no client had an error, and all {records} acknowledged records read back");
    Ok(misses)
}
