//! What may differ between the bytes that one end sends and those that the other receives.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::ops::Range;

use anyhow::{Result, ensure};
use bytes::{Buf, Bytes};
use enforcer_lab::broker::{Broker, PORT_V4, PORT_V6, Setup};
use enforcer_lab::clock::wait_for;
use enforcer_lab::enforcer::Enforcer;
use enforcer_lab::java::Jvm;
use enforcer_lab::lab::{BROKER_V4, Lab, Link};
use enforcer_lab::wire::{self, RawClient, text};
use fastrand::Rng;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, TopicName};

const TOPIC: &str = "frames";
const MAX_BYTES: i32 = 0x0123_4567;
const EXCHANGES: i32 = 150;

fn fetch() -> FetchRequest {
    let partition = FetchPartition::default().with_partition_max_bytes(20_000);
    let topic =
        FetchTopic::default().with_topic(TopicName(text(TOPIC))).with_partitions(vec![partition]);
    FetchRequest::default().with_max_bytes(MAX_BYTES).with_topics(vec![topic])
}

/// A request, where its `max_bytes` is, and where its response's `throttle_time_ms` is: from the
/// start, or if negative from the end.
fn request(rng: &mut Rng, correlation: i32) -> Result<(Vec<u8>, Option<usize>, isize)> {
    // Its length puts the fields at odd and even offsets.
    let client_id = "c".repeat(rng.usize(1..40));
    let is_flexible = rng.bool();
    if rng.bool() {
        let frame =
            wire::request(if is_flexible { 12 } else { 11 }, correlation, &client_id, &fetch())?;
        let tags = usize::from(is_flexible);
        return Ok((frame, Some(14 + client_id.len() + tags + 12), 8 + tags as isize));
    }
    // Records that look like the very requests and responses that come next.
    let mut value = Vec::new();
    for next in (correlation..).take(rng.usize(1..200)) {
        value.extend(wire::request(12, next, &client_id, &fetch())?);
        value.extend(wire::response(
            12,
            next,
            &kafka_protocol::messages::FetchResponse::default(),
        )?);
    }
    let frame = wire::request(
        if is_flexible { 12 } else { 8 },
        correlation,
        &client_id,
        &wire::produce(&[(TOPIC, &value)]),
    )?;
    Ok((frame, None, -4 - isize::from(is_flexible)))
}

/// Passes `from` on to `to` until it ends, and gives all that passed.
fn relay(mut from: &TcpStream, mut to: &TcpStream) -> Result<Vec<u8>> {
    let (mut all, mut buffer) = (Vec::new(), [0; 65_536]);
    while let len @ 1.. = from.read(&mut buffer)? {
        all.extend(&buffer[..len]);
        to.write_all(&buffer[..len])?;
    }
    to.shutdown(Shutdown::Write)?;
    Ok(all)
}

/// Checks that nothing differs outside `fields`, and gives the old and new values of those that do.
fn changes(sent: &[u8], received: &[u8], fields: &[Range<usize>]) -> Vec<(i32, i32)> {
    let (mut masked, mut changes) = (received.to_vec(), Vec::new());
    for field in fields.iter().filter(|field| sent[(*field).clone()] != received[(*field).clone()])
    {
        changes.push(((&sent[field.clone()]).get_i32(), (&received[field.clone()]).get_i32()));
        masked[field.clone()].copy_from_slice(&sent[field.clone()]);
    }
    assert!(masked == sent, "bytes outside the two fields have changed");
    changes
}

/// The listener on `PORT_V6` is a relay to the broker, which records what the broker's side sees.
fn converse(lab: &Lab, seed: u64, is_mid_stream: bool) -> Result<()> {
    let start = || Enforcer::start(lab, "[{ name: default, each: none, limit: 300 kB/s }]");
    let mut enforcer = (!is_mid_stream).then(start).transpose()?;
    let listener = lab.broker.enter(|| Ok(TcpListener::bind((BROKER_V4, PORT_V6))?))?;
    let mut client = RawClient::connect(lab, PORT_V6, "")?.socket;
    let (near, broker) =
        (listener.accept()?.0, lab.broker.enter(|| Ok(TcpStream::connect((BROKER_V4, PORT_V4))?))?);
    near.set_nodelay(true)?;

    let (mut rng, mut sent, mut received) = (Rng::with_seed(seed), Vec::new(), Vec::new());
    let (mut sizes, mut throttles, mut awaited) = (Vec::new(), Vec::new(), Vec::new());
    let (broker_got, broker_sent) = std::thread::scope(|scope| {
        let relays = [(&near, &broker), (&broker, &near)]
            .map(|(from, to)| scope.spawn(move || relay(from, to)));
        let talked = (1..=EXCHANGES).try_for_each(|correlation| {
            if correlation == 10 && is_mid_stream {
                enforcer = Some(start()?);
            }
            let (frame, max_bytes, throttle) = request(&mut rng, correlation)?;
            sizes.extend(max_bytes.map(|at| sent.len() + at..sent.len() + at + 4));
            awaited.push(throttle);
            // Some cuts fall inside the field.
            let (head, tail) =
                frame.split_at(if rng.bool() { 0 } else { rng.usize(..70.min(frame.len())) });
            client.write_all(head)?;
            client.write_all(tail)?;
            sent.extend(frame);
            if rng.u8(..3) == 0 && correlation < EXCHANGES {
                return Ok(());
            }
            for throttle in awaited.drain(..) {
                let body: Bytes = wire::read_frame(&mut client)?;
                let from =
                    if throttle < 0 { received.len() + 4 + body.len() } else { received.len() };
                let at = from.wrapping_add_signed(throttle);
                throttles.push(at..at + 4);
                received.extend(wire::frame(&body));
            }
            anyhow::Ok(())
        });
        client.shutdown(Shutdown::Both)?;
        let [got, sent] = relays.map(|relay| relay.join().expect("it does not panic"));
        talked.and_then(|()| Ok((got?, sent?)))
    })?;
    enforcer.map_or(Ok(()), Enforcer::stop)?;

    let (lowered, stamped) =
        (changes(&sent, &broker_got, &sizes), changes(&broker_sent, &received, &throttles));
    println!(
        "{} of {} sizes lowered, {} of {} responses stamped",
        lowered.len(),
        sizes.len(),
        stamped.len(),
        throttles.len()
    );
    ensure!(lowered.len() > sizes.len() / 5 && stamped.len() > 2, "too few changes to judge");
    // A mix of old and new bytes would keep some of the old value's digits.
    assert!(lowered.iter().all(|(_, new)| (1..=450_000).contains(new)), "{lowered:?}");
    assert!(stamped.iter().all(|(old, new)| *old == 0 && (1..10_000).contains(new)), "{stamped:?}");
    Ok(())
}

#[test]
fn only_the_two_fields_change_under_loss_and_without_offloads() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let (jvm, _broker) = (Jvm::start(&lab, "java")?, Broker::start(&lab, Setup::default())?);
    jvm.create_topic(TOPIC, 1, true)?;
    let mut first = RawClient::connect(&lab, PORT_V4, "first")?;
    wait_for("the topic's leader", 30.0, || {
        Ok(wire::is_accepted(&first.ask(12, &wire::produce(&[(TOPIC, b"x")]))?))
    })?;

    // Packets are lost before and after they pass the enforcer, in both directions.
    for (host, hook) in [(&lab.router, "forward"), (&lab.broker, "input")] {
        host.run("nft add table inet loss")?;
        host.run(&format!(
            "nft add chain inet loss some {{ type filter hook {hook} priority 0 ; }}"
        ))?;
        host.run("nft add rule inet loss some iifname != lo numgen random mod 100 == 0 drop")?;
    }
    for (host, device) in [
        (&lab.clients, "eth0"),
        (&lab.broker, "eth0"),
        (&lab.router, "clients"),
        (&lab.router, "broker"),
    ] {
        host.run(&format!("ethtool -K {device} rx off tx off sg off tso off gso off gro off"))?;
    }
    converse(&lab, 1, false)?;
    converse(&lab, 2, true)?;
    for host in [&lab.clients, &lab.broker] {
        assert_eq!(host.counter("Tcp", "InCsumErrors")?, 0);
        assert!(host.counter("Tcp", "RetransSegs")? > 0);
    }
    Ok(())
}
