//! Adds up each class's traffic between two bulletins, and judges whether it wanted more.

use std::time::Duration;

use crate::engine::control::Control;
use crate::engine::tree::Tree;
use crate::model::{Bytes, ClassId, Demand, Rate, Want};

/// A class that sends this much of its limit is held by it, whether or not a queue was seen.
const AT_LIMIT: f64 = 0.98;
/// So is one that waits for it this much of the time. Less is only requests that come in bursts, and
/// what the pauses leave is for other brokers.
const ALWAYS: f64 = 0.9;

#[derive(Clone, Copy, Default)]
struct Count {
    bytes: u64,
    crowded: Duration,
    limited: Duration,
}

/// For one direction.
#[derive(Default)]
pub struct Tally {
    pub time: Duration,
    /// By [`ClassId`], with all below each.
    counts: Vec<Count>,
}

impl Tally {
    /// Adds the latest reading.
    pub fn add(&mut self, tree: &Tree, Control { usage, outlook, .. }: &Control) {
        let interval = usage.interval();
        self.time += interval;
        self.counts.resize(tree.size(), Count::default());
        let mut wants = vec![Want::Content; tree.size()];
        for leaf in tree.leaves() {
            let (owed, paced) = usage.last_moved(leaf);
            tree.lineage(leaf).for_each(|id| self.counts[id.index()].bytes += owed.0 + paced.0);
            if outlook.hungry[leaf.index()] {
                // More for a class above the limit that holds it would change nothing.
                let bound = outlook.shares[leaf.index()].bound;
                for id in tree.lineage(leaf).take_while(|id| Some(*id) != bound) {
                    wants[id.index()] = Want::Crowded;
                }
                bound.into_iter().for_each(|id| wants[id.index()] = Want::Limited);
            }
        }
        for (id, count) in tree.ids().zip(&mut self.counts) {
            let is_in_debt = outlook.debts.of(id).is_some_and(|debt| debt.over_limit.is_some());
            if is_in_debt || wants[id.index()] == Want::Limited {
                count.limited += interval;
            } else if wants[id.index()] == Want::Crowded {
                count.crowded += interval;
            }
        }
    }

    pub fn demand(&self, id: ClassId, limit: Option<Rate>, is_short: bool) -> Demand {
        let Count { bytes, crowded, limited } = self.counts[id.index()];
        let rate = Rate::of(Bytes(bytes), self.time);
        let is_at_limit = limit.is_some_and(|limit| rate >= limit.times(AT_LIMIT));
        let want = if is_at_limit || limited > self.time.mul_f64(ALWAYS) {
            Want::Limited
        } else if (crowded + limited) * 2 <= self.time {
            Want::Content
        } else if is_short {
            Want::Short
        } else {
            Want::Crowded
        };
        Demand { rate, want }
    }
}
