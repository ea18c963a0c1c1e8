//! A bulk tenant floods a real broker, the enforcer comes on, and a reserved tenant recovers.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use enforcer_lab::MB;
use enforcer_lab::arena::{Arena, Guard, QUOTA, Timing, classes};
use enforcer_lab::clock::{now, pass};
use enforcer_lab::enforcer::Enforcer;
use enforcer_lab::java::Job;
use enforcer_lab::lab::Link;
use enforcer_lab::pictures::{self, Moment};
use enforcer_lab::terminal::Terminal;
use enforcer_user::model::Direction;

/// One character of the bar, in bytes a second.
const BLOCK: f64 = 1.25 * MB;

/// Prints a line a second, and gives the last one's p99 and total rate.
fn watch(seconds: u32, pay: &mut Job, mut etl: Option<&mut Job>) -> Result<(f64, f64)> {
    let mut last = (0.0, 0.0);
    for _ in 0..seconds {
        let span = pass(1.0);
        let etl_rate = etl
            .as_mut()
            .map_or(Ok(0.0), |etl| etl.update().map(|samples| samples.arrivals(&span)))?;
        let (rate, p99) = (pay.update()?.arrivals(&span), pay.samples.latency(&span, 0.99));
        let bar = |mark: &str, rate: f64| mark.repeat((rate / BLOCK).round() as usize);
        let (figures, bars) =
            ([rate / MB, p99 * 1e3, etl_rate / MB], bar("#", rate) + &bar(".", etl_rate));
        println!(
            "  pay {:4.1} MB/s, p99 {:6.1} ms   etl {:4.1} MB/s   {bars}",
            figures[0], figures[1], figures[2]
        );
        last = (p99, rate + etl_rate);
    }
    Ok(last)
}

fn main() -> Result<()> {
    println!("Starting Apache Kafka behind a 400 Mbit/s link, in network namespaces of its own.");
    let arena = Arena::new(Link::default(), Timing { settle: 0.0, measure: 0.0 })?;
    let mut round = arena.round(Guard::None, "", "", QUOTA)?;
    let mut pay = round.paced(12.0 * MB)?;
    pay.wait_for_traffic()?;
    pass(4.0);

    println!("\npay (#) produces 12 MB/s, and has the link to itself.");
    let start = now();
    watch(3, &mut pay, None)?;

    println!("\netl (.) floods the broker from eight producers.");
    let flooded_at = now();
    let mut etl = round.flood(Direction::Produce)?;
    let (flooded, _) = watch(4, &mut pay, Some(&mut etl))?;

    let classes = classes("topic", "", "");
    println!("\nThe enforcer starts, and meets every connection mid-stream. Its classes:{classes}");
    let enforced_at = now();
    let enforcer = round.enforcer.insert(Enforcer::start(&arena.lab, &classes)?);
    let (protected, total) = watch(8, &mut pay, Some(&mut etl))?;
    println!("\n$ kafka-enforcer status\n{}", enforcer.ask(&["status"])?);

    if let Some(dir) = std::env::args_os().nth(1).map(PathBuf::from) {
        let moment = |step: u32| {
            let span = start + f64::from(step) / 2.0..start + f64::from(step + 1) / 2.0;
            let (pay, etl) = (&pay.samples, &etl.samples);
            Moment {
                at: span.end,
                pay: pay.arrivals(&span),
                etl: etl.arrivals(&span),
                p99: pay.latency(&span, 0.99),
            }
        };
        let moments: Vec<_> = (0..((now() - start) * 2.0) as u32 - 1).map(moment).collect();
        let events = [(flooded_at, "etl starts"), (enforced_at, "the enforcer starts")];
        pictures::demo(&dir.join("demo.svg"), &moments, &events)?;

        let terminal = Terminal::top(&arena.lab, (80, 20), true)?;
        pass(8.0);
        enforcer.ask(&["set", "etl", "--limit", "15 MB/s"])?;
        pass(12.0);
        pictures::screen(&dir.join("top.svg"), &terminal.coloured()?, 80)?;
    }

    round.finish(&mut pay, [&mut etl])?;
    let faults = arena.take_faults();
    ensure!(faults.is_empty(), "clients were harmed: {faults:?}");
    ensure!(protected < flooded / 4.0, "pay did not recover");
    println!(
        "pay's p99 went from {:.0} ms to {:.1} ms, with the link carrying {:.1} MB/s. All {} of its records read back.",
        flooded * 1e3,
        protected * 1e3,
        total / MB,
        arena.records_read_back()
    );
    Ok(())
}
