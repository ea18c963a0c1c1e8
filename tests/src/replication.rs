//! A reserved `acks=all` producer, beside an `acks=1` flood and readers of a backlog.

use std::collections::HashMap;

use anyhow::Result;

use crate::MB;
use crate::arena::Guard;
use crate::clock::{Seconds, now, pass, wait_for};
use crate::enforcer::Enforcer;
use crate::fleet::{Fleet, IDS, led_by};
use crate::java::{BULK_RECORD, Jvm, Kind, Work};

/// What `pay` produces to each broker.
const PAY_RATE: f64 = 0.3 * MB;
pub const CLASSES: &str =
    "[{ name: pay, match: { topic: 'pay-*' }, reservation: { produce: 400 kB/s } }]";
/// For each broker. Three floods and their copies, and one's readers, just fit on a link.
const QUOTAS: (f64, f64) = (3.4 * MB, 4.0 * MB);
const BACKLOG: f64 = 60.0 * MB;
/// What each new replica has to fetch. It takes longer than a follower may lag.
const TO_CATCH_UP: f64 = 300.0 * MB;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// The flood goes to all brokers.
    Flood,
    /// All of it goes to one, whose way in it could not even half fill.
    OneLeader,
    /// A topic goes from two replicas to three.
    Reassignment,
    /// The third broker is back, and far behind.
    Restart,
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Of what `pay` offers.
    pub rate: f64,
    pub p99: Seconds,
    /// In bytes a second.
    pub flood: f64,
    pub readers: f64,
    /// Each time that a replica left an in-sync set.
    pub departures: Vec<String>,
    /// Of partitions' leaders, and of the controller.
    pub elections: i32,
    /// How long the new or restarted replicas took.
    pub caught_up: Option<Seconds>,
    pub faults: Vec<String>,
}

pub struct Replicas<'a> {
    fleet: &'a Fleet,
    pay: Jvm,
    etl: Jvm,
    rounds: u32,
}

impl<'a> Replicas<'a> {
    pub fn new(fleet: &'a Fleet) -> Result<Self> {
        let stage = Self { fleet, pay: fleet.jvm("pay")?, etl: fleet.jvm("etl")?, rounds: 0 };
        fleet.create_topic("backlog", &IDS.map(|id| led_by(id, 1)), true)?;
        stage.fill("backlog", 3, BACKLOG).map(|()| stage)
    }

    fn fill(&self, topic: &str, partitions: u32, bytes: f64) -> Result<()> {
        let work =
            Work::new("filler", topic, partitions, Kind::Bulk(Some(bytes as u32 / BULK_RECORD)));
        self.fleet.unthrottled(|| self.etl.run(&work)?.wait_until_done())
    }

    pub fn run(&mut self, guard: Guard, event: Event, seconds: Seconds) -> Result<Outcome> {
        self.rounds += 1;
        let [pay, flood, readers, large] =
            ["pay", "flood", "readers", "large"].map(|name| format!("{name}-{}", self.rounds));
        let fleet = self.fleet;
        let leaders = |count| match event {
            Event::Restart => [1, 2].into_iter().cycle().take(count).collect::<Vec<_>>(),
            _ => IDS.into_iter().cycle().take(count).collect(),
        };
        let replicas = |leaders: Vec<i32>, count| -> Vec<_> {
            leaders.into_iter().map(|id| led_by(id, count)).collect()
        };
        let flooded = if event == Event::OneLeader { vec![1; 6] } else { leaders(6) };
        fleet.create_topic(&flood, &replicas(flooded, 3), false)?;
        let paid = leaders(if event == Event::Restart { 2 } else { 3 });
        let payers = paid.len() as u32;
        fleet.create_topic(&pay, &replicas(paid, 3), true)?;
        if event == Event::Reassignment {
            fleet.create_topic(&large, &replicas(leaders(3), 2), true)?;
            self.fill(&large, 3, TO_CATCH_UP)?;
        } else if event == Event::Restart {
            fleet.create_topic(&large, &replicas(leaders(2), 3), true)?;
            fleet.kill(3)?;
            self.fill(&large, 2, TO_CATCH_UP / 2.0)?;
        }
        let enforcers = match guard {
            Guard::Strimzi => anyhow::bail!("these brokers have no plugin"),
            Guard::None => Vec::new(),
            Guard::Quotas => {
                self.etl.set_quota(&flood, QUOTAS.0)?;
                self.etl.set_quota(&readers, QUOTAS.1).map(|()| Vec::new())?
            }
            Guard::Enforcer(_) => fleet.enforce(CLASSES)?,
        };

        let paced = Work::new(&pay, &pay, payers, Kind::Paced(PAY_RATE));
        let mut producer = self.pay.run(&paced)?;
        producer.wait_for_traffic()?;
        pass(2.0);
        let mut work = Work::new(&flood, &flood, 6, Kind::Bulk(None));
        (work.settings["acks"], work.settings["enable.idempotence"]) = (1.into(), false.into());
        let mut flooders = self.etl.run(&work)?;
        let read = |nth: usize| {
            self.etl.run(&Work::new(
                &readers,
                "backlog",
                3,
                Kind::Consume(format!("{readers}-{nth}")),
            ))
        };
        let mut reading = vec![read(0)?];
        match event {
            Event::Reassignment => fleet.reassign(&large, &replicas(leaders(3), 3))?,
            Event::Restart => fleet.start(&[3])?,
            Event::Flood | Event::OneLeader => {}
        }

        let (span, mut outcome) = (now()..now() + seconds, Outcome::default());
        let (mut known, controller_epoch) = (HashMap::new(), fleet.controller_epoch()?);
        while now() < span.end {
            pass(0.2);
            for (topic, new) in fleet.all_partitions()? {
                let name = format!("{topic}/{}", new.partition_index);
                let Some(old) = known.insert(name.clone(), new.clone()) else { continue };
                let left = old.isr_nodes.iter().filter(|id| !new.isr_nodes.contains(id));
                outcome.departures.extend(left.map(|id| format!("{} left {name}", id.0)));
                outcome.elections += i32::from(old.leader_id != new.leader_id);
            }
            let is_behind = known.values().any(|one| one.isr_nodes.len() < one.replica_nodes.len());
            if matches!(event, Event::Reassignment | Event::Restart)
                && !is_behind
                && now() > span.start + 2.0
            {
                outcome.caught_up.get_or_insert(now() - span.start);
            }
            // Readers that near the end are replaced by new ones.
            let current = reading.last_mut().expect("there is one");
            if current.update()?.0.len() as f64 * f64::from(BULK_RECORD) > 7.0 * BACKLOG {
                current.stop()?;
                reading.push(read(reading.len())?);
            }
        }
        outcome.elections += fleet.controller_epoch()? - controller_epoch;
        outcome.rate = producer.update()?.arrivals(&span) / (f64::from(payers) * PAY_RATE);
        outcome.p99 = producer.samples.latency(&span, 0.99);
        outcome.flood = flooders.update()?.arrivals(&span);
        outcome.readers = reading.iter().map(|job| job.samples.arrivals(&span)).sum();
        for job in reading.iter().chain([&producer, &flooders]) {
            outcome.faults.extend((job.failures() > 0).then(|| job.faults()).into_iter().flatten());
            job.stop()?;
        }
        enforcers.into_iter().try_for_each(Enforcer::stop)?;
        fleet.unthrottled(|| wait_for("all replicas to catch up", 120.0, || fleet.is_in_sync()))?;
        let had_large = matches!(event, Event::Reassignment | Event::Restart);
        for topic in [pay, flood].into_iter().chain(had_large.then_some(large)) {
            self.etl.delete_topic(&topic)?;
        }
        Ok(outcome)
    }
}
