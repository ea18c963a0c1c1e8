//! Three real brokers that replicate through their clients' listener, each with its daemon.

use anyhow::Result;
use enforcer_lab::arena::Guard;
use enforcer_lab::clock::{pass, wait_for};
use enforcer_lab::enforcer;
use enforcer_lab::fleet::{Fleet, Replication, led_by};
use enforcer_lab::java::{Jvm, Kind, Work};
use enforcer_lab::simulation::Simulation;
use enforcer_lab::splitting::{Contract, Fault, ONE, Tenant};

use crate::assert_near;

fn a_limit_follows_the_leaders(fleet: &Fleet, jvm: &Jvm) -> Result<()> {
    let mut tenant = Tenant::start(fleet, jvm, Guard::Enforcer("topic"), Contract::Limit)?;
    tenant.await_stale(&[])?;
    assert_near("spread evenly", tenant.rate_over(3.0)?, 1.0, 0.3);
    tenant.move_leaders(ONE)?;
    pass(2.0);
    assert_near("all on one broker", tenant.rate_over(3.0)?, 1.0, 0.3);
    let [follower, leader] = [0, 1].map(|nth| tenant.enforcers[nth].class("system/replication"));
    assert!(
        follower?.directions.produce.rate.0 > 1_000_000
            && leader?.directions.fetch.rate.0 > 2_000_000
    );
    let status = tenant.status()?;
    assert_near(
        "the sum in `status`",
        status.classes[0].directions.produce.rate.0 as f64,
        3e6,
        0.7,
    );
    assert!(
        status.faults.is_empty() && status.brokers.iter().all(|one| !one.has_other_configuration)
    );
    tenant.litter()?;

    for fault in [Fault::DaemonKilled, Fault::TopicRefuses] {
        tenant.cause(fault)?;
        assert_near(&format!("{fault:?}"), tenant.rate_over(2.0)?, 1.0, 0.3);
        tenant.mend(fault)?;
    }
    let other = "[{ name: other, match: { topic: other }, scope: cluster, limit: 1 MB/s }]";
    enforcer::save(fleet.node(3), &fleet.config(3, other))?;
    tenant.enforcers[2].ask(&["reload"])?;
    wait_for("the other file to be pointed out", 10.0, || {
        Ok(tenant.enforcers[0].ask(&["status", "--cluster"])?.contains("its configuration differs"))
    })?;
    assert_eq!(tenant.finish()?, 0);
    Ok(())
}

/// Its way in could take twice what its way out can replicate.
fn a_flood_gives_way(fleet: &Fleet, jvm: &Jvm) -> Result<()> {
    let enforcers = fleet.enforce("[]")?;
    fleet.create_topic("flood", &vec![led_by(1, 3); 4], false)?;
    let mut work = Work::new("flood", "flood", 4, Kind::Bulk(None));
    (work.settings["acks"], work.settings["enable.idempotence"]) = (1.into(), false.into());
    let mut flood = jvm.run(&work)?;
    flood.wait_for_traffic()?;
    pass(2.0);
    let span = pass(5.0);
    let rate = flood.update()?.arrivals(&span);
    assert!((1.5e6..7e6).contains(&rate) && flood.failures() == 0, "{rate}");
    flood.stop()?;
    enforcers.into_iter().try_for_each(enforcer::Enforcer::stop)
}

#[test]
fn rates_follow_the_traffic_and_replication_keeps_up() -> Result<()> {
    let fleet = Fleet::new(Replication::WithClients)?;
    let jvm = fleet.jvm("java")?;
    a_limit_follows_the_leaders(&fleet, &jvm)?;
    a_flood_gives_way(&fleet, &jvm)
}

#[test]
fn a_simulated_cluster_settles_within_its_budget() {
    let mut cluster = Simulation::new(60, 600);
    for _ in 0..3 {
        assert!(cluster.settle().is_some_and(|rounds| rounds <= 6));
        assert!(cluster.traffic.0 < 1_000_000);
        (0..10).for_each(|_| cluster.churn());
    }
}
