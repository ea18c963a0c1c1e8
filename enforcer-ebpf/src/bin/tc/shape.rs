//! Holds a connection to its class: its window, its credit, its two fields and its leaf.

use bytemuck::Zeroable;
use enforcer_ebpf::flow::{Flow, Half};
use enforcer_ebpf::kafka::SpotKind;
use enforcer_ebpf::lane::{MOVE_GRACE, SMALL_FRAME, STANDBY_GRACE};
use enforcer_ebpf::maps::{
    CONTROL_CLASS, CREDIT_CLASS, ClassIndex, FlowId, REPLICATION_CLASS, slot,
};
use enforcer_ebpf::meter::{self, Colour, Contract, MILLISECOND, Nanos, Pace, SECOND};
use enforcer_ebpf::packet::{Segment, Seq};
use enforcer_ebpf::pressure::{Bars, Postponement};
use enforcer_ebpf::service::SHORT_ANSWER;
use enforcer_ebpf::{edit, window};

use crate::classify::{DROPPED, UNTOUCHED};
use crate::context::{Packet, exact_time};
use crate::maps::{self, ASSIGNED, Classes, PATHS, WAITS, value};

/// What one connection may send as control traffic: a login, a join and its heartbeats.
const SMALL_TALK: Pace = Pace::new(2000, 32_000);
/// What may wait of a class's rate, for each connection, while there is no daemon.
const STANDBY_QUEUE: Nanos = 8 * MILLISECOND;

/// Acts on a segment that has been parsed, and gives its leaf.
#[inline(always)]
pub fn shape<const INCOMING: bool>(packet: &Packet, segment: &Segment, flow: &mut Flow) -> u32 {
    let classing = packet.settings.classing;
    if segment.len != 0 && flow.classing != classing {
        let assigned = value(ASSIGNED.get_ptr_mut(&key(flow)));
        let default = if flow.is_replication != 0 {
            REPLICATION_CLASS
        } else {
            packet.settings.default_class
        };
        flow.class = assigned.map_or(default, |class| *class);
        flow.classing = classing;
    }
    if packet.settings.is_enforcing == 0 {
        return observe::<INCOMING>(packet, segment, flow);
    }
    if segment.has(Segment::ACK) {
        acknowledge::<INCOMING>(packet, segment, flow);
    }
    if segment.len == 0 {
        // The end of a stream must not overtake the stream.
        let ends = segment.has(Segment::FIN | Segment::RST);
        return if ends { flow.half(INCOMING).lane.queued_in() } else { UNTOUCHED };
    }
    if INCOMING && must_wait(packet, segment, flow) {
        flow.conversation.take_spot(true);
        return DROPPED;
    }
    let fresh = flow.half(INCOMING).sequence.pass(segment);
    if fresh.before(segment.end()) {
        account::<INCOMING>(packet, segment, flow);
    } else if INCOMING && is_needless(packet, segment, flow) {
        return DROPPED;
    }
    edit::<INCOMING>(packet, segment, flow, fresh);
    steer::<INCOMING>(packet, segment, flow)
}

/// A copy, since Linux 6.1 takes no map key from a function's argument.
#[inline(always)]
fn key(flow: &Flow) -> FlowId {
    flow.conversation.flow
}

/// Only colours and counts.
#[inline(always)]
fn observe<const INCOMING: bool>(packet: &Packet, segment: &Segment, flow: &mut Flow) -> u32 {
    // An offer must not wait for enforcement to begin, nor an old edit for a sequence that wraps.
    flow.conversation.take_spot(INCOMING);
    *flow.half(INCOMING) = Half::zeroed();
    if segment.len == 0 {
        return UNTOUCHED;
    }
    flow.conversation.asked.take_mutation();
    if INCOMING {
        let requests = flow.conversation.asked.take_count();
        maps::meter(slot(flow.class, true)).map(|meter| meter.requests.add(requests.into()));
    } else {
        time_answer(packet, segment, flow);
    }
    let is_small_talk = flow.conversation.is_small_talk(segment, INCOMING);
    let slot = slot(if is_small_talk { CONTROL_CLASS } else { flow.class }, INCOMING);
    let now = maps::contract(slot).map_or(packet.now, |contract| packet.time_to_mark(contract));
    meter::mark(&mut Classes, slot, now, segment.len, packet.headers(segment));
    packet.settings.unqueued
}

/// Whether a segment has records that there is no room for, or a mutation ahead of its rate.
#[inline(always)]
fn must_wait(packet: &Packet, segment: &Segment, flow: &mut Flow) -> bool {
    let (slot, mutation) = (slot(flow.class, true), flow.conversation.asked.take_mutation());
    let Some(pressure) = packet.pressure(slot) else { return false };
    // The first one that waits holds up those behind it.
    if let Some(at) = mutation.filter(|_| packet.now >= flow.postponed.until) {
        flow.postponed = Postponement { until: pressure.mutations_from, at, padding: 0 };
    }
    if pressure.bars == Bars::RECORDS && flow.brings_records(segment) {
        maps::meter(slot).map(|meter| meter.stopped.add(1));
        return true;
    }
    packet.now < flow.postponed.until
        && pressure.mutations_from != 0
        && segment.covers(flow.postponed.at)
}

#[inline(always)]
fn time_answer(packet: &Packet, segment: &Segment, flow: &mut Flow) {
    if packet.settings.longest_wait == 0 {
        return flow.served_from = 0;
    }
    let now = exact_time();
    let from = core::mem::replace(&mut flow.served_from, now);
    if from != 0
        && segment.len < SHORT_ANSWER
        && flow.class > CREDIT_CLASS
        && flow.only_produces()
        && let Some(waits) = value(WAITS.get_ptr_mut(0))
    {
        waits.add(now.saturating_sub(from), packet.settings.longest_wait);
    }
}

/// Notes what the segment says of the other direction, and lowers the window that it offers there.
#[inline(always)]
fn acknowledge<const INCOMING: bool>(packet: &Packet, segment: &Segment, flow: &mut Flow) {
    let other = flow.half(!INCOMING);
    other.lane.acknowledge(segment.ack);
    other.sequence.acknowledge(segment.ack);
    other.edits.acknowledge(segment.ack);
    let sent = other.sequence.highest();
    let credit_left = other.turn.credit_left(segment.ack);
    let class = if other.turn.is_on_credit() { CREDIT_CLASS } else { flow.class };
    let pressure = packet.pressure(slot(class, !INCOMING));
    let pressure = pressure.filter(|pressure| pressure.connection_rate != 0);

    let scale = if INCOMING { flow.path.client_scale } else { flow.path.broker_scale };
    let Some(shift) = scale.shift() else {
        if let Some(path) = value(PATHS.get_ptr_mut(&key(flow))) {
            flow.path = *path;
        }
        return;
    };
    let (mut field, mtu) = (segment.window, packet.settings.mtu);
    let (mut rate, mut queue) =
        pressure.map_or((0, 0), |one| (one.connection_rate, one.connection_queue));
    if packet.now >= packet.settings.lease {
        rate = standby_rate(packet, class, !INCOMING);
        queue = rate / (SECOND / STANDBY_QUEUE);
    }
    let by_share = (rate != 0).then(|| flow.path.window(rate, queue, mtu, shift));
    // What follows a frame on credit meets a slow class, and must not do so in large packets.
    let by_credit = credit_left.map(|left| left + 2 * mtu);
    if by_share.is_some() || by_credit.is_some() {
        let bytes = by_share.unwrap_or(u32::MAX).min(by_credit.unwrap_or(u32::MAX));
        // It never takes back what the sender is known to have used, nor leaves less than a segment.
        let least = segment.ack.plus(mtu).or_later(sent).since(segment.ack);
        field = window::lowered(field, shift, bytes, least);
        packet.set_window(segment, field);
    }
    if !INCOMING {
        flow.timer.offer(segment.ack.plus(u32::from(field) << shift), exact_time);
    }
}

/// Without a daemon, a sender under a limit or on a full link gets a window that carries all that
/// its class could have. It costs no speed, and spares the queues. Zero for any other.
#[inline(always)]
fn standby_rate(packet: &Packet, class: ClassIndex, incoming: bool) -> u64 {
    let Some(contract) = maps::contract(slot(class, incoming)) else { return 0 };
    let is_full = || incoming && maps::state().is_some_and(|state| state.surge.is_on(packet.now));
    if contract.first_limit != Contract::NO_LIMIT || is_full() { contract.fastest } else { 0 }
}

/// Counts new bytes towards their turn, and decides whether they go on credit.
#[inline(always)]
fn account<const INCOMING: bool>(packet: &Packet, segment: &Segment, flow: &mut Flow) {
    let (slot, now) = (slot(flow.class, INCOMING), packet.now);
    flow.half(!INCOMING).turn.end();
    let (Some(meter), tick) = (maps::meter(slot), packet.settings.tick) else { return };
    if !INCOMING {
        time_answer(packet, segment, flow);
    } else if let requests @ 1.. = flow.take_requests() {
        meter.requests.add(requests.into());
    }
    if INCOMING && let Some(time) = flow.timer.receive(segment.end(), exact_time) {
        meter.delay.note_least(tick, flow.path.sample(time));
    }
    // The daemon tells from `busiest` whether windows have a hold on the class.
    let busiest = flow.path.broker_scale.shift().map(|_| &mut meter.busiest);
    flow.half(INCOMING).turn.count(segment.len, now, tick, busiest);
    if !INCOMING && flow.class == REPLICATION_CLASS {
        meter.strain.note_most(
            tick,
            flow.strain.note(exact_time(), segment.len, flow.outgoing.turn.bytes()),
        );
    }

    let pressure = packet.pressure(slot).filter(|pressure| pressure.oversize != 0);
    if INCOMING {
        flow.conversation.is_throttled = pressure.is_some_and(|one| one.limit.is_set()).into();
    }
    let Some(pressure) = pressure else { return flow.half(INCOMING).turn.revoke_credit() };
    let (is_tls, has_agent) = (flow.conversation.is_tls != 0, packet.settings.has_agent != 0);
    if !INCOMING && is_tls && !has_agent {
        return flow.outgoing.turn.weigh_hidden_response(now);
    }
    if let Some(meter) = maps::meter(pressure.desk) {
        let desk = (flow.conversation.flow, &mut meter.desk);
        if is_tls && has_agent {
            let may_borrow = pressure.oversize != u32::MAX;
            return flow.half(INCOMING).turn.weigh_hidden_frame(desk, may_borrow, now);
        }
        let frame_end = flow.conversation.creditable_frame(segment, INCOMING);
        flow.half(INCOMING).turn.weigh_frame(desk, pressure.oversize, segment, frame_end, now);
    }
}

#[inline(always)]
fn is_needless(packet: &Packet, segment: &Segment, flow: &mut Flow) -> bool {
    let pressure = packet.pressure(slot(flow.class, true));
    let wait = pressure.map_or(0, |pressure| pressure.queue_wait);
    wait != 0
        && flow.incoming.lane.queued_in() != 0
        && !flow.incoming.turn.is_on_credit()
        && !segment.has(Segment::FIN | Segment::RST)
        && flow.incoming.sequence.is_needless(segment, packet.now, wait)
}

/// Changes the field that the parser offers, if need be, and repeats a change still in transit.
#[inline(always)]
fn edit<const INCOMING: bool>(packet: &Packet, segment: &Segment, flow: &mut Flow, fresh: Seq) {
    let (spot, now) = (flow.conversation.take_spot(INCOMING), packet.now);
    if spot.kind != SpotKind::NONE {
        let slot = slot(flow.class, spot.kind == SpotKind::PRODUCE_THROTTLE);
        let pressure = packet.pressure(slot);
        if INCOMING {
            let by_limit = maps::contract(slot).map_or(u32::MAX, |contract| contract.fetch_bytes);
            let by_share = pressure.map(|one| one.fetch_bytes).filter(|bytes| *bytes != 0);
            let most = edit::next_fetch(&mut flow.fetches).min(by_share.unwrap_or(by_limit));
            flow.incoming.edits.lower(spot, fresh, most);
        } else if let Some(pressure) = pressure.filter(|pressure| pressure.limit.is_set()) {
            let untold = flow.half(spot.kind == SpotKind::PRODUCE_THROTTLE).turn.take_untold();
            let debt = pressure.debt.max(pressure.limit.time_for(untold));
            flow.outgoing.edits.stamp(spot, fresh, now, debt, pressure.throttle);
        }
    }
    if flow.half(INCOMING).edits.is_in_transit() {
        flow.half(INCOMING).edits.expire(segment.seq);
    }
    if flow.half(INCOMING).edits.is_in_transit() {
        packet.apply(segment, &flow.half(INCOMING).edits);
    }
}

/// Colours the segment, and picks its leaf.
#[inline(always)]
fn steer<const INCOMING: bool>(packet: &Packet, segment: &Segment, flow: &mut Flow) -> u32 {
    let (own, headers) = (slot(flow.class, INCOMING), packet.headers(segment));
    let (control, credit) = (slot(CONTROL_CLASS, INCOMING), slot(CREDIT_CLASS, INCOMING));
    let wire_bytes = segment.len + headers;
    let is_small_talk = flow.conversation.is_small_talk(segment, INCOMING);
    let frame_bytes = flow.conversation.frame_bytes(INCOMING);
    let bars = packet.pressure(own).map_or(Bars::NONE, |pressure| pressure.bars);
    let is_barred = bars == Bars::SHORTCUTS
        || (bars == Bars::GREEN_RECORDS
            && if INCOMING { flow.brings_records(segment) } else { !is_small_talk });
    let half = flow.half(INCOMING);
    let frame_bytes = if frame_bytes == 0 { half.turn.bytes() } else { frame_bytes };
    let may_skip = frame_bytes.max(segment.len) <= SMALL_FRAME && !is_barred;
    let Some(contract) = maps::contract(own) else { return UNTOUCHED };
    let is_free = bars == Bars::NONE && packet.needs_no_queue::<INCOMING>(contract);
    // A lane saves up less than a tick.
    let now = if may_skip && !is_free { exact_time() } else { packet.time_to_mark(contract) };

    let is_control = is_small_talk
        && may_skip
        && half.lane.queued_in() == 0
        && half.small_talk.take(&SMALL_TALK, now, segment.len)
        && meter::take_lane(&mut Classes, control, now, wire_bytes);
    let (mut counted_in, mut leaf) = (control, UNTOUCHED);
    if !is_control {
        let on_credit = half.turn.is_on_credit();
        let shortcut = || match () {
            _ if on_credit => 0,
            _ if is_free => packet.settings.unqueued,
            _ if may_skip && meter::take_lane(&mut Classes, own, now, wire_bytes) => {
                contract.green_leaf
            }
            _ => 0,
        };
        let grace =
            if half.lane.queued_in() == contract.standby_leaf { STANDBY_GRACE } else { MOVE_GRACE };
        let steered =
            half.lane.steer((packet.queue(contract), grace), segment.end(), now, shortcut);
        (counted_in, leaf) = if on_credit { (credit, UNTOUCHED) } else { (own, steered) };
    }
    let mut colour = meter::mark(&mut Classes, counted_in, now, segment.len, headers);
    if counted_in == credit
        && let Some(meter) = maps::meter(own)
    {
        meter.credit_bytes.add(u64::from(segment.len));
        if half.turn.credit_left(segment.seq).is_some() {
            meter.owed_bytes.add(u64::from(segment.len));
        }
        colour = Colour::Red;
    }
    if !INCOMING && packet.settings.dscp != 0 {
        packet.set_dscp(if is_control { Colour::Green } else { colour });
    }
    if leaf == UNTOUCHED
        && let Some(shared) = maps::contract(counted_in)
    {
        let is_free = is_free && is_control && shared.is_unbounded != 0;
        leaf = if is_free { packet.settings.unqueued } else { packet.queue(shared) };
    }
    leaf
}
