//! How far above its share each hungry class's ceiling may be.
//!
//! HTB's turns favour some classes, in ways that change with the load. A class that runs ahead of
//! the others behind its bottleneck sinks to a ceiling at its share, and one that lags rises until
//! it can take whatever is left. All rise while the bottleneck has room, which keeps it full.

use std::collections::HashMap;
use std::time::Duration;

use super::outlook::Outlook;
use super::usage::Usage;
use crate::engine::keys::Renumbering;
use crate::engine::tree::Tree;
use crate::model::{Bytes, ClassId, FRAMING, Rate, framed};

/// A class that is this far ahead or behind has its ceiling moved by its whole share.
const RESPONSE: Duration = Duration::from_millis(150);
/// In a slow class, that much is a few packets and no drift.
const LEAST_DRIFT: Bytes = Bytes(32 << 10);
/// A share that was less than this of what it is now has changed, and not just wavered.
const NEW_SHARE: f64 = 0.95;
const RANGE: (f64, f64) = (0.8, 2.0);
/// A class with this trim is not held by its ceiling. While there is one, so much of the rivals'
/// shares may go unused, to late timers, without raising the others.
const OPEN: f64 = 1.2;
const TOLERATED_LOSS: f64 = 0.015;

/// What the classes behind one bottleneck did between two readings, in frames.
#[derive(Default)]
struct Round {
    rivals: usize,
    /// Of those that had a queue throughout.
    offered: f64,
    sent: f64,
    has_open: bool,
}

/// By [`ClassId`].
#[derive(Default)]
pub struct Trims {
    factors: Vec<f64>,
    offers: Vec<f64>,
    is_contested: Vec<bool>,
}

impl Trims {
    /// What a class's ceiling is of its share. None if nothing else wants what it would leave.
    pub fn get(&self, id: ClassId) -> Option<f64> {
        self.is_contested[id.index()].then(|| self.factors[id.index()])
    }

    pub fn renumber(&mut self, ids: &Renumbering) {
        ids.apply(&mut self.factors, 1.0);
        ids.apply(&mut self.offers, 0.0);
    }

    pub fn update(&mut self, tree: &Tree, usage: &Usage, outlook: &Outlook) {
        let link = tree.capacity[outlook.direction].shaped();
        self.factors.resize(tree.size(), 1.0);
        self.offers.resize(tree.size(), 0.0);
        let time = usage.interval().as_secs_f64();
        let bound = |id: ClassId| outlook.shares[id.index()].bound;
        let in_frames =
            |id: ClassId, rate: Rate| rate.0 as f64 * usage.framing(id).unwrap_or(FRAMING);
        let offer = |id: ClassId| in_frames(id, outlook.shares[id.index()].offer);
        let is_steady = |id: ClassId| {
            outlook.competes(id)
                && usage.was_queued(id)
                && outlook.debts.of(id).is_none()
                && outlook.spare(tree, id) > Rate::ZERO
                && bound(id) != Some(id)
        };

        let mut rounds = HashMap::<Option<ClassId>, Round>::new();
        let (mut sent_below, mut sent_in_all) = (vec![0.0; tree.size()], 0.0);
        for id in tree.leaves() {
            let sent = usage.last_sent(id);
            sent_in_all += sent;
            tree.lineage(id).for_each(|above| sent_below[above.index()] += sent);
            if outlook.competes(id) {
                // A class that a limit holds may still lose its turns further up.
                let above = tree.lineage(id).filter(|&above| bound(above) == Some(above)).map(Some);
                above
                    .chain([None])
                    .for_each(|bottleneck| rounds.entry(bottleneck).or_default().rivals += 1);
            }
            if is_steady(id) {
                let round = rounds.entry(bound(id)).or_default();
                (round.offered, round.sent) = (round.offered + offer(id) * time, round.sent + sent);
                round.has_open |= self.factors[id.index()] >= OPEN;
            }
        }

        // What a class could not send below its limit, others have taken: it is not theirs to share.
        let mut is_waiting = vec![false; tree.size()];
        for id in tree.leaves().filter(|&id| outlook.competes(id) && usage.was_queued(id)) {
            bound(id).into_iter().for_each(|limited| is_waiting[limited.index()] = true);
        }
        let allowed = |id: ClassId| {
            outlook.debts.of(id).map_or(offer(id), |debt| in_frames(id, debt.allowed)) * time
        };
        for id in tree.ids().rev().filter(|id| is_waiting[id.index()]) {
            let short = allowed(id) - sent_below[id.index()];
            sent_in_all += short;
            tree.lineage(id).skip(1).for_each(|above| sent_below[above.index()] += short);
        }

        self.is_contested = vec![false; tree.size()];
        for id in tree.leaves() {
            let factor = &mut self.factors[id.index()];
            // A rise that made up for too small a share is not needed on top of a larger one.
            let shrinkage = std::mem::replace(&mut self.offers[id.index()], offer(id)) / offer(id);
            // Nothing would correct the trim of a class that is left no share.
            if !outlook.was_hungry(id) || outlook.shares[id.index()].offer == Rate::ZERO {
                *factor = 1.0;
            } else if *factor > 1.0 && shrinkage < NEW_SHARE {
                *factor = (*factor * shrinkage).max(1.0);
            }
            let Some(round) = rounds.get(&bound(id)).filter(|_| outlook.competes(id)) else {
                continue;
            };
            self.is_contested[id.index()] = round.rivals > 1 && bound(id) != Some(id);
            if !is_steady(id) || round.offered == 0.0 || outlook.upstream.was_cutting() {
                continue;
            }
            let (capacity, used) = match bound(id) {
                Some(above) => (allowed(above), sent_below[above.index()]),
                None => (framed(link).0 as f64 * time, sent_in_all),
            };
            let usable =
                capacity - if round.has_open { TOLERATED_LOSS * round.offered } else { 0.0 };
            let due = offer(id) * time * (round.sent + usable - used) / round.offered;
            let yardstick = (offer(id) * RESPONSE.as_secs_f64()).max(LEAST_DRIFT.0 as f64);
            *factor = (*factor + (due - usage.last_sent(id)) / yardstick).clamp(RANGE.0, RANGE.1);
        }
    }
}
