//! Two tenants of a real broker, and the guards between them: `pay`, which reserves 20 MB/s, and
//! `etl`, which reserves nothing and floods.

use std::cell::{Cell, RefCell};
use std::fmt;

use anyhow::Result;
use enforcer_user::model::Direction;

use crate::broker::{Broker, PORT_V4, Setup};
use crate::clock::{Seconds, wait_for};
use crate::enforcer::{self, Enforcer};
use crate::java::{BULK_RECORD, Job, Jvm, Kind, Work};
use crate::lab::{BROKER_V4, Lab, Link};
use crate::security::Security;
use crate::{MB, pki};

pub const RESERVATION: f64 = 20.0 * MB;
/// What is left of the link beside the reservation.
pub const QUOTA: f64 = 27.0 * MB;
pub const FLOODERS: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Guard {
    None,
    Quotas,
    /// For an arena whose broker has the properties of [`strimzi`].
    Strimzi,
    /// With the tenants matched by this key.
    Enforcer(&'static str),
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::None => f.write_str("no guard"),
            Self::Quotas => f.write_str("Kafka's quotas"),
            Self::Strimzi => f.write_str("Strimzi's plugin"),
            Self::Enforcer(key) => write!(f, "enforcer, by {key}"),
        }
    }
}

/// A broker's properties for Strimzi's quotas plugin, with these of its `settings`.
pub fn strimzi_with(settings: &[(&str, &str)]) -> String {
    let broker = format!("{BROKER_V4}:{PORT_V4}");
    let line =
        |(key, value): &(&str, &str)| format!("client.quota.callback.static.{key}={value}\n");
    "client.quota.callback.class=io.strimzi.kafka.quotas.StaticQuotaCallback\n".to_owned()
        + &line(&("kafka.admin.bootstrap.servers", &broker))
        + &String::from_iter(settings.iter().map(line))
}

/// Those under which all but pay share `rate`.
pub fn strimzi(rate: f64) -> String {
    let rate = &rate.to_string();
    strimzi_with(&[
        ("produce", rate),
        ("fetch", rate),
        ("excluded.principal.name.list", "User:pay;User:ANONYMOUS"),
        ("storage.check-interval", "0"),
    ])
}

/// The classes of a contest. `pay` and `etl` add to each one's settings.
pub fn classes(key: &str, pay: &str, etl: &str) -> String {
    format!(
        "\n  - {{ name: pay, match: {{ {key}: \"pay*\" }}, reservation: 20 MB/s{pay} }}\
         \n  - {{ name: etl, match: {{ {key}: \"etl*\" }}{etl} }}"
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
        Self::around(Setup::default(), "", link, timing)
    }

    pub fn around(setup: Setup, properties: &str, link: Link, timing: Timing) -> Result<Self> {
        let lab = Lab::new(link)?;
        if setup.tls {
            pki::make(&lab)?;
        }
        // A real flood has cores of its own, and takes none from the broker or from pay.
        let jvm = |name, is_humble| Jvm::tuned(&lab, name, setup.optimised, is_humble);
        let (pay, etl) = (jvm("pay", false)?, jvm("etl", true)?);
        let broker = Broker::start_with(&lab, setup, properties)?;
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
            Guard::None | Guard::Strimzi => None,
            Guard::Quotas => self.etl.set_quota(&etl_name, quota).map(|()| None)?,
            Guard::Enforcer(key) => {
                let config = enforcer::config(&self.lab, &classes(key, pay, etl))?;
                Some(match self.security {
                    None | Some(Security::Sasl) => Enforcer::with_config(&self.lab, &config)?,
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

    pub(crate) fn verify(&self, producers: &Job) -> Result<()> {
        let read_back = producers.read_back()?;
        self.read_back.set(self.read_back.get() + read_back.acknowledged);
        if read_back.missing > 0 || read_back.acknowledged == 0 {
            self.faults.borrow_mut().push(format!("{read_back:?}"));
        }
        Ok(())
    }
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
    pub(crate) fn work(&self, tenant: &str, clients: u32) -> Work {
        let work = Work::new(tenant, tenant, clients, Kind::Bulk(None));
        match self.arena.security {
            Some(security) => work.secured(&self.arena.lab, security, &tenant[..3]),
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

    pub(crate) fn flood_of(
        &self,
        jvm: &'a Jvm,
        tenant: &str,
        direction: Direction,
        clients: u32,
    ) -> Result<Job<'a>> {
        let mut job = jvm.run(&self.flat_out(tenant, direction, clients))?;
        job.wait_for_traffic().map(|()| job)
    }

    /// Producers, or readers of the tenant's backlog.
    pub(crate) fn flat_out(&self, tenant: &str, direction: Direction, clients: u32) -> Work {
        let mut work = self.work(tenant, clients);
        if direction == Direction::Fetch {
            (work.topic, work.kind) =
                (format!("{}-backlog", &tenant[..3]), Kind::Consume(tenant.into()));
        }
        if clients > 4 * FLOODERS {
            // The usual buffers would not fit in the heap.
            work.settings["buffer.memory"] = (1 << 20).into();
            work.settings["max.partition.fetch.bytes"] = (256 << 10).into();
            // Nor could the cores bear so many groups, or SCRAM's hashing.
            work.settings["enable.auto.commit"] = false.into();
            work = work.with_plain_login();
        }
        work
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
