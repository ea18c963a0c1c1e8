//! Starting, stopping, refusing to start, and failing open.

use std::process::{Command, Output};

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::{pass, wait_for};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::lab::{BROKER_V4, Lab, Link};
use enforcer_lab::streams::{self, Streams, rates};
use enforcer_user::model::Direction;
use rustix::process::Signal;

const LIMITED: &str = "[{ name: default, limit: 2 MB/s }]";

fn both_ways(lab: &Lab) -> Result<[Streams; 2]> {
    let start = |direction| Streams::start(lab, None, (BROKER_V4, PORT_V4).into(), direction, 1);
    Ok([start(Direction::Produce)?, start(Direction::Fetch)?])
}

/// The one line that a failing command prints.
#[track_caller]
fn refusal(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert!(
        status.code() == Some(1) && stdout.is_empty() && message.lines().count() == 1,
        "{status}: {message}"
    );
    message
}

#[test]
fn every_way_of_stopping_restores_the_interface_under_load() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    // As container runtimes set it. Adding a qdisc would change it.
    lab.broker.run("ip link set eth0 txqueuelen 0")?;
    lab.broker.run("tc qdisc add dev eth0 clsact")?;
    let [up, down] = both_ways(&lab)?;
    let before = lab.broker_state()?;
    for signal in [Some(Signal::TERM), Some(Signal::INT), None] {
        let mut enforcer = Enforcer::start(&lab, LIMITED)?;
        assert!(lab.broker_state()?.contains("htb"));
        pass(0.5);
        if let Some(signal) = signal {
            assert!(enforcer.end(signal)?.success());
        } else {
            assert_eq!(enforcer.ask(&["detach"])?, "detached from eth0\n");
            assert_eq!(lab.broker_state()?, before, "detach returns only when it is done");
            assert!(enforcer.process.child.wait()?.success());
        }
        assert_eq!(lab.broker_state()?, before);
        assert!(rates([&up, &down], 1.0).iter().all(|rate| *rate > 4.0 * MB));
    }
    assert!(refusal(&mut enforcer::command(&lab, &["status"])?).contains("no daemon answers"));
    assert!(refusal(&mut enforcer::command(&lab, &["detach"])?).contains("nothing to detach"));
    Ok(())
}

#[test]
fn a_killed_daemon_holds_nothing_back_and_is_cleaned_up_after() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let [up, down] = both_ways(&lab)?;
    let before = lab.broker_state()?;
    Enforcer::start(&lab, LIMITED)?.end(Signal::KILL)?;
    pass(1.0);
    assert!(rates([&up, &down], 1.0).iter().all(|rate| *rate > 4.0 * MB));

    let successor = Enforcer::start(&lab, LIMITED)?;
    pass(1.0);
    assert!(rates([&up, &down], 2.0).iter().all(|rate| *rate < 3.0 * MB));
    successor.end(Signal::KILL)?;
    assert_ne!(lab.broker_state()?, before);
    assert!(enforcer::command(&lab, &["detach"])?.output()?.status.success());
    assert_eq!(lab.broker_state()?, before);

    Enforcer::start(&lab, LIMITED)?.end(Signal::KILL)?;
    lab.broker.run("ip link delete eth0")?;
    assert!(enforcer::command(&lab, &["detach"])?.output()?.status.success());
    assert!(!lab.broker_state()?.contains("kfe-"));
    Ok(())
}

#[test]
fn bad_input_gets_one_message_and_touches_nothing() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let good = enforcer::config(&lab, "[]")?;
    let refused = |config: &str, wrapper: &[&str], expected: &[&str]| {
        let before = lab.broker_state()?;
        let mut run = lab.broker.command("env");
        run.args(wrapper).args([&enforcer::binary()?, "run", "--state-dir"]).arg(lab.path("other"));
        let message = refusal(run.arg("--config").arg(enforcer::save(&lab, config)?));
        assert!(expected.iter().all(|part| message.contains(part)), "{message}");
        assert_eq!(lab.broker_state()?, before);
        anyhow::Ok(())
    };
    let with = |settings| enforcer::config(&lab, &format!("[{{ name: default, {settings} }}]"));
    refused(&with("reservation: 60 MB/s")?, &[], &["add up to 60 MB/s", "lower them"])?;
    refused(
        &with("reservation: 2 MB/s, limit: 1 MB/s")?,
        &[],
        &["below its reservation", "raise the limit"],
    )?;
    refused(&with("wieght: 2")?, &[], &["line 5", "did you mean `weight`"])?;
    refused(&good.replace("eth0", "eth9"), &[], &["no interface eth9", "here: eth0"])?;
    refused(&good.replace("eth0", "lo"), &[], &["not an Ethernet interface"])?;
    refused(&good.replace("kafka-logs", "typo"), &[], &["typo", "`log_dirs`"])?;
    refused(
        &good,
        &["setpriv", "--bounding-set=-all"],
        &["CAP_NET_ADMIN, CAP_BPF", "run as root"],
    )?;

    let first = Enforcer::start(&lab, "[]")?;
    refused(&good, &[], &["another kafka-enforcer is running on eth0"])?;
    first.stop()?;

    lab.broker.run("tc qdisc add dev eth0 root handle 1: htb")?;
    refused(&good, &[], &["someone else configured (htb 1:)", "tc qdisc del dev eth0 root"])
}

#[test]
fn the_named_capabilities_are_enough() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let mut run = lab.broker.command("setpriv");
    run.args([
        "--bounding-set=-all,+net_admin,+bpf,+perfmon",
        "--pdeathsig=keep",
        &enforcer::binary()?,
        "run",
    ]);
    run.arg("--state-dir")
        .arg(lab.path("state"))
        .arg("--config")
        .arg(enforcer::save(&lab, &enforcer::config(&lab, "[]")?)?);
    Enforcer::watch(&lab, &mut run)?.stop()
}

#[test]
fn a_broken_veth_pair_does_not_cut_the_broker_off() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let [up, _] = both_ways(&lab)?;
    let (before, enforcer) = (lab.broker_state()?, Enforcer::start(&lab, LIMITED)?);
    let flows =
        |what, wanted: fn(f64) -> bool| wait_for(what, 10.0, || Ok(wanted(rates([&up], 0.5)[0])));
    let (limited, free) = (|rate| (MB..3.0 * MB).contains(&rate), |rate| rate > 4.0 * MB);

    flows("the limit", limited)?;
    lab.broker.run("ip link set kfe-back2 down")?;
    flows("traffic past a downed pair", free)?;
    // The programs' own log reaches the daemon's.
    assert!(
        enforcer.process.log().contains("WARN the veth pair is not working"),
        "{}",
        enforcer.process.log()
    );
    lab.broker.run("ip link set kfe-back2 up")?;
    flows("the limit again", limited)?;
    lab.broker.run("ip link delete kfe-in2")?;
    flows("traffic past a deleted pair", free)?;
    wait_for("a warning", 5.0, || {
        Ok(enforcer.process.log().contains("produce traffic on eth0 is not shaped"))
    })?;
    assert!(enforcer.status()?.troubles["unshaped_packets"] > 0);
    enforcer.stop()?;
    assert_eq!(lab.broker_state()?, before);
    Ok(())
}

#[test]
fn the_firewall_still_sees_shaped_packets() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let enforcer = Enforcer::start(&lab, "[]")?;
    let [up, _] = both_ways(&lab)?;
    assert!(rates([&up], 0.5)[0] > MB);
    lab.broker.run("nft add table netdev t")?;
    lab.broker
        .run("nft add chain netdev t c { type filter hook ingress device eth0 priority 0 ; }")?;
    lab.broker.run(&format!("nft add rule netdev t c tcp dport {PORT_V4} drop"))?;
    pass(0.5);
    assert_eq!(rates([&up], 0.5), [0.0]);
    streams::connect(&lab, None, (BROKER_V4, 22).into())?;
    enforcer.stop()
}

#[test]
fn every_example_passes_check_without_privileges() -> Result<()> {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../configs"))?;
    let mut checked = 0;
    for example in examples {
        let mut check = Command::new("setpriv");
        check.args(["--bounding-set=-all", &enforcer::binary()?, "check", "/dev/stdin"]);
        let Output { status, stdout, stderr } =
            check.stdin(std::fs::File::open(example?.path())?).output()?;
        assert!(status.success() && stderr.is_empty(), "{}", String::from_utf8_lossy(&stderr));
        assert!(String::from_utf8(stdout)?.contains("ALL BUSY"));
        checked += 1;
    }
    assert!(checked > 0);
    Ok(())
}
