//! Turns what `doctor` has seen into findings, each with its fix.

use crate::model::Severity::{Error, Warning};
use crate::model::*;

fn fine(check: &str, finding: impl Into<String>) -> Finding {
    Finding { check: check.into(), severity: Severity::Ok, finding: finding.into(), fix: None }
}

fn amiss(
    check: &str,
    severity: Severity,
    finding: impl Into<String>,
    fix: impl Into<String>,
) -> Finding {
    Finding { severity, fix: Some(fix.into()), ..fine(check, finding) }
}

/// For an error whose own words end in its fix.
fn failure(check: &str, severity: Severity, error: &str) -> Finding {
    let (finding, fix) = error.split_once(": ").unwrap_or((error, "remove that cause"));
    amiss(check, severity, finding, fix)
}

pub fn diagnose(policy: &Policy, checkup: &Checkup) -> Vec<Finding> {
    let mut findings = machine(&checkup.machine);
    findings.extend(match &checkup.references {
        Probe::Failed(error) => {
            Some(amiss("configuration", Error, error, "correct the file, or what it points to"))
        }
        Probe::Passed | Probe::Untried => None,
    });
    match &checkup.interface {
        Ok(facts) => {
            findings.extend(link(policy, facts));
            findings.extend(conflicts(policy, facts, checkup.daemon_answers));
            findings.extend(bypasses(policy, facts));
        }
        Err(error) => findings.push(failure("link", Error, error)),
    }
    findings.extend(checkup.listeners.iter().map(|(one, greeting)| listener(one, *greeting)));
    findings.extend(checkup.tls.iter().map(agent));
    if checkup.tls.is_empty() && policy.hidden_ports().next().is_some() {
        findings
            .push(fine("agent", "only a running daemon can tell whether TLS listeners have one"));
    }
    findings
}

fn machine(MachineFacts { privileges, kernel, pinning }: &MachineFacts) -> Vec<Finding> {
    vec![
        match privileges {
            Probe::Failed(error) => failure("privileges", Error, error),
            _ => fine("privileges", "this user may enforce"),
        },
        match kernel {
            Probe::Passed => fine("kernel", "it takes the programs, HTB and a veth pair"),
            Probe::Failed(error) => amiss(
                "kernel",
                Error,
                error,
                "use Linux 6.1 or later, with the modules sch_htb, sch_ingress, cls_bpf, veth, inet_diag and tcp_diag",
            ),
            Probe::Untried => amiss(
                "kernel",
                Warning,
                "not all of its features could be tried",
                "run `doctor` as root",
            ),
        },
        match pinning {
            Probe::Failed(error) => {
                let Finding { finding, fix, .. } = failure("pinning", Warning, error);
                amiss(
                    "pinning",
                    Warning,
                    format!("{finding}, so protection may end with the daemon"),
                    fix.unwrap_or_default(),
                )
            }
            _ => fine("pinning", "protection can outlast the daemon"),
        },
    ]
}

fn link(policy: &Policy, facts: &InterfaceFacts) -> Vec<Finding> {
    let (name, capacity) =
        (&policy.interface, policy.capacity.produce.0.max(policy.capacity.fetch.0));
    let bits = |rate: Rate| format!("{} Mbit/s", rate.0 / 125_000);
    let mut findings = vec![match facts.speed {
        _ if !facts.is_up => {
            amiss("link", Error, format!("{name} is down"), format!("run `ip link set {name} up`"))
        }
        Some(speed) if capacity > speed => amiss(
            "link",
            Error,
            format!(
                "`capacity` is {}, but {name} runs at {}, so reservations would not hold",
                bits(capacity),
                bits(speed)
            ),
            format!("set `capacity: {}`, or less", bits(speed)),
        ),
        Some(speed) if capacity < speed.scaled(1, 2) => amiss(
            "link",
            Warning,
            format!(
                "{name} runs at {}, and will be held to the `capacity` of {}",
                bits(speed),
                bits(capacity)
            ),
            "raise `capacity`, unless that is what the network beyond really carries",
        ),
        Some(speed) => fine(
            "link",
            format!("{name} runs at {}, and `capacity` is {}", bits(speed), bits(capacity)),
        ),
        None => amiss(
            "link",
            Warning,
            format!("{name} does not tell its speed"),
            format!("make sure that it sustains {}", bits(capacity)),
        ),
    }];
    findings.extend(facts.master.as_ref().map(|master| {
        let finding = format!("{name} is part of {master}, whose other members are not shaped");
        amiss("link", Warning, finding, format!("set `interface: {master}`"))
    }));
    findings
}

fn conflicts(policy: &Policy, facts: &InterfaceFacts, daemon_answers: bool) -> Vec<Finding> {
    let (name, mut findings) = (&policy.interface, Vec::new());
    if let Some(qdisc) = &facts.foreign_qdisc {
        findings.push(amiss(
            "conflicts",
            if policy.mode == Mode::Enforce { Error } else { Warning },
            format!("{name} has a root qdisc that someone else configured ({qdisc})"),
            format!("stop whatever sets it, and run `tc qdisc del dev {name} root`"),
        ));
    }
    if facts.is_claimed && !daemon_answers {
        findings.push(amiss(
            "conflicts",
            Error,
            format!("another kafka-enforcer is running on {name}"),
            "give its `--state-dir`, to this command or to `kafka-enforcer detach`",
        ));
    } else if facts.is_installed && !facts.is_claimed {
        findings.push(amiss(
            "conflicts",
            Warning,
            format!("a daemon that is gone has left {name} shaped"),
            format!("start another, or run `kafka-enforcer detach --interface {name}`"),
        ));
    }
    if facts.programs_ahead > 0 {
        findings.push(amiss(
            "conflicts",
            Warning,
            format!(
                "tc programs that run before ours, and can keep packets from it: {}",
                facts.programs_ahead
            ),
            "stop the daemon and start it again, which puts it first",
        ));
    }
    findings.extend(
        findings.is_empty().then(|| fine("conflicts", format!("nothing else shapes {name}"))),
    );
    findings
}

fn bypasses(policy: &Policy, facts: &InterfaceFacts) -> Vec<Finding> {
    let name = &policy.interface;
    if facts.bypasses.is_empty() {
        return vec![fine("clients", format!("none is connected past {name}"))];
    }
    let finding = |(device, (count, example)): (&String, &(usize, std::net::IpAddr))| {
        let fix = if device == "lo" {
            "move busy ones to another machine, or give them Kafka's own quotas".into()
        } else {
            format!("run another kafka-enforcer for {device}, with its own `--state-dir`")
        };
        amiss(
            "clients",
            Warning,
            format!(
                "connections that take {device} and are not shaped: {count}, such as from {example}"
            ),
            fix,
        )
    };
    facts.bypasses.iter().map(finding).collect()
}

fn listener(listener: &Listener, greeting: Greeting) -> Finding {
    let (port, is_read) = (listener.port, listener.role == Role::Client);
    let (severity, finding, fix) = match greeting {
        Greeting::NotListening => (
            Warning,
            "nothing listens there",
            "start the broker, or make `listeners` agree with its own",
        ),
        Greeting::Tls if is_read && !listener.tls => (Error, "it speaks TLS", "add `tls: true`"),
        Greeting::Kafka if is_read && listener.tls => {
            (Error, "it speaks plain Kafka, which will not be read", "remove `tls: true`")
        }
        Greeting::Other => (
            Warning,
            "it answers neither as Kafka nor with TLS",
            "make `listeners` agree with the broker's own",
        ),
        Greeting::Kafka => return fine("listeners", format!("port {port}: it speaks plain Kafka")),
        Greeting::Tls => return fine("listeners", format!("port {port}: it speaks TLS")),
    };
    amiss("listeners", severity, format!("port {port}: {finding}"), fix)
}

fn agent(listener: &TlsStatus) -> Finding {
    if listener.has_agent {
        return fine("agent", listener.to_string());
    }
    let fix = "to class it by topic, group or user, run `kafka-enforcer attach-agent`, and put the agent in KAFKA_OPTS";
    amiss("agent", Warning, listener.to_string(), fix)
}
