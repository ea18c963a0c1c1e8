//! Moves the running tree to this broker's parts of the cluster's rates.

use std::time::Instant;

use super::Engine;
use super::control::tuner::disparity;
use crate::model::*;

/// How far off a rate may be before it is worth the netlink messages.
const TOLERANCE: f64 = 1.005;
/// How much sooner a class that has traffic is seen to.
const BUSY_URGENCY: f64 = 100.0;
/// Keeps one round short in a large tree. The rest follow in the next.
const MOST_AT_ONCE: usize = 128;

impl Engine {
    pub fn hear_cluster(&mut self, now: Instant, news: News) {
        self.exchange.board.hear(now, news);
    }

    /// As far as is known.
    pub fn brokers(&self) -> usize {
        self.exchange.board.live.len()
    }

    pub fn cluster_faults(&self, now: Instant) -> Vec<String> {
        self.exchange.faults(now, &self.policy)
    }

    /// Tells of the time since the last one.
    pub fn bulletin(&mut self) -> Option<Bulletin> {
        self.exchange.bulletin(&self.policy, &self.connections.copies.tree)
    }

    /// None if the daemons exchange nothing.
    pub fn cluster_status(&self, now: Instant) -> Option<ClusterStatus> {
        self.policy.usage_topic().map(|_| self.exchange.overview(now, &self.policy))
    }

    /// For a new plan, whose shapes were made of the whole cluster's rates.
    pub(super) fn split_anew(&mut self, now: Instant) {
        if self.policy.usage_topic().is_some() {
            let wanted = self.exchange.terms(now, &self.policy);
            self.take_up(self.policy.ids().zip(wanted));
        }
    }

    /// Changes the classes that are furthest off.
    pub fn resplit(&mut self, now: Instant) -> Vec<Change> {
        let (wanted, tree) =
            (self.exchange.terms(now, &self.policy), &self.connections.copies.tree);
        let due = |(id, new): (ClassId, Terms)| {
            let pairs = tree[id].terms.rates().flatten().zip(new.rates().flatten());
            let off = pairs.map(|(old, new)| disparity(old.0, new.0)).fold(1.0, f64::max);
            let share = |one| self.controls[one].outlook.shares.get(id.index());
            let is_busy =
                Direction::BOTH.into_iter().filter_map(share).any(|one| one.rate > Rate::ZERO);
            (off > TOLERANCE)
                .then(|| (off.ln() * if is_busy { BUSY_URGENCY } else { 1.0 }, id, new))
        };
        let mut due: Vec<_> = self.policy.ids().zip(wanted).filter_map(due).collect();
        if due.is_empty() {
            return Vec::new();
        }
        due.sort_by(|a, b| b.0.total_cmp(&a.0));
        self.take_up(due.into_iter().take(MOST_AT_ONCE).map(|(_, id, terms)| (id, terms)))
    }

    fn take_up(&mut self, terms: impl Iterator<Item = (ClassId, Terms)>) -> Vec<Change> {
        let tree = &mut self.connections.copies.tree;
        let mut changed = vec![false; tree.size()];
        for (id, terms) in terms {
            tree.set_terms(id, terms);
            changed[id.index()] = true;
        }
        Direction::BOTH.iter().flat_map(|&one| self.controls[one].reshape(tree, &changed)).collect()
    }
}
