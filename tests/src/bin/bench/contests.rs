//! What only the enforcer can do for two tenants of a real broker. Each function gives the number of
//! targets missed.

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::arena::{Arena, Guard, Timing};
use enforcer_lab::lab::Link;
use enforcer_user::model::Direction;

use crate::verdict;

fn warm_arena(link: Link) -> Result<Arena> {
    let mut arena = Arena::new(link, Timing { settle: 4.0, measure: 1.0 })?;
    arena.fill_backlogs(500.0 * MB)?;
    arena.retained_flood(Guard::None)?;
    arena.take_faults();
    arena.timing = Timing { settle: 3.0, measure: 15.0 };
    Ok(arena)
}

fn judge(arena: &Arena, is_met: bool, line: String) -> u32 {
    let faults = arena.take_faults();
    verdict(is_met && faults.is_empty(), format!("{line} {faults:?}"))
}

pub fn weight(link: Link) -> Result<u32> {
    let (arena, mut misses) = (warm_arena(link)?, 0);
    println!("\nThe spare between etl and pay, weighted 1:3 (target: within 5%)");
    for (direction, key) in [
        (Direction::Produce, "client_id"),
        (Direction::Produce, "topic"),
        (Direction::Fetch, "topic"),
        (Direction::Fetch, "group"),
    ] {
        let [etl, pay] = arena.weight(Guard::Enforcer(key), direction)?;
        let line = format!(
            "{direction}, by {key}: {:.2} and {:.2} MB/s, 1:{:.2}",
            etl / MB,
            pay / MB,
            pay / etl
        );
        misses += judge(&arena, (pay / etl / 3.0 - 1.0).abs() <= 0.05, line);
    }
    Ok(misses)
}

pub fn applications(link: Link) -> Result<u32> {
    let (arena, mut misses) = (warm_arena(link)?, 0);
    println!("\nOne connection against 32, with no classes (target: within 10% of even)");
    for direction in Direction::BOTH {
        let [one, many] = arena.applications(direction)?;
        let line = format!("{direction}: {:.2} and {:.2} MB/s", one / MB, many / MB);
        misses += judge(&arena, (2.0 * one / (one + many) - 1.0).abs() <= 0.1, line);
    }
    Ok(misses)
}

pub fn integrity(link: Link) -> Result<u32> {
    let arena = warm_arena(link)?;
    println!("\nBoth tenants' records, with full retention (target: all read back)");
    let before = arena.records_read_back();
    arena.retained_flood(Guard::Enforcer("topic"))?;
    let records = arena.records_read_back() - before;
    Ok(judge(&arena, records > 0, format!("{records} records checked")))
}
