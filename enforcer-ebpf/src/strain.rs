//! Tells from the leader's side, on TLS too, how close a follower is to falling behind.
//!
//! A follower asks again as soon as it has a response. So the part of the time that its connection
//! spends inside responses is the part of the path's speed that it needs, wherever the path is slowest.

use bytemuck::{Pod, Zeroable};

use crate::meter::Nanos;

/// Time is counted in ticks of 4 µs, and forgotten over so many of them: a quarter of a second.
const TICK_BITS: u32 = 12;
const MEMORY_BITS: u32 = 16;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Strain {
    level: u32,
    last_tick: u32,
}

impl Strain {
    pub const FULL: u32 = 1 << 31;

    /// Counts a segment of `bytes`, with which its response has `so_far`. Gives a part of [`Self::FULL`].
    #[inline(always)]
    pub fn note(&mut self, now: Nanos, bytes: u32, so_far: u32) -> u32 {
        let tick = (now >> TICK_BITS) as u32;
        let gap = tick.wrapping_sub(self.last_tick).min(1 << MEMORY_BITS);
        self.level -= (self.level >> MEMORY_BITS) * gap;
        if so_far > bytes {
            self.level += (Self::FULL >> MEMORY_BITS) * gap;
        }
        self.last_tick = tick;
        self.level
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::MILLISECOND;

    /// After a hundred responses of each kind: so many segments, one a millisecond, and then a pause.
    fn percent(kinds: &[(u32, Nanos)]) -> u32 {
        let (mut strain, mut now, mut level) = (Strain::default(), 0, 0);
        for &(segments, pause) in kinds.iter().flat_map(|kind| [kind; 100]) {
            now += pause * MILLISECOND;
            for nth in 1..=segments {
                now += MILLISECOND;
                level = strain.note(now, 60_000, nth * 60_000);
            }
        }
        level / (Strain::FULL / 100)
    }

    #[test]
    fn it_is_the_time_inside_responses() {
        assert_eq!(percent(&[(1, 0)]), 0);
        assert!((35..45).contains(&percent(&[(5, 5)])));
        assert!(percent(&[(20, 0)]) >= 94);
        assert_eq!(percent(&[(20, 0), (1, 20)]), 0);
    }
}
