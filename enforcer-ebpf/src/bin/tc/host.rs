//! The parser's surroundings in the kernel.

use core::ffi::c_void;

use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::helpers::bpf_loop;
use enforcer_ebpf::arch::masked;
use enforcer_ebpf::flow::{Tally, Urgency};
use enforcer_ebpf::kafka::{CHUNK, Host, PEEK};
use enforcer_ebpf::maps::{Amount, Name, NameHash, Sighting, SightingEvent, Trouble};
use enforcer_ebpf::meter::{Bucket, Pace};
use enforcer_ebpf::packet::Bytes;

use crate::context::Packet;
use crate::maps::{self, NAMES, NEARBY, NEW_NAME, RECENT_NAMES, TALLIES, value};

/// Searching costs about a nanosecond a byte. One connection may search a few large frames at once
/// and then slowly, and all together about a tenth of a core's worth.
const SEARCH_PER_FLOW: Pace = Pace::new(1 << 20, 16 << 20);
const SEARCH_IN_ALL: Pace = Pace::new(100 << 20, 256 << 20);

pub const RECENT: usize = 1024;
/// A name counts as recent for up to an eighth of a second, and so keeps its place in `NAMES`.
const RECENT_BITS: u32 = 27;

/// A stretch of the packet, copied with one call. It is wiped when the packet has been parsed.
#[repr(C)]
pub struct Nearby {
    start: u32,
    end: u32,
    words: [u64; (CHUNK + PEEK) / 8],
}

pub struct Surroundings<'a> {
    packet: &'a Packet,
    nearby: *mut Nearby,
}

impl<'a> Surroundings<'a> {
    #[inline(always)]
    pub fn of(packet: &'a Packet) -> Option<Self> {
        Some(Self { packet, nearby: NEARBY.get_ptr_mut(0)? })
    }
}

impl Drop for Surroundings<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: it is this CPU's, and nothing borrows from `self` any more.
        unsafe { *self.nearby = Nearby { start: 0, end: 0, words: [0; _] } };
    }
}

impl Bytes for Surroundings<'_> {
    #[inline(always)]
    fn read(&self, offset: u32, into: &mut [u8]) -> bool {
        self.packet.read(offset, into)
    }
}

impl Host for Surroundings<'_> {
    #[inline(always)]
    fn repeat(times: u32, turn: impl FnMut() -> bool) {
        repeat(times, turn);
    }

    #[inline(always)]
    fn peek(&self, offset: u32, len: u32) -> Option<&[[u8; 8]; PEEK / 8]> {
        // SAFETY: it is this CPU's.
        if unsafe { offset < (*self.nearby).start || offset + len > (*self.nearby).end } {
            self.chunk(offset)?;
        }
        // SAFETY: as in `chunk`.
        let Nearby { start, words, .. } = unsafe { &*self.nearby };
        let wanted = &bytemuck::bytes_of(words)[masked::<CHUNK>(offset.wrapping_sub(*start))..];
        wanted.as_chunks().0.first_chunk()
    }

    #[inline(always)]
    fn chunk(&self, offset: u32) -> Option<&[u8; CHUNK]> {
        // SAFETY: it is this CPU's, and the parser is done with one answer before it asks again.
        let Nearby { start, end, words } = unsafe { &mut *self.nearby };
        let bytes = bytemuck::bytes_of_mut(words);
        let rest = self.packet.context().len.wrapping_sub(offset).min(CHUNK as u32);
        if !self.read(offset, &mut bytes[..=masked::<CHUNK>(rest.wrapping_sub(1))]) {
            return None;
        }
        (*start, *end) = (offset, offset + rest);
        bytes.first_chunk()
    }

    #[inline(always)]
    fn seed(&self) -> u64 {
        self.packet.settings.seed
    }

    #[inline(always)]
    fn may_search(&self, budget: &mut Bucket, bytes: u32) -> bool {
        budget.take(&SEARCH_PER_FLOW, self.packet.now, bytes)
            && maps::state()
                .is_some_and(|all| all.search_budget.take(&SEARCH_IN_ALL, self.packet.now, bytes))
    }

    #[inline(always)]
    fn knows_name(&self, hash: NameHash) -> bool {
        let Some(recent) = value(RECENT_NAMES.get_ptr_mut((hash >> 32) as u32 % RECENT as u32))
        else {
            return false;
        };
        let stamp = hash ^ self.packet.now >> RECENT_BITS;
        if *recent != stamp && NAMES.get_ptr(&hash).is_some() {
            *recent = stamp;
            return true;
        }
        *recent == stamp
    }

    #[inline(always)]
    fn learn_name(&self, hash: NameHash, name: &Name) {
        if let Some(copy) = value(NEW_NAME.get_ptr_mut(0)) {
            *copy = *name;
            let _ = NAMES.insert(&hash, copy, u64::from(BPF_NOEXIST));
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
            Some(tally) => tally.add(amount, self.packet.now, self.packet.settings.leisure, send),
            // The daemon removes the tallies that it has heard of, so no other may exist.
            None if send(amount, Urgency::News) => {
                let _ = TALLIES.insert(
                    sighting,
                    &Tally::after(amount, self.packet.now),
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
