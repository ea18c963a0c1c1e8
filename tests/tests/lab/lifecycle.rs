//! Starting, stopping, and refusing to start.

use std::process::{Command, Output};

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::clock::{now, pass};
use enforcer_lab::enforcer::{self, Enforcer, refusal};
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::streams::{both_ways, rates};
use rustix::process::Signal;

const LIMITED: &str = "[{ name: default, limit: 2 MB/s }]";

#[test]
fn every_way_of_stopping_restores_the_interface_under_load() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    // As container runtimes set it. Adding a qdisc would change it.
    lab.broker.run("ip link set eth0 txqueuelen 0")?;
    lab.broker.run("tc qdisc add dev eth0 clsact")?;
    let [up, down] = both_ways(&lab, None)?;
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
    let enforcer = Enforcer::watch(&lab, &mut run)?;
    assert_eq!(enforcer.status()?.health.faults, [""; 0]);
    enforcer.stop()
}

#[test]
fn every_example_passes_check_without_privileges() -> Result<()> {
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../configs"))?;
    let mut checked = 0;
    for example in examples.flatten().filter(|one| one.path().extension() == Some("yaml".as_ref()))
    {
        let mut check = Command::new("setpriv");
        check.args(["--bounding-set=-all", &enforcer::binary()?, "check", "/dev/stdin"]);
        let Output { status, stdout, stderr } =
            check.stdin(std::fs::File::open(example.path())?).output()?;
        assert!(status.success() && stderr.is_empty(), "{}", String::from_utf8_lossy(&stderr));
        assert!(String::from_utf8(stdout)?.contains("ALL BUSY"));
        checked += 1;
    }
    assert!(checked > 0);
    Ok(())
}

#[test]
fn a_huge_file_and_an_alias_bomb_are_refused_at_once() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    std::fs::File::create(lab.path("huge"))?.set_len(1 << 30)?;
    let level = |n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(10));
    std::fs::write(
        lab.path("bomb"),
        "a0: &a0 x\n".to_owned() + &String::from_iter((1..30).map(level)),
    )?;
    for (file, cause) in [("huge", "larger than the limit"), ("bomb", "limit")] {
        let start = now();
        let message = refusal(enforcer::command(&lab, &["check"])?.arg(lab.path(file)));
        assert!(message.contains(cause) && now() - start < 1.0, "{message}");
    }
    Ok(())
}

#[test]
fn the_daemon_set_has_a_file_a_command_and_capabilities_that_work() -> Result<()> {
    use serde::Deserialize;
    let documents = serde_yaml::Deserializer::from_str(include_str!(
        "../../../configs/kubernetes/daemonset.yaml"
    ));
    let [config, set] =
        &documents.map(serde_yaml::Value::deserialize).collect::<Result<Vec<_>, _>>()?[..]
    else {
        panic!("two documents")
    };
    let container = &set["spec"]["template"]["spec"]["containers"][0];
    let words = |list: &serde_yaml::Value| serde_yaml::from_value::<Vec<String>>(list.clone());
    let capabilities =
        words(&container["securityContext"]["capabilities"]["add"])?.join(",+").to_lowercase();

    let lab = Lab::new(Link::default())?;
    let mut run = lab.broker.command("setpriv");
    run.args([
        &format!("--bounding-set=-all,+{capabilities}"),
        "--pdeathsig=keep",
        &enforcer::binary()?,
    ]);
    run.args(&words(&container["command"])?[1..]).arg("--state-dir").arg(lab.path("state"));
    run.arg("--config").arg(enforcer::save(&lab, config["data"]["config.yaml"].as_str().unwrap())?);
    for _ in 0..2 {
        let enforcer = Enforcer::watch(&lab, &mut run)?;
        assert_eq!(enforcer.status()?.health.faults, [""; 0]);
        enforcer.stop()?;
        assert!(!enforcer_lab::lab::pins().is_empty());
    }
    Ok(())
}
