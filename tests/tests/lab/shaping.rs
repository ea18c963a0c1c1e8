//! The sharing model on plain TCP streams, classed by their source. They are not Kafka, so these
//! tests also show that such traffic passes intact on a Kafka port.

use std::net::UdpSocket;
use std::time::Duration;

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::pass;
use enforcer_lab::enforcer::Enforcer;
use enforcer_lab::lab::{BROKER_V4, BROKER_V6, Lab, Link};
use enforcer_lab::streams::{Streams, rates};
use enforcer_user::model::Direction;

use crate::assert_near;

/// Slow enough that two busy cores still fill it.
fn lab() -> Result<Lab> {
    Lab::new(Link { megabits: 200, ..Link::default() })
}

fn from(lab: &Lab, host: u8, direction: Direction, count: usize) -> Result<Streams> {
    Streams::start(lab, Some(lab.source(host)?), (BROKER_V4, PORT_V4).into(), direction, count)
}

#[test]
fn a_reservation_comes_first_and_the_spare_splits_by_weight_at_every_level() -> Result<()> {
    let lab = lab()?;
    let enforcer = Enforcer::start(
        &lab,
        "
  - { name: solo, match: { source: 10.77.1.11 }, reservation: 7 MB/s }
  - name: team
    weight: 3
    classes:
      - { name: a, match: { source: 10.77.1.12 } }
      - { name: b, match: { source: 10.77.1.13 }, weight: 2 }",
    )?;
    for direction in Direction::BOTH {
        let (solo, a) = (from(&lab, 11, direction, 2)?, from(&lab, 12, direction, 4)?);
        let measure = |b: Option<&Streams>, expected: [f64; 3]| {
            pass(1.0);
            let [solo, a, maybe_b] = rates([&solo, &a, b.unwrap_or(&a)], 3.0);
            let b = if b.is_some() { maybe_b } else { 0.0 };
            assert_near("the whole link", solo + a + b, 23.3 * MB, 0.15);
            let spare = solo + a + b - 7.0 * MB;
            for (share, expected) in [solo - 7.0 * MB, a, b].into_iter().zip(expected) {
                assert!((share / spare - expected).abs() < 0.07, "{direction}: {solo} {a} {b}");
            }
        };
        measure(None, [0.25, 0.75, 0.0]);
        measure(Some(&from(&lab, 13, direction, 4)?), [0.25, 0.25, 0.5]);

        let status = &enforcer.class("solo")?.directions[direction];
        assert!(
            status.bytes.green > status.bytes.yellow && status.bytes.yellow.0 > 0,
            "{status:?}"
        );
        assert_eq!(enforcer.class("team")?.directions[direction].bytes.green.0, 0);
    }
    enforcer.stop()
}

#[test]
fn limits_hold_for_a_class_and_its_parent_on_ipv4_and_ipv6() -> Result<()> {
    let lab = lab()?;
    let enforcer = Enforcer::start(
        &lab,
        "
  - name: parent
    limit: 6 MB/s
    classes:
      - { name: six, match: { source: 'fd77:1::/64' }, limit: 1 MB/s }
      - { name: four, match: { source: 10.77.1.0/24 } }",
    )?;
    for direction in Direction::BOTH {
        let six = Streams::start(&lab, None, (BROKER_V6, PORT_V4).into(), direction, 1)?;
        let four = from(&lab, 11, direction, 2)?;
        pass(1.5);
        let [six_rate, four_rate] = rates([&six, &four], 3.0);
        assert_near("the child's limit", six_rate, MB, 0.15);
        assert_near("the parent's limit", six_rate + four_rate, 6.0 * MB, 0.1);

        let parent = enforcer.class("parent")?;
        let traffic = &parent.directions[direction];
        assert_near("the rate in status", traffic.rate.0 as f64, 6.0 * MB, 0.3);
        assert!(
            traffic.backlog.0 > 0 && traffic.bytes.red.0 > 0 && parent.connections >= 3,
            "{parent:?}"
        );
    }
    enforcer.stop()
}

#[test]
fn the_hosts_own_traffic_gets_through_a_flood() -> Result<()> {
    let lab = lab()?;
    let enforcer = Enforcer::start(&lab, "[{ name: default, weight: 1000 }]")?;
    for direction in Direction::BOTH {
        let flood = from(&lab, 11, direction, 8)?;
        let ssh = Streams::start(&lab, None, (BROKER_V4, 22).into(), direction, 1)?;
        pass(1.0);
        assert!(rates([&flood, &ssh], 2.0).iter().all(|rate| *rate > 3.0 * MB));

        // Large enough to be fragmented, and on Kafka's port.
        let server = lab.broker.enter(|| Ok(UdpSocket::bind((BROKER_V4, PORT_V4))?))?;
        server.set_read_timeout(Some(Duration::from_secs(5)))?;
        lab.clients.enter(|| {
            Ok(UdpSocket::bind("0.0.0.0:0")?.send_to(&[7; 5000], (BROKER_V4, PORT_V4))?)
        })?;
        assert_eq!(server.recv(&mut [0; 9000])?, 5000);
    }
    enforcer.stop()
}

#[test]
fn the_hosts_own_traffic_is_classed_by_its_destination() -> Result<()> {
    let lab = lab()?;
    let enforcer = Enforcer::start(
        &lab,
        "[{ name: backup, match: { destination: [10.77.1.12/31, '::/0'] }, limit: 2 MB/s }]",
    )?;
    let upload = |host| {
        Streams::start(&lab, Some(lab.source(host)?), (BROKER_V4, 443).into(), Direction::Fetch, 1)
    };
    let (backup, other, kafka) = (upload(12)?, upload(11)?, from(&lab, 12, Direction::Fetch, 1)?);
    pass(1.0);
    let [backup, other, kafka] = rates([&backup, &other, &kafka], 2.0);
    assert_near("the backup", backup, 2.0 * MB, 0.15);
    assert!(other > 4.0 * MB && kafka > 4.0 * MB, "{other} {kafka}");
    enforcer.stop()
}
