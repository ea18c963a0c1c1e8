//! What `doctor` finds around a real broker.

use std::net::TcpStream;

use anyhow::Result;
use enforcer_lab::bpf::drop_by_length;
use enforcer_lab::broker::{Broker, PORT_TLS, PORT_V4, Setup};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::lab::{BROKER_V4, Lab, Link};
use enforcer_lab::pki;
use enforcer_user::model::{Finding, Severity};
use rustix::process::Signal;

/// Checks that the findings which are not fine are those `expected`, each with a fix.
#[track_caller]
fn check(lab: &Lab, wrapper: &[&str], config: &str, expected: &[(Severity, &str)]) -> Result<()> {
    let before = lab.broker_state()?;
    std::fs::write(lab.path("doctor.yaml"), config)?;
    let mut doctor = lab.broker.command("env");
    doctor.args(wrapper).args([&enforcer::binary()?, "doctor", "--json", "--config"]);
    let output =
        doctor.arg(lab.path("doctor.yaml")).arg("--state-dir").arg(lab.path("state")).output()?;
    let mut findings: Vec<Finding> = serde_json::from_slice(&output.stdout)?;
    findings.retain(|one| one.severity != Severity::Ok);
    let fits = |(one, (severity, text)): (&Finding, &(Severity, &str))| {
        one.severity == *severity
            && format!("{}: {}", one.finding, one.fix.as_ref().unwrap()).contains(text)
    };
    assert!(
        findings.len() == expected.len() && findings.iter().zip(expected).all(fits),
        "{findings:#?}"
    );
    assert_eq!(output.status.success(), findings.iter().all(|one| one.severity != Severity::Error));
    assert_eq!(lab.broker_state()?, before);
    Ok(())
}

#[test]
fn each_fault_is_found_with_its_fix() -> Result<()> {
    use Severity::{Error, Warning};
    let lab = Lab::new(Link::default())?;
    pki::make(&lab)?;
    let _broker = Broker::start(&lab, Setup { tls: true, ..Setup::default() })?;
    let file = |capacity: &str, listeners: &str| {
        format!("interface: eth0\ncapacity: {capacity}\nlisteners: [{listeners}]\n")
    };
    // A veth says that it runs at 10 Gbit/s.
    let good = file("10 Gbit/s", &format!("{PORT_V4}, {{ port: {PORT_TLS}, tls: true }}"));
    let _remote = lab.clients.enter(|| Ok(TcpStream::connect((BROKER_V4, PORT_V4))?))?;
    check(&lab, &[], &good, &[])?;

    let bad = file("25 Gbit/s", &format!("{{ port: {PORT_V4}, tls: true }}, {PORT_TLS}, 9"));
    let local = lab.broker.enter(|| Ok(TcpStream::connect((BROKER_V4, PORT_V4))?))?;
    lab.broker.run("tc qdisc add dev eth0 root handle 1: pfifo")?;
    let expected = [
        (Error, "/nowhere"),
        (Error, "set `capacity: 10000 Mbit/s`"),
        (Error, "tc qdisc del dev eth0 root"),
        (Warning, "take lo and are not shaped: 1,"),
        (Error, "remove `tls: true`"),
        (Error, "add `tls: true`"),
        (Warning, "port 9: nothing listens"),
    ];
    check(&lab, &[], &(bad + "log_dirs: /nowhere"), &expected)?;
    lab.broker.run("tc qdisc delete dev eth0 root")?;
    drop(local);
    check(
        &lab,
        &["setpriv", "--bounding-set=-all"],
        &good,
        &[(Error, "CAP_BPF"), (Warning, "as root")],
    )?;
    check(&lab, &[], &good.replace("eth0", "eth9"), &[(Error, "here: eth0")])?;

    let enforcer = Enforcer::with_config(&lab, &good)?;
    let no_agent = (Warning, "TLS and no agent");
    check(&lab, &[], &good, &[no_agent])?;
    let ahead = lab.broker.enter(|| drop_by_length("eth0", true, true, 1))?;
    check(&lab, &[], &good, &[(Warning, "run before ours"), no_agent])?;
    drop(ahead);
    enforcer.end(Signal::KILL)?;
    check(&lab, &[], &good, &[(Warning, "a daemon that is gone")])
}
