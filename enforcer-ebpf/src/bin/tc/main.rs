//! The tc programs: a thin shell that gives the library packets, maps and the time.
//!
//! `ke_ingress` and `ke_egress` sit on the broker's interface. HTB works only on the way out of a
//! device, so incoming packets make a detour through a veth pair, and `ke_return` on its far end
//! hands them back. A failed look-up passes a packet, and none is dropped that its sender will not repeat.

#![no_std]
#![no_main]
#![expect(clippy::needless_borrows_for_generic_args, reason = "a copy would not fit on the stack")]

mod classify;
mod gates;
mod host;
mod listener;
mod maps;
mod rewrite;
mod shape;

use aya_ebpf::bindings::{BPF_F_INGRESS, TC_ACT_SHOT, TC_ACT_UNSPEC};
use aya_ebpf::helpers::{bpf_ktime_get_ns, bpf_redirect};
use aya_ebpf::macros::classifier;
use aya_ebpf::programs::TcContext;
use aya_log_ebpf::warn;
use enforcer_ebpf::flow::Urgency;
use enforcer_ebpf::maps::{SurgeEvent, Trouble};

use crate::host::Packet;

/// Leaves the verdict to the programs and the firewall after us.
const NEXT: i32 = TC_ACT_UNSPEC;
const PACKET_HOST: u32 = 0;

/// Values of `tc_index` on the detour. Nothing else sees them.
const SHAPED: u32 = 0x4b45;
const PROBE: u32 = 0x4b46;

#[classifier]
fn ke_ingress(context: TcContext) -> i32 {
    let skb = context.skb.skb;
    // SAFETY: the kernel passes a valid context, and the verifier checks each access and call.
    unsafe {
        if (*skb).tc_index == SHAPED {
            ((*skb).tc_index, (*skb).priority) = (0, 0);
            // Only packets for this host left, but a bridge or bond may judge their address anew.
            let _ = context.change_type(PACKET_HOST);
            if let Some(settings) = maps::SETTINGS.get(0).filter(|one| one.longest_wait != 0) {
                classify::delivered(&Packet { skb, settings, now: bpf_ktime_get_ns() });
            }
            return NEXT;
        }
        if (*skb).pkt_type != PACKET_HOST {
            return NEXT;
        }
        let Some(packet) = Packet::new(skb, bpf_ktime_get_ns()) else { return NEXT };
        let leaf = classify::leaf::<true>(&packet);
        if leaf == classify::UNTOUCHED { NEXT } else { detour(&packet, leaf) }
    }
}

/// Not inlined, which keeps its log line off the stack that the parser needs.
#[inline(never)]
fn detour(packet: &Packet, leaf: u32) -> i32 {
    let (skb, settings, now) = (packet.skb, packet.settings, packet.now);
    let Some(state) = maps::state().filter(|_| settings.detour != 0) else { return NEXT };
    let context = TcContext::new(skb);
    // SAFETY: a packet holds a valid context, and the verifier checks each access and call.
    unsafe {
        if state.surge.count(&settings.surge, now, (*skb).len) {
            maps::send::<SurgeEvent>(&now, Urgency::News);
        }
        if state.watchdog.probe_due(now) {
            let (index, priority) = ((*skb).tc_index, (*skb).priority);
            ((*skb).tc_index, (*skb).priority) = (PROBE, settings.unqueued);
            let _ = context.clone_redirect(settings.detour, 0);
            ((*skb).tc_index, (*skb).priority) = (index, priority);
        }
        if !state.watchdog.is_healthy(now) {
            maps::count(Trouble::Unshaped);
            if state.may_warn(now) {
                warn!(&context, "the veth pair is not working, so incoming packets pass unshaped");
            }
            return NEXT;
        }
        if leaf == classify::DROPPED {
            return TC_ACT_SHOT;
        }
        ((*skb).tc_index, (*skb).priority) = (SHAPED, leaf);
        bpf_redirect(settings.detour, 0) as i32
    }
}

#[classifier]
fn ke_return(context: TcContext) -> i32 {
    let (Some(settings), Some(state)) = (maps::SETTINGS.get(0), maps::state()) else {
        return TC_ACT_SHOT;
    };
    // SAFETY: the kernel passes a valid context, and the verifier checks each access and call.
    unsafe {
        match (*context.skb.skb).tc_index {
            SHAPED => return bpf_redirect(settings.interface, u64::from(BPF_F_INGRESS)) as i32,
            PROBE => state.watchdog.probe_returned(),
            _ => {} // The pair's own chatter, such as IPv6 router solicitations.
        }
    }
    TC_ACT_SHOT
}

#[classifier]
fn ke_egress(context: TcContext) -> i32 {
    let skb = context.skb.skb;
    // SAFETY: the kernel passes a valid context, and the verifier checks each access and call.
    unsafe {
        if let Some(packet) = Packet::new(skb, bpf_ktime_get_ns()) {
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
