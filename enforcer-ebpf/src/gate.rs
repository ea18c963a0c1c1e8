//! The rates of new connections. A SYN that is over one is dropped, and its sender repeats it.

use bytemuck::{Pod, Zeroable};

use crate::meter::{MAX_DEPTH, Pace, Slot};
use crate::packet::{Address, Segment};

/// A class and those above it may each have one, and so may its copies.
pub const MAX_GATES: usize = MAX_DEPTH + 1;
/// What a connection takes from a bucket, whose pace is fine enough for a few an hour.
pub const CONNECTION: u32 = 50_000;

/// Where a connection comes in. The longest match on it gives the [`Gates`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Entrance {
    /// As wide as this, since a trie's values must be aligned.
    pub port: u64,
    pub peer: Address,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Gate {
    /// Not set in those after the last.
    pub pace: Pace,
    /// Tells its buckets from those of other gates.
    pub id: u64,
    /// Whether each peer, and each port, has a bucket of its own.
    pub by_peer: u32,
    pub by_port: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Gates {
    pub all: [Gate; MAX_GATES],
    /// Where those that must wait are counted.
    pub slot: Slot,
    pub padding: u32,
}

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct BucketKey {
    gate: u64,
    entrance: Entrance,
}

impl Entrance {
    #[inline(always)]
    pub fn of(incoming: &Segment) -> Self {
        Self { port: incoming.ends.local_port.into(), peer: incoming.ends.peer }
    }
}

impl Gate {
    #[inline(always)]
    pub fn key(&self, incoming: &Segment) -> BucketKey {
        let Entrance { port, peer } = Entrance::of(incoming);
        let (by_peer, by_port) = (self.by_peer.wrapping_neg(), self.by_port.wrapping_neg());
        let peer = [peer[0] & by_peer, peer[1] & by_peer, peer[2] & by_peer, peer[3] & by_peer];
        BucketKey { gate: self.id, entrance: Entrance { port: port & u64::from(by_port), peer } }
    }
}
