//! Real clients' connections get the right class, and the commands say so.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use enforcer_lab::broker::{Broker, LOG_DIR, PORT_V4, Setup};
use enforcer_lab::clients::Library;
use enforcer_lab::clock::{pass, wait_for};
use enforcer_lab::enforcer::Enforcer;
use enforcer_lab::java::{Jvm, Kind, Work};
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::libraries::Table;
use enforcer_lab::security::Security;
use enforcer_user::model::Direction::{Fetch, Produce};
use enforcer_user::model::{Explanation, Hold, TopicStatus};

use crate::assert_near;

#[test]
fn each_library_is_classed_whenever_the_enforcer_starts() -> Result<()> {
    let table = Table::new(Setup::default())?;
    for (library, direction) in [
        (Library::Librdkafka, Produce),
        (Library::FranzGo, Produce),
        (Library::Sarama, Produce),
        (Library::KafkaJs, Fetch),
    ] {
        let row = table.row(library, direction, Security::Sasl)?;
        assert!(row.worst() > 0.9, "{row}");
    }
    Ok(())
}

fn topic(enforcer: &Enforcer, name: &str) -> Result<TopicStatus> {
    enforcer.json::<Vec<_>>(&["topics", name])?.pop().context("no such topic")
}

#[test]
fn bytes_lag_and_explanations_agree_with_the_broker_and_its_clients() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let (jvm, _broker) = (Jvm::start(&lab, "java")?, Broker::start(&lab, Setup::default())?);
    let enforcer = Enforcer::start(
        &lab,
        "
  - name: slow
    limit: 6 MB/s
    classes: [{ name: behind, match: { group: 'readers-*', lag_above: 10000 records } }]
  - { name: second, match: { topic: data, partition: 1, direction: produce } }",
    )?;
    jvm.create_topic("data", 2, true)?;
    let mut producers = jvm.run(&Work::new("writer", "data", 2, Kind::Plain(Some(20_000))))?;
    producers.wait_until_done()?;
    pass(2.5);
    for (partition, counted) in topic(&enforcer, "data")?.partitions.iter().enumerate() {
        let log =
            std::fs::metadata(lab.path(LOG_DIR).join(format!("data-{partition}/{:020}.log", 0)))?;
        assert_near("bytes produced", counted.total.bytes.produce.0 as f64, log.len() as f64, 0.01);
    }
    let second = enforcer.class("second")?.directions.produce.bytes.total();
    assert_near("one partition's class", second.0 as f64, 21e6, 0.1);

    let mut consumer =
        jvm.run(&Work::new("reader", "data", 1, Kind::Consume("readers".into())).logged_in("pay"))?;
    consumer.wait_for_traffic()?;
    pass(1.5);
    let busiest = enforcer.connections()?.swap_remove(0);
    assert_eq!(
        (busiest.class.as_str(), busiest.user.as_deref()),
        ("slow/behind", Some("pay")),
        "{busiest:?}"
    );
    assert_eq!(
        (&busiest.groups[..], &busiest.topics[..]),
        (&["readers-0".into()][..], &["data".into()][..])
    );
    assert_eq!(busiest.software.as_deref(), Some("apache-kafka-java 4.4.0"));
    assert_near("its rate", busiest.rate.fetch.0 as f64, 6e6, 0.4);
    let unread = 40_000.0 - consumer.update()?.0.len() as f64;
    assert_near("its lag", topic(&enforcer, "data")?.total.lag.unwrap() as f64, unread, 0.3);

    let explained: Explanation = enforcer.json(&["explain", &busiest.peer.to_string()])?;
    assert!(
        matches!(&explained.held_back, Some(held) if matches!(&held.fetch, Hold::ParentLimit { class, .. } if class == "slow")),
        "{explained:?}"
    );
    let text = enforcer.ask(&["explain", &busiest.peer.to_string()])?;
    for part in [
        "matches group=readers-* and lag_above=10000",
        "a SASL login",
        "held back by the limit of `slow`",
        "as the id",
    ] {
        assert!(text.contains(part), "{text}");
    }
    assert!(
        enforcer
            .ask(&["explain", "--topic=data", "--partition=1", "--direction=produce"])?
            .starts_with("class: second\n")
    );
    assert_eq!(
        enforcer
            .ask(&["connections", "--class=slow", "--user=p*", "--topic=data"])?
            .lines()
            .count(),
        2
    );
    assert!(
        enforcer
            .ask(&["explain", &SocketAddr::new(busiest.peer.ip(), PORT_V4).to_string()])
            .is_err()
    );

    wait_for("the consumer to catch up", 60.0, || Ok(consumer.update()?.0.len() == 40_000))?;
    wait_for("the lag to end", 20.0, || Ok(topic(&enforcer, "data")?.total.lag == Some(0)))?;
    pass(2.5);
    consumer.update()?;
    assert_near(
        "bytes fetched",
        topic(&enforcer, "data")?.total.bytes.fetch.0 as f64,
        consumer.received() as f64,
        0.01,
    );
    assert_eq!(
        enforcer.class("slow")?.connections,
        0,
        "a reader that has caught up leaves the class"
    );
    enforcer.stop()
}
