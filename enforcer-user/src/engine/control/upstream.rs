//! Pulls a queue that has formed in the switch into the tree.
//!
//! Senders that start together put their whole windows in the switch. Its queue delays every class
//! alike and hides who wants more, and the headroom alone drains it slowly. So windows shrink by as
//! much as waits there. Where that is not enough, all classes slow down for a moment. Neither touches
//! a reservation.

use std::time::Duration;

use super::usage::Usage;
use super::window::{LEAST_ROOM, QUEUE_TIME};
use crate::engine::shares::Share;
use crate::engine::tree::Tree;
use crate::model::{Bytes, Direction, Rate};

/// Shorter windows cost nothing while the switch has a queue, so this little delay is enough for them.
const LEAST_TO_SHORTEN: Duration = Duration::from_micros(500);
/// Windows grow no faster than the headroom brings their bytes into the tree.
const REGROWTH: Duration = Duration::from_millis(250);
/// With less than this of the link waiting in the tree, its senders have paused.
const DRY: Duration = Duration::from_millis(1);
/// They may all resume at once, so their windows lose this part.
const AFTER_PAUSE: f64 = 0.75;
/// Less delay than this may be a sender's own, and is not worth link time.
const LEAST_TO_CUT: Duration = Duration::from_millis(8);
/// The link slows by as much as drains the queue in this time, and at most by this part.
const DRAIN: (Duration, f64) = (Duration::from_millis(100), 0.3);
/// A switch with a queue delivers at its full speed.
const SATURATED: f64 = 0.98;
/// A delay that does not yield has another cause. So only this much link time is given up at once,
/// and this part of it in the long run.
const BUDGET: (Duration, f64) = (Duration::from_millis(100), 0.01);

/// What one reading says of the link as a whole.
#[derive(Clone, Copy, Default)]
struct Sign {
    interval: Duration,
    is_saturated: bool,
    is_dry: bool,
    /// What delays even the luckiest connection lies on the way that all of them share.
    delay: Duration,
}

#[derive(Default)]
pub struct Upstream {
    last: Sign,
    shortening: f64,
    cut: f64,
    was_cutting: bool,
    /// The link time that has been given up, and not yet earned back.
    spent: Duration,
}

impl Upstream {
    /// The part of their usual queue that borrowers' windows may fill for now.
    pub fn room(&self) -> f64 {
        1.0 - self.shortening
    }

    /// The part of its share that each class gives up for now.
    pub fn cut(&self) -> f64 {
        self.cut
    }

    /// Whether the last reading was taken under a cut, and so says nothing of HTB's turns.
    pub fn was_cutting(&self) -> bool {
        self.was_cutting
    }

    /// Whether incoming traffic filled the link since the last reading.
    pub fn is_saturated(&self) -> bool {
        self.last.is_saturated
    }

    pub fn update(
        &mut self,
        tree: &Tree,
        direction: Direction,
        usage: &Usage,
        shares: &[Share],
        is_flooded: bool,
    ) {
        // Only incoming traffic meets the switch before it is queued here.
        if direction != Direction::Produce {
            return;
        }
        let (link, interval) = (tree.capacity[direction].shaped(), usage.interval());
        let arrivals: Rate = tree.leaves().map(|id| usage.arrivals_within(id, interval)).sum();
        // What waits for a limit stays when the others pause.
        let for_link = tree.leaves().filter(|id| shares[id.index()].bound.is_none());
        let backlog = Bytes(for_link.map(|id| usage.latest(id).backlog.0).sum());
        let sign = Sign {
            interval,
            is_saturated: arrivals >= link.times(SATURATED),
            is_dry: backlog < link.during(DRY),
            delay: tree.leaves().filter_map(|id| usage.latest(id).delay).min().unwrap_or_default(),
        };
        self.follow(sign, is_flooded);
    }

    fn follow(&mut self, sign: Sign, is_flooded: bool) {
        let Sign { interval, is_saturated, is_dry, delay } = sign;
        let change = if is_saturated && delay >= LEAST_TO_SHORTEN {
            delay.div_duration_f64(QUEUE_TIME)
        } else {
            -interval.div_duration_f64(REGROWTH)
        };
        let has_paused = is_dry && !self.last.is_dry && self.last.is_saturated;
        let least = if has_paused { AFTER_PAUSE } else { 0.0 };
        self.shortening = (self.shortening + change).clamp(least, 1.0 - LEAST_ROOM);

        self.was_cutting = self.cut > 0.0;
        self.spent =
            (self.spent + interval.mul_f64(self.cut)).saturating_sub(interval.mul_f64(BUDGET.1));
        let may_help = is_saturated && !is_flooded && self.spent < BUDGET.0;
        let cut = delay.div_duration_f64(DRAIN.0).min(DRAIN.1);
        self.cut = if may_help && delay >= LEAST_TO_CUT { cut } else { 0.0 };
        self.last = sign;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FULL: Sign = Sign {
        interval: Duration::from_millis(25),
        is_saturated: true,
        is_dry: false,
        delay: Duration::ZERO,
    };

    /// The room and the cut after them, in percent.
    fn after(signs: &[Sign]) -> [u32; 2] {
        let mut upstream = Upstream::default();
        signs.iter().for_each(|sign| upstream.follow(*sign, false));
        [upstream.room(), upstream.cut()].map(|part| (part * 100.0).round() as u32)
    }

    #[test]
    fn windows_give_up_what_waits_in_the_switch_and_grow_back() {
        let delayed = |millis| Sign { delay: Duration::from_millis(millis), ..FULL };
        assert_eq!(after(&[FULL, delayed(4)]), [50, 0]);
        assert_eq!(after(&[delayed(4), FULL, FULL]), [70, 0]);
        assert_eq!(after(&[delayed(2); 3]), [25, 0], "until the delay is gone");
        assert_eq!(after(&[delayed(20)]), [13, 20]);
        assert_eq!(after(&[Sign { is_saturated: false, ..delayed(20) }]), [100, 0]);
    }

    #[test]
    fn only_a_pause_on_a_full_link_shortens_them_and_only_once() {
        let paused = Sign { is_saturated: false, is_dry: true, ..FULL };
        assert_eq!([after(&[FULL, paused]), after(&[FULL, paused, paused])], [[25, 0], [35, 0]]);
        assert_eq!(after(&[FULL, Sign { is_dry: true, ..FULL }]), [25, 0], "they have resumed");
        assert_eq!(after(&[Sign { is_saturated: false, ..FULL }, paused]), [100, 0]);
    }
}
