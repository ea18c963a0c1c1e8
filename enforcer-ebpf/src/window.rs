//! Holds a sender back by lowering the receive window that it is told.
//!
//! A queue alone lets remote senders fill the real link before it, and lets any sender make its
//! packets too large for a slow class. The receiver still accepts all that it offered, so a lower
//! window loses nothing.

use bytemuck::{Pod, Zeroable};

use crate::meter::{MILLISECOND, Nanos, SECOND};
use crate::packet::Seq;

/// IPv4 and TCP with timestamps.
const HEADERS: u32 = 52;
const MICROSECOND: Nanos = 1000;
/// A longer sample says that the sender paused.
const MAX_ROUND_TRIP: Nanos = 400 * MILLISECOND;
/// How much longer a queue may be, for the sake of full segments.
const EXTRA_WAIT: Nanos = 50 * MILLISECOND;

/// A window's unit: zero if it is not known, and else one more than the scale of RFC 7323.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Scale(u16);

impl Scale {
    #[inline(always)]
    pub fn new(shift: u8) -> Self {
        Self(u16::from(shift) + 1)
    }

    #[inline(always)]
    pub fn shift(self) -> Option<u32> {
        u32::from(self.0).checked_sub(1).map(|shift| shift & 15)
    }
}

/// What a window must be sized by.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Path {
    /// The shortest round trip of late, or zero.
    pub round_trip_micros: u32,
    pub client_scale: Scale,
    pub broker_scale: Scale,
}

impl Path {
    /// Takes a sample that is at least the round trip. The estimate rises slowly enough that a
    /// queue in the switch drains faster than it can pass for distance. Gives the sample's
    /// microseconds beyond it.
    #[inline(always)]
    pub fn sample(&mut self, time: Nanos) -> u32 {
        let micros = (time.min(MAX_ROUND_TRIP) / MICROSECOND) as u32 + 1;
        let known = self.round_trip_micros;
        self.round_trip_micros =
            if known == 0 { micros } else { micros.min(known + micros / 1024 + 1) };
        micros - self.round_trip_micros
    }

    /// The window that carries `rate` with `queued` bytes waiting, in whole segments. Less than
    /// two would wait for delayed ACKs.
    #[inline(always)]
    pub fn window(&self, rate: u64, queued: u64, mtu: u32, shift: u32) -> u32 {
        let in_flight = rate.wrapping_mul(self.round_trip_micros.into()) / (SECOND / MICROSECOND);
        let segment = mtu.saturating_sub(HEADERS).max(1);
        let bytes = ((in_flight + queued).min(1 << 30) as u32).div_ceil(segment).max(2) * segment;
        // A coarse scale cuts the last segment short, and the link then carries more headers.
        let is_wasteful = bytes & ((1 << shift) - 1) > bytes / 16;
        let is_fast = rate / (SECOND / EXTRA_WAIT) >= u64::from(segment);
        if is_wasteful && is_fast { bytes + segment } else { bytes }
    }
}

/// The header field for a window of up to `bytes`: never more than was `offered`, and never less
/// than `least`.
#[inline(always)]
pub fn lowered(offered: u16, shift: u32, bytes: u32, least: u32) -> u16 {
    let least = least.wrapping_add((1 << shift) - 1) >> shift;
    (bytes >> shift).max(least).min(u32::from(offered)) as u16
}

/// Times the round trip to a client: it cannot send beyond a window's edge until it hears of a
/// further one.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Timer {
    /// When `passed` was left behind, or zero.
    started: Nanos,
    passed: Seq,
    /// Zero before the first.
    furthest: Seq,
}

impl Timer {
    #[inline(always)]
    pub fn offer(&mut self, edge: Seq, clock: impl FnOnce() -> Nanos) {
        if self.furthest == Seq(0) {
            self.furthest = edge;
        } else if self.furthest.before(edge) {
            if self.started == 0 {
                (self.started, self.passed) = (clock(), self.furthest);
            }
            self.furthest = edge;
        }
    }

    /// Gives a sample, if bytes up to `end` complete one.
    #[inline(always)]
    pub fn receive(&mut self, end: Seq, clock: impl FnOnce() -> Nanos) -> Option<Nanos> {
        (self.started != 0 && self.passed.before(end))
            .then(|| clock().saturating_sub(core::mem::take(&mut self.started)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_only_lowered_and_never_to_nothing() {
        let field = |offered, shift, queued| {
            lowered(offered, shift, Path::default().window(1, queued, 1500, shift), 1500)
        };
        assert_eq!([field(500, 7, 15_000), field(100, 7, 15_000)], [124, 100]);
        assert_eq!([field(5000, 0, 1), field(500, 10, 1), field(500, 14, 1)], [2896, 2, 1]);
    }

    #[test]
    fn a_fast_connection_gets_a_window_that_its_scale_does_not_cut_short() {
        let window = |rate, shift| Path::default().window(rate, 1, 1500, shift) >> shift << shift;
        assert_eq!([window(100_000, 7), window(100_000, 10), window(1000, 10)], [2816, 4096, 2048]);
    }

    #[test]
    fn the_round_trip_is_the_time_to_pass_an_edge() {
        let (mut timer, mut path) = (Timer::default(), Path::default());
        timer.offer(Seq(1000), || SECOND);
        timer.offer(Seq(2000), || 2 * SECOND);
        assert_eq!(timer.receive(Seq(1000), || 2 * SECOND + 1), None);
        path.sample(timer.receive(Seq(1001), || 2 * SECOND + 30 * MILLISECOND).unwrap());
        path.sample(60 * SECOND);
        assert_eq!(path.window(1_000_000, 15_000, 1500, 0) / 1000, 46);
    }
}
