//! A packet in the kernel, as the parser's surroundings.

use core::ffi::c_void;

use aya_ebpf::bindings::{__sk_buff, BPF_NOEXIST};
use aya_ebpf::helpers::{bpf_loop, bpf_skb_load_bytes};
use enforcer_ebpf::flow::{Tally, Urgency};
use enforcer_ebpf::kafka::Host;
use enforcer_ebpf::maps::{Amount, Name, NameHash, Settings, Sighting, SightingEvent, Trouble};
use enforcer_ebpf::meter::{Bucket, Contract, Nanos, Pace, Slot};
use enforcer_ebpf::packet::{Bytes, Segment};
use enforcer_ebpf::pressure::Pressure;

use crate::maps::{self, NAMES, NEW_NAME, PRESSURES, SETTINGS, TALLIES, value};

/// Searching costs about a nanosecond a byte. One connection may search a few large frames at once
/// and then slowly, and all together about a tenth of a core's worth.
const SEARCH_PER_FLOW: Pace = Pace::new(1 << 20, 16 << 20);
const SEARCH_IN_ALL: Pace = Pace::new(100 << 20, 256 << 20);

pub struct Packet {
    pub skb: *mut __sk_buff,
    pub settings: &'static Settings,
    pub now: Nanos,
}

impl Packet {
    /// # Safety
    /// `skb` must be the running program's context.
    #[inline(always)]
    pub unsafe fn new(skb: *mut __sk_buff, now: Nanos) -> Option<Self> {
        Some(Self { skb, settings: SETTINGS.get(0)?, now })
    }

    #[inline(always)]
    pub fn context(&self) -> &__sk_buff {
        // SAFETY: `new` requires it.
        unsafe { &*self.skb }
    }

    /// None once the daemon has stopped renewing its lease.
    #[inline(always)]
    pub fn pressure(&self, slot: Slot) -> Option<&'static Pressure> {
        if self.now < self.settings.lease { PRESSURES.get(slot) } else { None }
    }

    /// Where a class's packets queue.
    #[inline(always)]
    pub fn queue(&self, contract: &Contract) -> u32 {
        if self.now < self.settings.lease { contract.borrowing_leaf } else { contract.standby_leaf }
    }

    /// The bytes around a segment's payload on the wire, where an aggregate repeats them.
    #[inline(always)]
    pub fn headers(&self, segment: &Segment) -> u32 {
        segment.offset * self.context().gso_segs.max(1)
    }
}

impl Bytes for Packet {
    #[inline(always)]
    fn read(&self, offset: u32, into: &mut [u8]) -> bool {
        let len = into.len() as u32;
        // SAFETY: `into` has room for `len` bytes.
        unsafe { bpf_skb_load_bytes(self.skb.cast(), offset, into.as_mut_ptr().cast(), len) == 0 }
    }
}

impl Host for Packet {
    #[inline(always)]
    fn repeat(times: u32, turn: impl FnMut() -> bool) {
        repeat(times, turn);
    }

    #[inline(always)]
    fn seed(&self) -> u64 {
        self.settings.seed
    }

    #[inline(always)]
    fn may_search(&self, budget: &mut Bucket, bytes: u32) -> bool {
        budget.take(&SEARCH_PER_FLOW, self.now, bytes)
            && maps::state()
                .is_some_and(|all| all.search_budget.take(&SEARCH_IN_ALL, self.now, bytes))
    }

    #[inline(always)]
    fn knows_name(&self, hash: NameHash) -> bool {
        NAMES.get_ptr(hash).is_some()
    }

    #[inline(always)]
    fn learn_name(&self, hash: NameHash, name: &Name) {
        if let Some(copy) = value(NEW_NAME.get_ptr_mut(0)) {
            *copy = *name;
            let _ = NAMES.insert(hash, &*copy, u64::from(BPF_NOEXIST));
        }
    }

    #[inline(always)]
    fn sighted(&self, sighting: &Sighting, amount: &Amount) {
        let send = |amount: &Amount, urgency| {
            maps::send(&SightingEvent { sighting: *sighting, amount: *amount }, urgency)
        };
        if sighting.activity.is_mutation() {
            send(amount, Urgency::News);
            return;
        }
        match value(TALLIES.get_ptr_mut(sighting)) {
            Some(tally) => tally.add(amount, self.now, self.settings.leisure, send),
            // The daemon removes the tallies that it has heard of, so no other may exist.
            None if send(amount, Urgency::News) => {
                let _ = TALLIES.insert(
                    sighting,
                    &Tally::after(amount, self.now),
                    u64::from(BPF_NOEXIST),
                );
            }
            None => {}
        }
    }

    #[inline(always)]
    fn trouble(&self, trouble: Trouble) {
        maps::count(trouble);
    }
}

/// The verifier checks a `bpf_loop` body once, however often it runs.
#[inline(always)]
fn repeat<F: FnMut() -> bool>(times: u32, mut turn: F) {
    extern "C" fn body<F: FnMut() -> bool>(_index: u64, turn: &mut F) -> u64 {
        u64::from(!turn())
    }
    // SAFETY: `body` gets back the closure that it was instantiated for, which outlives the call.
    unsafe { bpf_loop(times, body::<F> as *mut c_void, (&raw mut turn).cast(), 0) };
}
