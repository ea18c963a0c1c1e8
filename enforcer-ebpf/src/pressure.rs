//! What the daemon asks for a class that is held back, and the credit that keeps its clients alive.

use bytemuck::{Pod, Zeroable};

use crate::arch::Shared;
use crate::maps::FlowId;
use crate::meter::{Bucket, MILLISECOND, Nanos, Pace, SECOND, Slot};
use crate::packet::{Segment, Seq};

/// How long one frame may take. The least patient clients give up after about seven seconds.
pub const PATIENCE: Nanos = 4 * SECOND;

/// After a frame's last bytes on credit, this gives the daemon time to book its debt.
const CREDIT_PAUSE: Nanos = 500 * MILLISECOND;
/// Above Kafka's default for a Fetch response.
const MAX_HIDDEN_FRAME: u32 = 64 << 20;
/// So much may follow an encrypted frame's credit into a slow class.
const HIDDEN_WINDOW: u32 = 128 << 10;

/// The most extreme value of one of the daemon's ticks, which is in the upper half.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Record(Shared);

impl Record {
    #[inline(always)]
    pub fn most(&self, tick: u32) -> Option<u32> {
        let record = self.0.get();
        ((record >> 32) as u32 == tick).then_some(record as u32)
    }

    #[inline(always)]
    pub fn note_most(&mut self, tick: u32, value: u32) {
        if self.most(tick).is_none_or(|most| most < value) {
            self.0.set(u64::from(tick) << 32 | u64::from(value));
        }
    }

    pub fn least(&self, tick: u32) -> Option<u32> {
        self.most(tick).map(|inverted| !inverted)
    }

    #[inline(always)]
    pub fn note_least(&mut self, tick: u32, value: u32) {
        self.note_most(tick, !value);
    }
}

/// Notices within milliseconds that the link is filling, which the daemon's readings would not.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Surge {
    bucket: Bucket,
    next_alarm: Shared,
}

impl Surge {
    pub const ALARM_INTERVAL: Nanos = SECOND / 10;

    /// Whether there has been one of late.
    #[inline(always)]
    pub fn is_on(&self, now: Nanos) -> bool {
        now < self.next_alarm.get() + 2 * Self::ALARM_INTERVAL
    }

    /// Counts `bytes`, and tells whether to wake the daemon. By the `rough` time, a tick's worth of
    /// packets have all come at once, so only the `exact` one can raise the alarm.
    #[inline(always)]
    pub fn count(
        &mut self,
        pace: &Pace,
        (rough, exact): (Nanos, impl FnOnce() -> Nanos),
        bytes: u32,
    ) -> bool {
        if rough < self.next_alarm.get() || self.bucket.take(pace, rough, bytes) {
            return false;
        }
        let now = exact();
        let is_alarming = !self.bucket.take(pace, now, bytes);
        if is_alarming {
            self.next_alarm.set(now + Self::ALARM_INTERVAL);
        }
        is_alarming
    }
}

/// For one class in one direction. A zero turns its part off.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Pressure {
    /// What each connection's window should carry, and how much of that may wait in the queue.
    pub connection_rate: u64,
    pub connection_queue: u64,
    /// How long a packet may wait in the class's queue, if senders would repeat it by then.
    pub queue_wait: Nanos,
    /// What to tell a client that is being paced by a limit.
    pub throttle: Nanos,
    /// How long the class needs to repay what it has had beyond a limit.
    pub debt: Nanos,
    /// When the partitions that the class has created or deleted are paid for.
    pub mutations_from: Nanos,
    /// The limit that holds it back. Clients are told to wait for that, and never for a share.
    pub limit: Pace,
    /// The class at whose [`Desk`] its frames get credit.
    pub desk: Slot,
    pub bars: Bars,
    /// A frame with more bytes than this to go cannot finish in time. None has, while in debt.
    pub oversize: u32,
    /// The most that a Fetch may ask for.
    pub fetch_bytes: u32,
}

/// What a class's packets may not do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bars(u32);

impl Bars {
    pub const NONE: Self = Self(0);
    /// Records may not take the green lane.
    pub const GREEN_RECORDS: Self = Self(1);
    /// Nothing may take that, or pass as control traffic.
    pub const SHORTCUTS: Self = Self(2);
    /// Records may not come in at all.
    pub const RECORDS: Self = Self(3);
}

/// A request that is dropped until its time has come, and that its sender repeats.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Postponement {
    pub until: Nanos,
    /// One of its bytes.
    pub at: Seq,
    pub padding: u32,
}

/// Lets one frame at a time have credit, in a class and all below it.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Desk {
    holder: Shared,
    taken_until: Shared,
}

/// What one direction of a connection has sent of late.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Turn {
    /// When it began to speak, and its bytes since. The other direction's next bytes end that.
    started: Nanos,
    bytes: u32,
    /// The daemon's tick, and its bytes in that.
    tick: u32,
    tick_bytes: u32,
    credit: Credit,
    credit_until: Seq,
    /// The size of a frame on credit, until its client has been told.
    untold: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
struct Credit(u32);

impl Credit {
    const NONE: Self = Self(0);
    const FOR_FRAME: Self = Self(1);
    /// For an encrypted frame, whose end is not known: as a gift, and as a loan.
    const FOR_TURN: Self = Self(2);
    const OWED_FOR_TURN: Self = Self(3);
}

impl Turn {
    /// Counts `bytes`, and keeps `busiest` the most of any connection in this `tick`.
    #[inline(always)]
    pub fn count(&mut self, bytes: u32, now: Nanos, tick: u32, busiest: Option<&mut Record>) {
        if self.bytes == 0 {
            self.started = now;
        }
        self.bytes = self.bytes.saturating_add(bytes);
        let before = if self.tick == tick { self.tick_bytes } else { 0 };
        (self.tick, self.tick_bytes) = (tick, before.saturating_add(bytes));
        if let Some(busiest) = busiest {
            busiest.note_most(tick, self.tick_bytes);
        }
    }

    /// The other direction has spoken.
    #[inline(always)]
    pub fn end(&mut self) {
        self.bytes = 0;
        if self.credit != Credit::FOR_FRAME {
            self.credit = Credit::NONE;
        }
    }

    /// Stands in for the size of a frame that cannot be read.
    #[inline(always)]
    pub fn bytes(&self) -> u32 {
        self.bytes
    }

    #[inline(always)]
    pub fn is_on_credit(&self) -> bool {
        self.credit != Credit::NONE
    }

    #[inline(always)]
    pub fn revoke_credit(&mut self) {
        self.credit = Credit::NONE;
    }

    /// Starts or ends credit for connection `id`'s frame, which ends at `frame_end`.
    #[inline(always)]
    pub fn weigh_frame(
        &mut self,
        (id, desk): (FlowId, &mut Desk),
        oversize: u32,
        segment: &Segment,
        frame_end: Option<Seq>,
        now: Nanos,
    ) {
        // One that pauses keeps its credit only until another frame needs the desk.
        if self.credit_until.before(segment.end()) || desk.holder.get() != id {
            self.credit = Credit::NONE;
        }
        if let Some(end) = frame_end
            && !self.is_on_credit()
            && end.since(segment.seq) > oversize
            && now >= desk.taken_until.get()
        {
            (self.credit, self.credit_until, self.untold) =
                (Credit::FOR_FRAME, end, end.since(segment.seq));
            desk.holder.set(id);
        }
        if self.is_on_credit() {
            desk.taken_until.set(now + CREDIT_PAUSE);
        }
    }

    /// The size of the latest frame on credit, once. The daemon may not have booked it yet.
    #[inline(always)]
    pub fn take_untold(&mut self) -> u32 {
        core::mem::take(&mut self.untold)
    }

    /// What may yet pass from `seq` on, of credit that must be repaid.
    #[inline(always)]
    pub fn credit_left(&self, seq: Seq) -> Option<u32> {
        match self.credit {
            Credit::FOR_FRAME => Some(self.credit_until.or_later(seq).since(seq)),
            Credit::OWED_FOR_TURN => Some(HIDDEN_WINDOW),
            _ => None,
        }
    }

    /// Where an agent can tell the client to wait, an encrypted frame that has taken too long gets
    /// the rest on credit, as a plain one would have from its start.
    #[inline(always)]
    pub fn weigh_hidden_frame(
        &mut self,
        (id, desk): (FlowId, &mut Desk),
        may_borrow: bool,
        now: Nanos,
    ) {
        if self.bytes > MAX_HIDDEN_FRAME {
            self.end();
        } else if self.credit != Credit::OWED_FOR_TURN || desk.holder.get() != id {
            self.credit = Credit::NONE;
            if may_borrow && now >= self.started + PATIENCE && now >= desk.taken_until.get() {
                self.credit = Credit::OWED_FOR_TURN;
                desk.holder.set(id);
            }
        }
        if self.is_on_credit() {
            desk.taken_until.set(now + CREDIT_PAUSE);
        }
    }

    /// Without an agent, an encrypted response can be neither sized nor made smaller. One that has taken too long
    /// gets the rest for free, since its reader would otherwise never get anything.
    #[inline(always)]
    pub fn weigh_hidden_response(&mut self, now: Nanos) {
        if self.bytes > MAX_HIDDEN_FRAME {
            self.end();
        } else if now >= self.started + PATIENCE {
            self.credit = Credit::FOR_TURN;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_link_that_fills_is_a_surge_however_rough_the_time() {
        let is_surge = |bytes_a_millisecond: u32| {
            let (mut surge, pace) = (Surge::default(), Pace::new(750_000, 2250));
            (1000..2000).map(|nth| nth * MILLISECOND).any(|now| {
                let rough = now - now % (10 * MILLISECOND);
                surge.count(&pace, (rough, || now), bytes_a_millisecond)
            })
        };
        assert_eq!([700, 1000].map(is_surge), [false, true]);
    }

    #[test]
    fn one_oversize_frame_at_a_time_has_credit() {
        let (mut turns, mut desk) = ([Turn::default(); 2], Desk::default());
        let mut on_credit = |id: usize, seq, frame_end, seconds| {
            let segment = Segment { seq: Seq(seq), len: 3000, ..Segment::default() };
            let (end, now) = (Some(Seq(frame_end)), seconds * SECOND);
            turns[id].weigh_frame((id as FlowId, &mut desk), 4000, &segment, end, now);
            turns[id].is_on_credit()
        };
        assert!(!on_credit(0, 0, 3000, 1));
        assert!(on_credit(0, 3000, 12_000, 1) && !on_credit(1, 0, 90_000, 1));
        assert!(on_credit(0, 6000, 12_000, 5), "a pause costs nothing");
        assert!(on_credit(1, 3000, 90_000, 9) && !on_credit(0, 9000, 12_000, 9));
    }

    #[test]
    fn with_an_agent_a_hidden_frame_owes_its_credit() {
        let (mut turns, mut desk) = ([Turn::default(); 2], Desk::default());
        let mut owes = |id: usize, may_borrow, seconds| {
            turns[id].count(1, seconds * SECOND, 0, None);
            turns[id].weigh_hidden_frame((id as FlowId, &mut desk), may_borrow, seconds * SECOND);
            turns[id].credit_left(Seq(0)).is_some()
        };
        assert!(!owes(0, true, 1) && !owes(1, true, 1) && !owes(0, false, 5));
        assert!(owes(0, true, 5) && !owes(1, true, 5) && owes(0, false, 5));
    }

    #[test]
    fn a_hidden_response_gets_credit_until_the_next_request() {
        let mut turn = Turn::default();
        let mut on_credit = |now, is_new| {
            if is_new {
                turn.end();
            }
            turn.count(1, now, 0, None);
            turn.weigh_hidden_response(now);
            turn.is_on_credit()
        };
        assert!(!on_credit(SECOND, true) && on_credit(SECOND + PATIENCE, false));
        assert!(!on_credit(SECOND + PATIENCE, true));
    }
}
