//! A flood into a small volume.

use anyhow::{Result, ensure};
use kafka_protocol::messages::MetadataRequest;
use rustix::mount::{MountFlags, mount};

use crate::MB;
use crate::broker::{Broker, LOG_DIR, PORT_V4};
use crate::clock::{Seconds, now, pass, wait_for};
use crate::java::{BULK_RECORD, Jvm, Kind, Work};
use crate::lab::Lab;
use crate::wire::RawClient;

pub const PROTECT: &str = "protect: { disk_free: { slow: 15%, stop: 5% } }\n";
pub const CLASSES: &str = "[{ name: pay, match: { client_id: pay }, reservation: 5 MB/s }]";
const BACKLOG: f64 = 40.0 * MB;

#[derive(Debug, Default)]
pub struct Outcome {
    /// Of the volume.
    pub least_free: f64,
    pub is_broker_up: bool,
    /// While it was full: what producers got in, and how long it took to read the backlog and to get metadata.
    pub produced: f64,
    pub reading: Option<Seconds>,
    pub metadata: Option<Seconds>,
    /// From when space was freed.
    pub resumed: Option<Seconds>,
}

/// Before the broker starts.
pub fn mount_volume(lab: &Lab, megabytes: u32) -> Result<()> {
    std::fs::create_dir_all(lab.path(LOG_DIR))?;
    let options = std::ffi::CString::new(format!("size={megabytes}000000"))?;
    Ok(mount("volume", lab.path(LOG_DIR), "tmpfs", MountFlags::empty(), &*options)?)
}

fn free(lab: &Lab) -> Result<f64> {
    let volume = rustix::fs::statvfs(lab.path(LOG_DIR))?;
    Ok(volume.f_bavail as f64 / volume.f_blocks as f64)
}

/// Once under 6% is free, it watches for `seconds`, and then deletes the backlog.
pub fn fill(lab: &Lab, broker: &mut Broker, jvm: &Jvm, seconds: Seconds) -> Result<Outcome> {
    jvm.create_topic("backlog", 1, true)?;
    jvm.create_topic("filling", 4, true)?;
    jvm.run(&Work::new("filler", "backlog", 1, Kind::Bulk(Some(BACKLOG as u32 / BULK_RECORD))))?
        .wait_until_done()?;
    let mut pay = jvm.run(&Work::new("pay", "filling", 1, Kind::Paced(4.0 * MB)))?;
    let mut flood = jvm.run(&Work::new("etl", "filling", 4, Kind::Bulk(None)))?;
    let mut outcome = Outcome { least_free: 1.0, ..Outcome::default() };
    let mut is_under = |part: f64| {
        outcome.least_free = outcome.least_free.min(free(lab)?);
        Ok(outcome.least_free < part)
    };
    wait_for("the volume to fill", 90.0, || is_under(0.055))?;
    let start = now();
    wait_for("the end of the watch", 2.0 * seconds, || {
        is_under(0.0).map(|_| now() > start + seconds)
    })?;
    outcome.is_broker_up = broker.is_running();
    if !outcome.is_broker_up {
        return Ok(outcome);
    }
    let span = now() - seconds / 3.0..now();
    outcome.produced = pay.update()?.arrivals(&span) + flood.update()?.arrivals(&span);

    let start = now();
    RawClient::connect(lab, PORT_V4, "etl")?.ask(12, &MetadataRequest::default())?;
    outcome.metadata = Some(now() - start);
    let mut reader = jvm.run(&Work::new("etl", "backlog", 1, Kind::Consume("readers".into())))?;
    let is_read = wait_for("the backlog", 20.0, || {
        Ok(reader.update()?.0.iter().map(|one| one.bytes as f64).sum::<f64>() > 0.99 * BACKLOG)
    });
    outcome.reading = is_read.ok().map(|()| now() - start);
    reader.stop()?;
    outcome.least_free = outcome.least_free.min(free(lab)?);

    jvm.delete_topic("backlog")?;
    wait_for("space", 30.0, || Ok(free(lab)? > 0.07))?;
    let freed = now();
    let resumed = wait_for("producers", 60.0, || {
        Ok(pay.update()?.0.last().is_some_and(|one| one.at > freed))
    });
    outcome.resumed = resumed.ok().map(|()| now() - freed);
    pass(0.2);
    ensure!(outcome.resumed.is_none() || broker.is_running(), "the broker has died");
    [pay, flood].iter().try_for_each(|job| job.stop()).map(|()| outcome)
}
