//! The tc programs: a thin shell that gives the library packets, maps and the time.
//!
//! `ke_ingress` and `ke_egress` sit on the broker's interface. HTB works only on the way out of a
//! device, so incoming packets make a detour through a veth pair, and `ke_return` on its far end
//! hands them back. Those that nothing would hold there stay on the interface. A failed look-up passes
//! a packet, and none is dropped that its sender will not repeat.

#![no_std]
#![no_main]

mod classify;
mod context;
mod gates;
mod headers;
mod host;
mod listener;
mod maps;
mod rewrite;
mod shape;

use aya_ebpf::EbpfContext;
use aya_ebpf::bindings::{__sk_buff, BPF_F_INGRESS, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::bpf_redirect;
use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use aya_log_ebpf::warn;
use enforcer_ebpf::flow::Urgency;
use enforcer_ebpf::maps::{Settings, SurgeEvent, Trouble};

use crate::context::{Packet, exact_time, stage};

/// Leaves the verdict to the programs and the firewall after us.
const NEXT: i32 = TC_ACT_UNSPEC;
const PACKET_HOST: u32 = 0;

/// Values of `tc_index` on the detour. Nothing else sees them.
const SHAPED: u32 = 0x4b45;
const PROBE: u32 = 0x4b46;

#[classifier]
fn ke_ingress(context: TcContext) -> i32 {
    let skb = context.as_ptr().cast::<__sk_buff>();
    // SAFETY: the kernel passes a valid context, and the verifier checks each access and call.
    unsafe {
        if (*skb).tc_index == SHAPED {
            ((*skb).tc_index, (*skb).priority) = (0, 0);
            // Only packets for this host left, but a bridge or bond may judge their address anew.
            if (*skb).pkt_type != PACKET_HOST {
                let _ = context.change_type(PACKET_HOST);
            }
            return maps::SETTINGS.get(0).map_or(NEXT, |settings| deliver(skb, settings));
        }
        let Some(packet) = Packet::roughly_now(skb).filter(|_| (*skb).pkt_type == PACKET_HOST)
        else {
            return NEXT;
        };
        let leaf = classify::leaf::<true>(&packet);
        if leaf == classify::UNTOUCHED {
            return NEXT;
        }
        match route(&packet, leaf) {
            NEXT => deliver(skb, packet.settings),
            verdict => verdict,
        }
    }
}

#[inline(always)]
fn route(packet: &Packet, leaf: u32) -> i32 {
    let Some(state) = maps::state().filter(|_| packet.settings.detour != 0) else { return NEXT };
    let now = packet.now;
    if state.surge.count(&packet.settings.surge, (now, exact_time), packet.context().len) {
        maps::send::<SurgeEvent>(&now, Urgency::News);
    }
    // Also on a calm link, so that the verdict is fresh when the detour is needed.
    if state.watchdog.probe_due(now) {
        probe(packet);
    }
    if leaf == packet.settings.unqueued {
        NEXT
    } else if state.watchdog.is_healthy(now) {
        detour(packet, leaf)
    } else {
        ke_unshaped(packet.skb, now);
        NEXT
    }
}

#[inline(always)]
fn deliver(skb: *mut __sk_buff, settings: &Settings) -> i32 {
    if settings.longest_wait != 0 {
        classify::ke_delivered(skb, exact_time());
    }
    NEXT
}

stage!(ke_unshaped() = unshaped);

#[inline(always)]
fn unshaped(packet: &Packet) -> u32 {
    maps::count(Trouble::Unshaped);
    if maps::state().is_some_and(|state| state.may_warn(packet.now)) {
        let context = packet.tc();
        warn!(&context, "the veth pair is not working, so incoming packets pass unshaped");
    }
    classify::UNTOUCHED
}

#[inline(always)]
fn probe(packet: &Packet) {
    let (skb, settings) = (packet.skb, packet.settings);
    // SAFETY: a packet holds a valid context, and the verifier checks each access and call.
    unsafe {
        let (index, priority) = ((*skb).tc_index, (*skb).priority);
        ((*skb).tc_index, (*skb).priority) = (PROBE, settings.unqueued);
        let _ = packet.tc().clone_redirect(settings.detour, 0);
        ((*skb).tc_index, (*skb).priority) = (index, priority);
    }
}

#[inline(always)]
fn detour(packet: &Packet, leaf: u32) -> i32 {
    if leaf == classify::DROPPED {
        return TC_ACT_SHOT;
    }
    if packet.is_decrypted() {
        maps::count(Trouble::Unshaped);
        return NEXT;
    }
    // SAFETY: a packet holds a valid context, and the verifier checks each access and call.
    unsafe {
        ((*packet.skb).tc_index, (*packet.skb).priority) = (SHAPED, leaf);
        bpf_redirect(packet.settings.detour, 0) as i32
    }
}

#[classifier]
fn ke_return(context: TcContext) -> i32 {
    // SAFETY: the kernel passes a valid context, and the verifier checks each access and call.
    unsafe {
        match ((*context.as_ptr().cast::<__sk_buff>()).tc_index, maps::SETTINGS.get(0)) {
            (SHAPED, Some(settings)) => {
                return bpf_redirect(settings.interface, u64::from(BPF_F_INGRESS)) as i32;
            }
            (PROBE, _) => _ = maps::state().map(|state| state.watchdog.probe_returned()),
            _ => {} // The pair's own chatter, such as IPv6 router solicitations.
        }
    }
    TC_ACT_SHOT
}

#[classifier]
fn ke_egress(context: TcContext) -> i32 {
    let skb = context.as_ptr().cast::<__sk_buff>();
    // SAFETY: the kernel passes a valid context, and the verifier checks each access and call.
    unsafe {
        if let Some(packet) = Packet::roughly_now(skb) {
            let leaf = classify::leaf::<false>(&packet);
            if leaf != classify::UNTOUCHED && packet.settings.is_steering != 0 {
                (*skb).priority = leaf;
            }
        }
    }
    NEXT
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Nothing calls this: the verifier would refuse a program that could reach it.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
