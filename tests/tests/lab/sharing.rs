//! The rest of the sharing model on plain streams: random trees, copies, bursts, marks and distance.

use anyhow::Result;
use enforcer_lab::broker::PORT_V4;
use enforcer_lab::clock::{now, pass, wait_for};
use enforcer_lab::enforcer::{self, Enforcer};
use enforcer_lab::lab::{BROKER_V4, BROKER_V6, Lab, Link};
use enforcer_lab::streams::{Streams, rates};
use enforcer_lab::{MB, isolation, trees};
use enforcer_user::model::Direction::{self, Fetch, Produce};
use rustix::process::Signal;

use crate::assert_near;

fn lab(congestion: &'static str) -> Result<Lab> {
    Lab::new(Link { megabits: 200, congestion, ..Link::default() })
}

fn from(lab: &Lab, host: u8, port: u16, direction: Direction, count: usize) -> Result<Streams> {
    Streams::start(lab, Some(lab.source(host)?), (BROKER_V4, port).into(), direction, count)
}

#[test]
fn random_trees_get_the_allocators_shares() -> Result<()> {
    for (congestion, seed, direction) in [("cubic", 7, Produce), ("bbr", 10, Fetch)] {
        let tree = trees::run(&lab(congestion)?, seed, direction, 2.0)?;
        assert!(tree.error < 6.0 && tree.reservation > 0.7, "{tree:?}");
    }
    Ok(())
}

#[test]
fn applications_share_evenly_whatever_their_connections() -> Result<()> {
    let lab = lab("cubic")?;
    let enforcer = Enforcer::start(&lab, "[]")?;
    for direction in Direction::BOTH {
        let (one, many) =
            (from(&lab, 11, PORT_V4, direction, 1)?, from(&lab, 12, PORT_V4, direction, 32)?);
        pass(1.5);
        let [one, many] = rates([&one, &many], 2.0);
        assert_near("one connection against 32", one, many, 0.25);
        assert!(enforcer.class("default/10.77.1.12")?.connections >= 32);
    }
    enforcer.stop()
}

#[test]
fn a_light_client_is_prompt_beside_a_flood_in_its_own_class() -> Result<()> {
    let lab = lab("cubic")?;
    for direction in Direction::BOTH {
        let beside = isolation::beside_a_flood(&lab, direction, (true, PORT_V4), 2.0, 0.5)?;
        assert!(
            beside.flooded < 0.005 && beside.evenness > 0.6 && beside.retransmitted < 0.03,
            "{beside:?}"
        );
    }
    Ok(())
}

#[test]
fn distance_costs_a_lone_client_little() -> Result<()> {
    let [unguarded, guarded] = isolation::from_afar(&lab("cubic")?, Produce, 2.0)?;
    assert!(guarded > 0.75 * unguarded, "{guarded} of {unguarded}");
    Ok(())
}

#[test]
fn a_burst_passes_at_once_and_then_the_limit_holds() -> Result<()> {
    let lab = lab("cubic")?;
    let enforcer = Enforcer::start(&lab, "[{ name: default, limit: 500 kB/s, burst: 10 MB }]")?;
    let (start, streams) = (now(), from(&lab, 11, PORT_V4, Fetch, 1)?);
    wait_for("the burst", 5.0, || Ok(streams.received() as f64 > 10.0 * MB))?;
    pass(2.0);
    assert_near(
        "all so far",
        streams.received() as f64,
        10.0 * MB + 0.5 * MB * (now() - start),
        0.1,
    );
    enforcer.stop()
}

/// Connections that are older than the daemon have their scale from their sockets.
#[test]
fn windows_are_lowered_mid_stream_and_open_again_without_the_daemon() -> Result<()> {
    let lab = lab("cubic")?;
    let streams = from(&lab, 11, PORT_V4, Produce, 1)?;
    let enforcer = Enforcer::start(&lab, "[{ name: default, limit: 2 MB/s }]")?;
    let window = || {
        let socket = lab.clients.run("ss -Hti src 10.77.1.11")?;
        let found = socket.split_whitespace().find_map(|word| word.strip_prefix("snd_wnd:"));
        anyhow::Ok(found.map_or(Ok(0), str::parse::<u32>)?)
    };
    wait_for("a small window", 10.0, || Ok((1..40_000).contains(&window()?)))?;
    assert_near("the limit", rates([&streams], 2.0)[0], 2.0 * MB, 0.15);

    // Under a limit it would keep a window that carries the limit.
    enforcer.reload("[{ name: heavy, match: { source: 10.77.1.12 }, weight: 30 }]")?;
    let _flood = from(&lab, 12, PORT_V4, Produce, 1)?;
    pass(1.0);
    wait_for("a small window", 10.0, || Ok((1..40_000).contains(&window()?)))?;
    enforcer.signal(Signal::STOP)?;
    wait_for("a large window", 5.0, || Ok(window()? > 60_000))?;
    enforcer.signal(Signal::CONT)?;
    enforcer.stop()
}

#[test]
fn replication_borrows_first_and_the_controller_is_never_queued() -> Result<()> {
    let lab = lab("cubic")?;
    let roles = "[{ port: 9193, role: controller }, { port: 9194, role: replication }, ";
    let config = enforcer::config(&lab, "[{ name: default, reservation: 5 MB/s, weight: 1000 }]")?;
    let enforcer = Enforcer::with_config(&lab, &config.replacen('[', roles, 1))?;
    for direction in Direction::BOTH {
        let (clients, replicas) =
            (from(&lab, 11, PORT_V4, direction, 4)?, from(&lab, 12, 9194, direction, 1)?);
        pass(1.5);
        let [clients, replicas] = rates([&clients, &replicas], 2.0);
        assert!(
            clients > 4.0 * MB && replicas > 1.5 * clients,
            "{direction}: {clients} {replicas}"
        );
    }

    // The host's own senders keep their windows, and fill the router's queue.
    let (clients, download) =
        (from(&lab, 11, PORT_V4, Produce, 4)?, from(&lab, 12, 443, Produce, 1)?);
    pass(3.0);
    let [reserved, _] = rates([&clients, &download], 2.0);
    assert!(reserved > 4.0 * MB, "{reserved}");
    drop((clients, download));

    let controller = from(&lab, 12, 9193, Produce, 1)?;
    pass(1.5);
    let status = enforcer.class("system/controller")?.directions.produce;
    assert!(
        controller.received() > 0 && status.rate.0 as f64 > MB && status.backlog.0 == 0,
        "{status:?}"
    );
    enforcer.stop()
}

#[test]
fn outgoing_packets_carry_their_colour() -> Result<()> {
    let lab = lab("cubic")?;
    let config = enforcer::config(&lab, "[{ name: default, reservation: 2 MB/s }]")? + "dscp: true";
    let enforcer = Enforcer::with_config(&lab, &config)?;
    lab.clients.run("nft add table inet marks")?;
    lab.clients.run("nft add chain inet marks seen { type filter hook input priority 0 ; }")?;
    for rule in ["ip dscp af11", "ip dscp af12", "ip6 dscp af11", "ip6 dscp af12"] {
        lab.clients.run(&format!("nft add rule inet marks seen {rule} counter"))?;
    }
    for broker in [BROKER_V4, BROKER_V6] {
        let streams = Streams::start(&lab, None, (broker, PORT_V4).into(), Fetch, 1)?;
        wait_for("the stream", 10.0, || Ok(streams.received() as f64 > 10.0 * MB))?;
    }
    let counters = lab.clients.run("nft list ruleset")?;
    assert!(
        counters.matches("packets").count() == 4 && !counters.contains("packets 0 "),
        "{counters}"
    );
    enforcer.stop()
}
