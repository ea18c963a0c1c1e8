//! Looks at the machine for `doctor`, and changes nothing on it.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixDatagram;

use anyhow::Result;
use aya::programs::links::{FdLink, PinnedLink};
use netlink_packet_sock_diag::inet::StateFlags;
use rtnetlink::RouteMessageBuilder;
use rtnetlink::packet_route::RouteNetlinkMessage::{GetRoute, NewRoute};
use rtnetlink::packet_route::route::RouteAttribute;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use super::hooks::{Hook, Hooks};
use super::htb::{self, Root};
use super::interface::{Claim, Interface};
use super::netlink::{IfIndex, Netlink};
use super::pins::{self, Pins};
use super::queues::Queues;
use super::{Programs, clsact, privileges, sockets, sys, veth};
use crate::model::*;

fn probe(result: Result<()>) -> Probe {
    result.map_or_else(|error| Probe::Failed(format!("{error:#}")), |()| Probe::Passed)
}

/// Needs a runtime, for the programs' log.
pub fn machine(plan: &Plan) -> MachineFacts {
    let privileges = probe(privileges::to_enforce());
    let kernel = if privileges == Probe::Passed {
        rehearse(plan).unwrap_or_else(|error| probe(Err(error)))
    } else {
        Probe::Untried
    };
    MachineFacts { privileges, kernel, pinning: probe(pins::check()) }
}

/// Installs the first classes and a program in a network namespace of its own, as a start would.
fn rehearse(plan: &Plan) -> Result<Probe> {
    let (programs, mut maps, ..) = Programs::load(None)?;
    maps.seat(plan)?;
    let seats = &maps.seats;
    let in_scratch = || {
        // SAFETY: the file table stays shared.
        if unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.is_err() {
            return Ok(Probe::Untried);
        }
        let (netlink, index) = (Netlink::connect()?, IfIndex(0));
        let (pair, _) = veth::ensure(&netlink, index)?;
        htb::add_root(&netlink, pair.shaper.index, false)?;
        let mut shape = plan.shapes.produce.clone();
        shape.classes.truncate(ClassId::SYSTEM.len());
        Queues::new(pair.shaper.index).reconcile(&netlink, &shape, seats)?;
        let pins = Pins::of(index)?;
        Hooks::open(&pins).attach(
            &netlink,
            (&programs, &pins),
            Hook::Return,
            pair.far_end.index,
        )?;
        Ok(Probe::Passed)
    };
    std::thread::scope(|scope| scope.spawn(in_scratch).join().expect("it does not panic"))
}

pub fn interface(policy: &Policy) -> Result<InterfaceFacts> {
    let (netlink, diag) = (Netlink::connect()?, Netlink::for_sockets()?);
    let (interface, all) =
        (Interface::find(&netlink, &policy.interface)?, Interface::all(&netlink)?);
    let by_index: HashMap<_, _> = all.iter().map(|one| (one.index, one)).collect();
    let name = |index| Some(by_index.get(&index)?.name.escape_debug().to_string());

    // A VLAN's packets pass the device below it, and a bond's pass its members.
    let passes = |device: IfIndex| {
        let mut below =
            std::iter::successors(Some(device), |index| by_index.get(index)?.lower).take(8);
        below.any(|index| index == interface.index || Some(index) == interface.master)
    };
    let mut peers = BTreeMap::<IpAddr, usize>::new();
    for (Endpoints { peer, local }, _) in sockets::all(&diag, StateFlags::ESTABLISHED)? {
        if policy.role(local.port()) == Some(Role::Client) {
            *peers.entry(peer.ip()).or_default() += 1;
        }
    }
    let mut bypasses = BTreeMap::<String, (usize, IpAddr)>::new();
    for (peer, count) in peers {
        if let Some(device) = route(&netlink, peer).filter(|device| !passes(*device)).and_then(name)
        {
            bypasses.entry(device).or_insert((0, peer)).0 += count;
        }
    }

    let pins = Pins::of(interface.index)?;
    let root = Root::of(&netlink, interface.index);
    let places = [Hook::Ingress, Hook::Egress]
        .map(|hook| programs_ahead(&netlink, &pins, interface.index, hook));
    Ok(InterfaceFacts {
        is_up: interface.is_up,
        speed: speed(&interface.name),
        master: interface.master.and_then(name),
        is_claimed: Claim::is_taken(interface.index),
        is_installed: pins.exist() || matches!(root, Root::Ours(_)),
        foreign_qdisc: if let Root::Foreign(qdisc) = root { Some(qdisc) } else { None },
        programs_ahead: places.into_iter().flatten().sum(),
        bypasses,
    })
}

/// The address at which each port is being listened on.
pub fn listening() -> Result<HashMap<u16, SocketAddr>> {
    let all = sockets::all(&Netlink::for_sockets()?, StateFlags::LISTEN)?;
    Ok(all.into_iter().map(|(Endpoints { local, .. }, _)| (local.port(), local)).collect())
}

/// The device through which `peer` is reached.
fn route(netlink: &Netlink, peer: IpAddr) -> Option<IfIndex> {
    let bits = if peer.is_ipv4() { 32 } else { 128 };
    let request = RouteMessageBuilder::<IpAddr>::new().destination_prefix(peer, bits).ok()?.build();
    let NewRoute(route) = netlink.ask(GetRoute(request), 0).ok()?.pop()? else { return None };
    route.attributes.iter().find_map(|one| {
        if let RouteAttribute::Oif(index) = one { Some(IfIndex(*index)) } else { None }
    })
}

/// How many programs run before ours. None if ours is not attached.
fn programs_ahead(netlink: &Netlink, pins: &Pins, device: IfIndex, hook: Hook) -> Option<usize> {
    let Ok(attached) = sys::tcx_programs(device.0, hook.is_incoming()) else {
        return clsact::filters(netlink, device, hook.is_incoming())
            .ok()?
            .iter()
            .position(|one| one.is_ours);
    };
    let link = FdLink::from(PinnedLink::from_pin(pins.link(hook.program())).ok()?);
    let ours = link.info().ok()?.program_id();
    attached.iter().position(|id| *id == ours)
}

/// What the driver says, if anything. Unlike `/sys`, this is always of our own network namespace.
pub fn speed(interface: &str) -> Option<Rate> {
    const ETHTOOL_GSET: u32 = 1;
    // `struct ethtool_cmd`, which has the two halves of the Mbit/s apart.
    let (mut command, socket) = ([0u32; 11], UnixDatagram::unbound().ok()?);
    command[0] = ETHTOOL_GSET;
    let mut ifr_name = [0; libc::IFNAMSIZ];
    ifr_name.iter_mut().zip(interface.bytes()).for_each(|(to, from)| *to = from as libc::c_char);
    let mut request = libc::ifreq {
        ifr_name,
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_data: command.as_mut_ptr().cast() },
    };
    // SAFETY: the request and the command have the sizes that the kernel expects, and outlive the call.
    (unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCETHTOOL as _, &raw mut request) } == 0)
        .then_some(())?;
    let halves: [u16; 22] = bytemuck::cast(command);
    let megabits = u32::from(halves[14]) << 16 | u32::from(halves[6]);
    (1..u32::MAX).contains(&megabits).then(|| Rate(u64::from(megabits) * 125_000))
}
