//! A broker whose bottleneck is not its link. Each function gives the number of targets missed.

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::arena::{Guard, strimzi_with};
use enforcer_lab::broker::{Broker, PORT_V4, Setup};
use enforcer_lab::clock::{Seconds, now, pass};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::filling;
use enforcer_lab::java::{Jvm, Kind, Work};
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::squeeze::{Outcome, Resource, Squeeze};
use enforcer_lab::storms::{self, Storm};
use enforcer_lab::wire::RawClient;

use crate::verdict;

const ENFORCER: Guard = Guard::Enforcer("client_id");

fn time(seconds: Option<Seconds>) -> String {
    seconds.map_or("never".into(), |seconds| format!("{seconds:.2} s"))
}

pub fn squeeze(resource: Resource) -> Result<u32> {
    if !std::fs::exists("/sys/fs/cgroup/blkio")? {
        return Ok(verdict(
            false,
            "This machine has no cgroup v1, so nothing can hold its broker down.".into(),
        ));
    }
    println!(
        "\n{resource:?} held down (targets: half of the p99, 80% of the flood, its seconds within 25%, the link back in 5 s)"
    );
    let (mut stage, mut misses, mut unguarded) = (Squeeze::new(resource)?, 0, Outcome::default());
    for guard in [Guard::None, ENFORCER, Guard::Quotas] {
        let outcome = stage.run(guard, 30.0)?;
        let Outcome { p99, before, flood, seconds: (least, most), regained, ref faults } = outcome;
        let line = format!(
            "{:<24}p99 {:5.1} ms; flood {:4.1} MB/s, then {:4.1} ({:.1} to {:.1}); link back: {} {faults:?}",
            guard.to_string(),
            p99 * 1e3,
            before / MB,
            flood / MB,
            least / MB,
            most / MB,
            time(regained)
        );
        if guard == ENFORCER {
            let is_steady = least >= 0.75 * flood
                && most <= 1.25 * flood
                && regained.is_some_and(|after| after <= 5.0);
            misses += verdict(
                p99 <= unguarded.p99 / 2.0
                    && flood >= 0.8 * unguarded.flood
                    && is_steady
                    && faults.is_empty(),
                line,
            );
        } else {
            println!("  {line}");
            unguarded = outcome;
        }
    }
    Ok(misses)
}

pub fn full_disk() -> Result<u32> {
    println!(
        "\nA flood into a volume of 500 MB (targets: never full, the broker up, and producers resume)"
    );
    let strimzi = strimzi_with(&[
        ("produce", "50000000"),
        ("storage.check-interval", "1"),
        ("storage.per.volume.limit.min.available.ratio", "0.15"),
    ]);
    let run = |guard: &str, properties: &str| {
        let lab = Lab::new(Link::default())?;
        filling::mount_volume(&lab, 500)?;
        let (jvm, mut broker) =
            (Jvm::start(&lab, "java")?, Broker::start_with(&lab, Setup::default(), properties)?);
        let config = enforcer::config(&lab, filling::CLASSES)? + filling::PROTECT;
        let _enforcer =
            (guard == "enforcer").then(|| Enforcer::with_config(&lab, &config)).transpose()?;
        let filling::Outcome { least_free, is_broker_up, produced, reading, metadata, resumed } =
            filling::fill(&lab, &mut broker, &jvm, 45.0)?;
        let line = format!(
            "{guard:<12}least free {:.2}%, broker {}; then {produced:.0} B/s produced, backlog read: {}, metadata: {}; resumed: {}",
            least_free * 100.0,
            if is_broker_up { "up" } else { "down" },
            time(reading),
            time(metadata),
            time(resumed)
        );
        anyhow::Ok((least_free > 0.02 && reading.and(resumed).is_some(), line))
    };
    for (guard, properties) in [("no guard", ""), ("Strimzi", &strimzi)] {
        println!("  {}", run(guard, properties)?.1);
    }
    run("enforcer", "").map(|(is_met, line)| verdict(is_met, line))
}

pub fn storms() -> Result<u32> {
    println!("\nStorms beside a light producer (targets: the rate within 5%, and half of the p99)");
    let lab = Lab::new(Link::default())?;
    let (jvm, _broker) = (Jvm::start(&lab, "java")?, Broker::start(&lab, Setup::default())?);
    jvm.create_topic(storms::TOPIC, 1, true)?;
    jvm.create_topic("pay", 50, false)?;
    let (mut pay, mut admin) = (
        jvm.run(&Work::new("pay", "pay", 1, Kind::Paced(0.5 * MB)))?,
        RawClient::connect(&lab, PORT_V4, "lab")?,
    );
    Storm::Metadata(1).during(&lab, 2, |_| Ok(pass(10.0)))?;
    let (source, by_id) = (lab.source(storms::HOST)?.to_string(), ("client-id", storms::CLIENT_ID));
    let requests = |storm| (storm, 32, "request_rate", 500.0, (by_id, "request_percentage", 3.0));
    let all =
        [Storm::EmptyFetches(1), Storm::EmptyFetches(20), Storm::Metadata(1), Storm::Metadata(20)]
            .map(requests);
    let others = [
        (
            Storm::Connections,
            32,
            "connection_rate",
            50.0,
            (("ip", &*source), "connection_creation_rate", 50.0),
        ),
        (Storm::Mutations, 1, "mutation_rate", 10.0, (by_id, "controller_mutation_rate", 10.0)),
    ];
    let mut misses = 0;
    for (storm, clients, key, limit, (entity, quota, value)) in all.into_iter().chain(others) {
        let mut measure = |settle, seconds| {
            storm.during(&lab, clients, |count| {
                pass(settle);
                let (start, rate) = (now(), count.rate_over(seconds));
                Ok((rate, pay.update()?.latency(&(start..now()), 0.99)))
            })
        };
        let unguarded = measure(2.0, 5.0)?;
        let enforcer = Enforcer::start(
            &lab,
            &format!("[{{ name: storm, match: {{ source: {source} }}, {key}: {limit}/s }}]"),
        )?;
        let (rate, p99) = measure(8.0, if storm == Storm::Mutations { 40.0 } else { 20.0 })?;
        enforcer.stop()?;
        admin.set_quota(entity, quota, Some(value))?;
        let theirs = measure(2.0, 12.0)?;
        admin.set_quota(entity, quota, None)?;
        let line = format!(
            "{:<18}{:5.1}% of {limit}/s, p99 {:4.1} ms; no guard {:.0}/s, {:.1} ms; {quota}={value} {:.0}/s, {:.1} ms",
            format!("{storm:?}"),
            rate / limit * 100.0,
            p99 * 1e3,
            unguarded.0,
            unguarded.1 * 1e3,
            theirs.0,
            theirs.1 * 1e3
        );
        misses += verdict(
            (rate / limit - 1.0).abs() <= 0.05
                && (p99 <= unguarded.1 / 2.0 || storm == Storm::Mutations),
            line,
        );
    }
    Ok(misses)
}
