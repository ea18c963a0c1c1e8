//! Follows the connections of clients and replicas.

use aya_ebpf::bindings::{BPF_ANY, BPF_NOEXIST};
use aya_log_ebpf::warn;
use bytemuck::zeroed;
use enforcer_ebpf::flow::{Flow, Handshake};
use enforcer_ebpf::kafka::Reader;
use enforcer_ebpf::maps::{FlowKey, Port, Trouble};
use enforcer_ebpf::packet::{Segment, window_scale};
use enforcer_ebpf::window::Scale;

use crate::classify::{DROPPED, UNTOUCHED};
use crate::context::{Packet, exact_time, stage};
use crate::gates;
use crate::host::Surroundings;
use crate::maps::{self, FLOWS, HANDSHAKES, value};
use crate::shape::shape;

stage!(ke_open_in(segment: Segment, port: Port) = open::<true>);
stage!(ke_open_out(segment: Segment, port: Port) = open::<false>);
stage!(ke_parse_in(segment: Segment, flow: Flow) = parse::<true>);
stage!(ke_parse_out(segment: Segment, flow: Flow) = parse::<false>);
stage!(ke_report(segment: Segment, flow: Flow) = report);
stage!(ke_shape_in(segment: Segment, flow: Flow) = shape::<true>);
stage!(ke_shape_out(segment: Segment, flow: Flow) = shape::<false>);

/// The segment's leaf, unless it has no payload or its connection no state.
#[inline(always)]
pub fn leaf<const INCOMING: bool>(packet: &Packet, segment: &mut Segment, mut port: Port) -> u32 {
    let (skb, now) = (packet.skb, packet.now);
    let mut flow = find(segment);
    if flow.is_none() || segment.has(Segment::SYN) {
        let verdict = (if INCOMING { ke_open_in } else { ke_open_out })(
            skb,
            segment,
            &mut port,
            exact_time(),
        );
        if INCOMING && verdict == DROPPED {
            return DROPPED;
        }
        flow = find(segment);
    }
    let Some(flow) = flow.filter(|_| !segment.has(Segment::SYN)) else { return UNTOUCHED };
    flow.track(segment, INCOMING);
    // Before parsing, so that the daemon knows a connection by the time it hears of its topics.
    if flow.is_report_due(now, packet.settings.leisure) {
        ke_report(skb, segment, flow, now);
    }
    if segment.len != 0 && !flow.conversation.can_skip(segment, INCOMING) {
        (if INCOMING { ke_parse_in } else { ke_parse_out })(skb, segment, flow, now);
        if flow.is_report_due(now, packet.settings.leisure) {
            ke_report(skb, segment, flow, now);
        }
    }
    let leaf = (if INCOMING { ke_shape_in } else { ke_shape_out })(skb, segment, flow, now);
    // With no daemon to do it, closed connections would fill the map.
    if !INCOMING && segment.has(Segment::FIN | Segment::RST) && now >= packet.settings.lease {
        let _ = FLOWS.remove(&segment.ends);
    }
    leaf
}

#[inline(always)]
pub fn find(segment: &Segment) -> Option<&'static mut Flow> {
    value(FLOWS.get_ptr_mut(&segment.ends))
}

#[inline(always)]
fn report(packet: &Packet, segment: &Segment, flow: &mut Flow) -> u32 {
    flow.report(&segment.ends, packet.now, maps::send);
    UNTOUCHED
}

#[inline(always)]
fn open<const INCOMING: bool>(packet: &Packet, segment: &Segment, port: &Port) -> u32 {
    // Linux 6.1 takes no key from what a global function was passed.
    let key = segment.ends;
    if segment.has(Segment::SYN) {
        let is_calling = INCOMING && !segment.has(Segment::ACK);
        if is_calling && !gates::admits(packet, segment) && packet.settings.is_enforcing != 0 {
            return DROPPED;
        }
        shake_hands::<INCOMING>(packet, segment, &key);
    } else {
        new_flow(packet, segment, &key, *port);
    }
    UNTOUCHED
}

#[inline(always)]
fn parse<const INCOMING: bool>(packet: &Packet, segment: &Segment, flow: &mut Flow) -> u32 {
    if let Some(host) = Surroundings::of(packet) {
        Reader::<_, INCOMING>::read(&host, &mut flow.conversation, segment);
    }
    UNTOUCHED
}

#[inline(always)]
fn shake_hands<const INCOMING: bool>(packet: &Packet, segment: &Segment, key: &FlowKey) {
    let (mut handshake, scale) = (Handshake::default(), window_scale(packet, segment));
    if INCOMING {
        handshake.path.client_scale = scale;
    } else {
        // Only our own SYN proves that a new connection has taken the place of an old one.
        let _ = FLOWS.remove(key);
    }
    if !INCOMING && segment.has(Segment::ACK) {
        let path = &mut handshake.path;
        (path.client_scale, path.broker_scale) = if scale == Scale::default() {
            (Scale::new(0), Scale::new(0))
        } else {
            (
                value(HANDSHAKES.get_ptr_mut(key))
                    .map_or(Scale::default(), |asked| asked.path.client_scale),
                scale,
            )
        };
        (handshake.first_request, handshake.first_response) = (segment.ack, segment.seq.plus(1));
        handshake.answered = packet.now;
    }
    let _ = HANDSHAKES.insert(key, &handshake, u64::from(BPF_ANY));
}

/// Makes none until the connection has a payload.
#[inline(always)]
fn new_flow(packet: &Packet, segment: &Segment, key: &FlowKey, port: Port) {
    static NEW: Flow = zeroed();
    let mut handshake = value(HANDSHAKES.get_ptr_mut(key)).filter(|one| one.answered != 0);
    if let Some(handshake) = &mut handshake
        && handshake.path.round_trip_micros == 0
    {
        handshake.path.sample(packet.now.saturating_sub(handshake.answered));
    }
    let Some(state) = maps::state().filter(|_| segment.len != 0) else { return };
    let created = FLOWS.insert(key, &NEW, u64::from(BPF_NOEXIST)).is_ok();
    let Some(flow) = value(FLOWS.get_ptr_mut(key)) else {
        maps::count(Trouble::FlowsFull);
        if state.may_warn(packet.now) {
            let context = packet.tc();
            warn!(&context, "no room for more connections, so new ones get the default class");
        }
        return;
    };
    if created {
        flow.conversation.flow = packet.settings.seed.wrapping_add(state.flows_seen.add(1));
        flow.is_replication = (port == Port::REPLICATION).into();
        flow.conversation.open(port != Port::PLAINTEXT, handshake.as_deref());
        flow.path = handshake.map(|handshake| handshake.path).unwrap_or_default();
        let _ = HANDSHAKES.remove(key);
    }
}
