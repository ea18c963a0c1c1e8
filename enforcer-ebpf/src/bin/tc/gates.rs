//! Holds a client's SYN to the connection rates of its source and listener.

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::maps::lpm_trie::Key;
use enforcer_ebpf::gate::{CONNECTION, Entrance, Gate, Gates};
use enforcer_ebpf::meter::Bucket;
use enforcer_ebpf::packet::Segment;

use crate::classify::is_peer;
use crate::context::Packet;
use crate::maps::{self, CALLERS, GATES, value};

/// Charges all of its gates, unless one has no room.
#[inline(always)]
pub fn admits(packet: &Packet, segment: &Segment) -> bool {
    let Some(gates) = find(segment).filter(|_| !is_peer(segment)) else { return true };
    for gate in &gates.all {
        if bucket(gate, segment).is_some_and(|bucket| !bucket.has_tokens(&gate.pace, packet.now)) {
            maps::meter(gates.slot).map(|meter| meter.gated.add(1));
            return false;
        }
    }
    for gate in &gates.all {
        if let Some(bucket) = bucket(gate, segment) {
            bucket.charge(&gate.pace, packet.now, CONNECTION);
        }
    }
    true
}

#[inline(never)]
fn find(segment: &Segment) -> Option<&'static Gates> {
    GATES.get(&Key::new(8 * size_of::<Entrance>() as u32, Entrance::of(segment)))
}

#[inline(never)]
fn bucket(gate: &Gate, segment: &Segment) -> Option<&'static mut Bucket> {
    if !gate.pace.is_set() {
        return None;
    }
    let key = gate.key(segment);
    value(CALLERS.get_ptr_mut(&key)).or_else(|| {
        let _ = CALLERS.insert(&key, &Bucket::default(), u64::from(BPF_NOEXIST));
        value(CALLERS.get_ptr_mut(&key))
    })
}
