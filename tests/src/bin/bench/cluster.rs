//! Three brokers, and a simulation of 500. Each function gives the number of targets missed.

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::arena::Guard;
use enforcer_lab::clock::{now, pass, wait_for};
use enforcer_lab::fleet::{Fleet, Replication};
use enforcer_lab::replication::{Event, Outcome, Replicas};
use enforcer_lab::simulation::Simulation;
use enforcer_lab::splitting::{Contract, EVEN, Fault, ONE, SKEWED, Tenant};

use crate::verdict;

const ENFORCER: Guard = Guard::Enforcer("topic");

fn row(guard: Guard, outcome: &Outcome) -> String {
    let Outcome { rate, p99, flood, readers, departures, elections, caught_up, faults } = outcome;
    format!(
        "{:<20}pay {:5.1}%, p99 {:5.0} ms; flood {:4.1} MB/s, readers {:4.1}; {} left an in-sync set, {elections} elections{}{}",
        guard.to_string(),
        rate * 100.0,
        p99 * 1e3,
        flood / MB,
        readers / MB,
        departures.len(),
        caught_up.map_or(String::new(), |seconds| format!("; caught up in {seconds:.0} s")),
        faults.first().map_or(String::new(), |fault| format!("; {fault}")),
    )
}

/// Only the plain flood is also run under the other guards.
pub fn replication(listener: Replication, events: [Event; 2]) -> Result<u32> {
    const SECONDS: f64 = 120.0;
    let fleet = Fleet::new(listener)?;
    let (mut stage, mut misses) = (Replicas::new(&fleet)?, 0);
    // A JVM's first seconds are slow.
    stage.run(ENFORCER, Event::Flood, 5.0)?;
    for event in events {
        println!(
            "\n{event:?}, {listener:?} (targets: 98% for pay, no replica leaves, no election)"
        );
        let ours = stage.run(ENFORCER, event, SECONDS)?;
        let is_calm = ours.departures.is_empty() && ours.elections == 0 && ours.faults.is_empty();
        misses += verdict(is_calm && ours.rate >= 0.98, row(ENFORCER, &ours));
        ours.departures.iter().for_each(|departure| println!("    {departure}"));
        for guard in [Guard::None, Guard::Quotas].into_iter().filter(|_| event == Event::Flood) {
            let theirs = stage.run(guard, event, SECONDS)?;
            println!("  {}", row(guard, &theirs));
            let part = ours.p99 / theirs.p99;
            misses +=
                verdict(part <= 0.5, format!("the enforcer's p99 is {:.1}% of that", part * 100.0));
        }
    }
    Ok(misses)
}

pub fn rates() -> Result<u32> {
    let fleet = Fleet::new(Replication::OwnListener)?;
    let (jvm, mut misses) = (fleet.jvm("java")?, 0);
    for contract in [Contract::Limit, Contract::Reservation] {
        println!(
            "\n{contract:?} of 3 MB/s for the cluster (targets: 3%, and 5% from 2 s after leaders move)"
        );
        for guard in [ENFORCER, Guard::Quotas] {
            let mut tenant = Tenant::start(&fleet, &jvm, guard, contract)?;
            pass(5.0);
            for spread in [SKEWED, ONE, EVEN] {
                let moved = tenant.move_leaders(spread)?;
                pass(22.5);
                let (soon, steady) = (
                    tenant.rate(&(moved + 2.0..moved + 4.0))?,
                    tenant.rate(&(moved + 2.0..moved + 22.0))?,
                );
                let line = format!(
                    "{:<20}leaders {:<12}{:5.1}% from 2 to 4 s, {:5.1}% to 22 s",
                    guard.to_string(),
                    format!("{spread:?}"),
                    soon * 100.0,
                    steady * 100.0
                );
                let is_within = |rate: f64, tolerance| {
                    rate >= 1.0 - tolerance
                        && (contract == Contract::Reservation || rate <= 1.0 + tolerance)
                };
                match guard {
                    Guard::Quotas => println!("  {line}"),
                    _ => misses += verdict(is_within(soon, 0.05) && is_within(steady, 0.03), line),
                }
            }
            let failures = tenant.finish()?;
            if guard == ENFORCER {
                misses += verdict(failures == 0, format!("{failures} records failed"));
            }
        }
    }
    Ok(misses)
}

pub fn faults() -> Result<u32> {
    println!(
        "\nThe same limit through faults (targets: never 5% over, 5% when mended, no failed record)"
    );
    let fleet = Fleet::new(Replication::WithClients)?;
    let (jvm, mut misses) = (fleet.jvm("java")?, 0);
    let mut tenant = Tenant::start(&fleet, &jvm, ENFORCER, Contract::Limit)?;
    tenant.move_leaders([2, 4, 14])?;
    pass(5.0);
    tenant.litter()?;
    for fault in Fault::ALL {
        tenant.cause(fault)?;
        let during = tenant.rate_over(8.0)?;
        tenant.mend(fault)?;
        // Producers give way while a broker that is back catches up.
        let mended = now();
        wait_for("all replicas to catch up", 60.0, || fleet.is_in_sync())?;
        let (catching_up, after) = (now() - mended, tenant.rate_over(8.0)?);
        let line = format!(
            "{:<16}{:5.1}% meanwhile, {:5.1}% once in sync, after {catching_up:.1} s; {:5.1}% in the first 8 s",
            format!("{fault:?}"),
            during * 100.0,
            after * 100.0,
            tenant.rate(&(mended..mended + 8.0))? * 100.0
        );
        misses += verdict(during <= 1.05 && (after - 1.0).abs() <= 0.05, line);
    }
    let failures = tenant.finish()?;
    Ok(misses + verdict(failures == 0, format!("{failures} records failed")))
}

pub fn simulation() -> u32 {
    println!(
        "\n500 brokers and 5,000 classes, simulated (targets: a few rounds, and under 1 MB/s)"
    );
    let mut cluster = Simulation::new(500, 5000);
    let from_cold = cluster.settle();
    let mut errors = Vec::new();
    for _ in 0..5 {
        cluster.round();
        cluster.churn();
        errors.extend(cluster.errors());
    }
    let mean = |all: &mut dyn Iterator<Item = f64>| all.sum::<f64>() / errors.len() as f64 * 100.0;
    println!(
        "  just after a round's changes, a class is {:.1}% off on average, and all together {:+.1}%",
        mean(&mut errors.iter().map(|error| error.abs())),
        mean(&mut errors.iter().copied())
    );
    let after_churn = cluster.settle();
    let line = format!(
        "all within 3% after {from_cold:?} rounds from cold and {after_churn:?} after changes; rounds of {:.1?}, and {} read",
        cluster.interval, cluster.traffic
    );
    let is_soon =
        [from_cold, after_churn].iter().all(|rounds| rounds.is_some_and(|rounds| rounds <= 5));
    verdict(is_soon && (cluster.traffic.0 as f64) < MB, line)
}
