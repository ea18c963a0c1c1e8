//! Each contest under each guard.

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::broker::Setup;
use enforcer_lab::contest::{Arena, Guard, Limited, Timing};
use enforcer_lab::lab::Link;
use enforcer_lab::security::Security;
use enforcer_user::model::Direction;

use crate::Part;

struct Bench {
    arena: Arena,
    misses: u32,
}

impl Bench {
    /// Runs a contest under every guard. `judge` sees the results under no guard and under quotas,
    /// and then one of the enforcer's.
    fn compare<T>(
        &mut self,
        title: &str,
        direction: Direction,
        run: impl Fn(&Arena, Guard) -> Result<T>,
        show: impl Fn(&T) -> String,
        judge: impl Fn(&T, &T, &T) -> bool,
    ) -> Result<()> {
        println!("\n{direction}: {title}");
        let keys = ["client_id", "topic", "group"].map(Guard::Enforcer);
        let keys = &keys[..if direction == Direction::Fetch { 3 } else { 2 }];
        // On TLS it is the agent that is on trial, with the key that asks most of it.
        let guards = match self.arena.security {
            None => [&[Guard::None, Guard::Quotas], keys].concat(),
            Some(_) => vec![Guard::Quotas, keys[keys.len() - 1]],
        };
        let mut results = Vec::new();
        for &guard in &guards {
            let quotas = usize::from(guards[0] == Guard::None);
            let (result, faults) = (run(&self.arena, guard)?, self.arena.take_faults());
            let verdict = match guard {
                Guard::Enforcer(_)
                    if judge(&results[0], &results[quotas], &result) && faults.is_empty() =>
                {
                    "ok"
                }
                Guard::Enforcer(_) => "MISSED",
                _ => "",
            };
            self.misses += u32::from(verdict == "MISSED");
            println!(
                "{}",
                format!("  {:<24}{:<48}{verdict}", guard.to_string(), show(&result)).trim_end()
            );
            faults.iter().for_each(|fault| println!("    {fault}"));
            results.push(result);
        }
        Ok(())
    }

    fn run(&mut self, contest: Part, direction: Direction) -> Result<()> {
        match (contest, direction) {
            (Part::Latency, _) => self.compare(
                "pay's p99 beside a flood (target: a quarter of that under quotas)",
                direction,
                |arena, guard| arena.latency(guard, direction, 0.99),
                |p99| format!("{:.1} ms", p99 * 1e3),
                |_, quotas, ours| *ours <= quotas / 4.0,
            ),
            (Part::Reservation, Direction::Produce) => self.compare(
                "pay starts at 18 MB/s in a flood (target: 95% at once, 99% overall)",
                direction,
                Arena::reservation,
                |[first, all]| {
                    format!("first second {:.1}%, overall {:.1}%", first * 100.0, all * 100.0)
                },
                |_, _, [first, all]| *first >= 0.95 && *all >= 0.99,
            ),
            (Part::Borrowing, _) => self.compare(
                "etl alone (target: 95% of its rate with no guard)",
                direction,
                |arena, guard| arena.borrowing(guard, direction),
                |rate| format!("{:.2} MB/s", rate / MB),
                |unguarded, _, ours| *ours >= 0.95 * unguarded,
            ),
            (Part::Limit, _) => self.compare(
                "etl limited to 10 MB/s (target: mean within 2%, no second above 1.4 times)",
                direction,
                |arena, guard| arena.limit(guard, direction),
                |limited| {
                    let Limited { mean, worst_second, worst_second_of_records } = limited;
                    let mean = (mean - 1.0) * 100.0;
                    format!("mean {mean:+.1}%, worst {worst_second:.2} ({worst_second_of_records:.2} in records)")
                },
                |_, _, ours| (ours.mean - 1.0).abs() <= 0.02 && ours.worst_second <= 1.4,
            ),
            (Part::Weight, _) => self.compare(
                "the spare between etl and pay, weighted 1:3 (target: within 5%)",
                direction,
                |arena, guard| arena.weight(guard, direction),
                |[etl, pay]| {
                    format!("{:.2} and {:.2} MB/s, 1:{:.2}", etl / MB, pay / MB, pay / etl)
                },
                |_, _, [etl, pay]| (pay / etl / 3.0 - 1.0).abs() <= 0.05,
            ),
            (Part::Integrity, Direction::Produce) => self.compare(
                "both tenants' records, with full retention (target: all read back)",
                direction,
                |arena, guard| {
                    let before = arena.records_read_back();
                    arena.retained_flood(guard).map(|()| arena.records_read_back() - before)
                },
                |records| format!("{records} records checked"),
                |_, _, records| *records > 0,
            ),
            (Part::Applications, _) => {
                println!("\n{direction}: one connection against 32, with no classes (target: within 10% of even)");
                let ([one, many], faults) = (self.arena.applications(direction)?, self.arena.take_faults());
                let is_even = (2.0 * one / (one + many) - 1.0).abs() <= 0.1;
                let line = format!("{:.2} and {:.2} MB/s, faults {faults:?}", one / MB, many / MB);
                self.misses += crate::verdict(is_even && faults.is_empty(), line);
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

impl Bench {
    fn new(setup: Setup, link: Link) -> Result<Self> {
        println!("\nKafka {}, {link:?}", setup.version);
        let mut arena = Arena::around(setup, link, Timing { settle: 4.0, measure: 1.0 })?;
        arena.fill_backlogs(500.0 * MB)?;
        arena.security = setup.tls.then_some(Security::SaslTls);
        // A JVM's first seconds are slow, so run every path once before measuring.
        arena.latency(Guard::None, Direction::Fetch, 0.99)?;
        arena.retained_flood(Guard::None)?;
        arena.take_faults();
        arena.timing = Timing { settle: 3.0, measure: 15.0 };
        Ok(Self { arena, misses: 0 })
    }

    fn run_all(&mut self, contests: &[Part]) -> Result<u32> {
        for &contest in contests {
            Direction::BOTH.into_iter().try_for_each(|direction| self.run(contest, direction))?;
        }
        println!("\n{} records read back", self.arena.records_read_back());
        Ok(std::mem::take(&mut self.misses))
    }
}

/// Gives the number of targets missed.
pub fn run(link: Link, contests: &[Part]) -> Result<u32> {
    Bench::new(Setup::default(), link)?.run_all(contests)
}

pub fn with_agent(version: &'static str, link: Link) -> Result<u32> {
    let mut bench = Bench::new(
        Setup { version, tls: true, agent: true, optimised: true, ..Setup::default() },
        link,
    )?;
    let run = |security: Security| {
        println!("\n{}", security.protocol());
        bench.arena.security = Some(security);
        bench.run_all(&[Part::Latency, Part::Reservation, Part::Limit])
    };
    Security::TLS.into_iter().map(run).sum()
}
