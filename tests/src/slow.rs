//! Real clients in slow classes: they must get their rate, and never fail for it.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use enforcer_user::model::{Capacity, Direction, Rate};
use kafka_protocol::messages::ApiVersionsRequest;

use crate::broker::{Broker, PORT_SASL_TLS, PORT_V4, PORT_V6, Setup};
use crate::clients::{Client, Counts, Library, Task};
use crate::clock::{Seconds, now, pass, wait_for};
use crate::enforcer::{self, Enforcer};
use crate::java::{Jvm, Kind, Work};
use crate::lab::{BROKER_V4, Lab, Link};
use crate::pki;
use crate::security::Security;
use crate::streams::Streams;
use crate::wire::{self, RawClient};

pub const RATE: f64 = 200_000.0;
const PARTITIONS: u32 = 32;
const BACKLOG: &str = "backlog";

/// What makes the clients slow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hold {
    Limit,
    /// No limit, but a far heavier class floods the link.
    Squeeze,
    /// One limit for all five, on a listener that hides their requests.
    Tls,
    KafkasQuota,
}

#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    pub library: Library,
    pub direction: Direction,
    pub security: Security,
    pub counts: Counts,
    /// Since the client was started, as a part of [`RATE`].
    pub rate: f64,
    /// The furthest that it ever was ahead of that, in bytes.
    pub ahead: f64,
    /// Connections that carried records after its first. Not known on TLS without the agent, or with Kafka's quota.
    pub reconnects: usize,
}

impl Outcome {
    /// The most that a producer puts in one request. Go's take a batch for each partition.
    pub fn largest_request(&self) -> f64 {
        let batches = f64::from(PARTITIONS) * 1_048_576.0;
        [1_048_576.0, 1e6, batches, batches, 512_000.0][self.library as usize]
    }
}

/// Sixteen records, one after the other.
#[derive(Clone, Debug)]
pub struct Trickle {
    pub seconds: Seconds,
    pub neighbour_seconds: Seconds,
    pub throttle_millis: u64,
    pub faults: Vec<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Rotation {
    pub ids: u32,
    /// Of the limit, and of the neighbour's reservation.
    pub rate: f64,
    pub neighbour: f64,
}

pub struct Stage {
    pub jvm: Jvm,
    _broker: Broker,
    pub lab: Lab,
}

impl Stage {
    /// With a backlog of 2 MiB in each partition, in batches of the default size.
    pub fn new(setup: Setup) -> Result<Self> {
        let lab = Lab::new(Link::default())?;
        pki::make(&lab)?;
        let jvm = Jvm::start(&lab, "java")?;
        let broker = Broker::start(&lab, Setup { tls: true, ..setup })?;
        jvm.create_topic(BACKLOG, PARTITIONS, true)?;
        let mut filler = Work::new("filler", BACKLOG, PARTITIONS, Kind::Plain(Some(2048)));
        filler.settings["buffer.memory"] = (1 << 20).into();
        jvm.run(&filler)?.wait_until_done()?;
        Ok(Self { jvm, _broker: broker, lab })
    }

    /// The listener for IPv6 is free for plain streams over IPv4.
    fn flood(&self, direction: Direction) -> Result<Streams> {
        Streams::start(&self.lab, None, (BROKER_V4, PORT_V6).into(), direction, 4)
    }

    fn guard(&self, hold: Hold, named: &[(String, Outcome)]) -> Result<Option<Enforcer<'_>>> {
        let all = |terms: &str| {
            let class = |(name, one): &(String, Outcome)| {
                let key = if one.direction == Direction::Fetch { "group" } else { "topic" };
                format!("\n  - {{ name: {name}, match: {{ {key}: '{name}*' }}{terms} }}")
            };
            named.iter().map(class).collect::<String>()
        };
        let link = Capacity(Rate(u64::from(self.lab.link.megabits) * 125_000)).shaped();
        let heavy = (link.0 as f64 / RATE) as usize - Library::ALL.len();
        let classes = match hold {
            Hold::Limit => all(&format!(", limit: {RATE}")),
            Hold::Squeeze => {
                all("")
                    + &format!(
                        "\n  - {{ name: flood, match: {{ listener: {PORT_V6} }}, weight: {heavy} }}"
                    )
            }
            Hold::Tls => {
                format!("[{{ name: tls, match: {{ listener: {PORT_SASL_TLS} }}, limit: {RATE} }}]")
            }
            Hold::KafkasQuota => {
                Library::ALL
                    .iter()
                    .try_for_each(|library| self.jvm.set_quota(library.client_id(), RATE))?;
                return Ok(None);
            }
        };
        let config = enforcer::with_tls(&enforcer::config(&self.lab, &classes)?);
        Enforcer::with_config(&self.lab, &config).map(Some)
    }

    /// Runs all five libraries side by side, for each of `kinds`. Kafka's quota stays set.
    pub fn run(
        &self,
        hold: Hold,
        kinds: &[(Security, Direction)],
        seconds: Seconds,
    ) -> Result<Vec<Outcome>> {
        let mut named = Vec::new();
        for (&(security, direction), library) in
            kinds.iter().flat_map(|kind| Library::ALL.map(|one| (kind, one)))
        {
            let name = format!("{hold:?}-{}-{direction}-{security:?}", library.name());
            if direction == Direction::Produce {
                self.jvm.create_topic(&name, PARTITIONS, true)?;
            }
            let (counts, rate, ahead, reconnects) = Default::default();
            named.push((
                name,
                Outcome { library, direction, security, counts, rate, ahead, reconnects },
            ));
        }
        let enforcer = self.guard(hold, &named)?;
        let _flood = (hold == Hold::Squeeze).then(|| self.flood(kinds[0].1)).transpose()?;

        let mut running = Vec::new();
        for &(ref name, outcome @ Outcome { library, direction, security, .. }) in &named {
            let topic = if direction == Direction::Fetch { BACKLOG } else { name };
            let task = Task { library, direction, topic, group: name, security };
            running.push((now(), Client::start(&self.lab, &self.jvm, &task)?, outcome));
        }
        let (end, mut peers) = (now() + seconds, HashMap::<String, HashSet<SocketAddr>>::new());
        while now() < end {
            pass(0.25);
            for (start, client, outcome) in &mut running {
                let (counts, allowed) = (client.counts()?, RATE * (now() - *start));

                outcome.ahead = outcome.ahead.max(counts.bytes as f64 - allowed);
                (outcome.counts, outcome.rate) = (counts, counts.bytes as f64 / allowed);
            }
            for connection in
                enforcer.iter().map(Enforcer::connections).next().transpose()?.into_iter().flatten()
            {
                peers
                    .entry(connection.class)
                    .or_default()
                    .extend((!connection.topics.is_empty()).then_some(connection.peer));
            }
        }
        let mut outcomes = Vec::new();
        for ((_, client, outcome), (name, _)) in running.into_iter().zip(&named) {
            client.stop()?;
            let reconnects = peers.get(name).map_or(0, |peers| peers.len().saturating_sub(1));
            outcomes.push(Outcome { reconnects, ..outcome });
        }
        enforcer.map_or(Ok(()), Enforcer::stop)?;
        Ok(outcomes)
    }

    /// 1,024-byte records with `acks=all` at 1,024 B/s, and then the same from another client id.
    pub fn trickle(&self, records: u32) -> Result<Trickle> {
        self.jvm.create_topic("trickle", 1, true)?;
        let enforcer = Enforcer::start(
            &self.lab,
            "[{ name: slow, match: { client_id: slow }, limit: 1024 }]",
        )?;
        let work = |client_id| Work::new(client_id, "trickle", 1, Kind::OneByOne(records));
        // The first use of a topic waits for its leader.
        self.jvm.run(&work("first"))?.wait_until_done()?;
        let mut slow = self.jvm.run(&work("slow"))?;
        slow.wait_for_traffic()?;
        let mut neighbour = self.jvm.run(&work("neighbour"))?;
        let mut took = Vec::new();
        for job in [&mut neighbour, &mut slow] {
            job.wait_until_done()?;
            ensure!(
                job.samples.0.len() == records as usize,
                "records are missing: {:?}",
                job.faults()
            );
            took.push(job.samples.0[records as usize - 1].at - job.started());
        }
        enforcer.stop()?;
        // Closing a finished client counts as a disconnect.
        let faults =
            slow.faults().into_iter().filter(|fault| !fault.ends_with("disconnects")).collect();
        Ok(Trickle {
            seconds: took[1],
            neighbour_seconds: took[0],
            throttle_millis: slow.throttle_millis(),
            faults,
        })
    }

    /// Clients that each connect under a new id, produce a little and leave, below a limit of
    /// 100 kB/s and beside a flood that has reserved all the rest.
    pub fn rotation(&self, seconds: Seconds) -> Result<Rotation> {
        const LIMIT: f64 = 100_000.0;
        const RESERVED: f64 = 46e6;
        const AT_ONCE: usize = 16;
        self.jvm.create_topic("rotation", 1, true)?;
        let request = wire::produce(&[("rotation", &[7; 4000])]);
        let mut first = RawClient::connect(&self.lab, PORT_V4, "first")?;
        wait_for("the topic's leader", 30.0, || Ok(wire::is_accepted(&first.ask(12, &request)?)))?;
        let classes = format!(
            "\n  - {{ name: rotating, match: {{ client_id: 'id*' }}, limit: {LIMIT}, each: client_id }}\
             \n  - {{ name: reserved, match: {{ listener: {PORT_V6} }}, reservation: {RESERVED} }}"
        );
        let enforcer = Enforcer::start(&self.lab, &classes)?;
        let flood = self.flood(Direction::Produce)?;
        pass(1.0);

        let (ids, bytes, start, before) =
            (AtomicU32::new(0), AtomicU64::new(0), now(), flood.received());
        let lab = &self.lab;
        let rotate = || {
            while now() < start + seconds {
                let id = format!("id{}", ids.fetch_add(1, Relaxed));
                let mut client = RawClient::connect(lab, PORT_V4, &id)?;
                client.ask(
                    3,
                    &ApiVersionsRequest::default()
                        .with_client_software_name(wire::text("lab"))
                        .with_client_software_version(wire::text("1")),
                )?;
                for _ in 0..2 {
                    ensure!(wire::is_accepted(&client.ask(12, &request)?), "{id} was refused");
                    bytes.fetch_add(wire::request(12, 0, &id, &request)?.len() as u64, Relaxed);
                }
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let threads = [(); AT_ONCE].map(|()| scope.spawn(rotate));
            threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
        })?;
        let (elapsed, received) = (now() - start, flood.received() - before);
        drop(flood);
        enforcer.stop()?;
        Ok(Rotation {
            ids: ids.into_inner(),
            rate: bytes.into_inner() as f64 / elapsed / LIMIT,
            neighbour: received as f64 / elapsed / RESERVED,
        })
    }
}
