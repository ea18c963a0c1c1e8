//! Reloads, kills and damage, while a real broker is under load.
//!
//! Kafka's clients show that nothing fails. Plain streams beside them, whose bytes can be counted
//! at any instant, show what a reservation and a limit do meanwhile.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Result, ensure};
use enforcer_user::model::Direction;
use fastrand::Rng;
use rustix::process::Signal;

use crate::MB;
use crate::broker::{Broker, PORT_V6, Setup};
use crate::clock::{Seconds, now, pass, wait_for};
use crate::damage::{Damage, inventory};
use crate::enforcer::{self, Enforcer};
use crate::java::{Job, Jvm, Kind, Work};
use crate::lab::{self, BROKER_V4, Lab};
use crate::streams::Streams;

const RESERVATION: f64 = 10.0 * MB;
const LIMIT: f64 = 3.0 * MB;
/// A reload changes one class's limit from either to the other.
const DIAL: [f64; 2] = [1.0 * MB, 3.0 * MB];
/// The largest aggregate.
const PACKET: f64 = 65_536.0;
/// The sources of the streams that have the reservation, the limit and the dial.
const SOURCES: [u8; 3] = [10, 11, 12];

/// A tree in which a class may be at the top, below a parent or, for Kafka's flood, missing.
fn classes(rng: &mut Rng, dial: f64) -> String {
    let [reserved, limited, dialled] =
        SOURCES.map(|host| format!("match: {{ source: 10.77.1.{host} }}"));
    let mut all = vec![
        // Last in line to borrow, so that it has its reservation and no more.
        format!("name: reserved, {reserved}, reservation: {RESERVATION}, priority: -1"),
        format!("name: dial, {dialled}, reservation: {dial}, limit: {dial}"),
        "name: pay, match: { user: pay }, reservation: 2 MB/s".into(),
    ];
    all.extend(
        rng.bool().then(|| format!("name: etl, match: {{ topic: etl }}, weight: {}", rng.u8(1..9))),
    );
    all.extend((0..rng.u8(0..20)).map(|n| format!("name: idle{n}, match: {{ topic: idle{n} }}")));
    rng.shuffle(&mut all);
    let placed = |(n, class)| match rng.u8(0..4) {
        0 => format!("{{ name: parent{n}, priority: -1, classes: [{{ {class} }}] }}"),
        _ => format!("{{ {class} }}"),
    };
    let moving = all.iter().enumerate().map(placed).collect::<Vec<_>>().join(", ");
    // This one stays, since a class that is new starts with a burst of its own.
    format!("[{moving}, {{ name: limited, {limited}, reservation: {LIMIT}, limit: {LIMIT} }}]")
}

/// Each stream's bytes so far, at each sampling: by source, and then by direction.
struct Trace(Vec<(Seconds, Vec<u64>)>);

impl Trace {
    fn bytes(&self, stream: usize, span: Range<Seconds>) -> (f64, Seconds) {
        let at = |time| &self.0[self.0.partition_point(|(at, _)| *at < time).min(self.0.len() - 1)];
        let ((start, before), (end, after)) = (at(span.start), at(span.end));
        ((after[stream] - before[stream]) as f64, end - start)
    }

    /// A source's rate in every second, in either direction, with `slack` more bytes.
    fn seconds(&self, source: usize, slack: f64) -> impl Iterator<Item = f64> {
        let end = self.0[self.0.len() - 1].0;
        let rates = move |(at, _): &(Seconds, _)| {
            [0, 1]
                .map(|way| self.bytes(2 * source + way, *at..at + 1.0))
                .map(|(bytes, time)| (bytes + slack) / time)
        };
        self.0.iter().filter(move |(at, _)| at + 1.0 < end).flat_map(rates)
    }

    fn longest_stall(&self) -> Seconds {
        let stalls = (0..2 * SOURCES.len()).flat_map(|stream| {
            self.0
                .chunk_by(move |a, b| a.1[stream] == b.1[stream])
                .map(|run| run[run.len() - 1].0 - run[0].0)
        });
        stalls.fold(0.0, f64::max)
    }

    fn contracts(&self) -> Contracts {
        Contracts {
            reservation: self.seconds(0, PACKET).fold(f64::INFINITY, f64::min) / RESERVATION,
            limit: self.seconds(1, -PACKET).fold(0.0, f64::max) / LIMIT,
        }
    }
}

/// The worst second, give or take a packet, over what the contract says.
#[derive(Clone, Copy, Debug)]
pub struct Contracts {
    pub reservation: f64,
    pub limit: f64,
}

#[derive(Debug)]
pub struct Reloads {
    pub contracts: Contracts,
    /// From the start of the command to its end.
    pub slowest: Seconds,
    /// Those after which the dial was not at its new limit from 100 ms on.
    pub late: usize,
}

pub struct Stage<'a> {
    lab: &'a Lab,
    jobs: Vec<Job<'a>>,
    streams: Vec<Streams>,
    enforcer: Option<Enforcer<'a>>,
    rng: Rng,
}

/// Runs `work` under load. Fails if any client then has had an error, or lacks a record.
/// Also gives the number of records that were read back.
pub fn under_load<T>(lab: &Lab, work: impl FnOnce(&mut Stage) -> Result<T>) -> Result<(T, u64)> {
    let (_broker, jvm) = (Broker::start(lab, Setup::default())?, Jvm::start(lab, "clients")?);
    jvm.create_topic("pay", 1, true)?;
    jvm.create_topic("etl", 2, false)?;
    let mut rng = Rng::with_seed(1);
    let enforcer = Some(Enforcer::start(lab, &classes(&mut rng, DIAL[0]))?);
    let mut stage = Stage { lab, jobs: Vec::new(), streams: Vec::new(), enforcer, rng };
    for work in [
        Work::new("pay", "pay", 1, Kind::Paced(MB)).logged_in("pay"),
        Work::new("ledger", "pay", 1, Kind::Consume("ledger".into())).logged_in("pay"),
        Work::new("etl", "etl", 2, Kind::Bulk(None)),
    ] {
        stage.jobs.push(jvm.run(&work)?);
    }
    stage.jobs.iter_mut().try_for_each(Job::wait_for_traffic)?;

    // Kafka has this port on IPv6 only.
    let start =
        |source, way, count| Streams::start(lab, source, (BROKER_V4, PORT_V6).into(), way, count);
    for (host, direction) in
        SOURCES.into_iter().flat_map(|host| Direction::BOTH.map(|way| (host, way)))
    {
        stage.streams.push(start(Some(lab.source(host)?), direction, 2)?);
    }
    let flood = start(None, Direction::Fetch, 4)?;
    pass(3.0);

    let outcome = work(&mut stage)?;
    drop((flood, stage.streams));
    for job in &mut stage.jobs {
        job.update()?;
        ensure!(
            job.faults().is_empty() && job.rebalances() <= 1,
            "{:?}, {} rebalances",
            job.faults(),
            job.rebalances()
        );
        job.stop()?;
    }
    let records = stage.jobs[0].read_back()?;
    ensure!(records.acknowledged > 0 && records.missing == 0, "{records:?}");
    Ok((outcome, records.acknowledged))
}

impl<'a> Stage<'a> {
    /// Samples the streams while `work` has the daemon.
    fn trace(
        &mut self,
        work: impl FnOnce(&'a Lab, Enforcer<'a>, &mut Rng) -> Result<Enforcer<'a>>,
    ) -> Result<Trace> {
        let (is_done, streams) = (AtomicBool::new(false), &self.streams);
        let sample = || {
            let mut samples = Vec::new();
            while !is_done.load(Relaxed) {
                samples.push((now(), streams.iter().map(Streams::received).collect()));
                pass(0.005);
            }
            Trace(samples)
        };
        std::thread::scope(|scope| {
            let sampler = scope.spawn(sample);
            let result =
                work(self.lab, self.enforcer.take().expect("it is put back"), &mut self.rng);
            is_done.store(true, Relaxed);
            self.enforcer = Some(result?);
            Ok(sampler.join().expect("no stream was reset or corrupted"))
        })
    }

    pub fn reloads(&mut self, count: usize) -> Result<Reloads> {
        const WATCHED: Range<Seconds> = 0.1..0.3;
        let (mut times, mut slowest) = (Vec::new(), 0.0f64);
        let trace = self.trace(|_, enforcer, rng| {
            for dial in DIAL.into_iter().cycle().skip(1).take(count) {
                let (classes, start) = (classes(rng, dial), now());
                enforcer.reload(&classes)?;
                slowest = slowest.max(now() - start);
                times.push((start, dial));
                pass(start + WATCHED.end + 0.02 - now());
            }
            Ok(enforcer)
        })?;
        let is_late = |(at, dial): &&(Seconds, f64)| {
            let sent =
                [4, 5].map(|stream| trace.bytes(stream, at + WATCHED.start..at + WATCHED.end));
            sent.iter()
                .any(|(bytes, time)| (bytes - dial * time).abs() > 0.1 * dial * time + PACKET)
        };
        Ok(Reloads {
            contracts: trace.contracts(),
            slowest,
            late: times.iter().filter(is_late).count(),
        })
    }

    /// Fails if the last daemon has lost a user, or has more of anything than the first.
    pub fn kills(&mut self, count: usize) -> Result<Contracts> {
        let trace = self.trace(|lab, mut enforcer, rng| {
            let first = classes(rng, DIAL[0]);
            enforcer.reload(&first)?;
            pass(1.5);
            let before = inventory(lab)?;
            for nth in 0..count {
                let config = enforcer::config(lab, &classes(rng, DIAL[0]))?;
                match nth % 3 {
                    0 => _ = pass(rng.f64() * 0.5),
                    // It has just been spawned, and takes about this long to start.
                    1 => _ = pass(rng.f64() * 0.6),
                    _ => {
                        enforcer = enforcer.ready()?;
                        enforcer::save(lab, &config)?;
                        enforcer.signal(Signal::HUP)?;
                        pass(rng.f64() * 0.015);
                    }
                }
                enforcer.end(Signal::KILL)?;
                // Now and then for longer than the kernel keeps what the daemon has tuned.
                pass(if nth % 10 == 1 { 3.0 } else { rng.f64() * 0.3 });
                if nth % 10 == 5 {
                    // Its maps now seem to be another release's.
                    let build = lab::pin("build-")?;
                    std::fs::rename(&build, build.with_file_name(format!("build-{nth}")))?;
                }
                enforcer = Enforcer::spawn(lab, &config)?;
                if nth % 3 == 2 {
                    enforcer = enforcer.ready()?;
                }
            }
            let enforcer = enforcer.ready()?;
            enforcer.reload(&first)?;
            let mut after = before;
            let is_clean = wait_for("nothing to be left over", 15.0, || {
                after = inventory(lab)?;
                Ok(after.iter().zip(before).all(|(after, before)| *after <= before))
            });
            ensure!(is_clean.is_ok(), "there were {before:?}, and are {after:?}");
            let all = enforcer.connections()?;
            let mut logged_in = all.iter().filter(|one| matches!(one.client_id.as_deref(), Some(id) if !id.starts_with("etl") && one.listener == crate::broker::PORT_SASL)).peekable();
            ensure!(logged_in.peek().is_some() && logged_in.all(|one| one.user.as_deref() == Some("pay") && one.class.ends_with("pay")), "{all:#?}");
            Ok(enforcer)
        })?;
        Ok(trace.contracts())
    }

    /// With the daemon dead: the longest that any stream stood still after each kind of damage.
    pub fn damage(&mut self) -> Result<Vec<(Damage, Seconds)>> {
        let mut stall = |damage: Damage| {
            let trace = self.trace(|lab, enforcer, rng| {
                enforcer.end(Signal::KILL)?;
                pass(rng.f64());
                damage.inflict(lab)?;
                pass(1.5);
                Enforcer::start(lab, &classes(rng, DIAL[0])).inspect(|_| _ = pass(0.5))
            })?;
            Ok((damage, trace.longest_stall()))
        };
        Damage::ALL.into_iter().map(&mut stall).collect()
    }
}
