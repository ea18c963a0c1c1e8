//! Real clients in slow classes. Each function gives the number of targets missed.

use anyhow::Result;
use enforcer_lab::broker::Setup;
use enforcer_lab::security::Security::{self, Certificate, Sasl, SaslTls};
use enforcer_lab::slow::{Hold, Outcome, RATE, Stage};
use enforcer_user::model::Direction::{self, Fetch, Produce};

use crate::verdict;

const BOTH: [(Security, Direction); 2] = [(Sasl, Produce), (Sasl, Fetch)];
const PACKET: f64 = 65_536.0;

fn row(outcome: &Outcome) -> String {
    let Outcome { library, security, counts, rate, reconnects, .. } = outcome;
    format!(
        "{:<15}{:<11}{:>6.1}%  {:>5} errors  {reconnects:>2} reconnects",
        security.protocol(),
        library.name(),
        rate * 100.0,
        counts.errors
    )
}

fn is_within_a_request(outcome: &Outcome) -> bool {
    outcome.ahead <= outcome.largest_request() + 0.02 * RATE + PACKET
}

fn readers(heading: &str, outcomes: &[Outcome]) -> u32 {
    println!("\n{heading} (targets: 90%, and no error, reconnect or rebalance)");
    let judge = |one: &Outcome| {
        let is_calm = one.counts.errors == 0 && one.reconnects == 0 && one.counts.assignments == 1;
        verdict(
            one.rate >= 0.9 && is_calm,
            format!("{}  {} assignments", row(one), one.counts.assignments),
        )
    };
    outcomes.iter().filter(|one| one.direction == Fetch).map(judge).sum()
}

pub fn clients() -> Result<u32> {
    let seconds = 150.0;
    let stage = Stage::new(Setup::default())?;
    let limited = stage.run(Hold::Limit, &BOTH, seconds)?;
    let mut misses = readers("Readers limited to 200 kB/s", &limited);
    misses += readers(
        "Readers squeezed to 200 kB/s",
        &stage.run(Hold::Squeeze, &[(Sasl, Fetch)], seconds)?,
    );

    println!("\nReaders on TLS that share 200 kB/s (target: progress)");
    for outcome in stage.run(Hold::Tls, &[(SaslTls, Fetch)], seconds / 3.0)? {
        let line =
            format!("{:<11}{:>5.1} MB", outcome.library.name(), outcome.counts.bytes as f64 / 1e6);
        misses += verdict(
            outcome.counts.bytes > 0,
            format!(
                "{line}  {} errors  {} assignments",
                outcome.counts.errors, outcome.counts.assignments
            ),
        );
    }

    let quota = stage.run(Hold::KafkasQuota, &BOTH, seconds)?;
    println!(
        "\nProducers limited to 200 kB/s (targets: 85%, one request ahead, a quarter more errors than the quota)"
    );
    for (ours, theirs) in limited.iter().zip(&quota).filter(|(one, _)| one.direction == Produce) {
        let is_within = is_within_a_request(ours);
        misses += verdict(
            ours.rate >= 0.85 && is_within && ours.counts.errors * 4 <= theirs.counts.errors * 5,
            format!(
                "{}  {:>5.2} MB ahead;  Kafka's quota: {:>5.1}%  {:>5} errors",
                row(ours),
                ours.ahead / 1e6,
                theirs.rate * 100.0,
                theirs.counts.errors
            ),
        );
    }
    println!("\nReaders under Kafka's quota");
    for one in quota.iter().filter(|one| one.direction == Fetch) {
        println!(
            "  {:<11}{:>6.1}%  {:>5} errors",
            one.library.name(),
            one.rate * 100.0,
            one.counts.errors
        );
    }
    Ok(misses)
}

pub fn with_agent(version: &'static str) -> Result<u32> {
    let stage = Stage::new(Setup { version, agent: true, ..Setup::default() })?;
    let all = stage.run(
        Hold::Limit,
        &[(Certificate, Fetch), (SaslTls, Fetch), (SaslTls, Produce)],
        150.0,
    )?;
    let misses =
        readers(&format!("Kafka {version} with the agent: readers limited to 200 kB/s"), &all);
    println!("\nProducers beside them (targets: 85%, and one request ahead)");
    let judge = |one: &Outcome| {
        verdict(
            one.rate >= 0.85 && is_within_a_request(one),
            format!("{}  {:>5.2} MB ahead", row(one), one.ahead / 1e6),
        )
    };
    Ok(misses + all.iter().filter(|one| one.direction == Produce).map(judge).sum::<u32>())
}

pub fn trickle() -> Result<u32> {
    println!(
        "\nSixteen 1,024-byte records at 1,024 B/s (targets: 15 to 19 s, no retry, a neighbour within 1 s)"
    );
    let run = Stage::new(Setup::default())?.trickle(16)?;
    Ok(verdict(
        (15.0..=19.0).contains(&run.seconds)
            && run.neighbour_seconds < 1.0
            && run.faults.is_empty()
            && run.throttle_millis > 0,
        format!(
            "{:.1} s, the neighbour {:.2} s, mean throttle time {} ms, faults {:?}",
            run.seconds, run.neighbour_seconds, run.throttle_millis, run.faults
        ),
    ))
}

pub fn rotation() -> Result<u32> {
    println!(
        "\nRotating client ids below 100 kB/s for 180 s (targets: within 1% of the limit, 98% for the neighbour)"
    );
    let run = Stage::new(Setup::default())?.rotation(180.0)?;
    Ok(verdict(
        run.ids >= 1000 && run.rate <= 1.01 && run.neighbour >= 0.98,
        format!(
            "{} ids, {:.1}% of the limit; the neighbour {:.1}% of its reservation",
            run.ids,
            run.rate * 100.0,
            run.neighbour * 100.0
        ),
    ))
}
