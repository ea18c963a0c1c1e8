//! What the programs cost a packet.

use std::io::Write;

use anyhow::{Context, Result};
use aya::programs::loaded_programs;
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::enforcer::Enforcer;
use enforcer_lab::lab::{BROKER_V4, Lab, Link};
use enforcer_lab::streams;
use enforcer_lab::wire::{self, text};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{ProduceRequest, TopicName};

fn produce(topic: &str, bytes: usize) -> Result<Vec<u8>> {
    let partition = PartitionProduceData::default().with_records(Some(vec![7; bytes].into()));
    let topic = TopicProduceData::default()
        .with_name(TopicName(text(topic)))
        .with_partition_data(vec![partition]);
    wire::request(12, 1, "producer-1", &ProduceRequest::default().with_topic_data(vec![topic]))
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

pub fn run() -> Result<()> {
    per_packet(&Lab::new(Link::default())?)
}
