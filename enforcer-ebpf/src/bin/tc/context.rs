//! The packet that a program runs on, with the settings and the time.

use core::mem::MaybeUninit;
use core::ptr::NonNull;

use aya_ebpf::Global;
use aya_ebpf::bindings::{__sk_buff, bpf_xfrm_state};
use aya_ebpf::helpers::{
    bpf_jiffies64, bpf_ktime_get_ns, bpf_skb_get_xfrm_state, bpf_skb_load_bytes,
};
use aya_ebpf::programs::TcContext;
use enforcer_ebpf::maps::Settings;
use enforcer_ebpf::meter::{Contract, Nanos, Slot};
use enforcer_ebpf::packet::{Bytes, Segment};
use enforcer_ebpf::pressure::Pressure;

use crate::maps::{self, PRESSURES, SETTINGS};

/// Set when the programs are loaded. A kernel without IPsec refuses one that could ask about it.
#[unsafe(no_mangle)]
static HAS_IPSEC: Global<u32> = Global::new(0);

pub struct Packet {
    pub skb: *mut __sk_buff,
    pub settings: &'static Settings,
    /// Up to one of the kernel's ticks old. Reading the clock is a third of what a packet would
    /// cost, so it is left to those whose times count to the millisecond.
    pub now: Nanos,
}

#[inline(always)]
pub fn exact_time() -> Nanos {
    // SAFETY: it has no preconditions.
    unsafe { bpf_ktime_get_ns() }
}

impl Packet {
    /// # Safety
    /// `skb` must be the running program's context.
    #[inline(always)]
    pub unsafe fn new(skb: *mut __sk_buff, now: Nanos) -> Option<Self> {
        Some(Self { skb, settings: SETTINGS.get(0)?, now })
    }

    /// The same, at the rough time.
    ///
    /// # Safety
    /// As for [`Self::new`].
    #[inline(always)]
    pub unsafe fn roughly_now(skb: *mut __sk_buff) -> Option<Self> {
        let clock = &mut maps::state()?.clock;
        // SAFETY: the helper has no preconditions, and the caller vouches for `skb`.
        unsafe { Self::new(skb, clock.read(bpf_jiffies64(), exact_time)) }
    }

    #[inline(always)]
    pub fn context(&self) -> &__sk_buff {
        // SAFETY: `new` requires it.
        unsafe { &*self.skb }
    }

    #[inline(always)]
    pub fn tc(&self) -> TcContext {
        // SAFETY: `new` requires a context, and the kernel's are never null.
        TcContext::new(unsafe { NonNull::new_unchecked(self.skb) })
    }

    /// None once the daemon has stopped renewing its lease.
    #[inline(always)]
    pub fn pressure(&self, slot: Slot) -> Option<&'static Pressure> {
        if self.now < self.settings.lease { PRESSURES.get(slot) } else { None }
    }

    /// A limit's burst may be shorter than a tick.
    #[inline(always)]
    pub fn time_to_mark(&self, contract: &Contract) -> Nanos {
        if contract.first_limit == Contract::NO_LIMIT { self.now } else { exact_time() }
    }

    /// Where a class's packets queue.
    #[inline(always)]
    pub fn queue(&self, contract: &Contract) -> u32 {
        if self.now < self.settings.lease { contract.borrowing_leaf } else { contract.standby_leaf }
    }

    /// Whether a class's packets can do without the detour, since nothing would hold them there.
    #[inline(always)]
    pub fn needs_no_queue<const INCOMING: bool>(&self, contract: &Contract) -> bool {
        INCOMING
            && contract.is_unbounded != 0
            && maps::state().is_some_and(|state| !state.surge.is_on(self.now))
    }

    /// The bytes around a segment's payload on the wire, where an aggregate repeats them.
    #[inline(always)]
    pub fn headers(&self, segment: &Segment) -> u32 {
        let (gso_segs, gso_size) = (self.context().gso_segs, self.context().gso_size);
        // Most kernels leave the count to later for what a virtual device receives.
        let counted =
            if gso_segs == 0 && gso_size != 0 { segment.len.div_ceil(gso_size) } else { gso_segs };
        segment.offset * counted.max(1)
    }

    /// Whether IPsec has decrypted it. The detour would forget that, and the policy then drop it.
    #[inline(always)]
    pub fn is_decrypted(&self) -> bool {
        let mut state = MaybeUninit::<bpf_xfrm_state>::uninit();
        let size = size_of_val(&state) as u32;
        // SAFETY: `state` has room for `size` bytes.
        HAS_IPSEC.load() != 0
            && unsafe { bpf_skb_get_xfrm_state(self.skb, 0, state.as_mut_ptr(), size, 0) } == 0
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

/// Defines a function that the verifier checks once, and not again for each way of getting there,
/// and whose stack is its own. That takes an exported symbol, and arguments that may be null.
/// It is called with the packet's context, the arguments and the time, and gives zero if one is missing.
macro_rules! stage {
    ($name:ident($($argument:ident: $kind:ty),*) = $body:expr) => {
        #[unsafe(no_mangle)]
        #[inline(never)]
        pub(crate) extern "C" fn $name(
            skb: *mut aya_ebpf::bindings::__sk_buff,
            $($argument: *mut $kind,)*
            now: enforcer_ebpf::meter::Nanos,
        ) -> u32 {
            // If one looked unused, callers would pass whatever they have, which the verifier refuses.
            enforcer_ebpf::arch::pretend_to_use(skb as u64, now);
            // SAFETY: each caller passes the program's context, and references.
            match unsafe { (Packet::new(skb, now), $($argument.as_mut(),)*) } {
                (Some(packet), $(Some($argument),)*) => $body(&packet, $($argument),*),
                _ => 0,
            }
        }
    };
}
pub(crate) use stage;
