//! From a packet to its HTB leaf.

use aya_ebpf::maps::lpm_trie::Key;
use enforcer_ebpf::maps::*;
use enforcer_ebpf::meter;
use enforcer_ebpf::packet::{self, Kind, Segment};

use crate::host::Packet;
use crate::listener;
use crate::maps::{self, Classes, DESTINATIONS, PEERS, PORTS};

/// In place of a leaf: leave the packet alone.
pub const UNTOUCHED: u32 = 0;
/// In place of a leaf: the packet repeats one that is still queued, or its sender is to repeat it later.
pub const DROPPED: u32 = 1;

#[inline(always)]
pub fn leaf<const INCOMING: bool>(packet: &Packet) -> u32 {
    let mut segment = Segment::default();
    let class = match dissect(packet, &mut segment) {
        Kind::Upkeep if INCOMING => return UNTOUCHED,
        Kind::Upkeep => CONTROL_CLASS,
        Kind::Other => host_class::<INCOMING>(packet, &segment),
        Kind::Tcp => {
            let port = port::<INCOMING>(&segment);
            let is_followed = port != Port::OTHER && port != Port::CONTROLLER;
            if is_followed {
                let leaf = listener::leaf::<INCOMING>(packet, &segment, port);
                if leaf != UNTOUCHED {
                    return leaf;
                }
            }
            let ends_queued_stream = !is_followed && segment.has(Segment::FIN | Segment::RST);
            match port {
                Port::CONTROLLER => CONTROLLER_CLASS,
                _ if segment.len == 0 && !ends_queued_stream => CONTROL_CLASS,
                Port::REPLICATION => REPLICATION_CLASS,
                Port::OTHER => host_class::<INCOMING>(packet, &segment),
                _ => packet.settings.default_class,
            }
        }
    };
    let slot = slot(class, INCOMING);
    let (bytes, headers) = if segment.len == 0 {
        (packet.context().len, 0)
    } else {
        (segment.len, packet.headers(&segment))
    };
    meter::mark(&mut Classes, slot, packet.now, bytes, headers);
    if INCOMING && class == CONTROLLER_CLASS {
        // No fault of the detour may cost a broker its lease.
        return UNTOUCHED;
    }
    maps::contract(slot).map_or(UNTOUCHED, |contract| packet.queue(contract))
}

/// Notes that a packet has left our queue for the broker.
#[inline(never)]
pub fn delivered(packet: &Packet) {
    let mut segment = Segment::default();
    if dissect(packet, &mut segment) == Kind::Tcp
        && segment.len != 0
        && let Some(flow) = listener::find::<true>(&segment)
    {
        flow.served_from = packet.now;
    }
}

/// Not inlined, which keeps the headers off the stack that the parser needs.
#[inline(never)]
fn dissect(packet: &Packet, segment: &mut Segment) -> Kind {
    let context = packet.context();
    packet::dissect(packet, u16::from_be(context.protocol as u16), context.len, segment)
}

/// A broker also connects to its peers' listeners, which are taken to have the same ports.
#[inline(always)]
fn port<const INCOMING: bool>(segment: &Segment) -> Port {
    let role = |number: u16| PORTS.get(u32::from(number)).map_or(Port::OTHER, |port| *port);
    let (from, to) = (segment.source_port, segment.destination_port);
    match role(if INCOMING { to } else { from }) {
        Port::OTHER => match role(if INCOMING { from } else { to }) {
            Port::PLAINTEXT | Port::TLS if is_peer::<INCOMING>(segment) => Port::REPLICATION,
            Port::PLAINTEXT | Port::TLS => Port::OTHER,
            remote => remote,
        },
        local => local,
    }
}

/// Not inlined, which keeps its key off the stack that the parser needs.
#[inline(never)]
pub fn is_peer<const INCOMING: bool>(segment: &Segment) -> bool {
    let peer = if INCOMING { segment.source } else { segment.destination };
    PEERS.get(&Key::new(128, peer)).is_some()
}

#[inline(always)]
fn host_class<const INCOMING: bool>(packet: &Packet, segment: &Segment) -> ClassIndex {
    if packet.settings.destinations == 0 {
        return HOST_CLASS;
    }
    let peer = if INCOMING { segment.source } else { segment.destination };
    DESTINATIONS.get(&Key::new(128, peer)).map_or(HOST_CLASS, |class| *class)
}
