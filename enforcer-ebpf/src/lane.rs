//! Which of a class's two HTB leaves a packet takes.
//!
//! The green leaf sends at once, and the borrowing leaf queues. A connection must not overtake
//! itself, so while it has unacknowledged bytes in a borrowing leaf its later packets follow them.

use bytemuck::{Pod, Zeroable};

use crate::meter::{Bucket, Contract, MILLISECOND, Nanos};
use crate::packet::Seq;

/// Only frames up to this size may take the green leaf. Bulk frames would use up its tokens and
/// leave a light client of the same class behind them; they get the reservation from HTB instead.
pub const SMALL_FRAME: u32 = 32 * 1024;

/// How long a connection that changed class stays in its old queue, waiting for that to empty.
/// A saturating one never empties, and is moved at the price of one reordering.
const MOVE_GRACE: Nanos = 20 * MILLISECOND;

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

/// What the choice of lane depends on.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub end: Seq,
    pub wire_bytes: u32,
    pub frame_bytes: u32,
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

    /// Picks the leaf for a packet, as an HTB class id.
    #[inline(always)]
    pub fn steer(
        &mut self,
        contract: &Contract,
        tokens: &mut Bucket,
        load: Load,
        now: Nanos,
    ) -> u32 {
        let mut leaf = self.queued_in;
        if leaf == 0 {
            self.move_by = 0;
            if load.frame_bytes <= SMALL_FRAME && tokens.take(&contract.lane, now, load.wire_bytes)
            {
                return contract.green_leaf;
            }
            leaf = contract.borrowing_leaf;
            self.queued_until = load.end;
        } else if leaf != contract.borrowing_leaf {
            if self.move_by == 0 {
                self.move_by = now + MOVE_GRACE;
            } else if now >= self.move_by {
                self.move_by = 0;
                leaf = contract.borrowing_leaf;
            }
        }
        if self.queued_until.before(load.end) {
            self.queued_until = load.end;
        }
        self.queued_in = leaf;
        leaf
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::{Pace, SECOND};

    fn contract(green_leaf: u32) -> Contract {
        let lane = Pace::new(1000, 1000);
        Contract { lane, green_leaf, borrowing_leaf: green_leaf + 1, ..Contract::default() }
    }

    fn load(end: u32, frame_bytes: u32) -> Load {
        Load { end: Seq(end), wire_bytes: 600, frame_bytes }
    }

    #[test]
    fn small_frames_go_green_while_there_are_tokens() {
        let (mut lane, mut tokens) = (Lane::default(), Bucket::default());
        let leaves =
            [1, 2, 3].map(|n| lane.steer(&contract(10), &mut tokens, load(n, 500), SECOND));
        assert_eq!(leaves, [10, 10, 11]);
    }

    #[test]
    fn a_connection_follows_its_queued_bytes_until_they_are_acknowledged() {
        let (mut lane, mut tokens, class) = (Lane::default(), Bucket::default(), contract(10));
        assert_eq!(lane.steer(&class, &mut tokens, load(u32::MAX, 1 << 20), SECOND), 11);
        assert_eq!(lane.steer(&class, &mut tokens, load(100, 50), SECOND), 11);
        lane.acknowledge(Seq(u32::MAX));
        assert_eq!(lane.steer(&class, &mut tokens, load(200, 50), SECOND), 11);
        lane.acknowledge(Seq(200));
        assert_eq!(lane.steer(&class, &mut tokens, load(300, 50), SECOND), 10);
    }

    #[test]
    fn a_change_of_class_waits_for_the_old_queue_but_not_for_ever() {
        let (mut lane, mut tokens) = (Lane::default(), Bucket::default());
        let bulk = load(1, 1 << 20);
        assert_eq!(lane.steer(&contract(10), &mut tokens, bulk, SECOND), 11);
        assert_eq!(lane.steer(&contract(20), &mut tokens, bulk, SECOND), 11);
        assert_eq!(lane.steer(&contract(20), &mut tokens, bulk, SECOND + MOVE_GRACE), 21);
    }
}
