//! Prints the project's figures, and fails if one misses its target.

mod contests;
mod cost;

use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use enforcer_lab::broker::Setup;
use enforcer_lab::lab::Link;
use enforcer_lab::libraries::{Library, Table};
use enforcer_user::model::Direction;

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// The parts to run. All, if none is given.
    parts: Vec<Part>,
    /// Run the contests with BBR in place of CUBIC.
    #[arg(long)]
    bbr: bool,
}

#[derive(Clone, Copy, PartialEq, PartialOrd, ValueEnum)]
enum Part {
    Latency,
    Reservation,
    Borrowing,
    Limit,
    Weight,
    Integrity,
    /// Five client libraries, against Kafka 4.4.
    Libraries,
    /// The same against Kafka 3.9.
    OlderKafka,
    /// Time for a packet, and for each command.
    Cost,
}

/// Gives the number of targets missed.
fn libraries(version: &'static str) -> Result<u32> {
    let table = Table::new(Setup { version, ..Setup::default() })?;
    println!("\nKafka {version}: bytes in the right class (target: 99%)");
    println!(
        "{:23}{:^27}{:^27}\n{:23}{}",
        "",
        "enforcer first",
        "client first",
        "",
        "    topic    group     user".repeat(2)
    );
    let mut misses = 0;
    for (library, direction) in
        Library::ALL.into_iter().flat_map(|one| Direction::BOTH.map(|direction| (one, direction)))
    {
        let row = table.row(library, direction)?;
        misses += u32::from(row.worst() < 0.99);
        println!("  {row}  {}", if row.worst() < 0.99 { "MISSED" } else { "ok" });
    }
    Ok(misses)
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let link = Link { congestion: if options.bbr { "bbr" } else { "cubic" }, ..Link::default() };
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let contests: Vec<_> = parts.iter().copied().filter(|part| *part <= Part::Integrity).collect();
    let mut misses = if contests.is_empty() { 0 } else { contests::run(link, &contests)? };
    for part in parts {
        misses += match part {
            Part::Libraries => libraries("4.4")?,
            Part::OlderKafka => libraries("3.9")?,
            Part::Cost => cost::run().map(|()| 0)?,
            _ => 0,
        };
    }
    println!("\n{misses} targets missed");
    Ok(if misses == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
