//! Reads and writes the programs' maps.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::lpm_trie::{Key, LpmTrie};
use aya::maps::{Array, HashMap, Map, MapData, MapError, PerCpuArray};
use enforcer_ebpf::flow::Flow;
use enforcer_ebpf::maps::{self, ClassIndex, FlowId, FlowKey, Port, Settings, Trouble};
use enforcer_ebpf::meter::{Contract, Meter, Pace, Slot};
use enforcer_ebpf::packet::Address;
use ipnet::IpNet;

use super::htb::{self, Part};
use crate::model::*;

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

pub struct Maps {
    settings: Array<MapData, Raw<Settings>>,
    ports: Array<MapData, Raw<Port>>,
    destinations: LpmTrie<MapData, Address, ClassIndex>,
    contracts: Array<MapData, Raw<Contract>>,
    meters: Array<MapData, Raw<Meter>>,
    assigned: HashMap<MapData, FlowId, ClassIndex>,
    flows: HashMap<MapData, Raw<FlowKey>, Raw<Flow>>,
    troubles: PerCpuArray<MapData, u64>,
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
        })
    }

    /// `interface` and `detour` are device indexes.
    pub fn configure(
        &mut self,
        policy: &Policy,
        plan: &Plan,
        interface: u32,
        detour: u32,
    ) -> Result<()> {
        let mut seed = [0; 8];
        rustix::rand::getrandom(&mut seed, rustix::rand::GetRandomFlags::empty())?;
        let settings = Settings {
            seed: u64::from_ne_bytes(seed),
            interface,
            detour,
            unqueued: htb::QDISC.into(),
            default_class: policy.default_class().0,
            destinations: plan.destinations.len() as u64,
        };
        self.settings.set(0, Raw(settings), 0)?;
        for listener in &policy.listeners {
            self.ports.set(
                listener.port.into(),
                Raw(if listener.tls { Port::TLS } else { Port::PLAINTEXT }),
                0,
            )?;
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
            for id in policy.ids() {
                self.contracts.set(
                    slot(id, direction),
                    Raw(contract(&plan.shapes[direction], id, direction)),
                    0,
                )?;
            }
        }
        Ok(())
    }

    pub fn assign(&mut self, connection: ConnectionId, class: ClassId) -> Result<()> {
        self.assigned.insert(connection.0, class.0, 0).context("cannot class a connection")
    }

    pub(super) fn unassign(&mut self, connection: ConnectionId) -> Result<()> {
        removed(self.assigned.remove(&connection.0))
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

    pub fn colours(&self, direction: Direction, classes: usize) -> Result<Vec<Reading>> {
        let reading = |id| {
            let Raw(meter) = self.meters.get(&slot(ClassId(id), direction), 0)?;
            let [green, yellow, red] =
                [meter.green_bytes, meter.yellow_bytes, meter.red_bytes].map(|n| Bytes(n.get()));
            Ok(Reading { bytes: Colours { green, yellow, red }, ..Reading::default() })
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
    let pace = |allowance: Allowance| Pace::new(allowance.rate.0, allowance.burst.0);
    let limit_from = |start: Option<ClassId>| {
        let limited = std::iter::successors(start, |&id| class(id).parent)
            .find(|&id| class(id).peak.is_some());
        limited.map_or(Contract::NO_LIMIT, |id| slot(id, direction))
    };
    Contract {
        committed: pace(class(id).committed),
        peak: class(id).peak.map(pace).unwrap_or_default(),
        lane: class(id).lanes.map(|lanes| pace(lanes.green)).unwrap_or_default(),
        green_leaf: htb::handle(id, Part::Green).into(),
        borrowing_leaf: htb::handle(id, Part::Borrowing).into(),
        first_limit: limit_from(Some(id)),
        next_limit: limit_from(class(id).parent),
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
