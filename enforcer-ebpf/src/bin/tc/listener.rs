//! Follows the connections of clients and replicas.

use aya_ebpf::bindings::{__sk_buff, BPF_ANY, BPF_NOEXIST};
use aya_ebpf::programs::TcContext;
use aya_log_ebpf::warn;
use bytemuck::zeroed;
use enforcer_ebpf::flow::{Flow, Handshake};
use enforcer_ebpf::kafka::Reader;
use enforcer_ebpf::maps::{FlowKey, Port, Trouble};
use enforcer_ebpf::meter::Nanos;
use enforcer_ebpf::packet::{Segment, window_scale};
use enforcer_ebpf::window::Scale;

use crate::classify::{DROPPED, UNTOUCHED};
use crate::gates;
use crate::host::Packet;
use crate::maps::{self, FLOWS, HANDSHAKES, value};
use crate::shape::shape;

/// Defines a function that the verifier checks once, and not again for each way of getting there,
/// and whose stack is its own. That takes an exported symbol, and arguments that may be null.
macro_rules! stage {
    ($name:ident($subject:ty) = $body:expr) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(
            skb: *mut __sk_buff,
            segment: *const Segment,
            subject: *mut $subject,
            now: Nanos,
        ) -> u32 {
            // SAFETY: `leaf` passes the program's context and two references.
            match unsafe { (Packet::new(skb, now), segment.as_ref(), subject.as_mut()) } {
                (Some(packet), Some(segment), Some(subject)) => $body(&packet, segment, subject),
                _ => UNTOUCHED,
            }
        }
    };
}

stage!(ke_open_in(Port) = open::<true>);
stage!(ke_open_out(Port) = open::<false>);
stage!(ke_parse_in(Flow) = parse::<true>);
stage!(ke_parse_out(Flow) = parse::<false>);
stage!(ke_shape_in(Flow) = shape::<true>);
stage!(ke_shape_out(Flow) = shape::<false>);

/// The segment's leaf, unless it has no payload or its connection no state.
#[inline(always)]
pub fn leaf<const INCOMING: bool>(packet: &Packet, segment: &Segment, mut port: Port) -> u32 {
    let (skb, now) = (packet.skb, packet.now);
    let mut flow = find::<INCOMING>(segment);
    if flow.is_none() || segment.has(Segment::SYN) {
        let verdict =
            (if INCOMING { ke_open_in } else { ke_open_out })(skb, segment, &mut port, now);
        if INCOMING && verdict == DROPPED {
            return DROPPED;
        }
        flow = find::<INCOMING>(segment);
    }
    let Some(flow) = flow.filter(|_| !segment.has(Segment::SYN)) else { return UNTOUCHED };
    flow.track(segment, INCOMING);
    // Before parsing, so that the daemon knows a connection by the time it hears of its topics.
    if flow.is_report_due(now, packet.settings.leisure) {
        report::<INCOMING>(segment, flow, now);
    }
    if segment.len != 0 {
        (if INCOMING { ke_parse_in } else { ke_parse_out })(skb, segment, flow, now);
        if flow.is_report_due(now, packet.settings.leisure) {
            report::<INCOMING>(segment, flow, now);
        }
    }
    let leaf = (if INCOMING { ke_shape_in } else { ke_shape_out })(skb, segment, flow, now);
    // With no daemon to do it, closed connections would fill the map.
    if !INCOMING && segment.has(Segment::FIN | Segment::RST) && now >= packet.settings.lease {
        forget(segment);
    }
    leaf
}

// The next three are not inlined, which keeps their keys off the stack that the parser needs.
#[inline(never)]
pub fn find<const INCOMING: bool>(segment: &Segment) -> Option<&'static mut Flow> {
    value(FLOWS.get_ptr_mut(&FlowKey::of(segment, INCOMING)))
}

#[inline(never)]
fn forget(outgoing: &Segment) {
    let _ = FLOWS.remove(&FlowKey::of(outgoing, false));
}

#[inline(never)]
fn report<const INCOMING: bool>(segment: &Segment, flow: &mut Flow, now: Nanos) {
    flow.report(&FlowKey::of(segment, INCOMING), now, maps::send);
}

#[inline(always)]
fn open<const INCOMING: bool>(packet: &Packet, segment: &Segment, port: &Port) -> u32 {
    let key = FlowKey::of(segment, INCOMING);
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
    Reader::<_, INCOMING>::read(packet, &mut flow.conversation, segment);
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
            let context = TcContext::new(packet.skb);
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
