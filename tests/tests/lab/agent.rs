//! The agent in a real broker, with the daemon at work, absent, frozen and killed.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result};
use enforcer_lab::broker::{self, Broker, PASSWORD, PORT_TLS, PORT_V4, PORT_V6, Setup};
use enforcer_lab::clock::{now, pass, wait_for};
use enforcer_lab::enforcer::{self, Enforcer, refusal};
use enforcer_lab::java::{Jvm, Kind, Work};
use enforcer_lab::lab::{BROKER_V4, Lab, Link};
use enforcer_lab::security::{self, Security, TlsClient};
use enforcer_lab::{pki, wire};
use enforcer_user::model::{Explanation, TopicStatus};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::{FetchRequest, MetadataRequest, TopicName};
use rustix::process::{Signal, Uid};

const SOCKET: &str = "state/agent-v1.sock";
const RECORD: &[u8] = b"a-record-that-must-not-leak";

fn start(version: &'static str, disguised: Option<&'static str>) -> Result<(Lab, Broker)> {
    let lab = Lab::new(Link::default())?;
    pki::make(&lab)?;
    let setup = Setup { version, tls: true, agent: true, disguised, ..Setup::default() };
    Broker::start(&lab, setup).map(|broker| (lab, broker))
}

fn agent_lines(broker: &Broker) -> Vec<String> {
    let is_ours = |line: &&str| line.contains("enforcer agent") || line.contains("kafkaenforcer");
    broker.log().lines().filter(is_ours).map(String::from).collect()
}

/// A client of the new topic `orders`.
fn producer(lab: &Lab) -> Result<TlsClient> {
    let mut client = security::connect(lab, PORT_TLS, "raw")?;
    let topic = kafka_protocol::messages::metadata_request::MetadataRequestTopic::default()
        .with_name(Some(TopicName(wire::text("orders"))));
    wait_for("the topic's leader", 30.0, || {
        client.ask(9, &MetadataRequest::default().with_topics(Some(vec![topic.clone()])))?;
        Ok(wire::is_accepted(&client.ask(11, &wire::produce(&[("orders", RECORD)]))?))
    })?;
    Ok(client)
}

/// The bytes of records in the answer to a Fetch for all of `orders`, and its throttle time.
fn fetch(client: &mut TlsClient) -> Result<(usize, i32)> {
    let partition = FetchPartition::default().with_partition_max_bytes(i32::MAX);
    let topic = FetchTopic::default()
        .with_topic(TopicName(wire::text("orders")))
        .with_partitions(vec![partition]);
    let response = client.ask(12, &FetchRequest::default().with_topics(vec![topic]))?;
    let records = response.responses[0].partitions[0].records.as_ref();
    Ok((records.context("no records")?.len(), response.throttle_time_ms))
}

#[test]
fn the_agent_serves_each_daemon_and_needs_none() -> Result<()> {
    const STORED: usize = 2_000_000;
    let (lab, broker) = start("3.9", None)?;
    let mut client = producer(&lab)?;
    for _ in 0..100 {
        client.ask(11, &wire::produce(&[("orders", &[7; STORED / 100])]))?;
    }
    assert!(fetch(&mut client)?.0 > STORED);
    wait_for("its line", 10.0, || Ok(!agent_lines(&broker).is_empty()))?;

    let rule = format!("{{ user: 'User:{}', topic: orders, client_id: raw }}", pki::SUBJECT);
    let classes = format!("[{{ name: slow, match: {rule}, limit: 800 kB/s }}]");
    let config = enforcer::with_tls(&enforcer::config(&lab, &classes)?);
    let take_over = |client: &mut TlsClient| {
        let enforcer = Enforcer::with_config(&lab, &config)?;
        wait_for("its class", 10.0, || {
            client.ask(9, &MetadataRequest::default())?;
            Ok(enforcer.class("slow")?.connections == 1)
        })?;
        anyhow::Ok(enforcer)
    };
    // The topic was last named before there was a daemon.
    let enforcer = take_over(&mut client)?;
    pass(0.3);
    let fetches = (0..7).map(|_| fetch(&mut client)).collect::<Result<Vec<_>>>()?;
    assert!(fetches[0].0 < 70_000 && (1_000_000..1_300_000).contains(&fetches[6].0), "{fetches:?}");
    let connection = enforcer.connections()?.swap_remove(0);
    assert!(
        connection.agent && connection.met_mid_stream && connection.lag > Some(50),
        "{connection:?}"
    );
    let explanation: Explanation = enforcer.json(&["explain", &connection.peer.to_string()])?;
    for key in ["user", "client_id", "topic"] {
        let fact = explanation.facts.iter().find(|fact| fact.key == key).unwrap();
        assert!(fact.value.is_some() && fact.source.contains("agent"), "{fact:?}");
    }
    wait_for("the topic's bytes", 5.0, || {
        let topics: Vec<TopicStatus> = enforcer.json(&["topics"])?;
        Ok(topics[0].total.bytes.fetch.0 as usize >= fetches.iter().map(|one| one.0).sum())
    })?;
    // Five seconds of the limit: the last one passes on credit, and the client is told to wait.
    let large = vec![7; 1_000_000];
    let request = wire::produce(&[("orders", large.as_slice()); 6]);
    let start = now();
    let throttle = client.ask(11, &request)?.throttle_time_ms;
    assert!(
        now() - start < 6.5 && (2000..7000).contains(&throttle),
        "{throttle} ms, after {} s",
        now() - start
    );
    assert_eq!(agent_lines(&broker).len(), 1);

    enforcer.signal(Signal::STOP)?;
    pass(2.0);
    // It has no class, so only the agent could make its first fetch small.
    assert!(fetch(&mut security::connect(&lab, PORT_TLS, "other")?)?.0 > STORED);
    assert_eq!(client.ask(11, &wire::produce(&[("orders", RECORD)]))?.throttle_time_ms, 0);
    wait_for("a line for this outage", 10.0, || Ok(agent_lines(&broker).len() == 2))?;
    enforcer.end(Signal::KILL)?;
    pass(1.0);
    assert!(wire::is_accepted(&client.ask(11, &wire::produce(&[("orders", RECORD)]))?));
    let enforcer = take_over(&mut client)?;
    assert_eq!(agent_lines(&broker).len(), 2);
    enforcer.stop()
}

#[test]
fn a_kafka_that_it_does_not_know_serves_as_usual() -> Result<()> {
    // One is found out at the start, and the other at its first use.
    for method in ["buildResponseSend", "softwareVersion"] {
        let run = || {
            let (lab, broker) = start("4.4", Some(method))?;
            assert!(fetch(&mut producer(&lab)?)?.0 > RECORD.len());
            anyhow::Ok(agent_lines(&broker))
        };
        let lines = std::thread::scope(|scope| scope.spawn(run).join().unwrap())?;
        assert!(lines.len() == 1 && lines[0].contains("not one that it knows"), "{lines:?}");
    }
    Ok(())
}

/// Listens in the daemon's place, and then as a daemon that takes nothing more.
#[test]
fn it_passes_on_no_secret_and_stays_small() -> Result<()> {
    let (lab, broker) = start("4.4", None)?;
    std::fs::create_dir(lab.path("state"))?;
    let listener = UnixListener::bind(lab.path(SOCKET))?;
    std::os::unix::fs::chown(lab.path(SOCKET), Some(broker::USER), None)?;
    let (mut client, jvm) = (producer(&lab)?, Jvm::start(&lab, "java")?);
    let work =
        Work::new("java", "orders", 1, Kind::OneByOne(1)).secured(&lab, Security::SaslTls, "etl");
    jvm.run(&work)?.wait_until_done()?;
    let mut heard = Vec::new();
    let has = |heard: &[u8], text: &[u8]| heard.windows(text.len()).any(|part| part == text);
    wait_for("both clients", 20.0, || {
        let (mut agent, _) = listener.accept()?;
        agent.set_read_timeout(Some(Duration::from_millis(500)))?;
        let _ = agent.read_to_end(&mut heard);
        Ok([b"\0\x03etl\0\x04java", pki::SUBJECT.as_bytes(), b"orders"]
            .iter()
            .all(|text| has(&heard, text)))
    })?;
    assert!(!has(&heard, RECORD) && !has(&heard, PASSWORD.as_bytes()));

    // Half a million invented partitions would take 150 MB.
    let before = broker.live_bytes_of("kafkaenforcer")?;
    for nth in 0..125 {
        let partitions = (0..4000).map(|index| FetchPartition::default().with_partition(index));
        let topic = FetchTopic::default().with_topic(TopicName(wire::text(&format!("t{nth}"))));
        let request =
            FetchRequest::default().with_topics(vec![topic.with_partitions(partitions.collect())]);
        client.ask(12, &request.with_session_epoch(-1))?;
    }
    let grown = broker.live_bytes_of("kafkaenforcer")? - before;
    assert!((100_000..1_000_000).contains(&grown), "{grown} bytes");
    assert!(wire::is_accepted(&client.ask(11, &wire::produce(&[("orders", RECORD)]))?));
    Ok(())
}

#[test]
fn only_root_and_the_brokers_user_may_report() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let become_user = |user| rustix::thread::set_thread_uid(Uid::from_raw(user));
    let listen = |user, port| {
        lab.broker.enter(|| {
            become_user(user)?;
            Ok(TcpListener::bind((BROKER_V4, port))?)
        })
    };
    let connect = |user| {
        lab.broker.enter(|| {
            become_user(user)?;
            let mut stream = UnixStream::connect(lab.path(SOCKET))?;
            stream.set_read_timeout(Some(Duration::from_secs(5)))?;
            stream.read_exact(&mut [0])?;
            Ok(stream)
        })
    };
    let wait_until = |admitted: [bool; 3]| {
        wait_for(&format!("{admitted:?}"), 5.0, || {
            Ok([0, 4001, 4002].map(|user| connect(user).is_ok()) == admitted)
        })
    };
    let config = enforcer::with_tls(&enforcer::config(&lab, "[]")?);
    let enforcer = Enforcer::with_config(&lab, &config)?;
    wait_until([true, false, false])?;
    let _broker = listen(4001, PORT_V4)?;
    wait_until([true, true, false])?;
    let _squatter = listen(4002, PORT_V6)?;
    wait_until([true, false, false])?;
    assert!(enforcer.ask(&["status"])?.contains("set `broker_user`"));
    enforcer::save(&lab, &(config + "broker_user: 4001"))?;
    enforcer.ask(&["reload"])?;
    wait_until([true, true, false])?;

    for nonsense in [&[0xff; 8][..], &[0, 0, 0, 1, 0]] {
        let mut stream = connect(4001)?;
        stream.write_all(nonsense)?;
        wait_for("it to be cut off", 5.0, || Ok(enforcer.status()?.agents.is_empty()))?;
    }
    enforcer.wait_for_log("is no report")?;

    assert!(
        refusal(&mut enforcer::command(&lab, &["attach-agent"])?).contains("no broker is found")
    );
    let pid = enforcer.process.child.id().to_string();
    assert!(
        refusal(&mut enforcer::command(&lab, &["attach-agent", "--pid", &pid])?)
            .contains("not a JVM")
    );
    enforcer.stop()
}
