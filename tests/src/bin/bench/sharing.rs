//! The sharing model on plain streams. Each function gives the number of targets missed.

use anyhow::Result;
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::pass;
use enforcer_lab::enforcer::Enforcer;
use enforcer_lab::isolation::{beside_a_flood, from_afar};
use enforcer_lab::lab::{BROKER_V4, BROKER_V6, Lab, Link};
use enforcer_lab::streams::{self, Streams};
use enforcer_lab::{MB, trees};
use enforcer_user::model::{Direction, Rate};

use crate::verdict;

pub fn trees(seeds: &[u64]) -> Result<u32> {
    let seeds = if seeds.is_empty() { (1..=20).collect() } else { seeds.to_vec() };
    println!(
        "\nRandom trees (targets: error 1, which is 3% or 0.3% of the link; settled in 300 ms; 98% reserved)"
    );
    let mut misses = 0;
    for congestion in ["cubic", "bbr"] {
        let lab = Lab::new(Link { congestion, ..Link::default() })?;
        for (seed, direction) in
            seeds.iter().flat_map(|&seed| Direction::BOTH.map(|one| (seed, one)))
        {
            let tree = trees::run(&lab, seed, direction, 3.0)?;
            misses += verdict(
                tree.error <= 1.0 && tree.settled <= 0.3 && tree.reservation >= 0.98,
                format!(
                    "{congestion:<6}{seed:>2} {:<8}{:>2} classes {:>3} connections  error {:.2}  settled {:>4.0} ms  reserved {:>5.1}%  {:<50}",
                    direction.to_string(),
                    tree.classes,
                    tree.connections,
                    tree.error,
                    tree.settled * 1e3,
                    tree.reservation.min(9.999) * 100.0,
                    tree.worst
                ),
            );
        }
    }
    Ok(misses)
}

pub fn rates() -> Result<u32> {
    const SECONDS: f64 = 30.0;
    const PACKET: f64 = 65_536.0;
    println!("\nLimits over {SECONDS} s (target: within 1%, plus the burst and one packet)");
    let lab = Lab::new(Link { megabits: 40_000, ..Link::default() })?;
    let mut misses = 0;
    // The fastest takes both cores, so it runs alone.
    for (direction, limits) in Direction::BOTH
        .into_iter()
        .flat_map(|one| [(one, &[1e3, 1e4, 1e5, 1e6, 1e7, 1e8][..]), (one, &[1e9])])
    {
        let (mut classes, mut sources) = (Vec::new(), Vec::new());
        for (host, &limit) in (10..).zip(limits) {
            sources.push((limit, lab.source(host)?, BROKER_V4));
        }
        if limits.len() > 1 {
            sources.push((1e7, "fd77:1::2".parse()?, BROKER_V6));
        }
        for (limit, source, _) in &sources {
            classes.push(format!(
                "{{ name: '{source}', match: {{ source: '{source}' }}, limit: {limit} }}"
            ));
        }
        let enforcer = Enforcer::start(&lab, &format!("[{}]", classes.join(", ")))?;
        let start = |&(_, source, to)| {
            Streams::start(&lab, Some(source), (to, PORT_V4).into(), direction, 2)
        };
        let all: Vec<_> = sources.iter().map(start).collect::<Result<_>>()?;
        pass(5.0);
        for ((limit, source, _), rate) in
            sources.iter().zip(streams::rates_of(&all.iter().collect::<Vec<_>>(), SECONDS))
        {
            let slack = (0.02 * limit + PACKET) / SECONDS;
            misses += verdict(
                (rate - limit).abs() <= 0.01 * limit + slack,
                format!(
                    "{:<8}{:>10} over IPv{}  {:+.2}%",
                    direction.to_string(),
                    Rate(*limit as u64).to_string(),
                    if source.is_ipv4() { 4 } else { 6 },
                    (rate / limit - 1.0) * 100.0
                ),
            );
        }
        drop(all);
        enforcer.stop()?;
    }
    Ok(misses)
}

pub fn isolation(link: Link) -> Result<u32> {
    const SSH: u16 = 22;
    println!(
        "\nA light client's p99 beside 64 flooding connections (targets: idle + 2 ms; 0.1% retransmitted)"
    );
    let (lab, mut misses) = (Lab::new(link)?, 0);
    for direction in Direction::BOTH {
        for (place, client) in [
            ("the same class", (true, PORT_V4)),
            ("another class", (false, PORT_V4)),
            ("system/host", (false, SSH)),
        ] {
            let beside = beside_a_flood(&lab, direction, client, 10.0, 0.99)?;
            misses += verdict(
                beside.flooded <= beside.idle + 0.002 && beside.retransmitted < 0.001,
                format!(
                    "{:<8}in {place:<15} {:.2} ms, idle {:.2} ms; the flood: {:.1} MB/s, {:.3}% retransmitted, slowest connection {:.0}% of fastest",
                    direction.to_string(),
                    beside.flooded * 1e3,
                    beside.idle * 1e3,
                    beside.flood_rate / MB,
                    beside.retransmitted * 100.0,
                    beside.evenness * 100.0
                ),
            );
        }
    }
    println!("\nOne connection with 30 ms of round trip (target: 95% of unguarded)");
    for direction in Direction::BOTH {
        let [unguarded, guarded] = from_afar(&lab, direction, 10.0)?;
        misses += verdict(
            guarded >= 0.95 * unguarded,
            format!(
                "{:<8}{:.1} of {:.1} MB/s, {:.1}%",
                direction.to_string(),
                guarded / MB,
                unguarded / MB,
                guarded / unguarded * 100.0
            ),
        );
    }
    Ok(misses)
}
