//! What holds without a daemon, and what the next one takes over.

use std::io::Write;
use std::os::unix::net::UnixDatagram;
use std::time::Duration;

use anyhow::Result;
use aya::maps::{HashMap, Map, MapData};
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::{pass, wait_for};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::lab::{self, BROKER_V4, Lab, Link};
use enforcer_lab::streams::{self, Streams, both_ways, wait_for_rates};
use enforcer_user::model::Direction;
use rustix::process::Signal;

const LIMITED: &str = "[{ name: a, match: { source: 10.77.1.2 }, limit: 2 MB/s }]";

fn detach(lab: &Lab) -> Result<bool> {
    Ok(enforcer::command(lab, &["detach"])?.output()?.status.success())
}

#[test]
fn limits_outlast_the_daemon_until_it_is_detached() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let (streams, before) = (both_ways(&lab, None)?, lab.broker_state()?);
    let file = enforcer::save(&lab, &enforcer::config(&lab, LIMITED)?)?;
    let mut counted = 0;
    for signal in [Signal::KILL, Signal::USR2, Signal::TERM] {
        let mut run = enforcer::command(&lab, &["run", "--keep-on-exit"])?;
        let enforcer = Enforcer::watch(&lab, run.arg("--config").arg(&file))?;
        assert!(enforcer.class("a")?.directions.fetch.bytes.total().0 >= counted);
        wait_for_rates(&streams, 1.5..2.5)?;
        counted = enforcer.class("a")?.directions.fetch.bytes.total().0;
        assert_eq!(enforcer.end(signal)?.success(), signal != Signal::KILL);
        pass(1.2);
        wait_for_rates(&streams, 1.5..2.5)?;
    }
    assert!(detach(&lab)?);
    assert_eq!(lab.broker_state()?, before);
    wait_for_rates(&streams, 10.0..50.0)?;

    Enforcer::start(&lab, LIMITED)?.end(Signal::KILL)?;
    lab.broker.run("ip link delete eth0")?;
    assert!(detach(&lab)? && !lab.broker_state()?.contains("kfe-") && lab::pins().is_empty());
    Ok(())
}

#[test]
fn what_the_daemon_held_back_recovers_without_it() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let classes = "[{ name: heavy, match: { source: 10.77.1.9 }, weight: 30 }]";
    for (direction, signal) in Direction::BOTH.into_iter().zip([Signal::KILL, Signal::STOP]) {
        let enforcer = Enforcer::start(&lab, classes)?;
        let start = |source, count| {
            Streams::start(&lab, source, (BROKER_V4, PORT_V4).into(), direction, count)
        };
        let (light, flood) = ([start(None, 1)?], start(Some(lab.source(9)?), 16)?);
        wait_for_rates(&light, 0.5..3.0)?;
        enforcer.signal(signal)?;
        drop(flood);
        wait_for_rates(&light, 30.0..50.0)?;
        enforcer.signal(Signal::CONT)?;
    }
    Ok(())
}

/// The maps are written here from the format's description, and not by the programs.
#[test]
fn the_connections_of_a_release_with_format_1_are_taken_over() -> Result<()> {
    const USER: u64 = 0x5eed;
    let lab = Lab::new(Link::default())?;
    let (mut client, _broker) = streams::connect(&lab, None, (BROKER_V4, PORT_V4).into())?;
    let classes = "[{ name: pay, match: { user: pay } }]";
    Enforcer::start(&lab, classes)?.end(Signal::USR2)?;
    std::fs::remove_dir_all(lab::pin("build-")?)?;

    let mapped = |host: [u8; 4]| [&[0; 10][..], &[0xff; 2], &host].concat();
    let ports = [client.local_addr()?.port(), PORT_V4].map(u16::to_ne_bytes).concat();
    let key: [u8; 36] =
        [mapped([10, 77, 1, 2]), mapped([10, 77, 2, 2]), ports].concat().try_into().unwrap();
    // The id, the five names, the flag for a known start, and a parser's state that means nothing.
    let record = [77, 0, USER, 0, 0, 0, bytemuck::cast([2u32, 0]), u64::MAX, u64::MAX];
    let mut flows = HashMap::<_, [u8; 36], [u64; 9]>::create(8, 0)?;
    flows.insert(&key, &record, 0)?;
    let old = lab::pin("net")?.join("build-0");
    std::fs::create_dir(&old)?;
    flows.pin(old.join("FLOWS"))?;
    let mut name = [0; 33];
    (name[0], name[32]) = (u64::from_ne_bytes(*b"pay\0\0\0\0\0"), 3);
    let users = Map::from_map_data(MapData::from_pin(lab::pin("USERS")?)?)?;
    HashMap::<_, u64, [u64; 33]>::try_from(users)?.insert(&USER, &name, 0)?;

    let enforcer = Enforcer::start(&lab, classes)?;
    assert_eq!(enforcer.connections()?[0].user.as_deref(), Some("pay"));
    client.write_all(&[0; 1000])?;
    wait_for("its bytes", 10.0, || {
        Ok(enforcer.class("pay")?.directions.produce.bytes.total().0 == 1000)
    })?;
    assert!(!old.exists());
    enforcer.stop()
}

#[test]
fn without_a_place_to_pin_it_enforces_and_says_so() -> Result<()> {
    use rustix::mount::{MountFlags, mount_remount};
    let lab = Lab::new(Link::default())?;
    mount_remount(lab::PINS, MountFlags::BIND | MountFlags::RDONLY, "")?;
    let (streams, before) = (both_ways(&lab, None)?, lab.broker_state()?);
    let enforcer = Enforcer::start(&lab, LIMITED)?;
    wait_for_rates(&streams, 1.5..2.5)?;
    assert!(enforcer.ask(&["status"])?.contains("fault: protection will end with this daemon"));
    assert!(enforcer.end(Signal::USR2)?.success());
    assert_eq!(lab.broker_state()?, before);
    Ok(())
}

#[test]
fn systemd_hears_that_it_is_ready_alive_and_stopping() -> Result<()> {
    let lab = Lab::new(Link::default())?;
    let systemd = UnixDatagram::bind(lab.path("notify"))?;
    systemd.set_read_timeout(Some(Duration::from_secs(10)))?;
    let next = || {
        let mut message = [0; 64];
        let len = systemd.recv(&mut message)?;
        anyhow::Ok(String::from_utf8_lossy(&message[..len]).trim().to_owned())
    };
    let mut run = enforcer::command(&lab, &["run"])?;
    run.arg("--config").arg(enforcer::save(&lab, &enforcer::config(&lab, "[]")?)?);
    let enforcer = Enforcer::watch(&lab, run.env("NOTIFY_SOCKET", lab.path("notify")))?;
    assert_eq!([next()?, next()?, next()?], ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    enforcer.stop()?;
    while next()? != "STOPPING=1" {}
    Ok(())
}
