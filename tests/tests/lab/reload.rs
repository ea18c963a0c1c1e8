//! Changing the policy of a running daemon.

use anyhow::Result;
use enforcer_lab::broker::{PORT_SASL, PORT_V4};
use enforcer_lab::clock::wait_for;
use enforcer_lab::damage::inventory;
use enforcer_lab::enforcer::{self, Enforcer, refusal};
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::streams::{both_ways, wait_for_rates};
use enforcer_lab::upheaval::under_load;
use enforcer_user::model::Mode;
use rustix::process::Signal;

fn limited(name: &str, megabytes: u32) -> String {
    format!("[{{ name: {name}, match: {{ source: 10.77.1.2 }}, limit: {megabytes} MB/s }}]")
}

#[test]
fn a_good_file_takes_effect_and_a_bad_one_changes_nothing() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let (streams, enforcer) = (both_ways(&lab, None)?, Enforcer::start(&lab, &limited("a", 2))?);
    wait_for_rates(&streams, 1.5..2.5)?;
    let before = inventory(&lab)?;

    let good = enforcer::config(&lab, &limited("b", 6))?;
    for (file, cause) in [
        (good.replace("limit", "limt"), "line 5: unknown key `limt`"),
        (good.replace("eth0", "eth1"), "takes a restart"),
        (good.replace("kafka-logs", "typo"), "`log_dirs`"),
        (good.clone() + "socket_group: nobody-has-this", "there is no group"),
        (String::new(), "`interface`"),
    ] {
        enforcer::save(&lab, &file)?;
        let message = refusal(&mut enforcer::command(&lab, &["reload"])?);
        assert!(message.contains("the old policy stays") && message.contains(cause), "{message}");
    }
    wait_for_rates(&streams, 1.5..2.5)?;

    enforcer::save(&lab, &good)?;
    enforcer.signal(Signal::HUP)?;
    wait_for_rates(&streams, 5.0..7.0)?;
    assert_eq!(enforcer.class("b")?.connections, 2);
    wait_for("the old class to be deleted", 10.0, || Ok(inventory(&lab)?[0] <= before[0]))?;

    // The port is no longer Kafka's.
    enforcer::save(&lab, &good.replace(&format!("[{PORT_V4},"), "["))?;
    enforcer.ask(&["reload"])?;
    wait_for_rates(&streams, 20.0..50.0)?;
    assert!(enforcer.connections()?.iter().all(|one| one.listener == PORT_SASL));
    enforcer.stop()
}

#[test]
fn observing_counts_and_colours_but_shapes_nothing() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let devices = || anyhow::Ok(lab.broker.run("ip link")? + &lab.broker.run("tc qdisc")?);
    lab.broker.run("tc qdisc add dev eth0 root handle 1: pfifo")?;
    let (streams, before) = (both_ways(&lab, None)?, devices()?);
    let observing = enforcer::config(&lab, &limited("a", 2))? + "mode: observe\ndscp: true";
    let enforcer = Enforcer::with_config(&lab, &observing)?;
    wait_for_rates(&streams, 10.0..50.0)?;
    wait_for("red bytes both ways", 10.0, || {
        let traffic = enforcer.class("a")?.directions;
        Ok([traffic.produce, traffic.fetch]
            .iter()
            .all(|one| one.bytes.red.0 > 2 * one.bytes.yellow.0))
    })?;
    assert_eq!((enforcer.status()?.mode, devices()?), (Mode::Observe, before));

    let refused = format!("{:#}", enforcer.reload(&limited("a", 2)).unwrap_err());
    assert!(refused.contains("someone else configured"), "{refused}");
    lab.broker.run("tc qdisc delete dev eth0 root")?;
    let before = devices()?;
    enforcer.reload(&limited("a", 2))?;
    wait_for_rates(&streams, 1.5..2.5)?;

    enforcer::save(&lab, &observing)?;
    enforcer.ask(&["reload"])?;
    assert_eq!(devices()?, before);
    wait_for_rates(&streams, 10.0..50.0)?;
    enforcer.stop()
}

#[test]
fn kafka_notices_neither_reloads_nor_kills_nor_damage() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let ((reloads, kills, stalls), _) =
        under_load(&lab, |stage| Ok((stage.reloads(12)?, stage.kills(7)?, stage.damage()?)))?;
    for contracts in [reloads.contracts, kills] {
        assert!(contracts.reservation > 0.5 && contracts.limit < 1.5, "{contracts:?}");
    }
    assert!(reloads.late <= 6, "{reloads:?}");
    assert!(stalls.iter().all(|(_, stall)| *stall < 1.9), "{stalls:?}");
    Ok(())
}
