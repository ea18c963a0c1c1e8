//! The first and only process of a virtual machine: tries the enforcer on that machine's kernel.
//!
//! It is emulated, and so slow that only low limits can be told from no limit.

use std::io::{Read, Write};
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::{pass, wait_for};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::lab::{BROKER_V4, CLIENT_V4, Lab, Link};
use enforcer_lab::streams::{self, Streams, both_ways, wait_for_rates};
use enforcer_lab::wire;
use enforcer_user::model::Direction;
use rustix::mount::{MountFlags, mount};
use rustix::process::Signal;

const LIMITED: &str =
    "[{ name: orders, match: { topic: orders } }, { name: default, limit: 300 kB/s }]";
const AT_LIMIT: std::ops::Range<f64> = 0.2..0.4;
const FREE: std::ops::Range<f64> = 0.8..1e3;

fn main() {
    match run() {
        Ok(()) => println!("the smoke test has passed"),
        Err(error) => println!("error: {error:#}"),
    }
    // The machine ends with this process, and would lose what the console has yet to send.
    pass(1.0);
}

fn run() -> Result<()> {
    for (kind, dir) in
        [("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev"), ("tmpfs", "/dev/shm")]
    {
        std::fs::create_dir_all(dir)?;
        mount(kind, dir, kind, MountFlags::empty(), None)?;
    }
    println!("Linux {}", std::fs::read_to_string("/proc/sys/kernel/osrelease")?.trim());
    let link = Link { megabits: 20, queue_bytes: 200_000, ..Link::default() };
    life_cycle(&Lab::new(link)?).context("on a plain interface")?;
    neighbours(&Lab::new(link)?).context("beside another filter")?;
    tunnel(&Lab::new(link)?).context("in an IPsec tunnel")?;
    for (what, shaped, lines) in [
        ("below a VLAN", "eth1", &["ip link add link eth1 name top type vlan id 5"][..]),
        ("on a VLAN", "top", &["ip link add link eth1 name top type vlan id 5"]),
        (
            "below two VLANs",
            "eth1",
            &[
                "ip link add link eth1 name outer up type vlan proto 802.1ad id 4",
                "ip link add link outer name top type vlan id 5",
            ],
        ),
        (
            "on a bond",
            "top",
            &[
                "ip link add top type bond mode active-backup",
                "ip link set eth1 down",
                "ip link set eth1 master top",
            ],
        ),
    ] {
        stacked(&Lab::new(link)?, shaped, lines).context(what)?;
        println!("ok: limits hold {what}");
    }
    Ok(())
}

fn life_cycle(lab: &Lab) -> Result<()> {
    lab.broker.run("ip link set eth0 txqueuelen 0")?;
    let (streams, before) = (both_ways(lab, None)?, lab.broker_state()?);
    wait_for_rates(&streams, FREE)?;
    let enforcer = Enforcer::start(lab, LIMITED)?;
    wait_for_rates(&streams, AT_LIMIT)?;
    let is_clsact = lab.broker_state()?.contains("clsact");
    println!("ok: limits hold, attached through {}", if is_clsact { "clsact" } else { "tcx" });

    let (mut client, mut broker) = streams::connect(lab, None, (BROKER_V4, PORT_V4).into())?;
    let request = wire::request(12, 1, "shop", &wire::produce(&[("orders", &[7; 3000])]))?;
    client.write_all(&request)?;
    broker.read_exact(&mut vec![0; request.len()])?;
    wait_for("a class by topic", 20.0, || Ok(enforcer.class("orders")?.connections == 1))?;
    enforcer.ask(&["doctor", &format!("--config={}", lab.path("enforcer.yaml").display())])?;
    println!("ok: a request is read, and doctor finds no error");

    enforcer.end(Signal::KILL)?;
    pass(2.0);
    wait_for_rates(&streams, AT_LIMIT)?;
    let enforcer = Enforcer::start(lab, LIMITED)?;
    ensure!(enforcer.class("orders")?.connections == 1, "the restart lost a connection's class");
    enforcer.reload("[{ name: all, match: { source: 10.77.1.2 }, limit: 600 kB/s }]")?;
    wait_for_rates(&streams, 0.5..0.7)?;
    println!("ok: a kill, a restart and a reload");

    lab.broker.run("ip link delete kfe-in2")?;
    lab.broker.run("tc qdisc delete dev eth0 root")?;
    if is_clsact {
        lab.broker.run("tc qdisc delete dev eth0 clsact")?;
    }
    enforcer.wait_for_log("the qdisc for fetch traffic was removed")?;
    wait_for_rates(&streams, 0.5..0.7)?;
    enforcer.end(Signal::KILL)?;
    lab.broker.run("ip link set kfe-back2 down")?;
    wait_for_rates(&streams[..1], FREE)?;
    ensure!(enforcer::command(lab, &["detach"])?.status()?.success());
    ensure!(lab.broker_state()? == before, "{}", lab.broker_state()?);
    println!("ok: repair, failing open, and detach");
    Ok(())
}

/// Another filter of the first priority ends the chain for every packet.
fn neighbours(lab: &Lab) -> Result<()> {
    lab.broker.run("tc qdisc add dev eth0 clsact")?;
    let set_verdict = |verdict: &str| {
        let filter = "filter replace dev eth0 ingress prio 1 handle 7 bpf da bytecode".split(' ');
        ensure!(
            lab.broker
                .command("tc")
                .args(filter)
                .arg(format!("1,6 0 0 {verdict}"))
                .status()?
                .success()
        );
        Ok(())
    };
    set_verdict("0")?;
    let state =
        || anyhow::Ok(lab.broker_state()? + &lab.broker.run("tc filter show dev eth0 ingress")?);
    let (before, streams) = (state()?, both_ways(lab, None)?);
    let enforcer = Enforcer::start(lab, LIMITED)?;
    wait_for_rates(&streams, AT_LIMIT)?;
    set_verdict("2")?;
    wait_for_rates(&streams, 0.0..1e-9)?;
    set_verdict("0")?;
    enforcer.stop()?;
    ensure!(state()? == before, "{}", state()?);
    println!("ok: another filter still drops, and is left as it was");
    Ok(())
}

/// The broker's policy drops all that it does not know to have come through the tunnel.
fn tunnel(lab: &Lab) -> Result<()> {
    for (host, own) in [(&lab.clients, CLIENT_V4), (&lab.broker, BROKER_V4)] {
        for (from, to) in [(CLIENT_V4, BROKER_V4), (BROKER_V4, CLIENT_V4)] {
            let (ends, way) =
                (format!("src {from} dst {to}"), if from == own { "out" } else { "in" });
            let keys = "enc cbc(aes) 0123456789abcdef auth hmac(sha1) key";
            host.run(&format!("ip xfrm state add {ends} proto esp spi 300 mode tunnel {keys}"))?;
            host.run(&format!(
                "ip xfrm policy add {ends} dir {way} tmpl {ends} proto esp mode tunnel"
            ))?;
        }
    }
    let enforcer = Enforcer::start(lab, LIMITED)?;
    wait_for_rates(&both_ways(lab, None)?, 0.05..1e3)?;
    println!("ok: an IPsec tunnel still carries traffic");
    enforcer.stop()
}

/// Joins the clients and the broker by a second link, on which `lines` build a device called `top`.
fn stacked(lab: &Lab, shaped: &str, lines: &[&str]) -> Result<()> {
    lab.broker
        .run(&format!("ip link add eth1 type veth peer name eth1 netns {}", lab.clients.path()))?;
    for (host, last) in [(&lab.clients, 1), (&lab.broker, 2)] {
        let address = format!("ip address add 10.77.3.{last}/24 dev top");
        for line in
            ["ip link set eth1 up"].iter().chain(lines).chain(&[&address[..], "ip link set top up"])
        {
            host.run(line)?;
        }
    }
    let enforcer =
        Enforcer::with_config(lab, &enforcer::config(lab, LIMITED)?.replace("eth0", shaped))?;
    let to = SocketAddr::from(([10, 77, 3, 2], PORT_V4));
    let streams = Direction::BOTH
        .into_iter()
        .map(|way| Streams::start(lab, None, to, way, 1))
        .collect::<Result<Vec<_>>>()?;
    wait_for_rates(&streams, AT_LIMIT)?;
    enforcer.stop()?;
    wait_for_rates(&streams, FREE)
}
