//! The maps, and safe-looking access to them.
//!
//! Map values are shared with other CPUs. What they contend for is `Shared`, or guarded by a
//! stream's `busy` word; a race on anything else costs one packet its best lane or repeats an event.

use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP};
use aya_ebpf::btf_maps::{Array, HashMap, LpmTrie, LruHashMap, PerCpuArray, RingBuf};
use aya_ebpf::macros::btf_map;
use enforcer_ebpf::arch::Shared;
use enforcer_ebpf::clock::RoughClock;
use enforcer_ebpf::flow::{Flow, Handshake, Tally, Urgency};
use enforcer_ebpf::gate::{BucketKey, Entrance, Gates};
use enforcer_ebpf::maps::*;
use enforcer_ebpf::meter::{Bucket, Contract, Meter, Nanos, SECOND, Slot, Tree};
use enforcer_ebpf::packet::Address;
use enforcer_ebpf::pressure::{Pressure, Surge};
use enforcer_ebpf::service::Waits;
use enforcer_ebpf::stored::ClassKey;
use enforcer_ebpf::watchdog::Watchdog;
use enforcer_ebpf::window::Path;

use crate::host::{Nearby, RECENT};

const ON_DEMAND: usize = BPF_F_NO_PREALLOC as usize;

// Written by the daemon.
#[btf_map]
pub static SETTINGS: Array<Settings, 1> = Array::new();
#[btf_map]
pub static PORTS: Array<Port, 65_536> = Array::new();
/// The class of the host's own traffic, by its peer. Older kernels replace nothing in a full trie.
#[btf_map]
pub static DESTINATIONS: LpmTrie<Address, ClassIndex, { MAX_DESTINATIONS + 2 }, ON_DEMAND> =
    LpmTrie::new();
/// The brokers that this one replicates from through their client listeners.
#[btf_map]
pub static PEERS: LpmTrie<Address, u32, { MAX_PEERS + 1 }, ON_DEMAND> = LpmTrie::new();
#[btf_map]
pub static GATES: LpmTrie<Entrance, Gates, { MAX_ENTRANCES + 1 }, ON_DEMAND> = LpmTrie::new();
#[btf_map]
static CONTRACTS: Array<Contract, SLOTS> = Array::new();
#[btf_map]
pub static ASSIGNED: HashMap<FlowId, ClassIndex, MAX_FLOWS, ON_DEMAND> = HashMap::new();
/// For connections whose handshake was missed.
#[btf_map]
pub static PATHS: HashMap<FlowId, Path, MAX_FLOWS, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static PRESSURES: Array<Pressure, SLOTS> = Array::new();

// Written by one daemon for the next.
#[btf_map]
static SEATS: Array<ClassKey, MAX_SEATS> = Array::new();
#[btf_map]
static USERS: LruHashMap<NameHash, Name, MAX_USERS> = LruHashMap::new();
#[btf_map]
static TOPICS: HashMap<[u8; 16], Name, MAX_TOPICS, ON_DEMAND> = HashMap::new();

// Read by the daemon.
#[btf_map]
static METERS: Array<Meter, SLOTS> = Array::new();
#[btf_map]
pub static NAMES: LruHashMap<NameHash, Name, MAX_NAMES> = LruHashMap::new();
#[btf_map]
pub static TALLIES: HashMap<Sighting, Tally, MAX_TALLIES, ON_DEMAND> = HashMap::new();
#[btf_map]
static TROUBLES: PerCpuArray<u64, { Trouble::ALL.len() }> = PerCpuArray::new();
#[btf_map]
pub static WAITS: PerCpuArray<Waits, 1> = PerCpuArray::new();
#[btf_map]
static EVENTS: RingBuf<u64, EVENT_RING_BYTES> = RingBuf::new();

// The kernel's own. The daemon deletes from FLOWS, and fills it in an upgrade.
#[btf_map]
pub static FLOWS: HashMap<FlowKey, Flow, MAX_FLOWS, ON_DEMAND> = HashMap::new();
#[btf_map]
pub static HANDSHAKES: LruHashMap<FlowKey, Handshake, MAX_HANDSHAKES> = LruHashMap::new();
#[btf_map]
pub static CALLERS: LruHashMap<BucketKey, Bucket, MAX_CALLERS> = LruHashMap::new();
/// Linux 6.1 takes no map's new value from what a global function was passed.
#[btf_map]
pub static NEW_NAME: PerCpuArray<Name, 1> = PerCpuArray::new();
#[btf_map]
pub static NEARBY: PerCpuArray<Nearby, 1> = PerCpuArray::new();
/// Names that were in `NAMES` a moment ago, by a few bits of their hash. It spares a call.
#[btf_map]
pub static RECENT_NAMES: Array<u64, RECENT> = Array::new();
#[btf_map]
static STATE: Array<State, 1> = Array::new();

#[repr(C)]
pub struct State {
    pub clock: RoughClock,
    pub watchdog: Watchdog,
    /// Keeps what every packet reads off the cache line that every core writes.
    padding: [u64; 8],
    pub surge: Surge,
    pub flows_seen: Shared,
    pub search_budget: Bucket,
    next_warning: Shared,
}

impl State {
    /// Keeps a lasting fault from flooding the log.
    #[inline(always)]
    pub fn may_warn(&mut self, now: Nanos) -> bool {
        let due = now >= self.next_warning.get();
        if due {
            self.next_warning.set(now + 60 * SECOND);
        }
        due
    }
}

/// Turns the result of a look-up into a reference.
#[inline(always)]
pub fn value<T>(found: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: the kernel keeps a value's memory valid until the program ends.
    unsafe { found.unwrap_or(core::ptr::null_mut()).as_mut() }
}

#[inline(always)]
pub fn state() -> Option<&'static mut State> {
    value(STATE.get_ptr_mut(0))
}

#[inline(always)]
pub fn count(trouble: Trouble) {
    if let Some(count) = value(TROUBLES.get_ptr_mut(trouble as u32)) {
        *count += 1;
    }
}

/// False if the ring is full.
#[inline(always)]
pub fn send<T>(event: &T, urgency: Urgency) -> bool {
    let wakeup = if urgency == Urgency::News { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP };
    let sent = EVENTS.output_untyped::<T>(event, wakeup.into()).is_ok();
    if !sent {
        count(Trouble::EventsFull);
    }
    sent
}

#[inline(always)]
pub fn meter(slot: Slot) -> Option<&'static mut Meter> {
    value(METERS.get_ptr_mut(slot))
}

#[inline(always)]
pub fn contract(slot: Slot) -> Option<&'static Contract> {
    CONTRACTS.get(slot)
}

pub struct Classes;

impl Tree for Classes {
    #[inline(always)]
    fn class(&mut self, slot: Slot) -> Option<(&Contract, &mut Meter)> {
        Some((contract(slot)?, meter(slot)?))
    }
}
