//! A broker whose CPU or disk a cgroup of the lab's own holds down, so that its link is half idle.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::MB;
use crate::arena::Guard;
use crate::broker::{Broker, LOG_DIR, PORT_V4, Setup};
use crate::clock::{Seconds, now, pass};
use crate::enforcer::{self, Enforcer};
use crate::java::{Jvm, Kind, Work, short_retention};
use crate::lab::{Lab, Link};
use crate::wire::RawClient;

const CLASSES: &str = "[{ name: pay, match: { client_id: 'pay-*' }, reservation: 2 MB/s }]";
const PERIOD_MICROS: f64 = 100_000.0;
const DISK_SPEED: f64 = 24.0 * MB;
const SETTLE: Seconds = 5.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Cpu,
    Disk,
}

/// Of version 1, whose hierarchies are apart.
struct Cgroup(PathBuf);

impl Cgroup {
    fn around(controller: &str, pid: u32) -> Result<Self> {
        let dir = PathBuf::from(format!(
            "/sys/fs/cgroup/{controller}/kafka-enforcer-lab-{}",
            std::process::id()
        ));
        fs::create_dir(&dir).with_context(|| {
            format!("this machine has no `{controller}` hierarchy of cgroup v1")
        })?;
        let group = Self(dir);
        group.set("cgroup.procs", pid).map(|()| group)
    }

    fn set(&self, file: &str, value: impl ToString) -> Result<()> {
        fs::write(self.0.join(file), value.to_string())
            .with_context(|| format!("cannot set {file}"))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub p99: Seconds,
    /// In bytes a second: before the squeeze, during it, and the least and the most in any of its seconds.
    pub before: f64,
    pub flood: f64,
    pub seconds: (f64, f64),
    /// From the end of the squeeze to a half second at 90% of [`Squeeze::link`].
    pub regained: Option<Seconds>,
    pub faults: Vec<String>,
}

pub struct Squeeze {
    pay: Jvm,
    etl: Jvm,
    broker: Broker,
    cgroup: Cgroup,
    lab: Lab,
    resource: Resource,
    /// As the first round, which has no guard, finds them: the flood's rate, and the broker's cores.
    pub link: f64,
    cores: f64,
    rounds: u32,
}

impl Squeeze {
    pub fn new(resource: Resource) -> Result<Self> {
        let (link, setup, controller) = match resource {
            // Two cores can compress no more than this beside the clients. The lab's usual collector
            // would spend three periods' CPU every three seconds, whatever the load.
            Resource::Cpu => (
                Link { megabits: 200, ..Link::default() },
                Setup { stock_collector: true, ..Setup::default() },
                "cpu",
            ),
            Resource::Disk => (Link::default(), Setup::default(), "blkio"),
        };
        let (lab, mut properties) = (Lab::new(link)?, String::new());
        if resource == Resource::Disk {
            let (image, dir) = (lab.path("disk").display().to_string(), lab.path(LOG_DIR));
            fs::create_dir_all(&dir)?;
            lab.broker.run(&format!("mkfs.ext4 -q -O ^has_journal {image} 2G"))?;
            lab.broker.run(&format!("mount -o loop {image} {}", dir.display()))?;
            fs::remove_dir(dir.join("lost+found"))?;
            // Only what the broker flushes itself is charged to its cgroup.
            properties = format!(
                "log.flush.interval.messages=1\nmetadata.log.dir={}",
                lab.path("metadata").display()
            );
        }
        let (pay, etl) = (Jvm::start(&lab, "pay")?, Jvm::start(&lab, "etl")?);
        let broker = Broker::start_with(&lab, setup, &properties)?;
        let cgroup = Cgroup::around(controller, broker.pid())?;
        Ok(Self { pay, etl, broker, cgroup, lab, resource, link: 0.0, cores: 0.0, rounds: 0 })
    }

    fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.broker.pid()))?;
        stat.split(' ').skip(13).take(2).map(|ticks| Ok(ticks.parse::<f64>()? / 100.0)).sum()
    }

    fn hold(&self, is_held: bool) -> Result<()> {
        match self.resource {
            Resource::Cpu => self.cgroup.set(
                "cpu.cfs_quota_us",
                if is_held { (0.5 * self.cores * PERIOD_MICROS) as i64 } else { -1 },
            ),
            Resource::Disk => {
                let device = fs::metadata(self.lab.path(LOG_DIR))?.dev();
                let speed = if is_held { DISK_SPEED } else { 0.0 };
                self.cgroup.set(
                    "blkio.throttle.write_bps_device",
                    format!("{}:{} {speed}", libc::major(device), libc::minor(device)),
                )
            }
        }
    }

    /// Kafka's quota is what hindsight would choose: most of the CPU or the disk that is left.
    pub fn run(&mut self, guard: Guard, seconds: Seconds) -> Result<Outcome> {
        self.rounds += 1;
        let [pay, etl] = ["pay", "etl"].map(|name| format!("{name}-{}", self.rounds));
        self.pay.create_topic(&pay, 1, true)?;
        let mut settings = short_retention(32);
        if self.resource == Resource::Cpu {
            // A broker that only copies bytes needs so little CPU that its own housekeeping would be the squeeze.
            settings["compression.type"] = "gzip".into();
        }
        self.etl.create_topic_with(&etl, 8, settings)?;
        // The target is a few times what it takes while nothing holds it down.
        let (quota, target) = match self.resource {
            Resource::Cpu => (("request_percentage", 0.5 * self.cores * 100.0), "20ms"),
            Resource::Disk => (("producer_byte_rate", 0.85 * DISK_SPEED), "5ms"),
        };
        if guard == Guard::Quotas {
            RawClient::connect(&self.lab, PORT_V4, "lab")?.set_quota(
                ("client-id", &etl),
                quota.0,
                Some(quota.1),
            )?;
        }
        let config =
            enforcer::config(&self.lab, &format!("{CLASSES}\nprotect: {{ latency: {target} }}"))?;
        let enforcer = matches!(guard, Guard::Enforcer(_))
            .then(|| Enforcer::with_config(&self.lab, &config))
            .transpose()?;
        let mut paced = self.pay.run(&Work::new(&pay, &pay, 1, Kind::Paced(0.2 * MB)))?;
        let mut flood = self.etl.run(&Work::new(&etl, &etl, 8, Kind::Bulk(None)))?;
        pass(if self.rounds == 1 { 12.0 } else { 3.0 });
        let (cpu, open) = (self.cpu_seconds()?, pass(SETTLE));
        let before = flood.update()?.arrivals(&open);
        if self.rounds == 1 {
            (self.link, self.cores) = (before, (self.cpu_seconds()? - cpu) / SETTLE);
        }

        self.hold(true)?;
        pass(SETTLE);
        let span = pass(seconds);
        self.hold(false)?;
        let released = now();
        pass(8.0);
        let samples = flood.update()?;
        let rate = |from: Seconds, length: Seconds| samples.arrivals(&(from..from + length));
        let each_second =
            || (0..seconds as u32).map(|second| rate(span.start + f64::from(second), 1.0));
        let mut outcome = Outcome {
            p99: paced.update()?.latency(&span, 0.99),
            before,
            flood: samples.arrivals(&span),
            seconds: (
                each_second().fold(f64::INFINITY, f64::min),
                each_second().fold(0.0, f64::max),
            ),
            regained: (0..75)
                .map(|step| f64::from(step) / 10.0)
                .find(|after| rate(released + after, 0.5) >= 0.9 * self.link),
            faults: Vec::new(),
        };
        for job in [paced, flood] {
            outcome.faults.extend(job.faults());
            job.stop()?;
        }
        enforcer.map(Enforcer::stop).transpose()?;
        self.etl.delete_topic(&etl).map(|()| outcome)
    }
}
