//! The only changes to a stream: a Fetch's `max_bytes`, and a response's `throttle_time_ms`.
//!
//! A field is changed only if none of it has passed before, and every later copy of its bytes gets
//! the same change until the receiver has them. So the receiver never sees a mix of two values.

use bytemuck::{Pod, Zeroable};

use crate::kafka::Spot;
use crate::meter::{MILLISECOND, Nanos};
use crate::packet::{Segment, Seq};

/// What a connection's first Fetch may ask for. Its topic and group are not known yet, and its
/// class may prove slow. Each further one may ask for twice as much.
pub const FIRST_FETCH: u32 = 64 << 10;
const LAST_DOUBLING: u32 = 15;
/// A client pauses for each stamp, so those that only inform it are this far apart.
const STAMP_INTERVAL: Nanos = 100 * MILLISECOND;

/// Counts a connection's Fetch, and gives the most that it may ask for on that account.
#[inline(always)]
pub fn next_fetch(fetches: &mut u32) -> u32 {
    let before = (*fetches).min(LAST_DOUBLING);
    *fetches = before + 1;
    FIRST_FETCH << before
}

/// One direction's change in transit, if any.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Edits {
    at: Seq,
    old: [u8; 4],
    new: [u8; 4],
    in_transit: u32,
    next_stamp: Nanos,
}

/// One byte to replace, by its place in the payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ByteEdit {
    pub offset: u32,
    pub old: u8,
    pub new: u8,
}

impl Edits {
    /// `fresh` is where the bytes start that had not passed before this segment.
    #[inline(always)]
    fn begin(&mut self, spot: Spot, fresh: Seq, value: u32) -> bool {
        let may = self.in_transit == 0 && !spot.at.before(fresh);
        if may {
            (self.at, self.old, self.new) =
                (spot.at, spot.value.to_be_bytes(), value.to_be_bytes());
            self.in_transit = 1;
        }
        may
    }

    #[inline(always)]
    pub fn lower(&mut self, spot: Spot, fresh: Seq, most: u32) {
        if i64::from(spot.value as i32) > i64::from(most) {
            self.begin(spot, fresh, most);
        }
    }

    /// Stamps a `debt`, or else now and then the `wait` that the client is already having. A longer
    /// time of the broker's own stays.
    #[inline(always)]
    pub fn stamp(&mut self, spot: Spot, fresh: Seq, now: Nanos, debt: Nanos, wait: Nanos) {
        let time = if now >= self.next_stamp { debt.max(wait) } else { debt };
        let millis = time.div_ceil(MILLISECOND).min(i32::MAX as u64) as u32;
        if millis > spot.value && self.begin(spot, fresh, millis) {
            self.next_stamp = now + STAMP_INTERVAL;
        }
    }

    #[inline(always)]
    pub fn acknowledge(&mut self, ack: Seq) {
        if self.in_transit != 0 && !ack.before(self.at.plus(4)) {
            self.in_transit = 0;
        }
    }

    /// No window is as large as a gigabyte. If acknowledgements no longer pass us, this ends a
    /// change before sequence numbers wrap around to it.
    #[inline(always)]
    pub fn expire(&mut self, sent: Seq) {
        self.acknowledge(Seq(sent.0.wrapping_sub(1 << 30)));
    }

    #[inline(always)]
    pub fn is_in_transit(&self) -> bool {
        self.in_transit != 0
    }

    /// The change to the field's byte number `index`, if `segment` has that byte.
    #[inline(always)]
    pub fn byte(&self, segment: &Segment, index: usize) -> Option<ByteEdit> {
        let (at, old, new) = (self.at.plus(index as u32), self.old[index], self.new[index]);
        segment.covers(at).then_some(ByteEdit { offset: at.since(segment.seq), old, new })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::meter::SECOND;

    fn spot(at: u32, value: u32) -> Spot {
        Spot { at: Seq(at), value, ..Spot::default() }
    }

    fn new_bytes(edits: &Edits, seq: u32, len: u32) -> Vec<u8> {
        let segment = Segment { seq: Seq(seq), len, ..Segment::default() };
        let bytes = (0..4).filter_map(|index| edits.byte(&segment, index));
        bytes.filter(|_| edits.is_in_transit()).map(|byte| byte.new).collect()
    }

    #[test]
    fn every_copy_of_a_field_gets_the_same_change_until_it_has_arrived() {
        let mut edits = Edits::default();
        edits.lower(spot(10, 1 << 30), Seq(11), 5);
        edits.lower(spot(10, u32::MAX), Seq(0), 5);
        edits.lower(spot(10, 4), Seq(0), 5);
        assert!(!edits.is_in_transit());

        edits.lower(spot(10, 1 << 30), Seq(0), 0x0102_0304);
        edits.lower(spot(50, 1 << 30), Seq(0), 5);
        edits.acknowledge(Seq(13));
        assert_eq!([new_bytes(&edits, 0, 11), new_bytes(&edits, 11, 99)], [&[1][..], &[2, 3, 4]]);
        edits.acknowledge(Seq(14));
        assert!(!edits.is_in_transit());
    }

    #[test]
    fn a_debt_is_always_stamped_and_a_wait_now_and_then() {
        let mut edits = Edits::default();
        let mut stamp = |own, debt, wait| {
            edits.acknowledge(Seq(4));
            edits.stamp(spot(0, own), Seq(0), SECOND, debt * MILLISECOND, wait * MILLISECOND);
            new_bytes(&edits, 3, 1).pop()
        };
        assert_eq!([stamp(0, 0, 0), stamp(9, 0, 5), stamp(0, 0, 5)], [None, None, Some(5)]);
        assert_eq!([stamp(0, 0, 5), stamp(0, 70, 5)], [None, Some(70)]);
    }
}
