//! The enforcer beside no guard, Kafka's quotas and Strimzi's plugin, each several times.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use enforcer_lab::arena::{Arena, FLOODERS, Guard, QUOTA, Timing, strimzi};
use enforcer_lab::broker::Setup;
use enforcer_lab::contest::LIMIT;
use enforcer_lab::lab::Link;
use enforcer_lab::security::Security;
use enforcer_lab::spread::Spread;
use enforcer_lab::{MB, pictures};
use enforcer_user::model::Direction;

use crate::{Part, verdict};

const RUNS: usize = 3;
const ENFORCER: Guard = Guard::Enforcer("user");
const GUARDS: [Guard; 4] = [Guard::None, Guard::Quotas, Guard::Strimzi, ENFORCER];
/// Both peers measure over this many seconds. With the default of 11, a flood starts with ten
/// seconds' allowance.
const SHORT_MEMORY: &str = "quota.window.num=2\nquota.window.size.seconds=1\n";

#[derive(Clone, Copy, PartialEq)]
enum Contest {
    /// With a name for its link and its number of clients.
    Latency(&'static str, Link, u32),
    Recovery,
    Alone,
    Limit,
}

impl Contest {
    fn of(part: Part) -> Vec<Self> {
        let usual = Link::default();
        match part {
            Part::Latency => vec![Self::Latency("8 clients", usual, FLOODERS)],
            Part::HarderFloods => vec![
                Self::Latency("100 kB of queue", Link { queue_bytes: 100_000, ..usual }, FLOODERS),
                Self::Latency("BBR", Link { congestion: "bbr", ..usual }, FLOODERS),
                Self::Latency("200 clients", usual, 200),
            ],
            Part::Reservation => vec![Self::Recovery],
            Part::Borrowing => vec![Self::Alone],
            Part::Limit => vec![Self::Limit],
            _ => Vec::new(),
        }
    }

    /// What it asks, and what its figures are. The first is the one that is judged.
    fn describe(self) -> (String, &'static [&'static str]) {
        match self {
            Self::Latency(name, ..) => (
                format!(
                    "a flood, with {name} (target: a fifth of what it adds under the best peer, or 1 ms)"
                ),
                &["ms added to p99", "p99 before it", "worst ms", "flood's MB/s"],
            ),
            Self::Recovery => ("pay joins a flood (target: 50 ms)".into(), &["ms behind"]),
            Self::Alone => ("etl alone (target: 97% of its rate with no guard)".into(), &["MB/s"]),
            Self::Limit => (
                "a limit of 10 MB/s (target: no second 5% over)".into(),
                &["worst second, %", "mean, %"],
            ),
        }
    }

    fn run(self, arena: &mut Arena, guard: Guard, direction: Direction) -> Result<Vec<f64>> {
        let (link, measure) = match self {
            Self::Latency(_, link, _) => (link, 8.0),
            _ => (Link::default(), 3.0),
        };
        arena.lab.relink(link)?;
        arena.timing = Timing { settle: 1.5, measure };
        Ok(match self {
            Self::Latency(.., flooders) => {
                let flooded = arena.latency(guard, direction, flooders)?;
                let (calm, worst) = (
                    flooded.samples.latency(&flooded.calm, 0.99),
                    flooded.samples.latency(&flooded.flood, 1.0),
                );
                vec![flooded.added(0.99) * 1e3, calm * 1e3, worst * 1e3, flooded.flood_rate / MB]
            }
            Self::Recovery => vec![arena.recovery(guard, direction)? * 1e3],
            Self::Alone => vec![arena.borrowing(guard, direction)? / MB],
            Self::Limit => {
                let limited = arena.limit(guard, direction)?;
                vec![limited.worst_second * 100.0, limited.mean * 100.0]
            }
        })
    }

    fn is_met(self, [none, quotas, strimzi, ours]: [&Spread; 4]) -> bool {
        match self {
            Self::Latency(..) => {
                ours.median() <= f64::max(1.0, quotas.median().min(strimzi.median()) / 5.0)
            }
            Self::Recovery => ours.median() < 50.0,
            Self::Alone => ours.median() >= 0.97 * none.median(),
            Self::Limit => ours.median() <= 105.0,
        }
    }
}

/// One guard's runs in one contest: a spread for each figure, and what clients suffered.
#[derive(Default)]
struct Runs {
    figures: Vec<Spread>,
    faults: Vec<String>,
}

/// By the contest's and the direction's index, and then as [`GUARDS`].
type Results = BTreeMap<(usize, usize), [Runs; 4]>;

fn warm_arena(security: Security, properties: &str) -> Result<Arena> {
    let tls = security != Security::Sasl;
    let setup = Setup { tls, agent: tls, optimised: tls, ..Setup::default() };
    let timing = Timing { settle: 0.0, measure: if tls { 10.0 } else { 3.0 } };
    let mut arena =
        Arena::around(setup, &format!("{SHORT_MEMORY}{properties}"), Link::default(), timing)?;
    arena.fill_backlogs(200.0 * MB)?;
    arena.security = Some(security);
    // A JVM's first seconds are slow, so every path is run once before measuring.
    for direction in Direction::BOTH {
        arena.latency(Guard::None, direction, FLOODERS)?;
    }
    arena.take_faults();
    Ok(arena)
}

/// The plugin takes the place of Kafka's quotas and has one rate, so it needs brokers of its own.
fn measure(security: Security, contests: &[Contest]) -> Result<Results> {
    let mut results = Results::new();
    for plugin in [None, Some(QUOTA), Some(LIMIT)] {
        let is_here = |contest: &Contest| {
            plugin.is_none_or(|rate| (rate == LIMIT) == (*contest == Contest::Limit))
        };
        if !contests.iter().any(is_here) {
            continue;
        }
        let mut arena = warm_arena(security, &plugin.map(strimzi).unwrap_or_default())?;
        let guards = GUARDS
            .into_iter()
            .enumerate()
            .filter(|(_, guard)| (*guard == Guard::Strimzi) == plugin.is_some());
        for (index, contest) in contests.iter().enumerate().filter(|(_, contest)| is_here(contest))
        {
            for (way, direction) in Direction::BOTH.into_iter().enumerate() {
                for (column, guard) in (0..RUNS).flat_map(|_| guards.clone()) {
                    let (figures, runs) = (
                        contest.run(&mut arena, guard, direction)?,
                        &mut results.entry((index, way)).or_default()[column],
                    );
                    eprint!(".");
                    runs.figures.resize(figures.len(), Spread::default());
                    runs.figures
                        .iter_mut()
                        .zip(figures)
                        .for_each(|(spread, one)| spread.0.push(one));
                    runs.faults.extend(arena.take_faults());
                }
            }
        }
    }
    Ok(results)
}

fn report(contest: Contest, title: &str, all: &[Runs; 4]) -> u32 {
    let (question, columns) = contest.describe();
    println!(
        "\n{title}: {question}\n  {:20}{}",
        "",
        columns.iter().map(|one| format!("{one:28}")).collect::<String>()
    );
    let line = |guard: Guard, runs: &Runs| {
        let figures: String = runs.figures.iter().map(|spread| format!("{spread:28.1}")).collect();
        format!("{:20}{figures}{}", guard.to_string(), runs.faults.join("; "))
    };
    GUARDS
        .into_iter()
        .zip(all)
        .take(3)
        .for_each(|(guard, runs)| println!("  {}", line(guard, runs)));
    let is_met = contest.is_met(all.each_ref().map(|runs| &runs.figures[0]));
    verdict(is_met && all[3].faults.is_empty(), line(ENFORCER, &all[3]))
}

/// Gives the number of targets missed.
pub fn run(parts: &[Part], securities: &[Security], pictures: Option<&Path>) -> Result<u32> {
    let contests: Vec<_> = parts.iter().flat_map(|part| Contest::of(*part)).collect();
    let (mut misses, mut floods) = (0, Vec::new());
    for &security in securities {
        let wire = if security == Security::Sasl { "plaintext" } else { "TLS" };
        for ((index, way), all) in measure(security, &contests)? {
            let title = format!("{wire}, {}", Direction::BOTH[way]);
            misses += report(contests[index], &title, &all);
            if let Contest::Latency(name, ..) = contests[index] {
                floods.push((
                    format!("{title}, {name}"),
                    Vec::from_iter(all.iter().flat_map(|runs| runs.figures.first().cloned())),
                ));
            }
        }
    }
    if let Some(dir) = pictures.filter(|_| !floods.is_empty()) {
        let guards = GUARDS
            .map(|guard| if guard == ENFORCER { "enforcer".into() } else { guard.to_string() });
        pictures::ranges(
            &dir.join("floods.svg"),
            "ms that a flood adds to pay's p99",
            &guards,
            &floods,
        )?;
    }
    Ok(misses)
}
