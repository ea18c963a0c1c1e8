//! Reads a packet's headers where they lie, which takes no call to the kernel.

use core::cell::Cell;

use bytemuck::Pod;
use enforcer_ebpf::arch::hidden;
use enforcer_ebpf::packet::{self, Headers, Kind, Segment};

use crate::context::{Packet, stage};

/// A packet's first, contiguous part. Nearly all drivers put the headers there.
struct Head {
    start: usize,
    end: usize,
    is_short: Cell<bool>,
}

impl Headers for Head {
    #[inline(always)]
    fn load<T: Pod>(&self, offset: u32, into: &mut T) -> bool {
        let at = self.start + offset as usize;
        if hidden((at + size_of::<T>()) as u64) > self.end as u64 {
            self.is_short.set(true);
            return false;
        }
        // SAFETY: it lies inside the packet. The kernel aligns IP headers where the CPU needs that.
        *into = unsafe { *(at as *const T) };
        true
    }
}

#[inline(always)]
pub fn dissect<const INCOMING: bool>(packet: &Packet, segment: &mut Segment) -> Kind {
    let context = packet.context();
    let (start, end) = (context.data as usize, context.data_end as usize);
    let head = Head { start, end, is_short: Cell::new(false) };
    let ethertype = u16::from_be(context.protocol as u16);
    let kind = packet::dissect::<INCOMING>(&head, ethertype, context.len, segment);
    if head.is_short.get() { dissect_a_copy::<INCOMING>(packet, segment) } else { kind }
}

stage!(ke_dissect_in(segment: Segment) = through_helper::<true>);
stage!(ke_dissect_out(segment: Segment) = through_helper::<false>);

#[inline(always)]
pub fn dissect_a_copy<const INCOMING: bool>(packet: &Packet, segment: &mut Segment) -> Kind {
    match (if INCOMING { ke_dissect_in } else { ke_dissect_out })(packet.skb, segment, packet.now) {
        kind if kind == Kind::Tcp as u32 => Kind::Tcp,
        kind if kind == Kind::Upkeep as u32 => Kind::Upkeep,
        _ => Kind::Other,
    }
}

#[inline(always)]
fn through_helper<const INCOMING: bool>(packet: &Packet, segment: &mut Segment) -> u32 {
    let context = packet.context();
    packet::dissect::<INCOMING>(packet, u16::from_be(context.protocol as u16), context.len, segment)
        as u32
}
