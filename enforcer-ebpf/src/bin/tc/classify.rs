//! From a packet to its HTB leaf.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use aya_ebpf::maps::lpm_trie::Key;
use aya_ebpf::programs::TcContext;
use aya_log_ebpf::warn;
use bytemuck::zeroed;
use enforcer_ebpf::flow::{Flow, Handshake};
use enforcer_ebpf::kafka::Reader;
use enforcer_ebpf::lane::Load;
use enforcer_ebpf::maps::{CONTROL_CLASS, ClassIndex, FlowKey, HOST_CLASS, Port, Trouble, slot};
use enforcer_ebpf::meter::{self, Tree};
use enforcer_ebpf::packet::{self, Kind, Segment};

use crate::host::Packet;
use crate::maps::{self, ASSIGNED, Classes, DESTINATIONS, FLOWS, HANDSHAKES, PORTS, value};

/// In place of a leaf: leave the packet alone.
pub const UNTOUCHED: u32 = 0;

#[inline(always)]
pub fn leaf<const INCOMING: bool>(packet: &Packet) -> u32 {
    let (len, ethertype) = (packet.context().len, u16::from_be(packet.context().protocol as u16));
    let mut segment = Segment::default();
    let (class, bytes) = match packet::dissect(packet, ethertype, len, &mut segment) {
        Kind::Upkeep if INCOMING => return UNTOUCHED,
        Kind::Upkeep => (CONTROL_CLASS, len),
        Kind::Other => (host_class::<INCOMING>(packet, &segment), len),
        Kind::Tcp => {
            let number = if INCOMING { segment.destination_port } else { segment.source_port };
            let port = PORTS.get(u32::from(number)).map_or(Port::OTHER, |port| *port);
            let is_kafka = port != Port::OTHER;
            if is_kafka {
                let leaf = kafka_leaf::<INCOMING>(packet, &segment, port);
                if leaf != UNTOUCHED {
                    return leaf;
                }
            }
            if segment.len == 0 && (is_kafka || !segment.has(Segment::FIN | Segment::RST)) {
                (CONTROL_CLASS, len)
            } else if is_kafka {
                (packet.settings.default_class, segment.len)
            } else {
                (host_class::<INCOMING>(packet, &segment), segment.len)
            }
        }
    };
    let slot = slot(class, INCOMING);
    meter::mark(&mut Classes, slot, packet.now, bytes);
    Classes.class(slot).map_or(UNTOUCHED, |(contract, _)| contract.borrowing_leaf)
}

#[inline(always)]
fn host_class<const INCOMING: bool>(packet: &Packet, segment: &Segment) -> ClassIndex {
    if packet.settings.destinations == 0 {
        return HOST_CLASS;
    }
    let peer = if INCOMING { segment.source } else { segment.destination };
    DESTINATIONS.get(&Key::new(128, peer)).map_or(HOST_CLASS, |class| *class)
}

/// The leaf for a segment on a listener, unless it has no payload or its connection no state.
#[inline(always)]
fn kafka_leaf<const INCOMING: bool>(packet: &Packet, segment: &Segment, port: Port) -> u32 {
    let key = FlowKey::of(segment, INCOMING);
    if segment.has(Segment::SYN) {
        // Only our own answer proves that a new connection has taken the place of an old one.
        if !INCOMING && segment.has(Segment::ACK) {
            let start =
                Handshake { first_request: segment.ack, first_response: segment.seq.plus(1) };
            let _ = FLOWS.remove(&key);
            let _ = HANDSHAKES.insert(&key, &start, u64::from(BPF_ANY));
        }
        return UNTOUCHED;
    }
    let flow = match value(FLOWS.get_ptr_mut(&key)) {
        None if segment.len != 0 => new_flow(packet, &key, port),
        found => found,
    };
    let Some(flow) = flow else { return UNTOUCHED };

    if segment.has(Segment::ACK) {
        flow.lane(!INCOMING).acknowledge(segment.ack);
    }
    flow.track(segment, INCOMING);
    // Before parsing, so that the daemon knows a connection by the time it hears of its topics.
    flow.report(&key, packet.now, maps::send);
    if segment.len == 0 {
        // The end of a stream must not overtake the stream.
        let ends = segment.has(Segment::FIN | Segment::RST);
        return if ends { flow.lane(INCOMING).queued_in() } else { UNTOUCHED };
    }
    Reader::<_, INCOMING>::read(packet, &mut flow.conversation, segment);
    flow.report(&key, packet.now, maps::send);

    let assigned = value(ASSIGNED.get_ptr_mut(flow.conversation.flow));
    let class: ClassIndex = assigned.map_or(packet.settings.default_class, |class| *class);
    let slot = slot(class, INCOMING);
    meter::mark(&mut Classes, slot, packet.now, segment.len);
    let load = Load {
        end: segment.end(),
        wire_bytes: segment.len + segment.offset * packet.context().gso_segs.max(1),
        frame_bytes: flow.conversation.frame_bytes(INCOMING).max(segment.len),
    };
    Classes.class(slot).map_or(UNTOUCHED, |(contract, meter)| {
        flow.lane(INCOMING).steer(contract, &mut meter.lane, load, packet.now)
    })
}

#[inline(always)]
fn new_flow(packet: &Packet, key: &FlowKey, port: Port) -> Option<&'static mut Flow> {
    static NEW: Flow = zeroed();
    let state = maps::state()?;
    let created = FLOWS.insert(key, &NEW, u64::from(BPF_NOEXIST)).is_ok();
    let Some(flow) = value(FLOWS.get_ptr_mut(key)) else {
        maps::count(Trouble::FlowsFull);
        if state.may_warn(packet.now) {
            let context = TcContext::new(packet.skb);
            warn!(&context, "no room for more connections, so new ones get the default class");
        }
        return None;
    };
    if created {
        flow.conversation.flow = state.flows_seen.add(1) + 1;
        flow.conversation.open(port == Port::TLS, value(HANDSHAKES.get_ptr_mut(key)).as_deref());
        let _ = HANDSHAKES.remove(key);
    }
    Some(flow)
}
