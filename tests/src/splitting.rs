//! A class with rates for the whole cluster, while leaders move and things fail.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use enforcer_user::kafka::bulletins;
use enforcer_user::model::{BrokerId, Bulletin, ClusterStatus};
use rustix::process::Signal;

use crate::arena::Guard;
use crate::clock::{Seconds, now, pass, wait_for};
use crate::enforcer::{self, Enforcer};
use crate::fleet::{Fleet, IDS, led_by};
use crate::java::{Job, Jvm, Kind, Work};
use crate::{MB, wire};

pub const RATE: f64 = 3.0 * MB;
pub const USAGE_TOPIC: &str = "__kafka_enforcer_usage";
/// Kafka's own bytes around full batches of these records, which a class counts too.
const FRAMING: f64 = 1.013;

/// How many of the topic's 20 partitions each broker leads.
pub type Spread = [usize; 3];
pub const EVEN: Spread = [7, 7, 6];
pub const SKEWED: Spread = [18, 1, 1];
pub const ONE: Spread = [0, 20, 0];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contract {
    Limit,
    /// Beside a flood with a higher priority, so that it gets no more.
    Reservation,
}

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    DaemonKilled,
    ClockApart,
    TopicRefuses,
    TopicDeleted,
    BrokerCutOff,
}

impl Fault {
    pub const ALL: [Self; 5] = [
        Self::DaemonKilled,
        Self::ClockApart,
        Self::TopicRefuses,
        Self::TopicDeleted,
        Self::BrokerCutOff,
    ];
}

/// One producer that is flat out, with its records spread evenly over the partitions.
pub struct Tenant<'a> {
    fleet: &'a Fleet,
    jvm: &'a Jvm,
    name: String,
    classes: String,
    pub enforcers: Vec<Enforcer<'a>>,
    producer: Job<'a>,
    flood: Option<Job<'a>>,
}

fn leaders(spread: Spread) -> Vec<i32> {
    IDS.into_iter().zip(spread).flat_map(|(id, count)| vec![id; count]).collect()
}

impl<'a> Tenant<'a> {
    pub fn start(fleet: &'a Fleet, jvm: &'a Jvm, guard: Guard, contract: Contract) -> Result<Self> {
        let name = format!("{contract:?}-{}", guard == Guard::Quotas);
        let (flooder, replicas) =
            (format!("flood-{name}"), leaders(EVEN).into_iter().map(|id| led_by(id, 3)));
        fleet.create_topic(&name, &replicas.collect::<Vec<_>>(), false)?;
        let key = format!("{contract:?}").to_lowercase();
        let classes = format!(
            "[{{ name: tenant, match: {{ topic: {name} }}, scope: cluster, {key}: {{ produce: {RATE} }} }}, \
             {{ name: default, priority: 1 }}]"
        );
        let enforcers = match (guard, contract) {
            (Guard::Quotas, Contract::Limit) => {
                jvm.set_quota(&name, RATE / 3.0).map(|()| Vec::new())?
            }
            // Every broker takes in all of the tenant's records, as their leader or a follower.
            (Guard::Quotas, Contract::Reservation) => {
                jvm.set_quota(&flooder, 11.5 * MB - RATE).map(|()| Vec::new())?
            }
            _ => fleet.enforce(&classes)?,
        };
        let flood = (contract == Contract::Reservation).then(|| {
            fleet.create_topic(&flooder, &[1, 2, 3, 1, 2, 3].map(|id| led_by(id, 1)), false)?;
            jvm.run(&Work::new(&flooder, &flooder, 6, Kind::Bulk(None)))
        });
        let mut work = Work::new(&name, &name, 1, Kind::InTurn(20));
        work.settings["buffer.memory"] = (2 << 20).into();
        let (flood, mut producer) = (flood.transpose()?, jvm.run(&work)?);
        producer.wait_for_traffic()?;
        Ok(Self { fleet, jvm, name, classes, enforcers, producer, flood })
    }

    /// As a part of [`RATE`]. The producer must have gone on for a moment after `span`.
    pub fn rate(&mut self, span: &Range<Seconds>) -> Result<f64> {
        Ok(self.producer.update()?.mean(span) * FRAMING / RATE)
    }

    pub fn rate_over(&mut self, seconds: Seconds) -> Result<f64> {
        let span = pass(seconds);
        pass(0.5);
        self.rate(&span)
    }

    /// Gives the time at which the brokers had their new partitions.
    pub fn move_leaders(&self, spread: Spread) -> Result<Seconds> {
        self.fleet.move_leaders(&self.name, &leaders(spread)).map(|()| now())
    }

    /// As the first broker's daemon sees it.
    pub fn status(&self) -> Result<ClusterStatus> {
        self.enforcers[0].json(&["status", "--cluster"])
    }

    pub fn await_stale(&self, expected: &[i32]) -> Result<()> {
        wait_for(&format!("just {expected:?} to be stale"), 40.0, || {
            let brokers = self.status()?.brokers;
            let stale = brokers.iter().filter(|one| one.is_stale).map(|one| &one.id.0);
            Ok(brokers.len() == 3 && stale.eq(expected))
        })
    }

    fn start_third_daemon(&mut self, environment: &[(&str, &str)]) -> Result<()> {
        let node = self.fleet.node(3);
        let mut run = enforcer::command(node, &["run"])?;
        run.arg("--config").arg(enforcer::save(node, &self.fleet.config(3, &self.classes))?);
        self.enforcers.push(Enforcer::watch(node, run.envs(environment.iter().copied()))?);
        Ok(())
    }

    /// Returns once the daemons have noticed.
    pub fn cause(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::DaemonKilled => {
                self.enforcers.remove(2).end(Signal::KILL)?;
                self.await_stale(&[3])
            }
            Fault::ClockApart => {
                let library = self.fleet.node(3).broker.run("faketime now printenv LD_PRELOAD")?;
                self.enforcers.remove(2).end(Signal::USR2)?;
                self.start_third_daemon(&[
                    ("LD_PRELOAD", library.trim()),
                    ("FAKETIME", "+10y"),
                    ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
                ])?;
                let year =
                    |nth: usize| self.enforcers[nth].process.log().get(..4).map(String::from);
                ensure!(year(2) > year(0), "its clock is not ahead");
                Ok(())
            }
            Fault::TopicRefuses => {
                self.fleet.configure(USAGE_TOPIC, "max.message.bytes", Some("1"))?;
                self.await_stale(&IDS)
            }
            Fault::TopicDeleted => self.jvm.delete_topic(USAGE_TOPIC),
            Fault::BrokerCutOff => {
                self.fleet.cut_off(3, true)?;
                self.fleet.await_brokers(2)?;
                // A request that was under way holds its records until it times out.
                let start = now();
                wait_for("the producer to go on", 60.0, || {
                    Ok(now() > start + 2.0 && self.rate(&(now() - 2.0..now() - 0.5))? > 0.3)
                })
            }
        }
    }

    /// Removes the cause, and waits for the daemons to heal by themselves.
    pub fn mend(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::DaemonKilled => self.start_third_daemon(&[])?,
            Fault::TopicRefuses => self.fleet.configure(USAGE_TOPIC, "max.message.bytes", None)?,
            Fault::BrokerCutOff => self.fleet.cut_off(3, false)?,
            Fault::ClockApart | Fault::TopicDeleted => {}
        }
        self.await_stale(&[])
    }

    /// Writes a record that is no bulletin, and one from long ago. Each daemon must count both.
    pub fn litter(&self) -> Result<()> {
        let counts = |one: &Enforcer| -> Result<_> {
            let troubles = one.status()?.health.troubles;
            Ok(["malformed", "stale"].map(|kind| troubles[&format!("{kind}_usage_records")]))
        };
        let before = self.enforcers.iter().map(counts).collect::<Result<Vec<_>>>()?;
        let (interval, configuration, demands) = Default::default();
        let old = Bulletin { broker: BrokerId(2), position: 0, interval, configuration, demands };
        let leader = self.fleet.partitions(USAGE_TOPIC)?.first().context("no topic")?.leader_id.0;
        for value in [&b"KE\x01 is not all"[..], &bulletins::encode(&old)] {
            let answer =
                self.fleet.client(leader)?.ask(12, &wire::produce(&[(USAGE_TOPIC, value)]))?;
            ensure!(wire::is_accepted(&answer), "{answer:?}");
        }
        self.enforcers.iter().zip(before).try_for_each(|(one, [malformed, stale])| {
            wait_for("both to be counted", 10.0, || Ok(counts(one)? == [malformed + 1, stale + 1]))
        })
    }

    /// Gives the number of records that have failed.
    pub fn finish(mut self) -> Result<u64> {
        let mut failures = 0;
        for job in self.flood.iter_mut().chain([&mut self.producer]) {
            job.update()?;
            failures += job.failures();
            job.stop()?;
        }
        self.enforcers.into_iter().try_for_each(Enforcer::stop)?;
        Ok(failures)
    }
}
