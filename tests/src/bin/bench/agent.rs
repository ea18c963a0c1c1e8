//! What the agent costs its broker.

use std::io::Write;

use anyhow::{Result, bail, ensure};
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

    /// Requests a second, in the middle of the `nth` turn of the clock.
    fn turn(&mut self, nth: u64) -> Result<f64> {
        let [start, end] = [0.05, 0.98].map(|part| (nth as f64 + part) * TURN);
        let mut rounds = Vec::new();
        while now() < end {
            for client in &mut self.clients {
                client.socket.write_all(&self.request)?;
            }
            for client in &mut self.clients {
                wire::read_frame(&mut client.socket)?;
            }
            rounds.push(now());
        }
        let within = rounds.iter().filter(|at| (start..end).contains(at)).count();
        Ok((within * CONNECTIONS) as f64 / (end - start))
    }

    /// For each two seconds, the rates without the hooks and with them.
    fn blocks(&mut self, seconds: u64) -> Result<Vec<[f64; 2]>> {
        const TURNS: u64 = 20;
        let (first, mut blocks) = ((now() / TURN) as u64 + 1, vec![[0.0; 2]; seconds as usize / 2]);
        for nth in 0..blocks.len() as u64 * TURNS {
            let rate = self.turn(first + nth)? / (TURNS / 2) as f64;
            blocks[(nth / TURNS) as usize][((first + nth) % 2) as usize] += rate;
        }
        Ok(blocks)
    }
}

/// The time that the agent's own thread has run.
fn reporter_time(broker: &Broker) -> Result<Seconds> {
    for task in std::fs::read_dir(format!("/proc/{}/task", broker.pid()))?.flatten() {
        let read = |file| std::fs::read_to_string(task.path().join(file)).unwrap_or_default();
        if read("comm").starts_with("kafka-enforcer") {
            return Ok(
                read("schedstat").split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9
            );
        }
    }
    bail!("the agent has no thread")
}

/// No two JVMs are equally fast, so one is compared with itself. The agent's thread runs throughout,
/// and its time is added as if the broker had only one core.
pub fn cost(version: &'static str) -> Result<u32> {
    const SECONDS: u64 = 80;
    println!("\nKafka {version}: the agent's cost in small requests a second (target: under 2%)");
    let lab = Lab::new(Link { megabits: 10_000, ..Link::default() })?;
    pki::make(&lab)?;
    let setup = Setup {
        version,
        tls: true,
        agent: true,
        optimised: true,
        flickering: true,
        ..Setup::default()
    };
    let broker = Broker::start(&lab, setup)?;
    Jvm::start(&lab, "java")?.create_topic_on("load", 1)?;
    let config = enforcer::config(&lab, "[{ name: load, match: { topic: load } }]")?;
    let enforcer = Enforcer::with_config(&lab, &enforcer::with_tls(&config))?;
    let mut load = Load::new(&lab, PORT_TLS, "load")?;

    load.blocks(30)?;
    let before = reporter_time(&broker)?;
    let blocks = load.blocks(SECONDS)?;
    let thread = (reporter_time(&broker)? - before) / SECONDS as f64;
    ensure!(enforcer.class("load")?.connections == CONNECTIONS, "the agent has not reported");
    let mean =
        |of: &dyn Fn(&[f64; 2]) -> f64| blocks.iter().map(of).sum::<f64>() / blocks.len() as f64;
    let hooks = mean(&|[off, on]| 1.0 - on / off);
    let variance = mean(&|[off, on]| (1.0 - on / off - hooks).powi(2)) / (blocks.len() - 1) as f64;
    let line = format!(
        "hooks {:+.2}% ± {:.2}, its thread {:.2}% of a core, at {:.0} requests a second",
        hooks * 100.0,
        200.0 * variance.sqrt(),
        thread * 100.0,
        mean(&|[_, on]| *on)
    );
    Ok(verdict(hooks + thread < 0.02, line))
}
