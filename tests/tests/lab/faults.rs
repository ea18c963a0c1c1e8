//! What a running daemon repairs, and what it does when it cannot.

use std::os::fd::{AsFd, AsRawFd};

use anyhow::Result;
use aya::maps::MapData;
use enforcer_ebpf::maps::MAX_FLOWS;
use enforcer_lab::clock::{pass, wait_for};
use enforcer_lab::damage::{Damage, inventory};
use enforcer_lab::enforcer::Enforcer;
use enforcer_lab::lab::{self, Lab, Link};
use enforcer_lab::streams::{both_ways, wait_for_rates};
use rustix::process::Signal;

const LIMITED: &str = "[{ name: default, limit: 2 MB/s }]";

#[test]
fn whatever_is_removed_is_put_back() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let (streams, before) = (both_ways(&lab, None)?, lab.broker_state()?);
    let enforcer = Enforcer::start(&lab, LIMITED)?;
    wait_for_rates(&streams, 1.5..2.5)?;
    let whole = inventory(&lab)?;
    for damage in Damage::ALL {
        damage.inflict(&lab)?;
        wait_for(&format!("the repair of {damage:?}"), 20.0, || {
            Ok(inventory(&lab).is_ok_and(|found| found[..3] == whole[..3]))
        })?;
        wait_for_rates(&streams, 1.5..2.5)?;
    }
    for repaired in
        ["veth pair was down or gone", "fetch traffic was removed", "ke_egress was detached"]
    {
        enforcer.wait_for_log(repaired)?;
    }
    assert_eq!(enforcer.status()?.health.faults, [""; 0]);
    enforcer.stop()?;
    assert_eq!(lab.broker_state()?, before);
    Ok(())
}

#[test]
fn an_interface_that_is_made_anew_is_shaped_again() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let (streams, enforcer) = (both_ways(&lab, None)?, Enforcer::start(&lab, LIMITED)?);
    wait_for_rates(&streams, 1.5..2.5)?;
    lab.broker.run("ip link delete eth0")?;
    wait_for("the fault", 10.0, || Ok(enforcer.ask(&["status"])?.contains("fault: eth0 is gone")))?;
    lab.connect(&lab.broker, "broker", 2, 1)?;
    enforcer.wait_for_log("all is in place again")?;
    wait_for_rates(&streams, 1.5..2.5)?;
    enforcer.stop()?;
    assert!(!lab.broker_state()?.contains("kfe-") && lab::pins().is_empty());
    Ok(())
}

#[test]
fn a_rival_for_the_root_qdisc_is_left_in_peace_after_three_rounds() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let (streams, enforcer) = (both_ways(&lab, None)?, Enforcer::start(&lab, LIMITED)?);
    let is_ours =
        || anyhow::Ok(lab.broker.run("tc qdisc show dev eth0 root")?.contains("htb 4b45:"));
    for _ in 0..4 {
        wait_for("our qdisc", 10.0, is_ours)?;
        lab.broker.run("tc qdisc replace dev eth0 root handle 1: pfifo")?;
    }
    enforcer.wait_for_log("replaced by pfifo 1: again and again")?;
    pass(1.0);
    assert!(
        !is_ours()?
            && enforcer.status()?.health.faults[0].contains("fetch traffic on eth0 is not shaped")
    );
    wait_for_rates(&streams[..1], 1.5..2.5)?;
    wait_for_rates(&streams[1..], 10.0..50.0)?;
    enforcer.end(Signal::USR2)?;
    let enforcer = Enforcer::start(&lab, LIMITED)?;
    assert!(!is_ours()? && !enforcer.status()?.health.faults.is_empty());
    enforcer.ask(&["reload"])?;
    wait_for_rates(&streams, 1.5..2.5)?;
    enforcer.stop()
}

#[test]
fn with_the_table_of_connections_full_traffic_passes_and_is_counted() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let enforcer = Enforcer::start(&lab, LIMITED)?;
    let flows = MapData::from_pin(lab::pin("FLOWS")?)?;
    let value = vec![0; flows.info()?.value_size() as usize];
    for nth in 0..MAX_FLOWS as u32 {
        enforcer_lab::bpf::insert(
            flows.fd().as_fd().as_raw_fd(),
            bytemuck::bytes_of(&[nth; 9]),
            &value,
        )?;
    }
    wait_for_rates(&both_ways(&lab, None)?, 1.5..2.5)?;
    let (status, default) = (enforcer.status()?, enforcer.class("default")?.directions);
    assert!(status.health.troubles["untracked_packets"] > 0 && enforcer.connections()?.is_empty());
    assert!([default.produce, default.fetch].iter().all(|one| one.bytes.total().0 > 700_000));
    // The programs' own log reaches the daemon's.
    enforcer.wait_for_log("WARN no room for more connections")?;
    enforcer.stop()
}
