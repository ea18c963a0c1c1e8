//! Contests between two tenants of a real broker: `pay`, which reserves 20 MB/s, and `etl`, which
//! reserves nothing and floods.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use enforcer_user::model::Direction;

use crate::broker::{Broker, Setup};
use crate::clock::{Seconds, now, pass, wait_for};
use crate::enforcer::{self, Enforcer};
use crate::java::{BULK_RECORD, Job, Jvm, Kind, Work};
use crate::lab::{BROKER_V4, Lab, Link};
use crate::namespace::Namespace;
use crate::samples::{Sample, Samples};
use crate::security::Security;
use crate::{MB, pki};

pub const RESERVATION: f64 = 20.0 * MB;
/// What is left of the link beside the reservation.
pub const QUOTA: f64 = 27.0 * MB;
pub const LIMIT: f64 = 10.0 * MB;
pub const LIGHT_RATE: f64 = 2.0 * MB;
pub const HEAVY_RATE: f64 = 18.0 * MB;
const FLOODERS: u32 = 8;
const MAX_FLOODERS: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    None,
    Quotas,
    /// With the tenants matched by this key.
    Enforcer(&'static str),
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => f.write_str("no guard"),
            Self::Quotas => f.write_str("Kafka's quotas"),
            Self::Enforcer(key) => write!(f, "enforcer, by {key}"),
        }
    }
}

/// The classes of a contest. `pay` and `etl` add to each one's settings.
pub fn classes(key: &str, pay: &str, etl: &str) -> String {
    format!(
        "\n  - {{ name: pay, match: {{ {key}: \"pay-*\" }}, reservation: 20 MB/s{pay} }}\
         \n  - {{ name: etl, match: {{ {key}: \"etl-*\" }}{etl} }}"
    )
}

/// How long a contest lets its flood settle, and then measures.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub settle: Seconds,
    pub measure: Seconds,
}

pub struct Arena {
    /// Each tenant has a JVM of its own, so that the flood's work is not in pay's latency.
    pub pay: Jvm,
    pub etl: Jvm,
    _broker: Broker,
    pub lab: Lab,
    pub timing: Timing,
    /// How the tenants log in, if they do.
    pub security: Option<Security>,
    rounds: Cell<u32>,
    faults: RefCell<Vec<String>>,
    read_back: Cell<u64>,
}

impl Arena {
    pub fn new(link: Link, timing: Timing) -> Result<Self> {
        Self::around(Setup::default(), link, timing)
    }

    pub fn around(setup: Setup, link: Link, timing: Timing) -> Result<Self> {
        let lab = Lab::new(link)?;
        if setup.tls {
            pki::make(&lab)?;
        }
        let jvm = |name| Jvm::compiling(&lab, name, setup.optimised);
        let (pay, etl) = (jvm("pay")?, jvm("etl")?);
        let broker = Broker::start(&lab, setup)?;
        Ok(Self {
            pay,
            etl,
            _broker: broker,
            lab,
            timing,
            security: None,
            rounds: Cell::new(0),
            faults: RefCell::default(),
            read_back: Cell::new(0),
        })
    }

    /// Writes the topics that catch-up consumers read, each `bytes` long.
    pub fn fill_backlogs(&self, bytes: f64) -> Result<()> {
        for (jvm, topic) in [(&self.etl, "etl-backlog"), (&self.pay, "pay-backlog")] {
            jvm.create_topic(topic, 1, true)?;
            let kind = Kind::Bulk(Some(bytes as u32 / BULK_RECORD));
            jvm.run(&Work::new("filler", topic, 1, kind))?.wait_until_done()?;
        }
        Ok(())
    }

    /// Every client error, retry, reset and lost record since the last call.
    pub fn take_faults(&self) -> Vec<String> {
        self.faults.take()
    }

    pub fn records_read_back(&self) -> u64 {
        self.read_back.get()
    }

    /// `pay` and `etl` are as for [`classes`], and `quota` caps etl under Kafka's quotas.
    pub fn round(&self, guard: Guard, pay: &str, etl: &str, quota: f64) -> Result<Round<'_>> {
        // The broker holds a throttled connection long after its client has gone, then resets it.
        let open = format!("ss -Htn ! dst {BROKER_V4} ! dst 127.0.0.1");
        wait_for("the last round's connections to end", 60.0, || {
            Ok(self.lab.broker.run(&open)?.is_empty())
        })?;
        // New names each round, since a quota remembers its client's past.
        self.rounds.set(self.rounds.get() + 1);
        let [pay_name, etl_name] =
            ["pay", "etl"].map(|tenant| format!("{tenant}-{}", self.rounds.get()));
        self.pay.create_topic(&pay_name, FLOODERS, true)?;
        self.etl.create_topic(&etl_name, FLOODERS, false)?;
        let enforcer = match guard {
            Guard::None => None,
            Guard::Quotas => self.etl.set_quota(&etl_name, quota).map(|()| None)?,
            Guard::Enforcer(key) => {
                let config = enforcer::config(&self.lab, &classes(key, pay, etl))?;
                Some(match self.security {
                    None => Enforcer::with_config(&self.lab, &config)?,
                    Some(_) => Enforcer::with_config(&self.lab, &enforcer::with_tls(&config))?
                        .await_agent()?,
                })
            }
        };
        Ok(Round { arena: self, pay: pay_name, etl: etl_name, enforcer, resets: self.resets()? })
    }

    fn resets(&self) -> Result<u64> {
        Ok(self.lab.clients.counter("Tcp", "EstabResets")?
            + self.lab.broker.counter("Tcp", "EstabResets")?)
    }

    /// pay's latency beside a flood: to the acknowledgement, or for `Fetch` to a consumer.
    pub fn latency(&self, guard: Guard, direction: Direction, quantile: f64) -> Result<Seconds> {
        let round = self.round(guard, "", "", QUOTA)?;
        let mut producer = round.paced(LIGHT_RATE)?;
        let consume = Work { kind: Kind::Consume(round.pay.clone()), ..round.work(&round.pay, 1) };
        let mut consumer =
            (direction == Direction::Fetch).then(|| self.pay.run(&consume)).transpose()?;
        consumer.as_mut().unwrap_or(&mut producer).wait_for_traffic()?;
        let mut flood = round.flood(direction)?;
        let span = self.measure();
        round.finish(&mut producer, consumer.iter_mut().chain([&mut flood]))?;
        Ok(consumer.unwrap_or(producer).samples.latency(&span, quantile))
    }

    /// How much of its rate a new pay producer gets in a running flood: in its first second, and overall.
    pub fn reservation(&self, guard: Guard) -> Result<[f64; 2]> {
        let round = self.round(guard, "", "", QUOTA)?;
        let mut flood = round.flood(Direction::Produce)?;
        pass(self.timing.settle);
        let mut producer = round.paced(HEAVY_RATE)?;
        pass(self.timing.measure + 0.1);
        round.finish(&mut producer, [&mut flood])?;
        let start = producer.started();
        Ok([1.0, self.timing.measure]
            .map(|seconds| producer.samples.arrivals(&(start..start + seconds)) / HEAVY_RATE))
    }

    /// etl's bytes a second when it is alone.
    pub fn borrowing(&self, guard: Guard, direction: Direction) -> Result<f64> {
        let round = self.round(guard, "", "", QUOTA)?;
        let mut flood = round.flood(direction)?;
        let span = self.measure();
        round.end([&mut flood])?;
        Ok(flood.samples.mean(&span))
    }

    /// How etl keeps to a limit.
    pub fn limit(&self, guard: Guard, direction: Direction) -> Result<Limited> {
        let round = self.round(guard, "", ", limit: 10 MB/s", LIMIT)?;
        let (clients, done) = (&self.lab.clients, AtomicBool::new(false));
        let (flood, received) = std::thread::scope(|scope| {
            let received = scope.spawn(|| record_receipts(clients, &done));
            let flood = round.flood(direction).map(|flood| (flood, self.measure().end));
            done.store(true, Relaxed);
            (flood, received.join().expect("it does not panic"))
        });
        let ((mut flood, end), received) = (flood?, received?);
        round.end([&mut flood])?;
        let start = flood.samples.0[0].at;
        // A consumer hands its records over only once a whole response is in, and drops the part
        // of a batch that ends it. What it receives is therefore counted below it.
        let bytes = if direction == Direction::Produce { &flood.samples } else { &received };
        Ok(Limited {
            mean: bytes.mean(&(start + 1.0..end)) / LIMIT,
            worst_second: bytes.worst_second(&(0.0..end)) / LIMIT,
            worst_second_of_records: flood.samples.worst_second(&(0.0..end)) / LIMIT,
        })
    }

    /// With both flooding and pay weighing three times as much: etl's rate, and pay's above its reservation.
    pub fn weight(&self, guard: Guard, direction: Direction) -> Result<[f64; 2]> {
        let round = self.round(guard, ", weight: 3", "", QUOTA)?;
        let (mut etl, mut pay) =
            (round.flood(direction)?, round.flood_of(&self.pay, &round.pay, direction, FLOODERS)?);
        let span = self.measure();
        match direction {
            Direction::Produce => round.finish(&mut pay, [&mut etl])?,
            Direction::Fetch => round.end([&mut pay, &mut etl])?,
        }
        Ok([etl.samples.mean(&span), pay.samples.mean(&span) - RESERVATION])
    }

    /// With no classes: the rates of pay on one connection, and of etl on 32.
    pub fn applications(&self, direction: Direction) -> Result<[f64; 2]> {
        let mut round = self.round(Guard::None, "", "", QUOTA)?;
        let wide = format!("{}-wide", round.etl);
        self.etl.create_topic(&wide, MAX_FLOODERS, false)?;
        // So many partitions take a moment to get their leader, and producers would retry.
        pass(2.0);
        round.enforcer = Some(Enforcer::start(&self.lab, "[]")?);
        let mut etl = round.flood_of(&self.etl, &wide, direction, MAX_FLOODERS)?;
        let mut pay = round.flood_of(&self.pay, &round.pay, direction, 1)?;
        let span = self.measure();
        round.end([&mut pay, &mut etl])?;
        Ok([pay.samples.mean(&span), etl.samples.mean(&span)])
    }

    /// A short flood beside pay, into a topic that keeps everything so that all can be read back.
    pub fn retained_flood(&self, guard: Guard) -> Result<()> {
        let round = self.round(guard, "", "", QUOTA)?;
        let topic = format!("{}-kept", round.etl);
        self.etl.create_topic(&topic, FLOODERS, true)?;
        let mut producer = round.paced(HEAVY_RATE)?;
        let mut flood =
            self.etl.run(&Work { topic: topic.clone(), ..round.work(&round.etl, FLOODERS) })?;
        pass(self.timing.settle);
        round.finish(&mut producer, [&mut flood])?;
        self.verify(&flood)?;
        self.etl.delete_topic(&topic)
    }

    /// Waits out a contest, and gives the span to measure. It runs on a little, for the responses
    /// that are in transit at the span's end.
    fn measure(&self) -> Range<Seconds> {
        let start = now() + self.timing.settle;
        pass(self.timing.settle + self.timing.measure + 1.5);
        start..start + self.timing.measure
    }

    fn verify(&self, producers: &Job) -> Result<()> {
        let read_back = producers.read_back()?;
        self.read_back.set(self.read_back.get() + read_back.acknowledged);
        if read_back.missing > 0 || read_back.acknowledged == 0 {
            self.faults.borrow_mut().push(format!("{read_back:?}"));
        }
        Ok(())
    }
}

/// Multiples of the limit: of records acknowledged to producers, or of bytes that consumers receive.
pub struct Limited {
    /// After the first second.
    pub mean: f64,
    pub worst_second: f64,
    /// As the application sees them.
    pub worst_second_of_records: f64,
}

/// Samples the TCP payload that arrives in `namespace` over IPv4, until `done`.
fn record_receipts(namespace: &Namespace, done: &AtomicBool) -> Result<Samples> {
    const HEADERS: u64 = 52;
    let total = || {
        anyhow::Ok(
            namespace
                .counter("IpExt", "InOctets")?
                .saturating_sub(HEADERS * namespace.counter("Ip", "InReceives")?),
        )
    };
    let (mut samples, mut before) = (Samples::default(), total()?);
    while !done.load(Relaxed) {
        pass(0.02);
        let bytes = total()?.saturating_sub(before);
        samples.0.push(Sample { at: now(), client: 0, bytes, latency: 0.0 });
        before += bytes;
    }
    Ok(samples)
}

/// One contest under one guard. `pay` and `etl` name each tenant's client id, topic and groups.
pub struct Round<'a> {
    arena: &'a Arena,
    pub pay: String,
    pub etl: String,
    pub enforcer: Option<Enforcer<'a>>,
    resets: u64,
}

impl<'a> Round<'a> {
    fn work(&self, tenant: &str, clients: u32) -> Work {
        let work = Work::new(tenant, tenant, clients, Kind::Bulk(None));
        match self.arena.security {
            Some(security) => work.secured(&self.arena.lab, security),
            None => work,
        }
    }

    pub fn paced(&self, rate: f64) -> Result<Job<'a>> {
        self.arena.pay.run(&Work { kind: Kind::Paced(rate), ..self.work(&self.pay, 1) })
    }

    /// Starts etl's flood, and waits for its first bytes.
    pub fn flood(&self, direction: Direction) -> Result<Job<'a>> {
        self.flood_of(&self.arena.etl, &self.etl, direction, FLOODERS)
    }

    fn flood_of(
        &self,
        jvm: &'a Jvm,
        tenant: &str,
        direction: Direction,
        clients: u32,
    ) -> Result<Job<'a>> {
        let mut work = self.work(tenant, clients);
        if direction == Direction::Fetch {
            (work.topic, work.kind) =
                (format!("{}-backlog", &tenant[..3]), Kind::Consume(tenant.into()));
        }
        let mut job = jvm.run(&work)?;
        job.wait_for_traffic()?;
        Ok(job)
    }

    /// Collects the jobs' samples and faults, and stops them and the guard.
    fn stop<'j>(&mut self, jobs: impl IntoIterator<Item = &'j mut Job<'a>>) -> Result<()>
    where
        'a: 'j,
    {
        let (arena, mut jobs) = (self.arena, Vec::from_iter(jobs));
        let resets = arena.resets()? - self.resets;
        arena
            .faults
            .borrow_mut()
            .extend((resets > 0).then(|| format!("{resets} resets in the round of {}", self.pay)));
        for job in &mut jobs {
            job.update()?;
            arena.faults.borrow_mut().extend(job.faults());
        }
        jobs.iter().try_for_each(|job| job.stop())?;
        self.enforcer.take().map_or(Ok(()), Enforcer::stop)
    }

    fn delete_topics(self) -> Result<()> {
        self.arena.pay.delete_topic(&self.pay)?;
        self.arena.etl.delete_topic(&self.etl)
    }

    pub fn end<'j>(mut self, jobs: impl IntoIterator<Item = &'j mut Job<'a>>) -> Result<()>
    where
        'a: 'j,
    {
        self.stop(jobs)?;
        self.delete_topics()
    }

    /// Ends the round, and reads back all that `pay` had acknowledged.
    pub fn finish<'j>(
        mut self,
        pay: &'j mut Job<'a>,
        others: impl IntoIterator<Item = &'j mut Job<'a>>,
    ) -> Result<()>
    where
        'a: 'j,
    {
        let mut jobs = Vec::from_iter(others);
        self.stop(jobs.iter_mut().map(|job| &mut **job).chain([&mut *pay]))?;
        self.arena.verify(pay)?;
        self.delete_topics()
    }
}
