//! How much of a class's traffic may wait in its queue, and so how large each sender's window is.

use std::time::Duration;

use crate::model::{Allowance, Bytes, Rate, SEGMENT_PAYLOAD};

/// How much of its rate a connection may have waiting. It must last from one turn to the next.
pub const QUEUE_TIME: Duration = Duration::from_millis(8);
/// Borrowers keep this part of their queue, and start with it when a calm link fills.
pub const LEAST_ROOM: f64 = 0.125;
/// Each window costs both ends a wake-up, so a small one grows to this if it then waits no longer than that.
const THRIFTY: (Bytes, Duration) = (Bytes(4 * SEGMENT_PAYLOAD), Duration::from_millis(25));
/// A connection with small buffers cannot queue much, however fast its class.
const HUNGRY_BYTES: Bytes = Bytes(32 << 10);

/// What a class's windows are sized by.
#[derive(Clone, Copy)]
pub struct Sizing {
    pub rate: Rate,
    /// What is promised of that.
    pub reserved: Rate,
    /// The part of its usual queue that the rest may fill.
    pub room: f64,
}

impl Sizing {
    fn queued(self, time: Duration) -> Bytes {
        let reserved = self.reserved.min(self.rate);
        (reserved + (self.rate - reserved).times(self.room)).during(time)
    }

    /// For each of a `crowd` of senders, where the class's `queue` holds so much.
    pub fn window(self, queue: Bytes, crowd: f64) -> Allowance {
        let each = |time| Bytes((self.queued(time).0.min(queue.0 / 2) as f64 / crowd) as u64);
        Allowance {
            rate: self.rate.times(1.0 / crowd).max(Rate(1)),
            burst: each(QUEUE_TIME).max(each(THRIFTY.1).min(THRIFTY.0)),
        }
    }

    /// A class that wants more keeps its windows' worth waiting. One that only waits for its turn has
    /// less than this.
    pub fn hungry_backlog(self) -> Bytes {
        self.queued(QUEUE_TIME / 2).min(HUNGRY_BYTES)
    }
}

/// The room that a `crowd` of borrowers has, when a `part` of an onset has passed.
pub fn room_at_onset(part: f64, crowd: f64, connections: u32) -> f64 {
    // The first readings have not met all senders yet.
    let unmet = (f64::from(connections) / crowd - 1.0).max(0.0);
    part.max(LEAST_ROOM) / (1.0 + unmet * (1.0 - part))
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUE: Bytes = Bytes(10_000_000);

    #[test]
    fn windows_start_short_and_are_not_tiny_in_a_crowd() {
        let queued = |reserved, crowd, room| {
            let sizing = Sizing { rate: Rate(40_000_000), reserved: Rate(reserved), room };
            sizing.window(QUEUE, crowd).burst.0
        };
        assert_eq!([8.0, 100.0, 1000.0].map(|crowd| queued(0, crowd, 1.0)), [40_000, 5792, 1000]);
        let eight_with_one_met = [0.0, 1.0].map(|part| queued(0, 1.0, room_at_onset(part, 1.0, 8)));
        assert_eq!(eight_with_one_met, [5792, 320_000]);
        assert_eq!(queued(40_000_000, 1.0, LEAST_ROOM), 320_000, "a reservation does not wait");
    }

    #[test]
    fn a_sender_that_fills_a_short_window_is_still_hungry() {
        let sizing = Sizing { rate: Rate(12_000_000), reserved: Rate::ZERO, room: LEAST_ROOM };
        assert!(sizing.window(QUEUE, 1.0).burst > sizing.hungry_backlog());
    }
}
