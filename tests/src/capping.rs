//! An operator meets a flood, names its tenant with one command, and caps it with another.

use anyhow::{Result, ensure};
use enforcer_user::model::ConnectionStatus;

use crate::MB;
use crate::clock::{Seconds, now, pass};
use crate::enforcer::Enforcer;
use crate::java::Job;

pub const CAP: f64 = 5.0 * MB;

#[derive(Debug)]
pub struct Capped {
    pub class: String,
    /// From the start of the first command: to the end of the second, and to the start of the first
    /// half second in which the flood's clients got under 1.5 times the cap.
    pub commands: Seconds,
    pub effect: Seconds,
    /// In bytes a second: before, and for two seconds after that.
    pub rates: [f64; 2],
}

pub fn name_and_cap(enforcer: &Enforcer, flood: &mut Job) -> Result<Capped> {
    let start = now();
    let busiest: Vec<ConnectionStatus> = enforcer.json(&["connections", "--limit", "1"])?;
    let class = busiest[0].class.clone();
    enforcer.ask(&["set", &class, "--limit", &CAP.to_string(), "--for", "10m"])?;
    let commands = now() - start;
    pass(3.5);
    let samples = flood.update()?;
    ensure!(!samples.0.is_empty(), "there was no flood");
    let is_capped =
        |after: &f64| samples.arrivals(&(start + after..start + after + 0.5)) < 1.5 * CAP;
    let effect =
        (0..300).map(|step| f64::from(step) / 100.0).find(is_capped).unwrap_or(f64::INFINITY);
    let rates =
        [start - 1.0..start, start + effect..start + effect + 2.0].map(|span| samples.mean(&span));
    Ok(Capped { class, commands, effect, rates })
}
