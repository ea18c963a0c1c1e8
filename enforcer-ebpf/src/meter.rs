//! Token buckets, and the RFC 2698 two-rate three-colour marker made of them.

use bytemuck::{Pod, Zeroable};

use crate::arch::Shared;
use crate::pressure::{Desk, Record};

/// Nanoseconds on the kernel's monotonic clock.
pub type Nanos = u64;

pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000 * MILLISECOND;

/// Fractional bits of a byte's cost: 0.02% of error at 100 Gbit/s.
const COST_SHIFT: u32 = 16;

/// How fast a [`Bucket`] fills and how much it holds. All zeros means "not set".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Pace {
    byte_cost: u64,
    depth: Nanos,
}

impl Pace {
    pub const fn new(bytes_per_second: u64, burst_bytes: u64) -> Self {
        if bytes_per_second == 0 {
            return Self { byte_cost: 0, depth: 0 };
        }
        Self {
            byte_cost: (SECOND << COST_SHIFT).div_ceil(bytes_per_second),
            depth: (burst_bytes as u128 * SECOND as u128 / bytes_per_second as u128) as u64,
        }
    }

    #[inline(always)]
    pub fn is_set(&self) -> bool {
        self.byte_cost != 0
    }

    #[inline(always)]
    pub fn time_for(&self, bytes: u32) -> Nanos {
        self.byte_cost.wrapping_mul(u64::from(bytes)) >> COST_SHIFT
    }
}

/// A token bucket in one word: the time at which it will be full again.
///
/// As in HTB, any token admits a whole packet and the rest becomes debt. Otherwise a 64 KiB
/// aggregate could never conform to a small rate.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bucket(Shared);

impl Bucket {
    #[inline(always)]
    pub fn has_tokens(&self, pace: &Pace, now: Nanos) -> bool {
        self.0.get() <= now + pace.depth
    }

    #[inline(always)]
    pub fn charge(&mut self, pace: &Pace, now: Nanos, bytes: u32) {
        let cost = pace.time_for(bytes);
        if self.0.get() < now {
            // Two CPUs can both find it full; that forgives one packet, and only when idle.
            self.0.set(now + cost);
        } else {
            self.0.add(cost);
        }
    }

    /// Charges for `bytes` if there are tokens. A pace that is not set has none.
    #[inline(always)]
    pub fn take(&mut self, pace: &Pace, now: Nanos, bytes: u32) -> bool {
        let admitted = pace.is_set() && self.has_tokens(pace, now);
        if admitted {
            self.charge(pace, now, bytes);
        }
        admitted
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Colour {
    /// Within the reservation.
    Green,
    /// Borrowing.
    Yellow,
    /// Over the class's limit, or an ancestor's.
    Red,
}

impl Colour {
    /// AF11, AF12 or AF13 (RFC 2597).
    #[inline(always)]
    pub fn dscp(self) -> u8 {
        10 + 2 * self as u8
    }
}

/// Classes nest at most this deep, and copies one more. That bounds the walk over their limits.
pub const MAX_DEPTH: usize = 5;

/// One class in one direction, as an index into the contract and meter maps.
pub type Slot = u32;

/// What the daemon grants a class in one direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Contract {
    /// The reservation, in payload bytes.
    pub committed: Pace,
    /// The limit, in payload bytes.
    pub peak: Pace,
    /// What may use the green leaf, in wire bytes.
    pub lane: Pace,
    pub green_leaf: u32,
    pub borrowing_leaf: u32,
    /// Takes the borrowing leaf's place while no daemon renews its lease, and is never tuned.
    pub standby_leaf: u32,
    /// Whether nothing but the link holds it: no limit, and no ceiling of the daemon's.
    pub is_unbounded: u32,
    /// The nearest class with a limit, this one included, or [`Contract::NO_LIMIT`].
    pub first_limit: Slot,
    /// The nearest ancestor with a limit, or [`Contract::NO_LIMIT`].
    pub next_limit: Slot,
    /// The class that this is a copy of, whose reservation and green lane it shares, or itself.
    pub owner: Slot,
    /// The most that a Fetch may ask for under its limits.
    pub fetch_bytes: u32,
    /// The most that its limits and the link allow, in bytes a second.
    pub fastest: u64,
}

impl Contract {
    /// Beyond the end of the maps, so that a look-up ends the walk.
    pub const NO_LIMIT: Slot = Slot::MAX;
}

/// What the kernel keeps for a class in one direction.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Meter {
    pub committed: Bucket,
    pub peak: Bucket,
    pub lane: Bucket,
    pub green_bytes: Shared,
    pub yellow_bytes: Shared,
    pub red_bytes: Shared,
    /// What the frames around those bytes took.
    pub header_bytes: Shared,
    /// The most bytes that one connection has sent.
    pub busiest: Record,
    /// The fewest microseconds that a round trip has taken beyond its connection's shortest.
    pub delay: Record,
    pub desk: Desk,
    /// What has passed in the credit class instead, and the part of that which is owed.
    pub credit_bytes: Shared,
    pub owed_bytes: Shared,
    /// That of the follower which is closest to falling behind.
    pub strain: Record,
    pub requests: Shared,
    /// Packets that were dropped for their senders to repeat: with records, and SYNs.
    pub stopped: Shared,
    pub gated: Shared,
    /// Keeps each meter on cache lines of its own.
    padding: [u64; 7],
}

/// The class tree, as the maps hold it.
pub trait Tree {
    fn class(&mut self, slot: Slot) -> Option<(&Contract, &mut Meter)>;
}

/// Colours `bytes` of the class in `slot`, and counts them and their `headers`.
#[inline(always)]
pub fn mark(tree: &mut impl Tree, slot: Slot, now: Nanos, bytes: u32, headers: u32) -> Colour {
    let Some((contract, _)) = tree.class(slot) else { return Colour::Yellow };
    let (first_limit, owner) = (contract.first_limit, contract.owner);
    let mut colour = Colour::Red;
    if first_limit == Contract::NO_LIMIT || take_from_limits(tree, first_limit, now, bytes) {
        let is_reserved = tree
            .class(owner)
            .is_some_and(|(contract, meter)| meter.committed.take(&contract.committed, now, bytes));
        colour = if is_reserved { Colour::Green } else { Colour::Yellow };
    }
    let Some((_, meter)) = tree.class(slot) else { return colour };
    let count = match colour {
        Colour::Green => &mut meter.green_bytes,
        Colour::Yellow => &mut meter.yellow_bytes,
        Colour::Red => &mut meter.red_bytes,
    };
    count.add(u64::from(bytes));
    meter.header_bytes.add(u64::from(headers));
    colour
}

/// Takes `wire_bytes` from a class's green lane, and from that of the class that it is a copy of.
#[inline(always)]
pub fn take_lane(tree: &mut impl Tree, slot: Slot, now: Nanos, wire_bytes: u32) -> bool {
    let Some((contract, meter)) = tree.class(slot) else { return false };
    let owner = contract.owner;
    meter.lane.take(&contract.lane, now, wire_bytes)
        && (owner == slot
            || tree
                .class(owner)
                .is_some_and(|(contract, meter)| meter.lane.take(&contract.lane, now, wire_bytes)))
}

/// Charges all of them, unless one has no tokens.
#[inline(always)]
fn take_from_limits(tree: &mut impl Tree, first: Slot, now: Nanos, bytes: u32) -> bool {
    all_limits(tree, first, |pace, peak| peak.has_tokens(pace, now))
        && all_limits(tree, first, |pace, peak| {
            peak.charge(pace, now, bytes);
            true
        })
}

#[inline(always)]
fn all_limits(
    tree: &mut impl Tree,
    first: Slot,
    holds: impl Fn(&Pace, &mut Bucket) -> bool,
) -> bool {
    let mut slot = first;
    for _ in 0..=MAX_DEPTH {
        let Some((contract, meter)) = tree.class(slot) else { break };
        if !holds(&contract.peak, &mut meter.peak) {
            return false;
        }
        slot = contract.next_limit;
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Tree for Vec<(Contract, Meter)> {
        fn class(&mut self, slot: Slot) -> Option<(&Contract, &mut Meter)> {
            self.get_mut(slot as usize).map(|(contract, meter)| (&*contract, meter))
        }
    }

    fn class(reserved: u64, limit: u64, first_limit: Slot, next_limit: Slot) -> (Contract, Meter) {
        let (committed, peak) = (Pace::new(reserved, 1000), Pace::new(limit, 1000));
        (
            Contract { committed, peak, first_limit, next_limit, ..Contract::default() },
            Meter::default(),
        )
    }

    /// Offers 1 MB/s for 10 s, and gives kB/s by colour.
    fn offer(mut tree: Vec<(Contract, Meter)>) -> [u64; 3] {
        for tick in 0..100_000 {
            mark(&mut tree, 0, SECOND + tick * MILLISECOND / 10, 100, 0);
        }
        let meter = tree[0].1;
        [meter.green_bytes, meter.yellow_bytes, meter.red_bytes].map(|n| (n.get() + 5000) / 10_000)
    }

    #[test]
    fn colours_follow_the_contract() {
        const NONE: Slot = Contract::NO_LIMIT;
        assert_eq!(offer(vec![class(0, 0, NONE, NONE)]), [0, 1000, 0]);
        assert_eq!(offer(vec![class(2_000_000, 0, NONE, NONE)]), [1000, 0, 0]);
        assert_eq!(offer(vec![class(200_000, 700_000, 0, NONE)]), [200, 500, 300]);
        let under_a_parent = vec![class(200_000, 700_000, 0, 1), class(0, 400_000, 1, NONE)];
        assert_eq!(offer(under_a_parent), [200, 200, 600]);
    }

    #[test]
    fn a_packet_larger_than_the_bucket_passes_and_is_paid_for() {
        let (pace, mut bucket) = (Pace::new(1000, 100), Bucket::default());
        assert!(bucket.take(&pace, SECOND, 60_000));
        assert!(!bucket.take(&pace, 60 * SECOND, 1));
        assert!(bucket.take(&pace, 61 * SECOND, 1));
    }
}
