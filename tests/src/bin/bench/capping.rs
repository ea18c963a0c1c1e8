//! How soon an operator has a flood under a cap.

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::arena::{Arena, Guard, QUOTA, Timing};
use enforcer_lab::capping::{Capped, name_and_cap};
use enforcer_lab::clock::pass;
use enforcer_lab::enforcer::Enforcer;
use enforcer_lab::lab::Link;
use enforcer_user::model::Direction;

use crate::verdict;

/// Gives the number of targets missed.
pub fn run(link: Link) -> Result<u32> {
    println!("\nNaming a flood's tenant and capping it at 5 MB/s, with no classes (target: 1 s)");
    let (arena, mut misses) = (Arena::new(link, Timing { settle: 0.0, measure: 0.0 })?, 0);
    arena.fill_backlogs(400.0 * MB)?;
    for direction in Direction::BOTH.repeat(3) {
        let round = arena.round(Guard::None, "", "", QUOTA)?;
        let (enforcer, mut flood) = (Enforcer::start(&arena.lab, "[]")?, round.flood(direction)?);
        pass(3.0);
        let Capped { class, commands, effect, rates } = name_and_cap(&enforcer, &mut flood)?;
        let line = format!(
            "{direction}: {class} in {:.0} ms, and capped after {:.0} ms, from {:.1} to {:.1} MB/s",
            commands * 1e3,
            effect * 1e3,
            rates[0] / MB,
            rates[1] / MB
        );
        misses += verdict(class == "default/etl" && effect.max(commands) < 1.0, line);
        round.end([&mut flood])?;
        enforcer.ask(&["set", "--clear"])?;
        enforcer.stop()?;
    }
    let faults = arena.take_faults();
    Ok(misses + verdict(faults.is_empty(), format!("clients' faults: {faults:?}")))
}
