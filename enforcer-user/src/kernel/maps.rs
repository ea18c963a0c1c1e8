//! Reads and writes the programs' maps.

use std::collections::{self, BTreeMap};
use std::hash::Hash;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{Array, HashMap, IterableMap, MapData, MapError, PerCpuArray};
use bytemuck::pod_read_unaligned;
use enforcer_ebpf::flow::Flow;
use enforcer_ebpf::maps::{self, ClassIndex, FlowId, FlowKey, Port, Settings, Trouble};
use enforcer_ebpf::meter::{Contract, Meter, Nanos, SECOND};
use enforcer_ebpf::packet::Address;
use enforcer_ebpf::window::Path;
use enforcer_ebpf::{gate, pressure};
use ipnet::IpNet;
use rustix::time::{ClockId, clock_gettime};

use super::encoding::{self, address, contract, pace, port, prefix, slot};
use super::htb;
use super::programs::Programs;
use super::seats::{Seat, Seats};
use super::sys;
use crate::model::*;

/// How long pressures and tunings outlast the daemon's last reading.
const LEASE: Nanos = SECOND;
/// Times the target. One request that hangs, or that Kafka's own quota holds, is no sign of load.
const LONGEST_WAIT: u32 = 4;

/// On the programs' clock.
fn now() -> Nanos {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as Nanos * SECOND + time.tv_nsec as Nanos
}

/// Lets aya copy a type that `enforcer-ebpf` has shown to be plain bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(super) struct Raw<T>(pub T);

// SAFETY: `bytemuck::Pod` promises all that `aya::Pod` asks.
unsafe impl<T: bytemuck::Pod> aya::Pod for Raw<T> {}

/// What the programs must know of the interface, and of the devices that shape its packets.
#[derive(Clone, Copy, Default)]
pub struct Devices {
    pub interface: u32,
    pub mtu: u32,
    /// The veth that shapes incoming packets, if it is ready.
    pub detour: Option<u32>,
    /// Whether the interface's root qdisc is ours.
    pub is_steering: bool,
}

pub struct Maps {
    settings: Array<MapData, Raw<Settings>>,
    ports: Array<MapData, Raw<Port>>,
    destinations: LpmTrie<MapData, Address, ClassIndex>,
    peers: LpmTrie<MapData, Address, u32>,
    gates: LpmTrie<MapData, Raw<gate::Entrance>, Raw<gate::Gates>>,
    waits: PerCpuArray<MapData, Raw<Waits>>,
    contracts: Array<MapData, Raw<Contract>>,
    meters: Array<MapData, Raw<Meter>>,
    keys: Array<MapData, Raw<ClassKey>>,
    assigned: HashMap<MapData, FlowId, ClassIndex>,
    pub(super) flows: HashMap<MapData, Raw<FlowKey>, Raw<Flow>>,
    troubles: PerCpuArray<MapData, u64>,
    paths: HashMap<MapData, FlowId, Raw<Path>>,
    pressures: Array<MapData, Raw<pressure::Pressure>>,
    /// What `settings`, `keys` and `assigned` hold, and which of `ports` are set.
    current: Settings,
    pub(super) seats: Seats,
    seated: collections::HashMap<ConnectionId, Seat>,
    listening: Vec<u16>,
}

/// Every entry of a map of this build's.
pub(super) fn entries<K: bytemuck::Pod, V: bytemuck::Pod>(
    map: &MapData,
    mut each: impl FnMut(K, V),
) -> Result<()> {
    let entry = |key: &[u8], value: &[u8]| each(pod_read_unaligned(key), pod_read_unaligned(value));
    sys::scan_map(map, usize::MAX, entry).context("cannot read a BPF map")
}

impl Maps {
    pub(super) fn open(programs: &Programs) -> Result<Self> {
        let (mut keys, mut seated, mut listening) =
            (Vec::new(), collections::HashMap::new(), Vec::new());
        entries(&programs.map("SEATS")?, |_: u32, key| keys.push(key))?;
        entries(&programs.map("ASSIGNED")?, |id, seat| {
            _ = seated.insert(ConnectionId(id), Seat(seat))
        })?;
        entries(&programs.map("PORTS")?, |number: u32, port: Port| {
            listening.extend((port != Port::OTHER).then_some(number as u16));
        })?;
        let settings: Array<_, Raw<Settings>> = programs.typed("SETTINGS")?;
        let mut current = Settings { leisure: 0, ..settings.get(&0, 0)?.0 };
        if current.seed == 0 {
            let seed = bytemuck::bytes_of_mut(&mut current.seed);
            rustix::rand::getrandom(seed, rustix::rand::GetRandomFlags::empty())?;
        }
        Ok(Self {
            settings,
            ports: programs.typed("PORTS")?,
            destinations: programs.typed("DESTINATIONS")?,
            peers: programs.typed("PEERS")?,
            gates: programs.typed("GATES")?,
            waits: programs.typed("WAITS")?,
            contracts: programs.typed("CONTRACTS")?,
            meters: programs.typed("METERS")?,
            keys: programs.typed("SEATS")?,
            assigned: programs.typed("ASSIGNED")?,
            flows: programs.typed("FLOWS")?,
            troubles: programs.typed("TROUBLES")?,
            paths: programs.typed("PATHS")?,
            pressures: programs.typed("PRESSURES")?,
            current,
            seats: Seats::new(keys),
            seated,
            listening,
        })
    }

    /// Gives a plan's classes their seats. No packet is sent to a new one yet.
    pub fn seat(&mut self, plan: &Plan) -> Result<()> {
        self.seats
            .reseat(&plan.keys)
            .into_iter()
            .try_for_each(|id| self.furnish(id, plan.keys[id.index()]))
    }

    /// The same for one more copy.
    pub(super) fn seat_copy(&mut self, plan: &Plan, key: ClassKey) -> Result<()> {
        let id = self.seats.add(key);
        self.furnish(id, key)?;
        self.set_contracts(plan, id)
    }

    /// Clears away what the seat's last class left.
    fn furnish(&mut self, id: ClassId, key: ClassKey) -> Result<()> {
        for direction in Direction::BOTH {
            self.meters.set(slot(&self.seats, id, direction), &Raw(Meter::default()), 0)?;
            self.press(id, direction, Pressure::default())?;
        }
        self.rename(id, key)
    }

    pub(super) fn rename(&mut self, id: ClassId, key: ClassKey) -> Result<()> {
        self.seats.rename(id, key);
        Ok(self.keys.set(self.seats.of(id).0, &Raw(key), 0)?)
    }

    /// Frees the seats that have been left, unless they are `in_use`.
    pub(super) fn release(&mut self, in_use: impl Fn(Seat) -> bool) -> Result<()> {
        let free = |seat: Seat| Ok(self.keys.set(seat.0, &Raw(ClassKey::default()), 0)?);
        self.seats.release(in_use).into_iter().try_for_each(free)
    }

    /// Makes the programs follow a plan whose classes have their seats.
    pub fn publish(&mut self, policy: &Policy, plan: &Plan) -> Result<()> {
        (0..plan.keys.len() as u32).try_for_each(|id| self.set_contracts(plan, ClassId(id)))?;
        self.set_destinations(plan)?;
        self.set_gates(plan)?;
        self.current = Settings {
            unqueued: htb::QDISC.into(),
            default_class: self.seats.of(plan.default_class).0,
            destinations: plan.destinations.len() as u32,
            dscp: policy.dscp.into(),
            is_enforcing: (policy.mode == Mode::Enforce).into(),
            longest_wait: policy.protect.latency.map_or(0, |target| {
                target.saturating_mul(LONGEST_WAIT).as_micros().try_into().unwrap_or(u32::MAX)
            }),
            surge: pace(plan.surge),
            lease: now() + LEASE,
            classing: self.current.classing + 1,
            ..self.current
        };
        self.save_settings()?;
        for listener in &policy.listeners {
            self.ports.set(listener.port.into(), &Raw(port(listener)), 0)?;
        }
        for &gone in self.listening.iter().filter(|&&port| policy.listener(port).is_none()) {
            self.ports.set(gone.into(), &Raw(Port::OTHER), 0)?;
        }
        self.listening = policy.listeners.iter().map(|listener| listener.port).collect();
        Ok(())
    }

    pub(super) fn set_contracts(&mut self, plan: &Plan, id: ClassId) -> Result<()> {
        Direction::BOTH.into_iter().try_for_each(|direction| {
            let contract = contract(&plan.shapes[direction], &self.seats, id, direction);
            Ok(self.contracts.set(slot(&self.seats, id, direction), &Raw(contract), 0)?)
        })
    }

    fn set_destinations(&mut self, plan: &Plan) -> Result<()> {
        // IPv4 is mapped into IPv6, but no IPv6 network may take it in.
        let ipv4 = (IpNet::V4(Default::default()), ClassId::HOST);
        let entry =
            |(network, class): &(IpNet, ClassId)| (prefix(*network), self.seats.of(*class).0);
        fill(&mut self.destinations, [ipv4].iter().chain(&plan.destinations).map(entry))
    }

    fn set_gates(&mut self, plan: &Plan) -> Result<()> {
        let entry = |entrance: &Entrance| {
            let (bits, peer) = prefix(entrance.source);
            (
                (u64::BITS + bits, Raw(gate::Entrance { port: entrance.port.into(), peer })),
                Raw(encoding::gates(entrance, &self.seats)),
            )
        };
        fill(&mut self.gates, plan.entrances.iter().map(entry))
    }

    /// Since the programs were loaded.
    pub(super) fn waits(&self) -> Result<Waits> {
        let add = |all: Waits, Raw(one): &Raw<Waits>| Waits {
            sum: all.sum.wrapping_add(one.sum),
            squares: all.squares.wrapping_add(one.squares),
        };
        Ok(self.waits.get(&0, 0)?.iter().fold(Waits::default(), add))
    }

    pub(super) fn set_peers(&mut self, peers: &[IpNet]) -> Result<()> {
        fill(&mut self.peers, peers.iter().take(maps::MAX_PEERS).map(|peer| (prefix(*peer), 0)))
    }

    pub(super) fn set_devices(&mut self, devices: Devices) -> Result<()> {
        (self.current.interface, self.current.mtu) = (devices.interface, devices.mtu);
        self.current.detour = devices.detour.unwrap_or(0);
        self.current.is_steering = devices.is_steering.into();
        self.save_settings()
    }

    pub(super) fn detour(&self) -> u32 {
        self.current.detour
    }

    pub(super) fn set_leisure(&mut self, leisure: Duration) -> Result<()> {
        self.current.leisure = leisure.as_nanos() as Nanos;
        self.save_settings()
    }

    pub(super) fn set_has_agent(&mut self, has_agent: bool) -> Result<()> {
        let before = std::mem::replace(&mut self.current.has_agent, has_agent.into());
        if before == self.current.has_agent { Ok(()) } else { self.save_settings() }
    }

    pub(super) fn leisure(&self) -> Duration {
        Duration::from_nanos(self.current.leisure)
    }

    /// Renews the lease, and starts the next count of each class's busiest connection.
    pub(super) fn pulse(&mut self) -> Result<()> {
        (self.current.lease, self.current.tick) =
            (now() + LEASE, self.current.tick.wrapping_add(1));
        self.save_settings()
    }

    fn save_settings(&mut self) -> Result<()> {
        Ok(self.settings.set(0, &Raw(self.current), 0)?)
    }

    pub fn press(&mut self, id: ClassId, direction: Direction, pressure: Pressure) -> Result<()> {
        let raw = encoding::pressure(pressure, &self.seats, id, direction, (Instant::now(), now()));
        Ok(self.pressures.set(slot(&self.seats, id, direction), &Raw(raw), 0)?)
    }

    pub(super) fn set_path(&mut self, connection: ConnectionId, path: Path) -> Result<()> {
        Ok(self.paths.insert(&connection.0, &Raw(path), 0)?)
    }

    pub(super) fn assign(&mut self, connection: ConnectionId, class: ClassId) -> Result<()> {
        let seat = self.seats.of(class);
        if self.seated.get(&connection) != Some(&seat) {
            self.assigned.insert(&connection.0, &seat.0, 0).context("cannot class a connection")?;
            self.seated.insert(connection, seat);
            self.announce_classing()?;
        }
        Ok(())
    }

    /// Makes every connection look its class up again.
    fn announce_classing(&mut self) -> Result<()> {
        self.current.classing += 1;
        self.save_settings()
    }

    /// For one that has ended, so no other need look its class up again.
    pub(super) fn unassign(&mut self, connection: ConnectionId) -> Result<()> {
        self.seated.remove(&connection);
        removed(self.paths.remove(&connection.0)).and(removed(self.assigned.remove(&connection.0)))
    }

    /// The class of each connection that has one. Drops those of connections that do not `exist`.
    pub(super) fn assignments(
        &mut self,
        exists: impl Fn(ConnectionId) -> bool,
    ) -> Result<Vec<(ConnectionId, ClassKey)>> {
        let paths = self.paths.keys().flatten().map(ConnectionId);
        let gone: Vec<_> =
            self.seated.keys().copied().chain(paths).filter(|id| !exists(*id)).collect();
        gone.into_iter().try_for_each(|id| self.unassign(id))?;
        let keys = self.seats.keys();
        Ok(self.seated.iter().filter_map(|(id, seat)| Some((*id, *keys.get(seat)?))).collect())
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

    /// By [`ClassId`], and without what only the queues know.
    pub(super) fn readings(&self) -> Result<PerDirection<Vec<Reading>>> {
        let slots = self.seats.taken().max().map_or(0, |seat| 2 * (seat.0 as usize + 1));
        let mut meters = Vec::<Meter>::with_capacity(slots);
        sys::scan_map(self.meters.map(), slots, |_, meter| meters.push(pod_read_unaligned(meter)))
            .context("cannot read the meters")?;
        Ok(PerDirection::from_fn(|direction| {
            let meter =
                |seat: Seat| &meters[maps::slot(seat.0, direction == Direction::Produce) as usize];
            self.seats
                .taken()
                .map(meter)
                .map(|meter| encoding::reading(meter, self.current.tick))
                .collect()
        }))
    }

    pub fn troubles(&self) -> Result<BTreeMap<String, u64>> {
        let count = |trouble: Trouble| {
            Ok((trouble.name().to_owned(), self.troubles.get(&(trouble as u32), 0)?.iter().sum()))
        };
        Trouble::ALL.into_iter().map(count).collect()
    }
}

/// Makes `trie` hold just these.
fn fill<K: aya::Pod + Eq + Hash, V: aya::Pod>(
    trie: &mut LpmTrie<MapData, K, V>,
    entries: impl Iterator<Item = ((u32, K), V)>,
) -> Result<()> {
    let wanted: collections::HashMap<_, _> = entries.collect();
    for key in trie.keys().collect::<Result<Vec<_>, _>>()? {
        if !wanted.contains_key(&(key.prefix_len(), key.data())) {
            trie.remove(&key)?;
        }
    }
    let insert = |((bits, network), value)| Ok(trie.insert(&Key::new(bits, network), &value, 0)?);
    wanted.into_iter().try_for_each(insert)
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
