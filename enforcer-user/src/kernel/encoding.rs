//! Translates between the model and the layouts of the programs' maps.

use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::{Duration, Instant};

use enforcer_ebpf::maps::{self, FlowKey, Port};
use enforcer_ebpf::meter::{Contract, Meter, Nanos, Pace, Slot};
use enforcer_ebpf::packet::Address;
use enforcer_ebpf::strain::Strain;
use enforcer_ebpf::{gate, pressure};
use ipnet::IpNet;

use super::htb::{Minor, Part};
use super::seats::Seats;
use crate::model::*;

/// How much of a connection rate can be saved up. It covers the wait for a SYN to be repeated.
const GATE_BURST: Duration = Duration::from_millis(1500);
/// A client needs a few connections to start: for the bootstrap, its coordinator and its leader.
const LEAST_GATE_BURST: Bytes = Bytes(3 * gate::CONNECTION as u64);

/// The bits that count, and the address.
pub fn prefix(network: IpNet) -> (u32, Address) {
    ((128 - network.max_prefix_len() + network.prefix_len()).into(), address(network.addr()))
}

pub fn pace(allowance: Allowance) -> Pace {
    Pace::new(allowance.rate.0, allowance.burst.0)
}

/// No frame is larger.
fn narrow(bytes: Bytes) -> u32 {
    bytes.0.min(i32::MAX as u64) as u32
}

pub fn slot(seats: &Seats, class: ClassId, direction: Direction) -> Slot {
    maps::slot(seats.of(class).0, direction == Direction::Produce)
}

pub fn port(listener: &Listener) -> Port {
    match listener.role {
        Role::Client if listener.tls => Port::TLS,
        Role::Client => Port::PLAINTEXT,
        Role::Replication => Port::REPLICATION,
        Role::Controller => Port::CONTROLLER,
    }
}

pub fn contract(shape: &Shape, seats: &Seats, id: ClassId, direction: Direction) -> Contract {
    let class = |id: ClassId| &shape.classes[id.index()];
    let limit_from = |start: Option<ClassId>| {
        let limited = std::iter::successors(start, |&id| class(id).parent)
            .find(|&id| class(id).peak.is_some());
        limited.map_or(Contract::NO_LIMIT, |id| slot(seats, id, direction))
    };
    let leaf = |part| Minor::of(seats.of(id), part).handle().into();
    Contract {
        committed: pace(class(id).committed),
        peak: class(id).peak.map(pace).unwrap_or_default(),
        lane: pace(class(id).green),
        green_leaf: leaf(Part::Green),
        borrowing_leaf: leaf(Part::Borrowing),
        standby_leaf: leaf(Part::Standby),
        is_unbounded: (limit_from(Some(id)) == Contract::NO_LIMIT && class(id).is_open_leaf())
            .into(),
        first_limit: limit_from(Some(id)),
        next_limit: limit_from(class(id).parent),
        owner: slot(seats, class(id).parent.filter(|_| class(id).is_copy).unwrap_or(id), direction),
        fastest: class(id).fastest.0,
        fetch_bytes: class(id).fetch_bytes.map_or(u32::MAX, narrow),
    }
}

pub fn address(ip: IpAddr) -> Address {
    let mapped = match ip {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    bytemuck::cast(mapped.octets())
}

pub fn endpoints(key: &FlowKey) -> Endpoints {
    let socket = |address: Address, port| {
        SocketAddr::new(Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address)).to_canonical(), port)
    };
    Endpoints { peer: socket(key.peer, key.peer_port), local: socket(key.local, key.local_port) }
}

pub fn gates(entrance: &Entrance, seats: &Seats) -> gate::Gates {
    let mut gates =
        gate::Gates { slot: slot(seats, entrance.leaf, Direction::Produce), ..Default::default() };
    for (raw, one) in gates.all.iter_mut().zip(&entrance.gates) {
        let rate = Rate((f64::from(one.rate) * f64::from(gate::CONNECTION)).round() as u64);
        let pace = pace(Allowance { rate, burst: rate.during(GATE_BURST).max(LEAST_GATE_BURST) });
        *raw = gate::Gate {
            pace,
            // What was owed at another rate is forgiven.
            id: one.id.0 ^ rate.0,
            by_peer: one.by_source.into(),
            by_port: one.by_listener.into(),
        };
    }
    gates
}

/// `now` is the same moment on the daemon's clock and on the programs'.
pub fn pressure(
    pressure: Pressure,
    seats: &Seats,
    id: ClassId,
    direction: Direction,
    now: (Instant, Nanos),
) -> pressure::Pressure {
    let nanos = |time: Option<Duration>| time.unwrap_or_default().as_nanos() as Nanos;
    let Pressure { credit, throttle, .. } = pressure;
    pressure::Pressure {
        connection_rate: pressure.window.unwrap_or_default().rate.0,
        connection_queue: pressure.window.unwrap_or_default().burst.0,
        queue_wait: nanos(pressure.queue_wait),
        throttle: nanos(throttle.and_then(|throttle| throttle.wait)),
        debt: nanos(throttle.and_then(|throttle| throttle.debt)),
        limit: throttle.map(|throttle| Pace::new(throttle.limit.0, 0)).unwrap_or_default(),
        desk: slot(seats, credit.map_or(id, |credit| credit.desk), direction),
        bars: pressure.bars,
        mutations_from: pressure.mutations_from.map_or(0, |at| now.1 + nanos(Some(at - now.0))),
        oversize: credit.map_or(0, |credit| credit.oversize.map_or(u32::MAX, narrow)),
        fetch_bytes: pressure.fetch_bytes.map_or(0, narrow),
    }
}

pub fn reading(meter: &Meter, tick: u32) -> Reading {
    let [green, yellow, red] =
        [meter.green_bytes, meter.yellow_bytes, meter.red_bytes].map(|n| Bytes(n.get()));
    Reading {
        bytes: Colours { green, yellow, red },
        headers: Bytes(meter.header_bytes.get()),
        credit: Bytes(meter.credit_bytes.get()),
        owed: Bytes(meter.owed_bytes.get()),
        busiest: Bytes(meter.busiest.most(tick).unwrap_or(0).into()),
        delay: meter.delay.least(tick).map(|micros| Duration::from_micros(micros.into())),
        strain: (meter.strain.most(tick).unwrap_or(0) / (Strain::FULL / 100)) as u8,
        requests: meter.requests.get(),
        stopped: meter.stopped.get(),
        gated: meter.gated.get(),
        ..Reading::default()
    }
}
