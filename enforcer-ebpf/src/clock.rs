//! The time, as it was first read in the kernel's current tick.

use bytemuck::{Pod, Zeroable};

use crate::arch::Shared;
use crate::meter::Nanos;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RoughClock {
    tick: Shared,
    time: Shared,
}

impl RoughClock {
    #[inline(always)]
    pub fn read(&mut self, tick: u64, exact: impl FnOnce() -> Nanos) -> Nanos {
        if self.tick.get() != tick {
            // The time comes first, for another CPU that sees the new tick.
            self.time.set(exact());
            self.tick.swap(tick);
        }
        self.time.get()
    }
}
