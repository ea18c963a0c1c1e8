//! A real broker and its official client.

use anyhow::Result;
use enforcer_lab::MB;
use enforcer_lab::arena::{Arena, FLOODERS, Guard, QUOTA, Timing, classes};
use enforcer_lab::broker::PORT_V6;
use enforcer_lab::clock::{pass, wait_for};
use enforcer_lab::contest::LIGHT_RATE;
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::lab::{BROKER_V6, Link};
use enforcer_user::model::Direction::{self, Fetch, Produce};

use crate::assert_near;

/// Waits until etl's class has the flood, and then checks that it keeps it.
fn assert_flood_is_etl(enforcer: &Enforcer, direction: Direction) -> Result<()> {
    let bytes =
        |path| anyhow::Ok(enforcer.class(path)?.directions[direction].bytes.total().0 as f64);
    wait_for("the flood to be classed", 20.0, || {
        let before = [bytes("etl")?, bytes("default")?];
        pass(1.0);
        let (etl, default) = (bytes("etl")? - before[0], bytes("default")? - before[1]);
        Ok(etl > 5.0 * MB && default < 0.01 * etl)
    })
}

#[test]
fn contests_come_out_as_the_contract_says() -> Result<()> {
    let arena = Arena::new(Link::default(), Timing { settle: 1.5, measure: 3.0 })?;
    arena.fill_backlogs(150.0 * MB)?;
    arena.retained_flood(Guard::Enforcer("topic"))?;

    let unguarded = arena.latency(Guard::None, Fetch, FLOODERS)?.added(0.5);
    let guarded = arena.latency(Guard::Enforcer("group"), Fetch, FLOODERS)?.added(0.5);
    assert!(
        guarded < unguarded / 3.0,
        "the flood adds {guarded} s to the median latency, and {unguarded} s with no guard"
    );

    let lag = arena.recovery(Guard::Enforcer("topic"), Produce)?;
    assert!(lag < 0.75, "pay fell {lag} s behind its rate");
    for (key, direction) in [("client_id", Produce), ("topic", Fetch)] {
        assert_near("the limit", arena.limit(Guard::Enforcer(key), direction)?.mean, 1.0, 0.15);
    }
    assert_eq!(arena.take_faults(), [""; 0]);
    Ok(())
}

#[test]
fn connections_are_classed_mid_stream_over_ipv6_and_without_offloads() -> Result<()> {
    let mut arena = Arena::new(
        Link { megabits: 200, ..Link::default() },
        Timing { settle: 0.0, measure: 0.0 },
    )?;
    arena.fill_backlogs(100.0 * MB)?;
    arena.etl.bootstrap = (BROKER_V6, PORT_V6).into();
    for host in [&arena.lab.clients, &arena.lab.broker] {
        host.run("ethtool -K eth0 tx off sg off tso off gso off")?;
    }
    for (key, direction) in [("topic", Produce), ("group", Fetch)] {
        let mut round = arena.round(Guard::None, "", "", QUOTA)?;
        let (mut pay, mut flood) = (round.paced(LIGHT_RATE)?, round.flood(direction)?);
        pass(1.0);
        assert_flood_is_etl(
            round.enforcer.insert(Enforcer::start(&arena.lab, &classes(key, "", ""))?),
            direction,
        )?;
        round.finish(&mut pay, [&mut flood])?;
    }

    // With no log directory, a topic's name comes from the broker's Metadata responses.
    let mut round = arena.round(Guard::None, "", "", QUOTA)?;
    let config = enforcer::config(&arena.lab, &classes("topic", "", ""))?.replace("log_dirs", "#");
    round.enforcer = Some(Enforcer::with_config(&arena.lab, &config)?);
    let mut flood = round.flood(Produce)?;
    assert_flood_is_etl(round.enforcer.as_ref().unwrap(), Produce)?;
    round.end([&mut flood])?;
    assert_eq!(arena.take_faults(), [""; 0]);
    Ok(())
}
