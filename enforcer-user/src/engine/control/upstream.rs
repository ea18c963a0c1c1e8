//! Pulls a queue that has formed in the switch into the tree.
//!
//! Senders that start together fill the switch before their windows are lowered. Its queue delays
//! every class alike and hides who wants more, and the headroom alone takes seconds to drain it.
//! So all classes slow down for a moment, which touches no reservation.

use std::time::Duration;

use super::usage::Usage;
use crate::engine::tree::Tree;
use crate::model::{Direction, Rate};

/// Less delay than this may be a sender's own.
const LEAST: Duration = Duration::from_millis(8);
/// The link slows by as much as drains the queue in this time, and at most by this part.
const DRAIN: (Duration, f64) = (Duration::from_millis(100), 0.3);
/// Makes room in the tree for the windows that grow then.
const AT_ONSET: f64 = 0.1;
/// A switch with a queue delivers at its full speed.
const SATURATED: f64 = 0.98;
/// A delay that does not yield has another cause. So only this much link time is given up at once,
/// and this part of it in the long run.
const BUDGET: (Duration, f64) = (Duration::from_millis(100), 0.01);

#[derive(Default)]
pub struct Upstream {
    cut: f64,
    was_cutting: bool,
    is_saturated: bool,
    /// The link time that has been given up, and not yet earned back.
    spent: Duration,
}

impl Upstream {
    /// The part of its share that each class gives up for now.
    pub fn cut(&self) -> f64 {
        self.cut
    }

    /// Whether the last reading was taken under a cut, and so says nothing of HTB's turns.
    pub fn was_cutting(&self) -> bool {
        self.was_cutting
    }

    /// Whether the link ran at its full speed since the last reading.
    pub fn is_saturated(&self) -> bool {
        self.is_saturated
    }

    pub fn update(
        &mut self,
        tree: &Tree,
        direction: Direction,
        usage: &Usage,
        is_flooded: bool,
        is_onset: bool,
    ) {
        let (link, interval) = (tree.capacity[direction].shaped(), usage.interval());
        self.was_cutting = self.cut > 0.0;
        self.spent =
            (self.spent + interval.mul_f64(self.cut)).saturating_sub(interval.mul_f64(BUDGET.1));
        let arrivals: Rate = tree.leaves().map(|id| usage.arrivals_within(id, interval)).sum();
        self.is_saturated = arrivals >= link.times(SATURATED);
        let may_help = self.is_saturated && !is_flooded && self.spent < BUDGET.0;
        // What delays even the luckiest connection lies on the way that all of them share.
        let delay = tree.leaves().filter_map(|id| usage.latest(id).delay).min();
        let by_delay = delay
            .filter(|delay| *delay >= LEAST)
            .map_or(0.0, |delay| delay.div_duration_f64(DRAIN.0).min(DRAIN.1));
        let least = if is_onset { AT_ONSET } else { 0.0 };
        self.cut = if may_help { by_delay.max(least) } else { 0.0 };
    }
}
