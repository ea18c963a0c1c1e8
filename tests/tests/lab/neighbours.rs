//! Living with firewalls, other tc programs, other devices and other daemons.

use std::net::UdpSocket;
use std::time::Duration;

use anyhow::Result;
use enforcer_lab::bpf::drop_by_length;
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::enforcer::{self, Enforcer, refusal};
use enforcer_lab::lab::{BROKER_V4, Lab, Link};
use enforcer_lab::streams::{Streams, both_ways, rates, wait_for_rates};
use enforcer_user::model::Direction;
use rustix::process::Signal;

use crate::assert_near;

const LIMITED: &str = "[{ name: default, limit: 2 MB/s }]";
/// Ethernet, IPv4 and UDP.
const HEADERS: u8 = 42;

/// Which of the frames of 100 to 104 bytes get through: to the broker, and from it.
fn survivors(lab: &Lab) -> Result<[Vec<u8>; 2]> {
    let client = lab.clients.enter(|| Ok(UdpSocket::bind("10.77.1.2:7")?))?;
    let broker = lab.broker.enter(|| Ok(UdpSocket::bind((BROKER_V4, 7))?))?;
    let one_way = |from: &UdpSocket, to: &UdpSocket| {
        for len in 100..=104 {
            // A sender may be told that its own machine has dropped it.
            let _ = from.send_to(&vec![0; usize::from(len - HEADERS)], to.local_addr()?);
        }
        to.set_read_timeout(Some(Duration::from_millis(300)))?;
        anyhow::Ok(
            std::iter::from_fn(|| Some(to.recv(&mut [0; 100]).ok()? as u8 + HEADERS)).collect(),
        )
    };
    Ok([one_way(&client, &broker)?, one_way(&broker, &client)?])
}

/// Makes `check` hold before, during and after a daemon, and while it is dead.
fn throughout(lab: &Lab, mut check: impl FnMut() -> Result<()>) -> Result<()> {
    check()?;
    let enforcer = Enforcer::start(lab, LIMITED)?;
    wait_for_rates(&both_ways(lab, None)?, 1.5..2.5)?;
    check()?;
    enforcer.end(Signal::KILL)?;
    check()?;
    Enforcer::start(lab, LIMITED)?.stop()?;
    check()
}

#[test]
fn a_firewall_and_clsact_filters_see_each_packet_once_and_drop_what_they_did() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let rules = "table netdev t {
          chain i { type filter hook ingress device eth0 priority 0; udp dport 7 counter; udp length 67 drop; }
          chain e { type filter hook egress device eth0 priority 0; udp length 67 drop; }
        }
        table inet f { chain i { type filter hook input priority 0; udp length 68 drop; }; }";
    std::fs::write(lab.path("rules"), rules)?;
    lab.broker.run(&format!("nft -f {}", lab.path("rules").display()))?;
    lab.broker.run("tc qdisc add dev eth0 clsact")?;
    for hook in ["ingress", "egress"] {
        // In classic BPF: drop if the length is 103, else go on.
        let filter = ["filter", "add", "dev", "eth0", hook, "prio", "1", "bpf", "da", "bytecode"];
        let code = "4,128 0 0 0,21 0 1 103,6 0 0 2,6 0 0 4294967295";
        assert!(lab.broker.command("tc").args(filter).arg(code).status()?.success());
    }
    let mut seen = 0;
    throughout(&lab, || {
        assert_eq!(survivors(&lab)?, [vec![100, 104], vec![100, 102, 104]]);
        seen += 4;
        let listed = lab.broker.run("nft list table netdev t")?;
        assert!(listed.contains(&format!("packets {seen} ")), "{listed}");
        Ok(())
    })
}

#[test]
fn a_tcx_program_that_ends_the_chain_neither_misses_packets_nor_hides_them() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let attach = |incoming, len| lab.broker.enter(|| drop_by_length("eth0", incoming, true, len));
    let _links = (attach(true, 101)?, attach(false, 102)?);
    throughout(&lab, || {
        assert_eq!(survivors(&lab)?, [[100, 102, 103, 104], [100, 101, 103, 104]]);
        Ok(())
    })
}

#[test]
fn limits_hold_with_jumbo_frames_that_are_turned_on_later() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let enforcer = Enforcer::start(&lab, "[{ name: default, limit: 10 MB/s }]")?;
    for (host, device) in [
        (&lab.clients, "eth0"),
        (&lab.router, "clients"),
        (&lab.router, "broker"),
        (&lab.broker, "eth0"),
    ] {
        host.run(&format!("ip link set {device} mtu 9000"))?;
    }
    let streams = both_ways(&lab, None)?;
    wait_for_rates(&streams, 9.0..10.2)?;
    rates([&streams[0], &streams[1]], 2.0)
        .into_iter()
        .for_each(|rate| assert_near("the rate", rate, 1e7, 0.1));
    enforcer.stop()
}

#[test]
fn a_device_with_many_queues_gets_them_back() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    lab.broker.run("ip tuntap add dev many mode tap multi_queue")?;
    lab.broker.run("ip link set many up")?;
    let before = lab.broker_state()?;
    assert!(before.contains("qdisc mq 0: dev many root"), "{before}");
    let enforcer =
        Enforcer::with_config(&lab, &enforcer::config(&lab, "[]")?.replace("eth0", "many"))?;
    assert!(lab.broker_state()?.contains("qdisc htb 4b45: dev many root"));
    enforcer.stop()?;
    assert_eq!(lab.broker_state()?, before);
    Ok(())
}

#[test]
fn two_daemons_on_one_machine_leave_each_other_alone() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    lab.broker
        .run(&format!("ip link add eth1 type veth peer name eth1 netns {}", lab.clients.path()))?;
    for (host, last) in [(&lab.clients, 1), (&lab.broker, 2)] {
        host.run(&format!("ip address add 10.77.3.{last}/24 dev eth1"))?;
        host.run("ip link set eth1 up")?;
    }
    let second = |command| {
        let mut second = lab.broker.command(enforcer::binary()?);
        second.arg(command).arg("--state-dir").arg(lab.path("second"));
        anyhow::Ok(second)
    };
    let config = enforcer::config(&lab, "[{ name: default, limit: 6 MB/s }]")?;
    std::fs::write(lab.path("second.yaml"), config.replace("eth0", "eth1"))?;
    let other = Enforcer::watch(&lab, second("run")?.arg("--config").arg(lab.path("second.yaml")))?;
    let first = Enforcer::start(&lab, LIMITED)?;
    let near =
        [Streams::start(&lab, None, ([10, 77, 3, 2], PORT_V4).into(), Direction::Produce, 1)?];
    let far = both_ways(&lab, None)?;
    wait_for_rates(&near, 5.0..7.0)?;

    first.end(Signal::KILL)?;
    other.end(Signal::KILL)?;
    assert_eq!(second("detach")?.output()?.stdout, b"detached from eth1\n");
    assert!(refusal(&mut second("detach")?).contains("add `--interface eth0`"));
    wait_for_rates(&far, 1.5..2.5)?;

    // The first one's state directory now serves the other interface.
    Enforcer::with_config(&lab, &config.replace("eth0", "eth1"))?.stop()?;
    let state = lab.broker_state()?;
    assert!(["kfe-", "htb", "kafka-enforcer"].iter().all(|ours| !state.contains(ours)), "{state}");
    assert!(refusal(&mut second("detach")?).contains("nothing to detach"));
    Ok(())
}
