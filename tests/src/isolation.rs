//! What floods of plain streams do to a light client, and what distance does to a lone one.

use std::io::{Read, Write};
use std::net::IpAddr;

use anyhow::Result;
use enforcer_user::model::Direction;

use crate::broker::PORT_V4;
use crate::clock::{Seconds, now, pass};
use crate::delay::Delay;
use crate::enforcer::Enforcer;
use crate::lab::{BROKER_V4, Lab};
use crate::streams::{self, Streams};

const FLOODERS: usize = 64;
/// The light client's request and response, and the pause after each exchange.
const MESSAGE: usize = 1024;
const KEYSTROKE: usize = 100;
const PAUSE: Seconds = 0.002;

#[derive(Clone, Copy, Debug)]
pub struct Beside {
    /// The light client's round trip at the quantile asked for.
    pub idle: Seconds,
    pub flooded: Seconds,
    /// Of all segments since the flood began.
    pub retransmitted: f64,
    /// The slowest flooding connection's rate over the fastest one's.
    pub evenness: f64,
    pub flood_rate: f64,
}

fn round_trip(
    lab: &Lab,
    source: IpAddr,
    port: u16,
    seconds: Seconds,
    quantile: f64,
) -> Result<Seconds> {
    let (mut client, mut server) = streams::connect(lab, Some(source), (BROKER_V4, port).into())?;
    let size = if port == PORT_V4 { MESSAGE } else { KEYSTROKE };
    let (mut message, mut times, end) = (vec![7; size], Vec::new(), now() + seconds);
    while now() < end {
        let start = now();
        client.write_all(&message)?;
        server.read_exact(&mut message)?;
        server.write_all(&message)?;
        client.read_exact(&mut message)?;
        times.push(now() - start);
        pass(PAUSE);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[(times.len() as f64 * quantile) as usize])
}

/// A light client on `port`, in the flood's own class or in another without a reservation.
pub fn beside_a_flood(
    lab: &Lab,
    direction: Direction,
    (same_class, port): (bool, u16),
    seconds: Seconds,
    quantile: f64,
) -> Result<Beside> {
    let (flooder, other) = (lab.source(11)?, lab.source(12)?);
    let light = if same_class { flooder } else { other };
    let classes = format!(
        "[{{ name: flood, match: {{ source: {flooder} }} }}, {{ name: light, match: {{ source: {other} }} }}]"
    );
    let enforcer = Enforcer::start(lab, &classes)?;
    let idle = round_trip(lab, light, port, seconds / 2.0, quantile)?;

    let sender = if direction == Direction::Produce { &lab.clients } else { &lab.broker };
    let segments =
        || anyhow::Ok([sender.counter("Tcp", "RetransSegs")?, sender.counter("Tcp", "OutSegs")?]);
    let before = segments()?;
    let flood =
        Streams::start(lab, Some(flooder), (BROKER_V4, PORT_V4).into(), direction, FLOODERS)?;
    pass(2.0);
    let (start, first) = (now(), flood.received_by_each());
    let flooded = round_trip(lab, light, port, seconds, quantile)?;
    let each: Vec<_> = flood
        .received_by_each()
        .iter()
        .zip(first)
        .map(|(last, first)| (last - first) as f64)
        .collect();
    let (elapsed, after) = (now() - start, segments()?);
    drop(flood);
    enforcer.stop()?;
    Ok(Beside {
        idle,
        flooded,
        retransmitted: (after[0] - before[0]) as f64 / (after[1] - before[1]) as f64,
        evenness: each.iter().copied().fold(f64::MAX, f64::min)
            / each.iter().copied().fold(0.0, f64::max),
        flood_rate: each.iter().sum::<f64>() / elapsed,
    })
}

/// One connection's rate with 30 ms of round trip: unguarded, and then with the enforcer.
pub fn from_afar(lab: &Lab, direction: Direction, seconds: Seconds) -> Result<[f64; 2]> {
    let _delay = Delay::add(lab, 0.03)?;
    let rate = || {
        let streams = Streams::start(lab, None, (BROKER_V4, PORT_V4).into(), direction, 1)?;
        pass(2.0);
        anyhow::Ok(streams::rates([&streams], seconds)[0])
    };
    let (unguarded, enforcer) = (rate()?, Enforcer::start(lab, "[]")?);
    let guarded = rate()?;
    enforcer.stop()?;
    Ok([unguarded, guarded])
}
