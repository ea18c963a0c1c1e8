//! What protects a broker beside its link: rates of requests, connections and mutations, and its latency and disk.

use anyhow::{Context, Result};
use enforcer_lab::broker::{Broker, PORT_V4, Setup};
use enforcer_lab::clock::{now, pass, wait_for};
use enforcer_lab::enforcer::{self, Enforcer, refusal};
use enforcer_lab::filling;
use enforcer_lab::java::{Jvm, Kind, Work};
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::storms::{self, Storm};
use enforcer_lab::streams::{both_ways, rates, wait_for_rates};
use enforcer_lab::wire::{self, RawClient};
use enforcer_user::model::Reason;
use rustix::process::{Pid, Signal, kill_process};

use crate::assert_near;

fn await_reason(enforcer: &Enforcer, class: &str, reason: Reason) -> Result<()> {
    wait_for(&format!("{reason} in {class}"), 10.0, || {
        Ok(enforcer.class(class)?.directions.produce.held_back == Some(reason))
    })
}

fn storms_are_held_to_their_rates(lab: &Lab, jvm: &Jvm) -> Result<()> {
    jvm.create_topic(storms::TOPIC, 1, true)?;
    let start = |terms: &str| {
        Enforcer::start(
            lab,
            &format!("[{{ name: storm, match: {{ source: 10.77.1.{} }}, {terms} }}]", storms::HOST),
        )
    };
    for (storm, terms, reason) in [
        (
            Storm::EmptyFetches(5),
            "reservation: 10 MB/s, each: { by: client_id, request_rate: 200/s }",
            Reason::RequestRate,
        ),
        (
            Storm::Connections,
            "each: { by: source, connection_rate: 200/s }",
            Reason::ConnectionRate,
        ),
    ] {
        let enforcer = start(terms)?;
        storm.during(lab, 4, |count| {
            await_reason(&enforcer, "storm", reason)?;
            pass(1.0);
            assert_near(terms, count.rate_over(3.0), 200.0, 0.6);
            Ok(())
        })?;
    }
    // Ten seconds of it are there at the start.
    let enforcer = start("mutation_rate: 4/s")?;
    Storm::Mutations.during(lab, 1, |count| {
        await_reason(&enforcer, "storm", Reason::MutationRate)?;
        assert!(
            count.rate_over(2.0) < 12.0 && (36..70).contains(&count.done()),
            "{} partitions",
            count.done()
        );
        Ok(())
    })
}

fn an_impatient_client_is_reset_and_its_neighbour_is_not(lab: &Lab) -> Result<()> {
    let enforcer = Enforcer::start(
        lab,
        "[{ name: default, over_limit: disconnect, each: { by: client_id, limit: 100 kB/s } }]",
    )?;
    let (mut heavy, mut light) =
        (RawClient::connect(lab, PORT_V4, "heavy")?, RawClient::connect(lab, PORT_V4, "light")?);
    let request = |bytes| wire::produce(&[(storms::TOPIC, &vec![7; bytes])]);
    light.ask(12, &request(10))?;
    wait_for("a reset", 5.0, || Ok(heavy.ask(12, &request(100_000)).is_err()))?;
    light.ask(12, &request(10))?;
    assert_eq!(enforcer.class("default")?.directions.produce.disconnects, 1);
    Ok(())
}

fn borrowing_follows_a_broker_that_stalls(lab: &Lab, broker: &Broker, jvm: &Jvm) -> Result<()> {
    let enforcer = Enforcer::start(lab, "[]\nprotect: { latency: 100ms }")?;
    jvm.create_topic("flood", 2, false)?;
    let mut flood = jvm.run(&Work::new("flood", "flood", 2, Kind::Bulk(None)))?;
    flood.wait_for_traffic()?;
    let (pid, latency) = (Pid::from_raw(broker.pid() as i32).context("no process")?, || {
        anyhow::Ok(enforcer.status()?.broker.latency.unwrap())
    });
    wait_for("borrowing to shrink", 15.0, || {
        for signal in [Signal::STOP, Signal::CONT] {
            kill_process(pid, signal)?;
            pass(0.25);
        }
        Ok(latency()?.borrowing.is_some_and(|rate| rate.0 < 15_000_000))
    })?;
    await_reason(&enforcer, "default", Reason::BrokerLatency)?;
    assert!(enforcer.ask(&["explain", "--client-id=flood"])?.contains("produce: "));
    wait_for("the link to be regained", 20.0, || Ok(latency()?.borrowing.is_none()))?;
    assert_eq!(flood.update().map(drop).map(|()| flood.failures())?, 0);
    flood.stop()?;
    jvm.delete_topic("flood")
}

#[test]
fn a_broker_is_spared_storms_overload_and_a_full_disk() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    filling::mount_volume(&lab, 200)?;
    let (jvm, mut broker) = (Jvm::start(&lab, "java")?, Broker::start(&lab, Setup::default())?);
    storms_are_held_to_their_rates(&lab, &jvm)?;
    an_impatient_client_is_reset_and_its_neighbour_is_not(&lab)?;
    borrowing_follows_a_broker_that_stalls(&lab, &broker, &jvm)?;

    let _enforcer = Enforcer::with_config(
        &lab,
        &(enforcer::config(&lab, filling::CLASSES)? + filling::PROTECT),
    )?;
    let outcome = filling::fill(&lab, &mut broker, &jvm, 3.0)?;
    assert!(
        outcome.least_free > 0.01 && outcome.reading.and(outcome.resumed).is_some(),
        "{outcome:?}"
    );
    Ok(())
}

#[test]
fn a_cold_class_ramps_up_on_a_link_whose_speed_its_driver_tells() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let classes = "[{ name: default, limit: 20 MB/s, warm_up: 3s }]";
    let config = enforcer::config(&lab, classes)?.replace("400 Mbit/s", "auto");
    let file = enforcer::save(&lab, &config.replace("eth0", "lo"))?;
    assert!(
        refusal(enforcer::command(&lab, &["check"])?.arg(file))
            .contains("no driver here tells a speed for lo")
    );
    let enforcer = Enforcer::with_config(&lab, &config)?;
    // That of a veth.
    assert_eq!(enforcer.status()?.link.fetch.capacity.0, 1_250_000_000);
    pass(0.5);
    let (start, streams) = (now(), both_ways(&lab, None)?);
    let first = rates([&streams[0], &streams[1]], 1.0);
    assert!(first.iter().all(|rate| (1e6..9e6).contains(rate)), "{first:?}");
    await_reason(&enforcer, "default", Reason::WarmUp)?;
    wait_for_rates(&streams, 18.0..22.0)?;
    assert!(now() - start > 2.5);
    Ok(())
}
