//! From a packet to its HTB leaf.

use aya_ebpf::maps::lpm_trie::Key;
use enforcer_ebpf::maps::*;
use enforcer_ebpf::meter;
use enforcer_ebpf::packet::{Kind, Segment};

use crate::context::{Packet, stage};
use crate::headers::{dissect, dissect_a_copy};
use crate::listener;
use crate::maps::{self, Classes, DESTINATIONS, PEERS, PORTS};

/// In place of a leaf: leave the packet alone.
pub const UNTOUCHED: u32 = 0;
/// In place of a leaf: the packet repeats one that is still queued, or its sender is to repeat it later.
pub const DROPPED: u32 = 1;

#[inline(always)]
pub fn leaf<const INCOMING: bool>(packet: &Packet) -> u32 {
    let mut segment = Segment::default();
    let class = match dissect::<INCOMING>(packet, &mut segment) {
        Kind::Upkeep if INCOMING => return UNTOUCHED,
        Kind::Upkeep => CONTROL_CLASS,
        Kind::Other => host_class(packet, &segment),
        Kind::Tcp => {
            let port = port(&segment);
            let is_followed = port != Port::OTHER && port != Port::CONTROLLER;
            if is_followed {
                let leaf = listener::leaf::<INCOMING>(packet, &mut segment, port);
                if leaf != UNTOUCHED {
                    return leaf;
                }
            }
            let ends_queued_stream = !is_followed && segment.has(Segment::FIN | Segment::RST);
            match port {
                Port::CONTROLLER => CONTROLLER_CLASS,
                _ if segment.len == 0 && !ends_queued_stream => CONTROL_CLASS,
                Port::REPLICATION => REPLICATION_CLASS,
                Port::OTHER => host_class(packet, &segment),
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
    let Some(contract) = maps::contract(slot) else { return UNTOUCHED };
    meter::mark(&mut Classes, slot, packet.time_to_mark(contract), bytes, headers);
    if INCOMING && class == CONTROLLER_CLASS {
        // No fault of the detour may cost a broker its lease.
        return UNTOUCHED;
    }
    // The end of a stream must not overtake its last bytes, whose class is not known here.
    if !segment.has(Segment::FIN | Segment::RST) && packet.needs_no_queue::<INCOMING>(contract) {
        return packet.settings.unqueued;
    }
    packet.queue(contract)
}

stage!(ke_delivered() = delivered);

/// Notes that a packet is past our queue, on its way to the broker.
#[inline(always)]
fn delivered(packet: &Packet) -> u32 {
    let mut segment = Segment::default();
    if dissect_a_copy::<true>(packet, &mut segment) == Kind::Tcp
        && segment.len != 0
        && let Some(flow) = listener::find(&segment)
    {
        flow.served_from = packet.now;
    }
    UNTOUCHED
}

/// A broker also connects to its peers' listeners, which are taken to have the same ports.
#[inline(always)]
fn port(segment: &Segment) -> Port {
    let role = |number: u16| PORTS.get(u32::from(number)).map_or(Port::OTHER, |port| *port);
    match role(segment.ends.local_port) {
        Port::OTHER => match role(segment.ends.peer_port) {
            Port::PLAINTEXT | Port::TLS if is_peer(segment) => Port::REPLICATION,
            Port::PLAINTEXT | Port::TLS => Port::OTHER,
            remote => remote,
        },
        local => local,
    }
}

/// Not inlined, which keeps its key off the stack that the parser needs.
#[inline(never)]
pub fn is_peer(segment: &Segment) -> bool {
    PEERS.get(&Key::new(128, segment.ends.peer)).is_some()
}

#[inline(always)]
fn host_class(packet: &Packet, segment: &Segment) -> ClassIndex {
    if packet.settings.destinations == 0 {
        return HOST_CLASS;
    }
    DESTINATIONS.get(&Key::new(128, segment.ends.peer)).map_or(HOST_CLASS, |class| *class)
}
