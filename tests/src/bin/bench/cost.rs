//! What the programs cost a packet, from the kernel's own statistics.

use std::io::{Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use aya::programs::loaded_programs;
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::pass;
use enforcer_lab::crowd::Crowd;
use enforcer_lab::lab::{BROKER_V4, Lab};
use enforcer_lab::parsing::messages::{self, Topic};
use enforcer_lab::shaper::Shaper;
use enforcer_lab::spread::Spread;
use enforcer_lab::{bpf, streams, wire};
use kafka_protocol::messages::ProduceResponse;

use crate::verdict;

const RUNS: usize = 5;
const PACKETS: usize = 40_000;
const SEGMENT: usize = 1400;

#[derive(Clone, Copy)]
enum Packet {
    Records,
    SmallRequest,
    NotKafka,
}

/// Whether each is incoming, and its target in nanoseconds.
const KINDS: [(&str, Packet, bool, f64); 6] = [
    ("records, in", Packet::Records, true, 150.0),
    ("records, out", Packet::Records, false, 150.0),
    ("a small request", Packet::SmallRequest, true, 500.0),
    ("its answer", Packet::SmallRequest, false, 500.0),
    ("not Kafka, in", Packet::NotKafka, true, 30.0),
    ("not Kafka, out", Packet::NotKafka, false, 30.0),
];

/// Nanoseconds and runs so far, of the newest program that has this name.
fn totals(name: &str) -> Result<[f64; 2]> {
    let named = loaded_programs().flatten().filter(|program| program.name() == name.as_bytes());
    let program = named.max_by_key(|program| program.id()).context("it is not loaded")?;
    Ok([program.run_time().as_nanos() as f64, program.run_count() as f64])
}

/// The time of all programs that a packet of one direction passes, in the mean over `work`. Each run
/// is net of what the statistics give a program that does nothing, on the same hook.
fn time(lab: &Lab, incoming: bool, work: impl FnOnce() -> Result<()>) -> Result<f64> {
    let _idler = lab.broker.enter(|| bpf::do_nothing("eth0", incoming))?;
    let ours = if incoming { "ke_ingress" } else { "ke_egress" };
    let read = || anyhow::Ok([totals(ours)?, totals("ke_return")?, totals(bpf::IDLER)?]);
    let before = read()?;
    work()?;
    let after = read()?;
    let [main, back, idler] = [0, 1, 2].map(|one| [0, 1].map(|n| after[one][n] - before[one][n]));
    let net = |[nanos, runs]: [f64; 2]| nanos - runs * idler[0] / idler[1];
    // A packet that takes the detour passes `ke_ingress` twice.
    Ok(if incoming { (net(main) + net(back)) / (main[1] - back[1]) } else { net(main) / main[1] })
}

/// One write is one packet, since the next waits until it has been read.
fn pass_on(packet: &[u8], from: &mut TcpStream, to: &mut TcpStream) -> Result<()> {
    from.write_all(packet)?;
    Ok(to.read_exact(&mut [0; SEGMENT][..packet.len()])?)
}

fn time_one(lab: &Lab, packet: Packet, incoming: bool) -> Result<f64> {
    let port = if matches!(packet, Packet::NotKafka) { 22 } else { PORT_V4 };
    let (mut client, mut broker) = streams::connect(lab, None, (BROKER_V4, port).into())?;
    [&client, &broker].into_iter().try_for_each(|end| end.set_nodelay(true))?;
    let (small, large) =
        (wire::sized_produce("orders", 100)?, wire::sized_produce("orders", 1_000_000)?);
    let answer = wire::response(12, 1, &ProduceResponse::default())?;
    let exchange = |client: &mut _, broker: &mut _| {
        pass_on(&small, client, broker).and_then(|()| pass_on(&answer, broker, client))
    };
    // The daemon classes the connection by its topic.
    exchange(&mut client, &mut broker)?;
    pass(0.05);
    let fetch = messages::fetch(12, 2, &[Topic::new("orders", &[1_000_000])]);
    let is_fetch = matches!(packet, Packet::Records) && !incoming;
    let frame = if is_fetch { &fetch.response } else { &large };
    time(lab, incoming, || {
        let (client, broker) = (&mut client, &mut broker);
        for (nth, chunk) in frame.chunks(SEGMENT).enumerate().cycle().take(PACKETS) {
            if is_fetch && nth == 0 {
                pass_on(&fetch.request, client, broker)?;
            }
            match (packet, incoming) {
                (Packet::SmallRequest, _) => exchange(client, broker),
                (_, true) => pass_on(chunk, client, broker),
                (_, false) => pass_on(chunk, broker, client),
            }?;
        }
        Ok(())
    })
}

fn crowd(connections: usize, interval: f64) -> Crowd {
    Crowd { connections, topics: 10, classes: 1, interval, churn: None }
}

/// Each kind's times, beside so many other classes and quiet connections.
fn column(shaper: Shaper, others: u32, connections: usize) -> Result<Vec<Spread>> {
    let lab = Lab::back_to_back()?;
    let measure = |&(_, packet, incoming, _): &_| {
        (0..RUNS).map(|_| time_one(&lab, packet, incoming)).collect::<Result<Spread>>()
    };
    shaper.during(&lab, others, || {
        let interval = if connections > 100 { 100.0 } else { 1.0 };
        crowd(connections, interval).during(&lab, |_| KINDS.iter().map(measure).collect())
    })
}

/// A small request's time, where each comes on another connection than the last.
fn in_turn(connections: usize) -> Result<Spread> {
    let lab = Lab::back_to_back()?;
    let run = |_| time(&lab, true, || Ok(_ = pass(1.0)));
    Shaper::Enforcer.during(&lab, 0, || {
        crowd(connections, 0.0).during(&lab, |_| {
            pass(3.0);
            (0..RUNS).map(run).collect()
        })
    })
}

/// Gives the number of targets missed.
pub fn run() -> Result<u32> {
    let _statistics = aya::sys::enable_stats(aya::sys::Stats::RunTime)?;
    let (few, mut misses) = (column(Shaper::Enforcer, 0, 10)?, 0);
    for (title, times) in [("one class", &few), ("a limit", &column(Shaper::Limiting, 0, 10)?)] {
        println!("\nns for a packet, with 10 connections and {title}");
        for ((what, .., target), time) in KINDS.iter().zip(times) {
            misses +=
                verdict(time.median() < *target, format!("{what:18}{time:24} under {target}"));
        }
    }
    let doubles = |what: &str, many: &Spread, few: &Spread| {
        let growth = many.median() / few.median();
        verdict(growth <= 2.0, format!("{what:18}{many:24} {growth:.1} times"))
    };
    for (title, others, connections) in
        [("1,000 classes", 999, 10), ("50,000 connections", 0, 50_000)]
    {
        println!("\nThe same with {title} (target: at most twice that with one class)");
        let times = column(Shaper::Enforcer, others, connections)?;
        for (index, (what, ..)) in KINDS.iter().enumerate() {
            misses += doubles(what, &times[index], &few[index]);
        }
    }
    let (ten, all) = (in_turn(10)?, in_turn(50_000)?);
    println!("\nSmall requests from connections that take turns\n  {:18}{ten}", "10");
    Ok(misses + doubles("50,000", &all, &ten))
}
