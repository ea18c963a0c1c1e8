//! How long the broker takes to answer producers, whose requests are never long polls.
//!
//! A wait starts when the broker last got bytes or last answered. So it leaves out our own queue and
//! the requests ahead on the same connection, and needs nothing that TLS hides.

use bytemuck::{Pod, Zeroable};

use crate::meter::Nanos;

/// A longer segment is part of a large answer, whose pace may be the network's.
pub const SHORT_ANSWER: u32 = 1000;

/// Sums of waits, in microseconds. The second over the first is their mean by time, in which a stall
/// counts for as long as it lasted, though few requests were made meanwhile.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Waits {
    pub sum: u64,
    pub squares: u64,
}

impl Waits {
    #[inline(always)]
    pub fn add(&mut self, wait: Nanos, longest_micros: u32) {
        let micros = (wait / 1000).min(longest_micros.into());
        self.sum = self.sum.wrapping_add(micros);
        self.squares = self.squares.wrapping_add(micros * micros);
    }
}
