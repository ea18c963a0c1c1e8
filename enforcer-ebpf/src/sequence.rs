//! Which bytes of a stream have passed, and which its receiver has.

use bytemuck::{Pod, Zeroable};

use crate::meter::Nanos;
use crate::packet::{Segment, Seq};

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Sequence {
    /// Nothing from here on has passed.
    highest: Seq,
    /// Everything before this has passed, or has been acknowledged.
    in_order: Seq,
    acknowledged: Seq,
    has_started: u32,
    /// After a loss in the queue, copies before this pass.
    lost_until: Seq,
    padding: u32,
    /// Until when copies are taken for needless, or zero.
    doubt_until: Nanos,
}

impl Sequence {
    #[inline(always)]
    fn start(&mut self, at: Seq) {
        if self.has_started == 0 {
            *self = Self {
                highest: at,
                in_order: at,
                acknowledged: at,
                lost_until: at,
                has_started: 1,
                ..*self
            };
        }
    }

    #[inline(always)]
    pub fn highest(&self) -> Seq {
        self.highest
    }

    #[inline(always)]
    pub fn acknowledge(&mut self, ack: Seq) {
        self.start(ack);
        if self.acknowledged.before(ack) {
            (self.acknowledged, self.doubt_until) = (ack, 0);
            self.in_order = self.in_order.or_later(ack);
            self.highest = self.highest.or_later(ack);
            self.lost_until = self.lost_until.or_later(ack);
        }
    }

    /// Notes `segment`, and tells where the bytes start that had not passed before.
    #[inline(always)]
    pub fn pass(&mut self, segment: &Segment) -> Seq {
        self.start(segment.seq);
        if !self.in_order.before(segment.seq) {
            self.in_order = self.in_order.or_later(segment.end());
        }
        let highest = self.highest.or_later(segment.end());
        core::mem::replace(&mut self.highest, highest)
    }

    /// Whether a repeated `segment` only copies bytes that still wait in a queue of at most `wait`.
    ///
    /// A sender repeats what a slow class holds for long, and the copies would eat its allowance.
    /// The first may have been lost after all, so once `wait` is over, copies pass until all that
    /// was sent by then has arrived.
    #[inline(always)]
    pub fn is_needless(&mut self, segment: &Segment, now: Nanos, wait: Nanos) -> bool {
        let is_waiting =
            self.acknowledged.before(segment.end()) && !self.in_order.before(segment.end());
        if !is_waiting || self.acknowledged.before(self.lost_until) {
            return false;
        }
        if self.doubt_until == 0 {
            self.doubt_until = now + wait;
        } else if now >= self.doubt_until {
            self.lost_until = self.highest;
        }
        now < self.doubt_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::SECOND;

    fn segment(seq: u32) -> Segment {
        Segment { seq: Seq(seq), len: 100, ..Segment::default() }
    }

    #[test]
    fn only_a_copy_of_waiting_bytes_is_needless_and_not_for_ever() {
        let mut sequence = Sequence::default();
        assert_eq!([0, 100, 300].map(|seq| sequence.pass(&segment(seq)).0), [0, 100, 200]);
        sequence.acknowledge(Seq(100));
        let mut is_needless =
            |seq, at| sequence.is_needless(&segment(seq), at * SECOND, 2 * SECOND);
        assert!(!is_needless(0, 1), "the sender missed an acknowledgement");
        assert!(!is_needless(200, 1), "it was lost on its way here");
        assert_eq!([1, 2, 3, 4].map(|at| is_needless(100, at)), [true, true, false, false]);
    }
}
