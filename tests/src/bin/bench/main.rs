//! Prints the project's figures, and fails if one misses its target.

mod agent;
mod capping;
mod cluster;
mod contests;
mod cost;
mod line_rate;
mod overhead;
mod protection;
mod rivals;
mod scale;
mod sharing;
mod slow;
mod upheaval;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use enforcer_lab::broker::Setup;
use enforcer_lab::clients::Library;
use enforcer_lab::fleet::Replication;
use enforcer_lab::lab::Link;
use enforcer_lab::libraries::Table;
use enforcer_lab::replication::Event;
use enforcer_lab::security::Security;
use enforcer_lab::squeeze::Resource;
use enforcer_user::model::Direction;

const KAFKAS: [&str; 2] = ["4.4", "3.9"];

#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// The parts to run. All, if none is given.
    parts: Vec<Part>,
    /// Run `weight`, `applications`, `isolation` and `upheaval` with BBR in place of CUBIC.
    #[arg(long)]
    bbr: bool,
    /// Run only this one of the random trees. It may be given several times.
    #[arg(long)]
    seed: Vec<u64>,
    /// Let the brokers of `replication` and `catch-up` replicate through their clients' listener.
    #[arg(long)]
    shared: bool,
    /// Run the parts with the agent on only this Kafka.
    #[arg(long, value_parser = KAFKAS)]
    kafka: Option<String>,
    /// Run the first five parts on only this.
    #[arg(long, value_parser = ["plaintext", "tls"])]
    wire: Option<String>,
    /// Draw the plots in this folder.
    #[arg(long)]
    pictures: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    /// A reserved tenant's latency in a flood, under each guard.
    Latency,
    /// The same with a shallow queue, with BBR and with 200 clients.
    HarderFloods,
    /// How soon it gets its rate in a running flood.
    Reservation,
    /// A tenant that is alone.
    Borrowing,
    /// A limit's worst second.
    Limit,
    /// Two floods, weighted 1:3.
    Weight,
    /// Two applications with no classes: one connection against 32.
    Applications,
    /// A flood whose records are all read back.
    Integrity,
    /// Five client libraries, against Kafka 4.4.
    Libraries,
    /// The same against Kafka 3.9.
    OlderKafka,
    /// Random trees against the allocator's answer.
    Trees,
    /// Limits from 1 kB/s to 1 GB/s.
    Rates,
    /// A light client beside floods, and a distant one.
    Isolation,
    /// Five client libraries at 200 kB/s.
    SlowClients,
    /// Sixteen records at 1,024 B/s.
    Trickle,
    /// A thousand client ids below one limit.
    Rotation,
    /// Five client libraries on TLS, with the agent.
    TlsLibraries,
    /// The slow clients there.
    TlsSlowClients,
    /// What the agent costs its broker.
    AgentCost,
    /// Three brokers under an `acks=1` flood.
    Replication,
    /// The same while replicas catch up.
    CatchUp,
    /// A limit and a reservation for the whole cluster, while leaders move.
    ClusterRates,
    /// That limit while daemons, brokers, clocks and the usage topic fail.
    ClusterFaults,
    /// The splitting code with 500 brokers.
    Simulation,
    /// Reloads, kills and damage under load.
    Upheaval,
    /// A flood on a broker whose CPU is held down.
    SlowCpu,
    /// The same with its disk.
    SlowDisk,
    /// A flood into a small volume.
    FullDisk,
    /// Floods of small requests, of connections and of new topics.
    Storms,
    /// Two commands against a flood.
    Capping,
    /// What Kafka loses when nothing is held back.
    Overhead,
    /// Time for a packet.
    Cost,
    /// Bulk and small packets on an open veth pair.
    LineRate,
    /// The daemon and its commands with 50,000 connections.
    Scale,
    /// Its memory through 30 minutes of churn.
    Soak,
}

/// Prints a line with its verdict, and gives the number of targets missed.
fn verdict(is_met: bool, line: String) -> u32 {
    println!("  {line}  {}", if is_met { "ok" } else { "MISSED" });
    u32::from(!is_met)
}

/// Gives the number of targets missed.
fn libraries(version: &'static str, securities: &[Security]) -> Result<u32> {
    let tls = securities != [Security::Sasl];
    let table = Table::new(Setup { version, tls, agent: tls, ..Setup::default() })?;
    let heading = |one: &Security| format!("Kafka {version}, {}", one.protocol());
    securities.iter().map(|one| rows(&table, &heading(one), *one)).sum()
}

fn rows(table: &Table, heading: &str, security: Security) -> Result<u32> {
    println!("\n{heading}: bytes in the right class (target: 99%)");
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
        let row = table.row(library, direction, security)?;
        misses += verdict(row.worst() >= 0.99, row.to_string());
    }
    Ok(misses)
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let link = Link { congestion: if options.bbr { "bbr" } else { "cubic" }, ..Link::default() };
    let parts = if options.parts.is_empty() { Part::value_variants() } else { &options.parts };
    let securities = match options.wire.as_deref() {
        None => &[Security::Sasl, Security::SaslTls][..],
        Some("tls") => &[Security::SaslTls],
        Some(_) => &[Security::Sasl],
    };
    let mut misses = rivals::run(parts, securities, options.pictures.as_deref())?;
    let on_each = |run: &dyn Fn(&'static str) -> Result<u32>| {
        let is_wanted = |one: &&str| options.kafka.as_ref().is_none_or(|only| only == one);
        KAFKAS.into_iter().filter(is_wanted).map(run).sum::<Result<u32>>()
    };
    let listener = if options.shared { Replication::WithClients } else { Replication::OwnListener };
    for part in parts {
        misses += match part {
            Part::Libraries => libraries("4.4", &[Security::Sasl])?,
            Part::OlderKafka => libraries("3.9", &[Security::Sasl])?,
            Part::TlsLibraries => on_each(&|version| libraries(version, &Security::TLS))?,
            Part::TlsSlowClients => on_each(&slow::with_agent)?,
            Part::AgentCost => on_each(&agent::cost)?,
            Part::Replication => cluster::replication(listener, [Event::Flood, Event::OneLeader])?,
            Part::CatchUp => cluster::replication(listener, [Event::Reassignment, Event::Restart])?,
            Part::ClusterRates => cluster::rates()?,
            Part::ClusterFaults => cluster::faults()?,
            Part::Simulation => cluster::simulation(),
            Part::Cost => cost::run()?,
            Part::LineRate => line_rate::run()?,
            Part::Upheaval => upheaval::run(link)?,
            Part::SlowCpu => protection::squeeze(Resource::Cpu)?,
            Part::SlowDisk => protection::squeeze(Resource::Disk)?,
            Part::FullDisk => protection::full_disk()?,
            Part::Storms => protection::storms()?,
            Part::Capping => capping::run(link)?,
            Part::Scale => scale::run()?,
            Part::Soak => scale::soak()?,
            Part::Trees => sharing::trees(&options.seed)?,
            Part::Rates => sharing::rates()?,
            Part::Isolation => sharing::isolation(link)?,
            Part::SlowClients => slow::clients()?,
            Part::Trickle => slow::trickle()?,
            Part::Rotation => slow::rotation()?,
            Part::Weight => contests::weight(link)?,
            Part::Applications => contests::applications(link)?,
            Part::Integrity => contests::integrity(link)?,
            Part::Overhead => overhead::run()?,
            // They share their brokers, and have run already.
            Part::Latency
            | Part::HarderFloods
            | Part::Reservation
            | Part::Borrowing
            | Part::Limit => 0,
        };
    }
    println!("\n{misses} targets missed");
    Ok(if misses == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
