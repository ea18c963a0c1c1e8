//! Which of a class's two HTB leaves a packet takes.
//!
//! The green leaf sends at once, and the borrowing leaf queues. A connection must not overtake
//! itself, so while it has unacknowledged bytes in a borrowing leaf its later packets follow them.

use bytemuck::{Pod, Zeroable};

use crate::meter::{MILLISECOND, Nanos};
use crate::packet::Seq;

/// Only frames up to this size may take the green leaf. Bulk frames would use up its tokens and
/// leave a light client of the same class behind them; they get the reservation from HTB instead.
pub const SMALL_FRAME: u32 = 32 * 1024;

/// How long a connection that changed class stays in its old queue, waiting for that to empty.
/// A saturating one never empties, and is moved at the price of one reordering.
pub const MOVE_GRACE: Nanos = 20 * MILLISECOND;
/// A standby leaf's queue is longer, until the new daemon has lowered the windows.
pub const STANDBY_GRACE: Nanos = 400 * MILLISECOND;

/// One direction of one connection.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Lane {
    /// The borrowing leaf that may hold its bytes, or zero.
    queued_in: u32,
    queued_until: Seq,
    /// When to stop waiting for an old class's leaf, or zero.
    move_by: Nanos,
}

impl Lane {
    /// Notes that the receiver has everything before `ack`.
    #[inline(always)]
    pub fn acknowledge(&mut self, ack: Seq) {
        if self.queued_in != 0 && !ack.before(self.queued_until) {
            self.queued_in = 0;
        }
    }

    /// The leaf that may still hold this connection's bytes, or zero.
    #[inline(always)]
    pub fn queued_in(&self) -> u32 {
        self.queued_in
    }

    /// Picks the leaf for a packet that ends at `end`, as an HTB class id. `shortcut` is asked for a
    /// leaf that sends at once, or zero, only if the packet would overtake nothing there.
    #[inline(always)]
    pub fn steer(
        &mut self,
        (borrowing_leaf, grace): (u32, Nanos),
        end: Seq,
        now: Nanos,
        shortcut: impl FnOnce() -> u32,
    ) -> u32 {
        let mut leaf = self.queued_in;
        if leaf == 0 {
            self.move_by = 0;
            let shortcut = shortcut();
            if shortcut != 0 {
                return shortcut;
            }
            leaf = borrowing_leaf;
            self.queued_until = end;
        } else if leaf != borrowing_leaf {
            if self.move_by == 0 {
                self.move_by = now + grace;
            } else if now >= self.move_by {
                self.move_by = 0;
                leaf = borrowing_leaf;
            }
        }
        if self.queued_until.before(end) {
            self.queued_until = end;
        }
        self.queued_in = leaf;
        leaf
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::SECOND;

    #[test]
    fn a_connection_follows_its_queued_bytes_until_they_are_acknowledged() {
        let mut lane = Lane::default();
        assert_eq!(lane.steer((11, MOVE_GRACE), Seq(u32::MAX - 9), SECOND, || 10), 10);
        assert_eq!(lane.steer((11, MOVE_GRACE), Seq(u32::MAX), SECOND, || 0), 11);
        assert_eq!(lane.steer((11, MOVE_GRACE), Seq(100), SECOND, || 10), 11);
        lane.acknowledge(Seq(u32::MAX));
        assert_eq!(lane.steer((11, MOVE_GRACE), Seq(200), SECOND, || 10), 11);
        lane.acknowledge(Seq(200));
        assert_eq!(lane.steer((11, MOVE_GRACE), Seq(300), SECOND, || 10), 10);
    }

    #[test]
    fn a_change_of_class_waits_for_the_old_queue_but_not_for_ever() {
        let mut lane = Lane::default();
        assert_eq!(lane.steer((11, MOVE_GRACE), Seq(1), SECOND, || 0), 11);
        assert_eq!(lane.steer((21, MOVE_GRACE), Seq(1), SECOND, || 0), 11);
        assert_eq!(lane.steer((21, MOVE_GRACE), Seq(1), SECOND + MOVE_GRACE, || 0), 21);
    }
}
