//! Reads and writes the programs' maps.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray};
use enforcer_ebpf::flow::Flow;
use enforcer_ebpf::maps::{self, ClassIndex, FlowId, FlowKey, Port, Settings, Trouble};
use enforcer_ebpf::meter::{Contract, Meter, Nanos, Pace, SECOND, Slot};
use enforcer_ebpf::packet::Address;
use enforcer_ebpf::pressure::{self, Pulse};
use enforcer_ebpf::window::Path;
use ipnet::IpNet;
use rustix::time::{ClockId, clock_gettime};

use super::htb::{self, Part};
use crate::model::*;

/// How long pressures outlast the daemon's last reading.
const LEASE: Nanos = SECOND;

/// Lets aya copy a type that `enforcer-ebpf` has shown to be plain bytes.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Raw<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks.
unsafe impl<T: bytemuck::Pod> aya::Pod for Raw<T> {}

pub(super) fn take<T: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<T> {
    ebpf.take_map(name)
        .with_context(|| format!("no map {name}"))?
        .try_into()
        .with_context(|| format!("map {name}"))
}

/// What the programs must know of the interface, and of the veth that shapes its incoming packets.
#[derive(Clone, Copy, Default)]
pub struct Devices {
    pub interface: u32,
    pub detour: u32,
    pub mtu: u32,
}

pub struct Maps {
    settings: Array<MapData, Raw<Settings>>,
    ports: Array<MapData, Raw<Port>>,
    destinations: LpmTrie<MapData, Address, ClassIndex>,
    contracts: Array<MapData, Raw<Contract>>,
    meters: Array<MapData, Raw<Meter>>,
    assigned: HashMap<MapData, FlowId, ClassIndex>,
    flows: HashMap<MapData, Raw<FlowKey>, Raw<Flow>>,
    troubles: PerCpuArray<MapData, u64>,
    paths: HashMap<MapData, FlowId, Raw<Path>>,
    pressures: Array<MapData, Raw<pressure::Pressure>>,
    pulse: Array<MapData, Raw<Pulse>>,
    tick: u32,
}

impl Maps {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        Ok(Self {
            settings: take(ebpf, "SETTINGS")?,
            ports: take(ebpf, "PORTS")?,
            destinations: take(ebpf, "DESTINATIONS")?,
            contracts: take(ebpf, "CONTRACTS")?,
            meters: take(ebpf, "METERS")?,
            assigned: take(ebpf, "ASSIGNED")?,
            flows: take(ebpf, "FLOWS")?,
            troubles: take(ebpf, "TROUBLES")?,
            paths: take(ebpf, "PATHS")?,
            pressures: take(ebpf, "PRESSURES")?,
            pulse: take(ebpf, "PULSE")?,
            tick: 0,
        })
    }

    pub fn configure(&mut self, policy: &Policy, plan: &Plan, devices: Devices) -> Result<()> {
        let mut seed = [0; 8];
        rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::empty())?;
        let settings = Settings {
            seed: u64::from_ne_bytes(seed),
            interface: devices.interface,
            detour: devices.detour,
            unqueued: htb::QDISC.into(),
            default_class: plan.default_class.0,
            destinations: plan.destinations.len() as u32,
            dscp: policy.dscp.into(),
            padding: 0,
            mtu: devices.mtu,
            surge: pace(plan.surge),
        };
        self.settings.set(0, Raw(settings), 0)?;
        for listener in &policy.listeners {
            let port = match listener.role {
                Role::Client if listener.tls => Port::TLS,
                Role::Client => Port::PLAINTEXT,
                Role::Replication => Port::REPLICATION,
                Role::Controller => Port::CONTROLLER,
            };
            self.ports.set(listener.port.into(), Raw(port), 0)?;
        }
        // IPv4 is mapped into IPv6, but no IPv6 network may take it in.
        let ipv4 = (IpNet::V4(Default::default()), ClassId::HOST);
        for (network, class) in [ipv4].iter().chain(&plan.destinations) {
            let bits = 128 - network.max_prefix_len() + network.prefix_len();
            self.destinations.insert(
                &Key::new(bits.into(), address(network.addr())),
                class.0,
                0,
            )?;
        }
        for direction in Direction::BOTH {
            let shape = &plan.shapes[direction];
            for id in (0..shape.classes.len() as u32).map(ClassId) {
                self.set_contract(shape, id, direction)?;
            }
        }
        Ok(())
    }

    pub(super) fn set_contract(
        &mut self,
        shape: &Shape,
        id: ClassId,
        direction: Direction,
    ) -> Result<()> {
        Ok(self.contracts.set(slot(id, direction), Raw(contract(shape, id, direction)), 0)?)
    }

    pub fn press(&mut self, id: ClassId, direction: Direction, pressure: Pressure) -> Result<()> {
        let nanos = |time: Option<Duration>| time.unwrap_or_default().as_nanos() as Nanos;
        let Pressure { credit, throttle, .. } = pressure;
        let raw = pressure::Pressure {
            connection_rate: pressure.window.unwrap_or_default().rate.0,
            connection_queue: pressure.window.unwrap_or_default().burst.0,
            queue_wait: nanos(pressure.queue_wait),
            throttle: nanos(throttle.and_then(|throttle| throttle.wait)),
            debt: nanos(throttle.and_then(|throttle| throttle.debt)),
            limit: throttle.map(|throttle| Pace::new(throttle.limit.0, 0)).unwrap_or_default(),
            desk: slot(credit.map_or(id, |credit| credit.desk), direction),
            padding: 0,
            oversize: credit.map_or(0, |credit| credit.oversize.map_or(u32::MAX, narrow)),
            fetch_bytes: pressure.fetch_bytes.map_or(0, narrow),
        };
        Ok(self.pressures.set(slot(id, direction), Raw(raw), 0)?)
    }

    pub fn pulse(&mut self) -> Result<()> {
        self.tick = self.tick.wrapping_add(1);
        Ok(self.pulse.set(0, Raw(Pulse { until: now() + LEASE, tick: self.tick.into() }), 0)?)
    }

    pub(super) fn set_path(&mut self, connection: ConnectionId, path: Path) -> Result<()> {
        Ok(self.paths.insert(connection.0, Raw(path), 0)?)
    }

    pub fn assign(&mut self, connection: ConnectionId, class: ClassId) -> Result<()> {
        self.assigned.insert(connection.0, class.0, 0).context("cannot class a connection")
    }

    pub(super) fn unassign(&mut self, connection: ConnectionId) -> Result<()> {
        removed(self.assigned.remove(&connection.0)).and(removed(self.paths.remove(&connection.0)))
    }

    pub(super) fn forget(&mut self, endpoints: &Endpoints) -> Result<()> {
        let Endpoints { peer, local } = endpoints;
        let key = FlowKey {
            peer: address(peer.ip()),
            local: address(local.ip()),
            peer_port: peer.port(),
            local_port: local.port(),
        };
        removed(self.flows.remove(&Raw(key)))
    }

    pub(super) fn connections(&self) -> Result<Vec<Endpoints>> {
        self.flows.keys().map(|key| Ok(endpoints(&key?.0))).collect()
    }

    /// Without what only the queues know.
    pub fn readings(&self, direction: Direction, classes: usize) -> Result<Vec<Reading>> {
        let reading = |id| {
            let Raw(meter) = self.meters.get(&slot(ClassId(id), direction), 0)?;
            let [green, yellow, red] =
                [meter.green_bytes, meter.yellow_bytes, meter.red_bytes].map(|n| Bytes(n.get()));
            Ok(Reading {
                bytes: Colours { green, yellow, red },
                headers: Bytes(meter.header_bytes.get()),
                credit: Bytes(meter.credit_bytes.get()),
                owed: Bytes(meter.owed_bytes.get()),
                busiest: Bytes(meter.busiest.most(self.tick).unwrap_or(0).into()),
                delay: meter.delay.least(self.tick).map(|micros| Duration::from_micros(micros.into())),
                ..Reading::default()
            })
        };
        (0..classes as u32).map(reading).collect()
    }

    pub fn troubles(&self) -> Result<BTreeMap<String, u64>> {
        let count = |trouble: Trouble| {
            Ok((trouble.name().to_owned(), self.troubles.get(&(trouble as u32), 0)?.iter().sum()))
        };
        Trouble::ALL.into_iter().map(count).collect()
    }
}

/// On the programs' clock.
fn now() -> Nanos {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
}

fn pace(allowance: Allowance) -> Pace {
    Pace::new(allowance.rate.0, allowance.burst.0)
}

/// No frame is larger.
fn narrow(bytes: Bytes) -> u32 {
    bytes.0.min(i32::MAX as u64) as u32
}

/// What is already gone need not be removed.
fn removed(result: Result<(), MapError>) -> Result<()> {
    match result {
        Err(MapError::SyscallError(error))
            if error.io_error.kind() == std::io::ErrorKind::NotFound =>
        {
            Ok(())
        }
        result => Ok(result?),
    }
}

fn slot(class: ClassId, direction: Direction) -> Slot {
    maps::slot(class.0, direction == Direction::Produce)
}

fn contract(shape: &Shape, id: ClassId, direction: Direction) -> Contract {
    let class = |id: ClassId| &shape.classes[id.index()];
    let limit_from = |start: Option<ClassId>| {
        let limited = std::iter::successors(start, |&id| class(id).parent)
            .find(|&id| class(id).peak.is_some());
        limited.map_or(Contract::NO_LIMIT, |id| slot(id, direction))
    };
    Contract {
        committed: pace(class(id).committed),
        peak: class(id).peak.map(pace).unwrap_or_default(),
        lane: pace(class(id).green),
        green_leaf: htb::handle(id, Part::Green).into(),
        borrowing_leaf: htb::handle(id, Part::Borrowing).into(),
        first_limit: limit_from(Some(id)),
        next_limit: limit_from(class(id).parent),
        owner: slot(class(id).parent.filter(|_| class(id).is_copy).unwrap_or(id), direction),
        fetch_bytes: class(id).fetch_bytes.map_or(u32::MAX, narrow),
    }
}

fn address(ip: IpAddr) -> Address {
    let mapped = match ip {
        IpAddr::V4(address) => address.to_ipv6_mapped(),
        IpAddr::V6(address) => address,
    };
    bytemuck::cast(mapped.octets())
}

pub(super) fn endpoints(key: &FlowKey) -> Endpoints {
    let socket = |address: Address, port| {
        SocketAddr::new(Ipv6Addr::from(bytemuck::cast::<_, [u8; 16]>(address)).to_canonical(), port)
    };
    Endpoints { peer: socket(key.peer, key.peer_port), local: socket(key.local, key.local_port) }
}
