//! Clients that lie to a real broker, and what must never leave the kernel.

use std::io::{Read, Seek, SeekFrom};

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData};
use bytes::Bytes;
use enforcer_ebpf::{flow::Flow, maps as layout};
use enforcer_lab::MB;
use enforcer_lab::broker::{Broker, PASSWORD, PORT_SASL, PORT_V4, Setup};
use enforcer_lab::clock::{now, pass, wait_for};
use enforcer_lab::enforcer::Enforcer;
use enforcer_lab::java::{Jvm, Kind, Work};
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::wire::{self, RawClient, produce, text};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::*;

const LIMIT: f64 = 2.0 * MB;
const CLASSES: &str = "
  - { name: pay, match: [{ topic: pay }, { user: pay }], reservation: 20 MB/s }
  - { name: etl, match: [{ topic: etl }, { client_id: etl }], limit: 2 MB/s }";

/// Gives the bytes of the last topic's record.
fn write(client: &mut RawClient, topics: &[(&str, &[u8])]) -> Result<usize> {
    let response = client.ask(12, &produce(topics))?;
    assert!(wire::is_accepted(&response), "{response:?}");
    Ok(topics[topics.len() - 1].1.len())
}

/// Repeats `attempt`, which tells how many bytes it moved, and holds its rate against the limit.
fn assert_gains_nothing(cheat: &str, mut attempt: impl FnMut() -> Result<usize>) -> Result<()> {
    let (start, mut bytes) = (now(), 0);
    while now() < start + 3.0 {
        bytes += attempt()?;
    }
    let rate = bytes as f64 / (now() - start);
    println!("{cheat}: {:.2} times the limit", rate / LIMIT);
    assert!((0.4 * LIMIT..1.5 * LIMIT).contains(&rate), "{cheat}: {rate} B/s");
    Ok(())
}

#[test]
fn a_limited_client_gains_nothing_by_lying() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let (jvm, _broker) = (Jvm::start(&lab, "java")?, Broker::start(&lab, Setup::default())?);
    jvm.create_topic("pay", 1, true)?;
    jvm.create_topic("etl", 1, true)?;
    let bulk = vec![7; 300_000];
    let connect = |port, client_id| RawClient::connect(&lab, port, client_id);
    let mut older = connect(PORT_V4, "older")?;
    wait_for("the topics' leader", 30.0, || {
        let response = older.ask(12, &produce(&[("pay", b"x"), ("etl", b"x")]))?;
        Ok(wire::is_accepted(&response))
    })?;
    let enforcer = Enforcer::start(&lab, CLASSES)?;

    let mut client = connect(PORT_V4, "any")?;
    assert_gains_nothing("a tiny first topic", || {
        write(&mut client, &[("pay", b"x"), ("etl", &bulk)])
    })?;

    let mut client = connect(PORT_V4, "broker-2-fetcher-0")?;
    let partition = FetchPartition::default().with_partition_max_bytes(700_000);
    let topic =
        FetchTopic::default().with_topic(TopicName(text("etl"))).with_partitions(vec![partition]);
    assert_gains_nothing("a claimed replica id", || {
        // The broker refuses a follower that it does not know, and serves the debugging replica.
        client.ask(
            12,
            &FetchRequest::default().with_replica_id(BrokerId(2)).with_topics(vec![topic.clone()]),
        )?;
        let response = client.ask(
            12,
            &FetchRequest::default().with_replica_id(BrokerId(-2)).with_topics(vec![topic.clone()]),
        )?;
        Ok(response.responses[0].partitions[0].records.as_ref().map_or(0, Bytes::len))
    })?;

    // A listener without SASL refuses the login, and keeps the connection.
    let mut client = connect(PORT_V4, "any")?;
    assert_ne!(client.log_in("\0pay\0guess")?, 0);
    assert_gains_nothing("a refused login", || write(&mut client, &[("etl", &bulk)]))?;
    let mut client = connect(PORT_SASL, "any")?;
    assert_eq!(client.log_in(&format!("\0etl\0{PASSWORD}"))?, 0);
    let second =
        SaslAuthenticateRequest::default().with_auth_bytes(Bytes::from_static(b"\0pay\0guess"));
    assert_ne!(client.ask(2, &second)?.error_code, 0);
    assert_gains_nothing("a second login", || write(&mut client, &[("etl", &bulk)]))?;

    let mut client = connect(PORT_V4, "etl")?;
    let heartbeat = HeartbeatRequest::default().with_unknown_tagged_field(99, bulk.clone().into());
    assert_gains_nothing("bulk as heartbeats", || client.ask(4, &heartbeat).map(|_| bulk.len()))?;

    for (cheat, mut client) in
        [("records full of frames", connect(PORT_V4, "any")?), ("the same, met mid-stream", older)]
    {
        assert_gains_nothing(cheat, || {
            let decoy = |n| {
                wire::request(
                    12,
                    client.correlation + n,
                    "any",
                    &produce(&[("pay", &bulk[..3000])]),
                )
                .unwrap()
            };
            let decoys: Vec<_> = (1..100).flat_map(decoy).collect();
            write(&mut client, &[("etl", &decoys)])
        })?;
    }
    let in_pay = enforcer.class("pay")?.directions.produce.bytes.total();
    assert!((in_pay.0 as f64) < MB, "{in_pay} went to pay");
    enforcer.stop()
}

/// Lets aya copy any value as plain bytes.
fn dump<const KEY: usize, const VALUE: usize>(map: MapData) -> Result<Vec<u8>> {
    let map: HashMap<_, [u8; KEY], [u8; VALUE]> = Map::HashMap(map).try_into()?;
    Ok(map.iter().flatten().flat_map(|(_, value)| value).collect())
}

/// The values of both maps that hold bytes from the wire, and the daemon's own memory.
fn everything_in_reach(pid: u32) -> Result<Vec<u8>> {
    let mut all = Vec::new();
    for info in std::fs::read_dir(format!("/proc/{pid}/fdinfo"))? {
        let info = std::fs::read_to_string(info?.path()).unwrap_or_default();
        let Some(id) = info.lines().find_map(|line| line.strip_prefix("map_id:")) else { continue };
        let map = MapData::from_id(id.trim().parse()?)?;
        all.extend(match map.info()?.name() {
            b"NAMES" => dump::<8, { size_of::<layout::Name>() }>(map)?,
            b"FLOWS" => dump::<{ size_of::<layout::FlowKey>() }, { size_of::<Flow>() }>(map)?,
            _ => Vec::new(),
        });
    }
    let mut memory = std::fs::File::open(format!("/proc/{pid}/mem"))?;
    for region in std::fs::read_to_string(format!("/proc/{pid}/maps"))?
        .lines()
        .filter(|line| line.contains(" rw-p "))
    {
        let bounds: Vec<_> = region
            .split(['-', ' '])
            .take(2)
            .map(|hex| u64::from_str_radix(hex, 16))
            .collect::<Result<_, _>>()?;
        memory.seek(SeekFrom::Start(bounds[0]))?;
        (&memory).take(bounds[1] - bounds[0]).read_to_end(&mut all)?;
    }
    Ok(all)
}

#[test]
fn secrets_and_records_stay_in_the_packets_and_names_print_harmless() -> Result<()> {
    const RECORD: &str = "what-a-record-holds";
    let lab = Lab::new(Link::default())?;
    let (jvm, _broker) = (Jvm::start(&lab, "java")?, Broker::start(&lab, Setup::default())?);
    jvm.create_topic("etl", 1, true)?;
    jvm.run(&Work::new("warm-up", "etl", 1, Kind::Plain(Some(1))))?.wait_until_done()?;
    let mut older = RawClient::connect(&lab, PORT_V4, "older")?;
    let enforcer = Enforcer::start(&lab, "[]")?;

    let mut wrong = RawClient::connect(&lab, PORT_SASL, "wrong")?;
    assert_ne!(
        wrong.log_in(&format!("\0{PASSWORD}\0etl"))?,
        0,
        "the password was typed as the user"
    );
    let mut framed = RawClient::connect(&lab, PORT_SASL, "framed")?;
    assert_eq!(framed.log_in(&format!("etl\0etl\0{PASSWORD}"))?, 0);
    let mut bare = RawClient::connect(&lab, PORT_SASL, "bare")?;
    bare.ask(0, &SaslHandshakeRequest::default().with_mechanism(text("PLAIN")))?;
    bare.exchange(&wire::frame(format!("\0pay\0{PASSWORD}").as_bytes()))?;
    for client in [&mut framed, &mut bare, &mut older] {
        for _ in 0..3 {
            write(client, &[("etl", RECORD.repeat(5000).as_bytes())])?;
        }
    }
    let mut hostile = RawClient::connect(&lab, PORT_V4, "")?;
    let mut frame = wire::request(
        12,
        1,
        "\x1b[2J\r\n\u{9b}\u{202e}evil#",
        &produce(&[("\x1b]0;x\x07", b"x")]),
    )?;
    let at = frame.iter().position(|byte| *byte == b'#').unwrap();
    frame[at] = 0xff;
    hostile.exchange(&frame)?;
    pass(0.5);

    let connections = enforcer.connections()?;
    let user_of = |id: &str| {
        connections
            .iter()
            .find(|one| one.client_id.as_deref() == Some(id))
            .and_then(|one| one.user.as_deref())
    };
    assert_eq!(["wrong", "framed", "bare"].map(user_of), [None, Some("etl"), Some("pay")]);
    let peer = hostile.socket.local_addr()?.to_string();
    let mut printed = enforcer.process.log();
    for command in [&["connections"][..], &["topics"], &["status"], &["explain", &peer]] {
        printed += &(enforcer.ask(command)? + &enforcer.ask(&[command, &["--json"]].concat())?);
    }
    assert!(printed.contains("\\u{1b}[2J\\r\\n\\u{9b}\\u{202e}evil\u{fffd}"), "{printed}");
    assert!(!printed.contains(|c: char| (c.is_control() && c != '\n') || c == '\u{202e}'));

    let reach = [everything_in_reach(enforcer.process.child.id())?, printed.into()].concat();
    let holds = |text: &str| reach.windows(text.len()).any(|window| window == text.as_bytes());
    assert!(holds("\x1b]0;x\x07"), "the search covers the names");
    assert!(!holds(&PASSWORD[..8]) && !holds(&RECORD[..8]));
    enforcer.stop()
}
