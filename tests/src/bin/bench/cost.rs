//! What the programs cost a packet, and the daemon and its commands a large tree.
//!
//! The load is encoded Produce requests that nothing answers, since no broker on two cores could
//! take it.

use std::io::Write;
use std::net::{TcpListener, TcpStream};

use anyhow::{Context, Result, ensure};
use aya::programs::loaded_programs;
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::{now, pass};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::lab::{BROKER_V4, Lab, Link};
use enforcer_lab::streams;
use enforcer_lab::wire::{self, text};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TopicName};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn produce(topic: &str, bytes: usize) -> Result<Vec<u8>> {
    let partition = PartitionProduceData::default().with_records(Some(vec![7; bytes].into()));
    let topic = TopicProduceData::default()
        .with_name(TopicName(text(topic)))
        .with_partition_data(vec![partition]);
    wire::request(12, 1, "producer-1", &ProduceRequest::default().with_topic_data(vec![topic]))
}

fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(T, f64)> {
    let start = now();
    Ok((work()?, (now() - start) * 1e3))
}

/// Nanoseconds and runs so far of the newest `ke_ingress`.
fn ingress_totals() -> Result<(f64, f64)> {
    let ours = loaded_programs().flatten().filter(|program| program.name() == b"ke_ingress");
    let program = ours.max_by_key(|program| program.id()).context("it is not loaded")?;
    Ok((program.run_time().as_nanos() as f64, program.run_count() as f64))
}

fn per_packet(lab: &Lab) -> Result<()> {
    println!("\nns for each incoming packet, both passes of ke_ingress together");
    let _statistics = aya::sys::enable_stats(aya::sys::Stats::RunTime)?;
    let enforcer =
        Enforcer::start(lab, "[{ name: a, match: { topic: orders }, reservation: 20 MB/s }]")?;
    let (small, large) = (produce("orders", 100)?, produce("orders", 10_000_000)?);
    for (what, port, stream, chunk) in [
        ("records", PORT_V4, &large, 1400),
        ("a small request", PORT_V4, &small, small.len()),
        ("not Kafka", 22, &large, 1400),
    ] {
        let (mut client, mut broker) = streams::connect(lab, None, (BROKER_V4, port).into())?;
        client.set_nodelay(true)?;
        let before = ingress_totals()?;
        // One at a time, so that each write is one packet.
        for packet in stream.chunks(chunk).cycle().take(50_000) {
            client.write_all(packet)?;
            std::io::Read::read_exact(&mut broker, &mut [0; 1400][..packet.len()])?;
        }
        let after = ingress_totals()?;
        println!("  {what:<18}{:.0}", 2.0 * (after.0 - before.0) / (after.1 - before.1));
    }
    enforcer.stop()
}

/// Seconds of CPU, and MB of memory.
fn usage(pid: u32) -> Result<(f64, f64)> {
    let number = |file: &str, index| {
        let text = std::fs::read_to_string(format!("/proc/{pid}/{file}"))?;
        anyhow::Ok(text.split(' ').nth(index).context("no such field")?.parse::<f64>()?)
    };
    Ok((number("schedstat", 0)? / 1e9, number("statm", 1)? * 4096.0 / 1e6))
}

fn at_scale(lab: &Lab, classes: usize, connections: usize) -> Result<()> {
    let class =
        |n| format!("\n  - {{ name: c{n}, match: {{ topic: 't{n}-*' }}, reservation: 10 kB/s }}");
    let config = enforcer::config(lab, &String::from_iter((0..classes).map(class)))?;
    let (enforcer, start) = timed(|| Enforcer::with_config(lab, &config))?;
    let listener = lab.broker.enter(|| Ok(TcpListener::bind((BROKER_V4, PORT_V4))?))?;
    let open = |n| {
        Ok((
            TcpStream::connect((BROKER_V4, PORT_V4))?,
            listener.accept()?,
            produce(&format!("t{}-{n}", n % classes), 100)?,
        ))
    };
    let mut sockets =
        lab.clients.enter(|| (0..connections).map(open).collect::<Result<Vec<_>>>())?;

    // Every connection sends one request a second, to a topic of its own.
    let mut seconds = |count| {
        for _ in 0..count {
            for tenth in sockets.chunks_mut(connections / 10) {
                let end = now() + 0.1;
                tenth.iter_mut().try_for_each(|(client, _, request)| client.write_all(request))?;
                pass(end - now());
            }
        }
        anyhow::Ok(())
    };
    let pid = enforcer.process.child.id();
    seconds(2)?;
    let before = usage(pid)?;
    let ((), elapsed) = timed(|| seconds(10))?;
    let (cpu, memory) = usage(pid)?;
    ensure!(
        enforcer.class("c0")?.connections == connections / classes,
        "the connections were not classed"
    );

    let file = enforcer::save(lab, &config)?.display().to_string();
    let commands = [
        &["check", &file][..],
        &["status"],
        &["connections"],
        &["topics"],
        &["explain", "--topic=t7-0"],
    ];
    let times = commands
        .iter()
        .map(|args| Ok(format!("{} {:.0}", args[0], timed(|| enforcer.ask(args))?.1)))
        .collect::<Result<Vec<_>>>()?;
    println!("\n{classes} classes and {connections} connections");
    println!("  daemon: {:.1}% of a core, {memory:.0} MB", (cpu - before.0) / elapsed * 1e5);
    println!(
        "  ms: start {start:.0}, {}, stop {:.0}",
        times.join(", "),
        timed(|| enforcer.stop())?.1
    );
    Ok(())
}

pub fn run() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    let lab = Lab::new(Link::default())?;
    per_packet(&lab)?;
    at_scale(&lab, 10, 100)?;
    at_scale(&lab, 1000, 5000)
}
