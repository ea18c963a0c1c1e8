//! What the agent costs its broker.

use std::io::Write;

use anyhow::{Result, ensure};
use enforcer_lab::broker::{Broker, PORT_TLS, Setup};
use enforcer_lab::clock::{Seconds, now, wait_for};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::java::Jvm;
use enforcer_lab::lab::{Lab, Link};
use enforcer_lab::security::{self, TlsClient};
use enforcer_lab::{pki, wire};

use crate::verdict;

const CONNECTIONS: usize = 8;
const TURN: Seconds = 0.1;

/// Clients that each keep one small Produce request in flight.
struct Load {
    clients: Vec<TlsClient>,
    request: Vec<u8>,
}

impl Load {
    fn new(lab: &Lab, port: u16, topic: &str) -> Result<Self> {
        let clients = (0..CONNECTIONS).map(|_| security::connect(lab, port, "load"));
        let (mut clients, body) =
            (clients.collect::<Result<Vec<_>>>()?, wire::produce(&[(topic, &[7; 100])]));
        wait_for("the topic's leader", 30.0, || {
            Ok(wire::is_accepted(&clients[0].ask(11, &body)?))
        })?;
        Ok(Self { clients, request: wire::request(11, 1, "load", &body)? })
    }

    /// Requests a second.
    fn turn(&mut self) -> Result<f64> {
        let (start, mut requests) = (now(), 0.0);
        while now() < start + TURN {
            for client in &mut self.clients {
                client.socket.write_all(&self.request)?;
            }
            for client in &mut self.clients {
                wire::read_frame(&mut client.socket)?;
                requests += 1.0;
            }
        }
        Ok(requests / (now() - start))
    }
}

/// The logarithm of the second broker's rate over the first's, and its variance; and the second's rate.
fn compare(loads: &mut [Load; 2], seconds: Seconds) -> Result<[f64; 3]> {
    // Neighbouring turns are not independent, so the spread is taken between blocks of them.
    const BLOCK: usize = 10;
    let (end, mut ratios, mut rates) = (now() + seconds, Vec::new(), Vec::new());
    while now() < end {
        let mut sums = [0.0; 2];
        for index in [0, 1, 1, 0].into_iter().cycle().take(2 * BLOCK) {
            sums[index] += loads[index].turn()?;
        }
        ratios.push((sums[1] / sums[0]).ln());
        rates.push(sums[1] / BLOCK as f64);
    }
    let mean = |all: &[f64]| all.iter().sum::<f64>() / all.len() as f64;
    let squares: Vec<_> = ratios.iter().map(|one| (one - mean(&ratios)).powi(2)).collect();
    Ok([mean(&ratios), mean(&squares) / (ratios.len() - 1) as f64, mean(&rates)])
}

/// No two JVMs are equally fast, so they are compared before one of them gets the agent, and after.
pub fn cost(version: &'static str) -> Result<u32> {
    println!("\nKafka {version}: the agent's cost in small requests a second (target: under 2%)");
    let lab = Lab::new(Link { megabits: 10_000, ..Link::default() })?;
    pki::make(&lab)?;
    let setup = Setup { version, tls: true, optimised: true, ..Setup::default() };
    let (jvm, _first) = (Jvm::start(&lab, "java")?, Broker::start(&lab, setup)?);
    let second = Broker::start(&lab, Setup { node: 2, ..setup })?;
    jvm.create_topic_on("first", 1)?;
    wait_for("the second broker", 60.0, || Ok(jvm.create_topic_on("second", 2).is_ok()))?;
    drop(jvm);
    let config = enforcer::with_tls(&enforcer::config(
        &lab,
        "[{ name: second, match: { topic: second } }]",
    )?);
    let other = format!("listeners: [{{ port: {}, tls: true }}, ", PORT_TLS + 100);
    let enforcer = Enforcer::with_config(&lab, &config.replace("listeners: [", &other))?;
    let mut loads =
        [Load::new(&lab, PORT_TLS, "first")?, Load::new(&lab, PORT_TLS + 100, "second")?];

    compare(&mut loads, 60.0)?;
    let before = compare(&mut loads, 60.0)?;
    enforcer.ask(&["attach-agent", "--pid", &second.pid().to_string()])?;
    compare(&mut loads, 15.0)?;
    let after = compare(&mut loads, 60.0)?;
    ensure!(enforcer.class("second")?.connections == CONNECTIONS, "the agent has not reported");
    let (cost, spread) = (1.0 - (after[0] - before[0]).exp(), 2.0 * (before[1] + after[1]).sqrt());
    let line = format!(
        "{:+.1}% ± {:.1}, at {:.0} requests a second",
        cost * 100.0,
        spread * 100.0,
        after[2]
    );
    Ok(verdict(cost < 0.02, line))
}
